"""Finds how much memory the server may use, given the machine and its control groups."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def get_available_memory_bytes(root: Path = Path("/")) -> int:
    """Return the machine's available memory or the lowest cgroup limit, whichever is less."""
    return min([_read_machine_bytes(root), *_iter_cgroup_limits(root)])


def _read_machine_bytes(root: Path) -> int:
    with suppress(OSError):
        if match := re.search(r"MemAvailable: *(\d+) kB", (root / "proc/meminfo").read_text()):
            return int(match[1]) * 1024
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _iter_cgroup_limits(root: Path) -> Iterator[int]:
    """Yield the limits of this process's cgroup and its ancestors, in cgroup v1 and v2."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, cgroup_path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount_point = root / "sys/fs/cgroup" / ("memory" if controllers else "")
        filename = "memory.limit_in_bytes" if controllers else "memory.max"
        cgroup = PurePosixPath(cgroup_path.lstrip("/"))
        for directory in (cgroup, *cgroup.parents):
            with suppress(OSError, ValueError):  # The file is absent, or its value is "max".
                yield int((mount_point / directory / filename).read_text())
