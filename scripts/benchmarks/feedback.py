"""Measure matching of look-alikes: the effect of negative examples, and two matches in a photo."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from facesearch.core.arrays import Ids
from facesearch.core.basis import normalize_rows
from facesearch.core.fit import fit_classifier
from facesearch.core.matching import select_photo_matches
from facesearch.evaluation.markdown import format_table
from facesearch.vision.pack import Pack
from scripts.benchmarks.exact_collection import ExactCollection, MatchCounts
from scripts.benchmarks.labelled_faces import (
    SOURCE_HELP,
    LabelledFaces,
    create_argument_parser,
    load_labelled_faces,
)

_EXAMPLE_COUNT = 3
_MAX_REJECTIONS = 3
_MIN_PHOTOS_PER_PERSON = 10
_TRIALS_PER_PERSON = 10
_PAIR_COUNT = 20
# Fractions of the distance between two people by which one is moved towards the other. Real
# look-alikes give too few false matches to count.
_SHIFT_FRACTIONS = (0, 0.25, 0.35)

PersonPair = tuple[Ids, Ids]  # the row numbers of two people's faces


def find_most_similar_pairs(faces: LabelledFaces, pack: Pack) -> list[PersonPair]:
    """Return the pairs of people with the most similar centres. No person is in two pairs."""
    rows_by_person = faces.group_rows_by_person(_MIN_PHOTOS_PER_PERSON)
    directions = pack.basis.project_normalized(faces.features)
    centres = normalize_rows(np.array([directions[rows].mean(axis=0) for rows in rows_by_person]))
    similarities = centres @ centres.T
    np.fill_diagonal(similarities, -1)
    pairs = []
    for _ in range(min(_PAIR_COUNT, len(rows_by_person) // 2)):
        first, second = np.unravel_index(similarities.argmax(), similarities.shape)
        similarities[[first, second]] = similarities[:, [first, second]] = -1
        pairs.append((rows_by_person[first], rows_by_person[second]))
    return pairs


def shift_pairs(faces: LabelledFaces, pairs: list[PersonPair], fraction: float) -> LabelledFaces:
    """Simulate relatives: move each pair's second person `fraction` of the way to the first."""
    features = faces.features.copy()
    for first, second in pairs:
        offset = features[first].mean(axis=0) - features[second].mean(axis=0)
        features[second] = normalize_rows(features[second] + fraction * offset)
    return LabelledFaces(features, faces.labels)


def iter_trials(pairs: list[PersonPair]) -> Iterator[tuple[Ids, Ids, Ids]]:
    """Yield the rows of the examples, of the person's other faces, and of the look-alike."""
    rng = np.random.default_rng(0)
    for person_rows, impostor_rows in (pairs + [pair[::-1] for pair in pairs]) * _TRIALS_PER_PERSON:
        shuffled = rng.permutation(person_rows)
        yield shuffled[:_EXAMPLE_COUNT], shuffled[_EXAMPLE_COUNT:], impostor_rows


def measure_rejections(collection: ExactCollection, pairs: list[PersonPair]) -> list[str]:
    """Return false matches and recall, before and after the top false matches become negatives.

    Trials without a false match are skipped, and the rejected faces are left out of both counts.
    """
    features, before, after = collection.faces.features, MatchCounts(), MatchCounts()
    for example_rows, genuine_rows, impostor_rows in iter_trials(pairs):
        examples = features[example_rows]
        is_match = collection.predict_matches(examples)
        scores = collection.score_faces(fit_classifier(collection.pool, examples, examples[:0]))
        false_match_rows = impostor_rows[is_match[impostor_rows]]
        rejected_rows = false_match_rows[np.argsort(-scores[false_match_rows])[:_MAX_REJECTIONS]]
        if len(rejected_rows):
            rows = np.setdiff1d(np.r_[genuine_rows, impostor_rows], rejected_rows)
            is_genuine = np.isin(rows, genuine_rows)
            is_match_after = collection.predict_matches(examples, features[rejected_rows])
            before += MatchCounts.from_masks(is_match[rows], is_genuine)
            after += MatchCounts.from_masks(is_match_after[rows], is_genuine)
    if not before.genuine_faces:
        return ["none", "-"]
    return [
        f"{before.false_matches} to {after.false_matches}",
        f"{before.recall:.3f} to {after.recall:.3f}",
    ]


def measure_same_photo_matches(collection: ExactCollection, pairs: list[PersonPair]) -> list[str]:
    """Return how often two matching faces both remain matches when they share a photo.

    The first cell is for the person with the look-alike, the second for two faces of the person.
    """
    features, model = collection.faces.features, collection.impostor_model
    impostor_outcomes, genuine_outcomes = [], []
    for example_rows, genuine_rows, impostor_rows in iter_trials(pairs):
        examples = features[example_rows]
        is_match = collection.predict_matches(examples)
        scores = collection.score_faces(fit_classifier(collection.pool, examples, examples[:0]))
        true_match_rows = genuine_rows[is_match[genuine_rows]]
        first_rows = true_match_rows[: len(true_match_rows) // 2]
        for outcomes, second_rows in (
            (impostor_outcomes, impostor_rows[is_match[impostor_rows]]),
            (genuine_outcomes, true_match_rows[::-1]),
        ):
            for rows in map(list, zip(first_rows, second_rows, strict=False)):
                outcomes.append(select_photo_matches(scores[rows], features[rows], model).all())
    return [
        f"{sum(outcomes)} of {len(outcomes)}" for outcomes in (impostor_outcomes, genuine_outcomes)
    ]


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--cfp", type=Path, help=SOURCE_HELP)
    options = parser.parse_args()
    datasets = {"LFW": load_labelled_faces(options.lfw, options.pack).select_half(options.half)}
    if options.cfp:
        datasets["CFP frontal"] = load_labelled_faces(options.cfp, options.pack, "frontal*")
    rows = []
    for name, faces in datasets.items():
        pairs = find_most_similar_pairs(faces, options.pack)
        for fraction in _SHIFT_FRACTIONS:
            collection = ExactCollection(shift_pairs(faces, pairs, fraction), options.pack)
            cells = measure_rejections(collection, pairs)
            cells += measure_same_photo_matches(collection, pairs)
            rows.append([f"{name}, moved {fraction:.0%}", *cells])
    headings = ["Pairs", "False matches", "Recall", "Both match, look-alike", "Both match, genuine"]
    print(format_table(headings, rows))


if __name__ == "__main__":
    main()
