"""The latest labelled rows, oldest first."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from driftknn.core.memory.sliding import Sliding
from driftknn.core.scaling.scalers import summarize
from driftknn.core.types import Floats, Ints


@dataclass(slots=True)
class _View:
    basis: object
    end: int
    rows: Sliding[np.float64]


class Window:
    """`values` holds the rows as they were sent, and `lessons` their lesson lines, in the same order.

    They take the positions from `start` up to `end` in the stream's order of learning.
    """

    def __init__(self, values: Floats, lessons: Ints, end: int) -> None:
        self._values, self._lessons = Sliding(values), Sliding(lessons)
        self._views: dict[Hashable, _View] = {}
        self._summary: Floats | None = None
        self.values, self.lessons = values, lessons
        self.start, self.end = end - len(values), end

    def __len__(self) -> int:
        return self.end - self.start

    def push(self, values: Floats, lessons: Ints, capacity: int) -> None:
        self._values.push(values, capacity)
        self._lessons.push(lessons, capacity)
        self.values, self.lessons = self._values.rows, self._lessons.rows
        self.end += len(values)
        self.start = self.end - len(self.values)
        self._summary = None

    def resize(self, capacity: int) -> None:
        """Prepare for other settings: keep at most `capacity` rows, and none of the old views."""
        self._views.clear()
        if len(self) > capacity:
            self.push(self.values[:0], self.lessons[:0], capacity)

    def summary(self) -> Floats:
        if self._summary is None:
            self._summary = summarize(self.values)
        return self._summary

    def view(self, name: Hashable, basis: object, transform: Callable[[Floats, Ints], Floats]) -> Floats:
        """`transform(values, lessons)`, worked out for new rows only while `basis` is the same object."""
        view = self._views.get(name)
        if view is None or view.basis is not basis or view.end <= self.start:
            view = self._views[name] = _View(basis, self.end, Sliding(transform(self.values, self.lessons)))
        elif view.end < self.end:
            first = view.end - self.start
            view.rows.push(transform(self.values[first:], self.lessons[first:]), len(self))
            view.end = self.end
        return view.rows.rows
