"""Options shared by several commands, and loading of the settings that they override."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from facesearch.errors import InvalidInputError, SetupError

if TYPE_CHECKING:
    from facesearch.client.files import QueryPhoto
    from facesearch.settings import Settings

AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Boxes = Annotated[
    list[str] | None,
    typer.Option(
        "--box", metavar="X,Y,WIDTH,HEIGHT", help="The face to use; repeat once per photo."
    ),
]
CollectionName = Annotated[
    str, typer.Option("--collection", "-c", metavar="NAME", help="The collection's name.")
]
DataDir = Annotated[
    Path | None, typer.Option(help="The data directory. [env: FACESEARCH_DATA_DIR]")
]
ExpiresAt = Annotated[
    datetime | None,
    typer.Option(
        parser=datetime.fromisoformat,
        metavar="TIME",
        help="Expiration time, such as 2099-06-01T00:00Z.",
    ),
]
IsConfirmed = Annotated[bool, typer.Option("--yes", "-y", help="Delete without confirmation.")]
KeepOriginals = Annotated[
    bool | None,
    typer.Option(
        "--keep-originals/--no-keep-originals",
        help="Whether a new collection stores the files. [default: it does]",
    ),
]
KeepPreviews = Annotated[
    bool | None,
    typer.Option(
        "--keep-previews/--no-keep-previews",
        help="Whether a new collection stores a small copy of each photo. [default: it does not]",
    ),
]
PackName = Annotated[
    str | None, typer.Option(help="opencv, trial or a pack directory. [env: FACESEARCH_PACK]")
]
Url = Annotated[str | None, typer.Option(help="The server's URL. [env: FACESEARCH_URL]")]


def attach_boxes(photos: list[Path], boxes: list[str] | None) -> "list[QueryPhoto]":
    """Pair each photo with its --box value, if any were given."""
    from facesearch.client import FaceIn

    if boxes and len(boxes) != len(photos):
        detail = (
            f"Got {len(boxes)} --box values for {len(photos)} photos. Pass one per photo, or none."
        )
        raise InvalidInputError("wrong_count", detail)
    return list(map(FaceIn, photos, boxes) if boxes else photos)


def load_settings(**options: object) -> "Settings":
    """Load the settings from the environment. Non-empty `options` take precedence."""
    from facesearch.settings import Settings

    return Settings.model_validate({name: value for name, value in options.items() if value})


def load_database_settings(data_dir: Path | None, allow_new_database: bool = False) -> "Settings":
    """Load the settings for a command that opens the server's database directly.

    Without an explicit data directory, use that of the running local server. Raise SetupError if
    no database exists, unless `allow_new_database` is set and the directory is explicit.
    """
    from facesearch.local_server import apply_registered_data_dir

    settings = load_settings(data_dir=data_dir)
    is_data_dir_explicit = "data_dir" in settings.model_fields_set
    if not is_data_dir_explicit:
        settings = apply_registered_data_dir(settings)
    database_exists = settings.database_url or (settings.data_dir / "facesearch.db").exists()
    if not database_exists and not (is_data_dir_explicit and allow_new_database):
        detail = (
            f"{settings.data_dir} contains no database. Pass the server's --data-dir, "
            "or set its FACESEARCH_DATABASE_URL."
        )
        raise SetupError("no_database", detail)
    return settings
