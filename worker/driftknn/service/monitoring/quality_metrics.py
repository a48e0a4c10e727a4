"""The samples that say how good a stream's predictions are, as a whole and class by class."""

from collections.abc import Iterator, Mapping
from typing import Any

from driftknn.core.learner import Learner
from driftknn.core.quality.scoring import REPORTED_CLASSES
from driftknn.core.types import NONE
from driftknn.service.monitoring.metric_defs import Sample

_BASELINES = ("majority", "no_change")
_KAPPAS = {"chance": "kappa", "majority": "kappa_m", "no_change": "kappa_t"}
_OVERALL = ("accuracy", "macro_f1", "balanced_accuracy", "average_precision")
_BY_CLASS = {
    "class_recall_ratio": ("recall", "recall"),
    "class_precision_ratio": ("precision", "precision"),
    "class_labelled_rows": ("support", "labelled"),
    "class_predicted_rows": ("support", "predicted"),
}
"""The list in a score's `quality`, and the field of its entries."""


class QualitySnapshot:
    """A copy, since a scrape runs on another thread while the stream goes on."""

    def __init__(self, learner: Learner) -> None:
        board, names, positive = learner.scoreboard, learner.classes.names, learner.forecast.positive
        self._quality = learner.quality() if board.rows else None
        self._predicted, self._found = learner.forecast.predicted.copy(), board.found.copy()
        self._names = dict(enumerate(names[:REPORTED_CLASSES]))
        self._positive: list[Sample] = []
        if positive:
            is_known = positive.code != NONE
            name = names[positive.code] if is_known else positive.name
            self._names |= {positive.code: name} if is_known else {}
            self._positive = [("positive_labelled", (str(name),), is_known)]

    def samples(self) -> Iterator[Sample]:
        # The classes 1 and "1" would otherwise give the same series twice.
        distinct = {(name, labels): value for name, labels, value in (*self._scores(), *self._rates())}
        yield from ((name, labels, value) for (name, labels), value in distinct.items())
        yield from self._positive

    def _scores(self) -> Iterator[Sample]:
        spans: Mapping[str, Mapping[str, Any]] = self._quality.describe() if self._quality else {}
        for span, figures in spans.items():
            yield from ((f"{name}_ratio", (span,), figures.get(name)) for name in _OVERALL)
            yield from (("baseline_accuracy_ratio", (name, span), figures[name]) for name in _BASELINES)
            yield from (("kappa", (name, span), figures[figure]) for name, figure in _KAPPAS.items())
            for metric, (entries, field) in _BY_CLASS.items():
                yield from ((metric, (str(each["label"]), span), each[field]) for each in figures[entries])

    def _rates(self) -> Iterator[Sample]:
        for code, name in self._names.items():
            if predicted := self._predicted.of(code):
                yield "class_prediction_ratio", (str(name), "lifetime"), predicted.lifetime
                yield "class_prediction_ratio", (str(name), "recent"), predicted.recent
                yield "class_pace_ratio", (str(name), "predicted"), predicted.pace
            if found := self._found.of(code):
                yield "class_pace_ratio", (str(name), "found"), found.pace
