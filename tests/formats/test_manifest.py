"""Parsing a manifest CSV and matching its rows to files."""

import os
import unicodedata

import pytest

from facesearch.errors import InvalidInputError
from facesearch.formats.attributes import PhotoAttributes
from facesearch.formats.manifest import Manifest
from facesearch.formats.paths import is_hidden

CLEAN_CSV = 'file,label,taken_at,event\na/1.jpg,Zoë,2024-05-31,"launch, day 1"\n'
EXPECTED_ATTRIBUTES = PhotoAttributes(
    label="Zoë", taken_at="2024-05-31", metadata={"event": "launch, day 1"}
)


def make_manifest(text, **options):
    return Manifest(text.encode(), **options)


def parse_attributes(text, path, **options):
    manifest = make_manifest(text, **options)
    manifest.assign_rows([path])
    return manifest.get_attributes(path)


def get_error_detail(text):
    with pytest.raises(InvalidInputError) as exception_info:
        Manifest(text if isinstance(text, bytes) else text.encode())
    assert exception_info.value.code == "bad_csv"
    return exception_info.value.detail


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_CSV,
        "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
        CLEAN_CSV.replace("\n", "\r"),
        "Photos of the launch,,,\n,,,\n" + CLEAN_CSV + ",,,\n\n",
        "# Exported: 2024-06-01\n" + CLEAN_CSV,
        "sep=;\nFile Name;LABEL;Taken at;Event\nA\\1.JPG;Zoë;31.05.2024;launch, day 1\n",
        "event\tpath\tlabel\ttaken_at\t\nlaunch, day 1\t./a/1.jpg\t Zoë \t5/31/2024\t\n",
    ],
)
def test_csv_dialects_give_the_same_attributes(text):
    assert parse_attributes(text, "a/1.jpg") == EXPECTED_ATTRIBUTES


@pytest.mark.parametrize(
    ("cells", "expected_first_date"),
    [
        (["01/02/2024", "25/12/2023"], "2024-02-01"),
        (["01/02/2024", "12/25/2023"], "2024-01-02"),
        (["03/03/2024"], "2024-03-03"),
        (["6/13/2024 2:30 PM"], "2024-06-13T14:30:00"),
        (["2024:05:31 14:30:05"], "2024-05-31T14:30:05"),
        (["2024-05-31 9:05"], "2024-05-31T09:05:00"),
        (["2024/5/ 3"], "2024-05-03"),
        (["05.06.2024"], "2024-06-05"),
        (["5-Jun-1954"], "1954-06-05"),
        (['"June 5, 1954"'], "1954-06-05"),
        (["31 May 1954", ""], "1954-05-31"),
        (["2024-05-31T14:30:00+02:00"], "2024-05-31T14:30:00+02:00"),
    ],
)
def test_date_is_parsed_in_the_layout_of_its_column(cells, expected_first_date):
    rows = "".join(f"{index}.jpg,{cell}\n" for index, cell in enumerate(cells))
    assert parse_attributes(f"file,taken_at\n{rows}", "0.jpg").taken_at == expected_first_date


@pytest.mark.parametrize(
    ("text", "expected_detail"),
    [
        ("file,taken_at\n1.jpg,01/02/2024\n", "2024-01-02 or 2024-02-01"),
        ("file,taken_at\n1.jpg,01/02/2024\n2.jpg,13/02/2024\n3.jpg,02/13/2024\n", "01/02/2024"),
        ("file,taken_at\n1.jpg,31/05/54\n", "31/05/54"),
        # dateutil would swap the fields of these dates, or complete them from today's date.
        ("file,taken_at\n1.jpg,05.31.2024\n", "05.31.2024"),
        ("file,taken_at\n1.jpg,2024/31/05\n", "2024/31/05"),
        ("file,taken_at\n1.jpg,May 2024\n", "May 2024"),
        ("file,taken_at\n1.jpg,1 at 2024\n", "1 at 2024"),
        ("file,taken_at\n1.jpg,45443\n", "taken_at"),
        ("photo,label\n1.jpg,x\n", "named `file`"),
        ("file,label\n1.jpg,x\n1.jpg,y\n", "two different rows"),
        ("file,label\n,x\n", "no file"),
        ("file,label,Label\n1.jpg,x,y\n", "Two columns"),
        ("Title\nfile,label\n1.jpg,x,y\n", "Line 3"),
        ('file,label\n1.jpg,x\n2.jpg,"y\n', "After line 2"),
        ("file,label\n1.jpg,Zoë\n".encode("cp1252"), "Line 2 is not UTF-8"),
        ("", "empty"),
    ],
)
def test_invalid_or_ambiguous_csv_error_names_the_cause(text, expected_detail):
    assert expected_detail in get_error_detail(text)


def test_nfd_path_matches_nfc_row():
    path = unicodedata.normalize("NFD", "Zoë/é.jpg")
    attributes = parse_attributes("file,event\né.jpg,gala\n", path, labels_from_folders=True)
    assert attributes == PhotoAttributes(label="Zoë", metadata={"event": "gala"})


def test_row_label_overrides_directory_label_and_root_gives_no_label():
    manifest = make_manifest(CLEAN_CSV, labels_from_folders=True)
    paths = ["a/1.jpg", "x/a/2.jpg", "3.jpg"]
    manifest.assign_rows(paths)
    assert [manifest.get_attributes(path).label for path in paths] == ["Zoë", "a", None]


def test_non_utf8_directory_names_give_distinct_labels():
    manifest = Manifest(labels_from_folders=True)
    paths = [os.fsdecode(f"{name}/1.jpg".encode("cp1251")) for name in ("Да", "Юг")]
    assert [manifest.get_attributes(path).label for path in paths] == ["%C4%E0", "%DE%E3"]


def test_rows_matching_no_file_are_listed_as_unused():
    manifest = make_manifest(CLEAN_CSV + "b/2.jpg,,,\n")
    manifest.assign_rows(["a/1.jpg"])
    assert manifest.list_unused_rows() == ["b/2.jpg"]


def test_exact_path_match_takes_precedence_over_suffix_match():
    manifest = make_manifest(
        "file,label\n1.jpg,top\n/home/photos/b/2.jpg,absolute\nphotos/3.jpg,rooted\n"
    )
    paths = ["1.jpg", "a/1.jpg", "b/2.jpg", "3.jpg"]
    manifest.assign_rows(paths, "/home/photos")
    assert [manifest.get_attributes(path).label for path in paths] == [
        "top",
        None,
        "absolute",
        "rooted",
    ]
    assert manifest.list_unused_rows() == []


def test_row_matching_two_files_is_rejected():
    with pytest.raises(InvalidInputError, match=r"'a/1\.jpg' and 'b/1\.jpg'"):
        make_manifest("file,label\n1.jpg,x\n").assign_rows(["a/1.jpg", "b/1.jpg"])


def test_dot_files_and_resource_forks_are_hidden():
    paths = ["a/._1.jpg", "__MACOSX/a/1.jpg", ".thumbnails/1.jpg", "../a/1.jpg", "a.b/1.jpg"]
    assert list(map(is_hidden, paths)) == [True, True, True, False, False]
