"""Trials: the rows on which every candidate votes, and the weight that those votes earn once labels come.

A trial is a line of bytes: the row's two likeliest classes, and each candidate's shares for those two.
"""

import math

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.model.auto.approx_exp import approx_exp
from driftknn.core.model.auto.rules import LEVELS
from driftknn.core.types import NONE, Bytes, Floats, Ints

_ONE_IN = 7
_HEADER = np.dtype("<u4")
HEADER_BYTES = 2 * _HEADER.itemsize

_RATE = 0.024
_OWN_LOSS = 0.4
"""How much a candidate's own error counts. At 0, only what it adds to the blend counts."""
_CLOSE_VOTE = 0.5
"""How much it counts to tip a close vote the right way, beside giving the true class a large share."""
_FIXED_SHARE = 1.2e-4
"""The part of all weight that is handed out evenly after each trial, so that any candidate can come back."""
_RUN_DECAY = 0.9
"""How much of a candidate's run of losses carries over to the next trial."""
_SCALE_TRIALS = 300
"""About how many trials set the scale of the losses."""


@compiled
def choose(offset: int, rows: int) -> tuple[Ints, Ints]:
    """The trial rows and the rest. Steps of the golden ratio keep them out of step with any periodic data."""
    is_trial = (np.arange(rows) + offset % 2**24) * 0x9E3779B1 % 2**32 < 2**32 // _ONE_IN
    return np.flatnonzero(is_trial), np.flatnonzero(~is_trial)


def pack(top_two: Ints, shares: list[Bytes]) -> Bytes:
    return np.hstack([top_two.astype(_HEADER).view(np.uint8), *shares])


def rearrange(trials: Bytes, sources: Ints) -> Bytes:
    """The trials for other candidates. A new one, whose source is NONE, gets the old ones' mean shares."""
    shares = trials[:, HEADER_BYTES:]
    first, second = (
        half.mean(axis=1, keepdims=True).astype(np.uint8) for half in (shares >> 4, shares & LEVELS)
    )
    rearranged = np.where(sources == NONE, first << 4 | second, shares[:, sources])
    return np.hstack([trials[:, :HEADER_BYTES], rearranged], dtype=np.uint8)


def score(weights: Floats, scale: Floats, runs: Floats, trials: Bytes, codes: Ints) -> None:
    """Update the candidates' `weights` from trials whose rows' class codes are `codes`.

    `runs` holds each candidate's run of losses, and `scale` the runs' fading sum of squares and its count.
    """
    header = np.ascontiguousarray(trials[:, :HEADER_BYTES]).view(_HEADER).astype(np.int64)
    _score(weights, scale, runs, header, np.ascontiguousarray(trials[:, HEADER_BYTES:]), codes)


@compiled
def _score(weights: Floats, scale: Floats, runs: Floats, header: Ints, shares: Bytes, codes: Ints) -> None:
    for line, code in enumerate(codes):
        if code == NONE:
            continue
        first, second = (shares[line] >> 4) / LEVELS, (shares[line] & LEVELS) / LEVELS
        if code == header[line, 0]:
            _update(weights, scale, runs, first, second)
        elif code == header[line, 1]:
            _update(weights, scale, runs, second, first)
        else:  # the true class was neither, and how the rest of the vote was split is not recorded
            _update(weights, scale, runs, (1 - first - second) / 2, first)


@compiled
def _update(weights: Floats, scale: Floats, runs: Floats, shares: Floats, against: Floats) -> None:
    """One exponentiated-gradient step on the blend's loss, given the true class's shares and its rival's."""
    count, blend, lead, mean, squares, total = len(weights), 0.0, 0.0, 0.0, 0.0, 0.0
    for candidate in range(count):
        blend += weights[candidate] * shares[candidate]
        lead += weights[candidate] * (shares[candidate] - against[candidate])
    closeness = 1 / (1 + 4 * lead * lead)
    losses = _OWN_LOSS * (shares - blend) * (shares - blend) - 2 * shares * (1 - blend)
    losses -= _CLOSE_VOTE * closeness * closeness * (shares - against)
    for candidate in range(count):
        mean += weights[candidate] * losses[candidate]
    # Steps are measured against the usual size of a run of losses. So easy and noisy streams learn equally
    # fast, and a run of rows that are all alike does not count as so many independent proofs.
    for candidate in range(count):
        runs[candidate] = runs[candidate] * _RUN_DECAY + losses[candidate] - mean
        squares += runs[candidate] * runs[candidate] * (1 - _RUN_DECAY * _RUN_DECAY) / count
    scale[0] += squares - scale[0] / _SCALE_TRIALS
    scale[1] += 1 - scale[1] / _SCALE_TRIALS
    rate = _RATE * math.sqrt(scale[1] / (scale[0] + 0.01))
    for candidate in range(count):
        weights[candidate] *= approx_exp(rate * (mean - losses[candidate]))
        total += weights[candidate]
    for candidate in range(count):
        weights[candidate] = weights[candidate] / total * (1 - _FIXED_SHARE) + _FIXED_SHARE / count
