"""The batches that wait for labels, and the join that finds the rows which a message labels."""

from collections import OrderedDict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from driftknn.core.errors import Reason, Rejected
from driftknn.core.jit import compiled
from driftknn.core.memory.batch import BATCH, LABEL, POSITION, ROW, Batch
from driftknn.core.rows import listed
from driftknn.core.types import NONE, Floats, Ints, Name


class LabelMatch(NamedTuple):
    """The part of a message that falls to one batch: `rows` of the batch get the labels at `slots`."""

    batch: Batch
    rows: Ints
    slots: Ints


def match_all(batch: Batch) -> LabelMatch:
    """The match for a message that has a label for each of the batch's waiting rows, in order."""
    rows = batch.waiting_rows()
    return LabelMatch(batch, rows, rows if batch.is_waiting is None else np.arange(len(rows)))


class WaitingRows:
    def __init__(self, batches: Iterable[Batch] = ()) -> None:
        self.batches: OrderedDict[Name, Batch] = OrderedDict()
        """By id, oldest first."""
        self.rows = self.bytes = 0
        # Built when labels first come by row id, so a stream that labels whole batches never pays for it.
        self._by_row_id: dict[Name, dict[Batch, int]] | None = None
        for batch in batches:
            self.add(batch)

    def add(self, batch: Batch) -> None:
        self.batches[batch.id] = batch
        self.rows += batch.waiting
        self.bytes += batch.waiting_bytes
        if self._by_row_id is not None:
            _index_rows(self._by_row_id, batch)

    def oldest(self) -> Batch:
        return next(iter(self.batches.values()))

    def find(self, batch_id: Name) -> Batch:
        if (batch := self.batches.get(batch_id)) is None:
            raise Rejected(
                Reason.UNKNOWN_BATCH,
                f"batch {batch_id!r} is not waiting for labels: it never came, was labelled or expired"
                + _type_hint(batch_id, self.batches),
            )
        return batch

    def join(self, ids: Sequence[Name], within: Batch | None) -> list[LabelMatch]:
        """The waiting rows with these distinct ids, in the batch `within` or else in any."""
        if self._by_row_id is None:
            self._by_row_id = {}
            for batch in self.batches.values():
                _index_rows(self._by_row_id, batch)
        found: dict[Batch, tuple[list[int], list[int]]] = {}
        unknown, ambiguous = [], []
        for slot, row_id in enumerate(ids):
            holders = self._by_row_id.get(row_id)
            if holders is None or (within is not None and within not in holders):
                unknown.append(row_id)
            elif within is None and len(holders) > 1:
                ambiguous.append(row_id)
            else:
                batch = within or next(iter(holders))
                rows, slots = found.setdefault(batch, ([], []))
                rows.append(holders[batch])
                slots.append(slot)
        if unknown:
            hint = _type_hint(unknown[0], self._by_row_id)
            _refuse(unknown, f"are not waiting for labels: they never came, were labelled or expired{hint}")
        if ambiguous:
            _refuse(ambiguous, "are waiting in more than one batch; name the batch too")
        return [LabelMatch(batch, np.array(rows), np.array(slots)) for batch, (rows, slots) in found.items()]

    def take(self, matches: list[LabelMatch], codes: Ints, position: int, room: int) -> tuple[Floats, Ints]:
        """End the wait of the matched rows. Returns the values and the label records of those to be learned.

        Those are the first `room` rows whose codes are known. They get the positions from `position` on.
        """
        records = np.empty((len(codes), 4), np.int64)
        learned = _fill_labels(records, codes, position, room)
        for batch, rows, slots in matches:
            _fill_origins(records, slots, batch.number, rows)
            batch.add_records(records if len(matches) == 1 else records[slots])
            self._remove(batch, rows)
        batch, rows, slots = matches[0]
        if len(matches) == 1 and rows is slots:  # a whole batch in order, whose values need no copy
            values = batch.values
        else:
            values = np.empty((len(codes), batch.values.shape[1]))
            for batch, rows, slots in matches:
                values[slots] = batch.values[rows]
        if learned == len(codes):
            return values, records
        taken = records[:, POSITION] != NONE
        return values[taken], records[taken]

    def _remove(self, batch: Batch, rows: Ints) -> None:
        self.rows -= len(rows)
        if self._by_row_id is not None and batch.ids is not None:
            for row in rows.tolist():
                holders = self._by_row_id[batch.ids[row]]
                del holders[batch]
                if not holders:
                    del self._by_row_id[batch.ids[row]]
        if not batch.waiting:
            del self.batches[batch.id]
            self.bytes -= batch.waiting_bytes


@compiled
def _fill_labels(records: Ints, codes: Ints, position: int, room: int) -> int:
    """Fill in each record's label and position. Returns how many records got a position."""
    learned = 0
    for slot, code in enumerate(codes):
        if code != NONE and learned < room:
            records[slot, LABEL], records[slot, POSITION] = code, position + learned
            learned += 1
        else:
            records[slot, LABEL], records[slot, POSITION] = NONE, NONE
    return learned


@compiled
def _fill_origins(records: Ints, slots: Ints, number: int, rows: Ints) -> None:
    for index, slot in enumerate(slots):
        records[slot, BATCH], records[slot, ROW] = number, rows[index]


def _type_hint(name: Name, waiting: Container[Name]) -> str:
    """A hint for an id that waits as an integer and came as a string, or the other way round."""
    other: Name | None = str(name)
    if isinstance(name, str):
        other = int(name) if name.removeprefix("-").isdecimal() else None
    return f". {other!r} is waiting, but integers and strings differ" if other in waiting else ""


def _index_rows(index: dict[Name, dict[Batch, int]], batch: Batch) -> None:
    if batch.ids is not None:
        for row in batch.waiting_rows().tolist():
            index.setdefault(batch.ids[row], {})[batch] = row


def _refuse(ids: Iterable[Name], why: str) -> None:
    raise Rejected(Reason.UNKNOWN_ID, f"the row ids {listed(ids)} {why}")
