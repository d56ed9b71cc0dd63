"""A collection in an in-process server, searched through the service's own index and ranking."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from facesearch.core.arrays import Floats, Mask
from facesearch.core.matching import DEFAULT_FALSE_MATCH_RATE
from facesearch.services.recognition.packs import PackRegistry
from facesearch.services.search.query import build_classifier_query
from facesearch.services.search.ranking import RankingOptions, rank_faces
from facesearch.settings import Settings
from facesearch.store.repositories.examples import Example
from harness.serving import ADMIN_KEY, CollectionApi, open_api
from scripts.benchmarks.labelled_faces import LabelledFaces

_MAX_RESULTS = 1000
_collection_numbers = count()


@contextmanager
def open_server(packs: PackRegistry) -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as directory:
        settings = Settings(data_dir=Path(directory), pack=packs.default_source, api_key=ADMIN_KEY)
        with open_api(settings, packs) as client:
            yield client


class ServedCollection:
    def __init__(self, client: Any, faces: LabelledFaces) -> None:
        self.api = CollectionApi.create(client, f"benchmark-{next(_collection_numbers)}")
        self.face_ids = np.array(self.api.add_vectors(faces.features))
        self.state = client.container.registry.get_state(self.api.name)

    def predict_matches(
        self, examples: Floats, false_match_rate: float = DEFAULT_FALSE_MATCH_RATE
    ) -> Mask:
        """Return which faces a search by `examples` returns. A refused search returns none."""
        if not self.state.impostor_model.is_usable(examples).any():
            return np.zeros(len(self.face_ids), bool)
        positives = [Example(True, features) for features in examples]
        query = build_classifier_query(self.state, positives, True, false_match_rate)
        ranked = rank_faces(self.state, query, RankingOptions(_MAX_RESULTS))
        return np.isin(self.face_ids, ranked.ids)
