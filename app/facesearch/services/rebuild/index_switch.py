"""Switches a collection to another index or generation atomically, while searches continue."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from facesearch.errors import InvalidInputError, UnavailableError
from facesearch.services.collections.registry import CollectionRegistry
from facesearch.services.collections.state import CollectionState
from facesearch.services.jobs.context import JobContext
from facesearch.services.jobs.service import JobService
from facesearch.services.people.classifiers import ClassifierService, save_weights_if_current
from facesearch.store.db.database import Connection
from facesearch.store.repositories import generations
from facesearch.store.repositories.generations import Generation
from facesearch.store.repositories.jobs import Job, JobKind


class IndexSwitchService:
    def __init__(
        self, registry: CollectionRegistry, classifiers: ClassifierService, jobs: JobService
    ) -> None:
        self._registry = registry
        self._classifiers = classifiers
        self._jobs = jobs

    def submit_index_switch(self, collection_name: str, index_options: dict[str, Any]) -> Job:
        state = self._registry.get_state_without_index(collection_name)
        if index_options["kind"] == "milvus":
            self._registry.loader.require_milvus_server()
        return self._jobs.submit_job(state, JobKind.INDEX, index_options)

    def run_index_switch(self, context: JobContext) -> None:
        old_state = self._registry.get_state_without_index(context.job.collection)
        new_state = self.build_state(old_state, old_state.generation, context.job.arguments)
        self.switch_state(context, old_state, new_state, lambda _: new_state.index.describe())

    def build_state(
        self,
        old_state: CollectionState,
        generation: Generation,
        index_options: dict[str, Any] | None = None,
    ) -> CollectionState:
        """Build a state with a compacted index. `index_options` defaults to the current ones."""
        index_options = index_options or old_state.collection.index_options
        collection = old_state.collection._replace(index_options=index_options)
        state = self._registry.loader.build_state(collection, generation)
        return state.replace_index(state.index.compact()) if state.index.needs_compaction else state

    def switch_state(
        self,
        context: JobContext,
        old_state: CollectionState,
        new_state: CollectionState,
        build_result: Callable[[Connection], dict[str, Any]],
    ) -> None:
        """Switch to `new_state`, save the refitted classifiers and finish the job, atomically.

        `build_result` runs in that transaction and returns the job's result. It may raise to
        roll the switch back.
        """
        new_weights = self._classifiers.fit_missing_weights(new_state)
        with self._registry.begin_switch(old_state, new_state) as connection:
            if not generations.find_generation(connection, new_state.generation.id):
                generations.insert_generation(connection, new_state.generation)
            context.finish_job(connection, build_result(connection))
            for classifier, weights in new_weights.items():
                save_weights_if_current(connection, new_state, classifier, weights)
        get_target = self._registry.loader.get_milvus_target
        # Switching away from a Milvus that is unreachable or not configured is valid.
        with suppress(UnavailableError, InvalidInputError):
            if get_target(old_state.collection) != get_target(new_state.collection):
                self._registry.drop_index(old_state)
