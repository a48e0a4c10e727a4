"""Every row that a stream remembers, in columns and in order of arrival.

A row is addressed by its slot. Slots change only when the table is compacted, to make room or in `forget`.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftknn.core.jit import compiled, inlined, kernel
from driftknn.core.memory import names
from driftknn.core.memory.names import Index, NameColumn, append_json
from driftknn.core.memory.records import (
    FORGOTTEN,
    RECORD,
    ROWS,
    UNPREDICTED,
    WAITING,
    Records,
    batch_slots,
    first_slot,
    no_counts,
    tally,
)
from driftknn.core.memory.resizing import resize
from driftknn.core.types import NONE, Floats, Ints, Name

_SPARE = 16
"""The arrays have one spare slot in so many. Fewer would save memory, but make compactions more frequent."""
_HANDLE_BYTES = 4
_ROWS_AHEAD = 4096


def bytes_per_row(width: int) -> int:
    """What a row is charged beside its names and attachments."""
    return with_spare(RECORD.itemsize + 2 * names.BYTES_PER_SLOT + 8 * width)


def with_spare(size: int) -> int:
    return size + (size + _SPARE - 1) // _SPARE


class Attachment:
    """Arrays of one shape that some rows have, such as a batch's statistics. Rows may share one."""

    def __init__(self, like: NDArray[Any], capacity: int) -> None:
        self.pool, self.used = like[:0].copy(), 0
        self.handles = np.zeros(capacity, np.int32)
        """By slot: 1 plus the place of its array in the pool, or 0 if it has none."""

    def add(self, arrays: NDArray[Any]) -> int:
        """Returns the handle of the first."""
        start, self.used = self.used, self.used + len(arrays)
        if self.used > len(self.pool):
            resize(self, "pool", with_spare(self.used))
        self.pool[start : self.used] = arrays
        return start + 1

    def keep(self, slots: Ints) -> None:
        handles = self.handles[slots]
        is_used = np.zeros(self.used + 1, np.bool_)
        is_used[handles], is_used[0] = True, False
        self.pool = self.pool[: self.used][is_used[1:]]
        self.handles[: len(slots)], self.handles[len(slots) :] = is_used.cumsum()[handles], 0
        self.used = len(self.pool)


class Unsaved:
    """For a caller that saves the table: the `seq` of the rows that changed since it last did."""

    def __init__(self, saved_until: int = 0) -> None:
        self.saved_until = saved_until
        self.labelled: list[Ints] = []
        """Only their `LABEL_FIELDS` changed."""
        self.revised: list[Ints] = []


LABEL_FIELDS = frozenset(("seq", "status", "label", "position", "scored", "is_superseded"))
"""The fields that change in the usual life of a row after its prediction, and `seq` to tell the row by."""


