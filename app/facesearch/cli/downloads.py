"""Saves the photos of search results in a directory."""

import itertools
import mimetypes
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from facesearch.api.replies import Result
from facesearch.cli.terminal import print_escaped, track_progress
from facesearch.client import Client, Collection
from facesearch.formats.paths import split_safe_name
from facesearch.vision.decoding import open_image
from facesearch.vision.file_types import get_download_name, get_photo_suffixes
from facesearch.vision.pixel_digest import JPEG_SIGNATURE


def download_photos(
    client: Client, collection: Collection, results: Sequence[Result], output_directory: Path
) -> None:
    """Save each result's original, or its preview if the collection keeps no original."""
    result_by_image = {result.image_id: result for result in results if result.image_id}
    available = [item for item in result_by_image.values() if item.image_url or item.preview_url]
    with track_progress(available) as tracked_results:
        for result in tracked_results:
            # A link may expire during a long download. A `find` key gets no name, and only links.
            if result.image_url and result.image_id and result.filename is not None:
                content = collection.images.file(result.image_id)
            else:
                content = client.picture(result.image_url or result.preview_url)
            name = result.filename or str(result.image_id)
            stem, suffix = split_safe_name(
                get_download_name(name, content.startswith(JPEG_SIGNATURE))
            )
            if not (result.image_url and suffix.lower() in get_photo_suffixes()):
                stem, suffix = stem + suffix, _detect_suffix(content)
            write_new_file(output_directory, stem, suffix, content)
    print_escaped(f"Photos saved in {output_directory}: {len(available):,}.", err=True)
    if unavailable_count := len(result_by_image) - len(available):
        print_escaped(f"Photos with no stored file: {unavailable_count:,}.", err=True)


def write_new_file(directory: Path, stem: str, suffix: str, content: bytes) -> None:
    """Write `content` under an unused name, unless an earlier run saved the same content."""
    for number in itertools.count(1):
        path = directory / (f"{stem}{suffix}" if number == 1 else f"{stem}-{number}{suffix}")
        try:
            with path.open("xb") as file:  # Also fails for a symlink, even a dangling one.
                file.write(content)
        except FileExistsError:
            is_same_size = path.is_file() and path.stat().st_size == len(content)
            if not (is_same_size and path.read_bytes() == content):
                continue
        return


def _detect_suffix(content: bytes) -> str:
    image_format = str(open_image(content).format).replace("MPO", "JPEG")
    return mimetypes.guess_extension(Image.MIME[image_format]) or f".{image_format.lower()}"
