"""The last step of a prediction: the views' blended vote is mixed with the votes of the two forests.

Each of these three members has a learned weight, and a factor for each row, which is low for a strange row.
"""

import math
from typing import NamedTuple

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.model.auto import top_two
from driftknn.core.model.auto.reweighing import Pace, reweigh
from driftknn.core.model.vote import Votes, add_vote, no_votes
from driftknn.core.types import NONE, Bytes, Floats, Ints, State

_MEMBERS = ("views", "lasting_trees", "current_trees")
_FIRST_WEIGHTS = np.array([0.4, 0.3, 0.3])

_FIRST, _SECOND, _FACTOR = range(top_two.BYTES, top_two.BYTES + 3)
_CONTRAST = top_two.BYTES + 3 * len(_MEMBERS)
LINE_BYTES = _CONTRAST + 1
"""A row keeps its two likeliest classes, each member's shares for them and its factor, and the contrast."""
_LEVELS = 255

_PACE = Pace(rate=0.004, fixed_share=1e-4)
"""Slow, since the members follow drift themselves, and a mix of all three is seldom far from the best."""
_CONTRAST_ROWS = 5000
"""About how many rows set the usual contrast."""


class Members(NamedTuple):
    """What the members say of some rows."""

    votes: tuple[Votes, ...]
    contrast: Floats
    """The views count less where this is under its usual level."""
    familiarity: Floats
    """The forests' factor."""


_NO_ROWS = Members((no_votes(0, 0, 0),) * len(_MEMBERS), np.zeros(0), np.zeros(0))


def describe(weights: list[float]) -> dict[str, float]:
    return {name: round(weight, 4) for name, weight in zip(_MEMBERS, weights, strict=True)}


class Mixture:
    def __init__(self) -> None:
        self.weights, self._runs = _FIRST_WEIGHTS.copy(), np.zeros(len(_MEMBERS))
        self._scale, self._contrast = np.zeros(2), np.zeros(2)
        """Each is a fading sum and its count."""

    def mix(self, members: Members, classes: int) -> tuple[Votes, Bytes]:
        """The mixed votes, and what each row keeps until its label comes."""
        rows = len(members.contrast)
        lines = np.zeros((rows, LINE_BYTES), np.uint8)
        return self.follow(members, classes, lines, np.arange(rows), np.full(rows, NONE))[0], lines

    def score(self, lines: Bytes, codes: Ints) -> None:
        labelled = (codes != NONE).nonzero()[0]
        self.follow(_NO_ROWS, 0, lines, labelled, codes[labelled])

    def follow(
        self, members: Members, classes: int, lines: Bytes, places: Ints, codes: Ints
    ) -> tuple[Votes, Floats]:
        """Step by step, each with the place of its line: `score` one that has a code, and `mix` any other.

        The rows of `members` are those of the steps whose code is NONE, whose lines must be zeros. Returns
        their mixed votes, and the weights that each was mixed with.
        """
        rows = len(members.contrast)
        mixed = no_votes(rows, classes, sum(votes.codes.shape[1] for votes in members.votes))
        used, learned = (
            np.empty((rows, len(_MEMBERS))),
            (self.weights, self._scale, self._runs, self._contrast),
        )
        _follow(*learned, *members, classes, lines, places, codes, mixed, used)
        return mixed, used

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
def _follow(
    weights: Floats,
    scale: Floats,
    runs: Floats,
    usual: Floats,
    members: tuple[Votes, ...],
    contrast: Floats,
    familiarity: Floats,
    classes: int,
    lines: Bytes,
    places: Ints,
    codes: Ints,
    mixed: Votes,
    used: Floats,
) -> None:
    leads, factors, losses = np.empty(len(weights)), np.empty(len(weights)), np.empty(len(weights))
    shares, slots, row = np.empty(mixed.codes.shape[1]), np.full(classes, -1), 0
    for step, code in enumerate(codes):
        line = lines[places[step]]
        if code != NONE:
            _read(line, code, usual, leads, factors)
            _find_losses(weights, leads, factors, losses)
            reweigh(weights, scale, runs, losses, _PACE, _FIRST_WEIGHTS)
            continue
        for member, votes in enumerate(members):
            total, count = votes.totals[row], votes.counts[row]
            if member:
                factors[member] = familiarity[row] * (total > 0)
            else:
                factors[member] = min(contrast[row] * usual[1] / usual[0], 1.0) if usual[0] > 0 else 1.0
            factor = weights[member] * factors[member] / (total if total > 0 else 1.0)
            for slot in range(count):
                shares[slot] = votes.weights[row, slot] * factor
            add_vote(mixed, row, votes.codes[row, :count], shares, slots)
            used[row, member] = weights[member]
        _record(members, row, mixed.codes[row, 0], mixed.codes[row, 1], factors, contrast[row], line)
        row += 1


@compiled
def _record(
    members: tuple[Votes, ...],
    row: int,
    winner: int,
    rival: int,
    factors: Floats,
    contrast: float,
    line: Bytes,
) -> None:
    top_two.write(line, winner, rival)
    for member, votes in enumerate(members):
        for slot in range(votes.counts[row]):
            level = round(_LEVELS * votes.weights[row, slot] / votes.totals[row])
            if votes.codes[row, slot] == winner:
                line[3 * member + _FIRST] = level
            elif votes.codes[row, slot] == rival:
                line[3 * member + _SECOND] = level
        line[3 * member + _FACTOR] = round(_LEVELS * factors[member])
    line[_CONTRAST] = round(_LEVELS * math.sqrt(min(contrast, 1.0)))


@compiled
def _read(line: Bytes, code: int, usual: Floats, leads: Floats, factors: Floats) -> None:
    """Take in the row's contrast, and find each member's factor and its lead for the true class."""
    root, rank = line[_CONTRAST] / _LEVELS, top_two.rank_of(line, code)
    usual[0] += root * root - usual[0] / _CONTRAST_ROWS
    usual[1] += 1 - usual[1] / _CONTRAST_ROWS
    for member in range(len(leads)):
        first, second = line[3 * member + _FIRST] / _LEVELS, line[3 * member + _SECOND] / _LEVELS
        own, rival = top_two.true_and_rival(first, second, rank)
        leads[member], factors[member] = own - rival, line[3 * member + _FACTOR] / _LEVELS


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
