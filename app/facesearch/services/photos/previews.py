"""Renders previews and sanitized copies of stored originals, and caches the previews."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from cachetools import LRUCache

from facesearch.runtime.cpu import get_cpu_count, lower_thread_priority
from facesearch.services.recognition.decoding import PhotoDecoder
from facesearch.store.db.database import Database
from facesearch.store.repositories import images
from facesearch.vision.photo import open_photo
from facesearch.vision.preview import render_preview
from facesearch.vision.sanitize import SanitizedPhoto, sanitize_photo

_MAX_CACHE_BYTES = 32 * 2**20
_MIN_ENTRY_BYTES = 8 * 2**10  # bounds the number of entries

_Result = TypeVar("_Result")


class PreviewRenderer:
    """Has its own low-priority threads, so that a query photo never waits for a preview.

    The cache is keyed by the original's blob key, which callers read from the database for each
    request. A deletion removes that key and a redaction replaces it, so no process can serve an
    outdated preview.
    """

    def __init__(self, database: Database, decoder: PhotoDecoder) -> None:
        self._database = database
        self._decoder = decoder
        self._lock = threading.Lock()
        self._cache: LRUCache[tuple[int, str], bytes] = LRUCache(
            _MAX_CACHE_BYTES, lambda jpeg: max(len(jpeg), _MIN_ENTRY_BYTES)
        )
        thread_count = max(get_cpu_count() - 1, 1)
        self._executor = ThreadPoolExecutor(thread_count, "preview", lower_thread_priority)

    def submit_render(self, render: Callable[[], _Result]) -> Future[_Result]:
        """Queue `render`. Cancelling the future drops it, unless it has started."""
        return self._executor.submit(render)

    def find_cached_preview(self, image_id: int, original_key: str) -> bytes | None:
        with self._lock:
            return self._cache.get((image_id, original_key))

    def render_and_cache(self, image_id: int, original_key: str, original: bytes) -> bytes:
        jpeg = self._decoder.run_task(_render_file_preview, original)
        with self._lock:
            self._cache[image_id, original_key] = jpeg
        return jpeg

    def render_sanitized_copy(self, original: bytes) -> SanitizedPhoto:
        return self._decoder.run_task(sanitize_photo, original)

    def evict_deleted_previews(self) -> None:
        """Remove from memory the previews of deleted and redacted originals."""
        with self._lock:
            entries = list(self._cache)
        if not entries:
            return
        with self._database.connect() as connection:
            current_keys = images.get_original_keys(connection, [entry[0] for entry in entries])
        with self._lock:
            for image_id, original_key in entries:
                if current_keys.get(image_id) != original_key:
                    self._cache.pop((image_id, original_key), None)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)


def _render_file_preview(data: bytes) -> bytes:
    return render_preview(open_photo(data))
