"""Adds and exports faces as feature vectors, without photos."""

import hashlib
import tempfile
from io import BufferedIOBase
from typing import IO, cast

import numpy as np

from facesearch.core.arrays import Floats
from facesearch.core.basis import estimate_match_threshold, estimate_unlabelled_basis
from facesearch.core.starter import make_starter_pool
from facesearch.errors import InvalidInputError
from facesearch.formats.vector_files import read_vectors
from facesearch.services.access import audit
from facesearch.services.collections.registry import CollectionRegistry, retry_on_conflict
from facesearch.services.collections.state import CollectionState
from facesearch.services.deletion.erasure.upload_screen import UploadScreen
from facesearch.services.people.labels import insert_faces
from facesearch.store.db.database import Connection, Database
from facesearch.store.repositories import collections, faces, features, generations, idempotency
from facesearch.store.repositories.faces import NewFace
from facesearch.store.repositories.idempotency import IdempotencyRecord
from facesearch.store.repositories.keys import ApiKey

# A vector-only collection refits its starter pool as it grows, until it has this many faces.
_MAX_REFIT_FACE_COUNT = 10_000


class VectorService:
    def __init__(self, database: Database, registry: CollectionRegistry) -> None:
        self._database = database
        self._registry = registry

    def add_vectors(
        self, collection_name: str, file: IO[bytes], idempotency_key: str | None = None
    ) -> range:
        """Return the new face ids, or those of the earlier upload with this `idempotency_key`."""
        # All attempts share one screen, which detects an erasure that commits between them.
        return self._attempt_add(
            collection_name, file, idempotency_key, UploadScreen(self._database)
        )

    @retry_on_conflict
    def _attempt_add(
        self,
        collection_name: str,
        file: IO[bytes],
        idempotency_key: str | None,
        screen: UploadScreen,
    ) -> range:
        state = self._registry.get_state(collection_name)
        screen.load(state)
        generation, collection_id = state.generation, state.collection.id
        file_sha256 = _hash_file(file) if idempotency_key else ""
        file.seek(0)
        vectors = read_vectors(file, generation.encoding)
        new_faces = [
            NewFace(label=label, external_id=external_id)
            for label, external_id in zip(vectors.labels, vectors.external_ids, strict=True)
        ]
        with self._registry.begin_write(state) as connection:
            # The transaction holds the collection's row lock, which serializes concurrent retries.
            if idempotency_key and (
                record := idempotency.find_record(connection, collection_id, idempotency_key)
            ):
                _require_same_file(record, file_sha256, idempotency_key)
                return record.face_ids
            screen.check_unchanged(connection, state)
            screen.check_vectors(state, vectors.features)
            if _should_refit_starter_pool(state, len(new_faces)):
                _refit_starter_pool(connection, state, vectors.features)
            face_ids = insert_faces(connection, collection_id, new_faces)
            features.insert_features(connection, generation.encoding_id, face_ids, vectors.features)
            collections.log_change(connection, collection_id, face_ids, updated=())
            if idempotency_key:
                record = IdempotencyRecord(file_sha256, face_ids.start, len(face_ids))
                idempotency.insert_record(connection, collection_id, idempotency_key, record)
        return face_ids

    def delete_expired_idempotency_records(self) -> None:
        with self._database.begin_write() as connection:
            idempotency.delete_expired_records(connection)

    def export_vectors(self, collection_name: str, key: ApiKey) -> IO[bytes]:
        """Return all the vectors as an .npz in a temporary file, which the caller must close."""
        state = self._registry.get_state(collection_name)
        with self._database.connect() as connection:
            labels = faces.get_labels(connection, state.collection.id)
        face_ids: list[int] = []
        archive = tempfile.TemporaryFile()  # noqa: SIM115
        # Buffer the features on disk, because ten million vectors may not fit in memory.
        with tempfile.TemporaryFile() as buffer:
            for batch in state.features.iter_faces():
                face_ids += batch.ids.tolist()
                buffer.write(batch.features.data)
            buffer.flush()
            shape = (len(face_ids), state.pool.dimension)
            if face_ids:
                vectors: Floats = np.memmap(buffer, "<f4", "r", shape=shape)
            else:  # An empty file cannot be memory-mapped.
                vectors = np.empty(shape, np.float32)
            np.savez(
                archive,
                face_ids=np.array(face_ids, np.int64),
                features=vectors,
                labels=np.array([labels.get(face_id, "") for face_id in face_ids], str),
            )
        with self._database.begin_write() as connection:
            audit.record_action(connection, key, "export", state.name, face_count=len(face_ids))
        archive.seek(0)
        return archive


def _hash_file(file: IO[bytes]) -> str:
    file.seek(0)
    return hashlib.file_digest(cast(BufferedIOBase, file), "sha256").hexdigest()


def _require_same_file(record: IdempotencyRecord, file_sha256: str, idempotency_key: str) -> None:
    if record.file_sha256 != file_sha256:
        detail = (
            f"Idempotency-Key {idempotency_key!r} was already used with a different file in this "
            "collection, so nothing was added. Send a new value for each new upload."
        )
        raise InvalidInputError("idempotency_key_reused", detail)


def _should_refit_starter_pool(state: CollectionState, added_count: int) -> bool:
    """Return True when the face count passes a power of two. A refit reads every vector."""
    face_count, generation = len(state.index), state.generation
    if generation.encoding.recipe is not None or generation.learned:
        return False
    passes_power_of_two = (face_count + added_count).bit_length() > face_count.bit_length()
    return face_count < _MAX_REFIT_FACE_COUNT and passes_power_of_two


def _refit_starter_pool(
    connection: Connection, state: CollectionState, added_features: Floats
) -> None:
    """Switch to a starter pool fitted to the existing and added (n, dimension) features."""
    existing_features = state.features.load_faces(state.index.get_ids()).features
    basis = estimate_unlabelled_basis(np.concatenate([existing_features, added_features]))
    pool = make_starter_pool(basis)
    if pool.id != state.pool.id:
        threshold = estimate_match_threshold(basis)
        draft = state.generation._replace(pool=pool, match_threshold=threshold)
        generation = generations.reserve_generation_id(connection, draft)
        generations.insert_generation(connection, generation)
        collections.update_collection(connection, state.collection.id, generation_id=generation.id)
        generations.delete_generation(connection, state.generation.id)
