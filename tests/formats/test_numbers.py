"""Numbers in a manifest CSV, as spreadsheets in different locales write them."""

import pytest

from facesearch.errors import InvalidInputError
from facesearch.formats.manifest import parse_manifest_csv


def parse_prices(cells, delimiter=";"):
    lines = [f'{index}.jpg{delimiter}"{cell}"' for index, cell in enumerate(cells)]
    rows = parse_manifest_csv("\n".join([f"file{delimiter}Price", *lines]).encode())
    return [attributes.metadata.get("price") for attributes in rows.values()]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12,5", "7", "", "n/a"], ["12.5", "7", None, "n/a"]),
        (["1.234", "0,125"], ["1234", "0.125"]),
        (["1,234", "12,5"], ["1.234", "12.5"]),
        (["1,234", "12.50"], ["1234", "12.50"]),
        (["1.234", "1.234.567,89"], ["1234", "1234567.89"]),
        (["1,234", "12,34,567"], ["1234", "1234567"]),
        (["1\u202f234,5", "\u22121\u00a0000"], ["1234.5", "-1000"]),
        (["1\u2019234.50", "1'000"], ["1234.50", "1000"]),
    ],
)
def test_localized_numbers_are_converted(cells, expected):
    assert parse_prices(cells) == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["1,2", "1,2,3"],
        ["192.168.100.200", "10.0.0.1"],
        ["31.05.2024"],
        ["007", "030 123 456"],
        ["1,234", "launch", "party"],
    ],
)
def test_other_text_is_unchanged(cells):
    assert parse_prices(cells) == cells


@pytest.mark.parametrize(("cell", "delimiter"), [("1,234", ","), ("1,234", ";"), ("1.234", ";")])
def test_an_ambiguous_column_is_named(cell, delimiter):
    with pytest.raises(InvalidInputError, match=f"'price' is ambiguous: '{cell}' may be 1.234 or"):
        parse_prices([cell, "950"], delimiter)


def test_a_point_is_decimal_in_a_comma_delimited_file():
    assert parse_prices(["52.520"], ",") == ["52.520"]


def test_another_column_settles_an_ambiguous_one():
    rows = parse_manifest_csv(b"file;price;count\na.jpg;12,5;1.200")
    assert rows["a.jpg"].metadata == {"price": "12.5", "count": "1200"}
