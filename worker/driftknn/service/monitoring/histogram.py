"""A histogram that takes a commit's observations at once. Taking each alone slows one-row streams by 2%."""

from collections.abc import Iterator, Sequence

import numpy as np
from prometheus_client.core import HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

# The buckets go up to an hour, since the latency under a backlog is the age of its messages.
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 3600)
_BOUNDS = np.array([*_SECONDS, np.inf])


class SecondsHistogram(Collector):
    def __init__(self, name: str, text: str) -> None:
        self._name, self._text = name, text
        self._state = np.zeros(len(_BOUNDS), np.int64), 0.0  # replaced whole, since a scrape may read it

    def observe(self, seconds: Sequence[float]) -> None:
        counts, total = self._state
        self._state = counts + np.sort(seconds).searchsorted(_BOUNDS, "right"), total + sum(seconds)

    def collect(self) -> Iterator[Metric]:
        counts, total = self._state
        buckets = list(zip(map(floatToGoString, _BOUNDS), counts.tolist(), strict=True))
        yield HistogramMetricFamily(self._name, self._text, buckets, total)
