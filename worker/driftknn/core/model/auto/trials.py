"""Trials: the rows on which every candidate votes, and the trust that those votes earn once labels come.

A trial is a line of bytes: the row, its two likeliest classes, and each candidate's shares for those two.
"""

import math

import numpy as np
from numpy.typing import NDArray

from driftknn.core.jit import compiled
from driftknn.core.memory.batch import NONE
from driftknn.core.model.auto.ballots import LEVELS, RULES
from driftknn.core.model.auto.growth import growth
from driftknn.core.model.auto.views import VIEWS
from driftknn.core.types import Floats, Ints

_ONE_IN = 7
_HEADER = np.dtype("<u4")
_HEADER_BYTES = 3 * _HEADER.itemsize
BYTES = _HEADER_BYTES + len(VIEWS) * len(RULES)

_RATE = 0.024
_SOLO = 0.4
"""How far a candidate is judged alone. At 0 only what it adds to the blend counts."""
_CLOSE_CALL = 0.5
"""How much it counts to tip a close vote the right way, beside giving the true class a large share."""
_SHARED = 1.2e-4
"""The part of all trust that is handed out evenly after each trial, so that any candidate can come back."""
_RUN = 0.9
"""How much of a run of losses carries over to the next trial."""
_MEMORY = 300
"""About how many trials set the scale of the losses."""


@compiled
def choose(offset: int, rows: int) -> tuple[Ints, Ints]:
    """The trials among so many rows, and the rest. Steps of the golden ratio follow no period in the data."""
    tried = (np.arange(rows) + offset % 2**24) * 0x9E3779B1 % 2**32 < 2**32 // _ONE_IN
    return np.flatnonzero(tried), np.flatnonzero(~tried)


def pack(rows: Ints, rivals: Ints, marks: list[NDArray[np.uint8]]) -> NDArray[np.uint8]:
    return np.hstack([np.column_stack([rows, rivals]).astype(_HEADER).view(np.uint8), *marks])


def judge(trust: Floats, noise: Floats, trials: NDArray[np.uint8], rows: Ints, codes: Ints) -> None:
    """Learn from the trials among `rows`. `noise` is (candidates + 2,) and starts as zeros."""
    header = np.ascontiguousarray(trials[:, :_HEADER_BYTES]).view(_HEADER).astype(np.int64)
    _judge(trust, noise, header, np.ascontiguousarray(trials[:, _HEADER_BYTES:]), rows, codes)


@compiled
def _judge(
    trust: Floats, noise: Floats, header: Ints, marks: NDArray[np.uint8], rows: Ints, codes: Ints
) -> None:
    for slot, line in enumerate(np.searchsorted(header[:, 0], rows)):
        if line == len(header) or header[line, 0] != rows[slot] or codes[slot] == NONE:
            continue
        first, second = (marks[line] >> 4) / LEVELS, (marks[line] & LEVELS) / LEVELS
        if codes[slot] == header[line, 1]:
            _reward(trust, noise, first, second)
        elif codes[slot] == header[line, 2]:
            _reward(trust, noise, second, first)
        else:  # how the remainder was split is not recorded
            _reward(trust, noise, (1 - first - second) / 2, first)


@compiled
def _reward(trust: Floats, noise: Floats, shares: Floats, against: Floats) -> None:
    """One exponentiated-gradient step on the blend's loss, given the true class's shares and its rival's."""
    count, blend, lead, mean, squares, total = len(trust), 0.0, 0.0, 0.0, 0.0, 0.0
    for candidate in range(count):
        blend += trust[candidate] * shares[candidate]
        lead += trust[candidate] * (shares[candidate] - against[candidate])
    closeness = 1 / (1 + 4 * lead * lead)
    losses = _SOLO * (shares - blend) * (shares - blend) - 2 * shares * (1 - blend)
    losses -= _CLOSE_CALL * closeness * closeness * (shares - against)
    for candidate in range(count):
        mean += trust[candidate] * losses[candidate]
    # Steps are measured against the usual size of a run of losses. So easy and noisy streams learn equally
    # fast, and a run of rows that are all alike does not count as so many independent proofs.
    runs = noise[2:]
    for candidate in range(count):
        runs[candidate] = runs[candidate] * _RUN + losses[candidate] - mean
        squares += runs[candidate] * runs[candidate] * (1 - _RUN * _RUN) / count
    noise[0] += squares - noise[0] / _MEMORY
    noise[1] += 1 - noise[1] / _MEMORY
    rate = _RATE * math.sqrt(noise[1] / (noise[0] + 0.01))
    for candidate in range(count):
        trust[candidate] *= growth(rate * (mean - losses[candidate]))
        total += trust[candidate]
    for candidate in range(count):
        trust[candidate] = trust[candidate] / total * (1 - _SHARED) + _SHARED / count
