"""Keeps `person_matches` up to date, in short steps whose progress is stored with their rows."""

import logging
import math

from cachetools import TTLCache

from facesearch.core.person_matching import compute_pair_rate
from facesearch.errors import FaceSearchError, NotFoundError
from facesearch.services.collections.registry import CollectionRegistry, ConcurrentModificationError
from facesearch.services.collections.state import CollectionState
from facesearch.services.people.suggestions.matcher import CollectionMatcher
from facesearch.store.db.advisory_lock import try_advisory_lock
from facesearch.store.db.database import Connection, Database
from facesearch.store.repositories import classifiers, person_matches
from facesearch.store.repositories.person_matches import Calibration, Progress

log = logging.getLogger(__name__)

FACES_PER_STEP = 4096
PEOPLE_PER_STEP = 64
# All faces are matched again once the face count or the pair rate has changed by this factor.
_RECALIBRATION_FACTOR = 2
_MATCHER_TTL_SECONDS = 600


class SuggestionService:
    def __init__(self, database: Database, registry: CollectionRegistry) -> None:
        self._database = database
        self._registry = registry
        self._matchers: TTLCache[int, CollectionMatcher] = TTLCache(math.inf, _MATCHER_TTL_SECONDS)

    def update_matches(self) -> bool:
        """Run one step in each collection that has changed. Return whether work remains."""
        self._matchers.expire()
        with self._database.connect() as connection:
            names = person_matches.list_due_collection_names(connection)
        has_more = False
        for name in names:
            try:
                with try_advisory_lock(self._database, f"suggestions/{name}") as has_lock:
                    has_more |= has_lock and self._run_step(self._registry.refresh_state(name))
            except (NotFoundError, ConcurrentModificationError):
                continue  # It was deleted, or it stays due with its new generation.
            except FaceSearchError as error:
                log.warning("Suggestions in collection %s are deferred: %s", name, error.detail)
        return has_more

    def _run_step(self, state: CollectionState) -> bool:
        """Match one batch of changed people and one of new faces. Return whether work remains."""
        collection_id = state.collection.id
        with self._database.connect() as connection:
            stored_progress = person_matches.find_progress(connection, collection_id)
            progress = _restart_if_outdated(connection, state, stored_progress)
            changed_people = person_matches.list_changed_people(
                connection, state.collection, progress.person_cursor, PEOPLE_PER_STEP
            )
            queued_ids = person_matches.list_queued_face_ids(
                connection, collection_id, FACES_PER_STEP
            )
            new_faces = person_matches.list_face_labels(
                connection, collection_id, progress.last_face_id, FACES_PER_STEP
            )
        face_ids = queued_ids + [face_id for face_id, label in new_faces if label is None]
        classifier_ids = [row.classifier_id for row in changed_people]
        matches = []
        if face_ids or classifier_ids:
            matcher = self._get_matcher(state, progress.calibration)
            if face_ids:
                if not matcher.load_changed_people(state):
                    return True
                matches += matcher.match_faces(state, face_ids)
            matches += matcher.match_people(state, classifier_ids)
        has_more = (
            FACES_PER_STEP in (len(queued_ids), len(new_faces))
            or len(changed_people) == PEOPLE_PER_STEP
        )
        progress = progress._replace(
            person_cursor=max(changed_people, default=progress.person_cursor),
            last_face_id=new_faces[-1][0] if new_faces else progress.last_face_id,
        )
        with self._registry.begin_write(state) as connection:
            if person_matches.find_progress(connection, collection_id) != stored_progress:
                return True  # Another process has taken this step.
            person_matches.replace_matches(connection, face_ids, classifier_ids, matches)
            person_matches.dequeue_faces(connection, queued_ids)
            person_matches.save_progress(connection, state.collection, progress, not has_more)
        return has_more

    def _get_matcher(self, state: CollectionState, calibration: Calibration) -> CollectionMatcher:
        matcher = self._matchers.get(state.collection.id)
        if matcher is None or matcher.calibration != calibration:
            matcher = CollectionMatcher(self._database, state, calibration)
        self._matchers[state.collection.id] = matcher  # Restarts its time to live.
        return matcher


def _restart_if_outdated(
    connection: Connection, state: CollectionState, progress: Progress | None
) -> Progress:
    """Return `progress`, or the start of a full scan if that is required or cheaper."""
    collection = state.collection
    person_count = classifiers.count_classifiers(connection, collection.id)
    pair_rate = compute_pair_rate(collection.face_count, person_count)
    calibration = Calibration(state.generation.id, collection.face_count, pair_rate)
    if progress and _is_close(progress.calibration, calibration):
        cursor = progress.person_cursor
        changed_count = person_matches.count_changed_people(connection, collection, cursor)
        if changed_count <= max(PEOPLE_PER_STEP, person_count // 2):
            return progress
    latest_cursor = person_matches.get_latest_person_cursor(connection, collection)
    return Progress(calibration, latest_cursor, last_face_id=0)


def _is_close(old: Calibration, new: Calibration) -> bool:
    ratios = ((new.face_count + 1) / (old.face_count + 1), new.pair_rate / old.pair_rate)
    return old.generation_id == new.generation_id and all(
        1 / _RECALIBRATION_FACTOR <= ratio <= _RECALIBRATION_FACTOR for ratio in ratios
    )
