"""The engine for use inside a Python program."""

import warnings
import zlib
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from driftknn.core.engine import Model, check_settings
from driftknn.core.errors import InputError
from driftknn.core.labels.waiting import open_rows
from driftknn.core.memory.batch import Batch
from driftknn.core.model.vote import Verdict
from driftknn.core.rows import Schema
from driftknn.core.scaling import scalers
from driftknn.core.scaling.fixed_statistics import Full
from driftknn.core.settings import IN_PROCESS, ModelSettings
from driftknn.core.types import Floats, Ints
from driftknn.core.unused_options import without_effect
from driftknn.wire.tables import to_labels, to_rows


class StreamClassifier:
    """A streaming kNN that predicts exactly as the worker does.

    Options are those of the command line: `distance`, `p`, `normalization`, `scaler`, `k`, `window`,
    `training`, `spread` and `auto`. `normalization="full"` also needs `whole_stream`: every row, in advance.
    An option that the others leave without effect, such as `k` beside `auto`, gives a warning.

    `X` is an array, a list of rows, a data frame or an Arrow table. NaN and None are missing cells, and text
    columns are categories. Mistakes raise `InputError`, a `ValueError`, and change nothing.

    >>> model = StreamClassifier(distance="manhattan", k=1)
    >>> model.learn([[0.0, 0.0], [9.0, 9.0]], ["low", "high"])
    >>> model.predict([[8.0, 7.5]]).tolist()
    ['high']
    """

    def __init__(self, *, whole_stream: Any = None, **options: Any) -> None:
        plain = {
            name: value.item() if isinstance(value, np.generic) else value for name, value in options.items()
        }
        settings, full = ModelSettings().updated(plain), None
        if settings.explain:
            raise InputError("`explain` is an option of the worker's records; here, call predict_proba")
        if settings.leaks_future:
            if whole_stream is None:
                raise InputError("normalization `full` needs every row in advance: pass whole_stream=X")
            rows = to_rows(whole_stream, IN_PROCESS)
            full = Full(settings.scaler, scalers.fit(rows.values, settings.scaler), rows.columns)
        check_settings(settings, None, full, IN_PROCESS)
        for text in without_effect(options, [settings]):
            warnings.warn(f"The option {text}", stacklevel=2)
        self._model = Model(settings, IN_PROCESS)
        self._model.configure(settings, full)
        self._unlabelled: dict[int, list[Batch]] = {}
        self._answer: tuple[Batch, Verdict] | None = None  # the latest, until something is learned
        self._order: Ints = np.zeros(0, np.int64)  # the class codes, by name
        self._names: NDArray[Any] = np.zeros(0, object)  # by code

    @property
    def classes_(self) -> NDArray[Any]:
        """The classes so far, sorted, which is the order of `predict_proba`'s columns."""
        return self._names[self._order]

    def predict(self, X: Any) -> NDArray[Any]:
        """A class for each row, or None for each while no label has been learned.

        The rows count as the stream's next batch, unless they are the latest batch asked about again.
        """
        batch, verdict = self._ask(X)
        return np.full(len(batch.values), None) if verdict is None else self._names[verdict.classes]

    def predict_proba(self, X: Any) -> Floats:
        """Each class's share of the vote: (rows, len(classes_))."""
        batch, verdict = self._ask(X)
        if verdict is None:
            return np.zeros((len(batch.values), 0))
        return verdict.probabilities().take(self._order, axis=1)

    def learn(self, X: Any, y: Any) -> None:
        """Learn the labels of a batch that was predicted earlier, or of a new one. None is never known."""
        model = self._model
        # An array that equals a waiting batch has been copied and checked already.
        plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype == np.float64
        if model.schema and plain and (batch := self._waiting(X)):
            schema, values = model.schema, batch.values
        else:
            schema, values = model.admit(to_rows(X, IN_PROCESS))
            batch = self._waiting(values)
        if (codes := self._known_codes(y, len(values))) is None:
            labels = to_labels(y)
            model.check_labels(labels, len(values))
            codes = model.classes.encode(labels)
        cold = not len(model.history.window)
        # As in the worker, the candidates of `auto` are judged on every batch, asked about or not.
        if batch is None:
            batch = self._receive(schema, values)
            if model.settings.auto and not cold:
                model.predict(batch)
        self._forget(batch)
        self._answer = None
        model.learn([open_rows(batch)], codes)
        if model.settings.auto and cold and len(model.history.window):
            for waiting in model.history.waiting.batches.values():
                model.predict(waiting)
        model.history.tidy()
        if len(self._order) < len(model.classes):
            self._name_classes()

    def _waiting(self, values: Floats) -> Batch | None:
        """The oldest unlabelled batch with these rows."""
        alike = self._unlabelled.get(_digest(values), [])
        return next((batch for batch in alike if _same(batch, values)), None)

    def _known_codes(self, y: Any, rows: int) -> Ints | None:
        """The quick way, for an array that brings no new class."""
        if type(y) is not np.ndarray or y.shape != (rows,):
            return None
        if y.dtype.kind not in "iU" or y.dtype.kind != self._names.dtype.kind:
            return None
        codes = self._order.take(self.classes_.searchsorted(y), mode="clip")
        return codes if (self._names.take(codes) == y).all() else None

    def _name_classes(self) -> None:
        names = self._model.classes.names
        order = sorted(range(len(names)), key=lambda code: (isinstance(names[code], str), names[code]))
        self._order, self._names = np.array(order), np.array(names)
        if self._names.dtype.kind == "f" or self._names.tolist() != names:  # no common type holds them all
            self._names = np.array(names, object)

    def _ask(self, X: Any) -> tuple[Batch, Verdict | None]:
        model, history = self._model, self._model.history
        schema, values = model.admit(to_rows(X, IN_PROCESS))
        batch = history.waiting.batches.get(history.received - 1)
        if batch is None or not _same(batch, values):
            batch = self._receive(schema, values)
        if not len(model.history.window):
            return batch, None
        if self._answer is None or self._answer[0] is not batch:
            self._answer = batch, model.predict(batch)
        return self._answer

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_answer": None}

    def _receive(self, schema: Schema, values: Floats) -> Batch:
        batch = self._model.receive(schema, values, self._model.history.received)
        self._unlabelled.setdefault(_digest(values), []).append(batch)
        for expired in self._model.expire():
            self._forget(expired)
        self._model.history.tidy()
        return batch

    def _forget(self, batch: Batch) -> None:
        digest = _digest(batch.values)
        self._unlabelled[digest].remove(batch)
        if not self._unlabelled[digest]:
            del self._unlabelled[digest]


def _digest(values: Floats) -> int:
    """Tells most batches apart from a few of their rows. Unlike `hash`, it is the same in every process."""
    return zlib.crc32(values[:: len(values) // 4 + 1].tobytes())


def _same(batch: Batch, values: Floats) -> bool:
    """Bit for bit, so that missing cells match."""
    ours, theirs = pa.py_buffer(batch.values), pa.py_buffer(np.ascontiguousarray(values))
    return batch.values.shape == values.shape and bool(ours.equals(theirs))
