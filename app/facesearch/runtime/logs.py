"""Configures logging: one JSON object per line, on standard error."""

import logging
import traceback
from datetime import UTC, datetime
from typing import Any

from structlog.contextvars import merge_contextvars
from structlog.processors import JSONRenderer
from structlog.stdlib import ProcessorFormatter
from structlog.typing import EventDict


def configure_logging(level: str) -> None:
    """Log facesearch at `level`. Libraries log from WARNING up, since some log URLs at INFO."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(
        level=logging.ERROR if level == "error" else logging.WARNING, handlers=[handler]
    )
    logging.getLogger("facesearch").setLevel(level.upper())
    logging.captureWarnings(True)


def format_timestamp(unix_seconds: float) -> str:
    return datetime.fromtimestamp(unix_seconds, UTC).isoformat(timespec="milliseconds")


class JsonFormatter(ProcessorFormatter):
    """Formats a `logging` record, with the fields that `structlog.contextvars` has bound."""

    def __init__(self) -> None:
        super().__init__(processors=[_build_log_entry, merge_contextvars, JSONRenderer()])


def _build_log_entry(_logger: object, level: str, event: EventDict) -> EventDict:
    record: logging.LogRecord = event["_record"]
    entry: EventDict = {
        "time": format_timestamp(record.created),
        "level": level,
        "logger": record.name,
        "message": event["event"].strip(),
    }
    if exc_info := event.get("exc_info"):
        entry["exceptions"] = _describe_exception_chain(exc_info[1])
    return entry


def _describe_exception_chain(error: BaseException | None) -> list[dict[str, Any]]:
    """Return types and frames only, since a message may contain a label, filename or features."""
    descriptions: dict[int, dict[str, Any]] = {}
    while error is not None and id(error) not in descriptions:  # A chain can be circular.
        frames = traceback.extract_tb(error.__traceback__)
        descriptions[id(error)] = {
            "type": type(error).__qualname__,
            "frames": [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames],
        }
        error = error.__cause__ or error.__context__
    return list(descriptions.values())
