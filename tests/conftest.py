import gc
from pathlib import Path

import numpy as np
import pytest

from facesearch.services.recognition.packs import PackRegistry
from facesearch.settings import Settings
from facesearch.trial.samples import list_sample_photos
from harness.postgres import run_cluster
from harness.serving import ADMIN_KEY, CollectionApi, open_api
from harness.synthetic import generate_faces


def pytest_collection_finish():
    gc.freeze()  # Otherwise each full collection traverses every imported module.


@pytest.fixture(scope="session", autouse=True)
def isolate_state_directory(tmp_path_factory):
    """Keep the journal and the registered servers of the tests out of the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def shared():
    directory = Path(__file__).parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("needs the benchmark data and test weights in ../shared")
    return directory


@pytest.fixture(scope="session")
def packs():
    return PackRegistry("trial", "CPUExecutionProvider")


@pytest.fixture(scope="session")
def photos_by_person():
    """Return the sample photos as 40 lists, one per person, of 10 paths each."""
    return list(list_sample_photos().values())


@pytest.fixture(scope="session")
def cluster():
    with run_cluster() as postgres_cluster:
        yield postgres_cluster


@pytest.fixture(params=["sqlite", "postgres"])
def backend(request):
    """Yield the URL of a new database, or None for SQLite in the data directory."""
    if request.param == "sqlite":
        yield None
    else:
        with request.getfixturevalue("cluster").create_database() as url:
            yield url


@pytest.fixture
def settings(tmp_path, backend):
    return Settings(
        data_dir=tmp_path / "data", pack="trial", api_key=ADMIN_KEY, database_url=backend
    )


@pytest.fixture
def api(settings, packs):
    with open_api(settings, packs) as client:
        yield client


@pytest.fixture
def album(api):
    """Return an empty photo collection."""
    return CollectionApi.create(api, "album")


@pytest.fixture
def vector_collection(api):
    """Return a vector collection of 100 people, labelled p0 to p99, with 12 faces each."""
    collection = CollectionApi.create(api, "crowd", dimension=128)
    collection.features, person_indices = generate_faces(100, 12)
    labels = np.array([f"p{person_index}" for person_index in person_indices])
    collection.face_ids = collection.add_vectors(collection.features, labels=labels)
    return collection
