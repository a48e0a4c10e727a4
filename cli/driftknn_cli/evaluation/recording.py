"""The watchers that record a run: for its report, and for its CSV file of predictions."""

import csv
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, TextIO, cast

import numpy as np

from driftknn.core.events import Predicted, Scored
from driftknn.core.quality.levels import LEVELS, count_levels, level_of
from driftknn.core.rows import TEXT
from driftknn.core.types import Floats, Name
from driftknn_cli.evaluation.ranking import BASELINES
from driftknn_cli.evaluation.run import Watcher
from driftknn_producers.offline import Labelled
from driftknn_producers.sources import Source

MAX_STRETCHES = 100
_MIN_STRETCHES = 10
_MIN_STRETCH_ROWS = 100
"""An accuracy over fewer rows than this is mostly noise."""


class Recording(Watcher):
    """Records in a bounded number of stretches, so that memory does not grow with the run.

    A stretch is a run of consecutive batches. An array over time has the stretches on its last axis.
    """

    def __init__(self, source: Source, configurations: int) -> None:
        batches = math.ceil(source.rows / source.batch_size)
        min_batches = min(math.ceil(_MIN_STRETCH_ROWS / source.batch_size), batches // _MIN_STRETCHES)
        self._batches_per_stretch = max(math.ceil(batches / MAX_STRETCHES), min_batches)
        count = math.ceil(batches / self._batches_per_stretch)
        self.stretch_rows = self._batches_per_stretch * source.batch_size
        self.edges: Floats = np.minimum(np.arange(count + 1.0) * self.stretch_rows, source.rows)
        """The first row of each stretch, followed by the total number of rows."""
        self.low, self.high = np.full((2, len(source.columns), count), np.nan)
        self.categorical = np.zeros(len(source.columns), np.bool_)
        self.confusion: list[Counter[tuple[Name | None, Name]]] = [Counter() for _ in range(configurations)]
        """For each configuration, the count of each (label, prediction) pair."""
        self._scored, self._predicted = np.zeros((2, count))
        self._correct = np.zeros((configurations, count))
        self._baselines = {key: np.full(count, np.nan) for key in BASELINES}
        self._weights: defaultdict[str, Floats] = defaultdict(lambda: np.zeros(count))

    def read(self, number: int, batch: Labelled) -> None:
        at, values = number // self._batches_per_stretch, batch.rows.values
        self.low[:, at] = np.fmin(self.low[:, at], np.fmin.reduce(values))
        self.high[:, at] = np.fmax(self.high[:, at], np.fmax.reduce(values))
        self.categorical |= [kind == TEXT for kind in batch.rows.kinds]

    def predicted(
        self, configuration: int, number: int, result: Predicted, labels: Sequence[Name | None]
    ) -> None:
        if leaders := cast(list[dict[str, Any]], result.model.get("leaders")):
            at = number // self._batches_per_stretch
            self._predicted[at] += len(labels)
            for leader in leaders:
                self._weights[leader["name"]][at] += leader["weight"] * len(labels)

    def scored(self, configuration: int, number: int, result: Scored) -> None:
        at = number // self._batches_per_stretch
        self._correct[configuration, at] += result.correct
        self.confusion[configuration].update(zip(result.labels, result.predictions, strict=True))
        if configuration == 0:
            self._scored[at] += result.rows
            lifetime = result.quality.describe()["lifetime"]
            for key, correct_so_far in self._baselines.items():
                correct_so_far[at] = round(cast(float, lifetime[key]) * result.total_rows)

    @property
    def middles(self) -> Floats:
        return (self.edges[:-1] + self.edges[1:]) / 2

    def accuracy(self, configuration: int) -> Floats:
        """The accuracy in each stretch, or NaN where no row was scored."""
        return _ratio(self._correct[configuration], self._scored)

    def baselines(self) -> dict[str, Floats]:
        return {
            BASELINES[key]: _ratio(np.diff(np.fmax.accumulate(np.append(0, so_far))), self._scored)
            for key, so_far in self._baselines.items()
        }

    def weights(self) -> dict[str, tuple[float, Floats]]:
        """For each leading candidate of `--auto`, heaviest first: its mean weight overall and per stretch."""
        heaviest = sorted(self._weights.items(), key=lambda item: -item[1].sum())
        return {
            name: (sums.sum() / self._predicted.sum(), _ratio(sums, self._predicted))
            for name, sums in heaviest
        }


class VoteShares(Watcher):
    """For the report's curves where there is no positive class, and so no probability.

    Of two classes, the score is the rarer one's share of the vote. Of more, it is the predicted class's
    share, and the outcome is whether the prediction was right.
    """

    def __init__(self, classes: Sequence[Name], configurations: int) -> None:
        self.rarer = classes[1] if len(classes) == 2 else None
        self.counts: Floats = np.zeros((configurations, 2, len(LEVELS)))

    def predicted(
        self, configuration: int, number: int, result: Predicted, labels: Sequence[Name | None]
    ) -> None:
        truth, said = np.array(labels, object), np.array(result.predictions, object)
        outcomes, shares = truth == said, result.confidence
        if self.rarer is not None:
            outcomes, shares = truth == self.rarer, np.where(said == self.rarer, shares, 1 - shares)
        known = np.array([label is not None for label in labels])
        self.counts[configuration] += count_levels(level_of(shares[known]), outcomes[known])


def _ratio(part: Floats, whole: Floats) -> Floats:
    return part / np.where(whole > 0, whole, np.nan)


# A spreadsheet evaluates a cell that matches _FORMULA. Signs alone, or a signed number, are harmless.
_FORMULA = re.compile(r"\s*[=@+-]|[\t\r\n]")
_HARMLESS = re.compile(r"[+-]+|[+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?%?")


def cell(value: Name | None) -> Name | None:
    """Prefix an apostrophe to a label that a spreadsheet would evaluate as a formula."""
    if isinstance(value, str) and _FORMULA.match(value) and not _HARMLESS.fullmatch(value):
        return "'" + value
    return value


class PredictionWriter(Watcher):
    def __init__(self, file: TextIO, batch_size: int, has_positive: bool) -> None:
        self._writer, self._batch_size = csv.writer(file), batch_size
        self._writer.writerow(("row", "prediction", "label", *["probability"] * has_positive))

    def predicted(
        self, configuration: int, number: int, result: Predicted, labels: Sequence[Name | None]
    ) -> None:
        start = number * self._batch_size
        rows = range(start, start + len(labels))
        last = [] if result.probability is None else [result.probability.tolist()]
        self._writer.writerows(
            zip(rows, map(cell, result.predictions), map(cell, labels), *last, strict=True)
        )
