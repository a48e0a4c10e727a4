"""The rules for labels: early, late, repeated and corrected. docs/labels.md has them as a table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from driftknn.core import unused_labels as unused
from driftknn.core.clock import Arrival, Clock
from driftknn.core.errors import Reason, Rejected
from driftknn.core.events import NewLabels, Result, Unused
from driftknn.core.labels import join
from driftknn.core.labels.corrections import Label, labels_of
from driftknn.core.labels.digests import LEAST_ROWS, Digests
from driftknn.core.labels.early import EarlyLabels, Held
from driftknn.core.learner import Labels, Learner
from driftknn.core.memory import label_times
from driftknn.core.memory.records import WAITING
from driftknn.core.reporting import Reporter
from driftknn.core.types import NONE, Flags, Floats, Ints, Name

T = TypeVar("T")
Results = list[Result]


def _only(items: Sequence[T], chosen: Flags) -> list[T]:
    return [items[place] for place in np.flatnonzero(chosen).tolist()]


def _known(labels: Labels) -> int:
    return sum(label is not None for label in labels)


def _time_of(event: NewLabels, arrival: Arrival) -> float:
    """A time in the future is not believed, or a correction with it could never be corrected."""
    time = arrival.sent if event.time is None else event.time
    return min(time, arrival.sent) if arrival.sent > 0 else time


def _with_times(event: NewLabels, arrival: Arrival) -> list[Label]:
    return labels_of(event.labels, event.times, _time_of(event, arrival))


class _Comparison(NamedTuple):
    """Labels for distinct rows, set against those that the rows have."""

    slots: Ints
    codes: Ints
    """The class that is to stand, or NONE for a null label."""
    old: Ints
    times: Floats
    changes: Flags
    """Which labels replace their row's."""
    outrank_older: Flags
    """Those, and the other labels whose time the row is to keep."""


