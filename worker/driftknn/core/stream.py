"""One stream's rules: which event gives which results. Predict, then score, then learn."""

from collections.abc import Callable, Sequence

import numpy as np

from driftknn.core.engine import Model, capacity, check_settings
from driftknn.core.events import (
    Configure,
    Event,
    NewBatch,
    NewLabels,
    Noted,
    Predicted,
    Result,
    Scored,
)
from driftknn.core.labels.waiting import Share, open_rows
from driftknn.core.memory.batch import BYTES_PER_BATCH, SMALL_BATCH, Batch
from driftknn.core.memory.history import RECENT_ROWS
from driftknn.core.model import auto
from driftknn.core.quality.drift import DriftMeter
from driftknn.core.quality.explanation import explain
from driftknn.core.quality.scoring import PREDICTED, Scoreboard, answers_to
from driftknn.core.rows import Schema
from driftknn.core.scaling.fixed_statistics import Full
from driftknn.core.settings import Limits, ModelSettings, pinned_after
from driftknn.core.types import Ints, Name

_BYTES_PER_STREAM = 48 * 1024


def footprint(settings: ModelSettings, schema: Schema | None, largest_batch: int) -> tuple[int, int]:
    """About how many bytes a stream takes with a full window, leaving out the rows that wait.

    The second figure is the overhead of its batches, if all are as large as the largest and have no ids.
    """
    if schema is None:
        return _BYTES_PER_STREAM, 0
    cells, window, batch = len(schema.kinds) * 8, capacity(settings), max(largest_batch, 1)
    copies = auto.COPIES if settings.auto else settings.normalization != "none"
    # Batches are held for the window, as the latest rows, and as the first and the latest two.
    held = max(window, RECENT_ROWS) + 2 * batch
    room = window if batch >= window else window * 9 // 8
    lessons = 32 * (room + held - batch)  # the first batch keeps none
    size = _BYTES_PER_STREAM + cells * (held + room * (1 + copies)) + lessons
    if copies and batch < SMALL_BATCH:  # the latest rows in one piece, and each batch's statistics
        size += cells * RECENT_ROWS + (2 * cells + 384) * held // batch
    return size, held // batch * BYTES_PER_BATCH


