"""Measure the `match` decision with default options, from a small album to a million faces."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator

from facesearch.core.arrays import Floats
from facesearch.evaluation.markdown import format_table
from facesearch.trial.samples import list_sample_photos
from facesearch.vision.pack import Pack
from scripts.benchmarks.exact_collection import MIN_PHOTOS_PER_PERSON, ExactCollection, MatchCounts
from scripts.benchmarks.labelled_faces import (
    SOURCE_HELP,
    LabelledFaces,
    create_argument_parser,
    load_labelled_faces,
)
from scripts.benchmarks.synthetic_faces import GaussianFaceModel

_SEARCH_COUNT = 1500
_SYNTHETIC_SEARCH_COUNT = 120
_SEARCHES_PER_ABSENT_PERSON = 4
_SMALL_PHOTO_PIXELS = 64
_ALBUM_GENUINE_FACES, _ALBUM_IMPOSTOR_FACES = 17, 3
_LFW_DISTRACTOR_FACES = 3000

# A gallery, and the (example features, label) of each search. No example is in the gallery.
Trial = tuple[LabelledFaces, list[tuple[Floats, str]]]


def sample_open_set_trial(
    faces: LabelledFaces, distractors: LabelledFaces, example_count: int, rng: Generator
) -> Trial:
    """Search for each person in `faces` with enough photos; a quarter are not in the gallery."""
    in_gallery, searches = np.ones(len(faces), bool), []
    for rows in faces.group_rows_by_person(MIN_PHOTOS_PER_PERSON):
        example_rows = rng.choice(rows, example_count, replace=False)
        is_absent = rng.integers(_SEARCHES_PER_ABSENT_PERSON) == 0
        in_gallery[rows if is_absent else example_rows] = False
        searches.append((faces.features[example_rows], faces.labels[rows[0]]))
    return faces[in_gallery] + distractors, searches


def sample_album_trial(faces: LabelledFaces, example_count: int, rng: Generator) -> Trial:
    """Search 20 faces, mostly of one person, for that person and for an absent one."""
    rows_by_person = faces.group_rows_by_person(_ALBUM_GENUINE_FACES + example_count)
    genuine_rows, absent_rows = (
        rng.permutation(rows_by_person[index]) for index in rng.permutation(len(rows_by_person))[:2]
    )
    impostor_rows = np.setdiff1d(np.arange(len(faces)), np.r_[genuine_rows, absent_rows])
    gallery_rows = np.r_[
        genuine_rows[-_ALBUM_GENUINE_FACES:], rng.choice(impostor_rows, _ALBUM_IMPOSTOR_FACES)
    ]
    return faces[gallery_rows], [
        (faces.features[rows[:example_count]], faces.labels[rows[0]])
        for rows in (genuine_rows, absent_rows)
    ]


def sample_dominant_person_trial(
    model: GaussianFaceModel, example_count: int, rng: Generator
) -> Trial:
    """Search 900 faces of person 0 and 100 impostors, for person 0 and the absent person 1."""
    person_ids = np.r_[np.repeat([0, 1], example_count), np.zeros(900, int), 2 + np.arange(100)]
    faces = LabelledFaces(model.sample_faces(person_ids, rng), person_ids.astype(str))
    genuine_examples, absent_examples = np.split(faces.features[: 2 * example_count], 2)
    gallery = faces[rng.permutation(np.arange(2 * example_count, len(faces)))]
    return gallery, [(genuine_examples, "0"), (absent_examples, "1")]


def sample_padded_trial(
    faces: LabelledFaces, model: GaussianFaceModel, size: int, example_count: int, rng: Generator
) -> Trial:
    """Return an open-set trial whose gallery is padded to `size` faces with synthetic impostors."""
    gallery, searches = sample_open_set_trial(faces, faces[:0], example_count, rng)
    features = np.concatenate([batch for batch, _ in model.iter_batches(size - len(gallery))])
    padding = LabelledFaces(features, np.full(len(features), "-"))
    return gallery + padding, searches[:_SYNTHETIC_SEARCH_COUNT]


def measure_matching(
    sample_trial: Callable[[Generator], Trial], pack: Pack, min_searches: int
) -> list[str]:
    """Return gallery size, precision, recall, and the share of absent people with no match."""
    rng, counts, absent_outcomes, search_count = np.random.default_rng(0), MatchCounts(), [], 0
    while search_count < min_searches:
        gallery, searches = sample_trial(rng)
        collection = ExactCollection(gallery, pack)
        for examples, label in searches:
            is_match, is_genuine = collection.predict_matches(examples), gallery.labels == label
            if is_genuine.any():
                counts += MatchCounts.from_masks(is_match, is_genuine)
            else:
                absent_outcomes.append(not is_match.any())
        search_count += len(searches)
    rates = (counts.precision, counts.recall, np.mean(absent_outcomes))
    return [f"{len(gallery):,}", *(f"{rate:.3f}" for rate in rates)]


def iter_scenarios(options: argparse.Namespace) -> Iterator[tuple[str, Callable[..., Trial], int]]:
    """Yield each scenario's name, trial sampler of (example_count, rng), and search count."""
    lfw = load_labelled_faces(options.lfw, options.pack).select_half(options.half)
    orl = load_labelled_faces(options.orl, options.pack, "*.pgm")
    model = GaussianFaceModel.from_features(lfw.features, lfw.labels)
    open_sets = {
        "LFW": (lfw, lfw[:0]),
        "ORL": (orl, orl[:0]),
        "ORL among LFW": (orl, lfw[:_LFW_DISTRACTOR_FACES]),
    }
    if options.cfp:
        cfp = load_labelled_faces(options.cfp, options.pack, "frontal*", _SMALL_PHOTO_PIXELS)
        open_sets[f"CFP frontal, {_SMALL_PHOTO_PIXELS} px"] = (cfp, cfp[:0])
    for name, (faces, distractors) in open_sets.items():
        yield name, partial(sample_open_set_trial, faces, distractors), _SEARCH_COUNT
    yield "LFW album", partial(sample_album_trial, lfw), _SEARCH_COUNT
    sampler = partial(sample_dominant_person_trial, model)
    yield "90% one synthetic person", sampler, _SYNTHETIC_SEARCH_COUNT
    for size in options.sizes:
        sampler = partial(sample_padded_trial, lfw, model, size)
        yield "LFW among synthetic", sampler, _SYNTHETIC_SEARCH_COUNT


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--cfp", type=Path, help="the directory of CFP's photos")
    parser.add_argument(
        "--orl", type=Path, default=list_sample_photos()["s1"][0].parents[1], help=SOURCE_HELP
    )
    parser.add_argument("--sizes", type=int, nargs="*", default=[100_000, 1_000_000])
    options = parser.parse_args()
    rows = []
    for name, sampler, search_count in iter_scenarios(options):
        three_example_cells, one_example_cells = (
            measure_matching(partial(sampler, example_count), options.pack, search_count)
            for example_count in (3, 1)
        )
        rows.append([name, *three_example_cells, *one_example_cells[1:]])
    metrics = ["Precision", "Recall", "Absent, no match"]
    headings = ["Collection", "Faces", *metrics, *(f"{metric}, 1 example" for metric in metrics)]
    print(format_table(headings, rows))


if __name__ == "__main__":
    main()
