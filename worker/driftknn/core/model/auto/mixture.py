"""The last step of a prediction: the views' blended vote is mixed with the votes of the two forests.

Each of these three members has a learned weight, and a factor for each row, which is low for a strange row.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from driftknn.core.jit import compiled
from driftknn.core.memory.window import LABEL
from driftknn.core.model.auto.reweighing import Pace, reweigh
from driftknn.core.model.auto.trials import true_and_rival
from driftknn.core.model.vote import Votes, add_votes, no_votes
from driftknn.core.types import NONE, Bytes, Floats, Ints, State

_MEMBERS = ("views", "lasting_trees", "current_trees")
_FIRST_WEIGHTS = np.array([0.4, 0.3, 0.3])

_CODE = np.dtype("<u4")
_FIRST, _SECOND, _FACTOR = range(3)
_CONTRAST = 3 * len(_MEMBERS)
LINE_BYTES = 2 * _CODE.itemsize + _CONTRAST + 1
"""A row keeps its two likeliest classes, each member's shares for them and its factor, and the contrast."""
_LEVELS = 255

_PACE = Pace(rate=0.004, fixed_share=1e-4)
"""Slow, since the members follow drift themselves, and a mix of all three is seldom far from the best."""
_CONTRAST_ROWS = 5000
"""About how many rows set the usual contrast."""


class Mixture:
    def __init__(self) -> None:
        self.weights, self._runs = _FIRST_WEIGHTS.copy(), np.zeros(len(_MEMBERS))
        self._scale, self._contrast = np.zeros(2), np.zeros(2)
        """Each is a fading sum and its count."""

    def describe(self) -> dict[str, float]:
        return {name: round(weight, 4) for name, weight in zip(_MEMBERS, self.weights.tolist(), strict=True)}

    def factors(self, members: Sequence[Votes], contrast: Floats, familiarity: Floats) -> Floats:
        """(members, rows). The views count less where their contrast is under its usual level."""
        total, count = self._contrast.tolist()
        views = np.minimum(contrast * count / total, 1) if total > 0 else np.ones(len(contrast))
        return np.array([views, *(familiarity * (votes.totals > 0) for votes in members[1:])])

    def mix(self, members: Sequence[Votes], factors: Floats, classes: int) -> Votes:
        mixed = no_votes(factors.shape[1], classes, sum(votes.codes.shape[1] for votes in members))
        for votes, weight, factor in zip(members, self.weights.tolist(), factors, strict=True):
            _mix_in(mixed, votes, weight, factor, classes)
        return mixed

    @staticmethod
    def lines(members: Sequence[Votes], factors: Floats, contrast: Floats, mixed: Votes) -> Bytes:
        """What each row keeps until its label comes."""
        top_two, levels = mixed.codes[:, :2].astype(_CODE), np.zeros((len(contrast), _CONTRAST + 1), np.uint8)
        _record(tuple(members), factors, contrast, top_two, levels)
        return np.concatenate([top_two.view(np.uint8), levels], axis=1)

    def score(self, lines: Bytes, codes: Ints) -> None:
        header = 2 * _CODE.itemsize
        top_two, levels = lines[:, :header].copy().view(_CODE).astype(np.int64), lines[:, header:].copy()
        _score(self.weights, self._scale, self._runs, self._contrast, top_two, levels, codes)

    def save(self) -> State:
        arrays = {
            "weights": self.weights,
            "runs": self._runs,
            "scale": self._scale,
            "contrast": self._contrast,
        }
        return {name: array.copy() for name, array in arrays.items()}

    def restore(self, saved: State) -> None:
        self.weights, self._runs = saved["weights"], saved["runs"]
        self._scale, self._contrast = saved["scale"], saved["contrast"]


@compiled
def _mix_in(mixed: Votes, votes: Votes, weight: float, factors: Floats, classes: int) -> None:
    """Add a member's votes to `mixed`. Each class stands in as a neighbour of that class."""
    records, rows, used = np.zeros((classes, LABEL + 1), np.int64), np.empty(len(factors), np.int64), 1
    for code in range(classes):
        records[code, LABEL] = code
    for row, count in enumerate(votes.counts):
        rows[row], used = row, max(used, count)
    codes, shares = np.empty((len(rows), used), np.int64), np.empty((len(rows), used))
    for row, total in enumerate(votes.totals):
        scale = weight * factors[row] / (total if total > 0 else 1.0)
        for slot in range(used):
            codes[row, slot], shares[row, slot] = votes.codes[row, slot], votes.weights[row, slot] * scale
    add_votes(mixed, rows, codes, shares, records, classes)


@compiled
def _record(
    members: tuple[Votes, ...], factors: Floats, contrast: Floats, top_two: NDArray[np.uint32], levels: Bytes
) -> None:
    for member, votes in enumerate(members):
        for row, factor in enumerate(factors[member]):
            for slot in range(votes.counts[row]):
                level = round(_LEVELS * votes.weights[row, slot] / votes.totals[row])
                if votes.codes[row, slot] == top_two[row, 0]:
                    levels[row, 3 * member + _FIRST] = level
                elif votes.codes[row, slot] == top_two[row, 1]:
                    levels[row, 3 * member + _SECOND] = level
            levels[row, 3 * member + _FACTOR] = round(_LEVELS * factor)
    for row in range(len(contrast)):
        levels[row, _CONTRAST] = round(_LEVELS * math.sqrt(min(contrast[row], 1.0)))


@compiled
def _score(
    weights: Floats, scale: Floats, runs: Floats, contrast: Floats, top_two: Ints, levels: Bytes, codes: Ints
) -> None:
    leads, factors, losses = np.empty(len(weights)), np.empty(len(weights)), np.empty(len(weights))
    for row, code in enumerate(codes):
        if code == NONE:
            continue
        root = levels[row, _CONTRAST] / _LEVELS
        contrast[0] += root * root - contrast[0] / _CONTRAST_ROWS
        contrast[1] += 1 - contrast[1] / _CONTRAST_ROWS
        for member in range(len(weights)):
            first, second = (
                levels[row, 3 * member + _FIRST] / _LEVELS,
                levels[row, 3 * member + _SECOND] / _LEVELS,
            )
            own, rival = true_and_rival(first, second, top_two, row, code)
            leads[member], factors[member] = own - rival, levels[row, 3 * member + _FACTOR] / _LEVELS
        _find_losses(weights, leads, factors, losses)
        reweigh(weights, scale, runs, losses, _PACE, _FIRST_WEIGHTS)


@compiled
def _find_losses(weights: Floats, leads: Floats, factors: Floats, losses: Floats) -> None:
    """The gradient of the squared shortfall of the true class's lead over its rival."""
    whole, lead = 1e-9, 0.0
    for member in range(len(weights)):
        whole += weights[member] * factors[member]
        lead += weights[member] * factors[member] * leads[member]
    lead /= whole
    for member in range(len(weights)):
        losses[member] = (lead - leads[member]) * factors[member] * ((1 - lead) / 2 / whole)
