"""Writes an XMP sidecar for each photo that has a labelled face, inside one directory."""

import hashlib
import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from facesearch.client import Collection
from facesearch.client.files import write_chunks
from facesearch.errors import InvalidInputError, NotFoundError, TooLargeError
from facesearch.formats.metadata.embedded import read_embedded_blocks
from facesearch.formats.metadata.regions import to_face_region
from facesearch.formats.metadata.xmp_writer import build_xmp, is_unchanged_export
from facesearch.formats.paths import escape_undecodable_bytes
from facesearch.formats.sidecars import MAX_SIDECAR_BYTES
from facesearch.formats.text import normalize_text
from facesearch.vision.face import Box
from facesearch.vision.orientation import ORIENTATION_BY_EXIF_TAG


class _Photo(NamedTuple):
    id: int
    sha256: str | None
    width: int
    height: int
    orientation: int | None
    labelled_boxes: list[tuple[str, Box]]


class SidecarWriter:
    def __init__(self, collection: Collection, directory: Path) -> None:
        self.counts = dict.fromkeys(("written", "unchanged", "deleted", "skipped", "failed"), 0)
        self.warnings: list[str] = []
        self._collection = collection
        self._directory = directory.resolve()
        self._entries_by_directory: dict[Path, dict[str, str]] = {}

    def write_sidecars(self) -> None:
        photos_by_path = self._list_photos()
        self._directory.mkdir(parents=True, exist_ok=True)
        for path, photos in photos_by_path.items():
            for photo_path, photo in _assign_distinct_paths(path, photos):
                sidecar_path = photo_path.with_name(f"{photo_path.name}.xmp")
                try:
                    outcome = self._update_sidecar(sidecar_path, photo_path, photo)
                except OSError as error:
                    self.warnings.append(f"Cannot write {sidecar_path}: {error.strerror}.")
                    outcome = "failed"
                if outcome:
                    self.counts[outcome] += 1

    def _list_photos(self) -> dict[Path, list[_Photo]]:
        photos_by_path = defaultdict(list)
        for image in self._collection.images.all():
            boxes = [
                (face.label, Box(**face.box.model_dump()))
                for face in image.faces
                if face.label and face.box
            ]
            size = (image.width or 1, image.height or 1)
            photo = _Photo(image.id or 0, image.sha256, *size, image.orientation, boxes)
            photos_by_path[self._to_local_path(image.filename)].append(photo)
        return photos_by_path

    def _to_local_path(self, filename: str) -> Path:
        """Map a stored name to a path in the directory, spelled as existing entries are."""
        parts = [part for part in filename.replace("\\", "/").split("/") if part not in ("", ".")]
        path = self._directory
        for part in parts or ["photo"]:
            is_unsafe = part == ".." or Path(part).drive
            path /= "_" if is_unsafe else self._list_entries(path).get(part, part)
        return path

    def _list_entries(self, directory: Path) -> dict[str, str]:
        """Return the names in `directory` that an upload would change, by their stored form."""
        if directory not in self._entries_by_directory:
            names = set()
            with suppress(OSError):
                names = {entry.name for entry in directory.iterdir()}
            self._entries_by_directory[directory] = {
                stored_name: name
                for name in names
                if (stored_name := normalize_text(escape_undecodable_bytes(name))) not in names
            }
        return self._entries_by_directory[directory]

    def _update_sidecar(self, path: Path, photo_path: Path, photo: _Photo) -> str | None:
        """Return the key in `counts` of what was done, or None if the photo needs no sidecar."""
        exists = os.path.lexists(path)
        if not (exists or photo.labelled_boxes):
            return None
        is_inside = Path(os.path.realpath(path.parent)).is_relative_to(self._directory)
        old_packet = _read_export(path) if exists else None
        if not is_inside or (exists and old_packet is None):
            if not photo.labelled_boxes:
                return None
            reason = "another program wrote it" if is_inside else "a link leads out of --xmp"
            self.warnings.append(f"Skipped {path}: {reason}.")
            return "skipped"
        if not photo.labelled_boxes:
            path.unlink()
            return "deleted"
        orientation = photo.orientation or self._read_orientation(photo_path, photo)
        size = (photo.width, photo.height)
        packet = build_xmp(
            [to_face_region(name, box, orientation, *size) for name, box in photo.labelled_boxes],
            *ORIENTATION_BY_EXIF_TAG[orientation].get_upright_size(*size),
        )
        if packet == old_packet:
            return "unchanged"
        path.parent.mkdir(parents=True, exist_ok=True)
        write_chunks(path, [packet])
        return "written"

    def _read_orientation(self, path: Path, photo: _Photo) -> int:
        """Read the orientation of a photo that was added before 0.2.0 from its file."""
        try:
            data = path.read_bytes() if path.is_file() else self._collection.images.file(photo.id)
            return read_embedded_blocks(data)[1]
        except (InvalidInputError, NotFoundError, TooLargeError):
            self.warnings.append(f"{path} is not available, so it is assumed to be unrotated.")
            return 1


def _assign_distinct_paths(path: Path, photos: list[_Photo]) -> list[tuple[Path, _Photo]]:
    """Add the image id to a shared file name, except for the photo that is at `path`."""
    if len(photos) == 1:
        return [(path, photos[0])]
    digest = None
    with suppress(OSError):
        digest = hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
    return [
        (path if photo.sha256 == digest else path.with_stem(f"{path.stem}~{photo.id}"), photo)
        for photo in photos
    ]


def _read_export(path: Path) -> bytes | None:
    """Return the content of `path` if an export wrote it and nothing has changed it."""
    if path.is_symlink() or not path.is_file() or path.stat().st_size > MAX_SIDECAR_BYTES:
        return None
    packet = path.read_bytes()
    return packet if is_unchanged_export(packet) else None
