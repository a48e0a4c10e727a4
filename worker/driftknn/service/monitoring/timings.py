"""A histogram of seconds that takes a commit's observations at once, since one-row streams make thousands."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client.core import HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from driftknn.service.monitoring.metric_defs import SECONDS_BUCKETS

_BOUNDS = sorted({*SECONDS_BUCKETS, math.inf})


class Timings(Collector):
    def __init__(self, name: str, text: str) -> None:
        self._name, self._text = name, text
        self._state = [0] * len(_BOUNDS), 0.0  # replaced whole, since a scrape may read it

    def observe(self, seconds: Sequence[float]) -> None:
        counts, total = self._state
        counts = counts.copy()
        for value in seconds:
            counts[bisect_left(_BOUNDS, value)] += 1
        self._state = counts, total + sum(seconds)

    def collect(self) -> Iterator[Metric]:
        counts, total = self._state
        buckets = list(zip(map(floatToGoString, _BOUNDS), accumulate(counts), strict=True))
        yield HistogramMetricFamily(self._name, self._text, buckets, total)
