"""How many of a stream's next messages make a run, and the steps that they take.

A run ends before any message to which a rule for repeats, corrections, timeouts or limits may apply, and
before a new class. `Stream.handle` has those rules. Here it is only decided that none of them is needed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from driftknn.core.clock import PLAIN_STEP, Arrival, Clock
from driftknn.core.errors import Rejected
from driftknn.core.events import Event, NewBatch, NewLabels
from driftknn.core.labelling import Labelling
from driftknn.core.labels import join
from driftknn.core.learner import Learner
from driftknn.core.memory.pages import KINDS_OF_TRIALS
from driftknn.core.memory.records import BYTES, WAITING, WAITING_COPIES
from driftknn.core.model.auto.predictor import AutoKnn
from driftknn.core.runs import auto
from driftknn.core.settings import LONGEST_NAME
from driftknn.core.timeouts import Timeouts
from driftknn.core.types import NONE, Floats, Ints, Name

LEAST_MESSAGES, MOST_MESSAGES = 8, 1024
"""Fewer are handled faster one by one. With more, the search finds too many rows that are out of reach."""
_MOST_WORK = 10**8
"""The steps of search in a run, so that it cannot hold up the worker."""
_MOST_NAME_BYTES = 2 * 7 * LONGEST_NAME
"""What a row may be charged for its own id and its batch's. JSON needs up to six bytes for a character."""

OneRow = NewBatch | NewLabels


@dataclass(slots=True)
class Run:
    """In each step a row is predicted, or labelled. A batch that comes with its label takes two steps."""

    batches: list[NewBatch]
    values: Floats
    """The batches' rows, which will take the table's next slots."""
    messages: Ints
    slots: Ints
    codes: Ints
    """By step: the number of its message, its row's slot, and the label's code or NONE for a prediction."""
    clock: Clock
    """The stream's clock after the run."""
    nows: Floats
    stamps: Floats
    """The clock's `now` and its `stamp` after each message."""


def is_one_row(event: Event) -> bool:
    """Whether the event is of a kind that runs are made of."""
    if isinstance(event, NewBatch):
        return len(event.rows.values) == 1 and not event.from_source
    return isinstance(event, NewLabels) and len(event.labels) == 1 and not event.from_source


