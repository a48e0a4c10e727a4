"""What auto has learned, and when it learns. A candidate is a view together with a voting rule."""

import math
from collections.abc import Callable, Mapping
from functools import cache

import numpy as np

from driftknn.core.memory import long_term
from driftknn.core.memory.pages import TRIALS
from driftknn.core.memory.window import LABEL
from driftknn.core.model.auto import column_weights, mixture, trials
from driftknn.core.model.auto.answer import Answer
from driftknn.core.model.auto.mixture import Mixture
from driftknn.core.model.auto.rules import RULE_NAMES, RULES
from driftknn.core.model.auto.trees import forests
from driftknn.core.model.auto.views import VIEWS, View, most_columns, prepare
from driftknn.core.model.context import PredictionContext
from driftknn.core.model.predictor import Predictor
from driftknn.core.model.vote import Prediction
from driftknn.core.settings import ModelSettings, Scaler
from driftknn.core.types import NONE, Bytes, Flags, Floats, Ints, State

SEARCHES = 6
"""A prediction costs at most so many searches of the whole window."""

_FIRST_ADAPTATION, _ADAPT_EVERY = 100, 250
"""After how many labelled rows the column weights are first learned, and then learned again."""
_FIRST_STEPS, _FIRST_RATE = 3, 12.0
"""A young stream takes more and longer steps, since it has more to learn."""
_LEADERS = 3
_TREE_STEPS_PER_ROW = 20_000
"""The trees take about as long for a row as a search does for so many steps."""
_described = cache(View.describe)

Leaders = list[dict[str, object]]


