"""The service's settings. Each field is read from the environment variable FACESEARCH_<NAME>."""

from pathlib import Path
from typing import Annotated, Literal

from platformdirs import user_data_path, user_state_path
from pydantic import BeforeValidator, Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

MIB = 1 << 20


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FACESEARCH_", env_ignore_empty=True)

    data_dir: Path = Field(default_factory=lambda: user_data_path("facesearch"))
    # Not in `data_dir`, which a restore replaces.
    journal_dir: Path = Field(default_factory=lambda: user_state_path("facesearch") / "journal")
    pack: str = "opencv"
    api_key: SecretStr | None = None
    url: str = "http://127.0.0.1:8000"
    database_url: SecretStr | None = None
    storage_url: str | None = None
    milvus_uri: str | None = None
    milvus_token: SecretStr = SecretStr("")
    execution_provider: str = "CPUExecutionProvider"
    landmark_model: Path | None = None
    cors_origins: str = ""
    link_seconds: Annotated[int, Field(ge=1)] = 3600
    find_per_minute: Annotated[int, Field(ge=1)] = 60
    max_upload_bytes: Annotated[int, Field(ge=1)] = 1024 * MIB
    max_archive_bytes: Annotated[int, Field(ge=1)] = 64 * 1024 * MIB
    workers: Annotated[int, Field(ge=1, le=256)] | None = None
    photo_timeout_seconds: Annotated[int, Field(ge=1, le=86_400)] = 120
    job_threads: Annotated[int, Field(ge=0)] = 2
    metrics_key: SecretStr | None = None
    log_level: Annotated[Literal["info", "warning", "error"], BeforeValidator(str.lower)] = "info"

    @property
    def key_file(self) -> Path:
        return self.data_dir / "api-key"

    @property
    def snapshot_dir(self) -> Path:
        return self.data_dir / "indexes"

    @property
    def feature_dir(self) -> Path:
        return self.data_dir / "features"

    @property
    def run_dir(self) -> Path:
        """Lock files and metrics of the running server. Each start empties it."""
        return self.data_dir / "run"

    @property
    def database(self) -> str:
        """The database URL: `database_url`, or SQLite in `data_dir`."""
        if self.database_url:
            return self.database_url.get_secret_value()
        return f"sqlite:///{self.data_dir / 'facesearch.db'}"

    @property
    def storage(self) -> str:
        """The blob storage URL: `storage_url`, or a directory in `data_dir`."""
        return self.storage_url or (self.data_dir / "blobs").absolute().as_uri()
