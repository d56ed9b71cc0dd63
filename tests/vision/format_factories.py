"""Builders of TIFF containers, DNG files and ICC profiles, independent of the product's code."""

import struct

import numpy as np
from PIL import Image, ImageCms

from tests.vision.factories import load_sample

_ASCII, _SHORT, _LONG = 2, 3, 4
SUB_IFDS = 330


def load_colour_sample():
    """Return a sample face with a different tone curve in each channel."""
    pixels = (np.asarray(load_sample()) / 255) ** np.array([0.8, 1.1, 1.4])
    return Image.fromarray(np.uint8(pixels * 255))


def describe_pixels(pixels, photometric, extra_tags=None):
    """Return an IFD for `build_tiff_container`: its pixels, and its tags by number."""
    sample_count = pixels.shape[2] if pixels.ndim == 3 else 1
    height, width = pixels.shape[:2]
    tags = {256: width, 257: height, 258: (8 * pixels.itemsize,) * sample_count, 259: 1}
    tags |= {262: photometric, 277: sample_count, 278: height, 279: pixels.nbytes}
    return pixels, tags | (extra_tags or {})


def build_tiff_container(first_ifd, sub_ifd=None, order="<"):
    """Return a TIFF file. A tag's value is an int, a tuple of shorts, bytes or a str."""
    data = bytearray(8)

    def append_bytes(block):
        offset = len(data)
        data.extend(block + bytes(len(block) % 2))
        return offset

    def encode_entry(tag, value):
        if isinstance(value, int):
            kind, count, block = _LONG, 1, struct.pack(f"{order}I", value)
        elif isinstance(value, tuple):
            kind, count, block = _SHORT, len(value), struct.pack(f"{order}{len(value)}H", *value)
        else:
            block = value.encode() + b"\0" if isinstance(value, str) else value
            kind, count = _ASCII if isinstance(value, str) else 1, len(block)
        if len(block) > 4:
            block = struct.pack(f"{order}I", append_bytes(block))
        return struct.pack(f"{order}HHI4s", tag, kind, count, block)

    def append_ifd(pixels, tags):
        shorts = {tag: (tags[tag],) for tag in (259, 262, 274, 277) if tag in tags}
        strip = append_bytes(pixels.astype(pixels.dtype.newbyteorder(order)).tobytes())
        entries = [encode_entry(*item) for item in sorted((tags | shorts | {273: strip}).items())]
        return append_bytes(struct.pack(f"{order}H", len(entries)) + b"".join(entries) + bytes(4))

    child_tags = {SUB_IFDS: append_ifd(*sub_ifd)} if sub_ifd else {}
    first_offset = append_ifd(first_ifd[0], first_ifd[1] | child_tags)
    data[:8] = struct.pack(f"{order}2sHI", b"II" if order == "<" else b"MM", 42, first_offset)
    return bytes(data)


def describe_thumbnail(image, extra_tags):
    return describe_pixels(np.asarray(image.reduce(4)), 2, {254: 1} | extra_tags)


def build_dng(image, orientation=1):
    """Return `image` as an RGGB sensor's data, in a SubIFD behind a thumbnail."""
    linear = np.uint16((np.asarray(image) / 255) ** 2.2 * 4095)
    mosaic = linear[..., 1].copy()
    mosaic[::2, ::2], mosaic[1::2, 1::2] = linear[::2, ::2, 0], linear[1::2, 1::2, 2]
    file_tags = {271: "Example", 272: "Cam", 274: orientation, 306: "2019:06:15 10:00:00"}
    file_tags |= {50706: bytes([1, 4, 0, 0]), 50708: "Example Cam", 50728: (1, 1, 1)}
    sensor_tags = {254: 0, 33421: (2, 2), 33422: bytes([0, 1, 1, 2]), 50717: 4095}
    return build_tiff_container(
        describe_thumbnail(image, file_tags), describe_pixels(mosaic, 32803, sensor_tags)
    )


def build_srgb_profile():
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def build_red_blue_swapped_profile():
    """Return an ICC profile whose first channel is sRGB's blue, and whose third is its red."""
    profile = build_srgb_profile().replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ")
    return profile.replace(b"????", b"bXYZ")
