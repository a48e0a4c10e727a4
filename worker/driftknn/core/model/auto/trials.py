"""Trials: the rows on which every candidate votes, and the weight that those votes earn once labels come.

A trial is a line of bytes: the row's two likeliest classes, and each candidate's shares for those two.
"""

import numpy as np

from driftknn.core.draws import even_draws
from driftknn.core.jit import compiled
from driftknn.core.model.auto import top_two
from driftknn.core.model.auto.reweighing import Pace, reweigh
from driftknn.core.model.auto.rules import LEVELS
from driftknn.core.types import NONE, Bytes, Flags, Floats, Ints

_ONE_IN = 7
BATCH_PERIOD = 2**24
"""A batch's trial rows depend on its number modulo this."""

_PACE = Pace(rate=0.024, fixed_share=1.2e-4)
_OWN_LOSS = 0.4
"""How much a candidate's own error counts. At 0, only what it adds to the blend counts."""
_CLOSE_VOTE = 0.5
"""How much it counts to tip a close vote the right way, beside giving the true class a large share."""


def choose(batches: Ints | int, rows: Ints | int) -> Flags:
    """Which rows are trials, given their batches' numbers and their places in those."""
    return even_draws(np.add(batches % BATCH_PERIOD, rows)) <= 1 / _ONE_IN


def line_bytes(weights: Floats) -> int:
    """For the candidates that have these weights."""
    return top_two.BYTES + weights.size


def rearrange(trials: Bytes, sources: Ints) -> Bytes:
    """The trials for other candidates. A new one, whose source is NONE, gets the old ones' mean shares."""
    shares = trials[:, top_two.BYTES :]
    first, second = (
        half.mean(axis=1, keepdims=True).astype(np.uint8) for half in (shares >> 4, shares & LEVELS)
    )
    rearranged = np.where(sources == NONE, first << 4 | second, shares[:, sources])
    return np.hstack([trials[:, : top_two.BYTES], rearranged], dtype=np.uint8)


@compiled
def score(weights: Floats, scale: Floats, runs: Floats, trials: Bytes, codes: Ints) -> None:
    """Update the candidates' `weights` from trials whose rows' class codes are `codes`."""
    count = len(weights)
    own, rival, losses, even = np.empty(count), np.empty(count), np.empty(count), np.empty(count)
    for candidate in range(count):
        even[candidate] = 1 / count
    for line, code in enumerate(codes):
        if code == NONE:
            continue
        rank = top_two.rank_of(trials[line], code)
        for candidate in range(count):
            both = trials[line, top_two.BYTES + candidate]
            first, second = (both >> 4) / LEVELS, (both & LEVELS) / LEVELS
            own[candidate], rival[candidate] = top_two.true_and_rival(first, second, rank)
        _find_losses(weights, own, rival, losses)
        reweigh(weights, scale, runs, losses, _PACE, even)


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
