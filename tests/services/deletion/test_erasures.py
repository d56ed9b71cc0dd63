"""An erasure deletes what was reviewed, all of it, and nothing else."""

import io
import json
from datetime import timedelta

import numpy as np
import pytest
import sqlalchemy as sa
from PIL import Image

from facesearch.services.deletion.erasure import plan as erasure_plan
from facesearch.services.deletion.erasure import service as erasure_service
from facesearch.services.deletion.erasure import upload_block
from facesearch.services.photos.preparation import PhotoPreparer
from facesearch.store import schema
from facesearch.vision.redaction import Redaction
from harness.serving import (
    CollectionApi,
    assert_error_response,
    assert_status,
    find_inconsistencies,
    make_file_parts,
    make_group_photo,
    make_npz,
    make_zip,
    open_api,
    wait_for_job,
)
from harness.synthetic import generate_faces


@pytest.fixture
def person(photos_by_person):
    return photos_by_person[4]


@pytest.fixture
def other(photos_by_person):
    return photos_by_person[5]


def post_erasure(collection, examples=(), **fields):
    return collection.post("/erasures", files=make_file_parts("examples", examples), data=fields)


def plan_erasure(collection, examples=(), **fields):
    return assert_status(post_erasure(collection, examples, dry_run=True, **fields))


def count_rows(api, table):
    with api.container.database.connect() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table))


def get_pixels(api, link):
    return np.asarray(Image.open(io.BytesIO(api.get(link).content)).convert("L"))


def get_statuses(collection, photos):
    return [image["status"] for image in collection.add_photos(photos)]


def create_close_pair(left, right):
    """Return a photo of two faces so close that each thumbnail includes part of the other."""
    canvas = Image.new("L", (240, 180), "grey")
    for index, path in enumerate((left, right)):
        canvas.paste(Image.open(path).crop((8, 0, 84, 112)), (44 + 76 * index, 34))
    buffer = io.BytesIO()
    canvas.save(buffer, "PNG")
    return buffer.getvalue()


def run_before_first_call(monkeypatch, owner, name, action):
    original = getattr(owner, name)

    def run_action_then_call(*arguments):
        monkeypatch.setattr(owner, name, original)
        action()
        return original(*arguments)

    monkeypatch.setattr(owner, name, run_action_then_call)


def test_a_plan_is_executed_exactly_and_only_once(api, album, person, other):
    solo = album.add_photos(person[3:7])
    (shared,) = album.add_photos([make_group_photo(person[7], other[7])])
    album.add_photos(other[3:6])
    classifier = album.create_classifier(person[8:])
    form = {
        "files": make_file_parts("examples", other[:3]) + make_file_parts("negatives", person[:1])
    }
    other_classifier = assert_status(
        album.post("/classifiers", data={"name": "other"}, **form), 201
    )
    plan_erasure(album, person[:1])

    plan = plan_erasure(album, person[:3])
    assert plan["image_ids"] == [image["id"] for image in solo]
    assert plan["original_image_ids"] == plan["redacted_image_ids"] == [shared["id"]]
    assert plan["classifier_ids"] == [classifier["id"]]
    assert len(album.search_by_photos(person[:3])) == len(plan["faces"]) == 5
    album.add_photos(other[8:9])  # An unrelated upload leaves the plan valid.

    result = assert_status(post_erasure(album, plan_id=plan["plan_id"]))
    for name in ("face_ids", "image_ids", "redacted_image_ids", "classifier_ids", "example_ids"):
        assert result[name] == plan[name]
    assert album.search_by_photos(person[:3]) == []
    assert_error_response(
        album.get(f"/classifiers/{classifier['id']}"), 404, "classifier_not_found"
    )
    assert assert_status(album.get(f"/classifiers/{other_classifier['id']}"))["negative_count"] == 0
    assert len(album.search_by_model(other_classifier["id"])) == 5
    assert_error_response(post_erasure(album, plan_id=plan["plan_id"]), 409, "stale_plan")
    assert count_rows(api, schema.erasure_plans) == count_rows(api, schema.upload_blocks) == 0


