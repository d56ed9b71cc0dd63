"""Counts the available CPU cores, and lowers the priority of background threads."""

import os
import sys
import threading

import joblib

_BACKGROUND_NICENESS = 10  # the default increment of nice(1)


def get_cpu_count() -> int:
    """Return the number of usable cores, given the CPU affinity and a container's CPU quota."""
    return int(joblib.cpu_count())


def lower_thread_priority() -> None:
    """Raise the calling thread's niceness. Only Linux has a niceness per thread."""
    if sys.platform == "linux":
        thread_id = threading.get_native_id()
        niceness = max(os.getpriority(os.PRIO_PROCESS, thread_id), _BACKGROUND_NICENESS)
        os.setpriority(os.PRIO_PROCESS, thread_id, niceness)
