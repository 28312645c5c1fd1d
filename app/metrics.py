"""Prometheus metrics. No label holds a caller's text, so no caller can multiply the series."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import cache, partial

from prometheus_client import (
    CollectorRegistry,
    Histogram,
    Metric,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from app.api.flow.crowd import Crowd
from app.service import Service
from tpu.node import Node

_SECONDS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_LOOKUPS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
CHIP_HEALTH = {
    "healthy": "0 once a command has failed or passed its deadline.",
    "heartbeat_age_seconds": "Since the chip last finished a command.",
}
_CHIP_MEMORY = {
    "memory_used_bytes": "The chip's share of the device tables.",
    "memory_limit_bytes": "Its limit.",
}
# `rate` cannot see the first count of a series that did not start at 0.
_FROM_ZERO = [
    (f"/v1/engines/{{engine}}/{route}", status)
    for route in ("lookup", "update", "search", "score", "tables/{table}/import")
    for status in (429, 500, 503, 507)
]


class Metrics(Collector):
    def __init__(self, service: Service, crowd: Crowd) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        histogram = partial(Histogram, registry=self._registry, buckets=_SECONDS)
        self.commit_seconds = histogram(
            "embed_commit_duration_seconds", "To make one change durable."
        )
        self.batch_lookups = histogram(
            "embed_batch_lookups", "Lookups in one device batch.", buckets=_LOOKUPS
        )
        by_route = histogram(
            "embed_request_duration_seconds", "From the headers to the reply.", ["route"]
        )
        self._seconds_of = cache(by_route.labels)
        self.templated_lookups = 0
        self._service, self._crowd = service, crowd
        self._requests: dict[tuple[str, int], int] = defaultdict(int)
        self._requests.update(dict.fromkeys(_FROM_ZERO, 0))
        self._keys = self._missing_keys = 0
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests[route, status] += 1
        self._seconds_of(route).observe(seconds)

    def count_keys(self, keys: int, missing: int) -> None:
        self._keys += keys
        self._missing_keys += missing

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from self._traffic()
        yield from self._tables()
        yield from chip_metrics(self._service.node, CHIP_HEALTH | _CHIP_MEMORY)
        yield from self._durability()

    def _traffic(self) -> Iterator[Metric]:
        requests = CounterMetricFamily("embed_requests", "Requests.", labels=["route", "status"])
        for (route, status), count in self._requests.items():
            requests.add_metric([route, str(status)], count)
        yield requests
        yield CounterMetricFamily("embed_lookup_keys", "Keys looked up.", self._keys)
        yield CounterMetricFamily("embed_missing_keys", "Those with no row.", self._missing_keys)
        templated = self.templated_lookups
        yield CounterMetricFamily("embed_templated_lookups", "Served by one kernel.", templated)
        crowd = self._crowd
        yield GaugeMetricFamily("embed_connections", "Open.", len(crowd.open))
        yield GaugeMetricFamily("embed_connections_limit", "Their limit.", crowd.most)
        yield CounterMetricFamily("embed_evicted_connections", "Closed for room.", crowd.evicted)
        admission, writer = crowd.admission, self._service.store.writer
        yield GaugeMetricFamily("embed_queued_requests", "Waiting or running.", admission.requests)
        yield GaugeMetricFamily("embed_queued_bytes", "Their bodies and replies.", admission.nbytes)
        yield GaugeMetricFamily("embed_queued_writes", "Waiting for the writer.", writer.queued)

    def _tables(self) -> Iterator[Metric]:
        service = self._service
        ready = service.health().state == "ready"
        yield GaugeMetricFamily("embed_ready", "1 while /readyz answers 200.", ready)
        rows, tables = Counter(host=0, device=0), Counter(host=0, device=0)
        for engine in service.catalog.states():
            for table in engine.tables.values():
                rows[table.executor.placement] += table.index.count
                tables[table.executor.placement] += 1
        yield _gauges("embed_tables", "Tables.", "placement", tables)
        yield _gauges("embed_rows", "Rows of all tables.", "placement", rows)
        memory = service.node.host.memory
        used, limit = memory.used_bytes, memory.limit_bytes
        yield GaugeMetricFamily("embed_host_memory_used_bytes", "Host tables and all keys.", used)
        yield GaugeMetricFamily("embed_host_memory_limit_bytes", "Their limit.", limit)

    def _durability(self) -> Iterator[Metric]:
        store = self._service.store
        for name, description, value in (
            ("version", "The last change applied.", store.catalog.version),
            ("journal_version", "The last change known of.", store.follower.journal_version),
            ("lag_seconds", "How far a replica may be behind.", store.follower.lag_seconds),
            ("snapshot_age_seconds", "Of the newest.", time.time() - store.newest_snapshot_at),
            ("snapshot_version", "Of the newest.", store.newest_snapshot_version),
            ("snapshot_interval_seconds", "As set.", self._service.settings.snapshot_interval),
        ):
            yield GaugeMetricFamily(f"embed_{name}", description, value)


def chip_metrics(node: Node, descriptions: Mapping[str, str]) -> Iterator[Metric]:
    chips = node.chips()
    for name, description in descriptions.items():
        values = {str(chip.global_id): getattr(chip, name) for chip in chips}
        yield _gauges(f"embed_chip_{name}", description, "chip", values)
    yield CounterMetricFamily("embed_compilations", "Programs compiled.", node.compilations)


def _gauges(name: str, description: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, description, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
