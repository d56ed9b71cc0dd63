"""Clusters a collection's unlabelled faces by person, and adds a group to a person."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from more_itertools import chunked

from facesearch.core.arrays import Ids
from facesearch.core.candidates import FaceBatch
from facesearch.core.grouping import NEIGHBOUR_COUNT, group_faces
from facesearch.errors import InvalidInputError, make_not_found_error
from facesearch.formats.names import compute_name_key
from facesearch.index.neighbours import find_nearest_neighbours
from facesearch.services.collections.registry import CollectionRegistry, retry_on_conflict
from facesearch.services.collections.state import CollectionState
from facesearch.services.jobs.context import JobContext
from facesearch.services.jobs.service import JobService
from facesearch.services.people.classifiers import ClassifierService
from facesearch.services.people.gallery import Gallery
from facesearch.services.people.identify import IdentificationService
from facesearch.services.people.labels import find_person, set_labels
from facesearch.services.people.summary import PersonSummary
from facesearch.store.db.database import Connection, Database
from facesearch.store.repositories import classifiers, faces, groups, labels, suggestions
from facesearch.store.repositories.faces import StoredFace
from facesearch.store.repositories.groups import Group, NewGroup
from facesearch.store.repositories.jobs import Job, JobKind

_PREVIEW_FACE_COUNT = 8
# So many evenly spaced faces of a group vote on whether it shows a known person.
_MAX_VOTING_FACES = 16
_GROUPS_PER_MATCH = 32  # bounds the size of the similarity matrix
_PROGRESS_TOTAL = 100
_NEIGHBOUR_SEARCH_PROGRESS = 85  # of that total; clustering takes the rest


class GroupPreview(NamedTuple):
    group: Group
    faces: list[StoredFace]  # the first `_PREVIEW_FACE_COUNT` of the group


class GroupingService:
    def __init__(
        self,
        database: Database,
        registry: CollectionRegistry,
        classifier_service: ClassifierService,
        identification_service: IdentificationService,
        job_service: JobService,
    ) -> None:
        self._database = database
        self._registry = registry
        self._classifiers = classifier_service
        self._identification = identification_service
        self._jobs = job_service

    def submit_grouping(self, collection_name: str) -> Job:
        state = self._registry.get_state(collection_name)
        return self._jobs.submit_job(state, JobKind.GROUPING, {})

    def run_grouping(self, context: JobContext) -> None:
        """Replace the collection's groups with a new clustering of its unlabelled faces."""
        state = self._registry.get_state(context.job.collection)
        with self._database.connect() as connection:
            confirmed_ids = labels.list_confirmed_face_ids(connection, state.collection.id)
        unlabelled_ids = np.setdiff1d(state.index.get_ids(), confirmed_ids)
        batch = state.features.load_faces_in_batches(unlabelled_ids)
        clusters: list[list[int]] = []
        if len(batch.ids) > 1:

            def report_progress(start: int, end: int, fraction: float) -> None:
                context.report_progress(int(start + fraction * (end - start)), _PROGRESS_TOTAL)

            neighbours = find_nearest_neighbours(
                batch.features,
                NEIGHBOUR_COUNT,
                report_progress=partial(report_progress, 0, _NEIGHBOUR_SEARCH_PROGRESS),
            )
            cluster_ids = group_faces(
                batch.features,
                batch.photo_ids,
                state.impostor_model,
                neighbours,
                partial(report_progress, _NEIGHBOUR_SEARCH_PROGRESS, _PROGRESS_TOTAL),
            )
            clusters = _split_by_cluster(batch.ids, cluster_ids)
        new_groups = _match_known_people(self._identification.get_gallery(state), batch, clusters)
        unknown_sizes = [len(group.face_ids) for group in new_groups if not group.classifier_id]
        result = {
            "group_count": len(unknown_sizes),
            "grouped_faces": sum(unknown_sizes),
            "known_group_count": len(clusters) - len(unknown_sizes),
            "lone_faces": len(batch.ids) - sum(map(len, clusters)),
        }
        with self._registry.begin_write(state) as connection:
            groups.replace_groups(connection, state.collection.id, new_groups)
            context.finish_job(connection, result)

    def list_groups(
        self, collection_name: str, is_known: bool, after_id: int, limit: int
    ) -> list[GroupPreview]:
        """Return a page of groups by ascending id, which puts the largest first."""
        state = self._registry.get_state(collection_name)
        with self._database.connect() as connection:
            page = groups.list_groups(connection, state.collection.id, is_known, after_id, limit)
            preview_ids = [group.face_ids[:_PREVIEW_FACE_COUNT] for group in page]
            faces_by_id = suggestions.get_faces_by_id(
                connection, [face_id for face_ids in preview_ids for face_id in face_ids]
            )
        return [
            GroupPreview(
                group, [faces_by_id[face_id] for face_id in face_ids if face_id in faces_by_id]
            )
            for group, face_ids in zip(page, preview_ids, strict=True)
        ]

    @retry_on_conflict
    def name_group(
        self, collection_name: str, group_id: int, name: str, exclude_face_ids: Sequence[int]
    ) -> PersonSummary:
        """Label the group's faces with `name`, which may be in use, and delete the group."""
        state = self._registry.get_state(collection_name)
        collection_id = state.collection.id
        # The group is read under the lock, so only one of two concurrent requests finds it.
        with self._registry.begin_write(state) as connection:
            face_ids = _select_members(connection, state, group_id, exclude_face_ids)
            person = find_person(connection, collection_id, name)
            if person is None:
                person = classifiers.make_unsaved_classifier(
                    collection_id, name, compute_name_key(name), mine=True
                )
                person = classifiers.insert_classifier(connection, person)
            stored_labels = set_labels(
                connection, collection_id, dict.fromkeys(face_ids, name), override_rejections=False
            )
            if not any(stored_labels.values()):
                detail = (
                    f"Group {group_id} has no face to label: each is in `exclude_face_ids`, "
                    f"has a label, or was rejected from {name!r}."
                )
                raise InvalidInputError("no_examples", detail)
            groups.delete_group(connection, collection_id, group_id)
        return self._classifiers.summarize_classifier(state, person.id)


