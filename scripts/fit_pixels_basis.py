"""Fit the default basis of the `pixels` recipe, used until a collection's PCA is fitted."""

import argparse
from dataclasses import asdict
from pathlib import Path

import numpy as np

from facesearch.core.arrays import arrays_to_bytes
from facesearch.core.basis import learn_basis
from facesearch.evaluation.dataset import read_photo_directory
from facesearch.services.recognition.packs import load_pack
from facesearch.vision.recipes.pixels import DEFAULT_BASIS_PATH, PixelsRecipe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cfp", type=Path, help="Celebrities in Frontal-Profile, with one subdirectory per person"
    )
    parser.add_argument("--pack", type=load_pack, default="opencv")
    arguments = parser.parse_args()

    recipe = PixelsRecipe.create_unfitted()
    dataset = read_photo_directory(arguments.cfp, arguments.pack, recipe)
    is_frontal = np.array(["frontal" in file for file in dataset.files])
    basis = learn_basis(
        recipe.project_features(dataset.raw_features[is_frontal]), dataset.labels[is_frontal]
    )
    arrays = {name: array.astype(np.float32) for name, array in asdict(basis).items()}
    DEFAULT_BASIS_PATH.write_bytes(arrays_to_bytes(arrays))
    print(f"Wrote {DEFAULT_BASIS_PATH} from {is_frontal.sum()} faces.")


if __name__ == "__main__":
    main()
