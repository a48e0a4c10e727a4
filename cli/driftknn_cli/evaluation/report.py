"""An evaluation as one HTML page."""

import numpy as np

from driftknn_cli.evaluation import panels
from driftknn_cli.evaluation.ranking import Ranking
from driftknn_cli.evaluation.recording import Recording
from driftknn_cli.report import charts, page
from driftknn_producers.options import SourceOptions
from driftknn_producers.sources import Source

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
    drifting = panels.features_by_drift(recording)
    ranges = [
        {
            "name": source.columns[column],
            "low": np.nanmin(recording.low[column]),
            "high": np.nanmax(recording.high[column]),
            "chart": charts.band(recording.edges, recording.low[column], recording.high[column]),
        }
        for column in drifting[: panels.MAX_FEATURES]
    ]
    weights = dict(list(recording.weights().items())[:_MAX_LEADERS])
    auto = next((outcome for outcome in ranking.outcomes if outcome.settings.auto), None)
    return page.render(
        "evaluation.html",
        source=source,
        options=options,
        ranking=ranking,
        best=best,
        heat=panels.heat_map(ranking),
        stretch_rows=recording.stretch_rows,
        over_time=charts.accuracy_over_time(recording.middles, lines, recording.baselines()),
        confusion=panels.confusion(recording.confusion[grid_index[best.settings]]),
        ranges=ranges,
        numeric=len(drifting),
        categories=int(recording.categorical.sum()),
        mean_weights={name: mean for name, (mean, _) in weights.items()},
        last_weights={each["name"]: each["weight"] for each in auto.model["leaders"]} if auto else {},
        weights=charts.shares(recording.edges, [line for _, line in weights.values()]) if weights else None,
        colours=dict(zip(weights, charts.COLOURS, strict=False)),
    )
