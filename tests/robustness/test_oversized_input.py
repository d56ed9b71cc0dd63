"""Huge inputs, and small ones that declare a huge size, are rejected in bounded memory and time."""

import gzip
import io
import json
import os
import resource
import struct
import tarfile
import zipfile
import zlib
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.format import write_array_header_1_0

from facesearch.settings import MIB
from harness.serving import (
    assert_error_response,
    assert_status,
    begin_request,
    make_npz,
    make_zip,
    wait_for_job,
)

MAX_MEMORY_GROWTH_MIB = 250
MAX_CPU_SECONDS = 10  # CPU time, unlike wall time, does not depend on the machine's load.
JSON_HEADERS = {"Content-Type": "application/json"}


def read_memory_mib(pid, field):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024


@contextmanager
def assert_bounded_resources(server):
    """Apply the bounds to the server's decoder processes too."""
    assert_error_response(
        server.client.post("/v1/detect", files={"file": b"text"}), 422, "not_an_image"
    )
    pids = server.list_pids()  # The request above has waited for the decoders to start.

    def get_cpu_seconds():
        records = [Path(f"/proc/{pid}/stat").read_text().split() for pid in pids]
        return sum(int(fields[13]) + int(fields[14]) for fields in records) / os.sysconf(
            "SC_CLK_TCK"
        )

    start_rss_mib = {pid: read_memory_mib(pid, "VmRSS") for pid in pids}
    start_cpu_seconds = get_cpu_seconds()
    with ExitStack() as stack:
        for pid in pids:
            # If a size check is broken, this fails the test before the machine runs out of memory.
            _, hard_limit = original_limits = resource.prlimit(pid, resource.RLIMIT_DATA)
            max_bytes = int(read_memory_mib(pid, "VmData") + 1500) * MIB
            resource.prlimit(pid, resource.RLIMIT_DATA, (max_bytes, hard_limit))
            stack.callback(resource.prlimit, pid, resource.RLIMIT_DATA, original_limits)
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets VmHWM.
        yield
    growth_mib = sum(read_memory_mib(pid, "VmHWM") - start_rss_mib[pid] for pid in pids)
    assert growth_mib < MAX_MEMORY_GROWTH_MIB
    assert get_cpu_seconds() - start_cpu_seconds < MAX_CPU_SECONDS


def make_gzip(head, block, repeats):
    """Concatenate gzip members, which avoids compressing gigabytes."""
    return gzip.compress(head) + gzip.compress(block) * repeats


def make_tar_header(name, size=0, kind=tarfile.REGTYPE):
    entry = tarfile.TarInfo(name)
    entry.size, entry.type = size, kind
    return entry.tobuf(tarfile.GNU_FORMAT)


def make_tar_with_huge_entry(kind):
    return make_gzip(make_tar_header("a.jpg", 4096 * MIB, kind), bytes(4 * MIB), 1024)


def make_tar_with_long_names():
    entry = tarfile.TarInfo("a" * 900_000)
    return make_gzip(b"", entry.tobuf(tarfile.GNU_FORMAT), 5000)


def make_zip_with_entry_count(count):
    single_entry_zip = make_zip({"a": b""})
    start, end = single_entry_zip.index(b"PK\x01\x02"), single_entry_zip.index(b"PK\x05\x06")
    central_directory = single_entry_zip[start:end] * count
    tail = struct.pack("<4s4H2LH", b"PK\x05\x06", 0, 0, 1, 1, len(central_directory), start, 0)
    return single_entry_zip[:start] + central_directory + tail


