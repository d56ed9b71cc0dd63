"""Packs 4-bit codes two per byte, and converts them to and from FAISS's fast-scan blocks.

A face has one code per group of stumps; see `Pool.encode`.
"""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from facesearch.core.arrays import Codes, Ids

PackedCodes = Codes  # (faces, code_size)
Number = TypeVar("Number", bound=np.number[Any])

BLOCK_SIZE = 32  # faces per block, fixed by FAISS
_HALF_BLOCK_SIZE = BLOCK_SIZE // 2


def get_code_size(group_count: int) -> int:
    """Return the bytes per face, including the all-zero padding group of `QuantizedTable`."""
    return group_count // 2 + 1


def pack_codes(codes: Codes) -> PackedCodes:
    face_count, group_count = codes.shape
    padded = np.zeros((face_count, 2 * get_code_size(group_count)), np.uint8)
    padded[:, :group_count] = codes
    pairs = padded.view("<u2")
    return np.asarray(pairs | pairs >> 4, np.uint8)


def unpack_codes(packed: PackedCodes, group_count: int) -> Codes:
    words = packed.astype("<u2")
    pairs = (words | words << 4) & np.uint16(0x0F0F)
    codes: Codes = pairs.view(np.uint8)
    return codes[:, :group_count]


def add_group_pairs(low: NDArray[Number], high: NDArray[Number]) -> NDArray[Number]:
    """Map the (pairs, n) tables of two groups to the (pairs, n * n) table of their packed code."""
    sums: NDArray[Number] = np.add(high[:, :, None], low[:, None, :])
    return sums.reshape(len(low), -1)


def to_blocks(packed: PackedCodes) -> Codes:
    """Convert (32 * blocks, code_size) codes to FAISS's (blocks, code_size, 32) layout.

    Each group takes 16 bytes of a block. The low nibbles hold faces 0, 8, 1, 9, ... 15, and the
    high nibbles hold faces 16 to 31 in the same order.
    """
    code_size = packed.shape[1]
    halves = packed.reshape(-1, 2, _HALF_BLOCK_SIZE * code_size)
    groups = _swap_nibbles(halves).reshape(-1, 2, 2, 8, code_size)
    return groups.transpose(0, 4, 1, 3, 2).reshape(-1, code_size, BLOCK_SIZE)


def from_blocks(blocks: Codes) -> PackedCodes:
    """Invert `to_blocks`."""
    code_size = blocks.shape[1]
    groups = blocks.reshape(-1, code_size, 2, 8, 2).transpose(0, 2, 4, 3, 1)
    return _swap_nibbles(groups.reshape(-1, 2, _HALF_BLOCK_SIZE * code_size)).reshape(-1, code_size)


def gather_codes(blocks: Codes, rows: Ids, group_count: int) -> Codes:
    """Return the (rows, group_count) unpacked codes of `rows` of `blocks`."""
    groups = blocks.reshape(len(blocks), -1, _HALF_BLOCK_SIZE)
    pairs = groups[rows // BLOCK_SIZE, :group_count, (rows & 7) * 2 + (rows >> 3 & 1)]
    # NumPy vectorizes a shift by a constant, but not a shift by an array.
    codes: Codes = np.where((rows & _HALF_BLOCK_SIZE)[:, None], pairs >> 4, pairs & 0x0F)
    return codes


def _swap_nibbles(pairs: Codes) -> Codes:
    """Move both low nibbles of (n, 2, m) byte pairs to the first byte, both high to the second."""
    first, second = pairs[:, 0], pairs[:, 1]
    return np.stack([first & 0x0F | second * 16, first >> 4 | second & 0xF0], axis=1)
