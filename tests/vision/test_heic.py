"""Malformed HEIC files are decoded in a subprocess, so a libheif crash fails only one test."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pillow_heif
import pytest

from facesearch.errors import FaceSearchError
from facesearch.vision.photo import open_photo

HEIC = Path(__file__).with_name("second_is_primary_and_turned.heic").read_bytes()
PAYLOAD_OFFSET = HEIC.index(b"mdat") + 4
EXIF_SIZE = 68  # The EXIF item follows the two images, at the end of the file.
INVALID_IMAGE_CODES = {"not_an_image", "damaged_image"}


def get_error_code(data):
    try:
        open_photo(data)
    except FaceSearchError as error:
        return error.code
    return None


def replace_bytes(offset, replacement):
    return HEIC[:offset] + replacement + HEIC[offset + len(replacement) :]


@pytest.fixture(scope="module")
def decode_in_subprocess():
    """Return a function from files to their error codes. A crash raises BrokenProcessPool."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        yield lambda files: set(executor.map(get_error_code, files, chunksize=100))


def test_libheif_is_at_least_the_tested_version():
    assert tuple(map(int, pillow_heif.libheif_version().split("."))) >= (1, 23, 7)


def test_intact_file_decodes(decode_in_subprocess):
    assert decode_in_subprocess([HEIC]) == {None}


def test_truncated_file_is_rejected(decode_in_subprocess):
    lengths = [*range(PAYLOAD_OFFSET), *range(PAYLOAD_OFFSET, len(HEIC) - EXIF_SIZE, 37)]
    assert decode_in_subprocess(HEIC[:length] for length in lengths) == INVALID_IMAGE_CODES


@pytest.mark.parametrize("side", [16, 4000])
def test_declared_size_that_differs_from_coded_size_is_rejected(decode_in_subprocess, side):
    size_offset = HEIC.rindex(b"ispe") + 8
    data = replace_bytes(size_offset, side.to_bytes(4) * 2)
    assert decode_in_subprocess([data]) == {"damaged_image"}


@pytest.mark.parametrize("value", [b"\x00", b"\xff"])
def test_corrupted_file_decodes_or_is_rejected(decode_in_subprocess, value):
    offsets = [*range(PAYLOAD_OFFSET), *range(PAYLOAD_OFFSET, len(HEIC), 37)]
    codes = decode_in_subprocess(replace_bytes(offset, value) for offset in offsets)
    assert codes - {"too_many_pixels"} == {None, *INVALID_IMAGE_CODES}
