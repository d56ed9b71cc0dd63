"""Learns a collection's pool from its labelled faces, and restores an earlier pool."""

from functools import partial
from typing import Any, NamedTuple

from facesearch.core.labels import check_labels
from facesearch.core.pool_learning import compare_pools, learn_pool
from facesearch.errors import NotFoundError
from facesearch.services.collections.registry import CollectionRegistry
from facesearch.services.collections.state import CollectionState
from facesearch.services.jobs.context import JobContext
from facesearch.services.jobs.service import JobService
from facesearch.services.rebuild.index_switch import IndexSwitchService
from facesearch.services.rebuild.joint_classifiers import JointClassifier, save_joint_classifiers
from facesearch.services.rebuild.labelled_faces import sample_labelled_faces
from facesearch.store.db.database import Connection, Database
from facesearch.store.repositories import generations
from facesearch.store.repositories.generations import Generation
from facesearch.store.repositories.jobs import Job, JobKind

_MAX_TRAINING_FACES = 200_000  # Bounds the job's memory, since all their features are loaded.
_PROGRESS_TOTAL = 1000  # The job's `total`: half for the comparison, half for the final fit.


class ListedPool(NamedTuple):
    generation: Generation
    is_current: bool


class PoolService:
    def __init__(
        self,
        database: Database,
        registry: CollectionRegistry,
        index_switch: IndexSwitchService,
        jobs: JobService,
    ) -> None:
        self._database = database
        self._registry = registry
        self._index_switch = index_switch
        self._jobs = jobs

    def list_pools(self, collection_name: str, after_id: int, limit: int) -> list[ListedPool]:
        """Return one page of the pools of the collection's current encoding, oldest first."""
        state = self._registry.get_state(collection_name)
        return [
            ListedPool(generation, generation.id == state.generation.id)
            for generation in self._list_generations(state)
            if generation.id > after_id
        ][:limit]

    def submit_pool_learning(
        self, collection_name: str, stump_count: int | None, force: bool
    ) -> Job:
        state = self._registry.get_state(collection_name)
        sample = sample_labelled_faces(self._database, state.collection.id, _MAX_TRAINING_FACES)
        check_labels(sample.label_indices)
        return self._jobs.submit_job(state, JobKind.POOL, {"stumps": stump_count, "force": force})

    def submit_pool_restore(self, collection_name: str, pool_id: str) -> Job:
        state = self._registry.get_state(collection_name)
        generation = self._get_generation(state, pool_id)
        return self._jobs.submit_job(state, JobKind.RESTORE, {"pool_id": generation.pool.id})

    def run_pool_learning(self, context: JobContext) -> None:
        """Learn a pool and switch to it, unless it is less accurate on held-out people."""
        old_state = self._registry.get_state(context.job.collection)
        old_pool = old_state.pool
        sample = sample_labelled_faces(self._database, old_state.collection.id, _MAX_TRAINING_FACES)
        faces = old_state.features.load_faces_in_batches(sample.face_ids)
        label_indices = sample.label_indices[sample.face_ids.searchsorted(faces.ids)]
        stump_count = context.job.arguments["stumps"] or old_pool.stump_count

        def report_progress(phase: int, done: int, total: int) -> None:
            fraction = (phase + min(done / total, 1)) / 2
            context.report_progress(int(fraction * _PROGRESS_TOTAL), _PROGRESS_TOTAL)

        current_map, candidate_map = compare_pools(
            old_pool, faces.features, label_indices, stump_count, partial(report_progress, 0)
        )
        scores: dict[str, Any] = {"current_map": current_map, "candidate_map": candidate_map}
        if candidate_map < current_map and not context.job.arguments["force"]:
            with self._database.begin_write() as connection:
                context.finish_job(connection, scores | {"switched": False, "pool_id": old_pool.id})
            return

        learned = learn_pool(
            faces.features, label_indices, stump_count, partial(report_progress, 1), old_pool.basis
        )
        with self._database.begin_write() as connection:
            generation = generations.reserve_generation_id(
                connection, old_state.generation._replace(pool=learned.pool, learned=True)
            )
        new_state = self._index_switch.build_state(old_state, generation)
        joint_classifiers = []
        for label_index, classifier in learned.classifiers.items():
            label, rows = sample.labels[label_index], label_indices == label_index
            joint_classifiers.append(JointClassifier(label, classifier, faces.ids[rows]))

        def save_classifiers(connection: Connection) -> dict[str, Any]:
            return scores | {
                "classifier_ids": save_joint_classifiers(connection, new_state, joint_classifiers),
                "switched": True,
                "pool_id": learned.pool.id,
                "previous_pool_id": old_pool.id,
            }

        self._index_switch.switch_state(context, old_state, new_state, save_classifiers)

    def run_pool_restore(self, context: JobContext) -> None:
        old_state = self._registry.get_state(context.job.collection)
        generation = self._get_generation(old_state, context.job.arguments["pool_id"])
        new_state = self._index_switch.build_state(old_state, generation)
        result = {"pool_id": new_state.pool.id, "previous_pool_id": old_state.pool.id}
        self._index_switch.switch_state(context, old_state, new_state, lambda _: result)

    def _list_generations(self, state: CollectionState) -> list[Generation]:
        with self._database.connect() as connection:
            return generations.list_generations(connection, state.generation.encoding_id)

    def _get_generation(self, state: CollectionState, pool_id: str) -> Generation:
        """Return the latest generation of the current encoding that has the pool `pool_id`."""
        for generation in reversed(self._list_generations(state)):
            if generation.pool.id == pool_id:
                return generation
        detail = (
            f"The collection {state.name!r} has no pool {pool_id!r} for its current encoding. "
            f"GET /v1/collections/{state.name}/pools lists the pools that can be restored."
        )
        raise NotFoundError("pool_not_found", detail)
