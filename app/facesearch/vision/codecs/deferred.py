"""A Pillow image for other libraries' decoders, so that limits are checked before decoding."""

from collections.abc import Callable
from typing import Any

from PIL import ExifTags, Image


class DeferredImage(Image.Image):
    """Has a size, a format and metadata. Its pixels are in the image that `decode` returns."""

    def __init__(
        self,
        format: str,
        size: tuple[int, int],
        info: dict[str | tuple[int, int], Any],
        orientation: int,
        decode: Callable[[float], Image.Image],
    ) -> None:
        """`orientation` is the EXIF orientation to apply to the decoded pixels.

        `decode` takes a scale, and may return a reduced image of at least that scale.
        """
        super().__init__()
        self.format, self._size, self._mode, self.info = format, size, "RGB", info
        self.decode = decode
        self._orientation = orientation

    def getexif(self) -> Image.Exif:
        if self._exif is None:
            self._exif = _parse_exif(self.info.get("exif", b""))
            self._exif[ExifTags.Base.Orientation] = self._orientation
        return self._exif


def _parse_exif(data: bytes) -> Image.Exif:
    try:
        exif = Image.Exif()
        exif.load(data)
    except Exception:  # Invalid EXIF data is ignored. The parser has no common exception type.
        return Image.Exif()
    return exif