class RowTable:
    def __init__(self, width: int) -> None:
        self.records: Records = np.zeros(0, RECORD)
        self.values: Floats = np.zeros((0, width))
        self.ids, self.batch_ids = NameColumn(), NameColumn()
        """A batch's id is held only in its first slot."""
        self.attachments: dict[str, Attachment] = {}
        self.count = self.next_seq = 0
        """The slots in use, and the rows ever received."""
        self.counts = no_counts()
        self.unsaved = Unsaved()
        self.row_bytes = bytes_per_row(width)
        self._latest_named: tuple[int, Name] = NONE, 0
        """The number and the id of the latest batch, which is the one most often asked for."""

    def __getstate__(self) -> dict[str, Any]:
        """The spare slots may hold whatever their memory held before, which must not get into a pickle."""
        self.values[self.count :] = 0
        return vars(self)

    def append(self, values: Floats, batch: int, time: float, name: Name, ids: Sequence[Name] | None) -> Ints:
        """Add a batch of waiting rows. Returns their slots."""
        slots = self._add_values(values)
        _fill(self.records, slots, self.next_seq, batch, time)
        self.next_seq, self._latest_named = self.next_seq + len(slots), (batch, name)
        self._add_names(slots, (name,), ids or ())
        return slots

    def append_each(
        self, values: Floats, batch: int, times: Floats, names: list[Name], ids: list[Name | None]
    ) -> None:
        """Add a batch for each row, with numbers from `batch` on."""
        slots = self._add_values(values)
        _fill(self.records, slots, self.next_seq, batch, 0.0)
        records = self.records[slots.item(0) : self.count]
        records["batch"] += records["row"]
        records["time"], records["row"], records["size"] = times, 0, 1
        self.next_seq, self._latest_named = self.next_seq + len(slots), (batch + len(slots) - 1, names[-1])
        self._add_names(slots, names, ids)

    def append_saved(
        self, records: Records, values: Floats, batch_ids: Sequence[Name | None], ids: Sequence[Name | None]
    ) -> Ints:
        slots = self._add_values(values)
        self.records[self.count - len(slots) : self.count] = records
        self._add_names(slots, batch_ids, ids)
        return slots

    def _add_values(self, values: Floats) -> Ints:
        self.make_room_for(len(values))
        start = self.count
        self.count = stop = start + len(values)
        self.values[start:stop] = values
        return np.arange(start, stop)

    def _add_names(self, slots: Ints, batch_ids: Sequence[Name | None], ids: Sequence[Name | None]) -> None:
        """This completes the rows, so they are also charged and counted."""
        texts = self.batch_ids.prepare(slots.item(0), batch_ids), self.ids.prepare(slots.item(0), ids)
        _complete(
            self.records, self.counts, slots, self.row_bytes, self.batch_ids.index, self.ids.index, *texts
        )

    def update(self, slots: Ints, **fields: Any) -> None:
        """Set fields of these records. No slot may be given twice."""
        records = self.records
        tally(self.counts, records, slots, -1)
        for name, value in fields.items():
            records[name][slots] = value
        tally(self.counts, records, slots, 1)
        self.mark_unsaved(slots, only_labels=LABEL_FIELDS.issuperset(fields))

    def mark_unsaved(self, slots: Ints, only_labels: bool) -> None:
        """For a kernel that has changed these records, and kept the counts right."""
        unsaved, seqs = self.unsaved, self.records["seq"]
        # Under a backlog most rows change before they are first saved, which needs no note.
        if unsaved.saved_until and len(slots) and seqs.item(_extremes(slots)[0]) < unsaved.saved_until:
            (unsaved.labelled if only_labels else unsaved.revised).append(seqs[slots])

    def answer(self, slots: Ints, classes: Ints, confidence: Floats, majority: int, no_change: int) -> None:
        """Record what the model and the baselines said of these rows."""
        _answer(self.records, self.counts, slots, classes, confidence, majority, no_change)
        if self.records["seq"].item(slots.item(0)) < self.unsaved.saved_until:
            self.mark_unsaved(slots, only_labels=False)

    def attach(
        self,
        name: str,
        slots: Ints,
        arrays: NDArray[Any],
        places: Ints | None = None,
        saved_with_labels: bool = False,
    ) -> None:
        """Give each slot one of `arrays`: its own, or else the one at its place, which its batch shares."""
        if name not in self.attachments:
            self.attachments[name] = Attachment(arrays, len(self.records))
        attachment = self.attachments[name]
        handles = attachment.add(arrays) + (np.arange(len(slots)) if places is None else places)
        size, is_shared = arrays.nbytes // len(arrays), places is not None
        _attach(self.records, self.counts, slots, attachment.handles, handles, size, is_shared)
        self.mark_unsaved(slots, only_labels=saved_with_labels)

    @property
    def most_attached_bytes(self) -> int:
        """What a row is charged if it has an array of its own in every attachment."""
        pools = (each.pool for each in self.attachments.values())
        return sum(with_spare(_HANDLE_BYTES + pool.itemsize * math.prod(pool.shape[1:])) for pool in pools)

    def slots_of(self, batch: int) -> Ints:
        """The rows that are remembered of the batch with this number."""
        return batch_slots(self.records, self.count, batch)

    def slot_at(self, field: str, value: float) -> int:
        """The first slot whose `seq`, `batch` or `time` is at least `value`. These never fall."""
        return bisect_left(self.records[field], value, 0, self.count)

    def slot_after(self, field: str, value: float) -> int:
        return bisect_right(self.records[field], value, 0, self.count)

    @staticmethod
    def first_and_last(slots: Ints) -> tuple[int, int]:
        return _extremes(slots)

    @property
    def latest_time(self) -> float:
        return self.records["time"].item(self.count - 1) if self.count else -math.inf

    @property
    def has_forgotten(self) -> bool:
        return bool(self.counts.item(ROWS) < self.next_seq)

    def batch_id(self, batch: int) -> Name:
        if batch == self._latest_named[0]:
            return self._latest_named[1]
        name: Name = self.batch_ids.at(np.array([first_slot(self.records, self.count, batch)]))[0]
        return name

    def ids_at(self, slots: Ints) -> list[Name] | None:
        """None if the rows came without ids."""
        return self.ids.at(slots) if self.ids.has_name(slots.item(0)) else None

    def reserve(self, rows: int) -> None:
        """Make room at once for the rows that a restore is about to add."""
        self._resize(with_spare(rows))

    def make_room_for(self, rows: int) -> None:
        """Slots then stay as they are while so many rows are added."""
        if self.count + rows > len(self.records):
            self._fit(rows)

    def _fit(self, rows: int) -> None:
        if 2 * _SPARE * (self.count - self.counts.item(ROWS)) > self.count:
            self._compact()
        needed = self.count + rows
        if not needed + needed // (2 * _SPARE) <= len(self.records) <= needed + needed // 8 + 2 * rows + 16:
            # A first batch is held until the second has come, so one allocation serves both.
            self._resize(with_spare(needed if self.count else needed + min(rows, _ROWS_AHEAD)) + 8)

    def forget(self, slots: Ints) -> None:
        """Also gives back the memory of forgotten rows if they are many, since no more rows may come."""
        _forget(self.records, self.counts, slots)
        self.mark_unsaved(slots, only_labels=True)
        rows = self.counts.item(ROWS)
        if self.count - rows > rows // 8 + 4096:
            self._fit(self.records["size"].item(self.count - 1))

    def _compact(self) -> None:
        slots, batch_id_slots = _move_up(self.records, self.values, self.count)
        self.ids.keep(slots, self.count)
        self.batch_ids.keep(batch_id_slots, self.count)
        for attachment in self.attachments.values():
            attachment.keep(slots)
        self.count = len(slots)

    def _resize(self, capacity: int) -> None:
        resize(self, "records", capacity)
        if self.count:
            resize(self, "values", capacity)
        else:  # clearing it would take as long as filling it
            self.values = np.empty((capacity, self.values.shape[1]))
        self.ids.resize(capacity, self.count)
        self.batch_ids.resize(capacity, self.count)
        for attachment in self.attachments.values():
            resize(attachment, "handles", capacity)