def test_a_plan_is_adjusted_after_a_restart(settings, packs):
    features, _ = generate_faces(20, 5)
    with open_api(settings, packs) as api:
        vector_collection = CollectionApi.create(api, dimension=128)
        face_ids = vector_collection.add_vectors(features)
        plan = plan_erasure(vector_collection, face_ids=face_ids[0])
    kept_id, included_id = plan["face_ids"][1], max({*face_ids} - {*plan["face_ids"]})
    fields = {
        "plan_id": plan["plan_id"],
        "exclude_face_ids": kept_id,
        "include_face_ids": included_id,
    }
    with open_api(settings, packs) as api:
        vector_collection = CollectionApi(api)
        preview = plan_erasure(vector_collection, **fields)
        assert assert_status(vector_collection.get())["face_count"] == 100
        expected_ids = {*plan["face_ids"], included_id} - {kept_id}
        assert (
            set(assert_status(post_erasure(vector_collection, **fields))["face_ids"])
            == {*preview["face_ids"]}
            == expected_ids
        )
        assert {face["id"] for face in assert_status(vector_collection.get("/faces"))["faces"]} == {
            *face_ids
        } - expected_ids


@pytest.mark.parametrize("change", ["match", "label", "relabel", "deletion", "classifier"])
def test_a_change_to_the_person_makes_the_plan_stale(vector_collection, change):
    plan = plan_erasure(vector_collection, face_ids=vector_collection.face_ids[0])
    impostor_id = max({*vector_collection.face_ids} - {*plan["face_ids"]})
    planned_face = f"/faces/{plan['face_ids'][1]}"
    {
        "match": lambda: vector_collection.add_vectors(vector_collection.features[:1]),
        "label": lambda: assert_status(
            vector_collection.patch(f"/faces/{impostor_id}", json={"label": plan["names"][0]})
        ),
        "relabel": lambda: assert_status(
            vector_collection.patch(planned_face, json={"label": "another"})
        ),
        "deletion": lambda: assert_status(vector_collection.delete(planned_face), 204),
        "classifier": lambda: vector_collection.create_classifier(face_ids=plan["face_ids"]),
    }[change]()
    face_count = assert_status(vector_collection.get())["face_count"]
    assert_error_response(
        post_erasure(vector_collection, plan_id=plan["plan_id"]), 409, "stale_plan"
    )
    assert assert_status(vector_collection.get())["face_count"] == face_count


def test_a_plan_expires_and_belongs_to_its_collection(api, album, vector_collection, monkeypatch):
    plan = plan_erasure(vector_collection, face_ids=vector_collection.face_ids[0])
    assert_error_response(post_erasure(album, plan_id=plan["plan_id"]), 409, "stale_plan")
    monkeypatch.setattr(erasure_plan, "PLAN_LIFETIME", timedelta(0))
    expired = plan_erasure(vector_collection, face_ids=vector_collection.face_ids[0])
    assert_error_response(
        post_erasure(vector_collection, plan_id=expired["plan_id"]), 409, "stale_plan"
    )
    api.container.erasures.delete_expired_plans()
    assert count_rows(api, schema.erasure_plans) == 1


def test_an_invalid_request_erases_nothing(vector_collection):
    face_id = vector_collection.face_ids[0]
    plan = plan_erasure(vector_collection, face_ids=face_id)
    confirmation = {"plan_id": plan["plan_id"]}
    for fields, expected in (
        ({"face_ids": face_id}, "dry_run"),
        ({"face_ids": face_id, "dry_run": False, "plan_id": ""}, "plan_id"),
        ({"face_ids": face_id, "dry_run": False, "exclude_face_ids": 2}, "exclude_face_ids"),
        (confirmation | {"negative_face_ids": face_id}, "negative_face_ids"),
        (confirmation | {"exclude_face_ids": 10**6}, "not in the plan"),
        (confirmation | {"exclude_face_ids": face_id, "include_face_ids": face_id}, "both"),
    ):
        assert (
            expected
            in assert_error_response(
                post_erasure(vector_collection, **fields), 422, "invalid_request"
            )["detail"]
        )
    assert_error_response(
        post_erasure(vector_collection, **confirmation, include_face_ids=10**6),
        404,
        "face_not_found",
    )
    assert assert_status(vector_collection.get())["face_count"] == 1200


