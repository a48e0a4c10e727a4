"""The voting rules: how many of the neighbours that a view found vote, and with what weights."""

import math
from typing import NamedTuple

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.memory.window import LABEL
from driftknn.core.types import Bytes, Floats, Ints

DEPTH = 48
"""How many neighbours a search finds. The one after a rule's last voter sets the scale of its weights."""
RULES = ((5, 1), (6, 1), (18, 1), (DEPTH - 1, 1), (10, 4), (4, 16))
"""Pairs (k, part): of the neighbours found, the nearest k in the latest 1/part of the view vote."""
RULE_NAMES = [f"{k}/{part}" for k, part in RULES]
"""The names under which what was learned about each rule is stored."""
LEVELS = 15
"""A share of the vote is recorded in half a byte."""

_SHARP = 0
"""The rule under which a neighbour a tenth further than the nearest has under half the nearest's weight."""
_LEAST_WEIGHT = 0.02


class Neighbours(NamedTuple):
    """(rows, neighbours), nearest first. The row learned last has age 0, and `length` is the view's."""

    ages: Ints
    distances: Floats
    length: int


@compiled
def _weigh(ages: Ints, distances: Floats, length: int, row: int, weights: Floats, spans: Ints) -> None:
    """Each rule's weights for a row's neighbours, summing to 1. Only the first `spans[rule]` are set."""
    depth = ages.shape[1]
    for rule in range(len(RULES)):
        k, part = RULES[rule]
        first, stop, age_limit = 0, min(k, depth), length // part
        if part > 1:
            while first < depth and ages[row, first] >= age_limit:
                first += 1
            stop, count = first, 0
            while stop < depth and count + (ages[row, stop] < age_limit) <= k:
                count += ages[row, stop] < age_limit
                stop += 1
            if not count:  # no neighbour is recent enough, so the nearest votes alone
                first, stop, age_limit = 0, 1, length
        least, edge = distances[row, first], distances[row, min(stop, depth - 1)]
        if rule == _SHARP:
            for place in range(stop):
                weight = least / distances[row, place] if distances[row, place] > least else 1.0
                weight *= weight
                weight *= weight
                weights[rule, place] = weight * weight
        else:
            for place in range(stop):
                weight = math.sqrt((edge - distances[row, place]) / (edge - least)) if edge > least else 1.0
                weights[rule, place] = weight + _LEAST_WEIGHT if ages[row, place] < age_limit else 0.0
        total = 0.0
        for place in range(stop):
            total += weights[rule, place]
        for place in range(stop):
            weights[rule, place] *= 1 / total
        spans[rule] = stop


@compiled
def blended_weights(
    ages: Ints, distances: Floats, length: int, rule_weights: Floats
) -> tuple[Floats, Floats, float]:
    """Each neighbour's weight under all the rules together, each row's contrast, and their mean.

    A row's weights are scaled by its contrast, which is near 0 if its nearest neighbour is hardly nearer than
    its furthest. That happens far outside the window, so it reveals a view spoilt by drift without labels.
    """
    blended, contrasts, mean = np.zeros(ages.shape), np.empty(len(ages)), 0.0
    weights, spans = np.empty((len(RULES), ages.shape[1])), np.empty(len(RULES), np.int64)
    for row in range(len(ages)):
        contrast = 1.001 - (distances[row, 0] / distances[row, -1] if distances[row, -1] else 0.0)
        contrast *= contrast
        contrasts[row], mean = contrast, mean + contrast / len(ages)
        _weigh(ages, distances, length, row, weights, spans)
        for rule in range(len(RULES)):
            factor = rule_weights[rule] * contrast
            for place in range(spans[rule]):
                blended[row, place] += factor * weights[rule, place]
    return blended, contrasts, mean


@compiled
def shares(ages: Ints, distances: Floats, length: int, records: Ints, top_two: Ints) -> Bytes:
    """(rows, rules): each rule's shares for a row's `top_two` classes, the first in the byte's high half."""
    packed = np.empty((len(ages), len(RULES)), np.uint8)
    weights, spans = np.empty((len(RULES), ages.shape[1])), np.empty(len(RULES), np.int64)
    for row in range(len(ages)):
        _weigh(ages, distances, length, row, weights, spans)
        for rule in range(len(RULES)):
            first, second = 0.0, 0.0
            for place in range(spans[rule]):
                code = records[len(records) - 1 - ages[row, place], LABEL]
                first += weights[rule, place] * (code == top_two[row, 0])
                second += weights[rule, place] * ((code == top_two[row, 1]) & (code != top_two[row, 0]))
            packed[row, rule] = round(first * LEVELS) << 4 | round(second * LEVELS)
    return packed
