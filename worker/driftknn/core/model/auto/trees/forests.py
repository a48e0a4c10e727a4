"""Auto's two forests. One learns from the whole memory, and one from the eras that fit the present."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.memory.long_term import LongTermMemory
from driftknn.core.model.auto.trees import forest
from driftknn.core.model.auto.trees.forest import Forest
from driftknn.core.model.auto.trees.growth import Shape
from driftknn.core.model.auto.trees.relevance import ERA_ROWS, relevance_by_era
from driftknn.core.model.auto.trees.splits import Examples, Rows, uniform
from driftknn.core.model.vote import Votes
from driftknn.core.types import NONE, Flags, Floats, Ints, State

_GROW_EVERY = 100
"""After how many labelled rows the trees are first grown, and then some are grown again."""
_STEPS_PER_ROW, _STEPS_PER_CELL = 850, 38
"""What each labelled row earns a forest. Wide rows earn more, as the views spend more on them too."""
_OUT_OF_RANGE = 2.0
"""The forests count half for a row that is outside the memory's range of a column by 1/2 of that range."""


def most_bytes(rows: int) -> int:
    return 2 * forest.most_bytes(rows) + 3 * 8 * rows


class Forests:
    def __init__(self) -> None:
        self._lasting = Forest("lasting", Shape(12, 3, by_age=False), first_seed=1)
        self._current = Forest("current", Shape(12, 14, by_age=True), first_seed=2**29)
        self._both = self._lasting, self._current
        self._grown_at = 0
        """The position of the next row when trees were last grown."""
        self._era_ends, self._era_relevance = np.zeros(0, np.int64), np.zeros(0)
        """The position of each era's last row, and its relevance. Later rows have a relevance of 1."""
        self._forget_rows()

    def _forget_rows(self) -> None:
        self._placed, self._thinned_at = 0, NONE
        """How many of the memory's rows are in the leaves, and the memory's `thinned_at` at that time."""
        self._positions = np.zeros(0, np.int64)
        self._relevance = self._ones = np.zeros(0)
        """By row of the memory."""

    @property
    def can_vote(self) -> bool:
        return bool(self._lasting.numbers)

    @property
    def next_growth(self) -> int:
        """The position of the next row when trees are next grown, once they can vote."""
        return self._grown_at + _GROW_EVERY

    def adapt(self, memory: LongTermMemory, categorical: Flags, classes: int) -> None:
        examples, capacity = self._follow(memory, categorical), len(memory.values)
        end = examples.positions.item(-1) + 1
        if memory.count < _GROW_EVERY or (self.can_vote and end < self.next_growth):
            return
        if self.can_vote:  # before any tree has been fitted to the latest rows
            self._era_relevance = relevance_by_era(self._lasting.trees, examples.labels, classes)
            last_rows = np.arange(1, len(self._era_relevance) + 1) * ERA_ROWS - 1
            self._era_ends = examples.positions[np.minimum(last_rows, memory.count - 1)]
            self._spread_relevance(examples.positions)
        steps = min(end - self._grown_at, capacity) * (_STEPS_PER_ROW + _STEPS_PER_CELL * len(categorical))
        for each, chances in zip(self._both, (self._ones, self._relevance), strict=True):
            each.grow(examples, partial(_sample_by_class, examples.labels, classes, chances), steps, capacity)
        self._grown_at = end

    def vote(
        self, queries: Floats, held: Ints, memory: LongTermMemory, categorical: Flags, classes: int
    ) -> list[Votes]:
        """Each forest's votes for the classes. On each query, only the first `held` rows vote."""
        return self._vote(queries, held, memory, categorical, memory.labels, classes)

    def nearest(self, queries: Floats, memory: LongTermMemory, categorical: Flags) -> list[Votes]:
        """Each forest's votes by the row of the memory that cast them."""
        held = np.full(len(queries), memory.count)
        return self._vote(queries, held, memory, categorical, np.arange(memory.count), memory.count)

    def _vote(
        self,
        queries: Floats,
        held: Ints,
        memory: LongTermMemory,
        categorical: Flags,
        choices: Ints,
        most: int,
    ) -> list[Votes]:
        examples = self._follow(memory, categorical)
        return [
            each.vote(queries, held, examples, memory.weights, relevance, choices, most)
            for each, relevance in zip(self._both, (self._ones, self._relevance), strict=True)
        ]

    def _follow(self, memory: LongTermMemory, categorical: Flags) -> Examples:
        """Bring the leaves up to date with the memory. Only after a restore does a vote find them behind."""
        count, capacity, places = memory.count, len(memory.values), None
        positions = memory.positions[:count]
        examples = Examples(memory.values[:count], memory.labels[:count], positions, categorical)
        if self._thinned_at != memory.thinned_at:
            before = self._positions[: self._placed]
            places = np.minimum(positions.searchsorted(before), count - 1)
            places[positions[places] != before] = NONE
            self._placed, self._thinned_at = int(np.count_nonzero(places != NONE)), memory.thinned_at
            self._positions, self._ones = memory.positions.copy(), np.ones(capacity)
            self._spread_relevance(positions)
        if places is not None or self._placed < count:
            for each in self._both:
                each.follow(examples, places, self._placed, capacity)
            self._positions[self._placed : count], self._placed = positions[self._placed :], count
        return examples

    def _spread_relevance(self, positions: Ints) -> None:
        self._relevance = self._ones.copy()
        eras = self._era_ends.searchsorted(positions)
        self._relevance[: len(positions)] = np.append(self._era_relevance, 1.0)[eras]

    def clear(self) -> None:
        """Drop the trees. Those that are grown later still get new numbers."""
        for each in self._both:
            each.clear()
        self._era_ends, self._era_relevance = self._era_ends[:0], self._era_relevance[:0]
        self._forget_rows()

    def save(self) -> State:
        eras = {"era_ends": self._era_ends, "era_relevance": self._era_relevance}
        return {"grown_at": self._grown_at, **eras, **{each.name: each.save() for each in self._both}}

    def parts(self) -> dict[str, Callable[[], State]]:
        return {
            f"{each.name}.{number}": partial(each.save_tree, number)
            for each in self._both
            for number in each.numbers
        }

    def restore(self, saved: State, parts: Mapping[str, State]) -> None:
        self._grown_at = saved["grown_at"]
        self._era_ends, self._era_relevance = saved["era_ends"], saved["era_relevance"]
        for each in self._both:
            each.restore(saved[each.name], parts)


