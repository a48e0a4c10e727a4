"""The model behind the estimators for scikit-learn and River, in which a prediction changes nothing."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from driftknn.classifier import OTHER_COLUMNS, StreamClassifier
from driftknn.core.configuration import Configuration
from driftknn.core.errors import InputError
from driftknn.core.memory.table import Unsaved
from driftknn.core.model.context import PredictionContext
from driftknn.core.model.distances import DISTANCES, USE_SPREAD
from driftknn.core.quality.levels import LEVELS
from driftknn.core.rows import UNKNOWN, Rows, Schema
from driftknn.core.scaling import scalers
from driftknn.core.scaling.fixed_statistics import SMALL_BATCH
from driftknn.core.settings import IN_PROCESS, ModelSettings, Scaler
from driftknn.core.stream import Stream
from driftknn.core.types import Floats, Ints, Name

T = TypeVar("T")


class Answer(NamedTuple):
    """Classes are given by their places in `EstimatorModel.class_names`."""

    classes: Ints
    probabilities: Floats


@dataclass(slots=True)
class _QueryContext(PredictionContext):
    """For rows that are not taken into the stream, and so have no statistics in its history."""

    scales_itself: bool

    def current_scaling(self, scaler: Scaler) -> Floats:
        if self.scales_itself and len(self.values) >= SMALL_BATCH:
            return scalers.fit(self.values, scaler)
        return self.previous_scaling(scaler)


class EstimatorModel(StreamClassifier):
    """Only learned rows count as the stream's batches."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        if options["normalization"] == "full":
            raise InputError("normalization `full` leaks the future; choose `first`, or scale in a pipeline")
        # An estimator has a value for every option, and only one that was changed deserves a warning.
        defaults = ModelSettings().model_dump()
        changed = {name: value for name, value in options.items() if repr(value) != repr(defaults[name])}
        super().__init__(**changed)
        self._lock = threading.Lock()
        """Servers predict from several threads, which share the scaled copies of the window."""

    def __getstate__(self) -> bytes:
        return self._pickled(_lock=None)

    def __setstate__(self, state: bytes) -> None:
        super().__setstate__(state)
        self._lock = threading.Lock()

    @property
    def class_names(self) -> list[Name]:
        """In order of first appearance."""
        return self._learner.classes.names

    @property
    def learns_from_predictions(self) -> bool:
        return self._learner.learns_from_predictions

    @property
    def window_positions(self) -> range:
        """The places of the window's rows among all that were learned."""
        return range(self._learner.history.window.start, self._learner.history.window.end)

    def check(self, rows: Rows) -> None:
        """Refuse rows that do not fit the columns."""
        self._learner.admit(rows, OTHER_COLUMNS)

    def learn_in_batches(self, rows: Rows, labels: NDArray[Any], batch_rows: int) -> None:
        """As one batch, unless the model learns from its predictions of later rows."""
        step = batch_rows if self.learns_from_predictions else len(labels)
        has_warned = self._has_warned
        for start in range(0, len(labels), step):
            # The positive class may be in a later batch, so only the last one may warn that it is absent.
            self._has_warned = has_warned or start + step < len(labels)
            self.learn(replace(rows, values=rows.values[start : start + step]), labels[start : start + step])

    def answer(self, rows: Rows) -> Answer | None:
        """None while nothing has been learned."""
        return self._query(self._answer_for, rows) if self._learner.can_predict else None

    def neighbours(self, rows: Rows | None, k: int) -> tuple[Ints, Floats]:
        """Indices into the window, and distances. With no `rows`, those of the window's own rows."""
        learner, settings = self._learner, self._learner.config.settings
        assert learner.schema is not None
        window, first_spread = learner.history.window, settings.spread == "first"

        def find(context: PredictionContext) -> tuple[Ints, Floats]:
            spread = first_spread and settings.distance in USE_SPREAD
            scaled = context.scaled(settings.normalization, settings.scaler, len(window), spread)
            scaled.queries = scaled.window if rows is None else scaled.queries
            return DISTANCES[settings.distance](scaled, k, settings.p)

        return self._query(find, rows or Rows(window.values, learner.schema.kinds))

    def set_window(self, rows: int) -> None:
        learner = self._learner
        if not learner.config.settings.auto and rows != learner.config.settings.window:
            with self._guard:
                settings = learner.config.settings.model_copy(update={"window": rows})
                learner.configure(Configuration(settings, IN_PROCESS))

    def add_columns(self, names: list[str]) -> None:
        """They are missing in every row that has been learned."""
        learner = self._learner
        if schema := learner.schema:
            with self._guard:
                stream = Stream(learner.config.settings, IN_PROCESS, learner=learner)
                stream.change_columns(Schema(schema.kinds + UNKNOWN * len(names), (*schema.names, *names)))
                learner.table.unsaved = Unsaved()  # nothing saves this table, so it need not note its changes

    @property
    def columns(self) -> tuple[str, ...]:
        return self._learner.schema.names if self._learner.schema else ()

    def _answer_for(self, context: PredictionContext) -> Answer:
        learner = self._learner
        vote = learner.config.predictor.predict(context)
        if not (positive := learner.forecast.positive):
            return Answer(vote.classes, vote.probabilities())
        counts = learner.scoreboard.label_counts
        decided, _, levels = positive.decide(vote, learner.config.settings.threshold, counts)
        table = positive.with_probability(decided.probabilities(), LEVELS[levels], counts)
        return Answer(decided.classes, table)

    def _query(self, search: Callable[[PredictionContext], T], rows: Rows) -> T:
        context = self._query_context(rows)
        with self._lock, self._guard:
            return self._guard.interruptible(partial(self._search, search, context))

    def _query_context(self, rows: Rows) -> PredictionContext:
        learner, settings = self._learner, self._learner.config.settings
        schema, values, has_gaps = learner.admit(rows, OTHER_COLUMNS)
        assert learner.first_batch is not None
        learner.history.has_gaps |= has_gaps  # only makes the search look for missing cells
        return _QueryContext(
            batch=learner.history.received,
            values=np.ascontiguousarray(values),
            history=learner.history,
            categorical=schema.categorical,
            classes=learner.classes.count,
            first_batch=learner.first_batch,
            full=None,
            rows_apart=True,
            scales_itself=settings.normalization == "current" and not settings.auto,
        )
