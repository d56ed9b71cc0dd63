"""Limits a request body's total size, its content other than files, and its transfer time."""

import asyncio
import time
from contextlib import ExitStack
from typing import Any

from fastapi import HTTPException, Request
from starlette.datastructures import FormData
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.types import Message

from facesearch.api.middleware.form_spool import FormSpool, SpooledUploadFile
from facesearch.settings import MIB

# Content other than files is kept in memory and parsed on the event loop, so it has lower limits.
MAX_TEXT_BYTES = 8 * MIB
MAX_VALUES = 250_000  # A batch of 100 searches by raw weights has 192,000.
_MAX_JSON_NAMES = 30_000  # Pydantic builds an error for each unknown name.

# A body may fall this far behind the minimum rate, so that a slow client cannot hold a slot.
BODY_TIMEOUT_SECONDS = 30.0
_MIN_BYTES_PER_SECOND = 4096


def limit_request_body(request: Request, max_bytes: int, timeout_seconds: float) -> Request:
    """Wrap `request` so that reading its body raises 413 past a limit, and 408 if it is too slow.

    The limits also hold for a chunked body, which has no Content-Length.
    """
    content_type = request.headers.get("content-type", "")
    is_multipart = content_type.lower().startswith("multipart/form-data")
    text_counter = _TextCounter(_MAX_JSON_NAMES)
    received_bytes = 0
    remaining_seconds = timeout_seconds

    def check_size(byte_count: int) -> None:
        if not is_multipart:
            _check_text_size(byte_count)
        _check_limit(byte_count, max_bytes, "bytes")

    async def receive_chunk() -> Message:
        nonlocal received_bytes, remaining_seconds
        start_time = time.monotonic()
        try:
            async with asyncio.timeout(remaining_seconds):
                message = await request.receive()
        except TimeoutError:
            detail = (
                f"The request body fell {timeout_seconds:g} s behind the minimum rate of "
                f"{_MIN_BYTES_PER_SECOND:,} bytes per second"
            )
            raise HTTPException(408, detail, {"Connection": "close"}) from None
        chunk = message.get("body", b"")
        remaining_seconds += len(chunk) / _MIN_BYTES_PER_SECOND - (time.monotonic() - start_time)
        remaining_seconds = min(remaining_seconds, timeout_seconds)
        received_bytes += len(chunk)
        check_size(received_bytes)
        if not is_multipart:
            text_counter.count_chunk(chunk)
        return message

    check_size(int(request.headers.get("content-length", 0)))
    return (_FormRequest if is_multipart else Request)(request.scope, receive_chunk)


def _check_limit(count: int, limit: int, unit: str) -> None:
    if count > limit:
        detail = f"The request body has at least {count:,} {unit}, and the limit is {limit:,}"
        raise HTTPException(413, detail)


def _check_text_size(byte_count: int) -> None:
    _check_limit(byte_count, MAX_TEXT_BYTES, "bytes outside of uploaded files")


class _TextCounter:
    """Estimates the values and names in unparsed text by counting its commas and colons."""

    def __init__(self, max_names: int) -> None:
        self._max_names = max_names
        self._byte_count = 0
        self._value_count = 0
        self._name_count = 0

    def count_chunk(self, chunk: bytes) -> None:
        self._byte_count += len(chunk)
        self._value_count += chunk.count(b",") + chunk.count(b"%2C") + chunk.count(b"%2c")
        self._name_count += chunk.count(b":")
        _check_text_size(self._byte_count)
        _check_limit(self._value_count, MAX_VALUES, "comma-separated values")
        _check_limit(self._name_count, self._max_names, "field names")


class _FormParser(MultiPartParser):
    """Limits the total size of the text fields, spools the files, and rejects a truncated form.

    Starlette's parser limits only each field, and accepts a form that ends inside a part.
    """

    def __init__(self, request: Request, **form_limits: Any) -> None:
        super().__init__(request.headers, request.stream(), **form_limits)
        self._text_counter = _TextCounter(MAX_VALUES)
        self._is_inside_part = False
        self._spool = FormSpool()

    async def parse(self) -> FormData:
        with ExitStack() as error_cleanup:
            error_cleanup.callback(self._spool.close)
            form = await super().parse()
            if self._is_inside_part:
                raise MultiPartException("The multipart body ends before its closing boundary.")
            error_cleanup.pop_all()
        return form

    def on_headers_finished(self) -> None:
        super().on_headers_finished()
        if file := self._current_part.file:
            file.file.close()
            self._current_part.file = SpooledUploadFile(self._spool, file.filename, file.headers)

    def on_part_begin(self) -> None:
        self._is_inside_part = True
        super().on_part_begin()

    def on_part_end(self) -> None:
        self._is_inside_part = False
        super().on_part_end()

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        if self._current_part.file is None:
            self._text_counter.count_chunk(data[start:end])
        super().on_part_data(data, start, end)

    def on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._text_counter.count_chunk(data[start:end])
        super().on_header_value(data, start, end)


class _FormRequest(Request):
    """A request that parses its form with `_FormParser`."""

    async def form(self, **form_limits: Any) -> FormData:  # type: ignore[override]
        try:
            if self._form is None:
                self._form = await _FormParser(self, **form_limits).parse()
        except MultiPartException as error:
            raise HTTPException(400, error.message) from error
        return self._form