class Stream:
    """`handle` either raises `Rejected` having changed nothing, or applies the whole event."""

    def __init__(
        self, defaults: ModelSettings, limits: Limits, check_growth: Callable[[int], None] = lambda size: None
    ) -> None:
        """`check_growth` is told of each rise in the footprint beforehand, and may refuse it."""
        self._defaults, self._limits, self._check_growth = defaults, limits, check_growth
        self._clear()

    def _clear(self) -> None:
        self.model = Model(self._defaults, self._limits)
        self.pinned: dict[str, object] = {}
        self.scoreboard = Scoreboard()
        self.drift = DriftMeter()
        self.leaked = False
        """Whether any prediction behind the totals was made with `full`."""
        self.largest_batch = 0
        self.footprint = 0
        self._overhead = 0
        """The part of the footprint that is set aside for the history's overhead."""
        self._described, self._basis = self._defaults.describe(), _basis(self._defaults)

    @property
    def is_blank(self) -> bool:
        """Whether there is nothing to remember."""
        return self.model.schema is None and not self.pinned and self.model.full is None

    def pin(self, pinned: dict[str, object], full: Full | None) -> None:
        """Put checked settings into force."""
        self.pinned = pinned
        self.model.configure(self._defaults.updated(pinned), full)
        self.footprint, self._overhead = self._claim(
            self.model.settings, self.model.schema, self.largest_batch
        )
        self._described, self._basis = self.model.settings.describe(), _basis(self.model.settings)

    def describe(self) -> dict[str, object]:
        """The settings in force, with the leading candidates if the stream tunes itself."""
        if self.model.settings.auto:
            return {
                **self._described,
                "leaders": self.model.ensemble.leaders() if self.model.ensemble else [],
            }
        return self._described

    def handle(self, event: Event, time: float = 0.0) -> list[Result]:
        """Apply an event that was sent at `time`, in seconds."""
        results: list[Result] = []
        if isinstance(event, NewBatch):
            results = self._batch(event, time)
        elif isinstance(event, NewLabels):
            results = self._labels(event, time)
        elif isinstance(event, Configure):
            self._configure(event)
        else:
            self._clear()
        self.model.history.tidy()
        return results

    def shed(self) -> Noted:
        """Give up the oldest waiting batch, for a caller that is short of memory."""
        history = self.model.history
        rows = history.abandon(history.waiting.oldest())
        history.tidy()
        return Noted("rows_expired", rows)

    def _claim(self, settings: ModelSettings, schema: Schema | None, largest_batch: int) -> tuple[int, int]:
        size, overhead = footprint(settings, schema, largest_batch)
        overhead = max(overhead, self.model.history.overhead)
        return size + overhead, overhead

    def _grow(self, settings: ModelSettings, schema: Schema | None, largest_batch: int) -> None:
        size, overhead = self._claim(settings, schema, largest_batch)
        if size > self.footprint:
            self._check_growth(size - self.footprint)
        self.footprint, self._overhead, self.largest_batch = size, overhead, largest_batch

    def _configure(self, event: Configure) -> None:
        pinned = pinned_after(self.pinned, event.settings)
        settings, full = self._defaults.updated(pinned), event.full or self.model.full
        check_settings(settings, self.model.schema, full, self._limits)
        self._grow(settings, self.model.schema, self.largest_batch)
        self.pin(pinned, full)
        self.model.history.tidy()
        self._grow(settings, self.model.schema, self.largest_batch)  # a shorter window gives memory back

    def _batch(self, event: NewBatch, time: float) -> list[Result]:
        model = self.model
        schema, values = model.admit(event.rows)
        if event.labels is not None:
            model.check_labels(event.labels, len(values))
        if len(values) > self.largest_batch or model.history.overhead > self._overhead:
            self._grow(model.settings, schema, max(len(values), self.largest_batch))
        results: list[Result] = []
        batch = model.history.waiting.batches.get(event.batch)
        if batch and batch.ids == event.ids and np.array_equal(batch.values, values, equal_nan=True):
            results.append(Noted("batches_repeated"))
        else:
            if batch:
                model.history.abandon(batch)
                model.history.tidy()
                results.append(Noted("batches_replaced"))
            batch = model.receive(schema, values, event.batch, event.ids, time)
            if len(model.history.window):
                results.append(self._predict(batch))
        if event.labels is not None:
            results += self._label_batch(batch, event.labels, time)
        if expired := model.expire():
            results.append(Noted("rows_expired", sum(expired.values())))
        return results

    def _labels(self, event: NewLabels, time: float) -> list[Result]:
        waiting = self.model.history.waiting
        batch = None if event.batch is None else waiting.find(event.batch)
        if event.ids is not None:
            self.model.check_labels(event.labels, len(event.ids))
            return self._learn(waiting.join(event.ids, batch), event.ids, event.labels, time)
        assert batch is not None
        self.model.check_labels(event.labels, len(batch.values))
        return self._label_batch(batch, event.labels, time)

    def _label_batch(self, batch: Batch, labels: Sequence[Name | None], time: float) -> list[Result]:
        """Rows that were labelled by id already keep that label."""
        share = open_rows(batch)
        if batch.waiting < len(labels):
            labels = [labels[row] for row in share.rows.tolist()]
        return self._learn([share], _ids(batch, share.rows), labels, time)

    def _learn(
        self, shares: list[Share], ids: list[Name] | None, labels: Sequence[Name | None], time: float
    ) -> list[Result]:
        model = self.model
        codes = model.classes.encode(labels)
        if not len(model.history.window):
            model.learn(shares, codes)
            return self._catch_up() if len(model.history.window) else []
        answers = answers_to(shares, len(codes))
        scored, correct = self.scoreboard.add(answers, codes, len(model.classes))
        model.learn(shares, codes)
        if not scored:
            return []
        oldest = (shares[0] if len(shares) == 1 else min(shares, key=lambda share: share.batch.number)).batch
        return [
            Scored(
                batch=oldest.id if len(shares) == 1 else None,
                ids=ids,
                predictions=model.classes.decode(answers[PREDICTED]),
                labels=labels,
                rows=scored,
                correct=correct,
                total_rows=self.scoreboard.rows,
                total_correct=self.scoreboard.correct,
                quality=self.scoreboard.quality(model.classes.names),
                leaks_future=self.leaked,
                delay_batches=model.history.received - oldest.number,
                delay_seconds=time - oldest.time if time > oldest.time else 0.0,
            )
        ]

    def _catch_up(self) -> list[Result]:
        """The first labels have come: predict what has been waiting, as far as one message's work allows."""
        model, waiting = self.model, self.model.history.waiting
        width, expired = model.history.window.values.shape[1], 0
        work = sum(model.work(len(batch.values), width) for batch in waiting.batches.values())
        while work > self._limits.max_work:
            work -= model.work(len(waiting.oldest().values), width)
            expired += model.history.abandon(waiting.oldest())
        results: list[Result] = [Noted("rows_expired", expired)] if expired else []
        return results + [self._predict(batch) for batch in waiting.batches.values()]

    def _predict(self, batch: Batch) -> Predicted:
        model, settings = self.model, self.model.settings
        assert model.schema is not None
        verdict, ids = model.predict(batch), batch.ids
        values, classes, confidence = batch.values, verdict.classes, verdict.confidence
        distances = verdict.distances if verdict.yardstick is None else verdict.yardstick
        if batch.open is not None:  # the rows that were labelled first have found themselves
            rows = open_rows(batch).rows
            ids, values, classes = _ids(batch, rows), values[rows], classes[rows]
            confidence, distances = confidence[rows], distances[rows]
        if self._described["leaks_future"]:
            self.leaked = True
        summary = model.history.window.summary()
        return Predicted(
            batch=batch.id,
            ids=ids,
            predictions=model.classes.decode(classes),
            confidence=confidence,
            model=self.describe(),
            drift=self.drift.measure(values, summary, distances, model.schema, self._basis),
            explanation=explain(model, verdict, open_rows(batch).rows) if settings.explain else None,
        )


def _basis(settings: ModelSettings) -> str:
    """The settings that decide how far away a nearest neighbour is."""
    if settings.auto:
        return "auto"
    names = ("distance", "p", "normalization", "scaler", "spread", "window")
    return " ".join(str(getattr(settings, name)) for name in names)


def _ids(batch: Batch, rows: Ints) -> list[Name] | None:
    if batch.ids is None or len(rows) == len(batch.ids):
        return batch.ids
    return [batch.ids[row] for row in rows.tolist()]
