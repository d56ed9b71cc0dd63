"""Decodes photos and runs the models in processes of their own, which all workers share.

A decoder that crashes or hangs on a file therefore fails only that file. Query photos have their
own processes. Those for uploads, previews and jobs run at a lower priority.
"""

import io
import logging
import pickle
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, NamedTuple

from tenacity import retry, retry_if_exception_type, stop_after_attempt
from threadpoolctl import threadpool_limits

from facesearch.errors import ConflictError, FaceSearchError, InvalidInputError
from facesearch.runtime.cpu import get_cpu_count, lower_thread_priority
from facesearch.runtime.logs import configure_logging
from facesearch.runtime.memory import get_available_memory_bytes
from facesearch.runtime.task_pool import (
    TaskCrashedError,
    TaskQueue,
    TaskTimeoutError,
    run_pool_processes,
)
from facesearch.services.recognition.decoding import Arguments, PhotoDecoder, Result
from facesearch.services.recognition.packs import PackRegistry, load_pack
from facesearch.settings import MIB, Settings
from facesearch.vision.pack import Pack

log = logging.getLogger(__name__)

# The memory budget of a core: a worker, and two decoders with the pixels of a large photo.
BYTES_PER_CORE = 768 * MIB
# The second is imported by the `facesearch` script, which every new process runs again.
_PRELOADED_MODULES = ["facesearch.container", "facesearch.cli.main"]
# The first crash may have another cause, such as the kernel's out-of-memory killer.
_retry_crash_once = retry(
    retry=retry_if_exception_type(TaskCrashedError), stop=stop_after_attempt(2), reraise=True
)


class DecoderQueues(NamedTuple):
    queries: TaskQueue
    background: TaskQueue


@contextmanager
def run_decoder_processes(settings: Settings) -> Iterator[DecoderQueues]:
    """Run a process per core for each queue. Each loads a model when it first needs it."""
    with (
        closing(TaskQueue(settings.photo_timeout_seconds)) as queries,
        closing(TaskQueue(settings.photo_timeout_seconds)) as background,
    ):
        assignments = [
            (queue, partial(_TaskHandler, settings, is_background=queue is background))
            for queue in (queries, background) * _choose_process_count()
        ]
        # YuNet needs `onnx`, whose import would otherwise take a second in every process.
        detector_modules = [] if settings.pack == "trial" else ["facesearch.vision.yunet"]
        with run_pool_processes(assignments, _PRELOADED_MODULES + detector_modules):
            yield DecoderQueues(queries, background)


def _choose_process_count() -> int:
    return max(min(get_cpu_count(), get_available_memory_bytes() // BYTES_PER_CORE), 1)


def create_pack_registry(settings: Settings, queues: DecoderQueues) -> PackRegistry:
    """Return a registry whose decoders submit their tasks to `queues`."""
    packs = PackRegistry(settings.pack, settings.execution_provider, settings.landmark_model)
    packs.query_decoder = ProcessDecoder(queues.queries, packs)
    packs.background_decoder = ProcessDecoder(queues.background, packs)
    return packs


class ProcessDecoder(PhotoDecoder):
    def __init__(self, queue: TaskQueue, packs: PackRegistry) -> None:
        super().__init__()
        self._queue = queue
        self._packs = packs

    def run_task(
        self,
        function: Callable[Arguments, Result],
        /,
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Result:
        request = io.BytesIO()
        _TaskPickler(request, self._packs).dump(partial(function, *arguments, **keywords))
        try:
            response = _retry_crash_once(self._queue.run_task)(request.getvalue())
        except TaskCrashedError:
            detail = "The decoder crashed on this file. It may be damaged, or need too much memory."
            raise InvalidInputError("decoder_crashed", detail) from None
        except TaskTimeoutError:
            detail = (
                f"The file was not processed within {self._queue.timeout_seconds} seconds "
                "(FACESEARCH_PHOTO_TIMEOUT_SECONDS). It may be damaged."
            )
            raise InvalidInputError("decoder_timeout", detail) from None
        outcome: tuple[Result, Exception | None] = pickle.loads(response)
        result, error = outcome
        if error:
            raise error
        return result


class _TaskPickler(pickle.Pickler):
    """Replaces each pack with its source and fingerprint."""

    def __init__(self, file: io.BytesIO, packs: PackRegistry) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._packs = packs

    def persistent_id(self, value: Any) -> tuple[str, str] | None:
        if isinstance(value, Pack):
            return self._packs.get_source(value), value.fingerprint
        return None


class _TaskUnpickler(pickle.Unpickler):
    def __init__(self, request: bytes, get_pack: Callable[[str, str], Pack]) -> None:
        super().__init__(io.BytesIO(request))
        self._get_pack = get_pack

    def persistent_load(self, reference: tuple[str, str]) -> Pack:
        return self._get_pack(*reference)


class _TaskHandler:
    """Runs in a decoder process. A response is the pickled pair of a result and an exception."""

    def __init__(self, settings: Settings, is_background: bool) -> None:
        configure_logging(settings.log_level)
        threadpool_limits(1, "blas")
        if is_background:
            lower_thread_priority()
        self._provider = settings.execution_provider
        self._loaded_packs: dict[tuple[str, str], Pack] = {}

    def __call__(self, request: bytes) -> bytes:
        try:
            return pickle.dumps((_TaskUnpickler(request, self._get_pack).load()(), None))
        except FaceSearchError as error:
            return pickle.dumps((None, error))
        except Exception as error:
            log.warning("A decoder task raised an exception", exc_info=True)  # for its traceback
            return pickle.dumps((None, error))

    def _get_pack(self, source: str, fingerprint: str) -> Pack:
        if (source, fingerprint) not in self._loaded_packs:
            pack = load_pack(source, self._provider)
            if pack.fingerprint != fingerprint:
                detail = (
                    f"The pack {pack.name!r} was modified after the server started. Restart it."
                )
                raise ConflictError("pack_mismatch", detail)
            self._loaded_packs[source, fingerprint] = pack
        return self._loaded_packs[source, fingerprint]
