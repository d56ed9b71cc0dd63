"""Reads a photo's orientation from EXIF. Invalid EXIF data is ignored."""

from contextlib import suppress

from PIL import ExifTags, Image

from facesearch.vision.orientation import ORIENTATION_BY_EXIF_TAG, UPRIGHT, Orientation


def read_orientation(image: Image.Image) -> Orientation:
    """Return the orientation still to apply to a loaded `image`. TIFF and HEIC load upright."""
    with suppress(Exception):
        return ORIENTATION_BY_EXIF_TAG[image.getexif().get(ExifTags.Base.Orientation, 1)]
    return UPRIGHT
