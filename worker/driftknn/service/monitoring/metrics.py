"""The worker's registry, and the moments at which its figures move."""

import time
from collections.abc import Mapping

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    ProcessCollector,
    disable_created_metrics,
)

from driftknn.core.errors import Reason
from driftknn.kafka.connection import Topics
from driftknn.service.monitoring.commit_stats import Tally
from driftknn.service.monitoring.health import Health
from driftknn.service.monitoring.metric_defs import SERVICE_METRICS
from driftknn.service.monitoring.stream_metrics import StreamMetrics
from driftknn.service.monitoring.timings import Timings
from driftknn.service.settings import WorkerSettings
from driftknn.service.stream_store import Host


class Metrics:
    def __init__(self, settings: WorkerSettings, topics: Topics, health: Health) -> None:
        def is_ready() -> bool:
            return health.why_unready() is None

        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        self._streams = StreamMetrics(settings.service.max_metric_streams, is_ready)
        registry.register(self._streams)
        ProcessCollector(registry=registry)
        self._counters: dict[str, Counter] = {}
        self._gauges: dict[str, Gauge] = {}
        self._histograms: dict[str, Timings] = {}
        for name, (kind, text, labels) in SERVICE_METRICS.items():
            if kind == "counter":
                self._counters[name] = Counter(name, text, labels, "driftknn", registry=registry)
            elif kind == "gauge":
                self._gauges[name] = Gauge(name, text, labels, "driftknn", registry=registry)
            else:
                self._histograms[name] = Timings(f"driftknn_{name}", text)
                registry.register(self._histograms[name])
        for reason in Reason:  # at 0 from the start, or the first dead letter would not show as an increase
            self._counters["dead_letters"].labels(reason.value)
        for topic in (topics.input, topics.state):
            self._counters["topics_replaced"].labels(topic)
        self._gauges["ready"].set_function(is_ready)
        self._gauges["memory_budget_bytes"].set(settings.service.max_memory_bytes)
        self._gauges["last_progress_timestamp_seconds"].set_function(
            lambda: time.time() - (time.monotonic() - health.progressed_at)
        )
        for option in settings.shared_options().items():
            self._gauges["option_info"].labels(*option).set(1)

    def committed(self, tally: Tally, seconds: float) -> None:
        counters, now = self._counters, time.time()
        for name, activity in tally.streams.items():
            self._streams.update(name, activity)
        for reason, _, _ in tally.refusals:
            counters["dead_letters"].labels(reason.value).inc()
        for topic, size in tally.written.items():
            counters["output_bytes"].labels(topic).inc(size)
        counters["input_messages"].inc(len(tally.sent_at))
        counters["input_bytes"].inc(tally.read)
        counters["forwarded_messages"].inc(tally.forwarded)
        for topic in tally.replaced:
            counters["topics_replaced"].labels(topic).inc()
        counters["commits"].inc()
        self._histograms["commit_seconds"].observe([seconds])
        self._histograms["processing_seconds"].observe(tally.took)
        self._histograms["latency_seconds"].observe([max(now - at, 0) for at in tally.sent_at if at > 0])

    def aborted(self) -> None:
        self._counters["aborts"].inc()

    def restored(self, host: Host, seconds: float) -> None:
        self._gauges["restore_seconds"].set(seconds)
        self._counters["restores"].inc()
        self._streams.adopt((name, changelog.stream) for (_, name), changelog in host.streams.items())
        self.holding(host, {})

    def holding(self, host: Host, lags: Mapping[int, int]) -> None:
        for partition, lag in lags.items():
            self._gauges["consumer_lag_messages"].labels(str(partition)).set(lag)
        self._gauges["state_bytes"].set(sum(changelog.size for changelog in host.streams.values()))
        self._gauges["memory_used_bytes"].set(host.claimed + host.waiting)
        self._gauges["streams"].set(len(host.streams))
        self._gauges["partitions"].set(len(host.offsets))

    def released(self) -> None:
        """Another worker may be showing these streams by the next scrape."""
        self._streams.release()
        self._gauges["consumer_lag_messages"].clear()
        for name in ("state_bytes", "memory_used_bytes", "streams", "partitions"):
            self._gauges[name].set(0)
