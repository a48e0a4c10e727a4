"""The rows that wait for labels: which is next in line, and which are given up when there are too many."""

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.labels import join
from driftknn.core.memory import records as fields
from driftknn.core.memory.history import History
from driftknn.core.memory.records import WAITING, Records, first_slot
from driftknn.core.types import NONE, Flags, Floats, Ints

_EVEN_SPANS = 16
"""The sample is even over ages up to so many times the batches that it holds. Older batches then give way, or
on a stream whose rows mostly never get a label it would thin out for ever."""


class WaitingRows:
    """A view of the history's table. It has no state of its own to save."""

    def __init__(self, history: History) -> None:
        self._history, self._table, self._counts = history, history.table, history.table.counts
        self._waiting_from = self._unpredicted_from = 0
        """The numbers of the batches from which to search. Rows never go back to either condition."""

    @property
    def rows(self) -> int:
        return int(self._counts.item(fields.WAITING_ROWS))

    @property
    def bytes(self) -> int:
        return int(self._counts.item(fields.WAITING_BYTES))

    @property
    def unpredicted(self) -> int:
        """The rows that came before the first label, and still have no prediction."""
        return int(self._counts.item(fields.UNPREDICTED))

    @property
    def labelled(self) -> int:
        """The rows that have their label, and wait for their timeout to end."""
        return int(self._counts.item(fields.WAITING_LABELLED))

    def first(self) -> int:
        """The slot of the oldest waiting row, or the table's end."""
        table = self._table
        slot, self._waiting_from = _first(table.records, table.count, self._waiting_from, False)
        return slot

    def oldest_time(self) -> float | None:
        """When the oldest waiting row came, by the stream's clock."""
        return float(self._table.records["time"].item(self.first())) if self.rows else None

    def first_unpredicted(self) -> int:
        table = self._table
        slot, self._unpredicted_from = _first(table.records, table.count, self._unpredicted_from, True)
        return slot

    def in_batch_of(self, slot: int) -> Ints:
        """The waiting rows of this slot's batch, without copies."""
        records = self._table.records
        slots = self._table.slots_of(records["batch"].item(slot))
        waits: Flags = (records["status"][slots] == WAITING) & ~records["is_copy"][slots]
        return slots[waits]

    def among(self, start: int, stop: int) -> Ints:
        return start + np.flatnonzero(self._table.records["status"][start:stop] == WAITING)

    def give_up(self, slots: Ints, status: int) -> int:
        """Stop waiting for these rows. Returns how many that is, without copies."""
        before = self.rows
        if len(slots):
            self._table.update(slots, status=status)
            self._history.check_later(slots)
            self.release_copies(slots, status)
        return before - self.rows

    def release_copies(self, slots: Ints, status: int = fields.LABELLED) -> None:
        """These rows have stopped waiting. A copy waits only to pass its label on to its original."""
        if self._counts.item(fields.WAITING_COPIES) and len(
            copies := join.waiting_copies(self._table, slots)
        ):
            self._table.update(copies := np.unique(copies), status=status)
            self._history.check_later(copies)

    def sample_to_drop(self, size: int, usual_delay: float) -> Ints:
        """The rows to give up: whole batches of about `size` bytes in all, taken evenly over their ages.

        The newest batch stays. So do those whose labels, at `usual_delay` batches, are soon to come, as long
        as they take up less than half of the room.
        """
        table, newest = self._table, self._history.received - 1
        starts, sizes, ranks = _batches(table.records, self.first(), table.count, newest)
        soon = np.searchsorted(starts, table.slot_at("batch", newest - 2 * usual_delay))
        if 2 * sizes[soon:].sum() < self.bytes - size:
            ranks[soon:] = -1.0
        # A batch of the mean size tells how far down the ranks to look, which saves sorting them all.
        enough = min(len(ranks), 2 * len(ranks) * size // max(self.bytes, 1) + 16)
        order = np.flatnonzero(ranks >= np.partition(ranks, -enough)[-enough]) if enough else starts
        order = order[np.argsort(-ranks[order], kind="stable")]
        chosen = np.sort(starts[order[: np.searchsorted(sizes[order].cumsum(), size) + 1]])
        return _waiting_from_each(table.records, table.count, chosen)


@compiled
def _first(records: Records, count: int, batch: int, unpredicted: bool) -> tuple[int, int]:
    """The first row that waits from this batch on, and the batch to search from next time."""
    for slot in range(first_slot(records, count, batch), count):
        record = records[slot]
        batch = record["batch"]
        waits = record["status"] == WAITING and not record["is_copy"]
        if waits and (not unpredicted or record["predicted"] == NONE):
            return slot, batch
    return count, batch + (count > 0 and batch == records[count - 1]["batch"])


@compiled
def _batches(records: Records, start: int, count: int, newest: int) -> tuple[Ints, Ints, Floats]:
    """Each waiting batch before the newest: its first waiting slot, its bytes, and its rank to be given up.

    A batch's rank never changes while it is young, so the batches that are kept are a sample at one rate.
    Steps of the golden ratio spread them evenly, and out of step with any periodic data.
    """
    starts, sizes = np.empty(count - start, np.int32), np.zeros(count - start, np.int64)
    found, batch = 0, NONE
    for slot in range(start, first_slot(records, count, newest)):
        if records[slot]["status"] == WAITING:
            if records[slot]["batch"] != batch:
                batch, starts[found] = records[slot]["batch"], slot
                found += 1
            sizes[found - 1] += records[slot]["bytes"]
    ranks = np.empty(found)
    for place in range(found):
        batch = records[starts[place]]["batch"]
        excess = max((newest - batch) / (_EVEN_SPANS * found), 1.0)
        ranks[place] = ((batch + 1) % 2**31 * 0x9E3779B1 % 2**32) * excess * excess
    return starts[:found], sizes[:found], ranks  # type: ignore[return-value]


@compiled
def _waiting_from_each(records: Records, count: int, starts: Ints) -> Ints:
    slots = [0][:0]
    for start in starts:
        for slot in range(start, count):
            if records[slot]["batch"] != records[start]["batch"]:
                break
            if records[slot]["status"] == WAITING:
                slots.append(slot)
    return np.array(slots, np.int64)
