"""Runs an ONNX model with ONNX Runtime on the calling thread."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnxruntime
from numpy.typing import NDArray

from facesearch.core.arrays import Floats
from facesearch.errors import SetupError

CPU_PROVIDER = "CPUExecutionProvider"
_LOG_LEVEL_ERROR = 3


class Network:
    def __init__(self, model: Path | bytes, provider: str) -> None:
        options = onnxruntime.SessionOptions()
        # The server processes one photo per core, which gives more throughput than threading.
        options.intra_op_num_threads = 1
        # Older exported models, including SFace, log a warning for every weight tensor.
        options.log_severity_level = _LOG_LEVEL_ERROR
        # Memory patterns are planned per input shape, and the detector's input shape varies.
        options.enable_mem_pattern = False
        _check_provider_available(provider)
        self._session = onnxruntime.InferenceSession(
            model, options, providers=[provider], enable_fallback=False
        )
        if provider not in self._session.get_providers():
            raise SetupError(
                "provider_unavailable",
                f"ONNX Runtime could not start {provider}. Check its driver and libraries.",
            )
        self._input_name = self._session.get_inputs()[0].name

    def run_batch(
        self, batch: NDArray[Any], output_names: Sequence[str] | None = None
    ) -> list[Floats]:
        results: list[Floats] = self._session.run(output_names, {self._input_name: batch})
        return results


@contextmanager
def translate_model_errors(path: Path, expected_model: str) -> Iterator[None]:
    """Convert a failure to load or run the model at `path` to a SetupError that names it."""
    try:
        yield
    except SetupError:
        raise
    except Exception as error:  # protobuf and ONNX Runtime have no common exception type.
        raise SetupError(
            "unusable_model",
            f"{path} is corrupted, or is not {expected_model}. Copy it again, or correct the "
            f"manifest. Cause: {error}",
        ) from error


def _check_provider_available(provider: str) -> None:
    # ONNX Runtime would only log a warning and fall back to the CPU.
    available = onnxruntime.get_available_providers()
    if provider not in available:
        raise SetupError(
            "provider_unavailable",
            f"This build of ONNX Runtime has no {provider}. Choose from {', '.join(available)}, "
            "or install a build that has it, such as onnxruntime-gpu.",
        )