@compiled
def _sample_by_class(labels: Ints, classes: int, chances: Floats, seed: int) -> Rows:
    """Rows that were each drawn with its chance, sorted by class."""
    starts, is_drawn = np.zeros(classes + 1, np.int64), np.empty(len(labels), np.bool_)
    for row, code in enumerate(labels):
        is_drawn[row] = uniform((seed << 32) - 1 - row) < chances[row]
        starts[code + 1] += is_drawn[row]
    for code in range(classes):
        starts[code + 1] += starts[code]
    rows = np.empty(starts[classes], np.int16)
    for row, code in enumerate(labels):
        if is_drawn[row]:
            rows[starts[code]] = row
            starts[code] += 1
    return rows


@compiled
def familiarity(queries: Floats, extremes: Floats, categorical: Flags, rows_apart: bool) -> Floats:
    """By row: 1 within the memory's ranges, and near 0 far outside them, where thresholds mean nothing.

    When many rows are outside, the range has moved, so those that are still inside count as strange too.
    `extremes` has the memory's for each row, or once for all.
    """
    found, mean = np.empty(len(queries)), 0.0
    for row in range(len(queries)):
        furthest, at = 0.0, row if len(extremes) > 1 else 0
        for column in range(len(categorical)):
            # Halves, so that no difference overflows.
            value, least, greatest = (
                queries[row, column] / 2,
                extremes[at, 0, column] / 2,
                extremes[at, 1, column] / 2,
            )
            if (value < least or value > greatest) and least < greatest and not categorical[column]:
                furthest = max(furthest, max(least - value, value - greatest) / (greatest - least))
        found[row] = 1 / (1 + (_OUT_OF_RANGE * furthest) * (_OUT_OF_RANGE * furthest))
        mean += found[row] / len(queries)
    return found * (found * found) if rows_apart else found * (mean * mean)
