"""One batch's prediction: which views search which rows, and the blend of their votes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from driftknn.core.model.auto import rules, trials
from driftknn.core.model.auto.rules import Neighbours
from driftknn.core.model.auto.views import PLAIN, View, ViewSearch, prepare
from driftknn.core.model.context import PredictionContext
from driftknn.core.model.vote import Prediction, Trials, Votes, add_votes, no_votes
from driftknn.core.types import Bytes, Floats, Ints

_MOST_ACTIVE = 3
"""At most so many views vote on a row that is not a trial."""
_LEAST_ACTIVE_WEIGHT = 0.2
"""A view is also left out while it has less than this part of the leading view's weight."""
_DECISIVE_LEAD = 0.5
"""No more views search a row once its winner leads by this part of the votes that they could still add."""
_ROWS_AT_ONCE = 2048
"""Bounds the memory for neighbours and votes."""
_SHOWN = 3
"""How many of the leading view's neighbours explain a prediction."""


class _Chunk(NamedTuple):
    winners: Ints
    confidence: Floats
    ages: Ints
    distances: Floats
    trial_rows: Ints
    trials: Bytes


class Blend:
    def __init__(
        self, context: PredictionContext, views: Sequence[View], weights: Floats, column_weights: Floats
    ) -> None:
        """`weights` is (views, rules), and `column_weights` is (views, columns)."""
        self._context, self._views, self._weights, self._columns = context, views, weights, column_weights
        self._records = context.history.window.records
        self._searches: dict[int, ViewSearch] = {}

    def predict(self) -> Prediction:
        starts, chunks = range(0, len(self._context.values), _ROWS_AT_ONCE), []
        for start in starts:
            chunk, last_votes = self._vote_on(start)
            chunks.append(chunk)

        def probabilities() -> Floats:
            # With many classes the votes are large, so all but the last chunk's are counted again.
            votes = (last_votes if start == starts[-1] else self._vote_on(start)[1] for start in starts)
            return np.concatenate([each.probabilities(self._context.classes) for each in votes])

        whole = chunk if len(chunks) == 1 else _Chunk(*map(np.concatenate, zip(*chunks, strict=True)))
        return Prediction(
            whole.winners,
            whole.confidence,
            probabilities,
            neighbours=len(self._records) - 1 - whole.ages,
            distances=whole.distances,
            # The leading view changes, so drift is measured in the view that learns nothing.
            drift_distances=self._search(self._views.index(PLAIN), slice(None), 1).distances,
            trials=Trials(whole.trial_rows, whole.trials) if len(whole.trials) else None,
        )

    def _vote_on(self, start: int) -> tuple[_Chunk, Votes]:
        """The answer for the chunk of rows from `start`, and the votes behind it."""
        context, views = self._context, range(len(self._views))
        count = min(_ROWS_AT_ONCE, len(context.values) - start)
        votes = no_votes(count, self._context.classes, len(views) * rules.DEPTH)
        shown = count, min(_SHOWN, len(self._records))
        ages, distances = np.empty(shown, np.int64), np.empty(shown)
        recorded = np.empty((0, trials.HEADER_BYTES + self._weights.size), np.uint8)
        view_weights = self._weights.cumsum(axis=1)[:, -1]  # `sum` may add in any order
        trial_rows, rows = trials.choose(context.batch + start, count)
        if len(trial_rows):
            found_by_view = [self._search(view, start + trial_rows) for view in views]
            contrasts = [self._add_votes(view, found_by_view[view], trial_rows, votes) for view in views]
            view_weights, top_two = view_weights * contrasts, votes.codes[trial_rows, :2].copy()
            shares = [rules.shares(*found, self._records, top_two) for found in found_by_view]
            recorded, found = (
                trials.pack(top_two, shares),
                found_by_view[view_weights.argmax()],
            )
            ages[trial_rows], distances[trial_rows] = found.ages[:, :_SHOWN], found.distances[:, :_SHOWN]
        for turn, (view, lead) in enumerate(_active_views(view_weights.tolist())):
            if turn:
                rows = rows[votes.weights[rows, 0] - votes.weights[rows, 1] < lead * votes.totals[rows]]
            if not len(rows):
                break
            found = self._search(view, start + rows)
            self._add_votes(view, found, rows, votes)
            if not turn:
                ages[rows], distances[rows] = found.ages[:, :_SHOWN], found.distances[:, :_SHOWN]
        winners, confidence = votes.codes[:, 0].copy(), votes.weights[:, 0] / votes.totals
        return _Chunk(winners, confidence, ages, distances, start + trial_rows, recorded), votes

    def _search(self, view: int, rows: slice | Ints, k: int = rules.DEPTH) -> Neighbours:
        if (search := self._searches.get(view)) is None:
            search = self._searches[view] = prepare(self._views[view], self._context)
        neighbours, distances = search.nearest(search.queries[rows], k, self._columns[view])
        return Neighbours(len(search.rows) - 1 - neighbours, distances, search.view.length)

    def _add_votes(self, view: int, found: Neighbours, rows: Ints, votes: Votes) -> float:
        """Returns the view's mean contrast on these rows."""
        weights, contrast = rules.blended_weights(*found, self._weights[view])
        neighbours = len(self._records) - 1 - found.ages
        add_votes(votes, rows, neighbours, weights, self._records, self._context.classes, False)
        return contrast


def _active_views(view_weights: list[float]) -> list[tuple[int, float]]:
    """The views that vote, heaviest first, each with the lead so far at which a row can do without it."""
    order = sorted(range(len(view_weights)), key=lambda view: -view_weights[view])[:_MOST_ACTIVE]
    order = [view for view in order if view_weights[view] >= _LEAST_ACTIVE_WEIGHT * view_weights[order[0]]]
    weights = [view_weights[view] for view in order]
    return [
        (view, _DECISIVE_LEAD * math.fsum(weights[turn:]) / math.fsum(weights[:turn]) if turn else math.inf)
        for turn, view in enumerate(order)
    ]
