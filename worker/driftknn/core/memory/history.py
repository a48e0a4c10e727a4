"""The rows that a stream remembers, the window among them, and when a row is forgotten.

A row is needed while it waits for a label, is in the window or the long-term memory, or is in a batch from
`keep_from` on. A batch is forgotten once none of its rows is needed, and is cut down to those that are once
they are under half of it. Only the table is saved: the window and the long-term memory are rebuilt from it.
"""

from collections.abc import Sequence

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.memory.long_term import LongTermMemory
from driftknn.core.memory.records import (
    FORGOTTEN,
    LABELLED,
    ROWS,
    WAITING,
    WAITING_ROWS,
    Records,
    find_rows,
    first_slot,
    tally,
)
from driftknn.core.memory.table import RowTable
from driftknn.core.memory.window import BATCH, LABEL, ROW, Window
from driftknn.core.scaling import scalers, statistics
from driftknn.core.scaling.fixed_statistics import SMALL_BATCH
from driftknn.core.settings import Scaler
from driftknn.core.types import NONE, Floats, Ints, Name, State

RECENT_ROWS = 1000
"""How many of the latest rows give a small batch its statistics. They are always remembered."""
_FORGET_AT_ONCE = 32


class History:
    def __init__(self, width: int) -> None:
        self.table = RowTable(width)
        self.window = Window(np.empty((0, width)), np.empty((0, 3), np.int64), 0)
        self.long_term: LongTermMemory | None = None
        self.received = self.keep_from = 0
        """How many batches have come, and the number of the first that is remembered whatever its rows do."""
        self.has_gaps = False
        """Whether a row that is held may have a missing cell."""
        self.has_dropped = False
        """Whether any waiting row has been given up at a limit."""
        self.adopted = range(0)
        """The numbers of the batches that came with a snapshot, and were never sent to this stream."""
        self.recent_floor = 0
        """No batch before this one is among the latest rows, as it came before the snapshot."""
        self._recent_scalings: dict[Scaler, Floats] = {}
        self._to_check: set[int] = set()
        """The batches before `keep_from` of which a row is no longer needed."""
        self._spare_batch, self._spare_rows = NONE, -1
        """A batch that stays as it is until over so many more rows are unneeded. Without this, a large batch
        would be counted through again for every row of it that leaves the window."""

    def add(
        self, values: Floats, name: Name, ids: Sequence[Name] | None, time: float, has_gaps: bool
    ) -> Ints:
        """Take in the stream's next batch. Returns its slots."""
        slots = self.table.append(values, self.received, time, name, ids)
        self.received += 1
        self.has_gaps |= has_gaps
        self._recent_scalings.clear()
        return slots

    def add_each(
        self, values: Floats, names: list[Name], ids: list[Name | None], times: Floats, has_gaps: bool
    ) -> None:
        """Take in a batch for each row."""
        self.table.append_each(values, self.received, times, names, ids)
        self.received += len(values)
        self.has_gaps |= has_gaps
        self._recent_scalings.clear()

    def latest_rows(self) -> Floats:
        """A view, which holds only until the next batch."""
        return self.table.values[max(self.table.count - RECENT_ROWS, self._floor_slot()) : self.table.count]

    def latest_from(self, slots: Ints) -> Ints:
        """Where `latest_rows` began when each of these rows was the latest."""
        return np.maximum(slots + 1 - RECENT_ROWS, self._floor_slot())

    def _floor_slot(self) -> int:
        return first_slot(self.table.records, self.table.count, self.recent_floor) if self.recent_floor else 0

    def batches_since(self, batch: int) -> int:
        """How many batches the stream has been sent from the one with this number on."""
        return self.received - batch - (len(self.adopted) if batch < self.adopted.start else 0)

    def batch_before(self, batch: int) -> int:
        """The batch stands in for its predecessor if that is forgotten, which only a cold start allows."""
        return batch - 1 if len(self.table.slots_of(batch - 1)) else batch

    def scaling_of(self, batch: int, scaler: Scaler) -> Floats:
        """The statistics of the batch with this number. A small batch's are fixed when first asked for."""
        table = self.table
        start = first_slot(table.records, table.count, batch)
        if (fitted := table.attachments.get(scaler)) and (handle := fitted.handles.item(start)):
            scaling: Floats = fitted.pool[handle - 1]
            return scaling
        stop = first_slot(table.records, table.count, batch + 1)
        if stop - start == table.records["size"].item(start) >= SMALL_BATCH:
            scaling = scalers.fit(table.values[start:stop], scaler)
        else:  # after a change of settings every small batch in the window asks at once, so one fit is shared
            if scaler not in self._recent_scalings:
                self._recent_scalings[scaler] = scalers.fit(self.latest_rows(), scaler)
            scaling = self._recent_scalings[scaler]
        table.attach(scaler, np.arange(start, stop), scaling[None], np.zeros(stop - start, np.int64))
        return scaling

    def learn(self, slots: Ints, codes: Ints, room: int, capacity: int, scored: int) -> None:
        """Give rows their class codes, and add the first `room` whose codes are known to the window.

        `scored` is how many rows the stream has scored, these included.
        """
        table, window = self.table, self.window
        learned, records = _label(table.records, table.counts, slots, codes, window.end, room, scored % 2**32)
        table.mark_unsaved(slots, only_labels=True)
        if len(learned) < len(slots) or len(learned) > capacity:
            self.check_later(slots)
        self._note_leaving(len(window) + len(learned) - capacity)
        window.push(values := table.values.take(learned, axis=0), records, capacity)
        if self.long_term and len(left := self.long_term.add(values, records, window.end, window.start)):
            slots = self.slots_of_records(left)[0]
            table.update(slots, position=NONE)
            self.check_later(slots)

    @property
    def labelled_rows(self) -> int:
        """How many rows the model has to go on."""
        return self.long_term.count if self.long_term else len(self.window)

    def neighbour_records(self, neighbours: Ints) -> Ints:
        return self.long_term.records(neighbours) if self.long_term else self.window.records[neighbours]

    def slots_of_records(self, records: Ints) -> tuple[Ints, Ints]:
        """The slots of the rows with these window records, and the first slots of their batches."""
        batches, rows = records[:, BATCH].copy(), records[:, ROW].copy()
        return find_rows(self.table.records, self.table.count, batches, rows)

    def relabel(self, slots: Ints, codes: Ints) -> None:
        self.table.update(slots, label=codes)
        positions = self.table.records["position"][slots]
        self.window.relabel(positions, codes)
        if self.long_term:
            self.long_term.relabel(positions, codes)

    def resize(self, capacity: int, has_long_term: bool) -> None:
        """Give the window this capacity. A long-term memory that is new starts with the window's rows."""
        window, memory = self.window, self.long_term
        self._note_leaving(len(window) - capacity)
        window.resize(capacity)
        if has_long_term and not memory:
            self.long_term = LongTermMemory(window.values.shape[1], capacity, window.start)
            self.long_term.add(window.values, window.records, window.end, window.start)
        elif memory and not has_long_term:
            self.long_term = None
            if memory.count:
                self._check_batches(memory.records(np.arange(memory.count))[:, BATCH])

    @property
    def learned_from(self) -> int:
        """The rows with this position or a later one are in the window or the long-term memory."""
        return self.long_term.start if self.long_term else self.window.start

    def check_later(self, slots: Ints) -> None:
        """Note that these rows may no longer be needed."""
        self._check_batches(self.table.records["batch"][slots])

    def recent_from(self) -> int:
        """The first batch that the statistics of the next one, or of the latest while rows wait, may need."""
        records, count = self.table.records, self.table.count
        if count < RECENT_ROWS:
            return 0
        batch: int = records["batch"].item(count - RECENT_ROWS)
        if batch < self.received - 1 or not self.table.counts.item(WAITING_ROWS):
            return batch
        return batch - 1  # the policy `previous` needs the batch before the latest

    def forget_unneeded(self, keep_from: int, urgent: bool = False) -> None:
        """Also keep the batches from `keep_from` on, as far as they are still held. Slots may change."""
        table, before = self.table, self.keep_from
        if (keep_from := min(self.recent_from(), keep_from)) > before:
            # Tiny batches are forgotten some at a time, which saves each a tenth of its time.
            rows = (keep_from - before) * table.records["size"].item(table.count - 1)
            self.keep_from = keep_from if urgent or rows >= _FORGET_AT_ONCE else before
        if self._spare_rows >= 0:
            self._to_check.discard(self._spare_batch)
        if self.keep_from == before and not self._to_check:
            return
        batches = np.array([*self._to_check, before], np.int64)
        self._to_check.clear()
        slots, cut_down, spare = _unneeded(
            table.records, table.count, batches, self.keep_from, self.learned_from
        )
        if spare[1] > self._spare_rows:
            self._spare_batch, self._spare_rows = spare
        for batch in cut_down.tolist():  # its statistics could not be fitted from the rows that stay
            for scaler in scalers.SCALERS:
                self.scaling_of(batch, scaler)
        if len(slots):
            table.forget(slots)

    def forget_by_turns(self, keep_froms: list[int]) -> None:
        """As `forget_unneeded` for each of these in turn, while the latest batch has one row."""
        reached = self.keep_from
        for keep_from in keep_froms:
            if keep_from - reached >= _FORGET_AT_ONCE:
                reached = keep_from
        self.forget_unneeded(reached)

    def save(self) -> State:
        return {
            "rows": self.table.counts.item(ROWS),
            "rows_received": self.table.next_seq,
            "batches_received": self.received,
            "keep_from": self.keep_from,
            "has_dropped": self.has_dropped,
            "adopted": [self.adopted.start, self.adopted.stop],
            "recent_floor": self.recent_floor,
            "window": [self.window.start, self.window.end],
            "long_term": self.long_term and self.long_term.save(),
        }

    def restore(self, saved: State) -> None:
        """Call this once the table has its pages. Raises ValueError if any is missing."""
        table, (start, end) = self.table, saved["window"]
        table.next_seq, self.received = saved["rows_received"], saved["batches_received"]
        self.keep_from, self.has_dropped = saved["keep_from"], saved["has_dropped"]
        self.adopted, self.recent_floor = range(*saved.get("adopted", [0])), saved.get("recent_floor", 0)
        self.has_gaps = statistics.has_gaps(table.values[: table.count])
        values, records, _ = self._learned_rows(start)
        if table.count != saved["rows"] or len(values) != end - start:
            raise ValueError("some of its rows are missing")
        self.window, self.long_term = Window(values, records, end), None
        if memory := saved["long_term"]:
            self.long_term = LongTermMemory(values.shape[1], memory["window"], memory["start"])
            self.long_term.restore(memory, *self._learned_rows(memory["start"]))

    def _learned_rows(self, start: int) -> tuple[Floats, Ints, Ints]:
        """The values, window records and positions of the rows that were learned from this position on."""
        table = self.table
        slots = np.flatnonzero(table.records["position"][: table.count] >= start)
        held = table.records[slots := slots[table.records["position"][slots].argsort()]]
        records = np.column_stack([held["batch"], held["row"], held["label"]]).astype(np.int64)
        return table.values[slots], records, held["position"]

    def _note_leaving(self, rows: int) -> None:
        """The window's oldest rows are about to leave it."""
        if rows > 0 and len(self.window) and not self.long_term:
            self._check_batches(self.window.records[:rows, BATCH])

    def _check_batches(self, batches: Ints) -> None:
        """`batches` has an entry for each row that may no longer be needed."""
        self._spare_rows -= len(batches)
        if len(batches) > 1:
            self._to_check.update(_runs_below(np.ascontiguousarray(batches), self.keep_from).tolist())
        elif batches.item() < self.keep_from:
            self._to_check.add(batches.item())


