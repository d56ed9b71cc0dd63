"""Client methods for one collection: settings, erasure, vectors, groups, pools and jobs."""

import re
import uuid
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, TypedDict, Unpack
from urllib.parse import quote

from pydantic_core import to_jsonable_python

from facesearch.api import replies
from facesearch.client.classifiers import Classifiers
from facesearch.client.connection import Connection, drop_none_values
from facesearch.client.files import Destination, Source, open_source, read_source
from facesearch.client.forms import ErasureOptions, QueryPhotos, build_examples_form
from facesearch.client.images import Faces, Images
from facesearch.client.searches import Searches
from facesearch.client.sources import PhotoSource
from facesearch.errors import InvalidInputError

# The server validates names fully. This only ensures that a name is one URL path segment.
_PATH_SEGMENT_PATTERN = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)


class CollectionSettings(TypedDict, total=False):
    keep_originals: bool
    keep_previews: bool
    retention_days: float | None
    expires_at: datetime | str | None


class Collection(Searches):
    def __init__(self, connection: Connection, name: str) -> None:
        if not _PATH_SEGMENT_PATTERN.fullmatch(name):
            detail = (
                f"Invalid collection name {name!r}. It must start with a letter or digit and "
                "contain only A-Z, a-z, 0-9, dots, hyphens and underscores."
            )
            raise InvalidInputError("bad_name", detail)
        super().__init__(connection, f"/v1/collections/{name}")
        self.name = name
        self.images = Images(connection, self._path)
        self.faces = Faces(connection, self._path)
        self.classifiers = Classifiers(connection, self._path)

    def info(self) -> replies.Collection:
        return self._connection.fetch_reply(replies.Collection, "GET", self._path)

    def update(self, **settings: Unpack[CollectionSettings]) -> replies.Collection:
        body = to_jsonable_python(settings)
        return self._connection.fetch_reply(replies.Collection, "PATCH", self._path, json=body)

    def delete(self) -> None:
        """Permanently delete the collection with its photos, faces and classifiers."""
        self._connection.send_request("DELETE", self._path)

    def get_source(self, source_id: str) -> PhotoSource:
        """Return a handle to the record of one directory tree, without sending a request."""
        return PhotoSource(self._connection, self._path, source_id)

    def erase(
        self,
        examples: QueryPhotos = (),
        *,
        dry_run: bool | None = None,
        **options: Unpack[ErasureOptions],
    ) -> replies.Erasure:
        """Erase a person. `dry_run=True` returns a plan, and `plan_id=` executes it.

        `dry_run=False` plans and erases without review. One of the two arguments is required.
        """
        form = build_examples_form(examples, {"dry_run": dry_run, **options})
        return self._connection.fetch_reply(
            replies.Erasure, "POST", f"{self._path}/erasures", idempotent=bool(dry_run), **form
        )

    def list_erasures(self) -> Iterator[replies.ErasureRecord]:
        """Iterate over the active erasures and their upload blocks."""
        for page in self._connection.iter_pages(replies.ErasureRecords, f"{self._path}/erasures"):
            yield from page.erasures

    def lift_erasure(self, erasure_id: int) -> None:
        """Allow uploads of the erased files and of the person again. Nothing is restored."""
        self._connection.send_request("DELETE", f"{self._path}/erasures/{erasure_id:d}")

    def lift_upload_block(self, erasure_id: int) -> None:
        """Allow new photos of the person again. The erased files remain blocked."""
        self._connection.send_request("DELETE", f"{self._path}/erasures/{erasure_id:d}/block")

    def add_vectors(self, file: Source, *, idempotency_key: str | None = None) -> list[int]:
        """Upload vectors and return their face ids.

        `file` is an .npy, or an .npz with `features`, `labels` and `external_ids`. Automatic
        retries never add duplicates; pass `idempotency_key` to make your own retries safe too.
        """
        idempotency_key = idempotency_key or str(uuid.uuid4())
        if not (idempotency_key.isascii() and idempotency_key.isprintable()):
            detail = f"idempotency_key must be printable ASCII, but is {idempotency_key!r}."
            raise InvalidInputError("invalid_request", detail)
        with open_source(file) as upload:
            return self._connection.fetch_reply(
                replies.FaceIds,
                "POST",
                f"{self._path}/vectors",
                idempotent=True,
                files={"file": upload},
                headers={"Idempotency-Key": idempotency_key.strip()},
            ).face_ids

    def export_vectors(self, destination: Destination) -> None:
        """Write an .npz with `face_ids`, `features` and `labels`."""
        self._connection.download_file(f"{self._path}/vectors", destination)

    def import_archive(
        self, archive: Source, *, csv: Source | None = None, labels_from_folders: bool = False
    ) -> replies.Job:
        """Start a job that imports the photos in `archive`, a zip or tar file."""
        with open_source(archive) as upload:
            files = [("file", upload), *([] if csv is None else [("csv", read_source(csv))])]
            data = {"labels_from_folders": labels_from_folders}
            return self._start_job("POST", "imports", files=files, data=data)

    def group_faces(self) -> replies.Job:
        """Start a job that clusters the unlabelled faces by person. `groups` lists the result."""
        return self._start_job("POST", "groupings")

    def groups(self, *, known: bool = False) -> Iterator[replies.Group]:
        """Yield the groups of unknown people or, with `known`, those that match a classifier."""
        path = f"{self._path}/groups"
        for page in self._connection.iter_pages(replies.Groups, path, known=known):
            yield from page.groups

    def name_group(
        self, group_id: int, name: str, *, exclude_face_ids: Iterable[int] = ()
    ) -> replies.Classifier:
        """Label the group's faces with `name`, which enrolls that person or adds to them."""
        body = {"name": name, "exclude_face_ids": list(exclude_face_ids)}
        path = f"{self._path}/groups/{group_id:d}/classifier"
        return self._connection.fetch_reply(replies.Classifier, "POST", path, json=body)

    def pool(self) -> replies.Pool:
        """Return the current pool's stumps and projection, which raw weights refer to."""
        return self._connection.fetch_reply(replies.Pool, "GET", f"{self._path}/pool")

    def pools(self) -> Iterator[replies.PoolSummary]:
        for page in self._connection.iter_pages(replies.Pools, f"{self._path}/pools"):
            yield from page.pools

    def train_pool(self, *, stumps: int | None = None, force: bool = False) -> replies.Job:
        """Start a job that trains a pool on the labelled faces."""
        return self._start_job(
            "POST", "pools", json=drop_none_values({"stumps": stumps, "force": force})
        )

    def restore_pool(self, pool_id: str) -> replies.Job:
        return self._start_job("POST", f"pools/{quote(pool_id, safe='')}/restore")

    def reencode(self, *, pack: str | None = None, recipe: str | None = None) -> replies.Job:
        """Start a job that re-encodes the faces with another `pack` or `recipe`."""
        return self._start_job(
            "POST", "encodings", json=drop_none_values({"pack": pack, "recipe": recipe})
        )

    def redetect(self, *, ignore_erasures: bool = False) -> replies.Job:
        """Start a job that adds the faces that an earlier detection missed in the originals."""
        return self._start_job("POST", "detections", json={"ignore_erasures": ignore_erasures})

    def set_index(self, kind: str, **options: int) -> replies.Job:
        return self._start_job("PUT", "index", json={"kind": kind, **options})

    def _start_job(self, method: str, route: str, **request: Any) -> replies.Job:
        return self._connection.fetch_reply(replies.Job, method, f"{self._path}/{route}", **request)