class Planner:
    def __init__(self, learner: Learner, labelling: Labelling, timeouts: Timeouts, clock: Clock) -> None:
        self._learner, self._table, self._timeouts, self._clock = learner, learner.table, timeouts, clock
        self._early, self._digests = labelling.early, labelling.digests
        self._admitted = set[tuple[str, tuple[str, ...] | None]]()
        """The kinds and names of columns that are known to be the stream's."""

    def plan(self, events: Sequence[OneRow], arrivals: Sequence[Arrival], free_bytes: int) -> Run | None:
        """The run that these events begin with. Slots may change, and nothing else does."""
        learner = self._learner
        if not self._is_steady() or len(events := events[: self._most_messages(free_bytes)]) < LEAST_MESSAGES:
            return None
        self._table.make_room_for(len(events))
        steps, batches = self._steps(events)
        if (count := steps[-1][0] + 1 if steps else 0) < LEAST_MESSAGES:
            return None
        messages, slots, codes = np.array(list(zip(*steps, strict=True)))
        values = np.concatenate([self._table.values[:0], *[batch.rows.values for batch in batches]])
        assert learner.first_batch is not None
        unusual = [
            *messages[codes == NONE][learner.first_batch.refitted_by(values)][:1],
            *messages[codes != NONE][self._most_labels(count) :][:1],
        ]
        clock, nows, stamps = self._pass_time(events[: min(unusual, default=count)], arrivals)
        if len(nows) < count:
            return self.plan(events[: len(nows)], arrivals, free_bytes)
        return Run(batches, values, messages, slots, codes, clock, np.array(nows), np.array(stamps))

    def _is_steady(self) -> bool:
        """Whether each row is predicted as it comes, and learned with its label."""
        learner, table = self._learner, self._table
        waiting, settings = learner.waiting, learner.config.settings
        return (
            learner.can_predict
            and learner.forecast.positive is None
            and not settings.explain
            and settings.default_label is None
            and not (waiting.unpredicted or waiting.labelled or table.counts.item(WAITING_COPIES))
            and table.records["size"].item(table.count - 1) == 1
            and (learner.scoreboard.leaks_future or not settings.leaks_future)
            and learner.classes.count <= learner.limits.max_classes
            and self._is_predictor_steady()
        )

    def _is_predictor_steady(self) -> bool:
        predictor, attachments = self._learner.config.predictor, self._table.attachments
        if isinstance(predictor, AutoKnn):
            return auto.is_steady(self._learner, predictor)
        has_trials = any(attachments[name].used for name in KINDS_OF_TRIALS if name in attachments)
        return not (predictor.adaptive or predictor.batch_scalers or has_trials)

    def _most_messages(self, free_bytes: int) -> int:
        """So many are sure to stay within the limits on memory and on work."""
        learner, table = self._learner, self._table
        config, limits = learner.config, learner.limits
        limited = table.counts.item(BYTES) + self._early.bytes if config.timeout else learner.waiting.bytes
        row_bytes = table.row_bytes + _MOST_NAME_BYTES + table.most_attached_bytes
        room = min(free_bytes, limits.max_waiting_bytes - limited) // row_bytes
        window_rows = min(len(learner.history.window) + MOST_MESSAGES, config.predictor.capacity)
        work = config.work(1, table.values.shape[1], window_rows, learner.classes.count)
        return max(min(MOST_MESSAGES, room, min(_MOST_WORK, limits.max_work) // work), 0)

    def _steps(self, events: Sequence[OneRow]) -> tuple[list[tuple[int, int, int]], list[NewBatch]]:
        """Up to the first event that is neither a new row, nor the first label of a one-row batch."""
        by_batch, by_id, unlabelled = self._remembered(events)
        codes = self._learner.classes.codes_among(self._learner.scoreboard.label_counts > 0)
        steps, batches = [], list[NewBatch]()
        for message, event in enumerate(events):
            if (code := NONE if event.labels is None else codes.get(event.labels[0])) is None:
                break
            if isinstance(event, NewBatch):
                if (
                    event.batch in by_batch
                    or (event.ids and event.ids[0] in by_id)
                    or not self._is_plain(event)
                ):
                    break
                slot = by_batch[event.batch] = self._table.count + len(batches)
                if event.ids:
                    by_id[event.ids[0]] = slot
                batches.append(event)
                unlabelled.add(slot)
                steps.append((message, slot, NONE))
            elif event.ids is None:
                slot = by_batch.get(event.batch, NONE)
            else:
                slot = by_id.get(event.ids[0], NONE) if len(event.ids) == 1 and event.batch is None else NONE
            if code != NONE:
                if slot not in unlabelled:
                    break
                unlabelled.remove(slot)
                steps.append((message, slot, code))
        return steps, batches

    def _remembered(
        self, events: Sequence[OneRow]
    ) -> tuple[dict[Name | None, int], dict[Name, int], set[int]]:
        """The slots that the events' batch ids and row ids have already, and those that can take a label."""
        table = self._table
        batch_ids = [event.batch for event in events if event.batch is not None]
        ids = [event.ids[0] for event in events if event.ids]
        batch_slots = table.batch_ids.find(batch_ids)
        id_slots = join.by_ids(table, ids, None, self._learner.waiting.first())
        slots = np.concatenate([batch_slots, id_slots])
        records = table.records[slots := slots[slots >= 0]]
        waits = (records["status"] == WAITING) & (records["size"] == 1) & ~records["is_superseded"]
        for scaler in self._learner.config.predictor.batch_scalers:  # else it came under other settings
            waits &= table.attachments[scaler].handles[slots] > 0
        return (
            {name: slot for name, slot in zip(batch_ids, batch_slots.tolist(), strict=True) if slot != NONE},
            {name: slot for name, slot in zip(ids, id_slots.tolist(), strict=True) if slot != NONE},
            set(slots[waits].tolist()),
        )

    def _is_plain(self, batch: NewBatch) -> bool:
        """Whether it is admitted just as it is, and neither a digest nor a held label awaits it."""
        rows = batch.rows
        if (rows.kinds, rows.columns) not in self._admitted:
            try:
                admitted = self._learner.admit(rows, advice="")
            except Rejected:
                return False
            if admitted.schema is not self._learner.schema or admitted.values is not rows.values:
                return False
            self._admitted.add((rows.kinds, rows.columns))
        return self._digests.find(batch.batch) is None and not (
            batch.ids and batch.ids[0] in self._early.by_id
        )

    def _most_labels(self, labels: int) -> int:
        """Of so many labels, those that thin no memory, and push no row of a larger batch out of the window.

        Such a batch is cut down in stages, and what is left of it depends on when it was looked at.
        """
        history, room = self._learner.history, self._learner.window_room
        if memory := history.long_term:  # it holds the rows that leave the window
            return min(labels, len(memory.values) - memory.count)
        if self._learner.config.settings.training == "frozen" or labels <= room:
            return labels
        leaving = history.slots_of_records(history.window.records[: labels - room])[0]
        shared = np.flatnonzero(self._table.records["size"][leaving] > 1)
        return room + shared.item(0) if len(shared) else labels

    def _pass_time(
        self, events: Sequence[OneRow], arrivals: Sequence[Arrival]
    ) -> tuple[Clock, list[float], list[float]]:
        """Move a copy of the clock, until it revises a row's time or a wait may end."""
        clock, timeout, until = (
            replace(self._clock),
            self._learner.config.timeout,
            self._timeouts.quiet_until(),
        )
        nows, stamps = [], []
        for event, arrival in zip(events, arrivals, strict=False):
            if clock.observe(event, arrival, timeout) is not PLAIN_STEP or clock.now >= until:
                break
            nows.append(clock.now)
            stamps.append(clock.stamp)
        return clock, nows, stamps
