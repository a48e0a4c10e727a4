"""One stream. Read top to bottom, it is the life of a row: admit, predict, wait, score and learn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import assert_never

import numpy as np

from driftknn.core import events
from driftknn.core.configuration import Configuration
from driftknn.core.errors import Reason, Rejected
from driftknn.core.labels.classes import Classes
from driftknn.core.labels.waiting import LabelMatch, WaitingRows, match_all
from driftknn.core.memory.batch import Batch, PendingPrediction
from driftknn.core.memory.history import History
from driftknn.core.model.context import PredictionContext
from driftknn.core.model.vote import Prediction
from driftknn.core.quality.drift import DriftMeter
from driftknn.core.quality.explanation import explain
from driftknn.core.quality.scoring import Scoreboard
from driftknn.core.reservation import Reservation
from driftknn.core.rows import Rows, Schema
from driftknn.core.scaling.fixed_statistics import FirstBatch, first_batch_after
from driftknn.core.settings import Limits, ModelSettings
from driftknn.core.types import NONE, Floats, Ints, Name, State

Labels = Sequence[Name | None]
Results = list[events.Result]


@dataclass(slots=True)
class Admitted:
    """Rows that have passed the checks, in the stream's column order, and the schema that covers them."""

    schema: Schema
    values: Floats
    has_gaps: bool


