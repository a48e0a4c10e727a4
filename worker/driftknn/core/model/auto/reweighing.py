"""How weight moves towards the voters that lose least: exponentiated gradient, with a fixed share."""

import math
from typing import NamedTuple

from driftknn.core.jit import compiled
from driftknn.core.model.auto.approx_exp import approx_exp
from driftknn.core.types import Floats

_RUN_DECAY = 0.9
"""How much of a voter's run of losses carries over to the next step."""
_SCALE_STEPS = 300
"""About how many steps set the scale of the losses."""


class Pace(NamedTuple):
    rate: float
    fixed_share: float
    """The part of all weight that is handed out after each step, so that any voter can come back."""


@compiled
def reweigh(weights: Floats, scale: Floats, runs: Floats, losses: Floats, pace: Pace, shares: Floats) -> None:
    """`losses` are relative to the blend's, and `shares` say how the fixed share is handed out.

    `runs` holds each voter's run of losses, and `scale` the runs' fading sum of squares and its count.
    Steps are measured against the usual size of a run. So easy and noisy streams learn equally fast, and a
    run of rows that are all alike does not count as so many independent proofs.
    """
    count, squares, total = len(weights), 0.0, 0.0
    for voter in range(count):
        runs[voter] = runs[voter] * _RUN_DECAY + losses[voter]
        squares += runs[voter] * runs[voter] * (1 - _RUN_DECAY * _RUN_DECAY) / count
    scale[0] += squares - scale[0] / _SCALE_STEPS
    scale[1] += 1 - scale[1] / _SCALE_STEPS
    rate = pace.rate * math.sqrt(scale[1] / (scale[0] + 0.01))
    for voter in range(count):
        weights[voter] *= approx_exp(-rate * losses[voter])
        total += weights[voter]
    for voter in range(count):
        weights[voter] = weights[voter] / total * (1 - pace.fixed_share) + pace.fixed_share * shares[voter]
