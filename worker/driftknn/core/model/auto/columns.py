"""How much each column counts, learned by classifying the window's latest rows from the rows before them.

A step follows the gradient of neighbourhood components analysis (Goldberger et al., 2004) with one weight
a column. It judges a column beside the others, so it finds columns that mean nothing alone.
"""

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.model.auto.growth import growth
from driftknn.core.model.auto.views import Layout, Pace
from driftknn.core.types import Flags, Floats, Ints

_PROBES = 192
_NEIGHBOURS = 20
_FLOOR = 1 / 64
"""The least weight, against the greatest. A column that comes to matter can be back in a few steps."""
_HOPELESS = 0.2
"""Damps the pull of a row whose neighbours nearly all disagree with it, as those of a wrong label do."""
_EVIDENCE = 2.0
"""Added to each column's evidence, so that one which seldom differs is seldom moved."""
_FAR = 16.0
"""A cap on a difference, in a column's units, so that one wild cell cannot decide a step."""


def refine(weights: Floats, pace: Pace, layout: Layout, answers: Ints, labels: Ints) -> Floats:
    """The weights after one step. `answers` are the classes of the layout's queries, `labels` of its rows."""
    root = weights
    for _ in range(pace.memory):
        root = np.sqrt(root)
    weights = weights / root
    count = min(_PROBES, len(answers))
    chosen = np.arange(count) * len(answers) // count
    probes = layout.queries[chosen]
    neighbours, distances = layout.search(probes, _NEIGHBOURS, weights)
    pulls = _pulls(distances, labels[neighbours] == answers[chosen, None])
    canberra = layout.view.distance == "canberra"
    gains = _gains(probes, layout.rows, neighbours, pulls, layout.units, layout.categorical, canberra)
    _step(weights[: len(layout.units)], pace.rate, *gains)
    return weights


@compiled
def _pulls(distances: Floats, agree: Flags) -> Floats:
    """For each probe and neighbour, what the probe's soft vote would gain if they were further apart."""
    probes, k = distances.shape
    pulls = np.empty((probes, k))
    for probe in range(probes):
        usual, total, right = 1e-300, 0.0, 0.0
        for place in range(k):
            usual += (distances[probe, place] - distances[probe, 0]) / k
        for place in range(k):
            fall = 1 / (1 + (distances[probe, place] - distances[probe, 0]) / usual / 2)
            pulls[probe, place] = say = fall * fall * fall * fall
            total += say
            right += say * agree[probe, place]
        share = right / total
        for place in range(k):
            pulls[probe, place] *= (share - agree[probe, place]) / (share + _HOPELESS) / total
    return pulls


@compiled
def _gains(
    probes: Floats,
    rows: Floats,
    neighbours: Ints,
    pulls: Floats,
    units: Floats,
    categorical: Flags,
    canberra: bool,
) -> tuple[Floats, Floats]:
    """For each column: the gain from raising its weight, and the sum of the sizes of that gain's terms."""
    gain, evidence = np.zeros(len(units)), np.zeros(len(units))
    for index, probe in enumerate(probes):
        for place, pull in enumerate(pulls[index]):
            if pull == 0:
                continue
            row = rows[neighbours[index, place]]
            for column in range(len(units)):
                # Halves, so that neither the difference nor the sum overflows.
                one, other = probe[column] / 2, row[column] / 2
                gap = abs(one - other)
                gap = gap / (abs(one) + abs(other) + 5e-324) if canberra else gap * units[column] * 2
                gap = 1.0 * (one != other) if categorical[column] else min(gap, _FAR)
                gain[column] += pull * gap
                evidence[column] += abs(pull) * gap
    return gain, evidence


@compiled
def _step(weights: Floats, rate: float, gain: Floats, evidence: Floats) -> None:
    """Only the weights' ratios matter, so each column's gain is set against that of all together."""
    whole_gain, whole_evidence = 0.0, 1e-300
    for column, weight in enumerate(weights):
        whole_gain += weight * gain[column]
        whole_evidence += weight * evidence[column]
    for column in range(len(weights)):
        excess = gain[column] - evidence[column] * whole_gain / whole_evidence
        weights[column] *= growth(rate * excess / (evidence[column] + _EVIDENCE))
    greatest = weights.max()
    for column, weight in enumerate(weights):
        weights[column] = max(weight / greatest, _FLOOR)
