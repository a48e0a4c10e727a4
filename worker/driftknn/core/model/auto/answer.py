"""One batch's prediction, from the votes of the views and of the forests."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from driftknn.core.memory.pages import MEMBER_VOTES, TRIALS
from driftknn.core.model.auto.mixture import LINE_BYTES, Mixture
from driftknn.core.model.auto.trees.forests import Forests, familiarity
from driftknn.core.model.auto.view_blend import ViewBlend
from driftknn.core.model.context import PredictionContext
from driftknn.core.model.vote import Prediction, Trials, Votes
from driftknn.core.types import Bytes, Floats, Ints

_ROWS_AT_ONCE = 2048
"""Bounds the memory for neighbours and votes."""
_FEW_CLASSES = 8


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
    views: ViewBlend
    forests: Forests
    mixture: Mixture
    needs_probabilities: bool
    """Whether they are sure to be asked for."""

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
            self.views.drift_distances(),
            {name: each for name, each in kept.items() if len(each.rows)},
            self._tree_neighbours if self.forests.can_vote else None,
        )

    def _vote_on(self, start: int) -> tuple[_Chunk, Votes]:
        """The answer for the chunk of rows from `start`, and the votes behind it."""
        context, memory = self.context, self.context.long_term
        queries = np.ascontiguousarray(context.values[start : start + _ROWS_AT_ONCE])
        blended = self.views.vote(start, len(queries))
        votes, neighbours, distances = blended.votes, memory.count - 1 - blended.ages, blended.distances
        lines = np.empty((0, LINE_BYTES), np.uint8)
        if self.forests.can_vote:
            members = [votes, *self.forests.vote(queries, memory, context.categorical, context.classes)]
            familiar = familiarity(queries, memory.extremes, context.categorical, context.rows_apart)
            factors = self.mixture.factors(members, blended.contrast, familiar)
            votes = self.mixture.mix(members, factors, context.classes)
            lines = self.mixture.lines(members, factors, blended.contrast, votes)
        winners, confidence = votes.codes[:, 0].copy(), votes.weights[:, 0] / votes.totals
        trial_rows = start + blended.trial_rows
        return _Chunk(winners, confidence, neighbours, distances, trial_rows, blended.trials, lines), votes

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
