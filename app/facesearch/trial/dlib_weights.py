"""Reads the weights of dlib's face ResNet (King, 2017) from dlib's serialization format."""

import io
import math
import re
from dataclasses import dataclass

import numpy as np

from facesearch.core.arrays import Floats

INPUT_SIZE = 150  # side of the input crop, in pixels

_BYTE_COUNT_MASK = 0x0F  # An integer's first byte gives the number of bytes that follow.
# The length-prefixed type names of the layers that have weights.
_LAYER_TAG = re.compile(rb"\x01(\x05con_4|\x07affine_|\x04fc_2)")


@dataclass(frozen=True, eq=False)
class Convolution:
    weights: Floats  # (filter_count, channel_count, side, side)
    bias: Floats  # (filter_count,)
    stride: int


def read_resnet(data: bytes) -> tuple[list[Convolution], Floats]:
    """Return the convolutions, fused with their affine layers, and the (256, 128) projection."""
    offsets = [match.end() for match in _LAYER_TAG.finditer(data)]
    stream = io.BytesIO(data)
    convolutions = [
        _read_convolution(stream, offset, affine_offset)
        for offset, affine_offset in zip(offsets[:-1:2], offsets[1::2], strict=True)
    ]
    stream.seek(offsets[-1])
    output_count, input_count = _read_integer(stream), _read_integer(stream)
    return convolutions, _read_tensor(stream).reshape(input_count, output_count)


def _read_convolution(stream: io.BytesIO, offset: int, affine_offset: int) -> Convolution:
    stream.seek(offset)
    values = _read_tensor(stream)
    filter_count, rows, columns, stride = (_read_integer(stream) for _ in range(4))
    weights = values[:-filter_count].reshape(filter_count, -1, rows, columns)
    bias = values[-filter_count:]
    stream.seek(affine_offset)
    gain, shift = _read_tensor(stream).reshape(2, filter_count)
    return Convolution(weights * gain[:, None, None, None], bias * gain + shift, stride)


def _read_tensor(stream: io.BytesIO) -> Floats:
    _version, *shape = (_read_integer(stream) for _ in range(5))
    return np.frombuffer(stream.read(4 * math.prod(shape)), dtype="<f4")


def _read_integer(stream: io.BytesIO) -> int:
    return int.from_bytes(stream.read(stream.read(1)[0] & _BYTE_COUNT_MASK), "little")
