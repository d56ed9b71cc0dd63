"""Which face gets a label, or a name from a photo's metadata."""

import io
import json

import pytest
from PIL import Image

from harness.exiftool import (
    format_microsoft_regions,
    format_mwg_regions,
    to_stored_area,
    to_stored_image,
    write_tags,
)
from harness.serving import (
    assert_error_response,
    assert_status,
    make_group_photo,
    make_zip,
    wait_for_job,
)

PAIR_SIZE = (320, 180)
LEFT, RIGHT = (34, 34, 126, 146), (194, 34, 286, 146)
sqlite_only = pytest.mark.parametrize("backend", [None], ids=["sqlite"])


@pytest.fixture
def ann(photos_by_person):
    return photos_by_person[1]


@pytest.fixture
def bob(photos_by_person):
    return photos_by_person[4]


def make_uneven_photo(large_photo, small_photo):
    """Return a PNG whose left face is twice the size of its right one."""
    canvas = Image.new("RGB", (440, 300), "grey")
    canvas.paste(Image.open(large_photo).resize((184, 224)), (40, 38))
    canvas.paste(Image.open(small_photo), (300, 90))
    buffer = io.BytesIO()
    canvas.save(buffer, "PNG")
    return buffer.getvalue()


def list_labels(image):
    """Return the labels from left to right."""
    return [face["label"] for face in sorted(image["faces"], key=lambda face: face["box"]["x"])]


def fetch_labels(album, image):
    return list_labels(assert_status(album.get(f"/images/{image['id']}")))


def make_sidecar(path, *tags):
    write_tags({path: tags})
    return path.read_bytes()


def format_pair_regions(**rectangles):
    areas = {name: to_stored_area(box, PAIR_SIZE, 1) for name, box in rectangles.items()}
    return format_mwg_regions(areas, PAIR_SIZE)


def upload_with_sidecar(album, photo, sidecar, **fields):
    files = [("files", ("a.png", photo)), ("sidecars", ("a.xmp", sidecar))]
    return assert_status(album.post("/images", files=files, data=fields))["images"][0]


def make_takeout(*names, **fields):
    people = [{"name": name} for name in names]
    return json.dumps({"photoTakenTime": {"timestamp": "1560594600"}, "people": people, **fields})


@sqlite_only
def test_a_label_goes_to_the_face_that_matches(album, ann, bob, photos_by_person):
    album.add_photos(ann[:2], label="Ann")
    photos = [make_uneven_photo(bob[0], ann[2]), make_uneven_photo(bob[1], photos_by_person[7][0])]
    present, absent = album.add_photos(photos, label="ann")
    assert (list_labels(present), present["not_applied"]) == ([None, "Ann"], [])
    assert (list_labels(absent), absent["not_applied"]) == ([None, None], ["label"])


def test_labels_are_revised_when_the_person_becomes_known(album, ann, bob):
    (even,) = album.add_photos([make_group_photo(bob[0], ann[3])], label="Ann")
    assert (list_labels(even), even["not_applied"]) == ([None, None], ["label"])
    (uneven,) = album.add_photos([make_uneven_photo(bob[1], ann[2])], label="Ann")
    assert (list_labels(uneven), uneven["not_applied"]) == (["Ann", None], [])

    album.add_photos(ann[:2], label="Ann")

    assert fetch_labels(album, even) == fetch_labels(album, uneven) == [None, "Ann"]


@sqlite_only
@pytest.mark.parametrize("expected", [["Ann", None], ["Bob", "Ann"]])
def test_a_label_that_a_user_has_set_is_not_revised(album, ann, bob, expected):
    (image,) = album.add_photos([make_uneven_photo(bob[1], ann[2])], label="Ann")
    assert_status(album.patch(f"/faces/{image['faces'][0]['id']}", json={"label": expected[0]}))
    album.add_photos(ann[:2], label="Ann")
    assert fetch_labels(album, image) == expected


