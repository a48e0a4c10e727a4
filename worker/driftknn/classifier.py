"""The classifier for use inside a Python program."""

import os
import pickle
import warnings
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from driftknn.core import cells
from driftknn.core.errors import InputError
from driftknn.core.labels.classes import encode_integers
from driftknn.core.learner import Admitted, Labels, Learner
from driftknn.core.memory.records import WAITING
from driftknn.core.model.vote import Prediction
from driftknn.core.rows import NUMBER, Rows
from driftknn.core.scaling import scalers
from driftknn.core.scaling.fixed_statistics import FullStatistics
from driftknn.core.settings import IN_PROCESS, ModelSettings
from driftknn.core.snapshots import saving
from driftknn.core.types import Floats, Ints
from driftknn.core.unused_options import without_effect
from driftknn.cpus import respect_cpu_quota
from driftknn.interrupts import InterruptGuard
from driftknn.wire import snapshot
from driftknn.wire.tables import as_table, to_labels, to_rows

respect_cpu_quota()  # on import, since a classifier that is unpickled runs no constructor

T = TypeVar("T")

OTHER_COLUMNS = "or make another classifier"
_FLOAT64, _INT64 = np.dtype(np.float64), np.dtype(np.int64)


class StreamClassifier:
    """A streaming kNN that predicts exactly as the worker does.

    Options are those of the command line: `distance`, `p`, `normalization`, `scaler`, `k`, `window`,
    `training`, `spread` and `auto`. `normalization="full"` also needs `whole_stream`: every row, in advance.
    An option that the others leave without effect, such as `k` beside `auto`, gives a warning. With
    `label_timeout` and `default_label`, a row that `learn` gets with no label takes the default. With
    `positive`, that class has a calibrated probability, and is predicted when that reaches `threshold`.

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
        elif whole_stream is not None:
            warnings.warn(
                "The option whole_stream has no effect unless the normalization is full.", stacklevel=2
            )
        self._learner = Learner(settings, IN_PROCESS, full)
        for text in without_effect(options, [settings], has_clock=False):
            warnings.warn(f"The option {text}", stacklevel=2)
        self._answer: Prediction | None = None  # of the latest batch, until something is learned
        self._has_warned = False
        self._guard = InterruptGuard()
        self._codes_by_name: Ints = np.zeros(0, np.int64)
        self._names_by_code: NDArray[Any] = np.zeros(0, object)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a snapshot, for `load` or `driftknn restore`. A file that exists is replaced in one step."""
        self._guard.check()
        snapshot.write(Path(path).expanduser(), snapshot.pack(saving.take(self._learner, with_waiting=True)))

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "StreamClassifier":
        """The model in a file from `save` or `driftknn snapshot`. A damaged file raises `InputError`."""
        model = StreamClassifier()
        with snapshot.naming(path):
            model._learner = saving.load(snapshot.unpack(snapshot.read(Path(path).expanduser())), IN_PROCESS)
        model._encode([])
        return model

    def __getstate__(self) -> bytes:
        return self._pickled()

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))

    def _pickled(self, **replaced: object) -> bytes:
        """As one string of bytes, since joblib would copy arrays that are shared, or map them read-only."""
        self._guard.check()
        return pickle.dumps({**vars(self), "_answer": None, **replaced})

    @property
    def classes_(self) -> NDArray[Any]:
        """The classes so far, sorted, which is the order of `predict_proba`'s columns."""
        return self._names_by_code[self._codes_by_name]

    def predict(self, X: Any) -> NDArray[Any]:
        """A class for each row, or None for each while no label has been learned.

        The rows count as the stream's next batch, unless they are the latest batch asked about again.
        """
        rows, answer = self._ask(X)
        if answer is None:
            return np.full(rows, None) if rows else self.classes_[:0]
        return self._names_by_code[answer.classes]

    def predict_proba(self, X: Any) -> Floats:
        """Each class's share of the vote: (rows, len(classes_)).

        A positive class has its calibrated probability instead, and the others share the rest by their votes.
        """
        rows, answer = self._ask(X)
        if answer is None:
            return np.zeros((rows, 0 if rows else len(self.classes_)))
        with self._guard:
            learner, table = self._learner, self._guard.interruptible(answer.probabilities)
        if positive := learner.forecast.positive:
            probability = learner.probability(learner.table.slots_of(learner.history.received - 1))
            assert probability is not None
            table = positive.with_probability(table, probability, learner.scoreboard.label_counts)
        return table.take(self._codes_by_name, axis=1)

    def learn(self, X: Any, y: Any) -> None:
        """Learn the labels of a batch that was predicted earlier, or of a new one. None skips a row."""
        learner, rows, classes_before = self._learner, None, self._learner.classes.count
        self._guard.check()
        # An array that equals a waiting batch has been checked already.
        if not _is_plain(X) or (slots := self._find_waiting(X)) is None:
            rows = self._admit(X)
            slots = self._find_waiting(rows.values)
        labels, codes = self._check_labels(y, len(X if rows is None else rows.values))
        with self._guard:
            self._answer = None
            if codes is None:
                codes = self._encode(labels)
            elif labels:
                self._encode(labels)
            if slots is None:
                assert rows is not None
                slots = learner.receive(rows, _digest(rows.values))
            if learner.learns_from_predictions:
                for unpredicted in learner.unpredicted_among(slots):
                    self._predict(unpredicted)
            learner.learn(slots, codes)
            self._finish()
        if learner.classes.count > classes_before and (twins := learner.classes.twins(classes_before)):
            warnings.warn(
                f"The labels {twins[0]!r} and {twins[1]!r} are two classes. If they mean one, give every "
                "label the same type.",
                stacklevel=2,
            )
        if not self._has_warned and (doubt := learner.doubt_about_positive()):
            self._has_warned = True
            warnings.warn(f"So far, {doubt}", stacklevel=2)

    def _admit(self, X: Any) -> Admitted:
        """An array of finite numbers is not copied if only the history's table keeps it, which copies."""
        learner, schema, first = self._learner, self._learner.schema, self._learner.first_batch
        if not (_is_plain(X) and X.size and X.flags.carray and cells.is_finite(X)):
            return learner.admit(to_rows(X, IN_PROCESS), OTHER_COLUMNS)
        kinds, may_be_kept = (
            NUMBER * X.shape[1],
            learner.learns_from_predictions or not (first and first.is_final),
        )
        if schema and schema.kinds == kinds and not may_be_kept:
            return Admitted(schema, X, False)
        return learner.admit(Rows(X.copy(), kinds, gaps=False), OTHER_COLUMNS)

    def _ask(self, X: Any) -> tuple[int, Prediction | None]:
        """Returns the number of rows, and their prediction if there can be one."""
        learner = self._learner
        self._guard.check()
        try:
            rows = self._admit(X)
        except InputError:
            if len(as_table(X)):
                raise
            return 0, None
        slots = learner.table.slots_of(learner.history.received - 1) if learner.waiting.rows else None
        with self._guard:
            if slots is None or not self._waits_with(slots, rows.values):
                slots, self._answer = learner.receive(rows, _digest(rows.values)), None
            if self._answer is None and learner.can_predict:
                self._answer = self._predict(slots, rows.values)
            self._finish()
        return len(slots), self._answer

    def _predict(self, slots: Ints, values: Floats | None = None) -> Prediction:
        vote = self._guard.interruptible(partial(self._search, self._learner.vote, slots, values, False))
        return self._learner.keep_prediction(slots, vote)

    def _search(self, search: Callable[..., T], *arguments: object) -> T:
        """A search changes nothing but the window's scaled copies, which go if it is cut short."""
        try:
            return search(*arguments)
        except BaseException:
            self._learner.history.window.resize(self._learner.config.predictor.capacity)
            raise

    def _finish(self) -> None:
        """What a stream does after each message."""
        learner = self._learner
        if learner.learns_from_predictions:
            for slots in learner.release_backlog(0.0):
                learner.predict(slots)
        while (excess := learner.waiting.bytes - learner.limits.max_waiting_bytes) > 0:
            if not len(learner.thin(excess)):
                break
        learner.history.forget_unneeded(learner.history.received)

    def _find_waiting(self, values: Floats) -> Ints | None:
        """The oldest unlabelled batch with these rows. A batch's id is a digest, since callers give none."""
        table, waiting = self._learner.table, self._learner.waiting
        if not waiting.rows:
            return None
        if self._answer and waiting.rows == len(values):  # the usual case: only the latest batch waits
            latest = table.slots_of(self._learner.history.received - 1)
            if self._waits_with(latest, values):
                return latest
        alike = table.batch_ids.slots_named(_digest(values))
        for first in alike[table.records["status"][alike] == WAITING]:
            if self._waits_with(slots := table.slots_of(table.records["batch"].item(first)), values):
                return slots
        return None

    def _waits_with(self, batch: Ints, values: Floats) -> bool:
        table = self._learner.table
        if (len(batch), table.values.shape[1]) != values.shape or not len(batch):
            return False
        start = batch.item(0)
        ours, theirs = table.values[start : start + len(batch)], np.ascontiguousarray(values)
        waits = table.records["status"].item(start) == WAITING
        return waits and cells.same_bits(ours, theirs)

    def _check_labels(self, y: Any, rows: int) -> tuple[Labels, Ints | None]:
        """The labels in `y` and None, or else only its new classes and every row's code.

        An array gives its codes with no Python loop if it holds 64-bit integers, or brings no new class.
        """
        known, is_array = self._names_by_code, type(y) is np.ndarray and y.shape == (rows,)
        if is_array and y.dtype == _INT64 and y.flags.carray and (known.dtype == _INT64 or not len(known)):
            codes = np.empty(rows, np.int64)
            if new := encode_integers(y, known if len(known) else codes[:0], codes).tolist():
                self._learner.check_labels(new, len(new))
            return new, codes
        if is_array and y.dtype.kind == known.dtype.kind in "iU":
            codes = self._codes_by_name.take(self.classes_.searchsorted(y), mode="clip")
            if (known.take(codes) == y).all():
                return [], codes
        labels = to_labels(y)
        if (default := self._learner.config.settings.default_label) is not None:
            labels = [default if label is None else label for label in labels]
        self._learner.check_labels(labels, rows)
        return labels, None

    def _encode(self, labels: Labels) -> Ints:
        codes, names = self._learner.classes.encode(labels), self._learner.classes.names
        if len(self._names_by_code) < len(names):
            order = sorted(range(len(names)), key=lambda code: (isinstance(names[code], str), names[code]))
            known = np.array(names)
            share_a_type = known.dtype.kind != "f" and known.tolist() == names
            self._codes_by_name = np.array(order)
            self._names_by_code = known if share_a_type else np.array(names, object)
        return codes


def _is_plain(X: Any) -> bool:
    return type(X) is np.ndarray and X.ndim == 2 and X.dtype == _FLOAT64


def _digest(values: Floats) -> int:
    """Tells most batches apart from a few of their rows. Unlike `hash`, it is the same in every process."""
    return zlib.crc32(values[:: len(values) // 4 + 1].tobytes())
