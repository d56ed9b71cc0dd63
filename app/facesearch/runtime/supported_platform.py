"""Platform checks that run before NumPy, FAISS or `fcntl` is imported."""

import platform
import re
import sys
from pathlib import Path

from facesearch.errors import SetupError

_CPU_INFO_PATH = Path("/proc/cpuinfo")


def require_posix() -> None:
    if sys.platform == "win32":
        detail = (
            "This command does not run on Windows, since it needs POSIX file locks and directory "
            "fsync. Use WSL 2 or the container image."
        )
        raise SetupError("unsupported_platform", detail)


def require_supported_cpu() -> None:
    """Raise on x86-64 Linux without SSE4.2, for which the NumPy wheels are compiled."""
    if platform.machine() != "x86_64" or not _CPU_INFO_PATH.exists():
        return
    flags = re.search(r"^flags\s*:(.*)", _CPU_INFO_PATH.read_text(), re.MULTILINE)
    if flags and "sse4_2" not in flags[1].split():
        detail = (
            "This CPU does not support SSE4.2, which is required. In a virtual machine, set the "
            "CPU type to `host` or `x86-64-v2`."
        )
        raise SetupError("unsupported_platform", detail)
