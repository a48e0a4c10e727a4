"""The vote of the neighbours, equal or weighted."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.memory.window import LABEL
from driftknn.core.types import Bytes, Floats, Ints

_UNCOUNTED = np.zeros(0, np.int64)


class Voters(Protocol):
    """A window, or what it will be after more rows."""

    @property
    def records(self) -> Ints: ...
    def class_counts(self, classes: int) -> Ints: ...


class Trials(NamedTuple):
    """What a predictor wants back with the labels of some rows: a line of bytes for each."""

    rows: Ints
    lines: Bytes


@dataclass(slots=True)
class Prediction:
    """The answer for a batch of n rows."""

    classes: Ints
    """(n,) class codes."""
    confidence: Floats
    """(n,) the winner's share of the vote."""
    probabilities: Callable[[], Floats]
    """Works out the (n, classes) shares of the vote, which few callers want."""
    neighbours: Ints
    """(n, k) indices into the long-term memory if there is one, and else the window. Nearest first."""
    distances: Floats
    """(n, k)"""
    drift_distances: Floats
    """The same for the drift signal, which needs a distance that stays the same from batch to batch."""
    trials: Mapping[str, Trials] = field(default_factory=dict)
    """By the name of the attachment that holds them."""
    tree_neighbours: Callable[[Ints, Ints, int], Iterator[tuple[Ints, Floats]]] | None = None
    """If trees voted too. Given some rows, a class for each and a count, it finds for each row up to so many
    of that class that cast most of the trees' vote. A distance is 1 less the share that was cast."""


class Votes(NamedTuple):
    """Each row's first `counts` entries of `codes` are classes with these `weights`, the best two first."""

    codes: Ints
    weights: Floats
    counts: Ints
    totals: Floats

    def probabilities(self, classes: int) -> Floats:
        table = np.zeros((len(self.codes), classes))
        np.add.at(table, (np.arange(len(table))[:, None], self.codes), self.weights / self.totals[:, None])
        return table


def no_votes(rows: int, classes: int, most_neighbours: int) -> Votes:
    shape = rows, max(2, min(classes, most_neighbours))
    return Votes(np.zeros(shape, np.int64), np.zeros(shape), np.zeros(rows, np.int64), np.zeros(rows))


@compiled
def add_vote(votes: Votes, row: int, choices: Ints, weights: Floats, slots: Ints) -> None:
    """Add to a row of `votes` the `weights` of the classes in `choices`, which may recur.

    `slots` has -1 for each class, and is left so. A tie goes to the class that is ahead already, or was
    chosen first.
    """
    codes, sums, counts, totals = votes
    count, total = counts[row], 0.0
    for slot in range(count):
        slots[codes[row, slot]] = slot
    for place, code in enumerate(choices):
        if slots[code] < 0:
            slots[code], codes[row, count] = count, code
            count += 1
        sums[row, slots[code]] += weights[place]
    for slot in range(count):
        slots[codes[row, slot]] = -1
        total += sums[row, slot]
    counts[row], totals[row] = count, total
    for rank in range(2):
        best = rank
        for slot in range(rank + 1, count):
            best = slot if sums[row, slot] > sums[row, best] else best
        codes[row, rank], codes[row, best] = codes[row, best], codes[row, rank]
        sums[row, rank], sums[row, best] = sums[row, best], sums[row, rank]


def equal_vote(neighbours: Ints, distances: Floats, window: Voters, classes: int) -> Prediction:
    """One neighbour, one vote. A tie goes to the class with more rows in the window, then to the nearer."""
    (rows, k), records = neighbours.shape, window.records

    def probabilities() -> Floats:
        cells = records[neighbours, LABEL] + classes * np.arange(rows)[:, None]
        shares: Floats = np.bincount(cells.ravel(), minlength=rows * classes) / k
        return shares.reshape(rows, classes)

    winners, confidence = np.empty(rows, np.int64), np.empty(rows)
    if not _equal_winners(neighbours, records, classes, _UNCOUNTED, winners, confidence):
        _equal_winners(neighbours, records, classes, window.class_counts(classes), winners, confidence)
    return Prediction(winners, confidence, probabilities, neighbours, distances, distances)


@compiled
def _equal_winners(
    neighbours: Ints, records: Ints, classes: int, class_counts: Ints, winners: Ints, confidence: Floats
) -> bool:
    """Returns False at the first tie if `class_counts` is empty. They are counted only for a tie."""
    (rows, k), votes = neighbours.shape, np.zeros(classes, np.int64)
    for row in range(rows):
        winner, most = records[np.uint64(neighbours[row, 0]), LABEL], 1
        for place in range(1, k):
            most += records[np.uint64(neighbours[row, place]), LABEL] == winner
        if 2 * most <= k:  # mostly the nearest neighbour's class has a majority
            for place in range(k):
                votes[records[neighbours[row, place], LABEL]] += 1
            for place in range(k):
                code = records[neighbours[row, place], LABEL]
                is_tied = votes[code] == most and code != winner
                if is_tied and not len(class_counts):
                    return False
                if votes[code] > most or (is_tied and class_counts[code] > class_counts[winner]):
                    winner, most = code, votes[code]
                votes[code] = 0
        winners[row], confidence[row] = winner, most / k
    return True
