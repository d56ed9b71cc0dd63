import numpy as np
import pytest

from facesearch.core.labels import check_labels, hold_out_people, sample_labelled_rows
from facesearch.errors import InvalidInputError


@pytest.mark.parametrize("labels", [[], [-1] * 50, range(50), [1, 2, 3] * 20 + [-1, -1]])
def test_too_few_labels_are_rejected(labels):
    with pytest.raises(InvalidInputError) as error:
        check_labels(np.array(labels, np.int64))
    assert error.value.code == "too_few_labels"


def test_held_out_split_is_disjoint_by_person_and_stratified():
    labels = np.array([0, 1, 2, 3] * 2 + [-1, -1] + list(range(10, 40)))
    held_out = hold_out_people(labels)
    assert not set(labels[held_out]) & set(labels[~held_out])
    assert len(set(labels[held_out]) & {0, 1, 2, 3}) == 2


def test_sample_caps_faces_per_person_and_prefers_multi_face_people():
    labels = np.array([-1] * 9 + list(range(10, 40)) + [1] * 100 + [2, 2])
    sample = labels[sample_labelled_rows(labels, limit=35)]
    assert np.bincount(sample)[1:3].tolist() == [32, 2]
    assert len(sample) == 35
