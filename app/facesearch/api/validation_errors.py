"""Describes invalid request parameters: the name, the value received and what is allowed."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, get_args

from fastapi import Request
from more_itertools import map_reduce
from pydantic import BaseModel
from starlette.datastructures import UploadFile

from facesearch.api.middleware.authentication import parse_bearer_token
from facesearch.services.access.keys import SECRET_PATTERN

_Error = Mapping[str, Any]  # an item of pydantic's `ValidationError.errors()`

# These keep the response small whatever the request holds.
_MAX_ERRORS = 5
_MAX_VALUE_CHARACTERS = 60
_MAX_MESSAGE_CHARACTERS = 300

_FIELD_NAME_PATTERN = re.compile(r"[a-z0-9_]+")


def describe_validation_errors(request: Request, errors: Sequence[_Error]) -> str:
    """Return the `detail` for `errors`. It quotes no file content and no API key."""
    # Pydantic reports errors for every member of a union. The one with the fewest was meant.
    errors_by_member = map_reduce(errors, _find_union_member)
    errors = errors_by_member.pop(None, []) + min(errors_by_member.values(), key=len, default=[])
    sentences = [_describe_error(request, error) for error in errors[:_MAX_ERRORS]]
    if unknown := [error for error in errors[:_MAX_ERRORS] if error["type"] == "extra_forbidden"]:
        valid_names = _list_body_fields(request, unknown[0]["loc"][1:-1])
        sentences.append(f"The valid fields are {_join_names(valid_names)}.")
    return " ".join(sentences)


def describe_unknown_query_parameter(
    request: Request, name: str, valid_names: Collection[str]
) -> str:
    detail = f"Unknown query parameter `{_sanitize_text(request, name)}`."
    if name in _list_body_fields(request):
        detail += " It is a field of the request body, so send it there."
    if valid_names:
        return f"{detail} The valid query parameters are {_join_names(valid_names)}."
    return f"{detail} This route takes no query parameters."


def _describe_error(request: Request, error: _Error) -> str:
    member = _find_union_member(error)
    path = ".".join(str(part) for part in error["loc"][1:] if part != member)
    subject = f"`{_sanitize_text(request, path)}`" if path else "The request body"
    value = error.get("input")
    if error["type"] == "json_invalid":
        return f"The request body is not valid JSON: {error['ctx']['error']} at character {path}."
    if isinstance(value, bytes):
        return "The request body must be JSON, sent with `Content-Type: application/json`."
    if error["type"] == "extra_forbidden":
        return f"Unknown field {subject}."
    if error["type"] == "missing":
        return f"{subject} is required."
    message = error["msg"].removeprefix("Value error, ")
    if message.startswith("Expected UploadFile"):  # The value may be the file's content.
        return f"{subject} must be a file part with a filename, as curl sends for `-F name=@path`."
    message = _sanitize_text(request, message, _MAX_MESSAGE_CHARACTERS).rstrip(".")
    is_value_quoted = isinstance(value, str) and repr(value) in message
    if is_value_quoted or (isinstance(value, dict) and error["type"] == "value_error"):
        return f"{subject}: {message}."
    return f"{subject}: {message}; received {_describe_value(request, value)}."


def _describe_value(request: Request, value: Any) -> str:
    if isinstance(value, UploadFile):
        return "a file"
    if isinstance(value, list):
        return f"a list of length {len(value):,}"
    if isinstance(value, dict):
        return "an object"
    if isinstance(value, str):
        return repr(_sanitize_text(request, value))
    return _sanitize_text(request, json.dumps(value, default=str))


def _sanitize_text(request: Request, text: str, max_length: int = _MAX_VALUE_CHARACTERS) -> str:
    """Return `text` with API keys redacted, truncated to `max_length` characters."""
    text = SECRET_PATTERN.sub("[API key]", text)
    if token := parse_bearer_token(request):  # FACESEARCH_API_KEY has no fixed format.
        text = text.replace(token, "[API key]")
    return text if len(text) <= max_length else f"{text[:max_length]}..."


def _find_union_member(error: _Error) -> str | None:
    """Return the part of the error's location that names a union's member, not a field."""
    parts = error["loc"][2:-1] if error["type"] == "extra_forbidden" else error["loc"][2:]
    return next((part for part in parts if not _FIELD_NAME_PATTERN.fullmatch(str(part))), None)


def _list_body_fields(request: Request, location: Sequence[str | int] = ()) -> set[str]:
    """Return the field names of the model at `location` in the body of the request's route."""
    body_field = request.scope["route"].body_field
    models = _find_models(body_field.field_info.annotation) if body_field else []
    for part in location:
        if fields := [model.model_fields[part] for model in models if part in model.model_fields]:
            models = [model for field in fields for model in _find_models(field.annotation)]
    return {name for model in models for name in model.model_fields}


def _find_models(annotation: Any) -> list[Any]:
    """Return the pydantic models in a type annotation, such as A and B in `list[A | B]`."""
    if arguments := get_args(annotation):
        return [model for argument in arguments for model in _find_models(argument)]
    return [annotation] if isinstance(annotation, type(BaseModel)) else []


def _join_names(names: Collection[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))
