"""Pairing photos with sidecars by path."""

import pytest

from facesearch.formats.sidecars import match_sidecars

LONG_NAME = "PXL_20190615_103000123.PORTRAIT.jpg"


@pytest.mark.parametrize(
    ("photo", "sidecar"),
    [
        ("d/a.jpg", "d/a.jpg.xmp"),
        ("d/a.NEF", "d/a.XMP"),
        ("caf\u00e9.jpg", "cafe\u0301.xmp"),
        ("a.jpg", "a.jpg.json"),
        ("a.jpg", "a.json"),
        ("a.jpg", "a.jpg.supplemental-metadata.json"),
        ("a-edited.jpg", "a.jpg.supplemental-metadata.json"),
        ("a(1).jpg", "a.jpg(1).json"),
        ("a(1).jpg", "a.jpg.supplemental-metadata(1).json"),
        ("a(1).jpg", "a(1).jpg.supplemental-metadata.json"),
        (LONG_NAME, f"{LONG_NAME}.supplement.json"),
    ],
)
def test_sidecar_is_found(photo, sidecar):
    assert match_sidecars([photo, sidecar, "b.jpg", "other/a.jpg"]) == {photo: [sidecar]}


def test_sidecars_of_other_photos_are_not_used():
    paths = ["a(1).jpg", "a.jpg.json", "a.png", "a.jpg.xmp", "B.jpg", "b.jpg", "b.xmp", "B.xmp"]
    assert match_sidecars(paths) == {"B.jpg": ["B.xmp"], "b.jpg": ["b.xmp"]}


def test_the_most_specific_sidecar_is_first():
    matches = match_sidecars(["a.json", "a.xmp", "a.jpg.xmp", "a.jpg"])
    assert matches == {"a.jpg": ["a.jpg.xmp", "a.xmp", "a.json"]}
