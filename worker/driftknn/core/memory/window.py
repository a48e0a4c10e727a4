"""The latest labelled rows, oldest first, and what is kept about them from one step to the next."""

from collections.abc import Callable, Hashable

import numpy as np

from driftknn.core.memory.sliding import SlidingRows
from driftknn.core.memory.sliding_summary import SlidingSummary
from driftknn.core.scaling import statistics
from driftknn.core.scaling.stretches import summarize_each
from driftknn.core.search.index import WindowIndex
from driftknn.core.types import Floats, Ints

BATCH, ROW, LABEL = range(3)
"""The columns of a window's records: the number of the row's batch, its place there, and its class code."""
LONG_WINDOW = 4096
"""From so many rows on, a window keeps its index and its sums between steps."""
_COUNTED_ANEW = 1024
_NOTHING_COUNTED: tuple[int, int, Ints] = -1, -1, np.zeros(0, np.int64)
"""The class counts of the rows from one position up to another: here, of none."""


class WindowRows:
    """The window's rows in one form: as they were sent, or transformed.

    They have the positions from `start` up to `end` in the stream's order of learning. All else here is a
    cache, which changes no result and is never saved.
    """

    def __init__(self, values: Floats, end: int) -> None:
        self._values, self.values = SlidingRows(values), values
        self.start, self.end = end - len(values), end
        self._drop_caches()

    def _drop_caches(self) -> None:
        self.index, self._sums = WindowIndex(), SlidingSummary()
        self._copies: dict[Hashable, tuple[object, WindowRows]] = {}
        self._summary: Floats | None = None
        self._checked_until = self._gaps_until = 0
        """Of the rows before the first position, none from the second on has a missing cell."""

    def __len__(self) -> int:
        return self.end - self.start

    def _slide(self, values: Floats, end: int, capacity: int) -> None:
        self._values.push(values, capacity)
        self.values, self._summary = self._values.rows, None
        self.start, self.end = end - len(self.values), end

    def summary(self) -> Floats:
        if self._summary is None:
            is_long = len(self.values) >= LONG_WINDOW
            self._summary = (
                self._sums.of(self.values, self.end) if is_long else statistics.summarize(self.values)
            )
        return self._summary

    def has_gaps(self, latest: int) -> bool:
        """Whether a cell is missing in so many of the latest rows."""
        if self._checked_until < self.end:
            new = self.values[max(self._checked_until - self.start, 0) :]
            if statistics.has_gaps(new):
                self._gaps_until = self.end - np.isnan(new).ravel()[::-1].argmax().item() // new.shape[1]
            self._checked_until = self.end
        return self._gaps_until > max(self.end - latest, self.start)

    def transformed(self, name: Hashable, by: object, transform: Callable[[int], Floats]) -> "WindowRows":
        """A copy, in which `transform(first)` gives the rows from `first` on.

        While `by` is the same object, only new rows are transformed.
        """
        made_by, copy = self._copies.get(name, (None, None))
        if copy is None or made_by is not by or copy.end <= self.start:
            copy = WindowRows(transform(0), self.end)
            self._copies[name] = by, copy
        elif copy.end < self.end:
            copy._slide(transform(copy.end - self.start), self.end, len(self.values))
        return copy


class Window(WindowRows):
    """`values` holds the rows as they were sent, and `records` their records, in the same order."""

    def __init__(self, values: Floats, records: Ints, end: int) -> None:
        super().__init__(values, end)
        self._records, self.records = SlidingRows(records), records
        self._counted = _NOTHING_COUNTED

    def push(self, values: Floats, records: Ints, capacity: int) -> None:
        """Add rows, and drop the oldest of those that are then past `capacity`."""
        if len(values) or len(self) > capacity:
            self._slide(values, self.end + len(values), capacity)
            self._records.push(records, capacity)
            self.records = self._records.rows

    def resize(self, capacity: int) -> None:
        """Prepare for other settings: keep at most `capacity` rows, and none of the caches."""
        self._drop_caches()
        self.push(self.values[:0], self.records[:0], capacity)

    def followed_by(self, values: Floats, codes: Ints) -> tuple[Floats, Ints]:
        """The values and records with those of rows that are about to be pushed, until they are."""
        records = np.zeros((len(codes), LABEL + 1), np.int64)
        records[:, LABEL] = codes
        return self._values.followed_by(values), self._records.followed_by(records)

    def summaries_ahead(self, values: Floats, starts: Ints, ends: Ints) -> Floats:
        """The summaries that the window will have as it slides over `values`, from `followed_by`."""
        if len(self) < LONG_WINDOW:
            return summarize_each(values, starts, ends)
        summaries, latest = np.empty((len(ends), 5, values.shape[1])), None
        for step, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
            if end != latest:
                summary, latest = self._sums.of(values[start:end], self.start + end), end
            summaries[step] = summary
        return summaries

    def relabel(self, positions: Ints, codes: Ints) -> None:
        """Give rows other class codes. Those that have left the window are skipped."""
        is_held = positions >= self.start
        self.records[positions[is_held] - self.start, LABEL] = codes[is_held]
        self._counted = _NOTHING_COUNTED

    def class_counts(self, classes: int) -> Ints:
        """How many rows each class has. Of a long window, only the two ends are counted each time."""
        labels, start = self.records[:, LABEL], self.start
        if len(labels) < LONG_WINDOW:
            return np.bincount(labels, minlength=classes)
        first, stop, middle = self._counted
        if first < start or stop + _COUNTED_ANEW < self.end or len(middle) != classes:
            middle = np.bincount(labels[_COUNTED_ANEW:], minlength=classes)
            first, stop, _ = self._counted = start + _COUNTED_ANEW, self.end, middle
        ends = np.concatenate([labels[: first - start], labels[stop - start :]])
        return middle + np.bincount(ends, minlength=classes)
