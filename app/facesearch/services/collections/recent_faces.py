"""The features of a collection's latest additions, against which cached queries are checked."""

from typing import NamedTuple

from facesearch.core.arrays import Floats

_MAX_FACES = 2048
_MAX_CHANGES = 256


class RecentFaces(NamedTuple):
    """Every face that was added after `since_version`. No face was removed since then."""

    since_version: int
    changes: tuple[tuple[int, Floats], ...] = ()  # (version, (n, dimension) features), ascending
    face_count: int = 0

    def add_change(self, version: int, features: Floats) -> "RecentFaces":
        face_count = self.face_count + len(features)
        if face_count > _MAX_FACES or len(self.changes) == _MAX_CHANGES:
            return RecentFaces(version)
        return RecentFaces(self.since_version, (*self.changes, (version, features)), face_count)

    def list_additions(self, version: int) -> list[Floats] | None:
        """Return the features that were added after `version`, or None if they are not known."""
        if version < self.since_version:
            return None
        return [features for change_version, features in self.changes if change_version > version]
