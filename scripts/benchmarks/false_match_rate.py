"""Measure the share of absent people who get a match, for each requested `false_match_rate`."""

from collections.abc import Iterator

import numpy as np

from facesearch.core.identification import PersonExamples, PersonGallery
from facesearch.evaluation.markdown import format_table
from facesearch.vision.pack import Pack
from scripts.benchmarks.exact_collection import ExactCollection
from scripts.benchmarks.labelled_faces import (
    LabelledFaces,
    add_offset,
    create_argument_parser,
    load_labelled_faces,
)

_RATES = (0.1, 0.02, 0.005)
_FOLD_COUNT = 4
_ENROLLED_PEOPLE = 200
_IDENTIFY_TRIALS = 8


def measure_searches(faces: LabelledFaces, pack: Pack, example_count: int) -> Iterator[list[bool]]:
    """Yield, for each absent person's search, whether it has a match at each rate."""
    rng = np.random.default_rng(0)
    for absent in np.array_split(rng.permutation(np.unique(faces.labels)), _FOLD_COUNT):
        is_absent = np.isin(faces.labels, absent)
        collection, probes = ExactCollection(faces[~is_absent], pack), faces[is_absent]
        for rows in probes.group_rows_by_person(example_count) * example_count:
            examples = probes.features[rng.choice(rows, example_count, replace=False)]
            query = collection.create_query(examples)
            yield [len(query.decide_matches(rate).matches.ids) > 0 for rate in _RATES]


def measure_identify(faces: LabelledFaces, pack: Pack, example_count: int) -> Iterator[list[bool]]:
    """Yield, for one face of each unknown person, whether it is identified at each rate."""
    rng = np.random.default_rng(0)
    for _ in range(_IDENTIFY_TRIALS):
        people = faces.group_rows_by_person(example_count)
        enrolled = [
            rng.choice(people[index], example_count, replace=False)
            for index in rng.permutation(len(people))[:_ENROLLED_PEOPLE]
        ]
        stored = faces[np.concatenate(enrolled)]
        gallery = PersonGallery.from_people(
            ExactCollection(stored, pack).impostor_model,
            [PersonExamples(faces.features[rows], faces.features[:0]) for rows in enrolled],
        )
        unknown = faces[~np.isin(faces.labels, stored.labels)]
        probes = unknown.features[[rng.choice(rows) for rows in unknown.group_rows_by_person(1)]]
        results = [gallery.match_faces(probes, np.full(len(probes), -1), rate) for rate in _RATES]
        yield from ([bool(matches) for matches in row] for row in zip(*results, strict=True))


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--offset", action="store_true", help="simulate an encoder like SFace")
    options = parser.parse_args()
    faces = load_labelled_faces(options.lfw, options.pack).select_half(options.half)
    faces, pack = add_offset(faces, options.pack) if options.offset else (faces, options.pack)
    rows = []
    for name, measure in (("Search", measure_searches), ("Identify", measure_identify)):
        for example_count in (1, 3):
            outcomes = np.array(list(measure(faces, pack, example_count)))
            rates = [f"{rate:.4f}" for rate in outcomes.mean(axis=0)]
            rows.append([name, str(example_count), f"{len(outcomes):,}", *rates])
    print(format_table(["Route", "Examples", "Trials", *map(str, _RATES)], rows))


if __name__ == "__main__":
    main()
