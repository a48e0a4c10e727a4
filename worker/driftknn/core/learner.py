"""A stream's model and memory. Read top to bottom, it is the life of a row: admit, predict, score, learn.

`Stream` adds the messages, the clock and the rules for labels. `StreamClassifier` calls these steps itself.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from driftknn.core.configuration import Configuration
from driftknn.core.errors import Reason, Rejected
from driftknn.core.labels.classes import Classes
from driftknn.core.labels.cold_start import ColdStart
from driftknn.core.labels.waiting import WaitingRows
from driftknn.core.memory.history import History
from driftknn.core.memory.pages import KINDS_OF_TRIALS
from driftknn.core.memory.records import DROPPED, WAITING
from driftknn.core.model.context import PredictionContext
from driftknn.core.model.vote import Prediction
from driftknn.core.quality.coverage import Coverage
from driftknn.core.quality.forecast import Forecast
from driftknn.core.quality.levels import LEVELS
from driftknn.core.quality.positive import not_among
from driftknn.core.quality.scoring import Quality, Scoreboard
from driftknn.core.rows import Rows, Schema, counted
from driftknn.core.scaling.fixed_statistics import SMALL_BATCH, FirstBatch, FullStatistics, first_batch_after
from driftknn.core.settings import Limits, ModelSettings
from driftknn.core.types import NONE, Floats, Ints, Name

Labels = Sequence[Name | None]

STEP_BATCHES, STEP_ROWS = 256, 100_000
"""The most of a backlog that one message sets off, so that it cannot hold up the worker."""
_THIN_BY = 32
"""Past their limit, the waiting rows lose one part in so many, so that this is seldom needed."""


class Admitted(NamedTuple):
    """Rows that have passed the checks, in the stream's column order, and the schema that covers them."""

    schema: Schema
    values: Floats
    has_gaps: bool


