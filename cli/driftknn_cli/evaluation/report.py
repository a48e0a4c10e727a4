"""An evaluation as one HTML page."""

from collections import Counter
from typing import NamedTuple, get_args

import numpy as np

from driftknn.core.settings import Normalization
from driftknn.core.types import Floats, Name
from driftknn_cli.evaluation.curves import Calibration, PrecisionRecall, brier_score
from driftknn_cli.evaluation.ranking import Ranking
from driftknn_cli.evaluation.recording import Recording, VoteShares
from driftknn_cli.evaluation.run import Outcome
from driftknn_cli.report import charts, page
from driftknn_producers.options import SourceOptions
from driftknn_producers.sources import Source

MAX_CLASSES = 12
_MAX_FEATURES = 12
_MAX_LINES = 4
_MAX_LEADERS = 7


def render(
    source: Source, options: SourceOptions, ranking: Ranking, recording: Recording, shares: VoteShares
) -> str:
    best = ranking.winner or ranking.ranked[0]
    grid_index = {outcome.settings: index for index, outcome in enumerate(ranking.outcomes)}
    drawn = {
        ranking.title(each) + " (leaks)" * each.settings.leaks_future: each
        for each in (ranking.deployable or ranking.ranked)[:_MAX_LINES]
    }
    lines = {name: recording.accuracy(grid_index[each.settings]) for name, each in drawn.items()}
    has_positive = best.settings.positive is not None
    by_level = {
        name: each.counts.by_level if has_positive else shares.counts[grid_index[each.settings]]
        for name, each in drawn.items()
    }
    named = best.classes[0].name if has_positive and best.classes else shares.rarer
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
        **_curves(by_level, named, best.settings.threshold if has_positive else None),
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


def _curves(by_level: dict[str, Floats], name: Name | None, threshold: float | None) -> dict[str, object]:
    """`name` is the class that the scores are for, if any. With a `threshold` they are probabilities."""
    best = next(iter(by_level.values()))
    precision_recall = None
    if name is not None and best.any(axis=1).all():
        curves = {title: PrecisionRecall.of(counts) for title, counts in by_level.items()}
        first = next(iter(curves.values()))
        reached = np.flatnonzero(first.thresholds >= (threshold or 0.5))[-1:]
        precision_recall = charts.precision_recall(
            {title: (curve.recall, curve.precision) for title, curve in curves.items()},
            (first.recall[reached], first.precision[reached]),
            best[1].sum() / best.sum(),
        )
    score = "share of the vote" if threshold is None else "probability"
    return {
        "curve_class": name,
        "score": score,
        "precision_recall": precision_recall,
        "calibration": charts.calibration(*Calibration.of(best), score),
        "brier": brier_score(best),
    }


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
        self._figure = ranking.figure
        self._shaded = [ranking.figure(each) for each in best.values() if not each.settings.leaks_future]

    def shade(self, outcome: Outcome) -> float:
        """The cell's shade, 0 to 1. The scale spans at least 0.01, so that tiny differences look tiny."""
        low, high = min(self._shaded), max(self._shaded)
        return 1 - (high - self._figure(outcome)) / max(high - low, 0.01)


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
