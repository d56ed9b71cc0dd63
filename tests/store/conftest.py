import pytest

from facesearch.settings import Settings
from harness.serving import ADMIN_KEY


@pytest.fixture(params=["sqlite", "postgres"])
def empty_settings(request, tmp_path):
    """Yield settings whose database has no tables, unlike the already migrated `settings`."""
    values = {"data_dir": tmp_path / "empty", "pack": "trial", "api_key": ADMIN_KEY}
    if request.param == "sqlite":
        yield Settings(**values)
    else:
        with request.getfixturevalue("cluster").create_database("template0") as url:
            yield Settings(**values, database_url=url)
