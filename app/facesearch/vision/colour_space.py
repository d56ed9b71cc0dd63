"""Converts wide-gamut and HDR pixels to sRGB, given their primaries and transfer function."""

import functools
from typing import NamedTuple

import cv2
import numpy as np

from facesearch.core.arrays import Floats, Pixels

Chromaticity = tuple[float, float]

D65 = (0.3127, 0.3290)
BT709: tuple[Chromaticity, ...] = ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06))
_P3 = ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060))
_BT2020 = ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046))
# The code points of ITU-T H.273 (CICP). Other primaries and transfer functions count as sRGB's.
PRIMARIES: dict[int, tuple[Chromaticity, ...]] = {9: _BT2020, 11: _P3, 12: _P3}
LINEAR, SRGB, PQ, HLG = 8, 13, 16, 18

_REFERENCE_WHITE_NITS = 203  # ITU-R BT.2408
_PQ_PEAK_NITS, _HLG_PEAK_NITS = 10_000, 1000
_HLG_SYSTEM_GAMMA = 1.2
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_HIGHLIGHT_KNEE = 0.8  # Linear values above this are compressed to stay below 1.
_LINEAR_LEVELS = 2**14


class ColourSpace(NamedTuple):
    primaries: tuple[Chromaticity, ...] = BT709
    transfer: int = SRGB
    white: Chromaticity = D65
    gamma: float | None = None  # replaces `transfer`

    @classmethod
    def from_cicp(cls, primaries_code: int, transfer_code: int) -> "ColourSpace":
        return cls(PRIMARIES.get(primaries_code, BT709), transfer_code)

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (PQ, HLG)

    @property
    def is_srgb(self) -> bool:
        has_srgb_curve = not (self.is_hdr or self.gamma or self.transfer == LINEAR)
        return has_srgb_curve and self.primaries == BT709

    def convert_to_srgb(self, pixels: Pixels) -> Pixels:
        """Convert (height, width, 3) `pixels`, and tone-map them if they are HDR."""
        table, matrix = _build_conversion(self)
        linear = np.asarray(cv2.LUT(pixels, table), np.float32)
        if self.transfer == HLG:
            luminance = (linear @ _BT2020_LUMINANCE)[..., None]
            linear *= luminance ** (_HLG_SYSTEM_GAMMA - 1) * _HLG_PEAK_NITS / _REFERENCE_WHITE_NITS
        linear = np.asarray(cv2.transform(linear, matrix), np.float32)
        if self.is_hdr:
            _compress_highlights(linear)
        levels = (linear.clip(0, 1) * _LINEAR_LEVELS + 0.5).astype(np.uint16)
        return np.asarray(_build_srgb_table().take(levels), np.uint8)


@functools.lru_cache(maxsize=16)
def _build_conversion(space: ColourSpace) -> tuple[Floats, Floats]:
    """Return the linear value of each 8-bit code, and the matrix to linear sRGB."""
    table = _linearize_signal(np.linspace(0, 1, 256, dtype=np.float32), space)
    matrix = np.linalg.pinv(_build_xyz_matrix(ColourSpace())) @ _build_xyz_matrix(space)
    return table.astype(np.float32), matrix.astype(np.float32)


def _build_xyz_matrix(space: ColourSpace) -> Floats:
    """Return the matrix from linear RGB to XYZ, scaled so that white is (1, 1, 1)."""
    columns = np.array([(x, y, 1 - x - y) for x, y in space.primaries]).T
    x, y = space.white
    matrix = columns * np.linalg.lstsq(columns, [x, y, 1 - x - y])[0]
    return np.asarray(matrix / matrix.sum(axis=1, keepdims=True).clip(min=1e-6), np.float32)


def _linearize_signal(signal: Floats, space: ColourSpace) -> Floats:
    """Return light relative to diffuse white; for HLG, scene light relative to its peak."""
    if space.gamma:
        linear = signal**space.gamma
    elif space.transfer == LINEAR:
        linear = signal
    elif space.transfer == PQ:  # SMPTE ST 2084
        root = signal ** (1 / 78.84375)
        relative = ((root - 0.8359375).clip(min=0) / (18.8515625 - 18.6875 * root)) ** (
            16384 / 2610
        )
        linear = relative * _PQ_PEAK_NITS / _REFERENCE_WHITE_NITS
    elif space.transfer == HLG:  # ITU-R BT.2100
        logarithmic = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        linear = np.where(signal <= 0.5, signal**2 / 3, logarithmic)
    else:
        linear = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    return np.asarray(linear, np.float32)


def _compress_highlights(linear: Floats) -> None:
    """Scale each pixel in place by its largest channel, which preserves its hue."""
    peak = np.maximum(np.maximum(linear[..., 0], linear[..., 1]), linear[..., 2])
    peak = peak.clip(min=_HIGHLIGHT_KNEE)
    headroom = 1 - _HIGHLIGHT_KNEE
    excess = peak - _HIGHLIGHT_KNEE
    linear *= ((_HIGHLIGHT_KNEE + headroom * excess / (headroom + excess)) / peak)[..., None]


@functools.cache
def _build_srgb_table() -> Pixels:
    linear = np.linspace(0, 1, _LINEAR_LEVELS + 1)
    signal = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return np.asarray(np.round(255 * signal), np.uint8)
