import re
from pathlib import Path

import pytest

import facesearch
from facesearch.formats.paths import SYSTEM_NAMES, is_hidden, split_safe_name


def test_only_whole_names_are_hidden():
    assert is_hidden("a/@eaDir/1.jpg") and is_hidden("Catalog Previews.lrdata/1/a")
    assert not any(map(is_hidden, ["../a.jpg", "@home/#1.jpg", "recycle/a.jpg", "#recycle.jpg"]))


def test_console_skips_the_same_names():
    script = Path(facesearch.__file__).with_name("console") / "js/components/file-input.js"
    literal = re.search(r"SYSTEM_NAMES = new Set\((.*?)\);", script.read_text(), re.DOTALL)[1]
    assert set(re.findall(r'"(.*?)"', literal)) == SYSTEM_NAMES


@pytest.mark.parametrize(
    ("filename", "expected"),
    [
        ("..", ("photo", "")),
        ("/etc/.hidden.JPG", ("hidden", ".JPG")),
        ("C:a\x1b.jpg", ("C_a_", ".jpg")),
        ("nul.jpg", ("_nul", ".jpg")),
        ("写" * 300 + ".jpg", ("写" * 66, ".jpg")),
    ],
)
def test_stored_filename_becomes_a_safe_name(filename, expected):
    assert split_safe_name(filename) == expected
