"""The views' part in a prediction: which views vote on which rows, and the blend of their votes."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from driftknn.core.model.auto import rules, trials
from driftknn.core.model.auto.rules import DEPTH, Neighbours
from driftknn.core.model.auto.views import PLAIN, View
from driftknn.core.model.vote import no_votes
from driftknn.core.types import Bytes, Floats, Ints

_MOST_ACTIVE = 3
"""At most so many views vote on a row that is not a trial."""
_LEAST_ACTIVE_WEIGHT = 0.2
"""A view is also left out while it has less than this part of the leading view's weight."""
_DECISIVE_LEAD = 0.5
"""No more views search a row once its winner leads by this part of the votes that they could still add."""
_NO_LINES = np.zeros((0, 0), np.uint8)

Search = Callable[[int, Ints, int], Neighbours]
"""Given a view's number, some rows and k, it finds their k nearest neighbours in that view."""


def search_all(search: Search, views: Sequence[View], rows: Ints) -> Neighbours:
    found = [search(view, rows, DEPTH) for view in range(len(views))]
    return Neighbours(*(np.concatenate(each, axis=1) for each in zip(*found, strict=True)))


def drift_distances(search: Search, views: Sequence[View], rows: int) -> Floats:
    """The leading view changes, so drift is measured in the view that learns nothing."""
    distances: Floats = search(views.index(PLAIN), np.arange(rows), 1).distances[:, 0]
    return distances


class ViewBlend:
    """The votes on some rows. Each row's window ends at its entry of `ends` in `records`."""

    def __init__(
        self, views: Sequence[View], weights: Floats, records: Ints, ends: Ints, classes: int
    ) -> None:
        """`weights` are the candidates'. They may change between two calls."""
        self._weights, self._lengths = (
            weights.reshape(len(views), -1),
            np.array([view.length for view in views]),
        )
        self._records, self._ends, self._classes = records, ends, classes
        self.votes = no_votes(len(ends), classes, len(views) * DEPTH)
        self.contrast = np.zeros(len(ends))
        """By row, the highest among the views that voted."""

    def view_weights(self) -> Floats:
        return self._weights.cumsum(axis=1)[:, -1]  # `sum` may add in any order

    def add_trials(self, rows: Ints, found: Neighbours) -> tuple[Bytes, Floats]:
        """Every view votes. Returns the rows' trials, and each view's mean contrast on them."""
        lines = np.empty((len(rows), trials.line_bytes(self._weights)), np.uint8)
        return lines, self._add(slice(None), rows, found, lines)

    def add_active(self, rows: Ints, search: Search, view_weights: Floats) -> Neighbours:
        """The active views vote, on at least one row. Returns what the leading one found."""
        (leader, *others), leads = _active_views(view_weights.tolist())
        self._add(slice(leader, leader + 1), rows, found := search(leader, rows, DEPTH), _NO_LINES)
        _, sums, _, totals = self.votes
        for view, lead in zip(others, leads, strict=True):
            if not len(rows := rows[(sums[:, 0] - sums[:, 1] < lead * totals)[rows]]):
                break
            self._add(slice(view, view + 1), rows, search(view, rows, DEPTH), _NO_LINES)
        return found

    def _add(self, views: slice, rows: Ints, found: Neighbours, lines: Bytes) -> Floats:
        by_view = found, self._lengths[views], self._weights[views]
        return rules.vote(
            *by_view, self._records, self._ends, rows, self.votes, self.contrast, self._classes, lines
        )


def _active_views(view_weights: list[float]) -> tuple[list[int], list[float]]:
    """The views that vote, heaviest first, and for each later one the lead at which a row does without it."""
    order = sorted(range(len(view_weights)), key=view_weights.__getitem__, reverse=True)[:_MOST_ACTIVE]
    order = [view for view in order if view_weights[view] >= _LEAST_ACTIVE_WEIGHT * view_weights[order[0]]]
    weights = [view_weights[view] for view in order]
    turns = range(1, len(order))
    return order, [_DECISIVE_LEAD * math.fsum(weights[turn:]) / math.fsum(weights[:turn]) for turn in turns]
