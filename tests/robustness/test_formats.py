"""Every released data format opens without loss, and a newer format is not modified."""

import copy
import json
import sqlite3
import tarfile
from contextlib import closing

import pytest

from facesearch.errors import SetupError
from harness.commands import get_error_line, run_command
from harness.serving import (
    CollectionApi,
    assert_error_response,
    assert_status,
    find_inconsistencies,
    make_auth_headers,
    make_file_parts,
    open_api,
    wait_until,
)
from scripts.make_fixture import FIXTURE_DIRECTORY, read_api_state

# The faces of the enrolled person in each fixture's album, once its queued import has finished.
PERSON_FACE_COUNTS = {"0001.tar.xz": 5, "0002.tar.xz": 6}


def extract_fixture(name, directory):
    with tarfile.open(FIXTURE_DIRECTORY / name) as archive:
        # Python 3.11.2, which Debian 12 has, takes no `filter` argument.
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(directory)
    return json.loads((directory / "record.json").read_text())


def assert_contains(actual, expected, path="answers"):
    """Assert that `actual` has every value of `expected`. It may have additional fields."""
    if isinstance(expected, dict):
        for name in expected:
            assert_contains(actual[name], expected[name], f"{path}.{name}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for pair in zip(actual, expected, strict=True):
            assert_contains(*pair, path)
    else:
        assert actual == (
            pytest.approx(expected, abs=1e-3) if isinstance(expected, float) else expected
        ), path


def check_and_remove_enrolled_labels(collection, recorded_collection):
    """Since format 0002, a label makes a person. Check that, and exempt it from the comparison."""
    people = {person["name"]: person for person in collection["classifiers"]}
    for face in collection["faces"]:
        if face["label"] is not None:
            examples = people[face["label"]]["examples"]
            assert (face["id"], True) in [(item["face_id"], item["positive"]) for item in examples]
    recorded_people = recorded_collection["classifiers"]
    added_names = {person["name"] for person in collection["classifiers"][len(recorded_people) :]}
    assert added_names <= {face["label"] for face in collection["faces"]}
    del collection["classifiers"][len(recorded_people) :]
    labels = {face["id"]: face["label"] for face in collection["faces"]}
    for person, recorded in zip(collection["classifiers"], recorded_people, strict=True):
        if added_examples := person["examples"][len(recorded["examples"]) :]:
            assert {labels[example["face_id"]] for example in added_examples} == {person["name"]}
            del person["examples"][len(recorded["examples"]) :]
            person["example_count"] -= len(added_examples)
            # The added examples change the weights.
            assert person["scores"].keys() == recorded.pop("scores").keys()
            del recorded["mined_face_ids"]


def assert_recorded_state(api_state, recorded_state):
    del api_state["audit"][len(recorded_state["audit"]) :]  # `read_api_state` adds entries.
    recorded_state = copy.deepcopy(recorded_state)
    for pair in zip(api_state["collections"], recorded_state["collections"], strict=True):
        check_and_remove_enrolled_labels(*pair)
    assert_contains(api_state, recorded_state)


@pytest.mark.parametrize("name", sorted(path.name for path in FIXTURE_DIRECTORY.glob("*.tar.xz")))
def test_released_data_directory_opens_without_loss(settings, packs, photos_by_person, name):
    record = extract_fixture(name, settings.data_dir.parent)
    with open_api(settings.model_copy(update={"job_threads": 0}), packs) as api:
        api_state = read_api_state(api)
    assert_recorded_state(api_state, record["answers"])
    assert not find_inconsistencies(settings)

    with open_api(settings, packs) as api:
        job_url = f"/v1/jobs/{record['waiting_job_id']}"
        wait_until(lambda: assert_status(api.get(job_url))["state"] == "done")
        album, selfie = (
            CollectionApi(api, "album"),
            make_file_parts("examples", photos_by_person[4][6:8]),
        )
        find_headers, revoked_headers = (
            make_auth_headers(record["secrets"][key]) for key in ("guest", "revoked")
        )
        assert (
            len(assert_status(album.post("/search", files=selfie, headers=find_headers))["results"])
            == PERSON_FACE_COUNTS[name]
        )
        assert (
            len(
                album.search_by_photos(
                    photos_by_person[4][6:8], filter='{"metadata.year": {"gte": 2024}}'
                )
            )
            == 3
        )
        assert_error_response(
            album.post("/search", files=selfie, headers=revoked_headers), 401, "invalid_key"
        )
        assert CollectionApi(api, "pixels").add_photos(photos_by_person[4][6:7])[0]["faces"]


def test_data_directory_of_newer_release_is_rejected_unmodified(settings, packs):
    extract_fixture("0001.tar.xz", settings.data_dir.parent)
    with closing(sqlite3.connect(settings.data_dir / "facesearch.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")

    def read_files():
        return {path: path.is_file() and path.read_bytes() for path in settings.data_dir.rglob("*")}

    before = read_files()
    with pytest.raises(SetupError, match="newer release"), open_api(settings, packs):
        pass
    assert "newer release" in get_error_line(
        run_command("check", "--repair", data_dir=settings.data_dir)
    )
    assert read_files() == before
