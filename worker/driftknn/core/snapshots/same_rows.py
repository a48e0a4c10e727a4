"""Finds the rows of a snapshot that the stream which takes it has labelled too."""

from typing import NamedTuple

import numpy as np

from driftknn.core.labels import join
from driftknn.core.learner import Learner
from driftknn.core.memory.column_change import ColumnChange
from driftknn.core.memory.records import LABELLED, WAITING
from driftknn.core.memory.table import RowTable
from driftknn.core.types import NONE, Flags, Ints


class SameRows(NamedTuple):
    own_slots: Ints
    """For each of the snapshot's rows: the stream's row with the same name and values, or NONE."""
    has_own_batch: Flags
    """For each: whether that holds for its whole batch, under the same batch id."""
    own_batches: Ints
    """The stream's numbers for those batches."""


def find_same_rows(own: Learner, table: RowTable, slots: Ints, columns: ColumnChange) -> SameRows:
    """A row is named by its id, or else by its batch's id and its place there."""
    found, none = np.full(len(slots), NONE), np.zeros(len(slots), np.bool_)
    if not own.table.count:
        return SameRows(found, none, found[:0])
    records, own_records = table.records[slots], own.table.records[: own.table.count]
    numbers, places = np.unique(records["batch"], return_inverse=True)
    batch_ids = table.batch_ids.at(table.records["batch"][: table.count].searchsorted(numbers))
    firsts = own.table.batch_ids.find(batch_ids)[places]
    # `seq` counts the rows as they came, so it has no gap within a batch, even where rows are forgotten.
    seqs = own_records["seq"][firsts] - own_records["row"][firsts] + records["row"]
    by_place = np.minimum(own_records["seq"].searchsorted(seqs), len(own_records) - 1)
    there = own_records[by_place]
    in_place = (firsts != NONE) & (there["batch"] == own_records["batch"][firsts]) & ~there["is_superseded"]
    found[in_place] = by_place[in_place]
    ids = table.ids.at(slots)
    if named := [place for place, each in enumerate(ids) if each is not None]:
        by_id = join.by_ids(own.table, [ids[place] for place in named], None, own.waiting.first())
        found[named] = np.maximum(by_id, NONE)

    known = own_records[found]
    is_same = (found != NONE) & (known["status"] == LABELLED) & (known["label"] != NONE) & ~known["is_copy"]
    is_same &= (records["status"] == LABELLED) & (records["label"] != NONE) & ~records["is_copy"]
    is_same[is_same] = columns.are_same(own.table.values[found[is_same]], table.values[slots[is_same]])
    found[~is_same] = NONE

    waiting_batches = own_records["batch"][own_records["status"] == WAITING]
    is_whole = is_same & in_place & (found == by_place) & ~np.isin(there["batch"], waiting_batches)
    is_whole &= np.bincount(places, ~is_whole)[places] == 0
    return SameRows(found, is_whole, np.unique(there["batch"][is_whole]))
