from unittest.mock import Mock

import pytest

from facesearch.errors import SetupError
from facesearch.store.repositories import faces
from harness.serving import (
    CollectionApi,
    find_inconsistencies,
    open_api,
    wait_until,
)
from scripts.soak.crashes import run_crash_test


def test_acknowledged_writes_survive_process_kills(tmp_path):
    acknowledged = run_crash_test(tmp_path, kills=4, seed=1)
    assert acknowledged["vector uploads"] > 0


def test_uncommitted_blobs_are_deleted_after_restart(
    settings, packs, photos_by_person, monkeypatch
):
    with open_api(settings, packs) as api, monkeypatch.context() as patch:
        album = CollectionApi.create(api)
        album.add_photos(photos_by_person[0][:1])
        committed_keys = sorted(api.container.blobs.list())
        # A crash before the commit: the transaction fails, and no cleanup runs.
        patch.setattr(api.container.blobs, "delete", Mock())
        patch.setattr(faces, "insert_faces", Mock(side_effect=RuntimeError("crash")))
        with pytest.raises(RuntimeError, match="crash"):
            album.add_photos(photos_by_person[0][1:3])
        assert len(list(api.container.blobs.list())) == 6
    assert not find_inconsistencies(settings)
    with open_api(settings, packs) as api:
        wait_until(lambda: sorted(api.container.blobs.list()) == committed_keys)


def test_server_with_wrong_database_deletes_no_blobs(settings, packs, photos_by_person):
    with open_api(settings, packs) as api:
        CollectionApi.create(api).add_photos(photos_by_person[0][:1])
    (settings.data_dir / "facesearch.db").unlink()
    with pytest.raises(SetupError, match="another database"), open_api(settings, packs):
        pass
    assert len(list(settings.data_dir.glob("blobs/*/*/*"))) == 2