class Stream:
    def __init__(
        self,
        defaults: ModelSettings,
        limits: Limits,
        check_growth: Callable[[int], None] | None = None,
        *,
        publishes: bool = True,
    ) -> None:
        """`check_growth` is called with each rise in the reserved bytes, and may refuse it by raising.

        With `publishes` off, a stream returns no predictions or scores by itself: its caller uses `predict`.
        """
        self._defaults, self._limits, self._publishes = defaults, limits, publishes
        self._check_growth = check_growth
        self._reset()

    def _reset(self) -> None:
        self.config = Configuration(self._defaults, self._limits)
        self.reservation = Reservation(self._check_growth)
        self.schema: Schema | None = None
        self.first_batch: FirstBatch | None = None
        self.classes, self.waiting, self.history = Classes(), WaitingRows(), History(width=0)
        self.scoreboard, self._drift = Scoreboard(), DriftMeter()

    @property
    def is_blank(self) -> bool:
        """Whether there is nothing to save."""
        return self.schema is None and not self.config.pinned and self.config.full is None

    @property
    def can_predict(self) -> bool:
        return self.history.window.end > 0

    def handle(self, event: events.Event, time: float = 0.0) -> Results:
        """Apply the whole of an event that was sent at `time`, or raise `Rejected` and change nothing."""
        if isinstance(event, events.NewBatch):
            results = self._on_batch(event, time)
        elif isinstance(event, events.NewLabels):
            results = self._on_labels(event, time)
        elif isinstance(event, events.Configure):
            results = self._on_configure(event)
        elif isinstance(event, events.Reset):
            self._reset()
            results = []
        else:
            assert_never(event)
        self.history.forget_unneeded()
        return results

    def _on_configure(self, event: events.Configure) -> Results:
        config = self.config.changed(event.settings, event.full)
        config.check(self.schema)
        # This may refuse, so it comes before any change.
        self.reservation.update(config.predictor, self.schema, self.history)
        self.config = config
        self.history.window.resize(config.predictor.capacity)
        self.history.forget_unneeded()
        self.reservation.update(config.predictor, self.schema, self.history)  # a shorter window frees memory
        return []

    def _on_batch(self, event: events.NewBatch, time: float) -> Results:
        rows = self.admit(event.rows)
        if event.labels is not None:
            self.check_labels(event.labels, len(rows.values))
        self.reservation.cover(len(rows.values), self.config.predictor, rows.schema, self.history)
        results: Results = []
        batch = self.waiting.batches.get(event.batch)
        if batch and batch.ids == event.ids and np.array_equal(batch.values, rows.values, equal_nan=True):
            results.append(events.Counted("batches_repeated"))
        else:
            if batch:
                self._give_up(batch)
                self.history.forget_unneeded()
                results.append(events.Counted("batches_replaced"))
            batch = self.receive(rows, event.batch, event.ids, time)
            results += self._predict_and_report(batch)
        if event.labels is not None:
            results += self._label_whole(batch, event.labels, time)
        if expired := self.expire():
            results.append(events.Counted("rows_expired", sum(expired.values())))
        return results

    # 1. Admit: check the rows, and only then take them in.

    def admit(self, rows: Rows) -> Admitted:
        """Check a batch against the stream's columns and limits. This changes nothing."""
        schema, values = (self.schema or Schema(rows.kinds, rows.columns)).conform(rows)
        self.config.check(schema)
        if (work := self._work(values)) > self._limits.max_work:
            self._limits.check("max_work", work, "steps of search for a batch")
        return Admitted(schema, values, rows.gaps)

    def receive(self, rows: Admitted, name: Name, ids: list[Name] | None = None, time: float = 0.0) -> Batch:
        """Take in the rows as the stream's next batch, which then waits for its labels."""
        if self.schema is None:
            self.history = History(width=rows.values.shape[1])
        self.schema = rows.schema
        batch = Batch(self.history.received, name, ids, rows.values, time)
        self.history.add(batch, rows.has_gaps, self.config.predictor.batch_scalers)
        self.first_batch = first_batch_after(self.first_batch, batch.values, self.history.latest_sample)
        self.waiting.add(batch)
        return batch

    # 2. Predict, from what was learned before the batch's own labels.

    def predict(self, batch: Batch) -> Prediction:
        """Classify a waiting batch, which keeps the answer until it is scored. Needs `can_predict`."""
        prediction = self.config.predictor.predict(self._context(batch))
        batch.pending = PendingPrediction(prediction.classes, *self.scoreboard.baselines(), prediction.trials)
        self.history.mark_revised(batch)
        return prediction

    def _predict_and_report(self, batch: Batch) -> Results:
        """Predict the batch and report on its waiting rows, if there is anything to predict from."""
        if not (self.can_predict and (self._publishes or self.config.predictor.adaptive)):
            return []
        prediction, config, history = self.predict(batch), self.config, self.history
        if not self._publishes:
            return []
        assert self.schema is not None
        values = batch.values
        if batch.is_waiting is not None:  # a row that is labelled already would be its own nearest neighbour
            values, prediction = values[batch.is_waiting], prediction.only(batch.is_waiting)
        self.scoreboard.leaks_future |= config.settings.leaks_future
        window, basis = history.window.summary(), config.predictor.drift_basis
        drift = self._drift.measure(values, window, prediction.drift_distances, self.schema, basis)
        names = self.classes.names
        return [
            events.Predicted(
                batch=batch.id,
                ids=batch.waiting_ids(),
                predictions=self.classes.decode(prediction.classes),
                confidence=prediction.confidence,
                model=config.predictor.describe(),
                drift=drift,
                explanation=explain(prediction, history, names) if config.settings.explain else None,
            )
        ]

    def _catch_up(self) -> Results:
        """After the first labels, predict the batches that came before them, within one message's work."""
        work, expired = sum(self._work(batch.values) for batch in self.waiting.batches.values()), 0
        while work > self._limits.max_work:
            work -= self._work(self.waiting.oldest().values)
            expired += self._give_up(self.waiting.oldest())
        results: Results = [events.Counted("rows_expired", expired)] if expired else []
        for batch in self.waiting.batches.values():
            results += self._predict_and_report(batch)
        return results

    def _context(self, batch: Batch) -> PredictionContext:
        assert self.schema is not None
        assert self.first_batch is not None
        full, categorical = self.config.full_scaling(self.schema), self.schema.categorical
        return PredictionContext(batch, self.history, categorical, self.classes.count, self.first_batch, full)

    def _work(self, values: Floats) -> int:
        return self.config.work(len(values), values.shape[1], len(self.history.window), self.classes.count)

    # 3. Wait, until a label is matched to the row or its memory is needed.

    def expire(self) -> dict[Batch, int]:
        """Give up the oldest batches, never the newest, until the rest fit. Returns the rows each lost."""
        waiting, expired = self.waiting, {}
        while waiting.bytes > self._limits.max_waiting_bytes and len(waiting.batches) > 1:
            batch = waiting.oldest()
            expired[batch] = self._give_up(batch)
        return expired

    def expire_oldest(self) -> events.Counted:
        """Give up the oldest waiting batch, for a caller that is short of memory."""
        rows = self._give_up(self.waiting.oldest())
        self.history.forget_unneeded()
        return events.Counted("rows_expired", rows)

    def _give_up(self, batch: Batch) -> int:
        """Stop waiting for the batch's labels. Returns how many rows that leaves unlabelled."""
        rows = batch.waiting
        self._stop_waiting([match_all(batch)], np.full(rows, NONE))
        return rows

    def check_labels(self, labels: Labels, expected: int) -> None:
        if len(labels) != expected:
            raise Rejected(Reason.LABELS, f"{len(labels):,} labels for {expected:,} rows")
        self.classes.check(labels, self._limits)

    def _on_labels(self, event: events.NewLabels, time: float) -> Results:
        batch = None if event.batch is None else self.waiting.find(event.batch)
        if event.ids is not None:
            self.check_labels(event.labels, len(event.ids))
            return self._score_and_learn(self.waiting.join(event.ids, batch), event.ids, event.labels, time)
        assert batch is not None
        self.check_labels(event.labels, len(batch.values))
        return self._label_whole(batch, event.labels, time)

    def _label_whole(self, batch: Batch, labels: Labels, time: float) -> Results:
        """`labels` has one for every row. A row that was already labelled by its id keeps that label."""
        match = match_all(batch)
        if batch.waiting < len(labels):
            labels = [labels[row] for row in match.rows.tolist()]
        return self._score_and_learn([match], batch.waiting_ids(), labels, time)

    # 4. Score the prediction that was published.

    def _score_and_learn(
        self, matches: list[LabelMatch], ids: list[Name] | None, labels: Labels, time: float
    ) -> Results:
        codes, board = self.classes.encode(labels), self.scoreboard
        if not (self._publishes and self.can_predict):
            return self.learn(matches, codes)
        predicted, scored, correct = board.score(matches, codes, self.classes.count)
        self.learn(matches, codes)
        if not scored:
            return []
        oldest = matches[0].batch
        for batch, _, _ in matches:
            oldest = batch if batch.number < oldest.number else oldest
        return [
            events.Scored(
                batch=oldest.id if len(matches) == 1 else None,
                ids=ids,
                predictions=self.classes.decode(predicted),
                labels=labels,
                rows=scored,
                correct=correct,
                total_rows=board.rows,
                total_correct=board.correct,
                quality=board.quality(self.classes.names),
                leaks_future=board.leaks_future,
                delay_batches=self.history.received - oldest.number,
                delay_seconds=time - oldest.time if time > oldest.time else 0.0,
            )
        ]

    # 5. Learn: the row joins the window, until newer rows push it out.

    def learn(self, matches: list[LabelMatch], codes: Ints) -> Results:
        """Give waiting rows their class codes. Returns any predictions that waited for a first label."""
        cold_start, history = not self.can_predict, self.history
        for batch, rows, slots in matches:
            if batch.pending is None:  # the caller never had it predicted, yet auto needs its trials
                self._predict_and_report(batch)
            if batch.pending is not None and batch.pending.trials is not None:
                self.config.score_trials(batch.pending.trials, rows, codes[slots])
        self.scoreboard.count_labels(codes, self.classes.count)
        self._stop_waiting(matches, codes)
        if not self.can_predict:
            return []
        if self.config.predictor.adaptive:
            self.config.predictor.adapt(self._context(history.latest_batch))
        return self._catch_up() if cold_start else []

    def _stop_waiting(self, matches: list[LabelMatch], codes: Ints) -> None:
        """Move the rows whose codes are known into the window, if it takes them, and drop the others."""
        window, capacity = self.history.window, self.config.predictor.capacity
        room = capacity - len(window) if self.config.settings.training == "frozen" else len(codes)
        values, records = self.waiting.take(matches, codes, window.end, room)
        window.push(values, records, capacity)
        for match in matches:
            self.history.mark_stopped_waiting(match.batch)

    # Saving. The batches and the first batch are saved apart, since each changes at its own pace.

    def save_profile(self) -> State:
        """What seldom changes: the columns, the classes and the settings."""
        schema = self.schema and self.schema.save()
        return {"schema": schema, "classes": self.classes.names, "config": self.config.save()}

    def save_head(self) -> State:
        """What changes with every message."""
        return {
            "history": self.history.save(),
            "waiting": self.waiting.rows,
            "largest_batch": self.reservation.largest_batch,
            "scoreboard": self.scoreboard.save(),
            "drift": self._drift.save(),
            "predictors": self.config.save_predictors(),
        }

    def restore(self, profile: State, head: State, first: FirstBatch | None, batches: list[Batch]) -> None:
        """Fill a new stream from what was saved. Raises ValueError if the parts do not belong together."""
        self.schema = profile["schema"] and Schema.restore(profile["schema"])
        self.classes, self.first_batch = Classes(profile["classes"]), first
        self.config = Configuration.restore(profile["config"], self._defaults, self._limits)
        self.config.restore_predictors(head["predictors"], batches)
        self.history = History.restore(head["history"], len(self.schema.kinds) if self.schema else 0, batches)
        self.history.window.resize(self.config.predictor.capacity)
        self.waiting = WaitingRows(batch for batch in batches if batch.waiting)
        if self.waiting.rows != head["waiting"]:
            raise ValueError("the labels of some batches are missing")
        self.scoreboard, self._drift = Scoreboard(**head["scoreboard"]), DriftMeter(head["drift"])
        self.reservation.restore(head["largest_batch"], self.config.predictor, self.schema, self.history)
