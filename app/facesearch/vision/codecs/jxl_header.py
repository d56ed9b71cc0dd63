"""Parses the orientation and colour encoding of a JPEG XL codestream, which pylibjxl omits."""

from typing import NamedTuple

from facesearch.vision.colour_space import BT709, D65, LINEAR, PRIMARIES, ColourSpace

# A U32 field is a 2-bit selector of one of four (offset, bit count) pairs, then those bits.
_Distribution = tuple[tuple[int, int], ...]
_ENUM = ((0, 0), (1, 0), (2, 4), (18, 6))
_SIDE = ((1, 9), (1, 13), (1, 18), (1, 30))
_PREVIEW_SIDE = ((1, 6), (65, 8), (321, 10), (1345, 12))
_PREVIEW_SIDE_DIV_8 = ((16, 0), (32, 0), (1, 5), (33, 9))
_BIT_DEPTH = ((0, 0), (0, 0), (0, 0), (1, 6))
_EXTRA_CHANNEL_COUNT = ((0, 0), (1, 0), (2, 4), (1, 12))
_DIMENSION_SHIFT = ((0, 0), (3, 0), (4, 0), (1, 3))
_NAME_LENGTH = ((0, 0), (0, 4), (16, 5), (48, 10))
_CFA_CHANNEL = ((1, 0), (0, 2), (3, 4), (19, 8))
_COORDINATE = ((0, 19), (524_288, 19), (1_048_576, 20), (2_097_152, 21))

_MAX_HEADER_BYTES = 4096
_ALPHA_CHANNEL, _SPOT_CHANNEL, _CFA_CHANNEL_TYPE = 0, 2, 5
_RGB_MODEL, _GREY_MODEL = 0, 1
_CUSTOM = 2


class JxlHeader(NamedTuple):
    orientation: int = 1
    colour_space: ColourSpace | None = None  # of the decoded pixels; None for sRGB or ICC


class _BitReader:
    def __init__(self, data: bytes) -> None:
        self._bits = int.from_bytes(data, "little")

    def read_bits(self, count: int = 1) -> int:
        value, self._bits = self._bits & ((1 << count) - 1), self._bits >> count
        return value

    def read_u32(self, distribution: _Distribution) -> int:
        offset, count = distribution[self.read_bits(2)]
        return offset + self.read_bits(count)

    def read_chromaticity(self) -> tuple[float, float]:
        packed = (self.read_u32(_COORDINATE), self.read_u32(_COORDINATE))
        x, y = ((value >> 1 ^ -(value & 1)) / 1e6 for value in packed)
        return x, y


def parse_header(codestream: bytes) -> JxlHeader:
    """Parse the `ImageMetadata` bundle of a still image."""
    reader = _BitReader(codestream[2:_MAX_HEADER_BYTES])
    _skip_size(reader)
    if reader.read_bits():  # all_default
        return JxlHeader()
    orientation = 1
    if reader.read_bits():  # extra_fields
        orientation += reader.read_bits(3)
        if reader.read_bits():  # have_intrinsic_size
            _skip_size(reader)
        if reader.read_bits():  # have_preview
            side = _PREVIEW_SIDE_DIV_8 if reader.read_bits() else _PREVIEW_SIDE
            _skip_sides(reader, side)
        reader.read_bits()  # have_animation
    _skip_bit_depth(reader)
    reader.read_bits()  # modular_16_bit_buffers
    for _ in range(reader.read_u32(_EXTRA_CHANNEL_COUNT)):
        _skip_extra_channel(reader)
    is_xyb = bool(reader.read_bits())
    return JxlHeader(orientation, _read_colour_encoding(reader, is_xyb))


def _read_colour_encoding(reader: _BitReader, is_xyb: bool) -> ColourSpace | None:
    if reader.read_bits():  # all_default
        return None
    has_icc, model = reader.read_bits(), reader.read_u32(_ENUM)
    if has_icc and is_xyb:  # libjxl cannot convert to an ICC profile by itself.
        return ColourSpace(transfer=LINEAR)
    if has_icc or model not in (_RGB_MODEL, _GREY_MODEL):
        return None
    white = reader.read_chromaticity() if reader.read_u32(_ENUM) == _CUSTOM else D65
    primaries = BT709
    if model == _RGB_MODEL:
        code = reader.read_u32(_ENUM)
        primaries = PRIMARIES.get(code, BT709)
        if code == _CUSTOM:
            primaries = tuple(reader.read_chromaticity() for _ in range(3))
    if reader.read_bits():  # have_gamma
        return ColourSpace(primaries, white=white, gamma=1e7 / max(reader.read_bits(24), 1))
    return ColourSpace(primaries, reader.read_u32(_ENUM), white)


def _skip_size(reader: _BitReader) -> None:
    if reader.read_bits():  # small
        reader.read_bits(5)
        reader.read_bits(0 if reader.read_bits(3) else 5)
    else:
        _skip_sides(reader, _SIDE)


def _skip_sides(reader: _BitReader, side: _Distribution) -> None:
    reader.read_u32(side)
    if not reader.read_bits(3):  # no predefined aspect ratio
        reader.read_u32(side)


def _skip_bit_depth(reader: _BitReader) -> None:
    is_float = reader.read_bits()
    reader.read_u32(_BIT_DEPTH)
    reader.read_bits(4 if is_float else 0)


def _skip_extra_channel(reader: _BitReader) -> None:
    if reader.read_bits():  # all_default
        return
    channel_type = reader.read_u32(_ENUM)
    _skip_bit_depth(reader)
    reader.read_u32(_DIMENSION_SHIFT)
    reader.read_bits(8 * reader.read_u32(_NAME_LENGTH))
    reader.read_bits({_ALPHA_CHANNEL: 1, _SPOT_CHANNEL: 64}.get(channel_type, 0))
    if channel_type == _CFA_CHANNEL_TYPE:
        reader.read_u32(_CFA_CHANNEL)
