"""The long-term memory: the window's rows, and a bounded sample of those that have left it.

The sample thins out with age, so that it reaches far back, and it favours the classes that are rare in it.
The same rule of age applies to every class. If the classes covered different periods, anything that changes
with time would seem to tell them apart.
"""

import numpy as np

from driftknn.core.draws import even_draws
from driftknn.core.jit import compiled
from driftknn.core.memory.window import BATCH, LABEL, ROW
from driftknn.core.types import Flags, Floats, Ints, State

_MOST_ROWS, _MOST_CELLS = 16_000, 4_096_000
"""What the memory keeps when it is thinned. A stream of over 256 columns keeps fewer rows."""
_SLACK = 8
"""It grows by one part in so many before it is thinned again."""
_HORIZON = 65_536
"""A row's chance to be kept falls with its age, and from this age on with the square of its age."""


def most_rows(width: int, window: int) -> int:
    """How many rows the memory may hold, beside a window of this capacity."""
    return _kept_rows(width, window) * (_SLACK + 1) // _SLACK


def most_bytes(width: int, window: int) -> int:
    return most_rows(width, window) * 8 * (width + 5)


def _kept_rows(width: int, window: int) -> int:
    return max(min(_MOST_ROWS, _MOST_CELLS // max(width, 1)), window)


class LongTermMemory:
    """The first `count` entries of each array describe its rows, in the order of learning."""

    def __init__(self, width: int, window: int, start: int) -> None:
        capacity, self._window = most_rows(width, window), window
        self.start, self.count = start, 0
        """The position of the first row that it was given, and how many it holds."""
        self.values: Floats = np.zeros((capacity, width))
        self.positions, self.labels = np.zeros((2, capacity), np.int64)
        self._origins = np.zeros((capacity, 2), np.int64)
        self.weights: Floats = np.ones(capacity)
        """Under 1 for a row that is held only because its class is rare, so that votes stay unbiased."""
        self.extremes: Floats = np.full((2, width), np.nan)
        """Each column's least and greatest value."""
        self.thinned_at, self._limit = 0, 1.0
        """The position of the next row when it was last thinned, and the least cost of a row that left."""

    def add(self, values: Floats, records: Ints, end: int, window_start: int) -> Ints:
        """Take the rows that were just learned, up to position `end`. Returns the records that leave."""
        positions = np.arange(end - len(values), end)
        if self.count + len(values) <= len(self.values):
            self._append(values, records, positions)
            return records[:0]
        held = self.count
        records = np.concatenate([self.records(np.arange(held)), records])
        positions = np.concatenate([self.positions[:held], positions])
        stays = self._choose(positions, records[:, LABEL], window_start)
        values = np.concatenate([self.values[:held][stays[:held]], values[stays[held:]]])
        self.count, self.extremes[:] = 0, np.nan
        self._append(values, records[stays], positions[stays])
        self._weigh()
        return records[~stays]

    def records(self, rows: Ints) -> Ints:
        """In the form of a window's records."""
        return np.column_stack([self._origins[rows], self.labels[rows]])

    def relabel(self, positions: Ints, codes: Ints) -> None:
        is_held = positions >= self.start
        self.labels[self.positions[: self.count].searchsorted(positions[is_held])] = codes[is_held]
        if (positions[is_held] < self.thinned_at).any():  # later rows have no part in the weights
            self._weigh()

    def save(self) -> State:
        return {
            "window": self._window,
            "start": self.start,
            "rows": self.count,
            "thinned_at": self.thinned_at,
            "limit": self._limit,
        }

    def restore(self, saved: State, values: Floats, records: Ints, positions: Ints) -> None:
        if len(values) != saved["rows"]:
            raise ValueError("some of its rows are missing")
        self.thinned_at, self._limit = saved["thinned_at"], saved["limit"]
        self._append(values, records, positions)
        self._weigh()

    def _append(self, values: Floats, records: Ints, positions: Ints) -> None:
        rows = slice(self.count, self.count + len(values))
        self.values[rows], self.positions[rows], self.count = values, positions, rows.stop
        self._origins[rows], self.labels[rows] = records[:, BATCH : ROW + 1], records[:, LABEL]
        _widen(self.extremes, self.values[rows])

    def _choose(self, positions: Ints, labels: Ints, window_start: int) -> Flags:
        """The rows that stay: those of the window, and then those that cost least."""
        self.thinned_at = positions.item(-1) + 1
        costs = even_draws(positions) * self._age_costs(positions) * _class_costs(labels)
        costs[positions >= window_start] = 0
        kept = _kept_rows(self.values.shape[1], self._window)
        self._limit = np.partition(costs, kept).item(kept)
        return costs < self._limit

    def _age_costs(self, positions: Ints) -> Floats:
        ages = self.thinned_at - positions
        return ages * (1 + ages / _HORIZON)

    def _weigh(self) -> None:
        """A weight is the chance that a row of that age and the commonest class stayed, over its own."""
        self.weights[:] = 1
        if thinned := self.positions[: self.count].searchsorted(self.thinned_at):
            odds = self._age_costs(self.positions[:thinned]) / self._limit
            own_odds = odds * _class_costs(self.labels[:thinned])
            self.weights[:thinned] = np.maximum(own_odds, 1) / np.maximum(odds, 1)


def _class_costs(labels: Ints) -> Floats:
    """By row. With squared shares, a class with 1% of a stream's rows holds about a sixth of the memory."""
    counts = np.bincount(labels)
    shares: Floats = counts / counts.max()
    return (shares * shares)[labels]


@compiled
def _widen(extremes: Floats, values: Floats) -> None:
    for row in values:
        for column, value in enumerate(row):
            if not np.isnan(value):
                least, greatest = extremes[0, column], extremes[1, column]
                extremes[0, column] = least if least <= value else value
                extremes[1, column] = greatest if greatest >= value else value
