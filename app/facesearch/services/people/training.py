"""Encodes a request's examples, trains classifiers on them, and builds the search query."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from facesearch.core.arrays import Floats, Ids
from facesearch.core.candidates import SearchFunction
from facesearch.core.expansion import PersonQuery
from facesearch.core.identification import PersonExamples
from facesearch.core.mining import TrainingResult, train_classifiers
from facesearch.core.quality import MIN_QUALITY
from facesearch.errors import InvalidInputError
from facesearch.formats.upload import Upload
from facesearch.services.collections.state import CollectionState
from facesearch.services.recognition.decoding import PhotoDecoder
from facesearch.services.recognition.face_selection import EncodedFace, FaceSelector, QueryFace
from facesearch.services.recognition.low_quality import make_low_quality_error
from facesearch.services.recognition.packs import PackRegistry
from facesearch.services.search.expansion import search_candidates
from facesearch.services.search.ranking import MatchRule
from facesearch.store.blobs.base import generate_blob_key
from facesearch.store.repositories.examples import Example


@dataclass(frozen=True)
class ExampleInput:
    """A request's positive and negative examples of one person, as photos and as face ids."""

    examples: list[Upload] = field(default_factory=list)
    negatives: list[Upload] = field(default_factory=list)
    face_ids: list[int] = field(default_factory=list)
    negative_face_ids: list[int] = field(default_factory=list)


class EncodedExamples(NamedTuple):
    examples: list[Example]
    crops: dict[str, bytes]  # by blob key, for the caller to store
    positive_faces: list[EncodedFace]  # of the uploaded photos
    negative_faces: list[EncodedFace]

    def list_query_faces(self) -> list[QueryFace]:
        positives = [face.to_query_face() for face in self.positive_faces]
        return positives + [face.to_query_face(positive=False) for face in self.negative_faces]

    def require_usable_positive(self, state: CollectionState) -> None:
        """Raise unless the examples include a positive of usable quality."""
        require_positive(self.examples)
        if any(face.low_quality_reason is None for face in self.positive_faces):
            return
        stored = [row for row in self.examples if row.positive and row.face_id]
        features = _stack_features(state, stored, positive=True)
        qualities = state.impostor_model.measure_quality(features).tolist()
        if max(qualities, default=0) >= MIN_QUALITY:
            return
        for face in self.positive_faces[:1]:
            raise make_low_quality_error(
                face.filename, face.quality or 0, face.low_quality_reason, filename=face.filename
            )
        face_id = stored[0].face_id or 0
        raise make_low_quality_error(f"Face {face_id}", qualities[0], None, face_id=face_id)


class ExampleEncoder:
    """Computes the features of examples in a collection's encoding."""

    def __init__(self, packs: PackRegistry, decoder: PhotoDecoder) -> None:
        self._packs = packs
        self._decoder = decoder

    def create_face_selector(
        self, state: CollectionState, with_crops: bool = False
    ) -> FaceSelector:
        pack, recipe = self._packs.get_pack_and_recipe(state.generation)
        return FaceSelector(self._decoder, pack, recipe, with_crops)

    def encode_examples(
        self,
        state: CollectionState,
        example_input: ExampleInput,
        existing_examples: Sequence[Example] = (),
        with_crops: bool = False,
    ) -> EncodedExamples:
        """`existing_examples` help to select the person's face in a photo with several faces."""
        examples = load_face_examples(
            state, example_input.face_ids, example_input.negative_face_ids
        )
        crops: dict[str, bytes] = {}
        if not example_input.examples and not example_input.negatives:
            return EncodedExamples(
                examples, crops, [], []
            )  # Needs no pack, which a collection of vectors lacks.
        selector = self.create_face_selector(state, with_crops)
        known_features = [
            example.features for example in (*existing_examples, *examples) if example.positive
        ]
        positive_faces = selector.select_person_faces(example_input.examples, known_features)
        negative_faces = [selector.select_face(upload) for upload in example_input.negatives]
        for positive, encoded_faces in ((True, positive_faces), (False, negative_faces)):
            for face in encoded_faces:
                crop_key = None
                if face.crop:
                    crop_key = generate_blob_key(state.collection.id)
                    crops[crop_key] = face.crop
                examples.append(Example(positive, face.features, crop_key=crop_key))
        return EncodedExamples(examples, crops, positive_faces, negative_faces)


