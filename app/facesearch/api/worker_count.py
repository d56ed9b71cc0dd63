"""Chooses the number of worker processes when FACESEARCH_WORKERS is not set."""

from facesearch.runtime.cpu import get_cpu_count
from facesearch.runtime.memory import get_available_memory_bytes
from facesearch.services.recognition.decoder_processes import BYTES_PER_CORE
from facesearch.settings import Settings

# Each worker holds the indexes, and a second copy of one while it loads a newer snapshot. With its
# prefilter, an IVF index is about 1.5 times as large as its snapshot.
_MEMORY_PER_SNAPSHOT_BYTE = 3
# More would not fit two servers in PostgreSQL's default `max_connections`.
_MAX_POSTGRES_WORKERS = 8


def choose_worker_count(settings: Settings) -> int:
    """Return `settings.workers`, or by default one per core as far as the memory allows."""
    if settings.workers:
        return settings.workers
    snapshot_bytes = sum(path.stat().st_size for path in settings.snapshot_dir.glob("*.npz"))
    worker_bytes = BYTES_PER_CORE + _MEMORY_PER_SNAPSHOT_BYTE * snapshot_bytes
    limits = [get_cpu_count(), get_available_memory_bytes() // worker_bytes]
    if not settings.database.startswith("sqlite"):
        limits.append(_MAX_POSTGRES_WORKERS)
    return max(min(limits), 1)
