"""One batch's prediction: which views search which rows, and the blend of their votes."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftknn.core.memory.batch import LABEL
from driftknn.core.model.auto import ballots, trials
from driftknn.core.model.auto.ballots import Box, Found
from driftknn.core.model.auto.views import PLAIN, VIEWS, Layout, lay_out
from driftknn.core.model.vote import Verdict
from driftknn.core.scaling.policies import Scene
from driftknn.core.types import Floats, Ints

_AWAKE = 3
"""At most so many views vote on a row that is not a trial. The others rest."""
_RESTING_BELOW = 0.2
"""A view also rests while it has less than this part of the leader's standing."""
_SETTLED = 0.5
"""A row is settled once its winner leads by this part of all the votes that the waking views still hold."""
_ROWS_AT_ONCE = 2048
"""Bounds the memory for neighbours and votes."""
_SHOWN = 3
"""How many of the leading view's neighbours explain a prediction."""
_NO_TRIALS = np.empty((0, trials.BYTES), np.uint8)


class _Part(NamedTuple):
    winners: Ints
    confidence: Floats
    ages: Ints
    distances: Floats
    trials: NDArray[np.uint8]


class Election:
    def __init__(self, scene: Scene, classes: int, trust: Floats, weights: Floats) -> None:
        """`trust` is (views, rules), and `weights` (views, columns)."""
        self._scene, self._classes, self._trust, self._weights = scene, classes, trust, weights
        self._labels = scene.history.window.lessons[::-1, LABEL].copy()
        self._layouts: dict[int, Layout] = {}

    def hold(self) -> Verdict:
        rows, newest = len(self._scene.batch.values), len(self._labels) - 1
        starts, parts = range(0, rows, _ROWS_AT_ONCE), []
        for start in starts:
            part, last = self._count(start)
            parts.append(part)

        def probabilities() -> Floats:
            table = np.zeros((rows, self._classes))
            for start in starts:
                # Only the last part's votes were kept: with many classes they are large.
                box = last if start == starts[-1] else self._count(start)[1]
                lines = start + np.arange(len(box.codes))[:, None]
                np.add.at(table, (lines, box.codes), box.votes / box.totals[:, None])
            return table

        whole = part if len(parts) == 1 else _Part(*map(np.concatenate, zip(*parts, strict=True)))
        kept = whole.trials if len(whole.trials) else None
        # The leading view changes, so drift is measured in the one view that never does.
        yardstick = self._search(VIEWS.index(PLAIN), slice(None), 1).distances
        return Verdict(
            whole.winners,
            whole.confidence,
            newest - whole.ages,
            whole.distances,
            probabilities,
            kept,
            yardstick,
        )

    def _count(self, start: int) -> tuple[_Part, Box]:
        """The answer for the rows from `start`, and the votes behind it."""
        count = min(_ROWS_AT_ONCE, len(self._scene.batch.values) - start)
        box, lines = ballots.empty_box(count, self._classes, len(VIEWS)), _NO_TRIALS
        shown = count, min(_SHOWN, len(self._labels))
        ages, distances = np.empty(shown, np.int64), np.empty(shown)
        standing = self._trust.cumsum(axis=1)[:, -1]  # `sum` adds in an order of its own choosing
        tried, rows = trials.choose(self._scene.batch.number + start, count)
        if len(tried):
            sample = [self._search(view, start + tried) for view in range(len(VIEWS))]
            standing = standing * [self._cast(view, found, tried, box) for view, found in enumerate(sample)]
            rivals = box.codes[tried, :2].copy()
            marks = [ballots.record(*found, self._labels, rivals) for found in sample]
            lines, found = trials.pack(start + tried, rivals, marks), sample[standing.argmax()]
            ages[tried], distances[tried] = found.ages[:, :_SHOWN], found.distances[:, :_SHOWN]
        for turn, (view, needed) in enumerate(_turns(standing.tolist())):
            if turn:
                rows = rows[box.votes[rows, 0] - box.votes[rows, 1] < needed * box.totals[rows]]
            if not len(rows):
                break
            found = self._search(view, start + rows)
            self._cast(view, found, rows, box)
            if not turn:
                ages[rows], distances[rows] = found.ages[:, :_SHOWN], found.distances[:, :_SHOWN]
        return _Part(box.codes[:, 0].copy(), box.votes[:, 0] / box.totals, ages, distances, lines), box

    def _search(self, view: int, rows: slice | Ints, k: int = ballots.DEPTH) -> Found:
        if (layout := self._layouts.get(view)) is None:
            layout = self._layouts[view] = lay_out(VIEWS[view], self._scene)
        neighbours, distances = layout.search(layout.queries[rows], k, self._weights[view])
        return Found(len(layout.rows) - 1 - neighbours, distances, VIEWS[view].length)

    def _cast(self, view: int, found: Found, rows: Ints, box: Box) -> float:
        codes, votes, counts, totals = box
        trust, classes = self._trust[view], self._classes
        return ballots.cast(*found, trust, self._labels, classes, rows, codes, votes, counts, totals)


def _turns(standing: list[float]) -> list[tuple[int, float]]:
    """The waking views, leader first, each with the lead in the vote so far that makes its own needless."""
    order = sorted(range(len(standing)), key=lambda view: -standing[view])[:_AWAKE]
    order = [view for view in order if standing[view] >= _RESTING_BELOW * standing[order[0]]]
    weights = [standing[view] for view in order]
    return [
        (view, _SETTLED * math.fsum(weights[turn:]) / math.fsum(weights[:turn]) if turn else math.inf)
        for turn, view in enumerate(order)
    ]