def test_the_plan_has_every_labelled_face_and_every_example(album, photos_by_person, person, other):
    album.add_photos(person[3:6], label="Jane")
    (labelled,) = album.add_photos(photos_by_person[20][:1], label="Jane")
    (example,) = album.add_photos(photos_by_person[21][:1])
    album.add_photos(other[:3], label="Bob")
    (jane,) = assert_status(album.get("/classifiers?name=Jane"))["classifiers"]
    form = {"files": make_file_parts("examples", person[6:9])}
    form["data"] = {"face_ids": example["faces"][0]["id"]}
    assert_status(album.post(f"/classifiers/{jane['id']}/examples", **form))
    plan = plan_erasure(album, person[:1])
    assert len(plan["face_ids"]) == 5
    assert {labelled["id"], example["id"]} < set(plan["image_ids"])


def test_one_mislabelled_face_does_not_erase_that_label(album, person, other):
    album.add_photos(person[3:6])
    album.add_photos(person[6:7], label="Bob")
    bob_ids = {image["faces"][0]["id"] for image in album.add_photos(other[:3], label="Bob")}
    plan = plan_erasure(album, person[:3])
    assert (len(plan["face_ids"]), plan["names"]) == (4, [])
    assert {face["id"] for face in plan["near_misses"]} == bob_ids


def test_excluding_a_classifiers_faces_keeps_it_and_its_name(album, person):
    face_ids = [image["faces"][0]["id"] for image in album.add_photos(person[3:7])]
    twin = album.create_classifier(name="Twin", face_ids=face_ids[2:])
    plan = plan_erasure(album, person[:3])
    assert plan["classifier_ids"] == [twin["id"]]
    result = assert_status(
        post_erasure(album, plan_id=plan["plan_id"], exclude_face_ids=face_ids[2:])
    )
    assert (result["classifier_ids"], result["names"]) == ([], [])
    assert assert_status(album.get(f"/classifiers/{twin['id']}"))["example_count"] == 2


def test_excluding_every_face_of_a_label_keeps_its_name_and_classifier(album, person):
    album.add_photos(person[3:5])
    twin_ids = [image["faces"][0]["id"] for image in album.add_photos(person[5:7], label="Twin")]
    (twin,) = assert_status(album.get("/classifiers"))["classifiers"]
    plan = plan_erasure(album, person[:3])
    assert (plan["classifier_ids"], plan["names"]) == ([twin["id"]], ["Twin"])
    result = assert_status(post_erasure(album, plan_id=plan["plan_id"], exclude_face_ids=twin_ids))
    assert (result["classifier_ids"], result["names"]) == ([], [])
    assert assert_status(album.get(f"/classifiers/{twin['id']}"))["example_count"] == 2


def test_a_one_step_erasure_includes_an_import_that_commits_meanwhile(
    api, album, person, monkeypatch
):
    def import_photo():
        wait_for_job(
            api, album.post("/imports", files={"file": make_zip({"a": person[4].read_bytes()})})
        )

    run_before_first_call(monkeypatch, erasure_service, "fit_block_matcher", import_photo)
    assert len(assert_status(post_erasure(album, person[:3], dry_run=False))["face_ids"]) == 1
    assert assert_status(album.get())["face_count"] == 0


@pytest.mark.parametrize("is_slow", [False, True])
def test_an_upload_in_flight_is_screened_for_the_erased_person(
    api, album, person, other, monkeypatch, is_slow
):
    def erase_person():
        assert_status(post_erasure(album, person[:3], dry_run=False))
        api.container.erasures.delete_expired_plans()

    if is_slow:
        monkeypatch.setattr(upload_block, "IN_FLIGHT_BLOCK_LIFETIME", timedelta(0))
    run_before_first_call(monkeypatch, PhotoPreparer, "prepare_photos", erase_person)
    response = album.post("/images", files=make_file_parts("files", [person[4], other[4]]))
    if is_slow:
        assert_error_response(response, 409, "erased_during_upload")
    else:
        assert [image["status"] for image in assert_status(response)["images"]] == [
            "erased",
            "added",
        ]
    assert album.search_by_photos(person[:3]) == []
    assert get_statuses(album, person[5:6]) == ["added"]