def make_zip_declaring_size(name, data, size, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        archive.writestr(name, data)
        archive.filelist[0].file_size = size
    return buffer.getvalue()


def make_npy_declaring_shape(shape, dtype="<f4"):
    buffer = io.BytesIO()
    write_array_header_1_0(buffer, {"descr": dtype, "fortran_order": False, "shape": shape})
    return buffer.getvalue() + bytes(512)


def make_png_declaring_side(side):
    def make_png_chunk(content):
        return (
            struct.pack(">L", len(content) - 4) + content + struct.pack(">L", zlib.crc32(content))
        )

    header = b"IHDR" + struct.pack(">LL5B", side, side, 8, 2, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(bytes(MIB))
    return (
        b"\x89PNG\r\n\x1a\n"
        + make_png_chunk(header)
        + make_png_chunk(pixels)
        + make_png_chunk(b"IEND")
    )


ARCHIVES = {
    "huge file": lambda: make_tar_with_huge_entry(tarfile.REGTYPE),
    "huge long name": lambda: make_tar_with_huge_entry(tarfile.GNUTYPE_LONGNAME),
    "huge pax header": lambda: make_tar_with_huge_entry(tarfile.XHDTYPE),
    "huge entry of unknown type": lambda: make_tar_with_huge_entry(b"Z"),
    "many long names": make_tar_with_long_names,
    "many directories": lambda: make_gzip(
        b"", make_tar_header("a", kind=tarfile.DIRTYPE) * 10_000, 1000
    ),
    "many zip entries": lambda: make_zip_with_entry_count(1_000_000),
    "huge zip entry": lambda: make_zip_declaring_size("a.jpg", b"a", 4000 * MIB),
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_archive_bomb_is_rejected(server, album, name):
    archive = ARCHIVES[name]()
    with assert_bounded_resources(server):
        response = album.post("/imports", files={"file": archive})
        if response.status_code == 202:
            assert (
                wait_for_job(server.client, response, "failed")["error"]["code"]
                == "archive_too_large"
            )
        else:
            assert_error_response(response, 413, "archive_too_large")


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_member_larger_than_declared_is_not_extracted(server, album, method):
    archive = make_zip_declaring_size("a.jpg", bytes(8 * MIB), 1000, method)
    result = wait_for_job(server.client, album.post("/imports", files={"file": archive}))["result"]
    (error,) = result["errors"]
    assert error["code"] == "bad_archive"
    assert ("Deflate" in error["detail"]) == (method == zipfile.ZIP_BZIP2)


@pytest.mark.parametrize(
    "photo", [make_png_declaring_side(60_000), b"P5 2000000 2000000 255\n" + bytes(99)]
)
def test_pixel_bomb_is_rejected_before_decoding(server, album, photo):
    with assert_bounded_resources(server):
        for path, field in (("/images", "files"), ("/search", "examples"), ("/identify", "file")):
            assert_error_response(album.post(path, files={field: photo}), 413, "too_many_pixels")


VECTORS = {
    "more rows than bytes": (lambda: make_npy_declaring_shape((10**12, 128)), 422),
    "rows that would fit in memory": (lambda: make_npy_declaring_shape((2 * 10**6, 128)), 422),
    "rows of no bytes": (lambda: make_npy_declaring_shape((10**12, 128), "<U0"), 422),
    "negative rows": (lambda: make_npy_declaring_shape((-1, 127)), 422),
    "a huge header": (lambda: b"\x93NUMPY\x02\x00\xff\xff\xff\x7f" + bytes(99), 422),
    "pickled": (lambda: make_npz(features=np.array([[{}] * 128], object)), 422),
    "false shape in a zip": (
        lambda: make_zip({"features.npy": make_npy_declaring_shape((10**12, 128))}),
        422,
    ),
    "huge features": (lambda: make_zip_declaring_size("features.npy", b"", 2000 * MIB), 413),
    "huge labels": (lambda: make_zip_declaring_size("labels.npy", b"", 2000 * MIB), 413),
    "many members": (lambda: make_zip_with_entry_count(1_000_000), 413),
}


@pytest.mark.parametrize("name", VECTORS)
def test_vector_file_with_false_header_is_rejected(server, album, name):
    make_file, status = VECTORS[name]
    with assert_bounded_resources(server):
        assert album.post("/vectors", files={"file": make_file()}).status_code == status
    assert assert_status(album.get())["face_count"] == 0


def repeat_with_commas(item, count):
    return ",".join([item] * count)


def make_json_with_field_count(count):
    return json.dumps(dict.fromkeys(range(count), 0))


DEEP_JSON = "[" * 200_000 + "]" * 200_000
JSON_BODIES = {
    "deep": DEEP_JSON,
    "deep filter": f'{{"classifier_id": 1, "filter": {{"a": {"[" * 400}{"]" * 400}}}}}',
    "deep filter as text": f'{{"classifier_id": 1, "filter": "{DEEP_JSON}"}}',
    "long number": f'{{"k": {"9" * 4_000_000}}}',
    "many values": f'{{"weights": [{repeat_with_commas("[]", 2_000_000)}]}}',
    "many bad values": f'{{"weights": [{repeat_with_commas("[]", 240_000)}]}}',
    "many names": make_json_with_field_count(240_000),
    "many unknown fields": make_json_with_field_count(29_000),
}


@pytest.mark.parametrize("name", JSON_BODIES)
def test_oversized_json_is_rejected(server, album, name):
    with assert_bounded_resources(server):
        for path, template in (("by-model", "{}"), ("batch", '{{"queries": [{}]}}')):
            response = album.post(
                f"/search/{path}", content=template.format(JSON_BODIES[name]), headers=JSON_HEADERS
            )
            assert response.is_client_error
            assert len(response.content) < 10_000


FORMS = {
    "deep metadata": ("/images", {"metadata": DEEP_JSON}),
    "many long fields": ("/images", {"label": ["a" * 1_000_000] * 60}),
    "many fields": ("/images", {"label": ["a"] * 20_000}),
    "many numbers": ("/search", {"face_ids": [repeat_with_commas("x", 400_000)] * 9}),
    "many bad numbers": ("/search/by-example", {"vector": repeat_with_commas("x", 240_000)}),
}


@pytest.mark.parametrize("name", FORMS)
def test_oversized_form_is_rejected(server, album, name):
    path, fields = FORMS[name]
    with assert_bounded_resources(server):
        assert album.post(path, data=fields, files={"files": b"a"}).is_client_error


def test_too_many_files_are_rejected(server, album):
    assert_error_response(album.post("/images", files=[("files", b"a")] * 1001), 400, "bad_request")


@pytest.mark.parametrize(("path", "limit_mib"), [("/images", 64), ("/search/by-model", 8)])
def test_chunked_body_is_rejected_at_size_limit(server, album, path, limit_mib):
    def encode_chunk(data):
        return b"%x\r\n%b\r\n" % (len(data), data)

    with assert_bounded_resources(server), begin_request(server, album.url + path) as connection:
        connection.sendall(
            encode_chunk(
                b'--b\r\nContent-Disposition: form-data; name="files"; filename="a"\r\n\r\n'
            )
        )
        for _ in range(limit_mib):
            connection.sendall(encode_chunk(bytes(MIB)))
        assert connection.recv(12) == b"HTTP/1.1 413"


@pytest.mark.parametrize(("options", "status"), [({"key": "unknown"}, 401), ({}, 413)])
def test_rejection_does_not_wait_for_body(server, album, options, status):
    with begin_request(server, f"{album.url}/images", length=10**12, **options) as connection:
        assert connection.recv(12) == b"HTTP/1.1 %d" % status
