"""Limits how much freed memory glibc's allocator retains. Does nothing on other C libraries."""

import ctypes
import platform
from functools import cache

from facesearch.runtime.cpu import get_cpu_count

_M_ARENA_MAX = -8  # the mallopt parameter, from <malloc.h>


@cache
def _load_glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def limit_malloc_arenas() -> None:
    """Allow about one arena per core. glibc allows 8, and each grows to the largest request."""
    if glibc := _load_glibc():
        glibc.mallopt(_M_ARENA_MAX, get_cpu_count() + 1)


def trim_heap() -> None:
    """Return free heap pages, such as those of a replaced index, to the operating system."""
    if glibc := _load_glibc():
        glibc.malloc_trim(0)
