"""Compares random operations and restarts with a reference model, for each index kind."""

import itertools
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from facesearch.index.ivf import calibration
from facesearch.settings import Settings
from harness.serving import (
    ADMIN_KEY,
    CollectionApi,
    assert_error_response,
    assert_status,
    find_inconsistencies,
    get_face_ids,
    list_all_items,
    open_api,
    wait_for_job,
)
from harness.synthetic import generate_faces
from tests.index.conftest import run_milvus_server

FEATURES, _ = generate_faces(40, 10, dimension=16)
label_strategy = st.sampled_from(["ann", "bo", "cy"])
choice_strategy = st.integers(0, 10**6)


def select_item(items, choice):
    return sorted(items)[choice % len(items)]


class ServiceStateMachine(RuleBasedStateMachine):
    def __init__(self, packs, kind, milvus_uri):
        super().__init__()
        self.packs, self.kind = packs, kind
        data_dir = Path(tempfile.mkdtemp())
        self.service_settings = Settings(
            data_dir=data_dir, pack="trial", api_key=ADMIN_KEY, milvus_uri=milvus_uri
        )
        self.rows, self.labels, self.classifiers, self.allocated_ids = {}, {}, {}, set()
        self.label_names = set()  # the keys of `classifiers` that a label enrolled
        self.name_numbers = itertools.count()
        self.earlier_snapshots = {}
        self.start_service()
        CollectionApi.create(self.api, dimension=16)
        self.add_vectors(list(range(0, 400, 5)), "ann")
        self.build_index()

    def start_service(self):
        self.exit_stack = ExitStack()
        self.api = self.exit_stack.enter_context(open_api(self.service_settings, self.packs))
        self.collection = CollectionApi(self.api)

    def teardown(self):
        self.exit_stack.close()
        try:
            assert not find_inconsistencies(self.service_settings)
        finally:
            shutil.rmtree(self.service_settings.data_dir)

    @rule(
        rows=st.lists(st.integers(0, len(FEATURES) - 1), min_size=1, max_size=20),
        label=label_strategy,
    )
    def add_vectors(self, rows, label):
        face_ids = self.collection.add_vectors(FEATURES[rows], labels=[label] * len(rows))
        assert self.allocated_ids.isdisjoint(face_ids)
        self.allocated_ids.update(face_ids)
        self.rows |= zip(face_ids, rows, strict=True)
        for face_id in face_ids:
            self.set_model_label(face_id, label)

    def set_model_label(self, face_id, label):
        if (old_label := self.labels.get(face_id)) not in (None, label):
            self.remove_model_example(old_label, face_id)
        self.labels[face_id] = label
        if label is not None:
            if label not in self.classifiers:
                self.label_names.add(label)
            self.classifiers.setdefault(label, set()).add(face_id)

    def remove_model_example(self, name, face_id):
        self.classifiers[name].remove(face_id)
        if not self.classifiers[name] and name in self.label_names:
            self.replace_model_person(name, None)

    def replace_model_person(self, name, new_name):
        """Move the person's labels to `new_name`, remove the person, and return their faces."""
        self.labels |= {key: new_name for key, label in self.labels.items() if label == name}
        self.label_names.discard(name)
        return self.classifiers.pop(name)

    def confirm_model_face(self, name, face_id):
        self.classifiers.setdefault(name, set()).add(face_id)
        self.labels[face_id] = self.labels[face_id] or name

    def get_classifier_id(self, name):
        page = assert_status(self.collection.get("/classifiers", params={"name": name}))
        return page["classifiers"][0]["id"]

    @rule(choice=choice_strategy, prefer_example=st.booleans())
    def delete_face(self, choice, prefer_example):
        examples = set().union(*self.classifiers.values())
        face_id = select_item(examples if prefer_example and examples else self.rows, choice)
        assert_status(self.collection.delete(f"/faces/{face_id}"), 204)
        assert_error_response(self.collection.get(f"/faces/{face_id}"), 404, "face_not_found")
        del self.rows[face_id], self.labels[face_id]
        for name in [name for name, ids in self.classifiers.items() if face_id in ids]:
            self.remove_model_example(name, face_id)

    @rule(choice=choice_strategy, label=label_strategy)
    def label_face(self, choice, label):
        face_id = select_item(self.rows, choice)
        assert_status(self.collection.patch(f"/faces/{face_id}", json={"label": label}))
        self.set_model_label(face_id, label)

    @rule(choice=choice_strategy)
    def create_classifier(self, choice):
        face_id, name = select_item(self.rows, choice), f"person {next(self.name_numbers)}"
        self.collection.create_classifier(name=name, face_ids=face_id)
        self.confirm_model_face(name, face_id)

    @precondition(lambda self: self.classifiers)
    @rule(choice=choice_strategy, face_choice=choice_strategy)
    def add_example(self, choice, face_choice):
        name, face_id = select_item(self.classifiers, choice), select_item(self.rows, face_choice)
        url = f"/classifiers/{self.get_classifier_id(name)}/examples"
        assert_status(self.collection.post(url, data={"face_ids": face_id}))
        self.confirm_model_face(name, face_id)

    @precondition(lambda self: len(self.classifiers) > 1)
    @rule(choice=choice_strategy, source_choice=choice_strategy)
    def merge_classifiers(self, choice, source_choice):
        target = select_item(self.classifiers, choice)
        source = select_item(self.classifiers.keys() - {target}, source_choice)
        url = f"/classifiers/{self.get_classifier_id(target)}/merge"
        body = {"classifier_id": self.get_classifier_id(source)}
        assert_status(self.collection.post(url, json=body))
        if source not in self.label_names:
            self.label_names.discard(target)
        self.classifiers[target] |= self.replace_model_person(source, target)

    @precondition(lambda self: self.classifiers)
    @rule(choice=choice_strategy)
    def delete_classifier(self, choice):
        name = select_item(self.classifiers, choice)
        assert_status(self.collection.delete(f"/classifiers/{self.get_classifier_id(name)}"), 204)
        self.replace_model_person(name, None)

    @rule()
    def build_index(self):
        wait_for_job(self.api, self.collection.put("/index", json={"kind": self.kind}))

    @rule()
    def compact_and_save(self):
        registry = self.api.container.registry
        registry.compact_index(registry.get_state("people"))
        self.api.container.index_maintenance.save_all()
        self.earlier_snapshots = {
            path: path.read_bytes() for path in self.service_settings.snapshot_dir.glob("*.npz")
        }

    @rule(snapshots=st.sampled_from(["current", "earlier", "none"]))
    def restart_service(self, snapshots):
        self.exit_stack.close()
        if snapshots != "current":
            for path in self.service_settings.snapshot_dir.glob("*"):
                path.unlink()
        if snapshots == "earlier":
            for path, data in self.earlier_snapshots.items():
                path.write_bytes(data)
        self.start_service()

    @invariant()
    def check_search_matches_model(self):
        query = {"vector": FEATURES[0].tolist(), "matches_only": False, "k": 1000}
        results = self.collection.search_by_example(**query)
        assert {hit["face_id"]: hit["label"] for hit in results} == self.labels
        rows = [self.rows[face_id] for face_id in get_face_ids(results)]
        scores = [hit["score"] for hit in results]
        assert np.allclose(scores, FEATURES[rows] @ FEATURES[0], atol=1e-5)
        assert scores == sorted(scores, reverse=True)
        filtered_results = self.collection.search_by_example(**query, filter='{"label": "bo"}')
        assert filtered_results == [hit for hit in results if hit["label"] == "bo"]
        assert assert_status(self.collection.get())["face_count"] == len(results) == len(self.rows)

    @invariant()
    def check_classifiers_match_model(self):
        url = f"{self.collection.url}/classifiers"
        listed_classifiers = list_all_items(self.api, url)
        examples = {
            classifier["name"]: {
                example["face_id"]
                for example in list_all_items(self.api, f"{url}/{classifier['id']}/examples")
            }
            for classifier in listed_classifiers
        }
        assert examples == self.classifiers
        for classifier in listed_classifiers:
            assert classifier["photo_count"] == len(examples[classifier["name"]])
            assert self.rows.keys() >= set(classifier["mined_face_ids"])
            response = self.collection.post(
                "/search/by-model", json={"classifier_id": classifier["id"], "k": 1000}
            )
            if expected_ids := examples[classifier["name"]]:
                assert (
                    expected_ids
                    <= set(get_face_ids(assert_status(response)["results"]))
                    <= self.rows.keys()
                )
            else:
                assert_error_response(response, 409, "classifier_has_no_examples")


@pytest.mark.parametrize("kind", ["auto", "scan", "coarse-to-fine", "pca", "milvus"])
def test_service_agrees_with_reference_model(packs, kind, tmp_path, monkeypatch):
    # These indexes have so few cells that any calibration chooses to probe all of them.
    for name in ("_TOP_K_QUERY_COUNT", "_MATCH_QUERY_COUNT"):
        monkeypatch.setattr(calibration, name, 10)
    # Milvus takes most of a second to create a collection.
    hypothesis_settings = hypothesis.settings(
        max_examples=2 if kind == "milvus" else 5,
        stateful_step_count=25,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[hypothesis.Phase.generate],
    )
    with ExitStack() as stack:
        uri = None
        if kind == "milvus":
            uri = f"http://127.0.0.1:{stack.enter_context(run_milvus_server(tmp_path))}"
        run_state_machine_as_test(
            lambda: ServiceStateMachine(packs, kind, uri), settings=hypothesis_settings
        )
