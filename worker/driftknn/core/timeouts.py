"""What happens as a stream's clock moves: rows and held labels reach the end of their wait."""

import math

import numpy as np

from driftknn.core import events
from driftknn.core.clock import Arrival, Clock, Step
from driftknn.core.labelling import Labelling, Results
from driftknn.core.labels.early import HOLD_SECONDS
from driftknn.core.learner import STEP_BATCHES, STEP_ROWS, Learner
from driftknn.core.memory.records import TIMED_OUT
from driftknn.core.types import NONE, Name

_ROUNDING_SECONDS = 0.001


class Timeouts:
    def __init__(self, learner: Learner, labelling: Labelling, clock: Clock) -> None:
        self._learner, self._labelling, self._clock, self._early = learner, labelling, clock, labelling.early
        self.refuted_from: int | None = None
        """The `seq` of the first row whose time was taken back since the clock's last large jump."""

    @property
    def _hold_seconds(self) -> float:
        return self._learner.config.timeout or HOLD_SECONDS

    def observe(self, event: events.NewBatch | events.NewLabels | events.Watermark, arrival: Arrival) -> None:
        self._revise_times(self._clock.observe(event, arrival, self._learner.config.timeout))

    def tick(self, idle_seconds: float) -> None:
        self._revise_times(self._clock.tick(idle_seconds, self._hold_seconds))

    def _revise_times(self, step: Step) -> None:
        table, now, latest = self._learner.table, self._clock.now, step.take_back_to
        if latest is not None:
            if len(slots := np.arange(table.slot_after("time", latest), table.count)):
                table.update(slots, time=latest)
                if self.refuted_from is None and latest == now:
                    self.refuted_from = table.records["seq"].item(slots.item(0))
            self._early.lower_times(latest)
        if step.has_jumped and self.refuted_from is not None:
            # The rows whose jump was not believed may have been right after all, so their waits start anew.
            slots = np.arange(table.slot_at("seq", self.refuted_from), table.slot_after("time", now))
            table.update(slots, time=now)
            self.refuted_from = None

    def next_deadline(self) -> float | None:
        """None if only a message can bring the stream anything to do."""
        deadline = self._next_deadline()
        needs_watermark = (
            self._clock.source_sent is not None and deadline is not None and deadline > self._clock.now
        )
        return None if needs_watermark else deadline

    def _next_deadline(self) -> float | None:
        learner, deadline = self._learner, self._end_of_next_wait()
        if not (learner.waiting.unpredicted and learner.can_predict):
            return deadline
        is_due = learner.next_of_backlog(self._clock.now) is not None
        release = self._clock.now if is_due else learner.cold_start.patient_until
        return release if deadline is None else min(deadline, release)

    def _end_of_next_wait(self) -> float | None:
        """When, by the stream's clock, a row's or a held label's wait next ends."""
        learner, since = self._learner, self._clock.idle_since
        if learner.waiting.labelled and learner.config.settings.default_label is None:
            return self._clock.now
        times = [self._early.oldest().time] if self._early else []
        if learner.config.timeout and learner.waiting.rows:
            times.append(learner.table.records["time"].item(learner.waiting.first()))
        return min(*times, since) + self._hold_seconds if times else None

    def quiet_until(self) -> float:
        """No wait ends before this time, not even that of a row which has yet to come."""
        timeout, ends = self._learner.config.timeout, [math.inf]
        if timeout:
            ends.append(self._clock.now + timeout)
            if (oldest := self._learner.waiting.oldest_time()) is not None:
                ends.append(oldest + timeout)
        if self._early:
            ends.append(self._early.oldest().time + self._hold_seconds)
        return min(ends) - _ROUNDING_SECONDS

    def end(self) -> Results:
        learner, now, results = self._learner, self._clock.now, Results()
        waiting, timeout = learner.waiting, learner.config.timeout
        if self._early:
            wait = learner.config.settings.label_timeout or "an hour"
            overdue = self._early.take_overdue(self._hold_seconds, now)
            results += self._labelling.refuse_early(overdue, f"no such row came within {wait}")
        if (default := learner.config.settings.default_label) is not None:
            return results + self._settle_overdue(default, now - timeout)
        if waiting.labelled:  # the default label has been taken away, so these rows need wait no longer
            slots = waiting.among(waiting.first(), learner.table.count)
            slots = slots[learner.table.records["label"][slots] != NONE]
            starts = np.flatnonzero(np.diff(learner.table.records["batch"][slots])) + 1
            for each in np.split(slots, starts[:STEP_BATCHES])[:STEP_BATCHES]:
                results += self._labelling.settle(each, learner.table.records["label"][each].astype(np.int64))
        if timeout and waiting.rows:
            first, table = waiting.first(), learner.table
            if table.records["time"].item(first) <= now - timeout:
                slots = waiting.among(first, table.slot_after("time", now - timeout))
                slots = slots[(table.records["label"][slots] == NONE) & ~table.records["is_copy"][slots]]
                learner.counts["rows_expired"] += waiting.give_up(slots, TIMED_OUT)
        return results

    def _settle_overdue(self, default: Name, latest: float) -> Results:
        """Each batch gets a score of its own, so the records do not depend on how the clock was moved."""
        learner, results, rows = self._learner, Results(), 0
        for _ in range(STEP_BATCHES):
            records, waiting = learner.table.records, learner.waiting
            if (
                not waiting.rows
                or rows >= STEP_ROWS
                or records["time"].item(first := waiting.first()) > latest
            ):
                break
            slots = waiting.in_batch_of(first)
            codes = records["label"][slots].astype(np.int64)
            if defaulted := int(np.count_nonzero(codes == NONE)):
                codes[codes == NONE] = learner.classes.encode([learner.classes.spelt_like(default)])[0]
                learner.counts["labels_defaulted"] += defaulted
            results += self._labelling.settle(slots, codes, defaulted)
            rows += len(slots)
        return results
