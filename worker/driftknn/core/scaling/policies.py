"""The normalization policies: whose statistics scale a new batch, and whose scale the window."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Literal, NamedTuple

import numpy as np

from driftknn.core.memory.batch import BATCH, Batch
from driftknn.core.memory.history import History
from driftknn.core.scaling import scalers
from driftknn.core.scaling.fixed_statistics import First
from driftknn.core.settings import Normalization, Scaler
from driftknn.core.types import Flags, Floats, Ints


class _Each(Enum):
    OWN = "each row by its own batch's statistics"


class Plan(NamedTuple):
    """The scalings of the two sides. None leaves a side as it is."""

    queries: Floats | None
    window: Floats | Literal[_Each.OWN] | None


@dataclass(slots=True)
class Space:
    """A batch and the window, scaled and with no cell missing: what a distance is measured in."""

    queries: Floats
    window: Floats
    categorical: Flags
    spread: Floats
    """The rows that variances are taken from."""


@dataclass(slots=True)
class Scene:
    """A batch to predict, and all that the stream knows at that moment."""

    batch: Batch
    history: History
    categorical: Flags
    first: First
    full: Floats | None
    gaps: bool
    """False if no cell is missing before scaling, which may have no statistics for a column."""

    def space(
        self, normalization: Normalization, scaler: Scaler, length: int, first_spread: bool = False
    ) -> Space:
        """The batch beside the window's latest `length` rows."""
        plan = POLICIES[normalization](self, scaler, length)
        queries = self._scaled(self.batch.values, plan.queries)
        window = self._window(plan, normalization, scaler, length)
        categorical = self.categorical
        doubt = self.gaps or plan is not _AS_SENT
        if doubt and ((window_gaps := scalers.has_gaps(window)) or scalers.has_gaps(queries)):
            whole = plan.window is None and len(window) == len(self.history.window)
            summary = self.history.window.summary() if whole else scalers.summarize(window)
            queries = scalers.fill(queries, summary, self.categorical)
            if window_gaps:
                window = scalers.fill(window, summary, self.categorical)
                # Cosine would count a column of equal categories; one of zeros it leaves out.
                categorical = categorical & (summary[scalers.KNOWN] > 0)
        return Space(queries, window, categorical, self._first(plan, scaler) if first_spread else window)

    def _scaled(self, values: Floats, by: Floats | None) -> Floats:
        return values if by is None else scalers.apply(values, by, self.categorical)

    def _window(self, plan: Plan, normalization: Normalization, scaler: Scaler, length: int) -> Floats:
        window, by = self.history.window, plan.window
        if by is _Each.OWN:
            own = window.view(scaler, by, lambda values, lessons: self._own(values, lessons, scaler))
            return own[-length:]
        if by is None or normalization == "window":
            return self._scaled(window.values[-length:], by)
        return window.view((normalization, scaler), by, lambda values, _: self._scaled(values, by))[-length:]

    def _own(self, values: Floats, lessons: Ints, scaler: Scaler) -> Floats:
        history, numbers = self.history, lessons[:, BATCH]

        def scaled(rows: Floats, number: int) -> Floats:
            return self._scaled(rows, history.scaling_of(history.batches[number], scaler))

        if len(numbers) == 1 or (numbers == numbers[0]).all():
            return scaled(values, int(numbers[0]))
        result = np.empty_like(values)
        order = np.argsort(numbers, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            result[rows] = scaled(values[rows], int(numbers[rows[0]]))
        return result

    def _first(self, plan: Plan, scaler: Scaler) -> Floats:
        """The first batch, scaled as the window is."""
        by = self.first.scaling_of(scaler) if plan.window is _Each.OWN else plan.window
        values = self._scaled(self.first.values, by)
        return scalers.fill(values, scalers.summarize(values), self.categorical)


_AS_SENT = Plan(None, None)


def _none(scene: Scene, scaler: Scaler, length: int) -> Plan:
    return _AS_SENT


def _first(scene: Scene, scaler: Scaler, length: int) -> Plan:
    return Plan(scene.first.scaling_of(scaler), scene.first.scaling_of(scaler))


def _previous(scene: Scene, scaler: Scaler, length: int) -> Plan:
    before = scene.history.batches.get(scene.batch.number - 1, scene.batch)
    return Plan(scene.history.scaling_of(before, scaler), _Each.OWN)


def _full(scene: Scene, scaler: Scaler, length: int) -> Plan:
    return Plan(scene.full, scene.full)


def _current(scene: Scene, scaler: Scaler, length: int) -> Plan:
    return Plan(scene.history.scaling_of(scene.batch, scaler), _Each.OWN)


def _window(scene: Scene, scaler: Scaler, length: int) -> Plan:
    fitted = scalers.fit(scene.history.window.values[-length:], scaler)
    return Plan(fitted, fitted)


POLICIES: dict[Normalization, Callable[[Scene, Scaler, int], Plan]] = {
    "none": _none,
    "first": _first,
    "previous": _previous,
    "full": _full,
    "current": _current,
    "window": _window,
}
USE_OWN_STATISTICS = ("previous", "current")
