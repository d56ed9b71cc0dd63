"""Measure ranking error (1 - mAP) from 1, 3 and 5 examples, against ranking by their mean."""

from pathlib import Path

import numpy as np

from facesearch.core.metrics import compute_mean_average_precision, compute_score_ranks
from facesearch.core.mining import train_classifiers
from facesearch.evaluation.markdown import format_table
from scripts.benchmarks.exact_collection import MIN_PHOTOS_PER_PERSON, ExactCollection
from scripts.benchmarks.labelled_faces import (
    SOURCE_HELP,
    create_argument_parser,
    load_labelled_faces,
)

_TRIALS_PER_PERSON = 10


def measure_errors(collection: ExactCollection, example_count: int, min_photos: int) -> list[float]:
    """Return 1 - mAP for the examples' mean, the classifier, and the classifier with mining."""
    rng, faces = np.random.default_rng(0), collection.faces
    all_rows, ranks_by_trial = np.arange(len(faces)), []
    for rows in faces.group_rows_by_person(max(min_photos, example_count + 1)) * _TRIALS_PER_PERSON:
        is_example = np.isin(all_rows, rng.choice(rows, example_count, replace=False))
        is_genuine = np.isin(all_rows, rows)[~is_example]
        examples = faces.features[is_example]
        query = collection.create_query(examples, excluded=is_example)
        result = train_classifiers(query, mine=True)
        scores_by_method = (
            faces.features @ examples.mean(axis=0),
            collection.score_faces(result.match_classifier),
            collection.score_faces(result.ranking_classifier),
        )
        ranks_by_trial.append(
            [compute_score_ranks(scores[~is_example], is_genuine) for scores in scores_by_method]
        )
    return [
        1 - compute_mean_average_precision(ranks) for ranks in zip(*ranks_by_trial, strict=True)
    ]


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--cfp", type=Path, help=SOURCE_HELP)
    parser.add_argument("--min-photos", type=int, default=MIN_PHOTOS_PER_PERSON)
    options = parser.parse_args()
    datasets = {"LFW": load_labelled_faces(options.lfw, options.pack).select_half(options.half)}
    if options.cfp:
        datasets["CFP"] = load_labelled_faces(options.cfp, options.pack)
    rows = []
    for name, faces in datasets.items():
        collection = ExactCollection(faces, options.pack)
        for example_count in (1, 3, 5):
            errors = measure_errors(collection, example_count, options.min_photos)
            cells = [f"{error:.4f}" for error in errors] + [f"{errors[2] / errors[0]:.2f}"]
            rows.append([f"{name}, {len(faces):,} faces", str(example_count), *cells])
    headings = ["Set", "Examples", "Mean of examples", "Classifier", "With mining", "Ratio"]
    print(format_table(headings, rows))


if __name__ == "__main__":
    main()
