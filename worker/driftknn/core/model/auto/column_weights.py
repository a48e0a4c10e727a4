"""How much each column counts, learned by classifying the window's latest rows from the rows before them.

A step follows the gradient of neighbourhood components analysis (Goldberger et al., 2004) with one weight
a column. It weighs a column together with the others, so it also finds those that mean nothing alone.
"""

import numpy as np

from driftknn.core.jit import compiled, kernel
from driftknn.core.model.auto.approx_exp import approx_exp
from driftknn.core.model.auto.views import Learning, ViewSearch
from driftknn.core.types import Flags, Floats, Ints

_MOST_PROBES = 192
"""How many of the latest rows are classified in a step."""
_NEIGHBOURS = 20
_LEAST_WEIGHT = 1 / 64
"""The least weight, as a part of the greatest, so that a column that starts to matter recovers quickly."""
_NOISE_DAMPING = 0.2
"""Damps the gradient from a row whose neighbours nearly all disagree with it, as with a wrong label."""
_PRIOR_EVIDENCE = 2.0
"""Added to each column's evidence, so that one which seldom differs is seldom moved."""
_LARGEST_GAP = 16.0
"""A cap on a difference, in a column's units, so that one wild cell cannot decide a step."""


def step(weights: Floats, learning: Learning, search: ViewSearch, answers: Ints, labels: Ints) -> Floats:
    """The weights after one step. `answers` are the classes of the queries, and `labels` of the rows."""
    root = weights
    for _ in range(learning.decay_roots):
        root = np.sqrt(root)
    weights = weights / root
    count = min(_MOST_PROBES, len(answers))
    chosen = np.arange(count) * len(answers) // count
    probes = search.queries[chosen]
    neighbours, distances = search.nearest(probes, _NEIGHBOURS, weights)
    slopes = _slopes(distances, labels[neighbours] == answers[chosen, None])
    canberra = search.view.distance == "canberra"
    gains = _gains(probes, search.rows, neighbours, slopes, search.units, search.categorical, canberra)
    _apply_gradient(weights[: len(search.units)], learning.rate, *gains)
    return weights


@compiled
def _slopes(distances: Floats, agree: Flags) -> Floats:
    """For each probe and neighbour, what the probe's soft vote would gain if they were further apart."""
    probes, k = distances.shape
    slopes = np.empty((probes, k))
    for probe in range(probes):
        usual, total, right = 1e-300, 0.0, 0.0
        for place in range(k):
            usual += (distances[probe, place] - distances[probe, 0]) / k
        for place in range(k):
            fall = 1 / (1 + (distances[probe, place] - distances[probe, 0]) / usual / 2)
            slopes[probe, place] = weight = fall * fall * fall * fall
            total += weight
            right += weight * agree[probe, place]
        share = right / total
        for place in range(k):
            slopes[probe, place] *= (share - agree[probe, place]) / (share + _NOISE_DAMPING) / total
    return slopes


@compiled
def _gains(
    probes: Floats,
    rows: Floats,
    neighbours: Ints,
    slopes: Floats,
    units: Floats,
    categorical: Flags,
    canberra: bool,
) -> tuple[Floats, Floats]:
    """For each column: the gain from raising its weight, and the sum of the sizes of that gain's terms."""
    gain, evidence = np.zeros(len(units)), np.zeros(len(units))
    for index in range(len(probes)):
        for place in range(slopes.shape[1]):
            if slopes[index, place] != 0:
                pair = probes[index], rows[neighbours[index, place]]
                _add_pair(*pair, slopes[index, place], units, categorical, canberra, gain, evidence)
    return gain, evidence


@kernel
def _add_pair(
    probe: Floats,
    row: Floats,
    slope: float,
    units: Floats,
    categorical: Flags,
    canberra: bool,
    gain: Floats,
    evidence: Floats,
) -> None:
    for column in range(len(units)):
        # Halves, so that neither the difference nor the sum overflows.
        one, other, unit = probe[column] / 2, row[column] / 2, units[column]
        gap, size = abs(one - other), abs(one) + abs(other)
        gap = gap / (size if size else 1.0) if canberra else gap * unit * 2
        gap = _LARGEST_GAP if gap > _LARGEST_GAP else gap
        gap = (1.0 if one != other else 0.0) if categorical[column] else gap
        gain[column] += slope * gap
        evidence[column] += abs(slope) * gap


@compiled
def _apply_gradient(weights: Floats, rate: float, gain: Floats, evidence: Floats) -> None:
    """Only the weights' ratios matter, so each column's gain is set against that of all together."""
    whole_gain, whole_evidence = 0.0, 1e-300
    for column, weight in enumerate(weights):
        whole_gain += weight * gain[column]
        whole_evidence += weight * evidence[column]
    for column in range(len(weights)):
        excess = gain[column] - evidence[column] * whole_gain / whole_evidence
        weights[column] *= approx_exp(rate * excess / (evidence[column] + _PRIOR_EVIDENCE))
    greatest = weights.max()
    for column, weight in enumerate(weights):
        weights[column] = max(weight / greatest, _LEAST_WEIGHT)
