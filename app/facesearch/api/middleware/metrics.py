"""The Prometheus metrics of a whole server. No label contains a collection's name or data."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector

from facesearch.container import Container
from facesearch.errors import UnavailableError
from facesearch.store.repositories import collection_polling, jobs

# With this set, prometheus_client keeps each process's histograms in a file of that directory.
MULTIPROCESS_DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_BUCKET_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Metrics:
    def __init__(self, container: Container) -> None:
        self._container = container
        self.group = container.group
        self.registry = CollectorRegistry()
        self.registry.register(self)
        if self.group.is_multiprocess:
            MultiProcessCollector(self.registry)  # type: ignore[no-untyped-call]
        # Cached because `Histogram.labels` costs more than the observation itself.
        self._get_request_histogram = cache(
            self._create_histogram(
                "request", "Request duration.", "method", "route", "status"
            ).labels
        )
        self._get_stage_histogram = cache(
            self._create_histogram(
                "stage", "Duration of one stage of a request.", "route", "stage"
            ).labels
        )

    def record_request(
        self,
        method: str,
        route: str,
        status: int,
        seconds: float,
        stage_reports: list[dict[str, float]],
    ) -> None:
        """Record one request. Each of `stage_reports` maps stage names to seconds."""
        self._get_request_histogram(method, route, status).observe(seconds)
        for report in stage_reports:
            for stage, stage_seconds in report.items():
                self._get_stage_histogram(route, stage).observe(stage_seconds)

    def collect(self) -> Iterator[Metric]:
        """Yield the gauges. The registry calls this on each scrape."""
        request_count = sum(self.group.list_values("requests"))
        yield _make_gauge("requests_in_progress", "Requests in progress.", request_count)
        yield _make_gauge("workers", "Worker processes.", self.group.worker_count)
        self._container.registry.publish_index_bytes()
        index_bytes = sum(self.group.list_values("index_bytes"))
        yield _make_gauge("index_bytes", "Memory used by the loaded indexes.", index_bytes)
        database_gauges = []
        with suppress(UnavailableError):
            database_gauges = self._read_database_gauges()
        yield _make_gauge("database_up", "1 if the database responds.", bool(database_gauges))
        yield from database_gauges
        yield from self._collect_process_metrics()

    def _read_database_gauges(self) -> list[GaugeMetricFamily]:
        with self._container.database.connect() as connection:
            job_states = [job.state for job in jobs.list_unfinished_jobs(connection)]
            collection_count, face_count = collection_polling.count_collections_and_faces(
                connection
            )
        return [
            _make_gauge("collections", "Collections.", collection_count),
            _make_gauge("indexed_faces", "Faces in all collections.", face_count),
            _make_gauge("jobs_queued", "Jobs waiting for a worker.", job_states.count("queued")),
            _make_gauge("jobs_running", "Jobs running on any server.", job_states.count("running")),
        ]

    def _collect_process_metrics(self) -> Iterator[Metric]:
        """Yield the standard process metrics, with memory and CPU time summed over processes."""
        pids = set(self.group.list_values("pid")) - {0}
        first_pid = os.getppid() if self.group.is_multiprocess else os.getpid()
        totals: dict[str, Metric] = {}
        for pid in (first_pid, *pids - {first_pid}):
            for metric in ProcessCollector(pid=partial(int, pid), registry=None).collect():
                total = totals.setdefault(metric.name, metric)
                if total is not metric and metric.name != "process_start_time_seconds":
                    value = total.samples[0].value + metric.samples[0].value
                    total.samples[0] = total.samples[0]._replace(value=value)
        yield from totals.values()

    def _create_histogram(self, name: str, description: str, *labels: str) -> Histogram:
        return Histogram(
            f"facesearch_{name}_seconds",
            description,
            labels,
            buckets=_BUCKET_SECONDS,
            registry=None if self.group.is_multiprocess else self.registry,
        )


def _make_gauge(name: str, description: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"facesearch_{name}", description, value)
