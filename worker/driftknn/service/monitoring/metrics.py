"""The worker's Prometheus registry, and the methods by which the consumer loop updates it."""

import time
from collections.abc import Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector
from prometheus_client.metrics import disable_created_metrics

from driftknn.core.stream import Stream
from driftknn.kafka.connection import Topics
from driftknn.service.monitoring.commit_stats import CommitStats
from driftknn.service.monitoring.health import Health
from driftknn.service.monitoring.histogram import SecondsHistogram
from driftknn.service.monitoring.metric_defs import SERVICE_METRICS, SOURCE_METRICS
from driftknn.service.monitoring.source_metrics import SourceMetrics
from driftknn.service.monitoring.stream_metrics import StreamMetrics
from driftknn.service.settings import WorkerSettings, as_text

_KINDS: dict[str, Any] = {"counter": Counter, "gauge": Gauge}


class Metrics:
    def __init__(self, settings: WorkerSettings, topics: Topics, health: Health) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self._streams = StreamMetrics(settings.service.max_metric_streams, health.is_ready)
        self.registry.register(self._streams)
        ProcessCollector(registry=self.registry)
        self._metrics = metrics = dict[str, Any]()
        for name, (kind, text, labels, _) in (SERVICE_METRICS | SOURCE_METRICS).items():
            if kind == "histogram":
                metrics[name] = SecondsHistogram(f"driftknn_{name}", text)
            else:
                metrics[name] = _KINDS[kind](name, text, labels, "driftknn", registry=None)
            self.registry.register(metrics[name])
        self._store_gauges: Mapping[str, float] = {}
        for topic in (topics.input, topics.state):
            self.count("topics_replaced", 0, topic)
        metrics["ready"].set_function(health.is_ready)
        metrics["memory_budget_bytes"].set(settings.service.max_memory_bytes)
        metrics["last_progress_timestamp_seconds"].set_function(
            lambda: time.time() - (time.monotonic() - health.progressed_at)
        )
        for option in as_text(settings.shared_options()).items():
            metrics["option_info"].labels(*option).set(1)

    def count(self, name: str, amount: int = 1, *labels: str) -> None:
        (self._metrics[name].labels(*labels) if labels else self._metrics[name]).inc(amount)

    def of_source(self, name: str) -> SourceMetrics:
        return SourceMetrics(name, self._metrics, self._streams)

    def add_source_process(self, pid: int) -> None:
        ProcessCollector("driftknn_sources", lambda: pid, registry=self.registry)

    def committed(self, stats: CommitStats, seconds: float) -> None:
        now = time.time()
        for name, stream_stats in stats.streams.items():
            self._streams.update(name, stream_stats)
        for stream, reason, _, _ in stats.dead_letters:
            self._streams.count_dead_letters(stream, reason)
        for (name, *labels), amount in stats.counts.items():
            self.count(name, amount, *labels)
        for topic in stats.replaced:
            self.count("topics_replaced", 1, topic)
        self.count("input_messages", len(stats.timestamps))
        self.count("commits")
        self._metrics["commit_seconds"].observe([seconds])
        self._metrics["processing_seconds"].observe(stats.durations)
        self._metrics["latency_seconds"].observe([max(now - at, 0) for at in stats.timestamps if at > 0])

    def has_label(self, stream: str | None) -> bool:
        """Whether its dead letters are counted under its own name, which is so for a bounded number."""
        return self._streams.has_label(stream)

    def restored(self, streams: list[tuple[str, Stream]], gauges: dict[str, int], seconds: float) -> None:
        self._metrics["restore_seconds"].set(seconds)
        self.count("restores")
        self._streams.add_restored(streams)
        self.update(gauges, {})

    def update(self, gauges: Mapping[str, float], lags: Mapping[int, int]) -> None:
        self._store_gauges = gauges
        for name, value in gauges.items():
            self._metrics[name].set(value)
        for partition, lag in lags.items():
            self._metrics["consumer_lag_messages"].labels(str(partition)).set(lag)

    def released(self) -> None:
        """Clear the gauges of the dropped streams, which another worker may show by the next scrape."""
        self._streams.release()
        self._metrics["consumer_lag_messages"].clear()
        self.update(dict.fromkeys(self._store_gauges, 0), {})
