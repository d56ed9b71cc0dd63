"""Measure grouping by person: pairwise precision, recall and F measure, and CPU time by size."""

import time

import numpy as np

from facesearch.core.grouping import NEIGHBOUR_COUNT, group_faces
from facesearch.evaluation.markdown import format_table
from facesearch.index.neighbours import find_nearest_neighbours
from facesearch.vision.pack import Pack
from scripts.benchmarks.exact_collection import ExactCollection
from scripts.benchmarks.labelled_faces import (
    LabelledFaces,
    add_offset,
    create_argument_parser,
    load_labelled_faces,
)
from scripts.benchmarks.synthetic_faces import GaussianFaceModel, iter_padded_batches

# Faces of one synthetic person, which test that a very large cluster is not split.
_LARGE_CLUSTER_SIZE = 5000


def count_equal_pairs(*labelings: np.ndarray) -> int:
    """Count the pairs of faces that have equal labels in every one of `labelings`."""
    counts = np.unique(np.stack(labelings), axis=1, return_counts=True)[1]
    return int(counts @ (counts - 1)) // 2


def measure_grouping(faces: LabelledFaces, pack: Pack) -> list[str]:
    impostor_model = ExactCollection(faces, pack).impostor_model
    search_start = time.process_time()
    neighbours = find_nearest_neighbours(faces.features, NEIGHBOUR_COUNT)
    grouping_start = time.process_time()
    group_ids = group_faces(faces.features, np.arange(len(faces)), impostor_model, neighbours)
    durations = (grouping_start - search_start, time.process_time() - grouping_start)
    person_ids = np.unique(faces.labels, return_inverse=True)[1]
    correct_pairs = count_equal_pairs(group_ids, person_ids)
    predicted_pairs, genuine_pairs = count_equal_pairs(group_ids), count_equal_pairs(person_ids)
    has_other_photos = np.bincount(person_ids)[person_ids] > 1
    is_grouped = np.bincount(group_ids)[group_ids] > 1
    return [
        f"{len(faces):,}",
        f"{correct_pairs / predicted_pairs:.3f}",
        f"{correct_pairs / genuine_pairs:.3f}",
        f"{2 * correct_pairs / (predicted_pairs + genuine_pairs):.3f}",
        f"{is_grouped[has_other_photos].mean():.3f}",
        *(f"{seconds:.1f}" for seconds in durations),
    ]


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--sizes", type=int, nargs="*", default=[10_000, 100_000])
    parser.add_argument("--offset", action="store_true", help="simulate an encoder like SFace")
    options = parser.parse_args()
    all_faces, pack = load_labelled_faces(options.lfw, options.pack), options.pack
    if options.offset:
        all_faces, pack = add_offset(all_faces, pack)
    half = all_faces.select_half(options.half)
    model = GaussianFaceModel.from_features(half.features, half.labels)
    cluster_ids = np.zeros(_LARGE_CLUSTER_SIZE, np.int64)
    cluster_features = model.sample_faces(cluster_ids, np.random.default_rng(0))
    large_cluster = LabelledFaces(cluster_features, cluster_ids.astype(str))
    datasets = [
        ("LFW, two or more photos", half[np.concatenate(half.group_rows_by_person(2))]),
        ("The same, both halves", all_faces[np.concatenate(all_faces.group_rows_by_person(2))]),
        ("LFW, single photos too", half),
        ("The same, both halves", all_faces),
        (f"LFW and a synthetic person with {_LARGE_CLUSTER_SIZE:,}", half + large_cluster),
    ]
    person_ids = np.unique(half.labels, return_inverse=True)[1]
    for size in options.sizes:
        features, labels = zip(*iter_padded_batches(half.features, person_ids, size), strict=True)
        padded = LabelledFaces(np.concatenate(features), np.concatenate(labels))
        datasets.append(("LFW among synthetic", padded))
    rows = [[name, *measure_grouping(faces, pack)] for name, faces in datasets]
    print(
        format_table(
            ["Set", "Faces", "Precision", "Recall", "F", "Grouped", "Neighbours, s", "Grouping, s"],
            rows,
        )
    )


if __name__ == "__main__":
    main()
