"""Time `identify` through HTTP with up to 10,000 enrolled people, against detection alone."""

import tempfile
from functools import partial

from facesearch.evaluation.markdown import format_table
from facesearch.trial.samples import list_sample_photos
from harness.serving import CollectionApi, assert_status, run_server
from scripts.benchmarks.synthetic_faces import (
    GaussianFaceModel,
    create_features_parser,
    load_features,
)
from scripts.benchmarks.timing import measure_median_ms, measure_ms

CLASSIFIER_COUNTS = (1000, 10_000)


def main() -> None:
    parser = create_features_parser(__doc__)
    options = parser.parse_args()
    model = GaussianFaceModel.from_features(*load_features(options.features))
    features, _ = next(model.iter_batches(CLASSIFIER_COUNTS[-1]))
    photos = [paths[0].read_bytes() for paths in list_sample_photos().values()]
    rows = []
    with (
        tempfile.TemporaryDirectory() as data_dir,
        run_server(data_dir, pack=options.pack) as server,
    ):
        collection = CollectionApi.create(server.client)
        face_ids = collection.add_vectors(features)

        def post_photo(url: str, photo: bytes) -> None:
            assert_status(server.client.post(url, files={"file": photo}))

        calls = [partial(post_photo, f"{collection.url}/identify", photo) for photo in photos]
        detect_ms = measure_median_ms(
            [partial(post_photo, "/v1/detect", photo) for photo in photos]
        )
        for enrolled_count, count in zip((0, *CLASSIFIER_COUNTS), CLASSIFIER_COUNTS, strict=False):
            for face_id in face_ids[enrolled_count:count]:
                collection.create_classifier(face_ids=face_id, mine=False)
            # The first call after a change also reloads the classifiers.
            cold_ms, warm_ms = measure_ms(calls[0]), measure_median_ms(calls)
            collection.create_classifier(face_ids=face_ids[0], mine=False)
            times = (warm_ms, measure_ms(calls[0]), cold_ms, detect_ms)
            rows.append([f"{count:,}", *(f"{ms:,.1f}" for ms in times)])
    headings = ["Classifiers", "Median, ms", "After adding one", "After adding all", "Detect only"]
    print(format_table(headings, rows))


if __name__ == "__main__":
    main()
