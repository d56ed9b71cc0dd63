"""Creates stored classifiers, adds examples to them, and loads their weights.

Weights are derived data. They are deleted when an example, a mined face or the pool changes, and
a classifier that is loaded without weights is fitted again. A label enrolls one without any.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from facesearch.core.matching import DEFAULT_FALSE_MATCH_RATE
from facesearch.core.mining import TrainingResult
from facesearch.core.pool import Classifier
from facesearch.errors import (
    ConflictError,
    InvalidInputError,
    NotFoundError,
    UnavailableError,
    make_not_found_error,
)
from facesearch.formats.names import compute_name_key
from facesearch.services.collections.registry import (
    CollectionRegistry,
    ConcurrentModificationError,
    retry_on_conflict,
)
from facesearch.services.collections.state import CollectionState
from facesearch.services.people import labels
from facesearch.services.people.summary import PersonSummary, summarize_person
from facesearch.services.people.training import (
    ExampleEncoder,
    ExampleInput,
    build_match_rule,
    create_person_query,
    has_positive,
    merge_examples,
    train_on_examples,
)
from facesearch.services.search.query_cache import find_cached_query, get_cached_query
from facesearch.services.search.ranking import Query
from facesearch.store.blobs.base import BlobStore
from facesearch.store.db.database import Connection, Database
from facesearch.store.repositories import classifiers, examples, faces
from facesearch.store.repositories.classifiers import StoredClassifier
from facesearch.store.repositories.examples import Example

WeightsByClassifier = dict[StoredClassifier, TrainingResult]


class ClassifierWithExamples(NamedTuple):
    classifier: StoredClassifier
    examples: list[Example]
    trained: TrainingResult | None  # None without a positive example

    def require_weights(self) -> TrainingResult:
        if self.trained is None:
            detail = (
                f"{self.classifier.name!r} (classifier {self.classifier.id}) has no positive "
                "example. Add one, or delete the classifier."
            )
            raise ConflictError("classifier_has_no_examples", detail)
        return self.trained


class ClassifierService:
    def __init__(
        self,
        database: Database,
        registry: CollectionRegistry,
        encoder: ExampleEncoder,
        blobs: BlobStore,
    ) -> None:
        self._database = database
        self._registry = registry
        self._encoder = encoder
        self._blobs = blobs

    @retry_on_conflict
    def create_classifier(
        self,
        collection_name: str,
        name: str,
        example_input: ExampleInput,
        mine: bool,
        external_id: str | None = None,
    ) -> PersonSummary:
        state = self._registry.get_state(collection_name)
        with self._database.connect() as connection:  # before the photos are decoded
            require_unused_name(connection, state.collection.id, name)
        encoded = self._encoder.encode_examples(state, example_input, with_crops=True)
        encoded.require_usable_positive(state)
        new_examples, crops = encoded.examples, encoded.crops
        trained = train_on_examples(state, new_examples, mine)
        classifier = classifiers.make_unsaved_classifier(
            state.collection.id, name, compute_name_key(name), mine, external_id
        )
        classifier_id = self._save_with_crops(state, classifier, new_examples, trained, crops)
        filenames = _map_filenames(new_examples, example_input)
        return self.summarize_classifier(state, classifier_id, filenames)

    @retry_on_conflict
    def add_examples(
        self,
        collection_name: str,
        classifier_id: int,
        example_input: ExampleInput,
        mine: bool | None,
    ) -> PersonSummary:
        """Add the examples and refit. A `mine` of None leaves that setting unchanged."""
        state = self._registry.get_state(collection_name)
        classifier, existing_examples, _ = self._read_classifier(state, classifier_id)
        new_examples, crops, *_ = self._encoder.encode_examples(
            state, example_input, existing_examples, with_crops=True
        )
        if not new_examples and mine is None:
            detail = "Send `examples`, `negatives`, `face_ids`, `negative_face_ids` or `mine`."
            raise InvalidInputError("no_examples", detail)
        if mine is not None:
            classifier = classifier._replace(mine=mine)
        all_examples = merge_examples(existing_examples, new_examples)
        trained = None
        if has_positive(all_examples):
            trained = train_on_examples(state, all_examples, classifier.mine)
        self._save_with_crops(state, classifier, new_examples, trained, crops)
        filenames = _map_filenames(new_examples, example_input)
        return self.summarize_classifier(state, classifier_id, filenames)

    def get_classifier(
        self, collection_name: str, classifier_id: int, with_weights: bool
    ) -> tuple[PersonSummary, Classifier | None]:
        """Return the person and, if `with_weights`, the classifier that ranks their faces."""
        state = self._registry.get_state(collection_name)
        person = self.load_classifier(state, classifier_id)
        weights = person.require_weights().ranking_classifier if with_weights else None
        return self._summarize(state, person, {}), weights

    def summarize_classifier(
        self,
        state: CollectionState,
        classifier_id: int,
        filenames: Mapping[str | None, str] | None = None,
    ) -> PersonSummary:
        """`filenames` has the file name of each example uploaded in this request, by crop key."""
        return self._summarize(state, self.load_classifier(state, classifier_id), filenames or {})

    def get_query(
        self,
        state: CollectionState,
        classifier_id: int,
        false_match_rate: float = DEFAULT_FALSE_MATCH_RATE,
    ) -> Query:
        """Return the classifier's search query, from the state's cache if it is current."""

        def load_query() -> Query:
            person = self.load_classifier(state, classifier_id)
            ranker = person.require_weights().ranking_classifier
            person_query = create_person_query(state, person.examples)
            return Query(ranker, build_match_rule(person_query, person.examples, false_match_rate))

        def read_revision() -> int:
            with self._database.connect() as connection:
                return get_classifier_in_collection(connection, state, classifier_id).revision

        revision = state.cache.classifier_revisions.get_or_compute(classifier_id, read_revision)
        return get_cached_query(state, (classifier_id, revision, false_match_rate), load_query)

    def find_cached_query(
        self, state: CollectionState, classifier_id: int, false_match_rate: float
    ) -> Query | None:
        revision = state.cache.classifier_revisions.find_value(classifier_id)
        return find_cached_query(state, (classifier_id, revision, false_match_rate))

    def load_classifier(self, state: CollectionState, classifier_id: int) -> ClassifierWithExamples:
        return self._fill_missing_weights(state, [self._read_classifier(state, classifier_id)])[0]

    def refit_classifiers(self, state: CollectionState, classifier_ids: Collection[int]) -> None:
        """Fit and save the weights of those classifiers whose weights were invalidated."""
        with self._database.connect() as connection:
            rows = classifiers.get_classifiers(connection, classifier_ids)
        people = self._read_classifiers(state, rows)
        self._try_save_weights(state, _fit_missing_weights(state, people))

    def fit_missing_weights(self, state: CollectionState) -> WeightsByClassifier:
        """Return unsaved weights for `state.pool`, for the classifiers fitted on another pool."""
        with self._database.connect() as connection:
            rows = classifiers.list_fitted_classifiers(connection, state.collection.id)
        return _fit_missing_weights(state, self._read_classifiers(state, rows))

    def _summarize(
        self,
        state: CollectionState,
        person: ClassifierWithExamples,
        filenames: Mapping[str | None, str],
    ) -> PersonSummary:
        with self._database.connect() as connection:
            return summarize_person(connection, state, *person, filenames)

    def _read_classifier(
        self, state: CollectionState, classifier_id: int
    ) -> ClassifierWithExamples:
        with self._database.connect() as connection:
            row = get_classifier_in_collection(connection, state, classifier_id)
        return self._read_classifiers(state, [row])[0]

    def _read_classifiers(
        self, state: CollectionState, rows: Sequence[StoredClassifier]
    ) -> list[ClassifierWithExamples]:
        """Return `rows` with their examples and stored weights, without fitting any."""
        ids = [row.id for row in rows]
        with self._database.connect() as connection:
            examples_by_id = examples.list_examples_by_classifier(connection, ids, state.generation)
            weights_by_id = classifiers.load_weights(connection, ids, state.generation)
        return [
            ClassifierWithExamples(row, examples_by_id[row.id], weights_by_id.get(row.id))
            for row in rows
        ]

    def _fill_missing_weights(
        self, state: CollectionState, people: Sequence[ClassifierWithExamples]
    ) -> list[ClassifierWithExamples]:
        refitted = _fit_missing_weights(state, people)
        self._try_save_weights(state, refitted)
        return [
            person._replace(trained=refitted.get(person.classifier, person.trained))
            for person in people
        ]

    def _try_save_weights(self, state: CollectionState, weights: WeightsByClassifier) -> None:
        if not weights:
            return
        # A failed write only means that the next load fits the weights again.
        with (
            suppress(UnavailableError, NotFoundError),
            self._registry.begin_write(state) as connection,
        ):
            for classifier, trained in weights.items():
                save_weights_if_current(connection, state, classifier, trained)

    def _save_with_crops(
        self,
        state: CollectionState,
        classifier: StoredClassifier,
        new_examples: Sequence[Example],
        trained: TrainingResult | None,
        crops: dict[str, bytes],
    ) -> int:
        self._blobs.put(crops)
        try:
            with self._registry.begin_write(state) as connection:
                return save_classifier(connection, state, classifier, new_examples, trained)
        except (ConcurrentModificationError, ConflictError, NotFoundError):  # rolled back
            self._blobs.delete(crops)
            raise


def get_classifier_in_collection(
    connection: Connection, state: CollectionState, classifier_id: int
) -> StoredClassifier:
    classifier = classifiers.find_classifier(connection, classifier_id)
    if classifier is None or classifier.collection_id != state.collection.id:
        raise make_not_found_error(state.name, "classifier", classifier_id)
    return classifier


def require_unused_name(
    connection: Connection, collection_id: int, name: str, own_id: int | None = None
) -> None:
    existing = labels.find_person(connection, collection_id, name)
    if existing is not None and existing.id != own_id:
        detail = (
            f"`name` {name!r} is in use: classifier {existing.id} is named {existing.name!r}. "
            "Add examples to it, merge with it, or choose another name."
        )
        raise ConflictError("classifier_exists", detail, classifier_id=existing.id)


def save_classifier(
    connection: Connection,
    state: CollectionState,
    classifier: StoredClassifier,
    new_examples: Sequence[Example],
    trained: TrainingResult | None,
) -> int:
    """Insert or update `classifier`, add `new_examples`, save `trained`, and return its id."""
    face_ids = [example.face_id for example in new_examples if example.face_id]
    if deleted_ids := set(face_ids) - faces.get_faces_by_id(connection, face_ids).keys():
        raise make_not_found_error(state.name, "face", min(deleted_ids))
    if classifier.id:
        current = get_classifier_in_collection(connection, state, classifier.id)
        classifiers.update_classifier(connection, current, mine=classifier.mine)
        classifiers.invalidate_weights(connection, state.collection.id, [classifier.id])
        # Matches the row's new revision only if no other write came after `classifier` was read.
        classifier = current._replace(revision=classifier.revision + 1)
    else:
        require_unused_name(connection, state.collection.id, classifier.name)
        classifier = classifiers.insert_classifier(connection, classifier)
    examples.insert_examples(connection, classifier.id, state.generation.encoding_id, new_examples)
    labels.apply_feedback_labels(connection, classifier, new_examples)
    classifiers.recount_photos(connection, [classifier.id])
    if trained is not None:
        save_weights_if_current(connection, state, classifier, trained)
    return classifier.id


def save_weights_if_current(
    connection: Connection,
    state: CollectionState,
    classifier: StoredClassifier,
    trained: TrainingResult,
) -> None:
    """Save `trained`, unless an example changed or a mined face was deleted since the fit."""
    current = classifiers.find_classifier(connection, classifier.id)
    mined_ids = trained.mined_ids.tolist()
    if (
        current is not None
        and current.revision == classifier.revision
        and len(faces.get_faces_by_id(connection, mined_ids)) == len(mined_ids)
        and not classifiers.load_weights(connection, [classifier.id], state.generation)
    ):
        classifiers.save_weights(connection, classifier.id, state.generation.id, trained)


def _map_filenames(
    new_examples: Sequence[Example], example_input: ExampleInput
) -> dict[str | None, str]:
    """Return the file name of each uploaded positive example, by crop key."""
    uploaded = [example for example in new_examples if example.positive and not example.face_id]
    return {
        example.crop_key: upload.filename
        for example, upload in zip(uploaded, example_input.examples, strict=True)
    }


def _fit_missing_weights(
    state: CollectionState, people: Sequence[ClassifierWithExamples]
) -> WeightsByClassifier:
    return {
        person.classifier: train_on_examples(state, person.examples, person.classifier.mine)
        for person in people
        if person.trained is None and has_positive(person.examples)
    }
