import pytest

from facesearch.api import worker_count
from facesearch.runtime.memory import get_available_memory_bytes
from facesearch.settings import MIB, Settings

GIB = 1024 * MIB
POSTGRES = {"database_url": "postgresql://user@host/name"}


@pytest.mark.parametrize(
    ("cpu_count", "memory_gib", "index_gib", "options", "expected"),
    [
        (16, 64, 0, {}, 16),
        (16, 3, 0, {}, 4),
        (16, 0.25, 0, {}, 1),
        (16, 16, 2, {}, 2),
        (16, 64, 0, POSTGRES, 8),
        (2, 1, 0, {"workers": 5}, 5),
    ],
)
def test_default_follows_cores_memory_and_index_size(
    tmp_path, monkeypatch, cpu_count, memory_gib, index_gib, options, expected
):
    monkeypatch.setattr(worker_count, "get_cpu_count", lambda: cpu_count)
    monkeypatch.setattr(worker_count, "get_available_memory_bytes", lambda: int(memory_gib * GIB))
    settings = Settings(data_dir=tmp_path, **options)
    settings.snapshot_dir.mkdir()
    with (settings.snapshot_dir / "1-1-auto.npz").open("wb") as sparse_file:
        sparse_file.truncate(index_gib * GIB)
    assert worker_count.choose_worker_count(settings) == expected


@pytest.mark.parametrize(
    ("cgroup_line", "limits", "expected"),
    [
        ("0::/", {"memory.max": "max"}, 8 * GIB),
        ("0::/", {"memory.max": 2 * GIB}, 2 * GIB),
        ("0::/slice/unit", {"slice/memory.max": GIB, "slice/unit/memory.max": "max"}, GIB),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 3 * GIB}, 3 * GIB),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, 8 * GIB),
    ],
)
def test_available_memory_respects_cgroup_limits(tmp_path, cgroup_line, limits, expected):
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    files["proc/meminfo"] = f"MemTotal: 1 kB\nMemAvailable:    {8 * MIB} kB"
    files["proc/self/cgroup"] = f"7:cpu,cpuacct:/other\n{cgroup_line}"
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert get_available_memory_bytes(tmp_path) == expected
