"""The field types that requests share, and their parsing from form text."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

from fastapi import File, Path, UploadFile
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    FailFast,
    Field,
    FiniteFloat,
    TypeAdapter,
)
from pydantic_core import from_json

from facesearch.errors import InvalidInputError
from facesearch.formats.attributes import sanitize_filename
from facesearch.formats.upload import Upload
from facesearch.vision.face import Box

Value = TypeVar("Value")

MAX_ID = 2**63 - 1
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"


class RequestBody(BaseModel):
    # An unknown field is an error, so that a misspelled option does not fall back to its default.
    model_config = ConfigDict(extra="forbid")


def parse_json_text(value: Any) -> Any:
    """Parse `value` as JSON if it is a string, as a form field always is."""
    return from_json(value) if isinstance(value, str) else value


def convert_blank_to_none(value: Any) -> Any:
    return None if value == "" else value


def _remove_blanks(values: Any) -> Any:
    """Remove the empty strings that browsers send for fields that were left empty."""
    return [value for value in values if value != ""] if isinstance(values, list) else values


def _split_numbers(values: Any) -> Any:
    """Split form values such as `1,2,3` and `[1, 2, 3]` into one string per number."""
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        return values
    numbers = [number.strip() for value in values for number in value.strip("[] ").split(",")]
    return _remove_blanks(numbers)


_Coordinate = Annotated[FiniteFloat, Field(ge=-1e6, le=1e6)]
_BOX_ADAPTER = TypeAdapter(tuple[_Coordinate, _Coordinate, _Coordinate, _Coordinate])


def _parse_box(text: str) -> Box | None:
    """Parse `x,y,width,height` or a JSON object. Return None for an empty value."""
    if text in ("", "null"):
        return None
    try:
        if text.lstrip().startswith("{"):
            members = from_json(text)
            numbers = [members[name] for name in ("x", "y", "width", "height")]
        else:
            numbers = _split_numbers([text])
        box = Box(*map(round, _BOX_ADAPTER.validate_python(numbers)))
    except (ValueError, KeyError):
        box = None
    if box is None or box.width <= 0 or box.height <= 0:
        detail = (
            "`box` must be `x,y,width,height` or a JSON object with those keys, in pixels, with a "
            f"positive width and height; received {text[:60]!r}."
        )
        raise InvalidInputError("bad_box", detail)
    return box


Multipart = File()
Id = Annotated[int, Field(ge=1, le=MAX_ID)]
PathId = Annotated[int, Path(ge=0, le=MAX_ID)]
CollectionName = Annotated[str, Field(pattern=NAME_PATTERN, examples=["archive"])]
Files = Annotated[list[UploadFile], BeforeValidator(_remove_blanks)]
IdList = Annotated[list[Id], FailFast(), BeforeValidator(_split_numbers)]
IndexList = Annotated[list[int], FailFast(), BeforeValidator(_split_numbers)]
Numbers = Annotated[list[float], FailFast(), BeforeValidator(_split_numbers)]
Boxes = Annotated[
    list[str],
    Field(
        description="Selects a face: `x,y,width,height`, or a JSON object with those keys. "
        "Send one per file, in order, and leave it empty for a file that needs none.",
    ),
]


def to_upload(file: UploadFile, box: Box | None = None) -> Upload:
    def read_bytes() -> bytes:
        file.file.seek(0)
        return file.file.read()

    filename = (file.filename or "").replace("%22", '"')  # Browsers escape quotes this way.
    return Upload(sanitize_filename(filename), file.size or 0, read_bytes, box)


def to_uploads(files: Sequence[UploadFile], boxes: Sequence[str]) -> list[Upload]:
    """Pair each of `files` with its box. `boxes` has one value per file, or none."""
    if not any(boxes):
        boxes = [""] * len(files)
    if len(boxes) != len(files):
        detail = f"`box` has {len(boxes)} values for {len(files)} files. Send one each, or none."
        raise InvalidInputError("wrong_count", detail)
    return [to_upload(file, _parse_box(box)) for file, box in zip(files, boxes, strict=True)]


def broadcast_to_files(name: str, values: Sequence[Value], file_count: int) -> list[Value | None]:
    """Return one value per file, from a field sent once, once per file, or not at all."""
    if len(values) == file_count:
        return list(values)
    if len(values) > 1:
        detail = (
            f"`{name}` has {len(values)} values for {file_count} files. "
            "Send one for all the files, or one per file."
        )
        raise InvalidInputError("wrong_count", detail)
    return [values[0] if values else None] * file_count
