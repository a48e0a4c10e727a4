"""The metrics of each stream, as of the last commit."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from driftknn.core.errors import Reason
from driftknn.core.quality.drift import Drift
from driftknn.core.stream import Stream
from driftknn.service.monitoring.commit_stats import StreamStats
from driftknn.service.monitoring.metric_defs import MODEL_LABELS, STREAM_METRICS, Sample
from driftknn.service.monitoring.quality_metrics import QualitySnapshot

log = logging.getLogger("driftknn.worker")

OTHER = "_other"
"""The label under which all streams beyond --max-metric-streams are counted."""
MAX_UNKNOWN_STREAMS = 20
"""So many names of streams that do not exist get dead letters of their own. Any junk may be such a name."""
PEAK_SECONDS = 60
"""A range jump lasts one batch, which a scrape would miss. Its peak is held for one or two such periods."""


def _peak(drifts: Sequence[Drift]) -> Drift:
    """The highest that each signal went."""
    return Drift(
        outside=max(drift.outside for drift in drifts),
        distance_ratio=max(drift.distance_ratio for drift in drifts),
        shifted=max((drift.shifted for drift in drifts), key=lambda shifted: shifted[0][1] if shifted else 0),
    )


@dataclass(frozen=True, slots=True)
class _Signals:
    last: Drift
    peaks: Mapping[int, Drift]
    """The peak within each recent period of `PEAK_SECONDS`, by the period's number."""

    def after(self, drifts: Sequence[Drift], period: int) -> "_Signals":
        peaks = {each: peak for each, peak in self.peaks.items() if each >= period - 1}
        peaks[period] = _peak([peaks.get(period, drifts[0]), *drifts])
        return _Signals(drifts[-1], peaks)

    def samples(self, period: int) -> Iterator[Sample]:
        recent = [peak for each, peak in self.peaks.items() if each >= period - 1]
        for span, drift in (("batch", self.last), ("peak", _peak([*recent, self.last]))):
            yield "out_of_range_ratio", (span,), drift.outside
            yield "neighbour_distance_ratio", (span,), drift.distance_ratio
            yield from (("column_shift_deviations", (column, span), shift) for column, shift in drift.shifted)


@dataclass(frozen=True, slots=True)
class _Snapshot:
    """A stream's figures at a commit. To keep commits cheap, they become samples only at a scrape."""

    model: Mapping[str, Any]
    gauges: list[Sample]
    last_score: list[Sample]
    quality: QualitySnapshot
    signals: _Signals | None
    expected_accuracy: float | None
    doubt: str | None
    """That the positive class is none of the stream's classes."""

    @classmethod
    def take(cls, stats: StreamStats, before: "_Snapshot | None", period: int) -> "_Snapshot":
        learner, score = stats.stream.learner, stats.scored
        last_score, signals, expected = list[Sample](), None, None
        if learner.scoreboard.rows:  # else it is new, or was reset since
            last_score = before.last_score if before else []
            if score:
                last_score = [
                    ("accuracy_ratio", ("batch",), score.correct / score.rows),
                    ("label_delay_batches", (), score.delay_batches),
                    ("label_delay_seconds", (), score.delay_seconds),
                ]
        if window := len(learner.history.window):
            signals, expected = (before.signals, before.expected_accuracy) if before else (None, None)
            if stats.drifts:
                expected = stats.expected_accuracy
                signals = (signals or _Signals(stats.drifts[0], {})).after(stats.drifts, period)
        gauges: list[Sample] = [
            ("leaks_future", (), learner.scoreboard.leaks_future or learner.config.settings.leaks_future),
            ("rows_waiting", (), learner.waiting.rows),
            ("labels_held", (), len(stats.stream.early)),
            ("labelled_ratio", (), learner.coverage.share if learner.coverage.passed else None),
            ("labelled_classes", (), learner.scoreboard.labelled_classes),
            ("label_timeout_seconds", (), learner.config.timeout or None),
            ("window_rows", (), window),
            ("expected_accuracy_ratio", (), expected),
        ]
        model, quality = learner.config.predictor.describe(), QualitySnapshot(learner)
        return cls(model, gauges, last_score, quality, signals, expected, learner.doubt_about_positive())

    def samples(self, period: int) -> Iterator[Sample]:
        yield "model_info", tuple(str(self.model.get(label, "")).lower() for label in MODEL_LABELS), 1
        yield from self.gauges + self.last_score
        for leader in self.model.get("leaders", ()):
            yield "auto_weight_ratio", (leader["name"],), leader["weight"]
        if self.signals:
            yield from self.signals.samples(period)
        yield from self.quality.samples()


