"""One stream: events in, results out. It takes each row through the steps that `Learner` has."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import assert_never

import numpy as np

from driftknn.core import events
from driftknn.core.clock import IDLE_SECONDS, Arrival, Clock
from driftknn.core.configuration import Configuration
from driftknn.core.errors import Reason, Rejected
from driftknn.core.labelling import Labelling, Results
from driftknn.core.labels import join
from driftknn.core.labels.classes import Classes
from driftknn.core.labels.cold_start import ColdStart
from driftknn.core.learn_only import learn_history
from driftknn.core.learner import Admitted, Learner
from driftknn.core.memory import pages
from driftknn.core.memory.column_change import ColumnChange
from driftknn.core.memory.records import LABELLED, REPLACED, WAITING
from driftknn.core.memory.table import Unsaved
from driftknn.core.quality.coverage import Coverage
from driftknn.core.quality.drift import DriftMeter
from driftknn.core.quality.forecast import Forecast
from driftknn.core.quality.scoring import Scoreboard
from driftknn.core.reporting import Reporter
from driftknn.core.reservation import Reservation
from driftknn.core.retention import Retention
from driftknn.core.rows import Schema
from driftknn.core.runs.apply import apply_run
from driftknn.core.runs.plan import OneRow, Planner
from driftknn.core.scaling.fixed_statistics import FirstBatch
from driftknn.core.settings import Limits, ModelSettings
from driftknn.core.snapshots import saving
from driftknn.core.snapshots.adoption import Adoption
from driftknn.core.snapshots.upload import PATIENCE_SECONDS, Upload
from driftknn.core.timeouts import Timeouts
from driftknn.core.types import NONE, Ints, State

_OTHER_COLUMNS = (
    "or change the stream's with `driftknn configure NAME --columns A,B,...`, which keeps its model. To "
    "change a column's kind, drop it and add it again"
)


class Stream:
    def __init__(
        self,
        defaults: ModelSettings,
        limits: Limits,
        check_growth: Callable[[int], None] | None = None,
        learner: Learner | None = None,
    ) -> None:
        """`check_growth` is called with each rise in the reserved bytes, and may refuse it by raising."""
        self._defaults, self._limits, self._check_growth = defaults, limits, check_growth
        self.upload = Upload()
        self._start(learner or Learner(defaults, limits), Clock())

    def _start(self, learner: Learner, clock: Clock) -> None:
        self.learner, self.clock, self.counts = learner, clock, learner.counts
        self.reservation = Reservation(self._check_growth)
        self._reporter = Reporter(learner, clock)
        self._labelling = Labelling(learner, self._reporter, clock)
        self._timeouts = Timeouts(learner, self._labelling, clock)
        self._retention = Retention(learner, self._labelling, clock, self.reservation)
        self.early, self.digests = self._labelling.early, self._labelling.digests

    @property
    def is_blank(self) -> bool:
        """Whether there is nothing to save."""
        config = self.learner.config
        return self.learner.schema is None and not (
            config.pinned or config.full or self.early or self.upload.id
        )

    def handle(self, event: events.Event, sent: float = 0.0, read_at: float = math.inf) -> Results:
        """Apply an event, or raise `Rejected` and change nothing.

        `sent` is its Kafka timestamp. `read_at` is the caller's clock, which shows if that is in the future.
        """
        if self.clock.messages and self.is_blank:  # it is not saved, so it must keep nothing
            self._start(self.learner, Clock())
        arrival = Arrival(sent, read_at)
        if isinstance(event, events.NewBatch):
            results = self._on_batch(event, arrival)
        elif isinstance(event, events.NewLabels):
            results = self._on_labels(event, arrival)
        elif isinstance(event, events.Watermark):
            self._timeouts.observe(event, arrival)
            results = self._timeouts.end()
        elif isinstance(event, events.Tick):
            if (event.messages, event.since) != (self.clock.messages, self.clock.idle_since):
                return []  # a message came meanwhile, so the stream was not idle
            self._timeouts.tick(event.seconds)
            results = self._timeouts.end()
        elif isinstance(event, events.Configure):
            results = self._on_configure(event)
        elif isinstance(event, events.LearnOnly):
            results = self._on_history(event)
        elif isinstance(event, events.SnapshotPart):
            results = self._on_snapshot_part(event, arrival)
        elif isinstance(event, events.Reset):
            return self._reset()
        else:
            assert_never(event)
        if self.upload.id and self.upload.is_abandoned(arrival.sent):
            self.upload = Upload()
        return self._finish(results)

    def handle_run(
        self, messages: Sequence[OneRow], arrivals: Sequence[Arrival], free_bytes: int
    ) -> list[Results]:
        """Apply as many of the first messages as make a run, which may be none. Returns the results of each.

        These are what `handle` would give. The stream grows by no more than `free_bytes`.
        """
        if self.upload.id or not self.reservation.largest_batch:
            return []
        planner = Planner(self.learner, self._labelling, self._timeouts, self.clock)
        run = planner.plan(messages, arrivals, free_bytes)
        return apply_run(run, self.learner, self.clock, self._reporter.drift, self._retention) if run else []

    def _on_configure(self, event: events.Configure) -> Results:
        learner = self.learner
        config = learner.config.changed(event.settings, event.full)
        schema = learner.schema
        if event.columns is not None:
            if schema is None:
                raise Rejected(Reason.COLUMNS, "the stream has no columns yet; its first batch sets them")
            schema = schema.with_columns(event.columns)
        config.check(schema)
        self.reservation.update(config.predictor, schema)  # this may refuse, so it comes first
        before = learner.history.labelled_rows
        learner.configure(config)
        if schema and (old := learner.schema) and schema.names != old.names:
            self.change_columns(schema)
            if old.columns is None:  # its batches still match by position
                learner.schema = Schema(schema.kinds, None)
        if lost := before - learner.history.labelled_rows:
            self.counts["rows_unlearned"] += lost
        return []

    def _on_snapshot_part(self, event: events.SnapshotPart, arrival: Arrival) -> Results:
        """If the whole file is refused, its parts are dropped. Nothing else changes until it is taken."""
        self.reservation.cover(0, self.learner.config.predictor, self.learner.schema)
        self.upload = self.upload.after(event, max(arrival.sent, self.clock.now), self._check_growth)
        if self.upload.is_whole:
            parts, self.upload = self.upload.parts, Upload()
            model = saving.load(event.unpack(b"".join(parts), self._check_growth), self._limits)
            new = Adoption(self.learner, model)
            self.reservation.update(new.config.predictor, new.schema)
            head = self.save_head() | new.head()
            self.restore(
                new.profile(), head, model.first_batch, new.pages(), *self._label_pages(), new.parts()
            )
            self.counts["models_restored"] += 1
        return []

    def _reset(self) -> Results:
        self.upload = Upload()
        results: Results = [*self._labelling.give_up_all()]
        self.counts["rows_expired"] += self.learner.waiting.rows
        self.counts["rows_reset"] += self.learner.waiting.rows
        learner = Learner(self._defaults, self._limits)
        learner.counts.update(self.counts)
        self._start(learner, Clock())
        return results

    # A batch is admitted, predicted, and left to wait. Labels that it has already are then used.

    def _on_batch(self, event: events.NewBatch, arrival: Arrival) -> Results:
        learner = self.learner
        new_columns = event.from_source and learner.schema is not None and not learner.schema.fits(event.rows)
        rows = learner.admit(event.rows, _OTHER_COLUMNS, new_columns)
        if event.labels is not None:
            learner.check_labels(event.labels, len(rows.values))
        if learner.schema is None or new_columns:
            self.reservation.update(learner.config.predictor, rows.schema, len(rows.values))
        self.reservation.cover(len(rows.values), learner.config.predictor, rows.schema)
        if new_columns:
            self.change_columns(rows.schema)
        labelling = self._labelling
        results = self._pass_time(event, arrival)
        slots = join.find_batch(learner.table, event.batch)
        if self._is_repeat(event, rows, slots):
            self.counts["batches_repeated"] += 1
        else:
            if slots is not None:
                self._supersede(slots)
            # A source's partitions are not in step, and the times of the table's rows must never fall.
            time = max(self.clock.stamp, learner.table.latest_time)
            slots = learner.receive(rows, event.batch, event.ids, time)
            results += self._predict(event, rows, slots)
            if event.ids is not None and self.early:
                results += labelling.use_early(slots, event.ids, event.from_source)
        if event.labels is not None:
            labels = events.NewLabels(event.labels, event.batch, time=event.time)
            results += labelling.label_batch(labels, slots, arrival, at_once=True)
        return results

    def _on_history(self, event: events.LearnOnly) -> Results:
        learner = self.learner
        rows = learner.admit(event.rows, _OTHER_COLUMNS)
        learner.check_labels(event.labels, len(rows.values))
        if learner.schema is None or len(rows.values) > self.reservation.largest_batch:
            self.reservation.update(learner.config.predictor, rows.schema, len(rows.values))
        if self._is_repeat(event, rows, slots := join.find_batch(learner.table, event.batch)):
            self.counts["batches_repeated"] += 1
            return []
        if slots is not None:
            self._supersede(slots)
        learn_history(learner, self.digests, event, rows, self.clock.now)
        return []

    def _is_repeat(
        self, event: events.NewBatch | events.LearnOnly, rows: Admitted, batch: Ints | None
    ) -> bool:
        """`batch` is what is remembered under the event's batch id. If that is not all, a digest decides."""
        table, line = self.learner.table, self.digests.find(event.batch)
        if line is not None and (batch is None or len(batch) < table.records["size"].item(batch.item(0))):
            is_repeat = self.digests.has_rows(line, rows.values, event.ids)
        else:
            is_repeat = batch is not None and join.is_same_batch(table, batch, rows.values, event.ids)
        if line is not None and not is_repeat:
            self.digests.remove(line)
        return is_repeat

    def change_columns(self, schema: Schema) -> None:
        """The stream is saved, and restored with other columns. An added column is missing in every row."""
        learner = self.learner
        assert learner.schema is not None
        assert learner.first_batch is not None
        change = ColumnChange(learner.schema, schema)
        learner.config.forget_columns()
        profile, head = self.save_profile() | {"schema": schema.save()}, self.save_head()
        first, rows = change.first_batch(learner.first_batch), change.pages(learner.table)
        self.restore(profile, head | {"drift": DriftMeter().save()}, first, rows, *self._label_pages(), {})

    def _label_pages(self) -> tuple[list[tuple[int, State]], list[tuple[int, State]]]:
        """The held labels and the digests, as `restore` takes them."""
        held = [(number, self.early.save_page(number)) for number in self.early.pages]
        return held, [(number, self.digests.save_page(number)) for number in self.digests.pages]

    def _supersede(self, batch: Ints) -> None:
        """Another batch has come with this one's id."""
        table = self.learner.table
        table.update(batch, is_superseded=True)
        unlabelled = (table.records["status"][batch] == WAITING) & (table.records["label"][batch] == NONE)
        if rows := self.learner.waiting.give_up(batch[unlabelled], REPLACED):
            self.counts["batches_replaced"] += 1
            self.counts["rows_expired"] += rows

    def _predict(self, event: events.NewBatch, rows: Admitted, slots: Ints) -> Results:
        learner, table = self.learner, self.learner.table
        if event.ids is None or (originals := join.repeats(table, slots)) is None:
            if not learner.can_predict:
                return []
            return [self._reporter.predict_new(slots, rows.values, event.batch, event.ids)]
        is_copy = originals != NONE
        statuses = np.where(table.records["status"][originals[is_copy]] == WAITING, WAITING, LABELLED)
        table.update(slots[is_copy], is_copy=True, status=statuses)
        self.counts["rows_repeated"] += len(statuses)
        result = self._reporter.predict_with_copies(slots, originals) if learner.can_predict else None
        return [result] if result else []

    def _on_labels(self, event: events.NewLabels, arrival: Arrival) -> Results:
        labelling, waits_may_end = self._labelling, self._waits_may_end
        labelling.check(event, batch := labelling.batch_of(event))
        self.reservation.cover(0, self.learner.config.predictor, self.learner.schema)
        results = self._pass_time(event, arrival)
        if waits_may_end:  # rows may have been forgotten, which changes their slots
            batch = labelling.batch_of(event)
        return results + labelling.on_labels(event, batch, arrival)

    @property
    def _waits_may_end(self) -> bool:
        return bool(self.learner.config.timeout or self.early.by_id or self.learner.waiting.labelled)

    def _pass_time(self, event: events.NewBatch | events.NewLabels, arrival: Arrival) -> Results:
        """Time passes before a message is used, so that a backlog gives the same labels as live traffic."""
        before = self.clock.now
        self._timeouts.observe(event, arrival)
        if not self._waits_may_end:
            return []
        results = self._timeouts.end()
        if self.clock.now - before >= IDLE_SECONDS:
            self._retention.forget()  # as a tick would have done in live traffic
        return results

    # After each event, a step of any backlog is predicted, and memory is brought within its limit.

    def _finish(self, results: Results) -> Results:
        learner = self.learner
        if learner.waiting.unpredicted:
            results += [self._reporter.predict(slots) for slots in learner.release_backlog(self.clock.now)]
        if learner.schema is not None:
            results += self._retention.keep_within_limit()
        return results

    def next_deadline(self) -> float | None:
        """When, by the stream's clock, it next has something to do even if no message comes."""
        deadline = self._timeouts.next_deadline()
        if self.upload.id and deadline is None and self.clock.source_sent is None:
            return self.clock.now + PATIENCE_SECONDS
        return deadline

    def memory_bytes(self) -> tuple[int, int]:
        """The memory that the stream uses or is promised, and the part of it that `shed` can give back."""
        total, flexible = self._retention.memory_bytes()
        return total + self.upload.size, flexible

    def shed(self) -> list[events.Unused]:
        """Give back some memory, for a caller that is short of it."""
        return self._retention.shed()

    # Saving. The rows, the held labels and the first batch are saved apart, as each changes at its own pace.

    def save_profile(self) -> State:
        """What seldom changes: the columns, the classes and the settings."""
        schema, learner = self.learner.schema, self.learner
        return {
            "schema": schema and schema.save(),
            "classes": learner.classes.names,
            "config": learner.config.save(),
        }

    def save_head(self) -> State:
        """What changes with every message."""
        learner = self.learner
        return {
            "history": learner.history.save(),
            "waiting": [learner.waiting.rows, learner.waiting.labelled],
            "oldest_waiting": learner.waiting.oldest_time(),
            "early_labels": len(self.early),
            "digests": self.digests.added,
            "largest_batch": self.reservation.largest_batch,
            "clock": asdict(self.clock),
            "refuted_from": self._timeouts.refuted_from,
            "cold_start": asdict(learner.cold_start),
            "scoreboard": learner.scoreboard.save(),
            "forecast": learner.forecast.save(),
            "coverage": learner.coverage.save(),
            "drift": self._reporter.drift.save(),
            "predictors": learner.config.save_predictors(),
        }

    def restore(
        self,
        profile: State,
        head: State,
        first: FirstBatch | None,
        rows: Iterable[tuple[State, State | None]],
        early: Iterable[tuple[int, State]],
        digests: Iterable[tuple[int, State]],
        parts: Mapping[str, State],
    ) -> None:
        """Fill a new stream from what was saved. Raises ValueError if the parts do not belong together.

        `rows` has each page of rows with its later labels, the next two have their pages by number, and
        `parts` has the predictor's parts by name.
        """
        learner = self.learner
        self._start(learner, Clock(**head["clock"]))
        self._timeouts.refuted_from = head["refuted_from"]
        learner.schema = profile["schema"] and Schema.restore(profile["schema"])
        learner.classes, learner.first_batch = Classes(profile["classes"]), first
        config = Configuration.restore(profile["config"], self._defaults, self._limits)
        learner.start_history(len(learner.schema.kinds) if learner.schema else 0)
        learner.table.reserve(head["history"]["rows"])
        for page, labels in rows:
            pages.restore_page(learner.table, page, labels)
        learner.history.restore(head["history"])
        learner.table.unsaved = Unsaved(learner.table.next_seq)
        config.restore_predictors(head["predictors"], parts, learner.table)
        self.early.restore(early)
        self.digests.restore(head["digests"], digests)
        if [learner.waiting.rows, learner.waiting.labelled, len(self.early)] != [
            *head["waiting"],
            head["early_labels"],
        ]:
            raise ValueError("some of its labels are missing")
        learner.scoreboard, learner.coverage = (
            Scoreboard.restore(head["scoreboard"]),
            Coverage(**head["coverage"]),
        )
        learner.forecast = Forecast(head["forecast"])
        learner.configure(config)  # the worker's own options may have changed
        learner.cold_start, self._reporter.drift = ColdStart(**head["cold_start"]), DriftMeter(head["drift"])
        self.reservation.restore(head["largest_batch"], config.predictor, learner.schema)
