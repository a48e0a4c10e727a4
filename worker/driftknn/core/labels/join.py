"""Finds the rows that a message labels, or that it repeats."""

from collections.abc import Sequence

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.labels.early import EarlyLabels
from driftknn.core.memory.names import Index, earlier_like, latest_like
from driftknn.core.memory.records import FORGOTTEN, LABELLED, WAITING, Records, batch_slots
from driftknn.core.memory.table import RowTable
from driftknn.core.types import NONE, Flags, Floats, Ints, Name

NO_ROW, AMBIGUOUS = NONE, -2
"""These stand in place of a slot."""
_NAMESAKES = 8
"""A row is compared with at most so many that had its id, or ids that every batch reuses would be slow."""


def find_batch(table: RowTable, name: Name) -> Ints | None:
    """The rows that are remembered of the latest batch with this id."""
    slots = _latest_batch(table.records, table.count, table.batch_ids.index, table.batch_ids.find([name]))
    return slots if len(slots) else None


def by_ids(table: RowTable, ids: Sequence[Name], within: Ints | None, first_waiting: int) -> Ints:
    """The slot for each id: that of the row which waits, or else of the latest that has stopped.

    `within` holds the slots of the batch that the message names, if it does.
    """
    start, stop = (0, table.count) if within is None else (within.item(0), within.item(-1) + 1)
    slots = table.ids.find(ids)
    _choose(table.records, table.ids.index, slots, start, stop, first_waiting, within is not None)
    return slots if within is None else for_copies(table, slots)


def for_source(table: RowTable, ids: Sequence[Name], slots: Ints, first_waiting: int) -> tuple[Ints, Ints]:
    """Widen the `slots` that `by_ids` found for a source's labels. Returns places in `ids`, and their slots.

    A user's two topics need not agree on whether an id is a number. And a source's labels cannot name a
    batch, so one is for every waiting row that has its id.
    """
    ids, slots = list(ids), slots.copy()
    unmatched = np.flatnonzero(slots == NO_ROW).tolist()
    if others := {place: other for place in unmatched if (other := of_other_type(ids[place])) is not None}:
        slots[list(others)] = by_ids(table, list(others.values()), None, first_waiting)
    if not (slots == AMBIGUOUS).any():
        return np.arange(len(slots)), slots
    pairs = []
    for place, slot in enumerate(slots.tolist()):
        found = [slot]
        if slot == AMBIGUOUS:
            records = table.records[named := table.ids.slots_named(others.get(place, ids[place]))]
            found = named[(records["status"] == WAITING) & ~records["is_copy"]].tolist()
        pairs += [(place, each) for each in found]
    places, slots = np.array(pairs).T.copy()
    return places, slots


def as_held(early: EarlyLabels, ids: Sequence[Name]) -> Sequence[Name]:
    """A source's ids, each in the type in which a label is held for it. None takes that of another id."""
    if set(map(type, ids)) == {str if early.text_ids else int} and early.text_ids in (0, len(early)):
        return ids
    own, held = set(ids), early.by_id
    return [
        other if other is not None and other in held and each not in held and other not in own else each
        for each, other in zip(ids, map(of_other_type, ids), strict=True)
    ]


def of_other_type(name: Name) -> Name | None:
    """The text that spells an integer, or the integer that a text spells."""
    if not isinstance(name, str):
        return str(name)
    is_integer = name.isascii() and name.removeprefix("-").isdecimal() and len(name) <= 20
    return int(name) if is_integer and str(int(name)) == name and abs(int(name)) < 2**63 else None


def by_place(table: RowTable, batch: Ints) -> Ints:
    """The slot for each row that the batch came with."""
    if (size := table.records["size"].item(batch.item(0))) > len(batch):
        slots = np.full(size, NO_ROW)
        slots[table.records["row"][batch]] = batch
        batch = slots
    return for_copies(table, batch)


def for_copies(table: RowTable, slots: Ints) -> Ints:
    """`slots`, with each copy's original in its place."""
    if not _any_copy(table.records, slots):
        return slots
    records = table.records[slots]  # a copy that was given up with its original stands for itself
    slots, is_copy = slots.copy(), records["is_copy"] & (records["status"] <= LABELLED) & (slots >= 0)
    slots[is_copy] = _originals(table.records, table.values, table.ids.index, slots[is_copy])[0]
    return slots


def repeats(table: RowTable, slots: Ints) -> Ints | None:
    """For each of these rows: an earlier one with the same id and values, or NO_ROW. None if all are new."""
    originals, count = _originals(table.records, table.values, table.ids.index, slots)
    return originals if count else None


