"""An evaluation as one HTML page."""

from collections import Counter
from typing import NamedTuple, get_args

import numpy as np

from driftknn.core.settings import Normalization
from driftknn.core.types import Name
from driftknn_cli.evaluation.ranking import Ranking
from driftknn_cli.evaluation.recording import Recording
from driftknn_cli.evaluation.run import Outcome
from driftknn_cli.report import charts, page
from driftknn_producers.options import SourceOptions
from driftknn_producers.sources import Source

MAX_CLASSES = 12
_MAX_FEATURES = 12
_MAX_LINES = 4
_MAX_LEADERS = 7


def render(source: Source, options: SourceOptions, ranking: Ranking, recording: Recording) -> str:
    best = ranking.winner or ranking.ranked[0]
    grid_index = {outcome.settings: index for index, outcome in enumerate(ranking.outcomes)}
    lines = {
        ranking.title(each) + " (leaks)" * each.settings.leaks_future: recording.accuracy(
            grid_index[each.settings]
        )
        for each in (ranking.deployable or ranking.ranked)[:_MAX_LINES]
    }
    drifting = features_by_drift(recording)
    ranges = [
        {
            "name": source.columns[column],
            "low": np.nanmin(recording.low[column]),
            "high": np.nanmax(recording.high[column]),
            "chart": charts.range_band(recording.edges, recording.low[column], recording.high[column]),
        }
        for column in drifting[:_MAX_FEATURES]
    ]
    weights = dict(list(recording.weights().items())[:_MAX_LEADERS])
    auto = next((outcome for outcome in ranking.outcomes if outcome.settings.auto), None)
    return page.render(
        "evaluation.html",
        source=source,
        options=options,
        ranking=ranking,
        best=best,
        heat=HeatMap(ranking),
        stretch_rows=recording.stretch_rows,
        over_time=charts.accuracy_over_time(recording.middles, lines, recording.baselines()),
        confusion=confusion(recording.confusion[grid_index[best.settings]]),
        ranges=ranges,
        numeric=len(drifting),
        categories=int(recording.categorical.sum()),
        mean_weights={name: mean for name, (mean, _) in weights.items()},
        last_weights={each["name"]: each["weight"] for each in auto.model["leaders"]} if auto else {},
        weights=charts.stacked_weights(recording.edges, [line for _, line in weights.values()])
        if weights
        else None,
        colours=dict(zip(weights, charts.COLOURS, strict=False)),
    )


class HeatMap:
    """The best outcome for each distance and policy. Distances come best first."""

    def __init__(self, ranking: Ranking) -> None:
        best: dict[tuple[str, str], Outcome] = {}
        for outcome in (*ranking.deployable, *ranking.ranked):
            if not outcome.settings.auto:
                best.setdefault((outcome.settings.distance, outcome.settings.normalization), outcome)
        used = {policy for _, policy in best}
        self.policies = sorted((p for p in get_args(Normalization) if p in used), key=lambda p: p == "full")
        self.rows = {distance: [best[distance, policy] for policy in self.policies] for distance, _ in best}
        self._shaded = [each.accuracy for each in best.values() if not each.settings.leaks_future]

    def shade(self, outcome: Outcome) -> float:
        """The cell's shade, 0 to 1. The scale spans at least 0.01, so that tiny differences look tiny."""
        low, high = min(self._shaded), max(self._shaded)
        return 1 - (high - outcome.accuracy) / max(high - low, 0.01)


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
    rows = []
    for name, counts in zip(classes, matrix, strict=False):
        recall, precision = (pairs[name, name] / of[name] if of[name] else None for of in (actual, claimed))
        rows.append(ClassRow(name, counts, recall, precision))
    if len(classes) > size:
        rows[-1] = ClassRow(None, matrix[-1], None, None)
    return rows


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
