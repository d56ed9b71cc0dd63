"""Combines the metadata in a photo's file with that of its sidecars."""

from collections.abc import Callable, Sequence

from facesearch.errors import InvalidInputError, TooLargeError
from facesearch.formats.metadata.embedded import read_embedded_blocks
from facesearch.formats.metadata.model import PhotoMetadata
from facesearch.formats.metadata.takeout import parse_takeout
from facesearch.formats.metadata.xmp import parse_xmp
from facesearch.formats.sidecars import MAX_SIDECAR_BYTES
from facesearch.formats.upload import Upload


def read_photo_metadata(
    data: bytes,
    sidecars: Sequence[Upload] = (),
    read_blocks: Callable[[bytes], tuple[list[PhotoMetadata], int]] = read_embedded_blocks,
) -> PhotoMetadata:
    """Read the file content `data`. A sidecar's text and names take precedence over the file's."""
    embedded_blocks, orientation = read_blocks(data)
    sidecar_blocks = [block for sidecar in sidecars if (block := _read_sidecar(sidecar))]
    metadata = PhotoMetadata.from_blocks(sidecar_blocks + embedded_blocks)
    metadata.orientation = orientation
    metadata.has_unreadable_sidecar = len(sidecar_blocks) < len(sidecars)
    return metadata


def _read_sidecar(sidecar: Upload) -> PhotoMetadata | None:
    """Return None if the sidecar is corrupt or too large, which does not reject its photo."""
    if sidecar.size > MAX_SIDECAR_BYTES:
        return None
    try:
        data = sidecar.read_bytes()
        is_json = data.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"["))
        return parse_takeout(data) if is_json else parse_xmp(data)
    except (ValueError, InvalidInputError, TooLargeError):
        return None
