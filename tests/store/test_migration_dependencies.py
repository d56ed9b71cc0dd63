"""Pins the application functions whose outputs migration 0002 stores.

Rows that were written earlier keep the old outputs. So before changing one of these functions, copy
it into 0002, and add a migration that recomputes the stored values.
"""

import ast
import hashlib

import pytest

from facesearch.formats.names import compute_name_key
from facesearch.formats.text import normalize_json
from facesearch.store.db.migrate import find_script_directory
from facesearch.store.repositories.filters import build_value_rows
from facesearch.store.search_text import build_search_text

PINNED_FUNCTIONS = (compute_name_key, normalize_json, build_value_rows, build_search_text)


def append_digest(text, length):
    return text[:length] + hashlib.sha256(text.encode()).hexdigest()


def test_migrations_import_only_pinned_functions():
    imported_names = {
        alias.name
        for path in (find_script_directory() / "versions").glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom) and "facesearch" in ast.unparse(node)
        for alias in node.names
    }
    assert imported_names == {function.__name__ for function in PINNED_FUNCTIONS}


@pytest.mark.parametrize(
    ("name", "expected_key"),
    [
        (" Ann\t LEE ", "ann lee"),
        ("ZOE\u0308\u00a0Strau\u00df", "zo\u00eb strauss"),
        ("\ufeff\uff21\u00adn\u200b\u202en\u2066", "ann"),
        ("\u00c9" * 500, "\u00e9" * 500),
        ("\u00c9" * 501, append_digest("\u00e9" * 501, 500)),
    ],
    ids=["ascii", "case and composition", "invisible", "at the limit", "over the limit"],
)
def test_name_key_is_unchanged(name, expected_key):
    assert compute_name_key(name) == expected_key


def test_normalized_json_is_unchanged():
    value = {
        "e\u0301": ["a\u00a0b\u2009c\u202fd", "x\u00ad\u200b\u2060\ufeffy", "\u200d\u3000\uff21"],
        "o\u0308": {"n": 1.5},
        "\u00f6": None,
    }
    assert normalize_json(value) == {
        "\u00e9": ["a b c d", "xy", "\u200d\u3000\uff21"],
        "o\u0308": {"n": 1.5},
        "\u00f6": None,
    }


def test_value_rows_are_unchanged():
    metadata = {"a": {"b": [2019.0, "1.5", None]}, "c": True, "d": "nan", "e" * 201: "f" * 201}
    expected_values = [
        ("a.b", "2019", 2019.0),
        ("a.b", "1.5", 1.5),
        ("c", "true", None),
        ("d", "nan", None),
        (append_digest("e" * 201, 200), append_digest("f" * 201, 200), None),
    ]
    assert build_value_rows(1, 2, metadata) == [
        {"collection_id": 1, "image_id": 2, "name": name, "text": text, "number": number}
        for name, text, number in expected_values
    ]


def test_search_text_is_unchanged():
    metadata = {"caption": ["Stra\u00dfe\n \uff21", 7, 1.5, None], "keywords": ["omitted"]}
    assert build_search_text("E\u0301.JPG", "ID", metadata) == "\u00e9.jpg\nid\nstrasse a\n7"
    assert build_search_text("a", None, {"caption": "B"}) == "a\nb"
