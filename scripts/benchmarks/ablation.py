"""Repeat the fused-features paper's ablation on LFW: texture alone, with W', and with shape.

W' is the learned projection of the texture features. See docs/method.md.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

from facesearch.core.arrays import Floats, Ids, Mask
from facesearch.core.fusion import Fusion, FusionParameters, select_fusion_parameters
from facesearch.core.labels import sample_query_rows
from facesearch.core.metrics import (
    compute_example_ranks,
    compute_mean_average_precision,
    compute_top_k_accuracy,
)
from facesearch.evaluation.dataset import read_photo_directory
from facesearch.evaluation.markdown import format_table
from facesearch.evaluation.pairs import Pairs, read_pairs, verify_pairs
from facesearch.evaluation.split import split_by_person
from facesearch.services.recognition.packs import load_pack
from facesearch.vision.recipes.factory import load_recipe

VARIANTS = {
    "Texture alone": FusionParameters(),
    "With W' (40 steps)": FusionParameters(40),
    "With W' and shape (weight 0.3)": FusionParameters(40, 0.3),
    "As chosen on held-out people": None,
}


def iter_ablation_rows(
    compute_texture: Callable[[Mask], Floats], shape: Floats, labels: Ids, pairs: Pairs
) -> Iterator[list[str]]:
    """Yield one table row per variant.

    `compute_texture` returns the texture features of all faces, fitted on the masked ones.
    """

    @cache
    def get_cached_texture(mask_bytes: bytes) -> Floats:
        return compute_texture(np.frombuffer(mask_bytes, bool))

    def fuse_features(choice: FusionParameters | None, training: Mask) -> Floats:
        texture = get_cached_texture(training.tobytes())
        training_data = texture[training], shape[training], labels[training]
        return Fusion.fit(
            *training_data, choice or select_fusion_parameters(*training_data)[0]
        ).fuse_features(texture, shape)

    split = split_by_person(labels, np.random.default_rng(0))
    test_labels = labels[split.held_out]
    query_rows = sample_query_rows(test_labels, len(test_labels))
    for name, choice in VARIANTS.items():
        ranks = compute_example_ranks(
            fuse_features(choice, split.training)[split.held_out], test_labels, query_rows
        )
        accuracy = verify_pairs(pairs, labels, partial(fuse_features, choice))["accuracy"]
        top_k_cells = (f"{compute_top_k_accuracy(ranks, k):.2%}" for k in (1, 5))
        yield [
            name,
            *top_k_cells,
            f"{compute_mean_average_precision(ranks):.4f}",
            f"{accuracy:.2%}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lfw", type=Path)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--pack", type=load_pack, default="opencv")
    arguments = parser.parse_args()

    pack = arguments.pack
    fused_dataset, pixels_dataset = (
        read_photo_directory(arguments.lfw, pack, load_recipe(name, pack))
        for name in ("fused", "pixels")
    )
    texture, shape = np.hsplit(fused_dataset.raw_features, [pack.dimension])
    texture_functions = {
        pack.name: lambda training: texture,
        "pixels": lambda training: pixels_dataset.fit_features(training).features,
    }
    pairs = read_pairs(arguments.pairs, fused_dataset)
    rows = [
        [name, *row]
        for name, compute_texture in texture_functions.items()
        for row in iter_ablation_rows(compute_texture, shape, fused_dataset.labels, pairs)
    ]
    print(format_table(["Texture", "Features", "Top-1", "Top-5", "mAP", "LFW pairs"], rows))


if __name__ == "__main__":
    main()
