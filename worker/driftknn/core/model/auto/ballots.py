"""The candidates' votes. A candidate is a view and a rule: how many neighbours vote, and how recent."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftknn.core.jit import compiled
from driftknn.core.types import Floats, Ints

DEPTH = 48
"""How many neighbours a search finds. The one after a rule's last sets the scale of its says."""
RULES = ((5, 1), (6, 1), (18, 1), (DEPTH - 1, 1), (10, 4), (4, 16))
"""Pairs (k, part): of the neighbours found, the nearest k in the latest 1/part of the view vote."""
LEVELS = 15
"""A share of the vote is recorded in half a byte."""

_SHARP = 0
"""The rule under which a neighbour a tenth further than the nearest has under half its say."""
_LEAST_SAY = 0.02


class Found(NamedTuple):
    """(rows, neighbours), nearest first. The row learned last has age 0, and `length` is the view's."""

    ages: Ints
    distances: Floats
    length: int


class Box(NamedTuple):
    """The votes so far: each row's first `counts` entries of `codes` are classes, with these `votes`.

    The winner comes first and the runner-up second. A tie goes to the class that was there first.
    """

    codes: Ints
    votes: Floats
    counts: Ints
    totals: Floats


def empty_box(rows: int, classes: int, views: int) -> Box:
    shape = rows, max(2, min(classes, views * DEPTH))
    return Box(np.zeros(shape, np.int64), np.zeros(shape), np.zeros(rows, np.int64), np.zeros(rows))


@compiled
def _fill(ages: Ints, distances: Floats, length: int, row: int, says: Floats, spans: Ints) -> None:
    """Each rule's say for each of a row's neighbours, summing to 1. Only the first `spans[rule]` are set."""
    depth = ages.shape[1]
    for rule in range(len(RULES)):
        k, part = RULES[rule]
        first, stop, reach = 0, min(k, depth), length // part
        if part > 1:
            while first < depth and ages[row, first] >= reach:
                first += 1
            stop, count = first, 0
            while stop < depth and count + (ages[row, stop] < reach) <= k:
                count += ages[row, stop] < reach
                stop += 1
            if not count:  # none is recent enough, so the nearest speaks
                first, stop, reach = 0, 1, length
        least, edge = distances[row, first], distances[row, min(stop, depth - 1)]
        if rule == _SHARP:
            for place in range(stop):
                say = least / distances[row, place] if distances[row, place] > least else 1.0
                say *= say
                say *= say
                says[rule, place] = say * say
        else:
            for place in range(stop):
                say = math.sqrt((edge - distances[row, place]) / (edge - least)) if edge > least else 1.0
                says[rule, place] = say + _LEAST_SAY if ages[row, place] < reach else 0.0
        total = 0.0
        for place in range(stop):
            total += says[rule, place]
        for place in range(stop):
            says[rule, place] *= 1 / total
        spans[rule] = stop


@compiled
def cast(
    ages: Ints,
    distances: Floats,
    length: int,
    trust: Floats,
    labels: Ints,
    classes: int,
    rows: Ints,
    codes: Ints,
    votes: Floats,
    counts: Ints,
    totals: Floats,
) -> float:
    """Add what a view found to `rows` of a box, each rule by its `trust`. `labels` are the window's, by age.

    A row's votes are scaled by its clarity, which is near 0 if its nearest neighbour is hardly nearer than
    its furthest. That is so far outside the window, and shows without labels that drift has blinded a view.
    Returns the mean clarity.
    """
    depth, mean = ages.shape[1], 0.0
    says, spans, pooled = np.empty((len(RULES), depth)), np.empty(len(RULES), np.int64), np.zeros(depth)
    slots = np.full(classes, -1)
    for index, row in enumerate(rows):
        clarity = 1.001 - (distances[index, 0] / distances[index, -1] if distances[index, -1] else 0.0)
        clarity *= clarity
        mean += clarity / len(rows)
        _fill(ages, distances, length, index, says, spans)
        for rule in range(len(RULES)):
            weight = trust[rule] * clarity
            for place in range(spans[rule]):
                pooled[place] += weight * says[rule, place]
        count, total = counts[row], 0.0
        for slot in range(count):
            slots[codes[row, slot]] = slot
        for place in range(depth):
            code = labels[ages[index, place]]
            if slots[code] < 0:
                slots[code], codes[row, count] = count, code
                count += 1
            votes[row, slots[code]] += pooled[place]
            pooled[place] = 0.0
        for slot in range(count):
            slots[codes[row, slot]] = -1
            total += votes[row, slot]
        counts[row], totals[row] = count, total
        for rank in range(2):
            best = rank
            for slot in range(rank + 1, count):
                best = slot if votes[row, slot] > votes[row, best] else best
            codes[row, rank], codes[row, best] = codes[row, best], codes[row, rank]
            votes[row, rank], votes[row, best] = votes[row, best], votes[row, rank]
    return mean


@compiled
def record(ages: Ints, distances: Floats, length: int, labels: Ints, rivals: Ints) -> NDArray[np.uint8]:
    """(rows, rules): each rule's shares for a row's two `rivals`, the first in the high half of the byte."""
    marks = np.empty((len(ages), len(RULES)), np.uint8)
    says, spans = np.empty((len(RULES), ages.shape[1])), np.empty(len(RULES), np.int64)
    for row in range(len(ages)):
        _fill(ages, distances, length, row, says, spans)
        for rule in range(len(RULES)):
            first, second = 0.0, 0.0
            for place in range(spans[rule]):
                code = labels[ages[row, place]]
                first += says[rule, place] * (code == rivals[row, 0])
                second += says[rule, place] * ((code == rivals[row, 1]) & (code != rivals[row, 0]))
            marks[row, rule] = round(first * LEVELS) << 4 | round(second * LEVELS)
    return marks
