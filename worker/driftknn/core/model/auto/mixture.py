"""The last step of a prediction: the views' blended vote is mixed with the votes of the two forests.

A trial holds three bytes for each of these members: its shares for the row's two likeliest classes, and its factor.
"""

import math
from collections.abc import Sequence

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.memory.window import LABEL
from driftknn.core.model.auto.approx_exp import approx_exp
from driftknn.core.model.vote import Votes, add_votes, no_votes
from driftknn.core.types import NONE, Bytes, Floats, Ints

MEMBERS = ("views", "lasting_trees", "current_trees")
FIRST_WEIGHTS = (0.4, 0.3, 0.3)
TRIAL_BYTES = 3 * len(MEMBERS)

_LEVELS = 255
_RATE = 0.015
"""Low, since the members follow drift themselves, and a mix of all three is seldom far from the best."""
_FIXED_SHARE = 5e-4
"""The part of all weight that goes back to `FIRST_WEIGHTS` after each trial."""
_RUN_DECAY = 0.9
_SCALE_TRIALS = 300


def mix(members: Sequence[Votes], weights: Floats, factors: Floats, classes: int) -> Votes:
    """`factors` is (members, rows), and scales the members' `weights` for each row."""
    rows = np.arange(factors.shape[1])
    mixed = no_votes(len(rows), classes, sum(votes.codes.shape[1] for votes in members))
    # Each class stands in as a neighbour of that class.
    records = np.zeros((classes, LABEL + 1), np.int64)
    records[:, LABEL] = np.arange(classes)
    for votes, weight, factor in zip(members, weights, factors, strict=True):
        used = max(votes.counts.max(), 1)
        scales = weight * factor / np.where(votes.totals > 0, votes.totals, 1)
        codes, shares = np.ascontiguousarray(votes.codes[:, :used]), votes.weights[:, :used] * scales[:, None]
        add_votes(mixed, rows, codes, shares, records, classes, False)
    return mixed


def record(members: Sequence[Votes], factors: Floats, rows: Ints, top_two: Ints) -> Bytes:
    """The trials of these rows. Without forests they are zeros, from which nothing is learned."""
    lines = np.zeros((len(rows), len(MEMBERS), 3), np.uint8)
    for member, votes in enumerate(members):
        _record(votes, factors[member], rows, top_two, member, lines)
    return lines.reshape(len(rows), TRIAL_BYTES)


@compiled
def _record(votes: Votes, factors: Floats, rows: Ints, top_two: Ints, member: int, lines: Bytes) -> None:
    for line, row in enumerate(rows):
        for slot in range(votes.counts[row]):
            for rank in range(2):
                if votes.codes[row, slot] == top_two[line, rank]:
                    lines[line, member, rank] = round(_LEVELS * votes.weights[row, slot] / votes.totals[row])
                    break
        lines[line, member, 2] = round(_LEVELS * factors[row])


@compiled
def score(weights: Floats, scale: Floats, runs: Floats, top_two: Ints, lines: Bytes, codes: Ints) -> None:
    """Exponentiated-gradient steps on the squared shortfall of the true class's lead over its rival.

    As for the candidates, a step is measured against the usual size of a run of losses, which `scale` tracks.
    """
    count = len(weights)
    leads, says = np.empty(count), np.empty(count)
    for line, code in enumerate(codes):
        whole, lead, squares, total = 0.0, 0.0, 0.0, 0.0
        for member in range(count):
            first, second = lines[line, 3 * member] / _LEVELS, lines[line, 3 * member + 1] / _LEVELS
            if code == top_two[line, 0]:
                leads[member] = first - second
            elif code == top_two[line, 1]:
                leads[member] = second - first
            else:
                leads[member] = (1 - first - second) / 2 - first
            says[member] = lines[line, 3 * member + 2] / _LEVELS
            whole += weights[member] * says[member]
            lead += weights[member] * says[member] * leads[member]
        if code == NONE or whole == 0:
            continue
        lead /= whole
        gains = (leads - lead) * (1 - lead) / 2 * says / whole
        for member in range(count):
            runs[member] = runs[member] * _RUN_DECAY + gains[member]
            squares += runs[member] * runs[member] * (1 - _RUN_DECAY * _RUN_DECAY) / count
        scale[0] += squares - scale[0] / _SCALE_TRIALS
        scale[1] += 1 - scale[1] / _SCALE_TRIALS
        rate = _RATE * math.sqrt(scale[1] / (scale[0] + 0.01))
        for member in range(count):
            weights[member] *= approx_exp(rate * gains[member])
            total += weights[member]
        for member in range(count):
            weights[member] *= (1 - _FIXED_SHARE) / total
            weights[member] += _FIXED_SHARE * FIRST_WEIGHTS[member]