@sqlite_only
def test_the_face_that_recurs_in_group_photos_gets_the_label(album, ann, bob, photos_by_person):
    photos = [make_uneven_photo(bob[0], ann[0]), make_uneven_photo(ann[1], photos_by_person[7][0])]
    first, second = (album.add_photos([photo], label="Ann")[0] for photo in photos)
    assert (fetch_labels(album, first), list_labels(second)) == ([None, "Ann"], ["Ann", None])


def patch_label(album, image, label):
    reply = assert_status(album.patch(f"/images/{image['id']}", json={"label": label}))
    return list_labels(reply), reply["not_applied"]


@sqlite_only
def test_patch_labels_the_face_that_matches_a_known_person(album, ann, bob, photos_by_person):
    album.add_photos(ann[:3], label="Ann")
    photos = [make_uneven_photo(bob[0], other) for other in (ann[3], photos_by_person[7][0])]
    with_ann, without_ann = album.add_photos(photos)
    assert_status(album.patch(f"/faces/{with_ann['faces'][1]['id']}", json={"label": "Wrong"}))
    assert patch_label(album, with_ann, "ann") == ([None, "Ann"], [])
    assert patch_label(album, without_ann, "Ann") == ([None, None], ["label"])
    (single,) = album.add_photos(bob[1:2])
    assert patch_label(album, single, "Ann") == (["Ann"], [])


@sqlite_only
def test_patch_labels_only_a_clear_main_face_for_an_unknown_person(album, ann, bob):
    photos = [make_uneven_photo(bob[0], ann[0]), make_group_photo(bob[1], ann[1])]
    uneven, even = album.add_photos(photos)
    assert patch_label(album, even, "Bob") == ([None, None], ["label"])
    for label in ("Bbo", "Bob", None):
        assert patch_label(album, uneven, label) == ([label, None], [])


@sqlite_only
def test_an_import_reports_the_final_outcome(album, ann, bob, photos_by_person, monkeypatch):
    monkeypatch.setattr("facesearch.services.photos.imports._MAX_BATCH_FILES", 1)
    files = {
        "Ann/1.png": make_group_photo(bob[0], ann[3]),
        "Ann/2.png": make_uneven_photo(bob[1], photos_by_person[7][0]),
        "Ann/3.pgm": ann[0].read_bytes(),
        "Ann/3.pgm.supplemental-metadata.json": make_takeout(description="Launch"),
    }
    form = {"files": {"file": ("a.zip", make_zip(files))}, "data": {"labels_from_folders": True}}
    result = wait_for_job(album.client, album.post("/imports", **form))["result"]
    present, absent, portrait = assert_status(album.get("/images"))["images"]
    assert (list_labels(present), list_labels(absent)) == ([None, "Ann"], [None, None])
    assert result["not_applied"] == [{"image_id": absent["id"], "fields": ["label"]}]
    assert (result["added"], result["rejected"]) == (3, 0)
    assert (portrait["taken_at"][:10], portrait["metadata"]) == (
        "2019-06-15",
        {"caption": "Launch"},
    )


@sqlite_only
def test_regions_label_their_faces_under_every_orientation(album, ann, bob, tmp_path):
    upright, tags = Image.open(io.BytesIO(make_group_photo(ann[0], bob[0]))), {}
    for orientation in range(1, 9):
        stored, path = to_stored_image(upright, orientation), tmp_path / f"{orientation}.jpg"
        stored.save(path)
        areas = {
            name: to_stored_area(rectangle, PAIR_SIZE, orientation)
            for name, rectangle in (("Bob", RIGHT), ("Ann", LEFT))
        }
        regions = format_mwg_regions(areas, stored.size)
        regions = format_microsoft_regions(areas) if orientation % 3 == 0 else regions
        tags[path] = [f"EXIF:Orientation={orientation}", regions]
    write_tags(tags)
    images = album.add_photos(list(tags))
    assert [list_labels(image) for image in images] == [["Ann", "Bob"]] * 8
    assert [image["orientation"] for image in images] == list(range(1, 9))