@compiled
def _runs_below(batches: Ints, limit: int) -> Ints:
    """The numbers below `limit`, with each run of equal ones given once."""
    found, count = np.empty(len(batches), np.int64), 0
    for batch in batches:
        if batch < limit and (not count or batch != found[count - 1]):
            found[count], count = batch, count + 1
    return found[:count]


@compiled
def _label(
    records: Records, counts: Ints, slots: Ints, codes: Ints, end: int, room: int, scored: int
) -> tuple[Ints, Ints]:
    """Returns the slots and the window records of the rows that get a position, from `end` on."""
    learned, lines, count = np.empty(len(slots), np.int64), np.empty((len(slots), 3), np.int64), 0
    tally(counts, records, slots, -1)
    for place in range(len(slots)):
        record, code, line = records[np.uint64(slots[place])], codes[place], np.uint64(count)
        record["status"], record["label"], record["scored"] = LABELLED, code, scored
        if code != NONE and count < room:
            record["position"], learned[line] = end + count, slots[place]
            lines[line, BATCH], lines[line, ROW], lines[line, LABEL] = record["batch"], record["row"], code
            count += 1
    tally(counts, records, slots, 1)
    return learned[:count], lines[:count]


@compiled
def _unneeded(
    records: Records, count: int, batches: Ints, keep_from: int, learned_from: int
) -> tuple[Ints, Ints, tuple[int, int]]:
    """The slots to forget among `batches`, whose last stands for all the batches from it up to `keep_from`.

    Also returns the large batches that were whole, and lose some of their rows. Last come the batch that is
    furthest from being cut down, and how many more of its rows may be unneeded before it is.
    """
    slots, cut_down, spare_batch, spare_rows = [0][:0], [0][:0], NONE, -1
    for place, batch in enumerate(batches):
        start = first_slot(records, count, batch)
        stop = first_slot(records, count, keep_from if place == len(batches) - 1 else batch + 1)
        while start < stop:
            slot, held, before = start, 0, len(slots)
            while slot < stop and records[slot]["batch"] == records[start]["batch"]:
                record = records[slot]
                if record["status"] != FORGOTTEN:
                    held += 1
                    if record["status"] != WAITING and record["position"] < learned_from:
                        slots.append(slot)
                slot += 1
            unneeded = len(slots) - before
            if 2 * unneeded <= held:
                del slots[before:]
                if held // 2 - unneeded > spare_rows:
                    spare_batch, spare_rows = records[start]["batch"], held // 2 - unneeded
            elif unneeded < held == records[start]["size"] >= SMALL_BATCH:
                cut_down.append(records[start]["batch"])
            start = slot
    return np.array(slots, np.int64), np.array(cut_down, np.int64), (spare_batch, spare_rows)