class AutoKnn(Predictor):
    """The arrays of candidates are in the order of the views, and within each of the rules."""

    adaptive = has_long_term = True
    drift_basis = "auto"

    def __init__(self, settings: ModelSettings) -> None:
        self.views, self._description = VIEWS, settings.describe()
        self._is_on = settings.auto
        self._needs_probabilities = settings.explain or settings.positive is not None
        self._view_names = [view.name for view in VIEWS]
        self.capacity = max(view.length for view in VIEWS)
        self.batch_scalers: tuple[Scaler, ...] = tuple(
            dict.fromkeys(view.scaler for view in VIEWS if view.normalization == "current")
        )
        self.scaled_copies = len(self.batch_scalers)
        # The first view needs no scaling and is not misled by outliers, so it starts with double weight.
        shares = np.repeat([2.0] + [1.0] * (len(VIEWS) - 1), len(RULES))
        self.weights: Floats = shares / (len(RULES) * (len(VIEWS) + 1))
        self._loss_scale, self._loss_runs = np.zeros(2), np.zeros(len(shares))
        self._column_weights = np.ones((len(VIEWS), 0), np.float16)
        self._adapted_at = 0
        """The window's end when the column weights were last learned."""
        self.forests, self.mixture = forests.Forests(), Mixture()

    def describe(self) -> dict[str, object]:
        return self.describe_with(self.leaders(), self.mixture.weights.tolist())

    def describe_with(self, leaders: Leaders, member_weights: list[float]) -> dict[str, object]:
        return {**self._description, "leaders": leaders, "mixture": mixture.describe(member_weights)}

    def leaders(self) -> Leaders:
        leaders = []
        for candidate in (-self.weights).argsort(kind="stable")[:_LEADERS].tolist():
            view, rule = divmod(candidate, len(RULES))
            weight = round(self.weights.item(candidate), 4)
            leaders.append({**_described(self.views[view], *RULES[rule]), "weight": weight})
        return leaders

    def work(self, rows: int, window_rows: int, columns: int) -> int:
        return rows * (SEARCHES * window_rows * columns + _TREE_STEPS_PER_ROW)

    def own_bytes(self, columns: int) -> int:
        return forests.most_bytes(long_term.most_rows(columns, self.capacity))

    def predict(self, context: PredictionContext) -> Prediction:
        learned = self.weights, self.columns_for(context.categorical), self.forests, self.mixture
        return Answer(context, self.views, *learned, self._needs_probabilities).predict()

    def score_trials(self, name: str, lines: Bytes, codes: Ints) -> None:
        if name == TRIALS:
            trials.score(self.weights, self._loss_scale, self._loss_runs, lines, codes)
        else:
            self.mixture.score(lines, codes)

    @property
    def next_adaptation(self) -> int:
        """Until the window's end reaches this position, `adapt` changes nothing. The trees must stand."""
        return min(self._adapted_at and self._adapted_at + _ADAPT_EVERY, self.forests.next_growth)

    def adapt(self, context: PredictionContext) -> None:
        self._adapt_columns(context)
        self.forests.adapt(context.long_term, context.categorical, context.classes)

    def _adapt_columns(self, context: PredictionContext) -> None:
        """Learn the column weights again, by classifying the rows learned since from the rows before them."""
        window, new_rows = context.history.window, context.history.window.end - self._adapted_at
        if len(window) < _FIRST_ADAPTATION or (self._adapted_at and new_rows < _ADAPT_EVERY):
            return
        weights, labels = self.columns_for(context.categorical), window.records[:, LABEL]
        least_rate = _FIRST_RATE * self.capacity / (self.capacity + window.end)
        for index, view in enumerate(self.views):
            if view.learning:
                learning = view.learning._replace(rate=max(view.learning.rate, least_rate))
                held_out = min(new_rows, min(view.length, len(window)) // 2)
                search = prepare(view, context, held_out)
                before, answers = labels[:-held_out][-len(search.rows) :], labels[-held_out:]
                for _ in range(1 if self._adapted_at else _FIRST_STEPS):
                    weights[index] = column_weights.step(weights[index], learning, search, answers, before)
        self._column_weights, self._adapted_at = weights.astype(np.float16), window.end

    def forget_columns(self) -> None:
        self._column_weights, self._adapted_at = self._column_weights[:, :0], 0
        self.forests.clear()

    def save(self) -> State:
        return {
            "views": self._view_names,
            "rules": RULE_NAMES,
            "weights": self.weights.copy(),
            "loss_scale": self._loss_scale.copy(),
            "loss_runs": self._loss_runs.copy(),
            "column_weights": self._column_weights,
            "adapted_at": self._adapted_at,
            "forests": self.forests.save(),
            "mixture": self.mixture.save(),
        }

    def parts(self) -> Mapping[str, Callable[[], State]]:
        return self.forests.parts()

    def restore(self, saved: State, parts: Mapping[str, State], lines: Bytes | None) -> Bytes | None:
        """Candidates are matched by name. One that is new starts with an even share of the weight."""
        if "forests" in saved:  # state of version 1 has none
            self.forests.restore(saved["forests"], parts)
            self.mixture.restore(saved["mixture"])
        if not self._is_on:  # the long-term memory goes, and the trees with it
            self.forests.clear()
        views, rules = _places(self._view_names, saved["views"]), _places(RULE_NAMES, saved["rules"])
        is_known = np.outer(views != NONE, rules != NONE).ravel()
        sources = np.where(is_known, np.add.outer(views * len(saved["rules"]), rules).ravel(), NONE)
        self.weights = np.where(is_known, saved["weights"][sources], 1 / len(sources))
        self._loss_runs = np.where(is_known, saved["loss_runs"][sources], 0.0)
        self._column_weights = np.where(views[:, None] != NONE, saved["column_weights"][views], 1)
        self._loss_scale, self._adapted_at = saved["loss_scale"], saved["adapted_at"]
        if (saved["views"], saved["rules"]) == (self._view_names, RULE_NAMES):
            return None
        self.weights /= math.fsum(self.weights)
        return None if lines is None else trials.rearrange(lines, sources)

    def columns_for(self, categorical: Flags) -> Floats:
        """The column weights start again if a column that was all missing turns out to hold categories."""
        stored, shape = self._column_weights, (len(self.views), most_columns(categorical))
        return stored.astype(np.float64) if stored.shape == shape else np.ones(shape)


def _places(names: list[str], saved_names: list[str]) -> Ints:
    return np.array([saved_names.index(name) if name in saved_names else NONE for name in names])