@pytest.mark.parametrize("keep_originals", [True, False])
def test_a_shared_photo_is_redacted(api, settings, person, other, keep_originals):
    album = CollectionApi.create(api, keep_originals=keep_originals)
    album.add_photos(person[3:5], label="Jane Doe")
    photo = create_close_pair(person[7], other[7])
    metadata = json.dumps({"people": ["Jane Doe", "Bob"], "credit": "Agency"})
    upload = {"files": {"files": ("jane_doe_and_bob.png", photo)}, "data": {"metadata": metadata}}
    (image,) = assert_status(album.post("/images", **upload))["images"]
    erased, neighbor = sorted(image["faces"], key=lambda face: face["box"]["x"])
    bob = album.create_classifier([photo], "Bob", box=json.dumps(neighbor["box"]))
    crop_links = [neighbor["thumbnail_url"], bob["examples"][0]["thumbnail_url"]]
    old_blobs = {photo, *(api.get(link).content for link in crop_links)}
    assert all(get_pixels(api, link)[40:120, :12].mean() > 30 for link in crop_links)

    assert_status(post_erasure(album, person[:3], dry_run=False))
    image = assert_status(album.get(f"/images/{image['id']}"))
    assert [face["id"] for face in image["faces"]] == [neighbor["id"]]
    assert image["filename"] == "redacted_and_bob.png"
    assert image["metadata"] == {"people": ["redacted", "Bob"], "credit": "Agency"}
    assert all(get_pixels(api, link)[40:120, :12].max() < 10 for link in crop_links)
    assert old_blobs.isdisjoint(map(api.container.blobs.get, api.container.blobs.list()))
    assert get_statuses(album, [photo]) == ["erased"]
    assert not find_inconsistencies(settings)
    if keep_originals:
        x, y, width, height = erased["box"].values()
        for link in (image["image_url"], image["preview_url"]):
            assert get_pixels(api, link)[y : y + height, x : x + width // 2].max() < 10
        assert get_statuses(album, [api.get(image["image_url"]).content]) == ["duplicate"]
        wait_for_job(api, album.post("/encodings", json={"recipe": "pixels"}))
        assert assert_status(album.get())["face_count"] == 1


@pytest.mark.parametrize("shared_photos", ["delete", "redact"])
def test_a_file_that_is_not_redacted_is_deleted(album, person, other, monkeypatch, shared_photos):
    def fail_encoding(*_arguments, **_options):
        raise OSError("encoder error")

    (shared,) = album.add_photos([make_group_photo(person[7], other[7])])
    if shared_photos == "redact":
        monkeypatch.setattr(Redaction, "redact_file", fail_encoding)
    plan = plan_erasure(album, person[:3], shared_photos=shared_photos)
    result = assert_status(post_erasure(album, plan_id=plan["plan_id"]))
    assert (result["original_image_ids"], result["redacted_image_ids"]) == ([shared["id"]], [])
    assert_error_response(album.get(f"/images/{shared['id']}/file"), 404, "picture_not_stored")
    assert len(album.search_by_photos(other[:3])) == 1


def test_erased_files_are_refused_until_every_erasure_is_lifted(api, album, person, other):
    photos = [person[4].read_bytes(), make_group_photo(person[7], other[7])]
    shared = album.add_photos(photos)[1]
    first_id = assert_status(post_erasure(album, person[:3], dry_run=False))["erasure_id"]
    redacted = album.get(f"/images/{shared['id']}/file").content
    job = wait_for_job(api, album.post("/imports", files={"file": make_zip({"a": photos[0]})}))
    assert (job["result"]["erased"], job["result"]["added"]) == (1, 0)
    second_id = assert_status(post_erasure(album, other[:3], dry_run=False))["erasure_id"]
    assert get_statuses(album, [*photos, redacted]) == ["erased"] * 3
    assert get_statuses(CollectionApi.create(api, "another"), photos) == ["added"] * 2

    assert_error_response(
        CollectionApi(api, "another").delete(f"/erasures/{first_id}"), 404, "erasure_not_found"
    )
    assert_status(album.delete(f"/erasures/{first_id}"), 204)
    assert get_statuses(album, [*photos, redacted]) == ["added", "erased", "erased"]
    assert [erasure["id"] for erasure in assert_status(album.get("/erasures"))["erasures"]] == [
        second_id
    ]


def test_a_block_redacts_new_photos_across_a_reencoding_until_lifted(api, album, person, other):
    album.add_photos(person[3:6], label="Jane")
    erasure_id = assert_status(post_erasure(album, person[:3], dry_run=False, block_uploads=True))[
        "erasure_id"
    ]
    (record,) = assert_status(album.get("/erasures"))["erasures"]
    assert (record["block_uploads"], record["blocked_names"]) == (True, ["Jane"])

    photos = [person[6], other[6], make_group_photo(person[7], other[7])]
    solo, _, shared = album.add_photos(photos, metadata='{"caption": "Jane waves"}')
    assert (solo["status"], len(shared["faces"])) == ("erased", 1)
    assert shared["metadata"] == {"caption": "redacted waves"}
    assert get_pixels(api, shared["image_url"])[70:120, 60:100].max() == 0
    assert get_statuses(album, photos) == ["erased", "duplicate", "duplicate"]
    wait_for_job(api, album.post("/encodings", json={"recipe": "pixels"}))
    assert get_statuses(album, [person[8], other[8]]) == ["erased", "added"]

    assert_status(album.delete(f"/erasures/{erasure_id}/block"), 204)
    assert count_rows(api, schema.upload_blocks) == 0
    assert get_statuses(album, [person[3], person[8]]) == ["erased", "added"]


def test_a_block_refuses_the_persons_vectors(vector_collection):
    plan = plan_erasure(
        vector_collection, face_ids=vector_collection.face_ids[0], block_uploads=True
    )
    assert_status(post_erasure(vector_collection, plan_id=plan["plan_id"]))
    impostor_row = vector_collection.face_ids.index(
        max({*vector_collection.face_ids} - {*plan["face_ids"]})
    )
    file = make_npz(features=vector_collection.features[[impostor_row, 0]])
    assert assert_error_response(
        vector_collection.post("/vectors", files={"file": file}), 409, "blocked_person"
    )["rows"] == [1]
    assert len(vector_collection.add_vectors(vector_collection.features[[impostor_row]])) == 1


def test_a_lone_surname_is_removed_only_from_photos_of_the_person(album, person, other):
    def add_captioned_photo(photo):
        exif, buffer = Image.Exif(), io.BytesIO()
        exif[0x010E] = "Mrs Doe and John Doe"
        Image.open(io.BytesIO(photo)).save(buffer, "PNG", exif=exif)
        return album.add_photos([buffer.getvalue()])[0]["id"]

    def get_caption(image_id):
        return assert_status(album.get(f"/images/{image_id}"))["metadata"]["caption"]

    album.add_photos(person[3:5], label="Jane Doe")
    album.add_photos(other[3:4], label="John Doe")
    shared_id = add_captioned_photo(make_group_photo(person[7], other[7]))
    unrelated_id = add_captioned_photo(make_group_photo(other[6]))
    assert_status(post_erasure(album, person[:3], dry_run=False, block_uploads=True))
    blocked_id = add_captioned_photo(make_group_photo(other[7], person[7]))
    for image_id in (shared_id, blocked_id):
        assert get_caption(image_id) == "Mrs redacted and John Doe"
        assert b"Mrs redacted and John Doe" in album.get(f"/images/{image_id}/file").content
    assert get_caption(unrelated_id) == "Mrs Doe and John Doe"
