"""Saves the classifiers that JointBoost fits together with a pool, one per label."""

from dataclasses import replace
from typing import NamedTuple

from facesearch.core.arrays import Ids
from facesearch.core.pool import Classifier
from facesearch.services.collections.state import CollectionState
from facesearch.services.people.labels import find_person
from facesearch.services.people.training import train_on_examples
from facesearch.store.db.database import Connection
from facesearch.store.repositories import classifiers, examples


class JointClassifier(NamedTuple):
    label: str
    ranking_classifier: Classifier
    face_ids: Ids  # (faces,), the label's faces that it was fitted on


def save_joint_classifiers(
    connection: Connection, state: CollectionState, joint_classifiers: list[JointClassifier]
) -> list[int]:
    """Give each label's person weights for the new pool. Return the people's ids."""
    saved_ids = []
    for label, ranking_classifier, face_ids in joint_classifiers:
        person = find_person(connection, state.collection.id, label)
        if person is None:
            continue  # The person was renamed or deleted during the job.
        (person_examples,) = examples.list_examples_by_classifier(
            connection, [person.id], state.generation
        ).values()
        confirmed_ids = {example.face_id for example in person_examples if example.positive}
        if not confirmed_ids.issuperset(face_ids.tolist()):
            continue  # Weights that were fitted on a deleted or relabelled face must not be stored.
        weights = train_on_examples(state, person_examples, mine=False)
        # JointBoost saw only labels, so its weights would ignore rejections and uploaded examples.
        if all(example.positive and example.face_id for example in person_examples):
            weights = replace(weights, ranking_classifier=ranking_classifier)
        classifiers.invalidate_weights(connection, state.collection.id, [person.id])
        classifiers.save_weights(connection, person.id, state.generation.id, weights)
        saved_ids.append(person.id)
    return saved_ids
