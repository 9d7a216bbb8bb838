"""The page at /metrics."""

import asyncio
import collections
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from moorage.host.status import Status
from moorage.runtime.metrics import BUCKETS, Counter, Durations, Metrics

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_PREFIX = "moorage_"
_BOUNDS = [*(str(float(bound)) for bound in BUCKETS), "+Inf"]


def page(metrics: Metrics, status: Status) -> bytes:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Reading(metrics, status))
    return generate_latest(registry)


class _Reading(Collector):
    def __init__(self, metrics: Metrics, status: Status) -> None:
        self._metrics, self._status = metrics, status

    def collect(self) -> Iterator[Metric]:
        for metric in vars(self._metrics).values():
            yield _histogram(metric) if isinstance(metric, Durations) else _counter(metric)
        daemon = self._status.daemon
        yield GaugeMetricFamily(_PREFIX + "threads_loaded", "Threads in memory.", daemon.threads)
        yield GaugeMetricFamily(_PREFIX + "turns_running", "Turns under way.", daemon.turns)
        yield GaugeMetricFamily(_PREFIX + "tasks", "The daemon's asyncio tasks.", len(asyncio.all_tasks()))
        rows = self._status.servers
        for name, text, values in (
            ("processes", "Running server processes.", [row.pid is not None for row in rows]),
            ("connections", "Processes and HTTP sessions that are ready.", [row.state == "ready" for row in rows]),
            ("leases", "Leases held.", [len(row.holders) for row in rows]),
            ("memory_bytes", "Memory of server processes.", [row.memory_bytes or 0 for row in rows]),
        ):
            totals: collections.Counter[str] = collections.Counter()
            for row, value in zip(rows, values, strict=True):
                totals[row.name] += value
            gauge = GaugeMetricFamily(f"{_PREFIX}mcp_{name}", text, labels=["server"])
            for server, total in totals.items():
                gauge.add_metric([server], total)
            yield gauge


def _counter(metric: Counter) -> Metric:
    family = CounterMetricFamily(_PREFIX + metric.name, metric.text, labels=metric.labels)
    for values, series in metric.series.items():
        family.add_metric(values, series.total)
    return family


def _histogram(metric: Durations) -> Metric:
    family = HistogramMetricFamily(_PREFIX + metric.name, metric.text, labels=metric.labels)
    for values, series in metric.series.items():
        family.add_metric(values, list(zip(_BOUNDS, accumulate(series.counts), strict=True)), series.total)
    return family
