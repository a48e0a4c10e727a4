"""The batches that wait for labels, and the join that finds the rows which a message labels."""

from collections import OrderedDict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from driftknn.core.errors import Reason, Rejected
from driftknn.core.memory.batch import Batch
from driftknn.core.rows import listed
from driftknn.core.types import Ints, Name


class Share(NamedTuple):
    """The part of a message that falls to one batch: `rows` of the batch get the labels at `slots`."""

    batch: Batch
    rows: Ints
    slots: Ints


class Waiting:
    """Batches by id, oldest first."""

    def __init__(self) -> None:
        self.batches: OrderedDict[Name, Batch] = OrderedDict()
        self.rows = 0
        self.bytes = 0
        # Built when labels first come by row id: a stream that labels whole batches never pays for it.
        self._index: dict[Name, dict[Batch, int]] | None = None

    def add(self, batch: Batch) -> None:
        self.batches[batch.id] = batch
        self.rows += batch.waiting
        self.bytes += batch.cost
        if self._index is not None:
            _index_rows(self._index, batch)

    def settled(self, batch: Batch, rows: Ints) -> None:
        """Take note that `rows` of the batch have just stopped waiting."""
        self.rows -= len(rows)
        if self._index is not None and batch.ids is not None:
            for row in rows.tolist():
                holders = self._index[batch.ids[row]]
                del holders[batch]
                if not holders:
                    del self._index[batch.ids[row]]
        if not batch.waiting:
            del self.batches[batch.id]
            self.bytes -= batch.cost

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

    def join(self, ids: Sequence[Name], within: Batch | None) -> list[Share]:
        """The waiting rows with these distinct ids, in the batch `within` or else in any."""
        if self._index is None:
            self._index = {}
            for batch in self.batches.values():
                _index_rows(self._index, batch)
        found: dict[Batch, tuple[list[int], list[int]]] = {}
        unknown, ambiguous = [], []
        for slot, row_id in enumerate(ids):
            holders = self._index.get(row_id)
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
            hint = _type_hint(unknown[0], self._index)
            _refuse(unknown, f"are not waiting for labels: they never came, were labelled or expired{hint}")
        if ambiguous:
            _refuse(ambiguous, "are waiting in more than one batch; name the batch too")
        return [Share(batch, np.array(rows), np.array(slots)) for batch, (rows, slots) in found.items()]


def open_rows(batch: Batch) -> Share:
    """Every row of the batch that still waits, in order."""
    slots = np.arange(batch.waiting)
    return Share(batch, slots if batch.open is None else np.flatnonzero(batch.open), slots)


def _type_hint(name: Name, waiting: Container[Name]) -> str:
    """For an id that waits as an integer and came as a string, or the other way round."""
    other: Name | None = str(name)
    if isinstance(name, str):
        other = int(name) if name.removeprefix("-").isdecimal() else None
    return f". {other!r} is waiting, but integers and strings differ" if other in waiting else ""


def _index_rows(index: dict[Name, dict[Batch, int]], batch: Batch) -> None:
    if batch.ids is not None:
        for row in range(batch.waiting) if batch.open is None else np.flatnonzero(batch.open).tolist():
            index.setdefault(batch.ids[row], {})[batch] = row


def _refuse(ids: Iterable[Name], why: str) -> None:
    raise Rejected(Reason.UNKNOWN_ID, f"the row ids {listed(ids)} {why}")
