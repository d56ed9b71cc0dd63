import json
import shutil

import numpy as np
import pytest

from facesearch.cli.evaluate import evaluate
from facesearch.errors import InvalidInputError
from facesearch.trial.samples import list_sample_photos
from harness.synthetic import generate_faces

pytest.importorskip("matplotlib")

REDUCED_DIMENSION_METHODS = [
    f"{kind}-{size}" for kind in ("pca", "truncated") for size in (100, 200, 500)
]
METHOD_NAMES = [
    "brute-force",
    "scan",
    "coarse-to-fine",
    *REDUCED_DIMENSION_METHODS,
    "boosted-on-the-fly",
    "by-example",
]


def run_evaluation(source, tmp_path, **options):
    evaluate(source, tmp_path / "out", **options)
    return json.loads((tmp_path / "out/report.json").read_text())


def save_npz(tmp_path, **arrays):
    np.savez(tmp_path / "faces.npz", **arrays)
    return tmp_path / "faces.npz"


def get_methods_by_name(protocol):
    return {method["name"]: method for method in protocol["methods"]}


def test_feature_file_report_has_every_method_and_plot(tmp_path):
    features, labels = generate_faces(30, 6, dimension=16)
    report = run_evaluation(save_npz(tmp_path, features=features, labels=labels), tmp_path)

    methods = get_methods_by_name(report)
    assert list(methods) == [*METHOD_NAMES, "by-example-coarse-to-fine"]
    assert all(
        {"map", "top1", "top5", "ms", "speedup"} <= set(method) for method in methods.values()
    )
    assert methods["scan"]["map"] == pytest.approx(methods["brute-force"]["map"], abs=0.003)
    assert methods["scan"]["map"] > methods["by-example"]["map"] > 0.5
    assert methods["by-example"]["queries"] == 90
    assert (report["split"]["same_people"], report["joint"]["split"]["same_people"]) == (
        False,
        True,
    )
    assert "| pca-200 |" in (tmp_path / "out/report.md").read_text()
    assert len(list(tmp_path.glob("out/*.png"))) == 3


def test_random_features_score_at_chance_level(tmp_path):
    features = np.random.default_rng(0).normal(size=(240, 16))
    report = run_evaluation(
        save_npz(tmp_path, features=features, labels=np.arange(240) // 4), tmp_path
    )
    assert max(method["map"] for method in report["methods"] + report["joint"]["methods"]) < 0.25
    assert min(min(errors) for errors in report["examples"]["error"].values()) > 0.75


def test_photo_directory_report_lists_skipped_files(tmp_path):
    for person, photos in list(list_sample_photos().items())[:8]:
        (tmp_path / "photos" / person).mkdir(parents=True)
        for photo in photos[:2]:
            shutil.copy(photo, tmp_path / "photos" / person)
    (tmp_path / "photos/s1/notes.txt").write_text("not a photo")
    (tmp_path / "photos/s1/.DS_Store").write_text("not a photo")

    report = run_evaluation(tmp_path / "photos", tmp_path, pack="trial", recipe="fused")

    assert list(report["data"]["skipped"]) == ["s1/notes.txt"]
    assert get_methods_by_name(report)["scan"]["top1"] == 1
    assert report["joint"] is None


@pytest.mark.parametrize(
    ("arrays", "code"),
    [
        ({"features": np.eye(9)}, "bad_features"),
        ({"features": np.eye(9), "labels": np.arange(8)}, "bad_features"),
        ({"features": np.full((9, 9), np.nan), "labels": np.arange(9)}, "bad_features"),
        ({"features": np.eye(9), "labels": np.arange(9) // 3}, "too_few_labels"),
        ({"features": np.eye(9), "labels": np.full(9, -1)}, "too_few_labels"),
    ],
)
def test_invalid_features_are_rejected(arrays, code, tmp_path):
    with pytest.raises(InvalidInputError) as exc_info:
        run_evaluation(save_npz(tmp_path, **arrays), tmp_path)
    assert exc_info.value.code == code
