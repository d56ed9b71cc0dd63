"""Finds the main image of a TIFF container, which need not be its first."""

import io
from collections.abc import Iterator
from typing import NamedTuple

from PIL import ExifTags, Image, TiffImagePlugin

from facesearch.errors import InvalidInputError
from facesearch.vision.codecs.deferred import DeferredImage
from facesearch.vision.codecs.raw import open_raw

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_Tag = ExifTags.Base
_WHITE_IS_ZERO = 0
_SENSOR_PHOTOMETRICS = (32803, 34892)  # colour filter array, linear raw
_SENSOR_COMPRESSIONS = (32767, 32769, 32770, 32772, 34713, 65000, 65535)  # camera makers' own
_RAW_SIGNATURES_AT_BYTE_8 = (b"CR\x02\0", b"IIII", b"MMMM")  # Canon CR2, Phase One IIQ
_PREVIEW_OR_MASK_BITS = 0b101  # in NewSubfileType
_REDUCED_SUBFILE_TYPE = 2  # in the older SubfileType
# An untagged image is a thumbnail if it is this small and has the largest image's aspect ratio.
_MAX_THUMBNAIL_SIDE, _MAX_THUMBNAIL_SCALE = 512, 1 / 3
_MAX_DIRECTORY_COUNT = 1000


class _Directory(NamedTuple):
    """An image file directory (IFD)."""

    offset: int
    page_index: int | None  # None for a SubIFD
    size: tuple[int, int]
    is_reduced: bool
    has_sensor_data: bool

    @property
    def pixel_count(self) -> int:
        return self.size[0] * self.size[1]

    def is_thumbnail_of(self, other: "_Directory") -> bool:
        scale = max(self.size) / max(*other.size, 1)
        return (
            max(self.size) <= _MAX_THUMBNAIL_SIDE
            and scale <= _MAX_THUMBNAIL_SCALE
            and abs(min(self.size) - scale * min(other.size)) <= 1
        )


def open_tiff(data: bytes) -> Image.Image:
    """Open the full-resolution image of a TIFF file, or of a camera RAW file based on TIFF."""
    if data[8:12] in _RAW_SIGNATURES_AT_BYTE_8:
        return open_raw(data)
    directories = []
    for directory in _iter_directories(data):
        if directory.has_sensor_data:
            return open_raw(data)
        directories.append(directory)
    if not directories:
        raise ValueError("the TIFF file has no readable image directory")
    main = _select_main_directory(directories)
    if main.offset == directories[0].offset:
        return _open_directory(data)
    return _open_later_directory(data, main)


def is_white_is_zero(image: Image.Image) -> bool:
    return (
        isinstance(image, TiffImagePlugin.TiffImageFile)
        and image.tag_v2.get(_Tag.PhotometricInterpretation) == _WHITE_IS_ZERO
    )


def register_white_is_zero_modes() -> None:
    """Add the big-endian 16-bit layout, which Pillow reads only as BlackIsZero."""
    layout = (TiffImagePlugin.MM, _WHITE_IS_ZERO, (1,), 1, (16,), ())
    TiffImagePlugin.OPEN_INFO.setdefault(layout, ("I;16B", "I;16B"))


def _select_main_directory(directories: list[_Directory]) -> _Directory:
    largest = max(directories, key=lambda ifd: (ifd.pixel_count, not ifd.is_reduced))
    pages = [
        ifd
        for ifd in directories
        if ifd.page_index is not None and not (ifd.is_reduced or ifd.is_thumbnail_of(largest))
    ]
    if len(pages) > 1:
        raise InvalidInputError(
            "multi_page",
            f"The TIFF file has {len(pages)} pages; only 1 is allowed. "
            "Save each page as a separate file.",
        )
    if not pages and largest.is_reduced and largest.page_index is None:
        raise ValueError("the TIFF file has only reduced-resolution images")
    return pages[0] if pages and pages[0].pixel_count >= largest.pixel_count else largest


def _open_directory(data: bytes) -> Image.Image:
    return Image.open(io.BytesIO(data), formats=["TIFF"])


def _open_later_directory(data: bytes, directory: _Directory) -> Image.Image:
    """Open an image after the first. It inherits the first one's orientation and metadata."""
    header_size = _get_header_size(data)
    offset = directory.offset.to_bytes(header_size // 2, "little" if data[:1] == b"I" else "big")
    image = _open_directory(data[: header_size // 2] + offset + data[header_size:])
    if _Tag.Orientation in image.getexif():
        return image
    first_tags = _read_tags(data, None)
    info = {"xmp": first_tags.get(_Tag.XMLPacket), "exif": data} | image.info
    orientation = first_tags.get(_Tag.Orientation, 1)
    return DeferredImage("TIFF", image.size, info, orientation, lambda scale: image)


def _iter_directories(data: bytes) -> Iterator[_Directory]:
    """Yield the pages and their SubIFDs. Raise if the main image may be among the lost ones."""
    pending: list[tuple[int, int | None]] = [(_read_first_offset(data), 0)]
    visited, has_full_image = {0}, False
    while pending and len(visited) <= _MAX_DIRECTORY_COUNT:
        offset, page_index = pending.pop()
        if offset in visited:
            continue
        visited.add(offset)
        tags = _read_tags(data, offset)
        if not tags and has_full_image and page_index is None:
            continue  # Editors leave stale SubIFD offsets, and viewers ignore them.
        if not tags:
            raise ValueError(f"the TIFF directory at byte {offset:,} is missing")
        directory = _Directory(
            offset,
            page_index,
            (int(tags.get(_Tag.ImageWidth, 0)), int(tags.get(_Tag.ImageLength, 0))),
            is_reduced=bool(tags.get(_Tag.NewSubfileType, 0) & _PREVIEW_OR_MASK_BITS)
            or tags.get(_Tag.SubfileType) == _REDUCED_SUBFILE_TYPE,
            has_sensor_data=tags.get(_Tag.PhotometricInterpretation) in _SENSOR_PHOTOMETRICS
            or tags.get(_Tag.Compression) in _SENSOR_COMPRESSIONS,
        )
        yield directory
        has_full_image |= not directory.is_reduced and max(directory.size) > _MAX_THUMBNAIL_SIDE
        pending.append((tags.next or 0, None if page_index is None else page_index + 1))
        children = tags.get(_Tag.SubIFDs, ())
        children = children if isinstance(children, tuple) else (children,)
        pending += [(child, None) for child in children[:_MAX_DIRECTORY_COUNT]]


def _get_header_size(data: bytes) -> int:
    return 16 if b"+" in data[2:4] else 8  # BigTIFF has 64-bit offsets.


def _read_first_offset(data: bytes) -> int:
    return TiffImagePlugin.ImageFileDirectory_v2(data[: _get_header_size(data)]).next or 0


def _read_tags(data: bytes, offset: int | None) -> TiffImagePlugin.ImageFileDirectory_v2:
    tags = TiffImagePlugin.ImageFileDirectory_v2(data[: _get_header_size(data)])
    file = io.BytesIO(data)
    file.seek(offset or _read_first_offset(data))
    tags.next = 0
    tags.load(file)
    return tags
