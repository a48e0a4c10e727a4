"""The metrics of one source. They are declared in `SOURCE_METRICS`."""

import time
from collections.abc import Collection, Mapping
from typing import Any

from driftknn.core.errors import Reason
from driftknn.service.monitoring.stream_metrics import StreamMetrics
from driftknn.service.sources.progress import Place


class SourceMetrics:
    def __init__(self, name: str, families: Mapping[str, Any], streams: StreamMetrics) -> None:
        self._name, self._families, self._streams = name, families, streams
        streams.add_source(name)
        self._shown: set[tuple[str, ...]] = set()
        """The name and the label values of each gauge that describes the partitions now owned."""
        for counter in ("events", "labels", "aborts"):  # at 0, so that the first shows as an increase
            self.count(counter, 0)
        for reason in Reason:
            self.count("refusals", 0, reason.value)
        self.released()

    def count(self, name: str, amount: int = 1, *labels: str) -> None:
        self._families[f"source_{name}"].labels(self._name, *labels).inc(amount)

    def count_refusals(self, amount: int, reason: Reason) -> None:
        self.count("refusals", amount, reason.value)
        self._streams.count_dead_letters(self._name, reason, amount)

    def update(self, lags: Mapping[Place, int], watermark: float, absent: Collection[str]) -> None:
        """Call this while the source is reading."""
        gauges: dict[tuple[str, ...], float] = {("ready",): 1}
        gauges |= {("lag_records", topic, str(partition)): lag for (topic, partition), lag in lags.items()}
        gauges |= {("field_absent", path): 1 for path in absent}
        if watermark:
            gauges["watermark_age_seconds",] = max(time.time() - watermark, 0)
        self._show(gauges)

    def released(self) -> None:
        """Clear the gauges of its partitions, which another worker may show by the next scrape."""
        self._show({("ready",): 0})

    def _show(self, gauges: Mapping[tuple[str, ...], float]) -> None:
        for name, *labels in self._shown - gauges.keys():
            self._families[f"source_{name}"].remove(self._name, *labels)
        for (name, *labels), value in gauges.items():
            self._families[f"source_{name}"].labels(self._name, *labels).set(value)
        self._shown = set(gauges)
