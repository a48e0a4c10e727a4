"""The latest labelled rows, oldest first."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from driftknn.core.memory.sliding import SlidingRows
from driftknn.core.scaling.statistics import summarize
from driftknn.core.types import Floats, Ints

BATCH, ROW, LABEL = range(3)
"""The columns of a window's records: the number of the row's batch, its place there, and its class code."""


@dataclass(slots=True)
class _ScaledCopy:
    scaled_by: object
    end: int
    rows: SlidingRows[np.float64]


class Window:
    """`values` holds the rows as they were sent, and `records` their records, in the same order.

    The rows have the positions from `start` up to `end` in the stream's order of learning.
    """

    def __init__(self, values: Floats, records: Ints, end: int) -> None:
        self._values, self._records = SlidingRows(values), SlidingRows(records)
        self._copies: dict[Hashable, _ScaledCopy] = {}
        self._summary: Floats | None = None
        self.values, self.records = values, records
        self.start, self.end = end - len(values), end

    def __len__(self) -> int:
        return self.end - self.start

    def push(self, values: Floats, records: Ints, capacity: int) -> None:
        """Add rows, and drop the oldest of those that are then past `capacity`."""
        if len(values) or len(self) > capacity:
            self._values.push(values, capacity)
            self._records.push(records, capacity)
            self.values, self.records = self._values.rows, self._records.rows
            self.end += len(values)
            self.start = self.end - len(self.values)
            self._summary = None

    def resize(self, capacity: int) -> None:
        """Prepare for other settings: keep at most `capacity` rows, and none of the scaled copies."""
        self._copies.clear()
        self.push(self.values[:0], self.records[:0], capacity)

    def summary(self) -> Floats:
        if self._summary is None:
            self._summary = summarize(self.values)
        return self._summary

    def scaled(self, name: Hashable, by: object, scale: Callable[[Floats, Ints], Floats]) -> Floats:
        """`scale(values, records)`, cached: while `by` is the same object, only new rows are scaled."""
        copy = self._copies.get(name)
        if copy is None or copy.scaled_by is not by or copy.end <= self.start:
            copy = self._copies[name] = _ScaledCopy(
                by, self.end, SlidingRows(scale(self.values, self.records))
            )
        elif copy.end < self.end:
            first = copy.end - self.start
            copy.rows.push(scale(self.values[first:], self.records[first:]), len(self))
            copy.end = self.end
        return copy.rows.rows
