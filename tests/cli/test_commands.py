"""Tests `collections`, `people`, `identify`, and `search` by name or with `--output`."""

import json
from importlib.metadata import version

import pytest

from facesearch.client import Photo
from harness.serving import make_group_photo


def get_output(result):
    assert result.exit_code == 0, (result.stderr, result.exception)
    return result.stdout


@pytest.fixture
def people(client, album, photos_by_person):
    """Fill `album` with photos of `first` and `second`, and return all photos of both."""
    first, second = photos_by_person[4], photos_by_person[5]
    client.create_collection("album")
    album.images.add(first[:3], label="first")
    album.images.add(second[:2], label="second")
    return first, second


def test_version_option_prints_the_package_version(invoke_cli):
    assert get_output(invoke_cli("--version")) == f"facesearch {version('facesearch')}\n"


def test_collection_is_created_listed_and_deleted_after_confirmation(invoke_cli, client):
    options = ("--retention-days", "30", "--expires-at", "2099-06-01T02:00+02:00")
    get_output(invoke_cli("collections", "create", "gala", *options, "--no-keep-originals"))
    row = get_output(invoke_cli("collections", "list")).splitlines()[1]
    assert row.split() == ["gala", "0", "0", "-", "30", "days", "2099-06-01T00:00Z"]
    assert invoke_cli("collections", "delete", "gala").exception.code == "not_confirmed"
    (info,) = json.loads(get_output(invoke_cli("collections", "list", "--json")))["collections"]
    assert (info["name"], info["keep_originals"]) == ("gala", False)
    get_output(invoke_cli("collections", "delete", "gala", input="y\n"))
    assert list(client.collections()) == []


def test_people_are_renamed_merged_and_listed(invoke_cli, album, people):
    def run_people(*arguments):
        return invoke_cli("people", *arguments, "-c", "album")

    assert "Did you mean 'first'?" in run_people("rename", "frist", "x").exception.detail
    assert "people merge" in run_people("rename", "first", "second").exception.detail
    get_output(run_people("rename", "FIRST", "host"))
    rows = [line.split()[1:] for line in get_output(run_people("list")).splitlines()[1:]]
    assert rows == [["3", "host"], ["2", "second"]]
    assert "same person" in run_people("merge", "host", "HOST").exception.detail
    get_output(run_people("merge", "second", "host"))
    (person,) = json.loads(get_output(run_people("list", "--json")))["classifiers"]
    assert (person["name"], person["photo_count"]) == ("host", 5)


def test_erase_shows_the_plan_and_executes_it_only_after_confirmation(invoke_cli, album, people):
    first, second = people
    album.images.add(Photo(make_group_photo(first[7], second[7]), filename="pair.png"))
    command = ("people", "erase", "first", "-c", "album")
    refused = invoke_cli(*command, input="n\n")
    assert refused.exception.code == "not_confirmed"
    assert "People to delete:\n  first\n" in refused.stdout
    (pair_row,) = [line for line in refused.stdout.splitlines() if line.startswith("redacted")]
    assert pair_row.endswith("pair.png")
    assert json.loads(get_output(invoke_cli(*command, "--dry-run", "--json")))["dry_run"]
    assert album.info().face_count == 7
    get_output(invoke_cli(*command, "--exclude-face", pair_row.split()[1], input="y\n"))
    assert (album.info().image_count, album.info().face_count) == (3, 4)
    get_output(invoke_cli("people", "erase", "--photo", second[0], "-c", "album", "--yes"))
    assert album.info().face_count == 1


def test_identify_continues_after_an_unusable_photo(invoke_cli, people, tmp_path):
    (tmp_path / "text.jpg").write_text("text")
    photos = (tmp_path / "text.jpg", people[0][4], people[1][3])
    result = invoke_cli("identify", *photos, "-c", "album")
    assert [line.split()[0] for line in result.stdout.splitlines()] == ["name", "first", "second"]
    assert result.exit_code == 1 and "text.jpg: The file is not an image" in result.stderr
    reply = json.loads(get_output(invoke_cli("identify", photos[1], "-c", "album", "--json")))
    assert reply["photos"][0]["faces"][0]["candidates"][0]["name"] == "first"


def test_search_output_neither_escapes_nor_overwrites(invoke_cli, album, people, tmp_path):
    first, _ = people
    names = ["../../a.pgm", "b/a.pgm", "..\\link.pgm", "run.sh"]
    uploads = [Photo(photo, filename=name) for photo, name in zip(first[3:], names, strict=False)]
    album.images.add(uploads, label="first")
    output_directory = tmp_path / "one" / "two"
    output_directory.mkdir(parents=True)
    (output_directory / "a.pgm").write_bytes(b"existing")
    (output_directory / "link.pgm").symlink_to(tmp_path / "target")
    for _ in range(2):
        get_output(invoke_cli("search", "--person", "first", "-c", "album", "-o", output_directory))
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert {path.parent for path in files} == {output_directory}
    assert sorted(files.values()) == sorted([b"existing", *(p.read_bytes() for p in first[:7])])
    assert not (output_directory / "run.sh").exists()
    assert invoke_cli("search", "-c", "album").exception.code == "conflicting_options"
