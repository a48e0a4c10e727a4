"""The tables of an evaluation's report, as plain values."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple, get_args

import numpy as np

from driftknn.core.settings import Normalization
from driftknn.core.types import Name
from driftknn_cli.evaluation.ranking import Ranking
from driftknn_cli.evaluation.recording import Recording
from driftknn_cli.evaluation.run import Outcome

MOST_CLASSES = 12
MOST_FEATURES = 12


@dataclass(frozen=True)
class HeatMap:
    """The best outcome for each distance and policy. Distances come best first."""

    policies: list[str]
    rows: dict[str, list[Outcome]]
    low: float
    high: float

    def shade(self, outcome: Outcome) -> float:
        """From 0 to 1. Differences of under a hundredth are not blown up to the whole scale."""
        return 1 - (self.high - outcome.accuracy) / max(self.high - self.low, 0.01)


def heat_map(ranking: Ranking) -> HeatMap | None:
    best: dict[tuple[str, str], Outcome] = {}
    for outcome in (*ranking.deployable, *ranking.ranked):
        if not outcome.settings.auto:
            best.setdefault((outcome.settings.distance, outcome.settings.normalization), outcome)
    if not best:
        return None
    used = {policy for _, policy in best}
    policies = sorted((p for p in get_args(Normalization) if p in used), key=lambda p: p == "full")
    rows = {distance: [best[distance, policy] for policy in policies] for distance, _ in best}
    shaded = [each.accuracy for each in best.values() if not each.settings.leaks_future] or [0.0]
    return HeatMap(policies, rows, min(shaded), max(shaded))


class ClassRow(NamedTuple):
    name: Name | None
    """None gathers the classes past MOST_CLASSES."""
    counts: list[int]
    recall: float | None
    precision: float | None


def confusion(pairs: Counter[tuple[Name | None, Name]]) -> list[ClassRow]:
    """A row for each label, commonest first, and the same classes as columns."""
    known = [(label, guess, count) for (label, guess), count in pairs.items() if label is not None]
    actual, claimed = Counter[Name](), Counter[Name]()
    for label, guess, count in known:
        actual[label] += count
        claimed[guess] += count
    classes = sorted(dict.fromkeys([*actual, *claimed]), key=lambda name: -actual[name])
    places = {name: min(place, MOST_CLASSES) for place, name in enumerate(classes)}
    size = min(len(classes), MOST_CLASSES + 1)
    matrix = [[0] * size for _ in range(size)]
    for label, guess, count in known:
        matrix[places[label]][places[guess]] += count
    rows = [
        ClassRow(
            name, counts, _share(pairs[name, name], actual[name]), _share(pairs[name, name], claimed[name])
        )
        for name, counts in zip(classes, matrix, strict=False)
    ]
    if len(classes) > size:
        rows[-1] = ClassRow(None, matrix[-1], None, None)
    return rows


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def moving_features(recording: Recording) -> list[int]:
    """The numeric columns, those whose range moves most first.

    That is judged by how little of the column's whole range an average stretch covers. A rare flag is
    mostly constant and would lead by that measure, so only the stretches in which a column varies count.
    """
    spans = {}
    for column in np.flatnonzero(~recording.categorical & ~np.isnan(recording.low).all(axis=1)).tolist():
        seen = ~np.isnan(recording.low[column])
        # Halved, so that the difference of two huge values cannot overflow.
        low, high = recording.low[column, seen] / 2, recording.high[column, seen] / 2
        widths = (high - low)[high > low]
        whole = high.max() - low.min()
        spans[column] = round(float((widths / whole).mean()), 2) if len(widths) else 0.0 if whole else 2.0
    return sorted(spans, key=spans.__getitem__)
