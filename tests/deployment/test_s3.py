import pytest

from facesearch.errors import NotFoundError, SetupError, UnavailableError
from facesearch.store.blobs.base import generate_blob_key
from facesearch.store.blobs.factory import open_blob_store


@pytest.fixture(params=["directory_url", "s3_url"])
def blobs(request):
    return open_blob_store(request.getfixturevalue(request.param))


def test_blob_store_puts_gets_lists_and_deletes(blobs):
    expected = {
        generate_blob_key(1): bytes([size % 251]) * size for size in (0, 1, 5000, 9_000_000)
    }
    blobs.put(expected)
    assert {key: blobs.get(key) for key in expected} == expected
    assert sorted(blobs.list()) == sorted(expected)

    deleted_key, *remaining_keys = expected
    blobs.delete([deleted_key, generate_blob_key(1)])
    blobs.delete([])
    assert sorted(blobs.list()) == sorted(remaining_keys)
    with pytest.raises(NotFoundError, match="missing"):
        blobs.get(deleted_key)


def test_s3_lists_and_deletes_multiple_pages_within_its_prefix(s3_url):
    blobs, other_store = open_blob_store(s3_url), open_blob_store(f"{s3_url}-more/")
    other_store.put({generate_blob_key(1): b"unrelated"})
    keys = [generate_blob_key(1) for _ in range(1010)]
    blobs.put(dict.fromkeys(keys, b""))
    assert sorted(blobs.list()) == sorted(keys)
    blobs.delete(keys)
    assert (len(list(blobs.list())), len(list(other_store.list()))) == (0, 1)


def test_missing_bucket_is_reported_as_an_outage(s3_url):
    with pytest.raises(UnavailableError, match="bucket does not exist"):
        open_blob_store("s3://another").get(generate_blob_key(1))


def test_s3_rejects_a_wrong_secret_key(s3_url, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(UnavailableError, match="rejected the credentials"):
        open_blob_store(s3_url).put({generate_blob_key(1): b"photo"})


@pytest.mark.parametrize(
    "url", ["/srv/blobs", "file://srv/blobs", "s3://", "s3://id:secret@bucket"]
)
def test_invalid_storage_url_is_rejected(url):
    with pytest.raises(SetupError, match="FACESEARCH_STORAGE_URL"):
        open_blob_store(url)