def waiting_copies(table: RowTable, slots: Ints) -> Ints:
    return _waiting_copies(table.records, table.values, table.ids.index, slots)


def is_same_batch(table: RowTable, batch: Ints, values: Floats, ids: list[Name] | None) -> bool:
    """Whether the batch came with these rows, as far as it is remembered.

    One that has expired, or got only null labels, was never scored or learned. So it may come anew.
    """
    records = table.records[batch]
    if records["size"][0] != len(values) or (records["status"] > LABELLED).any():
        return False
    if not ((records["status"] == WAITING) | (records["label"] != NONE) | records["is_copy"]).any():
        return False
    rows = records["row"]
    if not np.array_equal(table.values[batch], values[rows], equal_nan=True):
        return False
    return table.ids_at(batch) == (ids and [ids[row] for row in rows.tolist()])


def usable(table: RowTable, slots: Ints) -> Flags:
    """Which of these stand for a row that can take a label."""
    is_usable = slots >= 0
    is_usable[is_usable] = table.records["status"][slots[is_usable]] <= LABELLED
    return is_usable


def all_unlabelled(table: RowTable, slots: Ints) -> bool:
    """Whether each stands for a row that waits for its first label, which is the usual case."""
    return _all_unlabelled(table.records, slots)


@compiled
def _all_unlabelled(records: Records, slots: Ints) -> bool:
    others = 0
    for slot in slots:
        others += slot < 0 or records[slot]["status"] != WAITING or records[slot]["label"] != NONE
    return others == 0


@compiled
def _any_copy(records: Records, slots: Ints) -> bool:
    copies = 0
    for slot in slots:
        copies += slot >= 0 and records[slot]["is_copy"]
    return copies > 0


@compiled
def _latest_batch(records: Records, count: int, batch_ids: Index, found: Ints) -> Ints:
    """A snapshot's batches count as superseded, and must not hide the stream's own from before it."""
    slot = found[0]
    while slot != NONE and records[slot]["is_superseded"]:
        slot = earlier_like(batch_ids, slot)
    if slot == NONE:
        return found[:0]
    slots = batch_slots(records, count, records[slot]["batch"])
    return slots[:0] if len(slots) and records[slots[0]]["is_superseded"] else slots


@compiled
def _choose(
    records: Records, ids: Index, slots: Ints, start: int, stop: int, first_waiting: int, with_copies: bool
) -> None:
    """Replace the latest slot with each id by the one that a label is for."""
    for place in range(len(slots)):
        slot, waiting, stopped = slots[place], NO_ROW, NO_ROW
        while slot >= start and (slot >= first_waiting or waiting == stopped == NO_ROW):
            record = records[slot]
            if slot < stop and record["status"] != FORGOTTEN and (with_copies or not record["is_copy"]):
                if record["status"] == WAITING:
                    waiting = slot if waiting == NO_ROW else AMBIGUOUS
                    if waiting == AMBIGUOUS:
                        break
                elif stopped == NO_ROW:
                    stopped = slot
            slot = earlier_like(ids, slot)
        slots[place] = stopped if waiting == NO_ROW else waiting


@compiled
def _same_values(one: Floats, other: Floats) -> bool:
    for column in range(len(one)):
        if one[column] != other[column] and (one[column] == one[column] or other[column] == other[column]):
            return False
    return True


@compiled
def _originals(records: Records, values: Floats, ids: Index, slots: Ints) -> tuple[Ints, int]:
    found, count = np.full(len(slots), NO_ROW), 0
    for place, copy in enumerate(slots):
        slot, compared = earlier_like(ids, copy), 0
        while slot != NONE and compared < _NAMESAKES:
            if records[slot]["status"] <= LABELLED and not records[slot]["is_copy"]:
                compared += 1
                if _same_values(values[slot], values[copy]):
                    found[place], count = slot, count + 1
                    break
            slot = earlier_like(ids, slot)
    return found, count


@compiled
def _waiting_copies(records: Records, values: Floats, ids: Index, slots: Ints) -> Ints:
    copies = [0][:0]
    for original in slots:
        slot = NONE if records[original]["is_copy"] else latest_like(ids, original)
        while slot > original:
            record = records[slot]
            if (
                record["is_copy"]
                and record["status"] == WAITING
                and _same_values(values[slot], values[original])
            ):
                copies.append(slot)
            slot = earlier_like(ids, slot)
    return np.array(copies, np.int64)
