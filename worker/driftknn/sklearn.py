"""The model as a scikit-learn estimator. This module needs scikit-learn 1.6 or newer."""

from dataclasses import replace
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, assert_all_finite, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from driftknn.core.errors import InputError
from driftknn.core.rows import Rows
from driftknn.core.settings import IN_PROCESS, Distance, ModelSettings, Normalization, Scaler
from driftknn.core.types import Floats, Ints
from driftknn.estimator import EstimatorModel
from driftknn.wire.tables import to_rows

_DEFAULT_WINDOW = ModelSettings().window
_MOST_BATCH_ROWS, _LEAST_BATCHES = 1000, 20
"""`auto` and `positive` learn by predicting each batch from those before it, so `fit` must make several."""


class DriftKNNClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """An exact kNN classifier whose window of rows can slide.

    The parameters are the options of `StreamClassifier`. `fit` uses every row that it is given, and
    `partial_fit` keeps the latest `window` rows: by default 1,000, or as many as `fit` had if that is more.
    NaN and None are missing cells, and the text and categorical columns of a data frame are categories.

    >>> model = DriftKNNClassifier(distance="manhattan", k=1).fit([[0, 0], [9, 9]], ["low", "high"])
    >>> model.predict([[8, 7.5]]).tolist()
    ['high']
    """

    def __init__(
        self,
        *,
        distance: Distance = "canberra",
        p: float = 1.5,
        normalization: Normalization = "none",
        scaler: Scaler = "minmax",
        k: int = 3,
        window: int | None = None,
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model") and len(self._model.window_positions) > 0

    def fit(self, X: Any, y: Any) -> Self:
        """Forget what was learned, and learn all these rows, whose order does not count as time."""
        self.__dict__.pop("_model", None)
        model, (rows, labels) = self._new_model(), self._check_data(X, y, reset=True)
        self.classes_, count = unique_labels(labels), len(labels)
        model.set_window(max(count, self.window or _DEFAULT_WINDOW))
        # Rows that are sorted, as by class, would teach `auto` and `positive` a drift that is not there.
        is_shuffled = model.learns_from_predictions
        self._order: Ints = np.random.default_rng(0).permutation(count if is_shuffled else 0)
        """The rows of `fit` in the order in which they were learned, if that is not their own."""
        if is_shuffled:
            rows, labels = replace(rows, values=rows.values[self._order]), labels[self._order]
        model.learn_in_batches(rows, labels, min(_MOST_BATCH_ROWS, -(-count // _LEAST_BATCHES)))
        self._model = model
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn the stream's next batch. `classes` is optional: a class may first appear in any batch."""
        is_first = not self.__sklearn_is_fitted__()
        model = self._new_model() if is_first else self._model
        rows, labels = self._check_data(X, y, reset=is_first)
        known = [each for each in (None if is_first else self.classes_, classes) if each is not None]
        all_classes = unique_labels(labels, *known)
        if is_first:
            self._model, self._order = model, np.zeros(0, np.int64)
        model.check(rows)
        self.classes_ = all_classes
        if self.window is not None:
            model.set_window(self.window)
        model.learn_in_batches(rows, labels, _MOST_BATCH_ROWS)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """A class for each row."""
        winners = self._answer(X)[0]
        classes: NDArray[Any] = self.classes_[winners]
        return classes

    def predict_proba(self, X: Any) -> Floats:
        """Each class's share of the vote, in the order of `classes_`. A positive class's is calibrated."""
        winners, table = self._answer(X)
        # scikit-learn expects the largest share to be the prediction, so a tie's winner is a rounding ahead.
        rows, best = np.arange(len(table)), table.max(axis=1)
        tied = (table.argmax(axis=1) != winners) & np.isclose(table[rows, winners], best, rtol=1e-12, atol=0)
        table[rows[tied], winners[tied]] = np.nextafter(best[tied], 1)
        return table

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> tuple[Floats, Ints] | Ints:
        """The distances and the indices of each row's nearest rows in the window, nearest first.

        Indices count all the rows given to `fit` and `partial_fit`, from 0. With no `X`, each row of the
        window is asked about in that order, and is not its own neighbour.
        """
        check_is_fitted(self)
        k, held = self.k if n_neighbors is None else n_neighbors, self._model.window_positions
        if not isinstance(k, Integral) or not 0 < int(k) <= len(held) - (X is None):
            raise InputError(f"n_neighbors must be from 1 to {len(held) - (X is None):,}, and is {k!r}")
        if X is not None:
            found, distances = self._model.neighbours(self._check_rows(X, reset=False), int(k))
        else:
            found, distances = self._model.neighbours(None, int(k) + 1)
            is_self = found == np.arange(len(found))[:, None]
            is_self[~is_self.any(axis=1), -1] = True  # its copies have crowded the row itself out
            order = self._indices(np.arange(len(found))).argsort()
            found, distances = (each[~is_self].reshape(len(each), -1)[order] for each in (found, distances))
        return (distances, self._indices(found)) if return_distance else self._indices(found)

    def _indices(self, in_window: Ints) -> Ints:
        indices = in_window + self._model.window_positions.start
        was_shuffled = indices < len(self._order)
        indices[was_shuffled] = self._order[indices[was_shuffled]]
        return indices

    def _new_model(self) -> EstimatorModel:
        window = _DEFAULT_WINDOW if self.window is None else self.window
        return EstimatorModel(self.get_params() | {"window": window})

    def _answer(self, X: Any) -> tuple[Ints, Floats]:
        """Each row's class, as its place in `classes_`, and the probabilities."""
        check_is_fitted(self)
        answer = self._model.answer(self._check_rows(X, reset=False))
        assert answer is not None
        place = {name: index for index, name in enumerate(self.classes_.tolist())}
        places = np.array([place[name] for name in self._model.class_names])
        table = np.zeros((len(answer.classes), len(place)))
        table[:, places] = answer.probabilities
        return places[answer.classes], table

    def _check_rows(self, X: Any, reset: bool) -> Rows:
        try:
            rows = to_rows(X, IN_PROCESS)
        except InputError:
            if hasattr(X, "columns"):
                raise
            # This converts the other things that scikit-learn takes, and words a refusal as its users expect.
            X = check_array(X, dtype=np.float64, ensure_all_finite="allow-nan", estimator=self)
            rows = to_rows(X, IN_PROCESS)
        validate_data(self, X if hasattr(X, "columns") else rows.values, reset=reset, skip_check_array=True)
        return rows

    def _check_data(self, X: Any, y: Any, reset: bool) -> tuple[Rows, NDArray[Any]]:
        rows = self._check_rows(X, reset)
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        labels = column_or_1d(y, warn=True)
        assert_all_finite(labels, input_name="y")
        check_consistent_length(rows.values, labels)
        check_classification_targets(labels)
        return rows, labels
