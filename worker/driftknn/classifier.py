"""The classifier for use inside a Python program."""

import warnings
import zlib
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from driftknn.core.errors import InputError
from driftknn.core.events import Configure
from driftknn.core.labels.waiting import match_all
from driftknn.core.memory.batch import Batch
from driftknn.core.model.vote import Prediction
from driftknn.core.scaling import scalers
from driftknn.core.scaling.fixed_statistics import FullStatistics
from driftknn.core.settings import IN_PROCESS, ModelSettings
from driftknn.core.stream import Admitted, Stream
from driftknn.core.types import Floats, Ints
from driftknn.core.unused_options import without_effect
from driftknn.cpus import respect_cpu_quota
from driftknn.wire.tables import to_labels, to_rows

respect_cpu_quota()  # on import, since a classifier that is unpickled runs no constructor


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
            full = FullStatistics(settings.scaler, scalers.fit(rows.values, settings.scaler), rows.columns)
        self._stream = Stream(settings, IN_PROCESS, publishes=False)
        self._stream.handle(Configure({}, full))
        for text in without_effect(options, [settings]):
            warnings.warn(f"The option {text}", stacklevel=2)
        self._unlabelled: dict[int, list[Batch]] = {}
        """The waiting batches by a digest of their values, since callers give no batch ids."""
        self._answer: tuple[Batch, Prediction] | None = None  # the latest, until something is learned
        self._codes_by_name: Ints = np.zeros(0, np.int64)
        self._names_by_code: NDArray[Any] = np.zeros(0, object)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_answer": None}

    @property
    def classes_(self) -> NDArray[Any]:
        """The classes so far, sorted, which is the order of `predict_proba`'s columns."""
        return self._names_by_code[self._codes_by_name]

    def predict(self, X: Any) -> NDArray[Any]:
        """A class for each row, or None for each while no label has been learned.

        The rows count as the stream's next batch, unless they are the latest batch asked about again.
        """
        batch, answer = self._ask(X)
        return np.full(len(batch.values), None) if answer is None else self._names_by_code[answer.classes]

    def predict_proba(self, X: Any) -> Floats:
        """Each class's share of the vote: (rows, len(classes_))."""
        batch, answer = self._ask(X)
        if answer is None:
            return np.zeros((len(batch.values), 0))
        return answer.probabilities().take(self._codes_by_name, axis=1)

    def learn(self, X: Any, y: Any) -> None:
        """Learn the labels of a batch that was predicted earlier, or of a new one. None skips a row."""
        # An array that equals a waiting batch has been copied and checked already.
        is_plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype == np.float64
        if is_plain and (batch := self._find_waiting(X)):
            codes = self._encode(y, len(X))
        else:
            rows = self._stream.admit(to_rows(X, IN_PROCESS))
            codes = self._encode(y, len(rows.values))
            batch = self._find_waiting(rows.values) or self._receive(rows)
        self._forget(batch)
        self._answer = None
        self._stream.learn([match_all(batch)], codes)
        self._stream.history.forget_unneeded()

    def _ask(self, X: Any) -> tuple[Batch, Prediction | None]:
        stream = self._stream
        rows = stream.admit(to_rows(X, IN_PROCESS))
        batch = stream.waiting.batches.get(stream.history.received - 1)
        if batch is None or not _same(batch, rows.values):
            batch = self._receive(rows)
        if not stream.can_predict:
            return batch, None
        if self._answer is None or self._answer[0] is not batch:
            self._answer = batch, stream.predict(batch)
        return self._answer

    def _receive(self, rows: Admitted) -> Batch:
        batch = self._stream.receive(rows, self._stream.history.received)
        self._unlabelled.setdefault(_digest(rows.values), []).append(batch)
        for expired in self._stream.expire():
            self._forget(expired)
        self._stream.history.forget_unneeded()
        return batch

    def _find_waiting(self, values: Floats) -> Batch | None:
        """The oldest unlabelled batch with these rows."""
        alike = self._unlabelled.get(_digest(values), [])
        return next((batch for batch in alike if _same(batch, values)), None)

    def _forget(self, batch: Batch) -> None:
        digest = _digest(batch.values)
        self._unlabelled[digest].remove(batch)
        if not self._unlabelled[digest]:
            del self._unlabelled[digest]

    def _encode(self, y: Any, rows: int) -> Ints:
        """The class codes of `y`. An array that brings no new class is looked up without a Python loop."""
        known = self._names_by_code
        if type(y) is np.ndarray and y.shape == (rows,) and y.dtype.kind == known.dtype.kind in "iU":
            codes = self._codes_by_name.take(self.classes_.searchsorted(y), mode="clip")
            if (known.take(codes) == y).all():
                return codes
        labels = to_labels(y)
        self._stream.check_labels(labels, rows)
        codes, names = self._stream.classes.encode(labels), self._stream.classes.names
        if len(known) < len(names):
            order = sorted(range(len(names)), key=lambda code: (isinstance(names[code], str), names[code]))
            known = np.array(names)
            share_a_type = known.dtype.kind != "f" and known.tolist() == names
            self._codes_by_name = np.array(order)
            self._names_by_code = known if share_a_type else np.array(names, object)
        return codes


def _digest(values: Floats) -> int:
    """Tells most batches apart from a few of their rows. Unlike `hash`, it is the same in every process."""
    return zlib.crc32(values[:: len(values) // 4 + 1].tobytes())


def _same(batch: Batch, values: Floats) -> bool:
    """Bit for bit, so that missing cells match."""
    ours, theirs = pa.py_buffer(batch.values), pa.py_buffer(np.ascontiguousarray(values))
    return batch.values.shape == values.shape and bool(ours.equals(theirs))
