import numpy as np
import pytest

from facesearch.errors import InvalidInputError
from facesearch.evaluation.split import read_split, split_by_person

PERSON_SPLIT_CSV = "person,split\n" + "".join(
    f"p{n},{'train' if n < 5 else 'test'}\n" for n in range(9)
)


def parse_split(text, dataset, tmp_path):
    (tmp_path / "split.csv").write_bytes(text.encode())
    return read_split(tmp_path / "split.csv", dataset, np.random.default_rng(0))


def test_split_by_person_gives_disjoint_people_and_disjoint_masks(dataset):
    split = split_by_person(dataset.labels, np.random.default_rng(0))
    assert not set(dataset.labels[split.training]) & set(dataset.labels[~split.training])
    assert np.all(split.training.astype(int) + split.examples + split.gallery == 1)
    assert len(split.find_query_labels(dataset.labels)) == 6


@pytest.mark.parametrize(
    "text",
    [
        PERSON_SPLIT_CSV,
        "\ufeff" + PERSON_SPLIT_CSV.replace(",t", "; T").replace(",", ";").replace("\n", "\r\n"),
    ],
)
def test_split_file_excludes_unlisted_people(text, dataset, tmp_path):
    split = parse_split(text, dataset, tmp_path)
    assert set(dataset.labels[split.training]) == {0, 1, 2, 3, 4}
    assert set(dataset.labels[split.held_out]) == {5, 6, 7, 8}


def test_names_match_without_leading_zeros_and_across_unicode_forms(dataset, tmp_path):
    dataset.person_names[:2] = "007", "Jose\u0301"
    split = parse_split(
        PERSON_SPLIT_CSV.replace("p0", "7").replace("p1", "Jos\xe9"), dataset, tmp_path
    )
    assert set(dataset.labels[split.training]) == {0, 1, 2, 3, 4}


def test_training_faces_are_examples_for_people_in_both_splits(dataset, tmp_path):
    rows = [f"{file},{'train' if file[-5] in '12' else 'test'}" for file in dataset.files]
    text = "\n".join(["file,split", "p0/p0_0007.jpg,test", *rows]).replace("/", "\\")
    split = parse_split(text, dataset, tmp_path)
    assert split.has_overlapping_people(dataset.labels)
    assert np.array_equal(split.examples, np.arange(72) % 6 < 2)
    assert np.array_equal(split.gallery, ~split.examples)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (PERSON_SPLIT_CSV + "nobody,test", "no person 'nobody'"),
        (PERSON_SPLIT_CSV + "p9,maybe", "invalid split 'maybe'"),
        (PERSON_SPLIT_CSV + "p1,test", "two different splits"),
        (PERSON_SPLIT_CSV.replace("test", "train"), "to test on"),
        (PERSON_SPLIT_CSV.replace("train", "test"), "to train on"),
        ("person,colour\np1,red", "column 'split'"),
    ],
)
def test_invalid_split_file_is_rejected(text, expected_message, dataset, tmp_path):
    with pytest.raises(InvalidInputError, match=expected_message):
        parse_split(text, dataset, tmp_path)