class StreamMetrics(Collector):
    """A worker keeps a stream's counters after it loses the stream, but shows its gauges only until then.

    Gauges are also hidden while the worker is not ready, since it may have lost its streams without knowing.
    """

    def __init__(
        self, max_streams: int, is_ready: Callable[[], bool], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._max, self._is_ready, self._clock = max_streams, is_ready, clock
        self._lock = threading.Lock()
        self._counters: dict[str, Counter[str]] = {}
        self._other: Counter[str] = Counter()
        self._gauges: dict[str, _Snapshot] = {}
        self._refused_only: dict[str, Counter[str]] = {OTHER: Counter()}
        """The dead letters of sources, and of names that are not among `_counters`.

        `OTHER` is at 0 from the start, or its first dead letter would not show as an increase.
        """
        self._room_for_unknown = min(max_streams, MAX_UNKNOWN_STREAMS)

    def add_source(self, name: str) -> None:
        """A source refuses records on every worker, whichever of them holds its stream."""
        with self._lock:
            self._refused_only.setdefault(name, Counter())

    def has_label(self, name: str | None) -> bool:
        return name in self._counters or name in self._refused_only

    def count_dead_letters(self, name: str | None, reason: Reason, amount: int = 1) -> None:
        with self._lock:
            if name and not self.has_label(name) and self._room_for_unknown:
                self._refused_only[name], self._room_for_unknown = Counter(), self._room_for_unknown - 1
            label = name if name and self.has_label(name) else OTHER
            counts = self._refused_only[label] if label in self._refused_only else self._counters[label]
            counts[f"dead_letters_{reason}"] += amount

    def update(self, name: str, stats: StreamStats) -> None:
        with self._lock:
            if name == OTHER or not self._make_room(name):
                self._other.update(stats.counts)
                return
            self._counters[name].update(stats.counts)
            before = self._gauges.pop(name, None)
            if not stats.stream.is_blank:
                try:
                    self._gauges[name] = now = _Snapshot.take(stats, before, self._period())
                    if now.doubt and not (before and before.doubt):
                        log.warning("stream %r: so far, %s", name, now.doubt)
                except Exception:  # the state is committed, so raising would crash every worker in turn
                    log.exception("the metrics of the stream %r could not be worked out", name)

    def add_restored(self, streams: Iterable[tuple[str, Stream]]) -> None:
        """Show restored streams. At the cap, the streams that were shown before take priority."""
        for name, stream in sorted(streams, key=lambda item: item[0] not in self._counters):
            self.update(name, StreamStats(stream))

    def release(self) -> None:
        with self._lock:
            self._gauges.clear()

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            counters = {name: counts.copy() for name, counts in self._counters.items()}
            counters |= {OTHER: self._other.copy()} if self._other else {}
            refusals = counters | {name: counts.copy() for name, counts in self._refused_only.items()}
            gauges = dict(self._gauges) if self._is_ready() else {}
        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        for name, metric in STREAM_METRICS.items():
            kind = CounterMetricFamily if metric.kind == "counter" else GaugeMetricFamily
            families[name] = kind(f"driftknn_{name}", metric.help, labels=("stream", *metric.labels))
            by_stream = refusals if name == "dead_letters" else counters
            for stream, counts in by_stream.items() if metric.kind == "counter" else ():
                for label in metric.values:
                    families[name].add_metric([stream, label], counts[f"{name}_{label}"])
                if not metric.values:
                    families[name].add_metric([stream], counts[name])
        for stream, snapshot in gauges.items():
            for name, labels, value in snapshot.samples(self._period()):
                if value is not None:
                    families[name].add_metric([stream, *labels], float(value))
        yield from families.values()

    def _period(self) -> int:
        return int(self._clock() // PEAK_SECONDS)

    def _make_room(self, name: str) -> bool:
        """At the cap, drop the counters of a stream that has left this worker, to make room for a new one."""
        if name not in self._counters:
            if len(self._gauges) >= self._max:
                return False
            if len(self._counters) >= self._max:
                del self._counters[next(gone for gone in self._counters if gone not in self._gauges)]
            self._counters[name] = Counter()
        return True
