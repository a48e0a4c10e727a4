"""Trials: the rows on which every candidate votes, and the weight that those votes earn once labels come.

A trial is a line of bytes: the row's two likeliest classes, and each candidate's shares for those two.
"""

import numpy as np

from driftknn.core.draws import even_draws
from driftknn.core.jit import compiled
from driftknn.core.model.auto.reweighing import Pace, reweigh
from driftknn.core.model.auto.rules import LEVELS
from driftknn.core.types import NONE, Bytes, Floats, Ints

_ONE_IN = 7
_HEADER = np.dtype("<u4")
HEADER_BYTES = 2 * _HEADER.itemsize

_PACE = Pace(rate=0.024, fixed_share=1.2e-4)
_OWN_LOSS = 0.4
"""How much a candidate's own error counts. At 0, only what it adds to the blend counts."""
_CLOSE_VOTE = 0.5
"""How much it counts to tip a close vote the right way, beside giving the true class a large share."""


def choose(offset: int, rows: int) -> tuple[Ints, Ints]:
    """The trial rows and the rest."""
    is_trial = even_draws(np.arange(rows) + offset % 2**24) <= 1 / _ONE_IN
    return is_trial.nonzero()[0], (~is_trial).nonzero()[0]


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
    """Update the candidates' `weights` from trials whose rows' class codes are `codes`."""
    header = np.ascontiguousarray(trials[:, :HEADER_BYTES]).view(_HEADER).astype(np.int64)
    _score(weights, scale, runs, header, np.ascontiguousarray(trials[:, HEADER_BYTES:]), codes)


@compiled
def _score(weights: Floats, scale: Floats, runs: Floats, header: Ints, shares: Bytes, codes: Ints) -> None:
    count = len(weights)
    own, rival, losses, even = np.empty(count), np.empty(count), np.empty(count), np.empty(count)
    for candidate in range(count):
        even[candidate] = 1 / count
    for line, code in enumerate(codes):
        if code == NONE:
            continue
        for candidate in range(count):
            both = shares[line, candidate]
            first, second = (both >> 4) / LEVELS, (both & LEVELS) / LEVELS
            own[candidate], rival[candidate] = true_and_rival(first, second, header, line, code)
        _find_losses(weights, own, rival, losses)
        reweigh(weights, scale, runs, losses, _PACE, even)


@compiled
def true_and_rival(first: float, second: float, top_two: Ints, row: int, code: int) -> tuple[float, float]:
    """A voter's shares for the true class and its rival, from those for the row's two likeliest classes."""
    if code == top_two[row, 0]:
        return first, second
    if code == top_two[row, 1]:
        return second, first
    return (1 - first - second) / 2, first  # how the rest of the vote was split is not recorded


@compiled
def _find_losses(weights: Floats, own: Floats, rival: Floats, losses: Floats) -> None:
    """The gradient of the blend's loss, less its weighted mean."""
    count, blend, lead, mean = len(weights), 0.0, 0.0, 0.0
    for candidate in range(count):
        blend += weights[candidate] * own[candidate]
        lead += weights[candidate] * (own[candidate] - rival[candidate])
    closeness = 1 / (1 + 4 * lead * lead)
    for candidate, share in enumerate(own):
        losses[candidate] = _OWN_LOSS * (share - blend) * (share - blend) - 2 * share * (1 - blend)
        losses[candidate] -= _CLOSE_VOTE * closeness * closeness * (share - rival[candidate])
        mean += weights[candidate] * losses[candidate]
    for candidate in range(count):
        losses[candidate] -= mean