def _split_by_cluster(face_ids: Ids, cluster_ids: Ids) -> list[list[int]]:
    """Return the face ids of each cluster of two or more faces, largest cluster first."""
    order = np.argsort(cluster_ids, kind="stable")
    clusters = np.split(face_ids[order], np.flatnonzero(np.diff(cluster_ids[order])) + 1)
    return sorted((ids.tolist() for ids in clusters if len(ids) > 1), key=len, reverse=True)


def _match_known_people(
    gallery: Gallery, batch: FaceBatch, clusters: list[list[int]]
) -> list[NewGroup]:
    """Return each cluster with the person whom most of its faces match, if there is one."""
    new_groups = []
    for chunk in chunked(clusters, _GROUPS_PER_MATCH):
        voter_ids = [ids[:: (len(ids) - 1) // _MAX_VOTING_FACES + 1] for ids in chunk]
        rows = batch.ids.searchsorted(np.concatenate(voter_ids))
        matches = iter(gallery.people.match_faces(batch.features[rows], batch.photo_ids[rows]))
        for face_ids, voters in zip(chunk, voter_ids, strict=True):
            votes = Counter(
                face_matches[0].person_index
                for face_matches in islice(matches, len(voters))
                if face_matches
            )
            classifier_id = None
            for person_index, vote_count in votes.most_common(1):
                if 2 * vote_count > len(voters):
                    classifier_id = gallery.entries[person_index].classifier.id
            new_groups.append(NewGroup(face_ids, classifier_id))
    return new_groups


def _select_members(
    connection: Connection, state: CollectionState, group_id: int, exclude_face_ids: Sequence[int]
) -> list[int]:
    """Return the ids of the group's faces that are still unlabelled and not excluded."""
    member_ids = groups.list_member_ids(connection, state.collection.id, group_id)
    members = faces.get_faces_by_id(connection, member_ids).values()
    unlabelled_ids = {face.id for face in members if face.label is None}
    if not unlabelled_ids:
        raise make_not_found_error(state.name, "group", group_id)
    if unknown_ids := set(exclude_face_ids).difference(member_ids):
        detail = (
            f"`exclude_face_ids` has face {min(unknown_ids)}, which is not in group {group_id}."
        )
        raise InvalidInputError("invalid_request", detail)
    return sorted(unlabelled_ids.difference(exclude_face_ids))
