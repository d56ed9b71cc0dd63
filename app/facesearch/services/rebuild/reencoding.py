"""Re-encodes a collection with another pack or recipe, keeping ids, labels and classifiers."""

from typing import Any

import numpy as np
from more_itertools import sliced

from facesearch.core.arrays import Floats
from facesearch.core.labels import check_labels
from facesearch.core.starter import make_starter_pool
from facesearch.runtime.timeout_tracker import TimeoutTracker
from facesearch.services.collections.registry import CollectionRegistry
from facesearch.services.collections.state import CollectionState
from facesearch.services.jobs.context import JobContext
from facesearch.services.jobs.service import JobService
from facesearch.services.rebuild.feature_extraction import (
    FeatureExtractor,
    make_missing_originals_error,
    make_no_originals_error,
    require_features,
)
from facesearch.services.rebuild.index_switch import IndexSwitchService
from facesearch.services.rebuild.labelled_faces import sample_labelled_faces
from facesearch.services.recognition.packs import PackRegistry
from facesearch.store.blobs.base import BlobStore
from facesearch.store.db.database import Connection, Database
from facesearch.store.repositories import (
    collections,
    examples,
    face_quality,
    features,
    generations,
    reencoding,
)
from facesearch.store.repositories.generations import Generation
from facesearch.store.repositories.jobs import Job, JobKind
from facesearch.vision.recipes.recipe import Recipe

_FACE_BATCH_SIZE = 128  # faces per commit, and so the most work that a crash loses
_MAX_FITTING_FACES = 8000  # Bounds the memory of a recipe's fit, which holds their raw features.


class _UnencodedRowsError(Exception):
    """Faces or examples were added after the last encoding pass."""


