"""Records the state of a source's files, and applies their moves and removals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from facesearch.services.collections.registry import CollectionRegistry, retry_on_conflict
from facesearch.services.deletion.delete import DeletionPlan, DeletionService, delete_rows
from facesearch.services.deletion.erasure.name_filter import NameFilter
from facesearch.store.db.database import Connection, Database
from facesearch.store.repositories import collections, erasures, images, sources
from facesearch.store.repositories.images import StoredImage
from facesearch.store.repositories.keys import ApiKey
from facesearch.store.repositories.sources import ImageProvenance, Source, SourceFile


@dataclass
class SyncResult:
    deleted: list[StoredImage] = field(default_factory=list)
    moved: list[StoredImage] = field(default_factory=list)  # with their new file names
    kept: list[StoredImage] = field(default_factory=list)  # because they also came from elsewhere


class SourceService:
    def __init__(
        self, database: Database, registry: CollectionRegistry, deletion: DeletionService
    ) -> None:
        self._database = database
        self._registry = registry
        self._deletion = deletion

    def list_files(
        self, collection_name: str, source_id: str, after_key: str, limit: int
    ) -> Sequence[Any]:
        state = self._registry.get_state(collection_name)
        with self._database.connect() as connection:
            source = Source(state.collection.id, source_id)
            return sources.list_files(connection, source, after_key, limit)

    @retry_on_conflict
    def record_files(
        self, collection_name: str, source_id: str, files: Sequence[SourceFile]
    ) -> list[str]:
        """Record `files` without their content. Return the keys of those that need an upload."""
        state = self._registry.get_state(collection_name)
        source = Source(state.collection.id, source_id)
        with self._registry.begin_write(state) as connection:
            image_ids = [file.image_id for file in files if file.image_id]
            stored = sources.get_images(connection, source.collection_id, image_ids)
            linkable_ids = {image_id for image_id, row in stored.items() if _is_linkable(*row)}
            refused_keys = {
                file.key
                for file in files
                if file.status == "stored" and file.image_id not in linkable_ids
            }
            accepted_files = (file for file in files if file.key not in refused_keys)
            sources.save_files(connection, source, accepted_files)
        return sorted(refused_keys)

    @retry_on_conflict
    def sync_images(
        self,
        collection_name: str,
        key: ApiKey,
        source_id: str,
        paths_by_image: Mapping[int, Sequence[str]],
        dry_run: bool,
    ) -> SyncResult:
        """Rename or delete the images that have a missing file, given their remaining paths."""
        state = self._registry.get_state(collection_name)
        source = Source(state.collection.id, source_id)
        refit_ids: set[int] = set()
        with self._registry.begin_write(state) as connection:
            result = _plan_sync(connection, source, paths_by_image)
            if dry_run:
                return result
            sources.delete_missing_files(connection, source, paths_by_image)
            for image in result.moved:
                images.update_image(connection, image, {"filename": image.filename})
            if result.deleted:
                plan = DeletionPlan(image_ids=[image.id for image in result.deleted])
                refit_ids = delete_rows(connection, state, key, "sync", plan)
            elif result.moved:
                collections.log_change(connection, source.collection_id)
        self._deletion.finish_deletion(state, refit_ids)
        return result


def _is_linkable(image: StoredImage, provenance: ImageProvenance) -> bool:
    """Return whether `image` can be recognized after a metadata edit, with no upload now."""
    return bool(provenance.pixel_digest or (provenance.origin and image.original_key))


def _plan_sync(
    connection: Connection, source: Source, paths_by_image: Mapping[int, Sequence[str]]
) -> SyncResult:
    result = SyncResult()
    links_by_image = sources.list_links(connection, paths_by_image)
    blocks = erasures.list_blocks(connection, source.collection_id)
    name_filter = NameFilter([name for block in blocks for name in block.names])
    stored = sources.get_images(connection, source.collection_id, paths_by_image)
    for image, provenance in stored.values():
        links, paths = links_by_image[image.id], paths_by_image[image.id]
        statuses = {status for source_id, status in links if source_id == source.source_id}
        is_exclusive = provenance.origin == "source" and len(statuses) == len(links)
        if statuses == {"missing"}:
            (result.deleted if is_exclusive else result.kept).append(image)
        # A redacted photo keeps its file name, from which the erasure removed the person's names.
        elif is_exclusive and statuses == {"missing", "stored"} and image.filename not in paths:
            result.moved += [
                image._replace(filename=name_filter.filter_text(path)) for path in paths[:1]
            ]
    return result
