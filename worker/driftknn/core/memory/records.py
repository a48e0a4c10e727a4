"""What a stream records about each row that it remembers, and the running counts of those records."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from driftknn.core.jit import compiled, kernel
from driftknn.core.types import NONE, Ints

RECORD = np.dtype(
    [
        ("seq", "<i8"),  # counts the stream's rows in order of arrival
        ("batch", "<i8"),  # counts its batches likewise
        ("time", "<f8"),  # the stream's clock when the row came
        ("position", "<i8"),  # its place in the order of learning; NONE if not learned, or thinned out
        ("row", "<i4"),  # its place in its batch
        ("size", "<i4"),  # the rows that its batch came with
        ("label", "<i4"),  # a class code, or NONE
        ("predicted", "<i4"),  # what the model said, or NONE before it is asked
        ("majority", "<i2"),  # the low bits of what the two baselines said, which tell 65,536 classes apart
        ("no_change", "<i2"),
        ("scored", "<u4"),  # the rows scored up to and with its label, modulo 2**32
        ("bytes", "<i4"),  # the memory that it is charged
        ("confidence", "<u2"),  # in thousandths
        ("share_level", "<u2"),  # the positive class's share of the vote, as in quality/levels.py
        ("probability_level", "<u2"),  # and its published probability
        ("status", "u1"),
        ("is_copy", "?"),  # an earlier row has the same id and values, and stands for this one
        ("is_superseded", "?"),  # a later batch has taken its batch's id
    ]
)
Records: TypeAlias = NDArray[np.void]

WAITING, LABELLED, TIMED_OUT, DROPPED, REPLACED, FORGOTTEN = range(6)
"""A row's status. Under a default label, a row that has its label goes on WAITING until its timeout ends.

A row with a status up to LABELLED can take a label. A LABELLED row's label may be null.
A DROPPED row was given up at a limit. A FORGOTTEN row is as good as gone, and only takes up its slot until
the table is compacted.
"""

ROWS, BYTES, WAITING_ROWS, WAITING_BYTES, WAITING_COPIES, UNPREDICTED, WAITING_LABELLED = range(7)
"""The counts. Copies are not among WAITING_ROWS, of which the last two are parts."""


def no_counts() -> Ints:
    return np.zeros(WAITING_LABELLED + 1, np.int64)


@kernel
def tally(counts: Ints, records: Records, slots: Ints, sign: int) -> None:
    """Add these records to the counts, or with a `sign` of -1 take them out."""
    rows = size = waiting = waiting_size = copies = unpredicted = labelled = 0
    for at in range(len(slots)):
        record = records[np.uint64(slots[at])]
        if record["status"] != FORGOTTEN:
            rows, size = rows + 1, size + record["bytes"]
        if record["status"] == WAITING:
            waiting_size += record["bytes"]
            if record["is_copy"]:
                copies += 1
            else:
                waiting += 1
                unpredicted += record["predicted"] == NONE
                labelled += record["label"] != NONE
    for place, total in enumerate((rows, size, waiting, waiting_size, copies, unpredicted, labelled)):
        counts[place] += sign * total


@kernel
def first_slot(records: Records, count: int, batch: int) -> int:
    """The first slot whose batch has this number or a higher one."""
    low, high = 0, count
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if records[middle]["batch"] < batch else (low, middle)
    return low


@compiled
def batch_slots(records: Records, count: int, batch: int) -> Ints:
    """The slots of the batch's rows, but for those that are forgotten."""
    start, found = first_slot(records, count, batch), 0
    slots = np.empty(first_slot(records, count, batch + 1) - start, np.int64)
    for slot in range(start, start + len(slots)):
        slots[found] = slot
        found += records[slot]["status"] != FORGOTTEN
    return slots[:found]


@compiled
def find_rows(records: Records, count: int, batches: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """For rows that are remembered: each one's slot, and the first slot of its batch."""
    slots, firsts = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    for place, row in enumerate(rows):
        first = firsts[place] = first_slot(records, count, batches[place])
        slot = min(first + row, first_slot(records, count, batches[place] + 1) - 1)
        while records[slot]["row"] > row:
            slot -= 1
        slots[place] = slot
    return slots, firsts


@compiled
def find_seqs(records: Records, count: int, seqs: Ints) -> Ints:
    """The slot of the row with each `seq`, or NONE."""
    slots = np.searchsorted(records["seq"][:count], seqs)
    for place, slot in enumerate(slots):
        if slot == count or records[slot]["seq"] != seqs[place]:
            slots[place] = NONE
    return slots
