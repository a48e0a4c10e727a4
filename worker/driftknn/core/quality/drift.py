"""Signs of drift that need no labels: how a new batch differs from the window."""

import math
from dataclasses import dataclass

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.rows import Schema
from driftknn.core.scaling.statistics import DEVIATION, HIGH, KNOWN, LOW, MEAN, ROUNDING, summarize
from driftknn.core.scaling.stretches import summarize_each
from driftknn.core.types import Flags, Floats, State

SMOOTHING_ROWS = 200
"""The signals of a batch with fewer rows than this are averaged with those of the batches before it."""
LEVEL_ROWS = 5000
"""About how many rows make up the recent level of the neighbour distance."""
SHIFTED_COLUMNS = 3
LARGEST_SHIFT = 100.0
LARGEST_RATIO = 1e6

_OUTSIDE, _DISTANCE, _LEVEL, _LEVEL_ROWS, _SHIFTS = range(5)


@dataclass(slots=True)
class Drift:
    outside: float
    """The share of numeric values outside the window's range."""
    distance_ratio: float
    """The mean distance to the nearest neighbour over its recent level."""
    shifted: list[tuple[str, float]]
    """The columns whose means moved most, and by how many pooled standard deviations."""

    def describe(self) -> dict[str, object]:
        return {
            "outside": self.outside,
            "distance_ratio": self.distance_ratio,
            "shifted": [{"column": column, "shift": shift} for column, shift in self.shifted],
        }


class DriftMeter:
    def __init__(self, saved: State | None = None) -> None:
        self._state: Floats = saved["state"] if saved else np.zeros(0)
        self._basis: str = saved["basis"] if saved else ""
        """Names the distance in use. The recent level of the distance starts again when this changes."""

    def save(self) -> State:
        return {"state": self._state, "basis": self._basis}

    def measure(self, values: Floats, window: Floats, distances: Floats, schema: Schema, basis: str) -> Drift:
        """Compare a batch with the summary of the window, given its distances to its neighbours."""
        return self._measure(values, summarize(values)[None], window[None], distances, schema, basis)[0]

    def measure_each(
        self, values: Floats, windows: Floats, distances: Floats, schema: Schema, basis: str
    ) -> list[Drift]:
        """As `measure` for one row after another, each with the summary of its own window."""
        rows = np.arange(len(values))
        return self._measure(
            values, summarize_each(values, rows, rows + 1), windows, distances, schema, basis
        )

    def _measure(
        self, values: Floats, batches: Floats, windows: Floats, distances: Floats, schema: Schema, basis: str
    ) -> list[Drift]:
        """`values` and `distances` hold batches of one size, and the other two their summaries."""
        if not len(self._state):
            self._state = np.zeros(_SHIFTS + values.shape[1])
        if basis != self._basis:
            self._basis, self._state[_LEVEL_ROWS] = basis, 0
        signals, names = np.zeros((len(batches), 1 + SHIFTED_COLUMNS, 2)), schema.names
        _find_signals(self._state, values, batches, windows, schema.categorical, distances, signals)
        return [_drift(each, names) for each in signals.tolist()]


def _drift(signals: list[list[float]], names: tuple[str, ...]) -> Drift:
    (outside, ratio), *top = signals
    return Drift(outside, ratio, [(names[int(column)], shift) for column, shift in top if shift])


@compiled
def _find_signals(
    state: Floats,
    values: Floats,
    batches: Floats,
    windows: Floats,
    categorical: Flags,
    distances: Floats,
    signals: Floats,
) -> None:
    for at in range(len(batches)):
        size = len(values) // len(batches)
        start, stop = at * size, (at + 1) * size
        signals[at, 0, 0] = _compare_columns(state, values[start:stop], batches[at], windows[at], categorical)
        signals[at, 0, 1] = _distance_ratio(state, distances[start:stop])
        _largest_shifts(state, signals[at, 1:])


@compiled
def _rounded(value: float) -> float:
    return float(np.rint(value * 1e4) / 1e4)


@compiled
def _compare_columns(
    state: Floats, values: Floats, batch: Floats, window: Floats, categorical: Flags
) -> float:
    rows, columns = values.shape
    weight = min(1.0, rows / SMOOTHING_ROWS)
    outside, known = 0.0, 0.0
    for column in range(columns):
        shift = 0.0
        if not categorical[column] and batch[KNOWN, column] and window[KNOWN, column]:
            low, high, beyond = window[LOW, column], window[HIGH, column], 0
            low, high = low - ROUNDING * abs(low), high + ROUNDING * abs(high)
            if batch[LOW, column] < low or batch[HIGH, column] > high:
                for row in range(rows):
                    beyond += (values[row, column] < low) | (values[row, column] > high)
            outside += beyond
            known += batch[KNOWN, column]
            larger = max(batch[DEVIATION, column], window[DEVIATION, column])
            if larger:
                smaller = min(batch[DEVIATION, column], window[DEVIATION, column]) / larger
                shift = (
                    (batch[MEAN, column] - window[MEAN, column]) / larger / math.sqrt((1 + smaller**2) / 2)
                )
            elif beyond:
                shift = math.copysign(LARGEST_SHIFT, batch[MEAN, column] - window[MEAN, column])
        shift = max(-LARGEST_SHIFT, min(shift, LARGEST_SHIFT))
        state[_SHIFTS + column] += weight * (shift - state[_SHIFTS + column])
    state[_OUTSIDE] += weight * (outside / max(known, 1.0) - state[_OUTSIDE])
    return _rounded(state[_OUTSIDE])


@compiled
def _distance_ratio(state: Floats, distances: Floats) -> float:
    rows, mean = len(distances), 0.0
    for row in range(rows):
        mean += min(distances[row, 0], 1e300) / rows
    if not state[_LEVEL_ROWS]:
        state[_DISTANCE] = state[_LEVEL] = mean
    state[_DISTANCE] += min(1.0, rows / SMOOTHING_ROWS) * (mean - state[_DISTANCE])
    ratio = 1.0 if state[_DISTANCE] == state[_LEVEL] else state[_DISTANCE] / state[_LEVEL]
    state[_LEVEL_ROWS] = min(state[_LEVEL_ROWS] + rows, LEVEL_ROWS)
    state[_LEVEL] += min(1.0, rows / state[_LEVEL_ROWS]) * (mean - state[_LEVEL])
    return _rounded(min(ratio, LARGEST_RATIO))


@compiled
def _largest_shifts(state: Floats, top: Floats) -> None:
    """Fill `top` with lines of (column, size of shift), largest first."""
    for column in range(len(state) - _SHIFTS):
        shift, place = _rounded(abs(state[_SHIFTS + column])), SHIFTED_COLUMNS
        while place and shift > top[place - 1, 1]:
            place -= 1
            if place + 1 < SHIFTED_COLUMNS:
                top[place + 1, 0], top[place + 1, 1] = top[place, 0], top[place, 1]
            top[place, 0], top[place, 1] = column, shift
