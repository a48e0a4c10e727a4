"""The vote of the neighbours."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from driftknn.core.jit import compiled
from driftknn.core.memory.batch import LABEL
from driftknn.core.types import Floats, Ints


@dataclass(slots=True)
class Verdict:
    """The answer for a batch of n rows."""

    classes: Ints
    """(n,) class codes."""
    confidence: Floats
    """(n,) the winner's share of the vote."""
    neighbours: Ints
    """(n, k) indices into the whole window, nearest first."""
    distances: Floats
    """(n, k)"""
    probabilities: Callable[[], Floats]
    """Works out the (n, classes) shares of the vote, which few callers want."""
    trials: NDArray[np.uint8] | None = None
    yardstick: Floats | None = None
    """(n, 1) distances for the drift signal, where those above change their metric from batch to batch."""


def vote(neighbours: Ints, distances: Floats, lessons: Ints, classes: int) -> Verdict:
    """One neighbour, one vote. `lessons` are the window's."""

    def probabilities() -> Floats:
        votes = np.zeros((len(neighbours), classes))
        np.add.at(votes, (np.arange(len(neighbours))[:, None], lessons[neighbours, LABEL]), 1)
        votes /= neighbours.shape[1]
        return votes

    winners, confidence = np.empty(len(neighbours), np.int64), np.empty(len(neighbours))
    _count(neighbours, lessons, classes, winners, confidence)
    return Verdict(winners, confidence, neighbours, distances, probabilities)


@compiled
def _count(neighbours: Ints, lessons: Ints, classes: int, winners: Ints, confidence: Floats) -> None:
    """A tie goes to the class with more rows in the window, then to the nearer neighbour."""
    rows, k = neighbours.shape
    common, votes, labels = np.zeros(classes, np.int64), np.zeros(classes, np.int64), np.empty(k, np.int64)
    counted = False  # the window is counted at the first tie, which may never come
    for row in range(rows):
        best, agree = lessons[neighbours[row, 0], LABEL], 0
        for place in range(k):
            labels[place] = lessons[neighbours[row, place], LABEL]
            agree += labels[place] == best
        if 2 * agree > k:  # the usual case, which needs no tally
            winners[row], confidence[row] = best, agree / k
            continue
        for label in labels:
            votes[label] += 1
        for rival in labels:
            if (votes[rival] == votes[best]) & (rival != best):
                for line in range(0 if counted else len(lessons)):
                    common[lessons[line, LABEL]] += 1
                counted = True
                best = rival if common[rival] > common[best] else best
            best = rival if votes[rival] > votes[best] else best
        winners[row], confidence[row] = best, votes[best] / k
        for label in labels:
            votes[label] = 0