class Labelling:
    def __init__(self, learner: Learner, reporter: Reporter, clock: Clock) -> None:
        self._learner, self._reporter, self._clock = learner, reporter, clock
        self._counts = learner.counts
        self.early, self.digests = EarlyLabels(), Digests()

    # A message of labels: check it, find its rows, and use what can be used.

    def batch_of(self, event: NewLabels) -> Ints | None:
        return None if event.batch is None else join.find_batch(self._learner.table, event.batch)

    def check(self, event: NewLabels, batch: Ints | None) -> None:
        """Refuse a message of which no label can be used. This changes nothing but a count."""
        learner = self._learner
        if event.batch is not None and batch is None and not self._repeats_labels(event):
            self._counts["labels_unknown"] += _known(event.labels)
            raise Rejected(Reason.UNKNOWN_BATCH, unused.no_batch(learner.table, event.batch, self._has_lost))
        if event.ids is not None:
            learner.check_labels(event.labels, len(event.ids))
        elif batch is not None:
            learner.check_labels(event.labels, learner.table.records["size"].item(batch.item(0)))

    def on_labels(self, event: NewLabels, batch: Ints | None, arrival: Arrival) -> Results:
        if event.from_source:
            event = replace(event, labels=self._learner.classes.in_known_types(event.labels))
        if event.ids is not None and (event.batch is None or batch is not None):
            return self._label_by_id(event, batch, arrival)
        return self.label_batch(event, batch, arrival, at_once=False)

    def label_batch(self, event: NewLabels, batch: Ints | None, arrival: Arrival, at_once: bool) -> Results:
        """`event` has a label for each row that the batch came with. `batch` is what is remembered of it."""
        table, labels = self._learner.table, event.labels
        assert event.batch is not None
        is_whole = batch is not None and len(batch) == len(labels)
        if not is_whole and self._repeats_labels(event):
            self._counts["labels_repeated"] += _known(labels)
            return []
        if batch is None:
            return [
                self._refuse(Reason.UNKNOWN_BATCH, unused.no_batch(table, event.batch, self._has_lost), event)
            ]
        slots = join.by_place(table, batch)
        if join.all_unlabelled(table, slots):
            self._keep_digest(event.batch, batch, labels)
            return self._use_first(slots, labels, at_once)
        usable = join.usable(table, slots)
        comparison = self._compare(slots[usable], _only(_with_times(event, arrival), usable), at_once)
        results = self._use(comparison, at_once)
        lost = ~usable & np.array([label is not None for label in labels])
        # A batch's rows are given up together. So if some can be used, those that are forgotten had their
        # labels. With no digest to go by, these are taken for repeats unless the rest brought a correction.
        if usable.any() and not comparison.changes.any() and self.digests.find(event.batch) is None:
            self._counts["labels_repeated"] += int(np.count_nonzero(lost & (slots == join.NO_ROW)))
            lost &= slots != join.NO_ROW
        if usable.all():
            self._keep_digest(event.batch, batch, labels)
        if lost.any():
            detail = f"batch {event.batch!r}: {unused.for_batch(table, slots[lost])}"
            rest = [label if is_lost else None for label, is_lost in zip(labels, lost.tolist(), strict=True)]
            results.append(self._refuse(Reason.UNKNOWN_BATCH, detail, NewLabels(rest, event.batch)))
        return results

    def _keep_digest(self, batch_id: Name, batch: Ints, labels: Labels) -> None:
        if len(batch) >= LEAST_ROWS and any(label is not None for label in labels):
            if (line := self.digests.find(batch_id)) is None:
                table, start = self._learner.table, batch.item(0)
                line = self.digests.add(
                    batch_id, table.values[start : start + len(batch)], table.ids_at(batch)
                )
            self.digests.set_labels(line, labels)

    def _repeats_labels(self, event: NewLabels) -> bool:
        line = None if event.batch is None or event.ids is not None else self.digests.find(event.batch)
        return line is not None and self.digests.has_labels(line, event.labels)

    def _label_by_id(self, event: NewLabels, batch: Ints | None, arrival: Arrival) -> Results:
        assert event.ids is not None
        table, first_waiting, ids = self._learner.table, self._learner.waiting.first(), event.ids
        slots = join.by_ids(table, ids, batch, first_waiting)
        if join.all_unlabelled(table, slots) and (len(ids) == 1 or len(set(ids)) == len(ids)):
            if event.times is not None:
                label_times.set_label_times(table, slots, np.minimum(event.times, _time_of(event, arrival)))
            return self._use_first(slots, event.labels, at_once=False)
        labels = _with_times(event, arrival)
        if event.from_source and batch is None:
            places, slots = join.for_source(table, ids, slots, first_waiting)
            ids, labels = (
                [ids[place] for place in places.tolist()],
                [labels[place] for place in places.tolist()],
            )
        ids, slots, labels = self._one_for_each_row(ids, slots, labels)
        usable = join.usable(table, slots)
        lost, hints = ~usable, dict[Name, str]()
        if batch is None and (is_early := slots == join.NO_ROW).any():
            hints = {} if event.from_source else unused.type_hints(table, _only(ids, is_early))
            for place in np.flatnonzero(is_early).tolist():
                if ids[place] not in hints:
                    self._hold(ids[place], labels[place], event.from_source)
                    lost[place] = False
        rest = NewLabels([label.name for label in _only(labels, lost)], event.batch, _only(ids, lost))
        detail = unused.for_ids(table, rest, slots[lost], hints)
        results = self._use(self._compare(slots[usable], _only(labels, usable)))
        if rest.labels:
            results.append(self._refuse(Reason.UNKNOWN_ID, detail, rest))
        if (excess := len(self.early) - self._learner.limits.max_early_labels) > 0:
            # A sixteenth more goes at once, or each further label would make a dead letter of its own.
            count = min(excess + self._learner.limits.max_early_labels // 16, len(self.early))
            results += self.give_up_early(
                count, "too many labels were held for rows to come (--max-early-labels)"
            )
        return results

    def _one_for_each_row(
        self, ids: list[Name], slots: Ints, labels: list[Label]
    ) -> tuple[list[Name], Ints, list[Label]]:
        """Of several labels for one row, or for one id that has no row, the one given last stands."""
        targets = [slot if slot >= 0 else (row_id,) for row_id, slot in zip(ids, slots.tolist(), strict=True)]
        if len(set(targets)) == len(targets):
            return ids, slots, labels
        first_places, labels = dict[object, int](), labels.copy()
        for place in np.argsort([label.time for label in labels], kind="stable").tolist():
            if (first := first_places.setdefault(targets[place], place)) != place:
                labels[first] = self._standing(labels[first], labels[place])
        places = list(first_places.values())
        return [ids[place] for place in places], slots[places], [labels[place] for place in places]

    def _standing(self, earlier: Label, later: Label) -> Label:
        label, counter = earlier.followed_by(later)
        if counter:
            self._counts[counter] += 1
        return label

    # Under a default label, a row keeps its label and goes on waiting. Only a batch's own labels, which come
    # `at_once`, end its wait, and only if none is null: the labelled rows alone would bias the window.

    def _use_first(self, slots: Ints, labels: Labels, at_once: bool) -> Results:
        """The usual case of `_use`: each row waits for its first label."""
        learner = self._learner
        known = (codes := learner.classes.encode(labels)) != NONE
        self._counts["labels_used"] += int(np.count_nonzero(known))
        if learner.config.settings.default_label is None or (at_once and known.all()):
            return self.settle(slots, codes)
        learner.table.update(slots[known], label=codes[known])
        return []

    def _compare(self, slots: Ints, labels: list[Label], at_once: bool = False) -> _Comparison:
        """A label is a repeat if it is older than its row's label time, or comes with a resent batch."""
        table = self._learner.table
        codes, old = (
            self._learner.classes.encode([label.name for label in labels]),
            table.records["label"][slots],
        )
        times, kept_times = (
            np.array([label.time for label in labels]),
            label_times.label_times_of(table, slots),
        )
        is_outdated = kept_times > (label_times.NEVER if at_once else times)
        codes = np.where((codes != NONE) & is_outdated, old, codes)
        changes = (codes != NONE) & (old != NONE) & (codes != old)
        outrank_older = np.array([label.outranks_older for label in labels], np.bool_)
        return _Comparison(slots, codes, old, times, changes, changes | (outrank_older & ~is_outdated))

    def _use(self, comparison: _Comparison, at_once: bool = False) -> Results:
        """Apply labels to rows that wait or are labelled."""
        slots, codes, old, times, changes, outrank_older = comparison
        table, known = self._learner.table, codes != NONE
        waits, first = table.records["status"][slots] == WAITING, known & (old == NONE)
        for outcome, chosen in (
            ("used", first),
            ("corrected", changes),
            ("repeated", known & (codes == old)),
        ):
            self._counts[f"labels_{outcome}"] += int(np.count_nonzero(chosen))
        if outrank_older.any():
            label_times.set_label_times(table, slots[outrank_older], times[outrank_older])
        if self._learner.config.settings.default_label is None:
            settled = first | (waits & (known | (old == NONE)))
        elif at_once and known.all():
            settled = first | (waits & known)
        else:  # a null label is no label here, so its row takes the default
            settled = first & ~waits
            if (kept := waits & (first | changes)).any():
                table.update(slots[kept], label=codes[kept])
        results: Results = []
        if (rescored := changes & ~waits).any():
            results += self._reporter.correct(slots[rescored], codes[rescored])
        return results + (self.settle(slots[settled], codes[settled]) if settled.any() else [])

    def settle(self, slots: Ints, codes: Ints, defaulted: int = 0) -> Results:
        """Score these rows, and then learn them."""
        learner, reporter = self._learner, self._reporter
        results: Results = []
        if learner.waiting.unpredicted:
            results += [reporter.predict(each) for each in learner.unpredicted_among(slots)]
        score = reporter.score_and_learn(slots, codes, defaulted)
        return [*results, score] if score else results

    def _refuse(self, reason: Reason, detail: str, labels: NewLabels) -> Unused:
        self._counts["labels_unknown"] += _known(labels.labels)
        return Unused(reason, detail, labels)

    @property
    def _has_lost(self) -> tuple[bool, bool]:
        """Whether the stream has a timeout, and whether it has dropped any rows at a limit."""
        return bool(self._learner.config.timeout), self._learner.history.has_dropped

    def thin(self, size: int = 0) -> list[Unused] | None:
        """Give up waiting rows, and give back the labels that any of them had. None if no row can go."""
        if not len(slots := self._learner.thin(size)):
            return None
        return [
            self._refuse(Reason.MEMORY, unused.DROPPED_WITH_LABELS, each) for each in self._kept_by(slots)
        ]

    def give_up_all(self) -> list[Unused]:
        """For a reset: give back every label that has not been learned."""
        waiting = self._learner.waiting
        letters = self.give_up_early(len(self.early), "the stream was reset before such a row came")
        for labels in self._kept_by(waiting.among(waiting.first(), self._learner.table.count)):
            reason = Reason.UNKNOWN_BATCH if labels.ids is None else Reason.UNKNOWN_ID
            letters.append(self._refuse(reason, unused.RESET_WITH_LABELS, labels))
        return letters

    def _kept_by(self, slots: Ints) -> list[NewLabels]:
        """The labels of these rows, as one message by id and one for each batch that has no ids."""
        table, decode = self._learner.table, self._learner.classes.decode
        slots = slots[table.records["label"][slots] != NONE]
        has_id = np.array([table.ids.has_name(slot) for slot in slots.tolist()], np.bool_)
        messages = []
        if len(named := slots[has_id]):
            messages.append(NewLabels(decode(table.records["label"][named]), ids=table.ids.at(named)))
        for number in np.unique(table.records["batch"][slots[~has_id]]).tolist():
            codes = table.records["label"][table.slots_of(number)]
            messages.append(NewLabels(decode(codes), table.batch_id(number)))
        return messages

    # Labels that come before their rows.

    def _hold(self, row_id: Name, label: Label, from_source: bool) -> None:
        if from_source and self.early:
            (row_id,) = join.as_held(self.early, [row_id])
        held = self.early.by_id.get(row_id)
        if held is None or held.label.name is None:
            self._counts["labels_early"] += label.name is not None
        self.early.hold(row_id, self._standing(held.label, label) if held else label, self._clock.stamp)

    def use_early(self, batch: Ints, ids: Sequence[Name], from_source: bool) -> Results:
        """Give the rows of a new batch, once it is predicted, the labels that were held for them."""
        learner, held = self._learner, self.early.by_id
        ids = join.as_held(self.early, ids) if from_source else ids
        places = [place for place, row_id in enumerate(ids) if row_id in held]
        if not places:
            return []
        taken = [self.early.remove(ids[place]) for place in places]
        try:
            learner.classes.check([each.label.name for each in taken], learner.limits)
        except Rejected as refusal:
            return [self._refuse(refusal.reason, str(refusal), _as_message(taken))]
        slots = join.for_copies(learner.table, batch[places])
        labels = [each.label for each in taken]
        if from_source:
            names = learner.classes.in_known_types([label.name for label in labels])
            labels = [label._replace(name=name) for label, name in zip(labels, names, strict=True)]
        return self._use(self._compare(slots, labels))

    def give_up_early(self, count: int, cause: str) -> list[Unused]:
        return self.refuse_early(self.early.take_oldest(count), cause)

    def refuse_early(self, taken: list[Held], cause: str) -> list[Unused]:
        if not taken:
            return []
        message = _as_message(taken)
        detail = unused.for_early(self._learner.table, [each.id for each in taken], cause, self._has_lost)
        return [self._refuse(Reason.UNKNOWN_ID, detail, message)]


def _as_message(held: list[Held]) -> NewLabels:
    return NewLabels([each.label.name for each in held], ids=[each.id for each in held])
