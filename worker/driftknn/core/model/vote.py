"""The vote of the neighbours, which every predictor counts with one kernel."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.memory.window import LABEL
from driftknn.core.types import Bytes, Floats, Ints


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


@compiled
def no_votes(rows: int, classes: int, most_neighbours: int) -> Votes:
    shape = rows, max(2, min(classes, most_neighbours))
    return Votes(np.zeros(shape, np.int64), np.zeros(shape), np.zeros(rows, np.int64), np.zeros(rows))


@compiled
def add_votes(
    votes: Votes,
    rows: Ints,
    neighbours: Ints,
    weights: Floats,
    records: Ints,
    classes: int,
    by_frequency: bool,
) -> None:
    """Add the votes of `neighbours`, which index the window's `records`, to these `rows` of `votes`.

    `weights` has a line for each row, or one line for all. A tie goes to the class with more rows in the
    window if `by_frequency`, and then to the class that is ahead already, or whose neighbour is nearer.
    """
    codes, sums, counts, totals = votes
    slots, frequency = np.full(classes, -1), np.zeros(classes, np.int64)
    for index, row in enumerate(rows):
        count, total, line = counts[row], 0.0, index if len(weights) > 1 else 0
        for slot in range(count):
            slots[codes[row, slot]] = slot
        for place in range(neighbours.shape[1]):
            code = records[neighbours[index, place], LABEL]
            if slots[code] < 0:
                slots[code], codes[row, count] = count, code
                count += 1
            sums[row, slots[code]] += weights[line, place]
        for slot in range(count):
            slots[codes[row, slot]] = -1
            total += sums[row, slot]
        counts[row], totals[row] = count, total
        for rank in range(2):
            best = rank
            for slot in range(rank + 1, count):
                if sums[row, slot] != sums[row, best]:
                    best = slot if sums[row, slot] > sums[row, best] else best
                    continue
                if by_frequency:  # the window is counted at the first tie, which may never come
                    by_frequency = False
                    for record in range(len(records)):
                        frequency[records[record, LABEL]] += 1
                best = slot if frequency[codes[row, slot]] > frequency[codes[row, best]] else best
            codes[row, rank], codes[row, best] = codes[row, best], codes[row, rank]
            sums[row, rank], sums[row, best] = sums[row, best], sums[row, rank]


def equal_vote(neighbours: Ints, distances: Floats, records: Ints, classes: int) -> Prediction:
    """One neighbour, one vote."""
    rows, k = neighbours.shape

    def probabilities() -> Floats:
        votes = no_votes(rows, classes, k)
        add_votes(votes, np.arange(rows), neighbours, np.ones((1, k)), records, classes, True)
        return votes.probabilities(classes)

    winners, confidence = np.empty(rows, np.int64), np.empty(rows)
    _equal_winners(neighbours, records, classes, True, winners, confidence)
    return Prediction(winners, confidence, probabilities, neighbours, distances, distances)


@compiled
def _equal_winners(
    neighbours: Ints, records: Ints, classes: int, by_frequency: bool, winners: Ints, confidence: Floats
) -> None:
    """Mostly the nearest neighbour's class has a majority, which is found in a quarter of the time.

    `by_frequency` is always true. As a constant, it would make numba compile `add_votes` a second time.
    """
    rows, k = neighbours.shape
    disputed, count = np.empty(rows, np.int64), 0
    for row in range(rows):
        nearest, agree = records[neighbours[row, 0], LABEL], 0
        for place in range(k):
            agree += records[neighbours[row, place], LABEL] == nearest
        winners[row], confidence[row], disputed[count] = nearest, agree / k, row
        count += 2 * agree <= k
    if count:
        votes, voters = no_votes(count, classes, k), neighbours[disputed[:count]]
        add_votes(votes, np.arange(count), voters, np.ones((1, k)), records, classes, by_frequency)
        for index in range(count):
            winners[disputed[index]] = votes.codes[index, 0]
            confidence[disputed[index]] = votes.weights[index, 0] / k
