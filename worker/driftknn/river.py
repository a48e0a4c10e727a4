"""The model as a River estimator. This module needs River."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from river import base

from driftknn.core.rows import UNKNOWN, Rows, Schema
from driftknn.core.settings import IN_PROCESS, Distance, Normalization, Scaler
from driftknn.estimator import Answer, EstimatorModel
from driftknn.wire.tables import to_labels, to_rows

if TYPE_CHECKING:
    import pandas as pd


class DriftKNNClassifier(base.MiniBatchClassifier):
    """An exact kNN classifier over the latest `window` labelled rows.

    The parameters are the options of `StreamClassifier`. Text is a category. A feature that a row lacks is a
    missing cell, and a new one is missing in the rows that were learned before it.

    >>> model = DriftKNNClassifier(distance="manhattan", k=1)
    >>> model.learn_one({"amount": 12, "channel": "shop"}, "ok")
    >>> model.learn_one({"amount": 900, "channel": "web"}, "fraud")
    >>> model.predict_one({"amount": 870})
    'fraud'
    """

    def __init__(
        self,
        *,
        distance: Distance = "canberra",
        p: float = 1.5,
        normalization: Normalization = "none",
        scaler: Scaler = "minmax",
        k: int = 3,
        window: int = 1000,
        training: Literal["retrain", "frozen"] = "retrain",
        spread: Literal["window", "first"] = "window",
        auto: bool = False,
        positive: int | str | None = None,
        threshold: float = 0.5,
    ) -> None:
        self.distance = distance
        self.p = p
        self.normalization = normalization
        self.scaler = scaler
        self.k = k
        self.window = window
        self.training = training
        self.spread = spread
        self.auto = auto
        self.positive = positive
        self.threshold = threshold
        self._model = EstimatorModel(dict(vars(self)))

    @property
    def _multiclass(self) -> bool:
        return True

    def _unit_test_skips(self) -> set[str]:
        """`auto` adapts after each batch, so it learns otherwise from one batch than from single rows."""
        return {"check_learn_many_matches_learn_one"} if self.auto else set()

    def learn_one(self, x: Mapping[Hashable, Any], y: Any) -> None:
        if x or self._model.columns:
            self._learn(self._row(x, add_features=True), [y])

    def learn_many(self, X: "pd.DataFrame", y: "pd.Series") -> None:
        if len(X):
            rows = to_rows(X, IN_PROCESS)
            self._learn(_in_columns(rows, self._columns_with(rows.columns or ())), y)

    def predict_one(self, x: Mapping[Hashable, Any], **kwargs: Any) -> Any:
        answer = self._answer_one(x)
        return answer and self._model.class_names[answer.classes.item()]

    def predict_proba_one(self, x: Mapping[Hashable, Any], **kwargs: Any) -> dict[Any, float]:
        answer = self._answer_one(x)
        return (
            dict(zip(self._model.class_names, answer.probabilities[0].tolist(), strict=True))
            if answer
            else {}
        )

    def predict_many(self, X: "pd.DataFrame") -> "pd.Series":
        import pandas as pd

        answer, names = self._answer_many(X), self._model.class_names
        return pd.Series([names[code] for code in answer.classes] if answer else [None] * len(X), X.index)

    def predict_proba_many(self, X: "pd.DataFrame") -> "pd.DataFrame":
        import pandas as pd

        answer = self._answer_many(X)
        return pd.DataFrame(answer and answer.probabilities, X.index, self._model.class_names, float)

    def _learn(self, rows: Rows, y: Any) -> None:
        known, labels = len(self._model.columns), to_labels(y)
        if known and (added := list(rows.columns or ())[known:]):
            self._model.add_columns(added)
        self._model.learn(rows, labels)

    def _answer_one(self, x: Mapping[Hashable, Any]) -> Answer | None:
        return self._model.answer(self._row(x, add_features=False)) if self._model.columns else None

    def _answer_many(self, X: "pd.DataFrame") -> Answer | None:
        if not (len(X) and self._model.columns):
            return None
        return self._model.answer(_in_columns(to_rows(X, IN_PROCESS), self._model.columns))

    def _row(self, x: Mapping[Hashable, Any], add_features: bool) -> Rows:
        cells = {str(name): value for name, value in x.items()}
        columns = self._columns_with(cells if add_features else ())
        return to_rows([list(map(cells.get, columns))], IN_PROCESS, columns)

    def _columns_with(self, names: Iterable[str]) -> tuple[str, ...]:
        """New features are sorted, so that the order of a dict's keys changes nothing."""
        known = self._model.columns
        return *known, *sorted(set(names).difference(known))


def _in_columns(rows: Rows, columns: tuple[str, ...]) -> Rows:
    """The rows in these columns. One that they lack is missing."""
    kinds = dict(zip(rows.columns or (), rows.kinds, strict=False))
    return Schema("".join(kinds.get(name, UNKNOWN) for name in columns), columns).select(rows)