@kernel
def _extremes(slots: Ints) -> tuple[int, int]:
    """NumPy's `min` and `max` would cost a message several percent of its time."""
    least = most = slots[0]
    for slot in slots:
        least, most = min(least, slot), max(most, slot)
    return least, most


@kernel
def _fill(records: Records, slots: Ints, seq: int, batch: int, time: float) -> None:
    """`slots` are consecutive. Copying the first record takes fewer writes than filling each does."""
    batch_records = records[slots[0] :]
    record = batch_records[0]
    record["seq"], record["batch"], record["time"] = seq, batch, time
    record["row"], record["size"], record["status"] = 0, len(slots), WAITING
    record["label"] = record["position"] = NONE
    record["predicted"] = record["majority"] = record["no_change"] = NONE
    record["scored"] = record["confidence"] = record["share_level"] = record["probability_level"] = 0
    record["is_copy"] = record["is_superseded"] = False
    for row in range(1, len(slots)):
        batch_records[row] = record
        batch_records[row]["seq"], batch_records[row]["row"] = seq + row, row


@kernel
def _complete(
    records: Records,
    counts: Ints,
    slots: Ints,
    row_bytes: int,
    batch_ids: Index,
    ids: Index,
    batch_json: bytes,
    id_json: bytes,
) -> None:
    """Each row is charged its own id, and its share of its batch's id, which may be in an earlier slot."""
    append_json(batch_ids, slots[0], slots[-1] + 1, batch_json)
    append_json(ids, slots[0], slots[-1] + 1, id_json)
    batch_id_starts, id_starts = batch_ids[1], ids[1]
    first = first_slot(records, slots[0] + 1, records[slots[0]]["batch"])
    share = -((batch_id_starts[first] - batch_id_starts[first + 1]) // records[slots[0]]["size"])
    for slot in range(max(slots[0], 0), slots[-1] + 1):
        batch_id = batch_id_starts[slot + 1] - batch_id_starts[slot]
        if batch_id:
            share = -(-batch_id // records[slot]["size"])
        size = id_starts[slot + 1] - id_starts[slot] + share
        records[slot]["bytes"] = row_bytes + size + size // _SPARE
    tally(counts, records, slots, 1)


@kernel
def _answer(
    records: Records,
    counts: Ints,
    slots: Ints,
    classes: Ints,
    confidence: Floats,
    majority: int,
    no_change: int,
) -> None:
    answered = 0
    for place in range(len(slots)):
        record = records[np.uint64(slots[place])]
        if record["status"] == WAITING and not record["is_copy"]:
            answered += int(classes[place] != NONE) - int(record["predicted"] != NONE)
        record["predicted"], record["confidence"] = classes[place], np.rint(confidence[place] * 1000)
        record["majority"], record["no_change"] = majority, no_change
    counts[UNPREDICTED] -= answered


@kernel
def _forget(records: Records, counts: Ints, slots: Ints) -> None:
    tally(counts, records, slots, -1)
    for slot in slots:
        records[slot]["status"] = FORGOTTEN


@kernel
def _attach(
    records: Records,
    counts: Ints,
    slots: Ints,
    handles: NDArray[np.int32],
    new: Ints,
    size: int,
    is_shared: bool,
) -> None:
    """A row that had no handle is charged for its array of `size` bytes, or for its share of that."""
    tally(counts, records, slots, -1)
    for place, slot in enumerate(slots):
        if not handles[slot]:
            charge = _HANDLE_BYTES - -size // (records[slot]["size"] if is_shared else 1)
            records[slot]["bytes"] += charge - -charge // _SPARE
        handles[slot] = new[place]
    tally(counts, records, slots, 1)


@inlined
def _copy_row(values: Floats, source: int, target: int) -> None:
    """A function of its own, so that the views count no references."""
    cells, copy = values[source], values[target]
    for column in range(len(cells)):
        copy[column] = cells[column]


@compiled
def _move_up(records: Records, values: Floats, count: int) -> tuple[Ints, Ints]:
    """Close the gaps of forgotten rows. Returns each row's former slot, and that of its batch id or NONE."""
    slots, batch_id_slots = np.empty(count, np.int32), np.empty(count, np.int32)
    kept, batch, batch_id_slot = 0, NONE, NONE
    for slot in range(count):
        if records[slot]["batch"] != batch:
            batch, batch_id_slot = records[slot]["batch"], slot
        if records[slot]["status"] != FORGOTTEN:
            if kept < slot:
                records[np.uint64(kept)] = records[slot]
                _copy_row(values, slot, kept)
            slots[kept], batch_id_slots[kept], batch_id_slot = slot, batch_id_slot, NONE
            kept += 1
    return slots[:kept], batch_id_slots[:kept]  # type: ignore[return-value]
