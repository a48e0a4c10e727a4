"""The rules for labels: early, late, repeated and corrected. docs/labels.md has them as a table."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from driftknn.core import unused_labels as unused
from driftknn.core.errors import Reason, Rejected
from driftknn.core.events import NewLabels, Result, Unused
from driftknn.core.labels import join
from driftknn.core.labels.clock import Clock
from driftknn.core.labels.digests import LEAST_ROWS, Digests
from driftknn.core.labels.early import EarlyLabels, Held
from driftknn.core.learner import Labels, Learner
from driftknn.core.memory.records import CORRECTED, WAITING
from driftknn.core.reporting import Reporter
from driftknn.core.types import NONE, Flags, Ints, Name

T = TypeVar("T")
Results = list[Result]


def _only(items: Sequence[T], chosen: Flags) -> list[T]:
    return [items[place] for place in np.flatnonzero(chosen).tolist()]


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
            self._counts["labels_unknown"] += len(event.labels)
            raise Rejected(Reason.UNKNOWN_BATCH, unused.no_batch(learner.table, event.batch, self._has_lost))
        if event.ids is not None:
            learner.check_labels(event.labels, len(event.ids))
        elif batch is not None:
            learner.check_labels(event.labels, learner.table.records["size"].item(batch.item(0)))

    def on_labels(self, event: NewLabels, batch: Ints | None) -> Results:
        if event.ids is not None and (event.batch is None or batch is not None):
            return self._label_by_id(event, batch)
        return self.label_batch(event, batch, at_once=False)

    def label_batch(self, event: NewLabels, batch: Ints | None, at_once: bool) -> Results:
        """`event` has a label for each row that the batch came with. `batch` is what is remembered of it."""
        table, labels = self._learner.table, event.labels
        assert event.batch is not None
        is_whole = batch is not None and len(batch) == len(labels)
        if not is_whole and self._repeats_labels(event):
            self._counts["labels_repeated"] += sum(label is not None for label in labels)
            return []
        if batch is None:
            return [
                self._refuse(Reason.UNKNOWN_BATCH, unused.no_batch(table, event.batch, self._has_lost), event)
            ]
        slots = join.by_place(table, batch)
        if join.all_unlabelled(table, slots):
            self._keep_digest(event.batch, batch, labels)
            return self._use(slots, labels, at_once, all_first=True)
        usable, corrected = join.usable(table, slots), self._counts["labels_corrected"]
        results = self._use(slots[usable], _only(labels, usable), at_once)
        lost = ~usable & np.array([label is not None for label in labels])
        # A batch's rows are given up together. So if some can be used, those that are forgotten had their
        # labels. With no digest to go by, these are taken for repeats unless the rest brought a correction.
        only_repeats = (
            corrected == self._counts["labels_corrected"] and self.digests.find(event.batch) is None
        )
        if usable.any() and only_repeats:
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

    def _label_by_id(self, event: NewLabels, batch: Ints | None) -> Results:
        table, (ids, labels) = self._learner.table, self._latest_for_each_id(event)
        slots = join.by_ids(table, ids, batch, self._learner.waiting.first())
        if join.all_unlabelled(table, slots):
            return self._use(slots, labels, at_once=False, all_first=True)
        if event.from_source and (retyped := unused.type_hints(table, _only(ids, slots == join.NO_ROW))):
            # A user's two topics need not agree on whether an id is a number.
            ids = [unused.of_other_type(each) if each in retyped else each for each in ids]  # type: ignore[misc]
            return self._label_by_id(NewLabels(labels, event.batch, ids), batch)
        if event.from_source and (slots == join.AMBIGUOUS).any():
            # A source's labels cannot name a batch, so one is for every waiting event that has its id.
            places, slots = join.with_namesakes(table, ids, slots)
            ids, labels = [ids[place] for place in places], [labels[place] for place in places]
        usable = join.usable(table, slots)
        lost, hints = ~usable, dict[Name, str]()
        if batch is None and (is_early := slots == join.NO_ROW).any():
            hints = unused.type_hints(table, _only(ids, is_early))
            for place in np.flatnonzero(is_early).tolist():
                if ids[place] not in hints:
                    self._hold(ids[place], labels[place])
                    lost[place] = False
        rest = NewLabels(_only(labels, lost), event.batch, _only(ids, lost))
        detail = unused.for_ids(table, rest, slots[lost], hints)
        results = self._use(slots[usable], _only(labels, usable), at_once=False)
        if rest.labels:
            results.append(self._refuse(Reason.UNKNOWN_ID, detail, rest))
        if (excess := len(self.early) - self._learner.limits.max_early_labels) > 0:
            # A sixteenth more goes at once, or each further label would make a dead letter of its own.
            count = min(excess + self._learner.limits.max_early_labels // 16, len(self.early))
            results += self.give_up_early(
                count, "too many labels were held for rows to come (--max-early-labels)"
            )
        return results

    def _latest_for_each_id(self, event: NewLabels) -> tuple[list[Name], Labels]:
        assert event.ids is not None
        if len(event.ids) == 1 or len(set(event.ids)) == len(event.ids):
            return event.ids, event.labels
        latest: dict[Name, Name | None] = {}
        for row_id, label in zip(event.ids, event.labels, strict=True):
            if label is not None and latest.get(row_id) is not None:
                self._counts["labels_repeated" if label == latest[row_id] else "labels_corrected"] += 1
            latest[row_id] = latest.get(row_id) if label is None else label
        return list(latest), list(latest.values())

    def _use(self, slots: Ints, labels: Labels, at_once: bool, all_first: bool = False) -> Results:
        """Apply labels to distinct rows that wait or are labelled. `at_once` is for a batch's own labels."""
        learner, counts = self._learner, self._counts
        codes, has_default = learner.classes.encode(labels), learner.config.settings.default_label is not None
        if all_first and not has_default:
            counts["labels_used"] += int(np.count_nonzero(codes != NONE))
            return self.settle(slots, codes)
        old, waits = learner.table.records["label"][slots], learner.table.records["status"][slots] == WAITING
        known = codes != NONE
        if at_once:  # a batch that is sent again must not undo a correction that came since
            codes = np.where(known & (learner.table.records["status"][slots] == CORRECTED), old, codes)
        first, changed = known & (old == NONE), known & (old != NONE) & (codes != old)
        for outcome, chosen in (
            ("used", first),
            ("corrected", changed),
            ("repeated", known & (codes == old)),
        ):
            counts[f"labels_{outcome}"] += int(np.count_nonzero(chosen))
        if not has_default:
            settled = first | (waits & (known | (old == NONE)))
        elif at_once and known.all():  # else the labelled rows alone would bias the window
            settled = first | (waits & known)
        else:  # a null label is no label here, so its row takes the default
            settled = first & ~waits
            if (kept := waits & (first | changed)).any():
                learner.table.update(slots[kept], label=codes[kept])
        results: Results = []
        if (corrected := changed & ~waits).any():
            results += self._reporter.correct(slots[corrected], codes[corrected])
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
        self._counts["labels_unknown"] += sum(label is not None for label in labels.labels)
        return Unused(reason, detail, labels)

    @property
    def _has_lost(self) -> tuple[bool, bool]:
        """Whether the stream has a timeout, and whether it has dropped any rows at a limit."""
        return bool(self._learner.config.timeout), self._learner.history.has_dropped

    def thin(self, size: int = 0) -> list[Unused] | None:
        """Give up waiting rows, and give back the labels that any of them had. None if no row can go."""
        table, slots = self._learner.table, self._learner.thin(size)
        if not len(slots):
            return None
        slots = slots[table.records["label"][slots] != NONE]
        with_ids = np.array([table.ids.has_name(slot) for slot in slots.tolist()], np.bool_)
        labels = self._learner.classes.decode(table.records["label"][slots])
        messages = [NewLabels(_only(labels, with_ids), ids=table.ids.at(slots[with_ids]))] * bool(
            with_ids.any()
        )
        for number in np.unique(table.records["batch"][slots[~with_ids]]).tolist():
            codes = table.records["label"][table.slots_of(number)]
            messages.append(NewLabels(self._learner.classes.decode(codes), table.batch_id(number)))
        return [self._refuse(Reason.MEMORY, unused.DROPPED_WITH_LABELS, each) for each in messages]

    # Labels that come before their rows.

    def _hold(self, row_id: Name, label: Name | None) -> None:
        held = self.early.by_id.get(row_id)
        if held is None or held.label is None:
            self._counts["labels_early"] += label is not None
        elif label is None:
            return
        else:
            self._counts["labels_repeated" if label == held.label else "labels_corrected"] += 1
        self.early.hold(row_id, label, self._clock.stamp)

    def use_early(self, batch: Ints, ids: list[Name], from_source: bool) -> Results:
        """Give the rows of a new batch, once it is predicted, the labels that were held for them."""
        learner, held = self._learner, self.early.by_id
        if from_source and type(ids[0]) is not type(self.early.oldest().id):
            own, others = set(ids), map(unused.of_other_type, ids)
            ids = [
                other if each not in held and other is not None and other not in own else each
                for each, other in zip(ids, others, strict=True)
            ]
        places = [place for place, row_id in enumerate(ids) if row_id in held]
        if not places:
            return []
        taken = [self.early.remove(ids[place]) for place in places]
        labels = [each.label for each in taken]
        try:
            learner.classes.check(labels, learner.limits)
        except Rejected as refusal:
            return [self._refuse(refusal.reason, str(refusal), _as_message(taken))]
        return self._use(join.for_copies(learner.table, batch[places]), labels, at_once=False)

    def give_up_early(self, count: int, cause: str) -> list[Unused]:
        return self.refuse_early(self.early.take_oldest(count), cause)

    def refuse_early(self, taken: list[Held], cause: str) -> list[Unused]:
        if not taken:
            return []
        message = _as_message(taken)
        detail = unused.for_early(self._learner.table, [each.id for each in taken], cause, self._has_lost)
        return [self._refuse(Reason.UNKNOWN_ID, detail, message)]


def _as_message(held: list[Held]) -> NewLabels:
    return NewLabels([each.label for each in held], ids=[each.id for each in held])