def load_face_examples(
    state: CollectionState, face_ids: Sequence[int], negative_face_ids: Sequence[int] = ()
) -> list[Example]:
    """Return one example for each distinct id, with the features of that stored face."""
    if conflicting_ids := set(face_ids) & set(negative_face_ids):
        detail = (
            f"Face {min(conflicting_ids)} is in both `face_ids` and `negative_face_ids`. "
            "Remove it from one of them."
        )
        raise InvalidInputError("contradictory_examples", detail)
    is_positive = dict.fromkeys(face_ids, True) | dict.fromkeys(negative_face_ids, False)
    face_features = state.features.require_features(list(is_positive))
    return [
        Example(is_positive[face_id], features, face_id)
        for face_id, features in zip(is_positive, face_features, strict=True)
    ]


def merge_examples(
    existing_examples: Sequence[Example], new_examples: Sequence[Example]
) -> list[Example]:
    """Concatenate the lists. A new example replaces an existing one with the same face id."""
    new_face_ids = {example.face_id for example in new_examples if example.face_id}
    retained = [example for example in existing_examples if example.face_id not in new_face_ids]
    return [*retained, *new_examples]


def has_positive(examples: Sequence[Example]) -> bool:
    return any(example.positive for example in examples)


def require_positive(examples: Sequence[Example]) -> None:
    if not has_positive(examples):
        detail = "Send at least one example of the person, as `examples` or `face_ids`."
        raise InvalidInputError("no_examples", detail)


def train_on_examples(
    state: CollectionState, examples: Sequence[Example], mine: bool
) -> TrainingResult:
    """Fit the classifiers. With `mine`, ranking also learns from the collection's matches."""
    return train_classifiers(create_person_query(state, examples), mine)


def create_person_query(
    state: CollectionState, examples: Sequence[Example], search: SearchFunction | None = None
) -> PersonQuery:
    """By default, `search` uses the index, and leaves out the faces in `examples`."""
    if search is None:
        face_ids = np.union1d(_get_face_ids(examples, True), _get_face_ids(examples, False))
        search = partial(search_candidates, state, face_ids)
    return PersonQuery(state.impostor_model, *split_examples(state, examples), search)


def split_examples(state: CollectionState, examples: Sequence[Example]) -> PersonExamples:
    """Return their features. Low-quality positives are left out, unless there are no others."""
    positives = _stack_features(state, examples, positive=True)
    if len(positives) > 1 and (is_usable := state.impostor_model.is_usable(positives)).any():
        positives = positives[is_usable]
    return PersonExamples(positives, _stack_features(state, examples, positive=False))


def build_match_rule(
    person_query: PersonQuery, examples: Sequence[Example], false_match_rate: float
) -> MatchRule:
    """Decide the matches. A face in `examples` matches only if it is a positive."""
    decision = person_query.decide_matches(false_match_rate)
    confirmed_ids, rejected_ids = _get_face_ids(examples, True), _get_face_ids(examples, False)
    return MatchRule(decision.classifier, decision, confirmed_ids, rejected_ids)


def _stack_features(state: CollectionState, examples: Sequence[Example], positive: bool) -> Floats:
    """Return the (count, dimension) features of the positive or the negative examples."""
    rows = [example.features for example in examples if example.positive == positive]
    return np.array(rows, np.float32).reshape(-1, state.pool.dimension)


def _get_face_ids(examples: Sequence[Example], positive: bool) -> Ids:
    face_ids = [
        example.face_id for example in examples if example.positive == positive and example.face_id
    ]
    return np.array(sorted(face_ids), np.int64)
