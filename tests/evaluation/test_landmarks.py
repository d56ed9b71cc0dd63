import pytest

from facesearch.errors import InvalidInputError
from facesearch.evaluation.landmarks import (
    compute_mean_errors,
    read_landmark_dataset,
    read_landmarks,
)
from facesearch.trial.pack import load_trial_pack
from facesearch.vision.recipes.landmarks import DEFAULT_MODEL_PATH, load_cascade

VALID_CSV = "file,x0,y0,x1,y1,x2,y2\na/b.jpg,1.5,2,3,4,5,6\n"


@pytest.mark.parametrize(
    "text", [VALID_CSV, "\ufeffX2;Y2;File;X0;Y0;X1;Y1\r\n5;6;a\\b.jpg;1,5;2;3;4\r\n"]
)
def test_landmarks_parse_with_bom_semicolons_and_decimal_commas(text, tmp_path):
    (tmp_path / "points.csv").write_bytes(text.encode())
    [(file, points)] = read_landmarks(tmp_path / "points.csv")
    assert (file, points.tolist()) == ("a/b.jpg", [[1.5, 2], [3, 4], [5, 6]])


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (VALID_CSV.replace(",4,", ",,"), "y1 of a/b.jpg"),
        (VALID_CSV.replace("y2", "z"), "its columns are .*'z'"),
        (VALID_CSV, "be read"),
    ],
)
def test_invalid_landmark_files_are_rejected(text, expected_message, tmp_path):
    (tmp_path / "points.csv").write_text(text)
    with pytest.raises(InvalidInputError, match=expected_message):
        read_landmark_dataset(tmp_path, tmp_path / "points.csv", load_trial_pack())


def test_shipped_model_is_compatible_with_descriptor_code(shared, tmp_path):
    """Check compatibility only: these are the model's training photos."""
    lines = (shared / "data/cfp-landmarks.csv").read_text().splitlines()
    (tmp_path / "points.csv").write_text("\n".join(lines[::40]))
    dataset = read_landmark_dataset(shared / "data/cfp", tmp_path / "points.csv", load_trial_pack())
    assert compute_mean_errors(load_cascade(DEFAULT_MODEL_PATH), dataset.faces)[1] < 0.05