class Learner:
    """Rows are given by their slots in the history's table, which change as rows come and go."""

    def __init__(self, defaults: ModelSettings, limits: Limits, full: FullStatistics | None = None) -> None:
        self.limits, self.forecast = limits, Forecast()
        self.schema: Schema | None = None
        self.first_batch: FirstBatch | None = None
        self.classes, self.scoreboard = Classes(), Scoreboard()
        self.coverage, self.cold_start = Coverage(), ColdStart()
        self.counts = defaultdict[str, int](int)
        """What has happened and is not published, by the name of its counter. The caller may clear it."""
        self.start_history(width=0)
        self.configure(Configuration(defaults, limits, full=full))

    def configure(self, config: Configuration) -> None:
        self.config = config
        self.history.resize(config.predictor.capacity, config.predictor.has_long_term)
        self.forecast.follow(config.settings, self.classes.names, self.table.next_seq)

    def start_history(self, width: int) -> None:
        self.history = History(width)
        self.table, self.waiting = self.history.table, WaitingRows(self.history)

    @property
    def can_predict(self) -> bool:
        return self.history.window.end > 0

    @property
    def learns_from_predictions(self) -> bool:
        """If so, later answers depend on every batch having been predicted, asked for or not."""
        return self.config.predictor.adaptive or self.forecast.positive is not None

    def doubt_about_positive(self) -> str | None:
        """A warning if the positive class is none of several classes, as when it is misspelt."""
        positive = self.forecast.positive
        if positive is None or positive.code != NONE or self.scoreboard.labelled_classes < 2:
            return None
        return not_among(positive.name, self.classes.names)

    # 1. Admit: check the rows, and only then take them in.

    def admit(self, rows: Rows, advice: str, new_columns: bool = False) -> Admitted:
        """Check a batch against the columns and the limits. `advice` ends an error about the columns."""
        known = None if new_columns else self.schema
        schema, values = (known or Schema(rows.kinds, rows.columns)).conform(rows, advice)
        self.config.check(schema)
        if (work := self._work(*values.shape)) > self.limits.max_work:
            self.limits.check("max_work", work, "steps of search for a batch")
        return Admitted(schema, values, rows.gaps)

    def check_labels(self, labels: Labels, expected: int) -> None:
        if len(labels) != expected:
            raise Rejected(Reason.LABELS, f"{counted(len(labels), 'label')} for {counted(expected, 'row')}")
        self.classes.check(labels, self.limits)

    def receive(
        self, rows: Admitted, batch_id: Name, ids: list[Name] | None = None, time: float = 0.0
    ) -> Ints:
        """Take in the rows as the stream's next batch, which then waits for its labels."""
        if self.schema is None:
            self.start_history(rows.values.shape[1])
            if self.config.predictor.has_long_term:
                self.history.resize(self.config.predictor.capacity, has_long_term=True)
        self.schema, history, values = rows.schema, self.history, rows.values
        slots = history.add(values, batch_id, ids, time, rows.has_gaps)
        # A small batch's statistics come from the rows before it, so it is fitted while those are held.
        for scaler in self.config.predictor.batch_scalers:
            history.scaling_of(history.received - 1, scaler)
        self.first_batch = first_batch_after(
            self.first_batch,
            values,
            lambda: values if len(values) >= SMALL_BATCH else history.latest_rows().copy(),
            rows.has_gaps,
        )
        return slots

    # 2. Predict, from what was learned before the rows' own labels.

    def predict(self, slots: Ints, values: Floats | None = None) -> Prediction:
        """Classify rows of one batch, which keep the answer to be scored. Needs `can_predict`."""
        return self.keep_prediction(slots, self.vote(slots, values))

    def vote(self, slots: Ints, values: Floats | None = None, needs_distances: bool = True) -> Prediction:
        """The long part of `predict`, which changes no state."""
        values = self.table.values[slots] if values is None else values
        return self.config.predictor.predict(self._context(slots.item(0), values, needs_distances))

    def keep_prediction(self, slots: Ints, prediction: Prediction) -> Prediction:
        """The rest of `predict`: apply the threshold to the vote, and keep the answer with the rows."""
        if positive := self.forecast.positive:
            threshold, label_counts = self.config.settings.threshold, self.scoreboard.label_counts
            prediction, shares, levels = positive.decide(prediction, threshold, label_counts)
            records = self.table.records  # `answer` marks them as changed
            records["share_level"][slots], records["probability_level"][slots] = shares, levels
        self.forecast.predicted.count(prediction.classes, self.classes.count)
        majority, no_change = self.scoreboard.baselines()
        self.table.answer(slots, prediction.classes, prediction.confidence, majority, no_change)
        for name, trials in prediction.trials.items():
            self.table.attach(name, slots[trials.rows], trials.lines)
        return prediction

    def probability(self, slots: Ints) -> Floats | None:
        """That of the positive class, if there is one, for rows that have been predicted."""
        return LEVELS[self.table.records["probability_level"][slots]] if self.forecast.positive else None

    def unpredicted_among(self, slots: Ints) -> Iterator[Ints]:
        """By batch, those that must be predicted before their labels are used, within one message's work."""
        if not (self.waiting.unpredicted and self.can_predict):
            return
        records = self.table.records
        slots = np.sort(slots[(records["predicted"][slots] == NONE) & (records["status"][slots] == WAITING)])
        starts, work = np.flatnonzero(np.diff(records["batch"][slots], prepend=NONE)), 0
        for start, stop in zip(starts[: 16 * STEP_BATCHES], [*starts[1:], len(slots)], strict=False):
            if (work := work + self._work(stop - start, self.table.values.shape[1])) > self.limits.max_work:
                return
            yield slots[start:stop]

    def next_of_backlog(self, now: float) -> Ints | None:
        """The oldest batch that came before the first label, if it is time to predict it."""
        if not (self.waiting.unpredicted and self.can_predict):
            return None
        slots = self.waiting.in_batch_of(self.waiting.first_unpredicted())
        slots = slots[self.table.records["predicted"][slots] == NONE]
        allowance = self.cold_start.allowance(len(self.history.window), self.config.predictor.capacity, now)
        return slots if len(slots) <= allowance else None

    def release_backlog(self, now: float) -> Iterator[Ints]:
        """One step's worth of such batches. The caller must predict each before it takes the next."""
        work = rows = 0
        for _ in range(STEP_BATCHES):
            if (slots := self.next_of_backlog(now)) is None:
                return
            if (cost := self._work(len(slots), self.table.values.shape[1])) > self.limits.max_work:
                self._drop(slots)  # it came when the window was empty
                continue
            self.cold_start.released += len(slots)
            yield slots
            work, rows = work + cost, rows + len(slots)
            if 10 * work >= self.limits.max_work or rows >= STEP_ROWS:
                return

    def _context(self, slot: int, values: Floats, needs_distances: bool = True) -> PredictionContext:
        assert self.schema is not None
        assert self.first_batch is not None
        batch, full = self.table.records["batch"].item(slot), self.config.full_scaling(self.schema)
        return PredictionContext(
            batch,
            values,
            self.history,
            self.schema.categorical,
            self.classes.count,
            self.first_batch,
            full,
            needs_distances=needs_distances,
        )

    def _work(self, rows: int, columns: int) -> int:
        return self.config.work(rows, columns, len(self.history.window), self.classes.count)

    # 3. Wait, until a label is matched to the row, its timeout ends, or its memory is needed.

    def thin(self, size: int = 0) -> Ints:
        """Give up waiting rows of `size` bytes, and a little more. Returns them."""
        delay = self.coverage.usual_delay if self.config.settings.default_label is None else 0.0
        slots = self.waiting.sample_to_drop(size + self.waiting.bytes // _THIN_BY, delay)
        self._drop(slots)
        return slots

    def _drop(self, slots: Ints) -> None:
        rows = self.waiting.give_up(slots, DROPPED)
        self.history.has_dropped |= rows > 0
        self.counts["rows_expired"] += rows
        self.counts["rows_dropped"] += rows

    # 4. Score: `Scoreboard.score` compares the labels with the predictions that the rows have kept.

    def quality(self) -> Quality:
        return self.scoreboard.quality(self.classes.names, self.forecast.positive)

    # 5. Learn: the row joins the window, until newer rows push it out.

    def learn(self, slots: Ints, codes: Ints, now: float = 0.0) -> None:
        """Give rows their class codes, which may be NONE. They stop waiting."""
        table, history, config = self.table, self.history, self.config
        for name in KINDS_OF_TRIALS:
            if (trials := table.attachments.get(name)) and len(rows := trials.handles[slots].nonzero()[0]):
                config.score_trials(
                    name, trials.pool.take(trials.handles[slots[rows]] - 1, axis=0), codes[rows]
                )
        if labelled := self.scoreboard.count_labels(codes, self.classes.count):
            self.forecast.learn(
                table.records, slots, codes, self.scoreboard, self.classes.names, table.next_seq
            )
            oldest, latest = table.first_and_last(slots)
            delay = history.batches_since(table.records["batch"].item(oldest))
            self.coverage.add(labelled, table.records["seq"].item(latest), delay)
            if self.waiting.unpredicted:
                self.cold_start.learned_at = now
        self.add_to_window(slots, codes)
        self.waiting.release_copies(slots)
        if config.predictor.adaptive and self.can_predict:
            config.predictor.adapt(self.latest_context())

    def latest_context(self) -> PredictionContext:
        """With the latest row in the place of a batch."""
        count = self.table.count
        return self._context(count - 1, self.table.values[count - 1 : count])

    @property
    def window_room(self) -> int:
        return self.config.predictor.capacity - len(self.history.window)

    def add_to_window(self, slots: Ints, codes: Ints) -> None:
        room = self.window_room if self.config.settings.training == "frozen" else len(codes)
        self.history.learn(slots, codes, room, self.config.predictor.capacity, self.scoreboard.rows)
