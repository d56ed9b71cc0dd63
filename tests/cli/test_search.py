import json
import re

import pytest

from harness.commands import assert_success, get_error_line
from harness.serving import CollectionApi, assert_status, make_file_parts, make_group_photo


@pytest.fixture
def populated_album(server, album, photos_by_person):
    collection = CollectionApi.create(server.client, "album")
    collection.add_photos(photos_by_person[0][:4], label="[bold]one\x1b[0m")
    collection.add_photos(photos_by_person[1][:4], label="other")
    return collection


def strip_timings_and_signatures(results):
    text = json.dumps(results | {"timings_ms": list(results["timings_ms"])})
    return re.sub(r'&expires=[^"]*', "", text)


def test_json_output_equals_api_response(run_cli, populated_album, photos_by_person):
    photos = photos_by_person[0][7:]
    printed_reply = json.loads(
        assert_success(run_cli("search", *photos, "--collection", "album", "--json"))
    )
    reply = assert_status(
        populated_album.post("/search", files=make_file_parts("examples", photos))
    )
    assert len(printed_reply["results"]) == 4
    for query_face, photo in zip(reply["query_faces"], photos, strict=True):
        query_face["filename"] = photo.name  # The command sends no directory.
    assert strip_timings_and_signatures(printed_reply) == strip_timings_and_signatures(reply)


def test_table_escapes_control_characters_in_labels(run_cli, populated_album, photos_by_person):
    heading, *rows = assert_success(
        run_cli("search", *photos_by_person[0][7:], "-c", "album")
    ).splitlines()
    assert heading.split() == ["score", "match", "face", "label", "file"]
    assert [row.split()[3] for row in rows] == [r"[bold]one\x1b[0m"] * 4


def test_unenrolled_person_has_nearest_faces_but_no_match(
    run_cli, populated_album, photos_by_person
):
    search = ("search", *photos_by_person[7][:3], "-c", "album")
    assert assert_success(run_cli(*search)).startswith("No match.")
    rows = assert_success(run_cli(*search, "--nearest", "-k", 2)).splitlines()[1:]
    assert [row.split()[1] for row in rows] == ["no", "no"]


def test_multiple_faces_error_lists_valid_box_options(
    run_cli, populated_album, photos_by_person, tmp_path
):
    group_photo = tmp_path / "group_photo.png"
    group_photo.write_bytes(make_group_photo(photos_by_person[0][8], photos_by_person[1][8]))
    boxes = re.findall(
        r"--box (\S+)", get_error_line(run_cli("search", group_photo, "-c", "album"))
    )
    right_box = max(boxes, key=lambda box: int(box.split(",")[0]))
    rows = assert_success(
        run_cli("search", group_photo, "-c", "album", "--box", right_box)
    ).splitlines()[1:]
    assert {row.split()[3] for row in rows} == {"other"}