@sqlite_only
def test_names_without_a_position_need_one_free_face_or_a_match(album, ann, bob):
    portrait = upload_with_sidecar(album, ann[0].read_bytes(), make_takeout("Ann"))
    assert list_labels(portrait) == ["Ann"]
    two_names = upload_with_sidecar(album, bob[0].read_bytes(), make_takeout("Bob", "Cy"))
    assert (list_labels(two_names), two_names["not_applied"]) == ([None], ["names"])
    pair = upload_with_sidecar(album, make_group_photo(bob[1], ann[1]), make_takeout("Ann"))
    assert list_labels(pair) == [None, "Ann"]


@sqlite_only
def test_a_second_upload_adds_only_what_the_photo_lacks(album, ann, bob, tmp_path):
    photo = make_group_photo(ann[0], bob[0])
    (image,) = album.add_photos([photo], metadata='{"caption": "Mine"}')
    left_face = min(image["faces"], key=lambda face: face["box"]["x"])
    assert_status(album.patch(f"/faces/{left_face['id']}", json={"label": "Anne"}))
    sidecar = make_sidecar(
        tmp_path / "a.xmp",
        format_pair_regions(Ann=LEFT, Bob=RIGHT, Cy=(0, 0, 20, 20)),
        *("Description=Theirs", "Subject=gala", "XMP-photoshop:DateCreated=1989:07:04"),
    )
    image = upload_with_sidecar(album, photo, sidecar)
    assert (image["status"], image["not_applied"]) == ("duplicate", ["names"])
    assert (list_labels(image), image["taken_at"]) == (["Anne", "Bob"], "1989-07-04")
    assert image["metadata"] == {"caption": "Mine", "keywords": ["gala"]}


@sqlite_only
def test_invalid_sidecars_are_reported(album, ann):
    image = upload_with_sidecar(album, ann[0].read_bytes(), b"<x:xmpmeta")
    assert (image["status"], image["not_applied"]) == ("added", ["sidecar"])
    files = [("files", ("a.pgm", ann[0].read_bytes())), ("sidecars", ("b.xmp", b"<a/>"))]
    assert_error_response(album.post("/images", files=files), 422, "unmatched_sidecar")
    response = album.post("/images", files=files, data={"sidecar_index": 1})
    assert_error_response(response, 422, "wrong_count")


@pytest.mark.parametrize(
    ("backend", "block_uploads"), [("postgres", False), ("sqlite", True)], indirect=["backend"]
)
def test_an_erased_name_does_not_return(album, ann, bob, photos_by_person, tmp_path, block_uploads):
    text_tags = ("Description=Ann Lee's talk", "Subject=Ann Lee", "Subject=gala")
    regions = format_pair_regions(**{"Ann Lee": LEFT, "Bob": RIGHT})
    sidecar = make_sidecar(tmp_path / "a.xmp", regions, *text_tags)
    shared = upload_with_sidecar(album, make_group_photo(ann[0], bob[0]), sidecar)
    mention = make_takeout(description="Waiting for Ann Lee")
    other = upload_with_sidecar(album, photos_by_person[7][0].read_bytes(), mention)
    (face_id,) = (face["id"] for face in shared["faces"] if face["label"] == "Ann Lee")
    form = {"face_ids": face_id, "dry_run": False, "block_uploads": block_uploads}
    assert_status(album.post("/erasures", data=form))

    later = upload_with_sidecar(album, make_group_photo(ann[1], bob[1]), sidecar)
    named = upload_with_sidecar(album, photos_by_person[8][0].read_bytes(), make_takeout("ann lee"))
    captioned = upload_with_sidecar(album, photos_by_person[9][0].read_bytes(), mention)

    assert "ann lee" not in album.get("/images").text.lower()
    assert later["metadata"] == {"caption": "redacted's talk", "keywords": ["gala"]}
    assert (list_labels(later)[-1], list_labels(named)) == ("Bob", [None])
    other_metadata = assert_status(album.get(f"/images/{other['id']}"))["metadata"]
    assert other_metadata == captioned["metadata"] == {"caption": "Waiting for redacted"}
    people = assert_status(album.get("/classifiers"))["classifiers"]
    assert [person["name"] for person in people] == ["Bob"]
