import pytest

from facesearch.vision.codecs.jxl import encode_jxl
from facesearch.vision.file_types import SIGNATURE_BYTES, get_photo_suffixes, has_photo_signature
from tests.vision.factories import encode_image, load_sample
from tests.vision.format_factories import build_dng

RAW_HEADERS = [b"IIRO\x08", b"IIU\0\x18", b"FUJIFILMCCD-RAW ", b"\0\0\0\x18ftypcrx \0\0\0\x01"]


@pytest.mark.parametrize(
    "data",
    [
        encode_image(load_sample()),
        encode_jxl(load_sample()),
        build_dng(load_sample()),
        *RAW_HEADERS,
    ],
    ids=len,
)
def test_photo_signature_is_recognized(data):
    assert has_photo_signature(data[:SIGNATURE_BYTES])


def test_other_files_are_not_photos():
    assert not any(map(has_photo_signature, [b"", b"%PDF-1.7", b"\0\0\0\x18ftypmp42\0\0\0\0"]))
    assert get_photo_suffixes() & {".cr3", ".jxl", ".hif", ".jpg", ".mp4", ".pdf"} == {
        ".cr3",
        ".jxl",
        ".hif",
        ".jpg",
    }
