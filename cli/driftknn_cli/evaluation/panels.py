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

MAX_CLASSES = 12
MAX_FEATURES = 12


@dataclass(frozen=True)
class HeatMap:
    """The best outcome for each distance and policy. Distances come best first."""

    policies: list[str]
    rows: dict[str, list[Outcome]]
    low: float
    high: float

    def shade(self, outcome: Outcome) -> float:
        """The cell's shade, 0 to 1. The scale spans at least 0.01, so that tiny differences look tiny."""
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
    """None for the row that sums all classes beyond the MAX_CLASSES commonest."""
    counts: list[int]
    recall: float | None
    precision: float | None


def confusion(pairs: Counter[tuple[Name | None, Name]]) -> list[ClassRow]:
    """The confusion matrix: a row for each true class, commonest first, with columns in the same order."""
    known = [(label, prediction, count) for (label, prediction), count in pairs.items() if label is not None]
    actual, claimed = Counter[Name](), Counter[Name]()
    for label, prediction, count in known:
        actual[label] += count
        claimed[prediction] += count
    classes = sorted(dict.fromkeys([*actual, *claimed]), key=lambda name: -actual[name])
    indices = {name: min(index, MAX_CLASSES) for index, name in enumerate(classes)}
    size = min(len(classes), MAX_CLASSES + 1)
    matrix = [[0] * size for _ in range(size)]
    for label, prediction, count in known:
        matrix[indices[label]][indices[prediction]] += count
    rows = [
        ClassRow(
            name, counts, _ratio(pairs[name, name], actual[name]), _ratio(pairs[name, name], claimed[name])
        )
        for name, counts in zip(classes, matrix, strict=False)
    ]
    if len(classes) > size:
        rows[-1] = ClassRow(None, matrix[-1], None, None)
    return rows


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def features_by_drift(recording: Recording) -> list[int]:
    """The indices of the numeric columns, those whose range drifts most first.

    The less of a column's whole range an average stretch covers, the more it drifts. Stretches in which the
    column is constant are left out, or a flag that is rarely set would rank first.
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
