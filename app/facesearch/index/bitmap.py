"""A set of a segment's rows, as a bitmap that FAISS can test during a scan."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import faiss
import numpy as np

from facesearch.core.arrays import Codes, Ids, Mask


@dataclass(frozen=True, eq=False)
class RowBitmap:
    bits: Codes  # one bit per row, least significant bit first
    count: int  # number of set bits

    @classmethod
    def from_mask(cls, mask: Mask) -> Self:
        return cls(np.packbits(mask, bitorder="little"), int(np.count_nonzero(mask)))

    def contains_rows(self, rows: Ids) -> Mask:
        return np.asarray(self.bits[rows >> 3] >> (rows & 7) & 1, np.bool_)

    def to_rows(self) -> Ids:
        return np.flatnonzero(np.unpackbits(self.bits, bitorder="little"))

    def remove_rows(self, rows: Ids) -> "RowBitmap":
        """Return a copy without `rows`, which must be distinct and all set in this bitmap."""
        bits = self.bits.copy()
        np.bitwise_xor.at(bits, rows >> 3, (1 << (rows & 7)).astype(np.uint8))
        return RowBitmap(bits, self.count - len(rows))

    @cached_property
    def selector(self) -> Any:
        """The FAISS selector. It points into `bits`, so it must not outlive this bitmap."""
        return faiss.IDSelectorBitmap(len(self.bits), faiss.swig_ptr(self.bits))
