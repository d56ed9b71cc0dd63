"""The comparison key of names."""

import pytest

from facesearch.formats.names import compute_name_key


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Ann Lee", " ann \t LEE\n"),
        ("Zo\u00eb", "ZOE\u0308"),
        ("Ann Lee", "Ann\u00a0Lee"),
        ("Strau\u00df", "STRAUSS"),
        ("Ann", "\uff21\uff4e\uff4e"),
        ("Ann", "\ufeffA\u200bnn\u200e"),
        ("\u039f\u0394\u039f\u03a3", "\u03bf\u03b4\u03bf\u03c2"),
    ],
)
def test_spellings_of_one_name_have_one_key(first, second):
    assert compute_name_key(first) == compute_name_key(second)


@pytest.mark.parametrize(("first", "second"), [("Zoe", "Zo\u00eb"), ("Ann Lee", "AnnLee")])
def test_different_names_have_different_keys(first, second):
    assert compute_name_key(first) != compute_name_key(second)


def test_key_that_normalization_lengthens_fits_in_an_index_entry():
    first, second = (compute_name_key("\ufdfa" * 499 + suffix) for suffix in "ab")
    assert first != second
    assert len(first.encode()) < 2704