class ReencodingService:
    def __init__(
        self,
        database: Database,
        registry: CollectionRegistry,
        index_switch: IndexSwitchService,
        jobs: JobService,
        packs: PackRegistry,
        blobs: BlobStore,
        grace_seconds: float,
    ) -> None:
        self._database = database
        self._registry = registry
        self._index_switch = index_switch
        self._jobs = jobs
        self._packs = packs
        self._blobs = blobs
        self._unused_encodings = TimeoutTracker[int](grace_seconds)

    def submit_reencoding(
        self, collection_name: str, pack_name: str | None, recipe_name: str | None
    ) -> Job:
        """Submit the job. `pack_name` "default" is the server's pack; None keeps the current."""
        state = self._registry.get_state(collection_name)
        collection, encoding = state.collection, state.generation.encoding
        with self._database.connect() as connection:
            has_vectors = reencoding.has_bare_vectors(connection, collection.id)
            image_ids = reencoding.list_images_missing_original(connection, collection.id)
        if has_vectors or encoding.recipe is None or not collection.keep_originals:
            raise make_no_originals_error()
        if image_ids:
            raise make_missing_originals_error(image_ids)
        if (recipe_name or encoding.recipe) == "fused":
            sample = sample_labelled_faces(self._database, collection.id, _MAX_FITTING_FACES)
            check_labels(sample.label_indices)
        # An omitted field is resolved when the job runs, since an earlier job may change it.
        pack_source = self._packs.default_source if pack_name == "default" else pack_name
        arguments = {"pack": pack_source, "recipe": recipe_name}
        return self._jobs.submit_job(state, JobKind.ENCODING, arguments)

    def run_reencoding(self, context: JobContext) -> None:
        """Encode every face and example, including those added meanwhile, and then switch."""
        old_state = self._registry.get_state(context.job.collection)
        collection_id = old_state.collection.id
        generation = self._get_or_create_generation(context, old_state)
        encoding_id = generation.encoding_id
        pack, recipe = self._packs.get_pack_and_recipe(generation)

        def build_result(connection: Connection) -> dict[str, Any]:
            face_ids = reencoding.list_unencoded_face_ids(
                connection, collection_id, encoding_id, 0, 1
            )
            if face_ids or reencoding.list_unencoded_crops(connection, collection_id, encoding_id):
                raise _UnencodedRowsError
            thumbnail_count = reencoding.count_faces_without_original(connection, collection_id)
            return {
                "pack": pack.name,
                "recipe": recipe.name,
                "pool_id": generation.pool.id,
                **recipe.get_fit_report(),
                "thumbnail_face_count": thumbnail_count,
            }

        with FeatureExtractor(
            self._blobs, self._packs.background_decoder, pack, recipe
        ) as extractor:
            self._encode_missing_rows(context, old_state, encoding_id, extractor)
            new_state = self._index_switch.build_state(old_state, generation)
            while True:
                try:
                    self._index_switch.switch_state(context, old_state, new_state, build_result)
                    return
                except _UnencodedRowsError:
                    self._encode_missing_rows(context, old_state, encoding_id, extractor)

    def delete_unused_encodings(self) -> None:
        """Delete the encodings that this process has seen unused for `grace_seconds`."""
        with self._database.connect() as connection:
            unused_ids = reencoding.list_unused_encoding_ids(connection)
        if expired_ids := self._unused_encodings.find_expired_keys(unused_ids):
            with self._database.begin_write() as connection:
                reencoding.delete_encodings(connection, sorted(expired_ids))

    def _get_or_create_generation(self, context: JobContext, state: CollectionState) -> Generation:
        """Return the target generation. A resumed job reuses its own, with the saved features."""
        arguments = context.job.arguments
        with self._database.connect() as connection:
            generation = generations.find_generation(connection, arguments.get("generation_id", 0))
        if generation is not None:
            return generation
        pack_source = arguments["pack"] or self._packs.find_pack_source(state.generation.encoding)
        recipe_name = arguments["recipe"] or str(state.generation.encoding.recipe)
        recipe = self._fit_recipe(context, state, pack_source, recipe_name)
        encoding = self._packs.build_encoding(pack_source, recipe)
        pool = make_starter_pool(recipe.basis)
        with self._registry.begin_write(state) as connection:
            generation = generations.insert_first_generation(
                connection, state.collection.id, encoding, pool, recipe.match_threshold
            )
            arguments = arguments | {"generation_id": generation.id}
            context.save_progress(connection, arguments=arguments)
        return generation

    def _fit_recipe(
        self, context: JobContext, state: CollectionState, pack_source: str, recipe_name: str
    ) -> Recipe:
        """Fit the recipe's projection to the labelled faces and a random sample of the others."""
        recipe = self._packs.create_recipe(pack_source, recipe_name)
        if recipe.name == "deep" or not len(state.index):
            return recipe
        sample = sample_labelled_faces(self._database, state.collection.id, _MAX_FITTING_FACES)
        label_by_face = dict(
            zip(sample.face_ids.tolist(), sample.label_indices.tolist(), strict=True)
        )
        other_ids = np.setdiff1d(state.index.get_ids(), sample.face_ids)
        other_ids = np.random.default_rng(0).permutation(other_ids)
        other_count = _MAX_FITTING_FACES - len(label_by_face)
        face_ids = sorted([*label_by_face, *other_ids[:other_count].tolist()])
        raw_features: dict[int, Floats] = {}
        with FeatureExtractor(
            self._blobs, self._packs.background_decoder, self._packs.get_pack(pack_source), recipe
        ) as extractor:
            for batch_ids in sliced(face_ids, _FACE_BATCH_SIZE):
                context.report_progress(0, state.collection.face_count)
                with self._database.connect() as connection:
                    sources = reencoding.list_face_sources(connection, batch_ids)
                raw_features |= extractor.extract_from_faces(sources)
        label_indices = np.array([label_by_face.get(face_id, -1) for face_id in raw_features])
        return recipe.fit_projection(np.stack(list(raw_features.values())), label_indices)

    def _encode_missing_rows(
        self,
        context: JobContext,
        state: CollectionState,
        encoding_id: int,
        extractor: FeatureExtractor,
    ) -> None:
        """Encode the faces that have no features in `encoding_id`, and then such examples."""
        collection_id, last_face_id = state.collection.id, 0
        while True:
            with self._database.connect() as connection:
                face_ids = reencoding.list_unencoded_face_ids(
                    connection, collection_id, encoding_id, last_face_id, _FACE_BATCH_SIZE
                )
                sources = reencoding.list_face_sources(connection, face_ids)
            if not sources:
                break
            features_by_id = extractor.project_features(extractor.extract_from_faces(sources))
            with self._database.begin_write() as connection:
                total = collections.lock_collection(connection, state.collection).face_count
                # Skip deleted faces. A later pass encodes those whose files were replaced.
                current_sources = reencoding.list_face_sources(connection, face_ids)
                face_ids = [source.id for source in current_sources if source in sources]
                rows = [require_features(features_by_id, face_id, "face") for face_id in face_ids]
                features.insert_features(connection, encoding_id, face_ids, rows)
                face_quality.set_qualities(connection, extractor.measure_qualities(features_by_id))
                done = min(context.job.done + len(face_ids), total)
                context.save_progress(connection, done=done, total=total)
            last_face_id = sources[-1].id
        self._encode_missing_examples(context, state, encoding_id, extractor)

    def _encode_missing_examples(
        self,
        context: JobContext,
        state: CollectionState,
        encoding_id: int,
        extractor: FeatureExtractor,
    ) -> None:
        collection_id = state.collection.id
        with self._database.connect() as connection:
            crop_keys = reencoding.list_unencoded_crops(connection, collection_id, encoding_id)
        features_by_id = extractor.project_features(extractor.extract_from_crops(crop_keys))
        with self._database.begin_write() as connection:
            total = collections.lock_collection(connection, state.collection).face_count
            # Skip the examples that were deleted during the extraction.
            current_keys = reencoding.list_unencoded_crops(connection, collection_id, encoding_id)
            rows = {
                example_id: require_features(features_by_id, example_id, "example")
                for example_id in crop_keys.keys() & current_keys
            }
            examples.insert_features(connection, encoding_id, rows)
            context.save_progress(connection, done=min(context.job.done, total), total=total)
