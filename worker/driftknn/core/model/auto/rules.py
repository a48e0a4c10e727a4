"""The voting rules: how many of the neighbours that a view found vote, and with what weights."""

import math
from typing import NamedTuple

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.memory.window import LABEL
from driftknn.core.model.auto import top_two
from driftknn.core.model.vote import Votes, add_vote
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
    """What some views found: (rows, views, neighbours), nearest first. The row learned last has age 0."""

    ages: Ints
    distances: Floats


@compiled
def _weigh(ages: Ints, distances: Floats, length: int, weights: Floats, spans: Ints) -> None:
    """Each rule's weights for a row's neighbours, summing to 1. Only the first `spans[rule]` are set."""
    depth = len(ages)
    for rule in range(len(RULES)):
        k, part = RULES[rule]
        first, stop, age_limit = 0, min(k, depth), length // part
        if part > 1:
            while first < depth and ages[first] >= age_limit:
                first += 1
            stop, count = first, 0
            while stop < depth and count + (ages[stop] < age_limit) <= k:
                count += ages[stop] < age_limit
                stop += 1
            if not count:  # no neighbour is recent enough, so the nearest votes alone
                first, stop, age_limit = 0, 1, length
        least, edge = distances[first], distances[min(stop, depth - 1)]
        if rule == _SHARP:
            for place in range(stop):
                weight = least / distances[place] if distances[place] > least else 1.0
                weight *= weight
                weight *= weight
                weights[rule, place] = weight * weight
        else:
            for place in range(stop):
                weight = math.sqrt((edge - distances[place]) / (edge - least)) if edge > least else 1.0
                weights[rule, place] = weight + _LEAST_WEIGHT if ages[place] < age_limit else 0.0
        total = 0.0
        for place in range(stop):
            total += weights[rule, place]
        for place in range(stop):
            weights[rule, place] *= 1 / total
        spans[rule] = stop


@compiled
def vote(
    found: Neighbours,
    lengths: Ints,
    rule_weights: Floats,
    records: Ints,
    ends: Ints,
    rows: Ints,
    votes: Votes,
    contrasts: Floats,
    classes: int,
    lines: Bytes,
) -> Floats:
    """Add the views' votes to these `rows` of `votes`. Returns each view's mean contrast on them.

    `lengths` and `rule_weights` are by view. A row's neighbours count back from its entry of `ends` in the
    window's `records`. Its entry of `contrasts` is raised to the highest of these views. If there are
    `lines`, each gets its row's trial.

    A view's vote is scaled by its contrast, which is near 0 if the nearest neighbour is hardly nearer than
    the furthest. That happens far outside the window, so it reveals a view spoilt by drift without labels.
    """
    (ages, distances), (_, views, depth) = found, found.ages.shape
    weights, spans = np.empty((views, len(RULES), depth)), np.empty((views, len(RULES)), np.int64)
    codes, blended = np.empty((views, depth), np.int64), np.empty(depth)
    means, slots = np.zeros(views), np.full(classes, -1)
    for index, row in enumerate(rows):
        for view in range(views):
            least, most = distances[index, view, 0], distances[index, view, depth - 1]
            contrast = 1.001 - (least / most if most else 0.0)
            contrast *= contrast
            contrasts[row] = max(contrasts[row], contrast)
            means[view] += contrast / len(rows)
            _weigh(ages[index, view], distances[index, view], lengths[view], weights[view], spans[view])
            for place in range(depth):
                codes[view, place] = records[ends[row] - 1 - ages[index, view, place], LABEL]
                blended[place] = 0.0
            for rule in range(len(RULES)):
                factor = rule_weights[view, rule] * contrast
                for place in range(spans[view, rule]):
                    blended[place] += factor * weights[view, rule, place]
            add_vote(votes, row, codes[view], blended, slots)
        if len(lines):
            _record(codes, weights, spans, votes.codes[row, 0], votes.codes[row, 1], lines[index])
    return means


@compiled
def _record(codes: Ints, weights: Floats, spans: Ints, winner: int, rival: int, line: Bytes) -> None:
    """Each candidate's shares for the two classes, the winner's in the byte's high half."""
    top_two.write(line, winner, rival)
    for view in range(len(codes)):
        for rule in range(len(RULES)):
            first, second = 0.0, 0.0
            for place in range(spans[view, rule]):
                code, weight = codes[view, place], weights[view, rule, place]
                first += weight * (code == winner)
                second += weight * ((code == rival) & (code != winner))
            line[top_two.BYTES + view * len(RULES) + rule] = round(first * LEVELS) << 4 | round(
                second * LEVELS
            )
