"""One batch's prediction, from the votes of the views and of the forests."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from driftknn.core.memory.pages import MEMBER_VOTES, TRIALS
from driftknn.core.model.auto import trials
from driftknn.core.model.auto.mixture import LINE_BYTES, Members, Mixture
from driftknn.core.model.auto.rules import Neighbours
from driftknn.core.model.auto.trees.forests import Forests, familiarity
from driftknn.core.model.auto.view_blend import ViewBlend, drift_distances, search_all
from driftknn.core.model.auto.views import View, ViewSearch, prepare
from driftknn.core.model.context import PredictionContext
from driftknn.core.model.vote import Prediction, Trials, Votes
from driftknn.core.types import Bytes, Floats, Ints

_ROWS_AT_ONCE = 2048
"""Bounds the memory for neighbours and votes."""
_FEW_CLASSES = 8
_SHOWN = 3
"""How many neighbours explain a prediction."""


class _Chunk(NamedTuple):
    winners: Ints
    confidence: Floats
    neighbours: Ints
    distances: Floats
    trial_rows: Ints
    trials: Bytes
    member_votes: Bytes


@dataclass(slots=True)
class Answer:
    context: PredictionContext
    views: Sequence[View]
    weights: Floats
    """By candidate."""
    column_weights: Floats
    forests: Forests
    mixture: Mixture
    needs_probabilities: bool
    """Whether they are sure to be asked for."""
    _searches: dict[int, ViewSearch] = field(default_factory=dict, init=False)

    def predict(self) -> Prediction:
        starts, chunks, kept_votes = range(0, len(self.context.values), _ROWS_AT_ONCE), [], {}
        for start in starts:
            chunk, votes = self._vote_on(start)
            chunks.append(chunk)
            # With many classes the votes are large, so they are rather counted again if anyone should ask.
            if self.needs_probabilities or self.context.classes <= _FEW_CLASSES or start == starts[-1]:
                kept_votes[start] = votes

        def probabilities() -> Floats:
            by_chunk = (kept_votes.get(start) or self._vote_on(start)[1] for start in starts)
            return np.concatenate([each.probabilities(self.context.classes) for each in by_chunk])

        whole = chunk if len(chunks) == 1 else _Chunk(*map(np.concatenate, zip(*chunks, strict=True)))
        kept = {
            TRIALS: Trials(whole.trial_rows, whole.trials),
            MEMBER_VOTES: Trials(np.arange(len(whole.member_votes)), whole.member_votes),
        }
        return Prediction(
            whole.winners,
            whole.confidence,
            probabilities,
            whole.neighbours,
            whole.distances,
            drift_distances(self._search, self.views, len(whole.winners)),
            {name: each for name, each in kept.items() if len(each.rows)},
            self._tree_neighbours if self.forests.can_vote else None,
        )

    def _vote_on(self, start: int) -> tuple[_Chunk, Votes]:
        """The answer for the chunk of rows from `start`, and the votes behind it."""
        context, memory = self.context, self.context.long_term
        queries = np.ascontiguousarray(context.values[start : start + _ROWS_AT_ONCE])
        window, count = context.history.window, len(queries)
        blend = ViewBlend(
            self.views, self.weights, window.records, np.full(count, len(window)), context.classes
        )
        shown, trial_rows, trial_lines = self._ask_views(blend, start, count)
        votes, lines = blend.votes, np.empty((0, LINE_BYTES), np.uint8)
        if self.forests.can_vote:
            held = np.full(count, memory.count)
            trees = self.forests.vote(queries, held, memory, context.categorical, context.classes)
            familiar = familiarity(queries, memory.extremes[None], context.categorical, context.rows_apart)
            votes, lines = self.mixture.mix(
                Members((votes, *trees), blend.contrast, familiar), context.classes
            )
        winners, confidence = votes.codes[:, 0].copy(), votes.weights[:, 0] / votes.totals
        neighbours = memory.count - 1 - shown.ages
        chunk = _Chunk(
            winners, confidence, neighbours, shown.distances, start + trial_rows, trial_lines, lines
        )
        return chunk, votes

    def _ask_views(self, blend: ViewBlend, start: int, count: int) -> tuple[Neighbours, Ints, Bytes]:
        """Returns each row's nearest neighbours in the leading view, the trial rows and their trials."""

        def search(view: int, rows: Ints, k: int) -> Neighbours:
            return self._search(view, start + rows, k)

        def show(rows: Ints, found: Neighbours, view: int) -> None:
            for into, each in zip(shown, found, strict=True):
                into[rows] = each[:, view, :_SHOWN]

        shape = count, min(_SHOWN, len(self.context.history.window))
        shown, view_weights = Neighbours(np.empty(shape, np.int64), np.empty(shape)), blend.view_weights()
        # Unless the rows are kept apart, the trial rows choose the views for the rest.
        is_trial = trials.choose(self.context.batch + start, np.arange(count)) | self.context.rows_apart
        lines = np.empty((0, trials.line_bytes(self.weights)), np.uint8)
        if len(trial_rows := is_trial.nonzero()[0]):
            lines, means = blend.add_trials(trial_rows, found := search_all(search, self.views, trial_rows))
            view_weights = view_weights * means
            show(trial_rows, found, int(view_weights.argmax()))
        if len(rows := (~is_trial).nonzero()[0]):
            show(rows, blend.add_active(rows, search, view_weights), 0)
        return shown, trial_rows, lines

    def _search(self, view: int, rows: Ints, k: int) -> Neighbours:
        if (search := self._searches.get(view)) is None:
            search = self._searches[view] = prepare(self.views[view], self.context)
        return search.neighbours(search.queries[rows], k, self.column_weights[view])

    def _tree_neighbours(self, rows: Ints, codes: Ints, count: int) -> Iterator[tuple[Ints, Floats]]:
        context, memory = self.context, self.context.long_term
        weights = self.mixture.weights[1:] / math.fsum(self.mixture.weights[1:])
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            queries = context.values[rows[start : start + _ROWS_AT_ONCE]]
            by_forest = self.forests.nearest(queries, memory, context.categorical)
            for line in range(len(queries)):
                shares = np.zeros(memory.count)
                for votes, weight in zip(by_forest, weights, strict=True):
                    used = line, slice(votes.counts[line])
                    shares[votes.codes[used]] += weight * votes.weights[used] / votes.totals[line]
                voters = np.flatnonzero(shares)[::-1]  # of equal voters, the newest is shown
                voters = voters[memory.labels[voters] == codes[start + line]]
                nearest = voters[np.argsort(-shares[voters], kind="stable")[:count]]
                yield nearest, 1 - shares[nearest]
