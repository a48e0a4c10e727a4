"""The views' part in a prediction: which views search which rows, and the blend of their votes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from driftknn.core.model.auto import rules, trials
from driftknn.core.model.auto.rules import Neighbours
from driftknn.core.model.auto.views import PLAIN, View, ViewSearch, prepare
from driftknn.core.model.context import PredictionContext
from driftknn.core.model.vote import Votes, add_votes, no_votes
from driftknn.core.types import Bytes, Floats, Ints

_MOST_ACTIVE = 3
"""At most so many views vote on a row that is not a trial."""
_LEAST_ACTIVE_WEIGHT = 0.2
"""A view is also left out while it has less than this part of the leading view's weight."""
_DECISIVE_LEAD = 0.5
"""No more views search a row once its winner leads by this part of the votes that they could still add."""
SHOWN = 3
"""How many neighbours explain a prediction."""


class Blended(NamedTuple):
    """The views' answer for some rows of the batch."""

    votes: Votes
    contrast: Floats
    """By row, the highest among the views that voted."""
    ages: Ints
    distances: Floats
    """The leading view's nearest neighbours."""
    trial_rows: Ints
    trials: Bytes


class ViewBlend:
    def __init__(
        self, context: PredictionContext, views: Sequence[View], weights: Floats, column_weights: Floats
    ) -> None:
        """`weights` is (views, rules), and `column_weights` is (views, columns)."""
        self._context, self._views, self._weights, self._columns = context, views, weights, column_weights
        self._records = context.history.window.records
        self._searches: dict[int, ViewSearch] = {}

    def vote(self, start: int, count: int) -> Blended:
        """On `count` rows of the batch from `start`, which the result numbers from 0."""
        context, views = self._context, range(len(self._views))
        votes = no_votes(count, context.classes, len(views) * rules.DEPTH)
        contrast = np.zeros(count)
        shown = count, min(SHOWN, len(self._records))
        ages, distances = np.empty(shown, np.int64), np.empty(shown)
        view_weights = self._weights.cumsum(axis=1)[:, -1]  # `sum` may add in any order
        trial_rows, rows = trials.choose(context.batch + start, count)
        if context.rows_apart:  # else the trial rows choose the views for the rest
            trial_rows, rows = np.arange(count), rows[:0]
        lines = np.empty((0, trials.HEADER_BYTES + self._weights.size), np.uint8)
        if len(trial_rows):
            found_by_view = [self._search(view, start + trial_rows) for view in views]
            means = [
                self._add_votes(view, found_by_view[view], trial_rows, votes, contrast) for view in views
            ]
            top_two = votes.codes[trial_rows, :2].copy()
            lines = trials.pack(
                top_two, [rules.shares(*each, self._records, top_two) for each in found_by_view]
            )
            view_weights = view_weights * means
            found = found_by_view[view_weights.argmax()]
            ages[trial_rows], distances[trial_rows] = found.ages[:, :SHOWN], found.distances[:, :SHOWN]
        for turn, (view, lead) in enumerate(_active_views(view_weights.tolist())):
            if turn:
                rows = rows[votes.weights[rows, 0] - votes.weights[rows, 1] < lead * votes.totals[rows]]
            if not len(rows):
                break
            found = self._search(view, start + rows)
            self._add_votes(view, found, rows, votes, contrast)
            if not turn:
                ages[rows], distances[rows] = found.ages[:, :SHOWN], found.distances[:, :SHOWN]
        return Blended(votes, contrast, ages, distances, trial_rows, lines)

    def drift_distances(self) -> Floats:
        """The leading view changes, so drift is measured in the view that learns nothing."""
        return self._search(self._views.index(PLAIN), slice(None), 1).distances

    def _search(self, view: int, rows: slice | Ints, k: int = rules.DEPTH) -> Neighbours:
        if (search := self._searches.get(view)) is None:
            search = self._searches[view] = prepare(self._views[view], self._context)
        neighbours, distances = search.nearest(search.queries[rows], k, self._columns[view])
        return Neighbours(len(search.rows) - 1 - neighbours, distances, search.view.length)

    def _add_votes(self, view: int, found: Neighbours, rows: Ints, votes: Votes, highest: Floats) -> float:
        """Also raises the rows' `highest` contrast. Returns the view's mean contrast on these rows."""
        weights, contrast, mean = rules.blended_weights(*found, self._weights[view])
        neighbours = len(self._records) - 1 - found.ages
        add_votes(votes, rows, neighbours, weights, self._records, self._context.classes)
        highest[rows] = np.maximum(highest[rows], contrast)
        return mean


def _active_views(view_weights: list[float]) -> list[tuple[int, float]]:
    """The views that vote, heaviest first, each with the lead so far at which a row can do without it."""
    order = sorted(range(len(view_weights)), key=lambda view: -view_weights[view])[:_MOST_ACTIVE]
    order = [view for view in order if view_weights[view] >= _LEAST_ACTIVE_WEIGHT * view_weights[order[0]]]
    weights = [view_weights[view] for view in order]
    return [
        (view, _DECISIVE_LEAD * math.fsum(weights[turn:]) / math.fsum(weights[:turn]) if turn else math.inf)
        for turn, view in enumerate(order)
    ]
