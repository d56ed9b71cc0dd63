"""Creates the upload block of an erasure: a classifier that screens uploads for the person."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

import numpy as np

from facesearch.services.collections.state import CollectionState
from facesearch.services.deletion.erasure.matching import PersonMatcher, fit_matcher
from facesearch.services.deletion.erasure.resolution import ErasureResult
from facesearch.store.db.columns import get_utc_now
from facesearch.store.db.database import Connection
from facesearch.store.repositories import erasure_targets, erasures
from facesearch.store.repositories.erasures import UploadBlock
from facesearch.store.repositories.examples import Example

# Without `block_uploads`, a block is kept this long, to screen the uploads that were in flight.
IN_FLIGHT_BLOCK_LIFETIME = timedelta(seconds=30)
# An uncommitted blob older than this is not counted as an upload in flight.
_MAX_UPLOAD_DURATION = timedelta(minutes=10)


def fit_block_matcher(
    state: CollectionState,
    plan_matcher: PersonMatcher,
    erased_ids: Sequence[int],
    excluded_ids: Sequence[int],
) -> PersonMatcher:
    """Fit on the reviewed faces, so that an excluded look-alike is not blocked."""
    erased = state.features.load_faces(np.array(erased_ids, np.int64)).features
    excluded = state.features.load_faces(np.array(excluded_ids, np.int64)).features
    positives = [Example(True, row) for row in (*plan_matcher.positives, *erased)]
    negatives = [Example(False, row) for row in (*plan_matcher.negatives, *excluded)]
    if positives:
        return fit_matcher(state, positives + negatives)
    return replace(plan_matcher, negatives=erased[:0])  # A block stores classifiers only.


def store_block_if_needed(
    connection: Connection,
    state: CollectionState,
    erasure_id: int,
    result: ErasureResult,
    matcher: PersonMatcher,
) -> None:
    """Store a permanent block if it was requested, or a temporary one for an upload in flight."""
    started_after = get_utc_now() - _MAX_UPLOAD_DURATION
    if result.block_uploads:
        expires_at = None
    elif erasure_targets.has_upload_in_flight(connection, state.collection.id, started_after):
        expires_at = get_utc_now() + IN_FLIGHT_BLOCK_LIFETIME
    else:
        return
    encoding = state.generation.encoding
    block = UploadBlock(erasure_id, expires_at, result.names, matcher.to_bytes(), encoding)
    erasures.insert_block(connection, block)
