"""A page is a run of a table's rows in the form in which it is saved.

Its labels are also saved on their own when they change, so that the values need not be written again.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cache

import numpy as np

from driftknn.core.memory.label_times import LABEL_TIME, NEVER, label_times_of, set_label_times
from driftknn.core.memory.records import FORGOTTEN, RECORD, Records, find_seqs
from driftknn.core.memory.table import LABEL_FIELDS, RowTable
from driftknn.core.types import NONE, Ints, State

_SAVED = np.dtype([(name, RECORD[name]) for name in RECORD.names or () if name != "bytes"])
_LABELS = np.dtype([(name, RECORD[name]) for name in RECORD.names or () if name in LABEL_FIELDS])
KINDS_OF_TRIALS = TRIALS, MEMBER_VOTES = "trials", "member_votes"
"""The attachments of a page that are a row's own. The others are a batch's statistics, by their scaler."""


def remembered(table: RowTable, start: int, stop: int) -> Ints:
    """The slots of the rows whose `seq` is in this range."""
    first, last = table.slot_at("seq", start), table.slot_at("seq", stop)
    return first + np.flatnonzero(table.records["status"][first:last] != FORGOTTEN)


def save_page(table: RowTable, slots: Ints) -> State:
    records = _saved(table, slots, _SAVED)
    batches = records["batch"]
    is_first = np.append(True, batches[1:] != batches[:-1])
    # The first batch may have begun on an earlier page. Each of the others begins where the one before ends.
    offset = table.slot_at("batch", batches[0])
    starts = offset + np.searchsorted(table.records["batch"][offset : slots[-1] + 1], batches[is_first])
    values = table.values.take(slots, axis=0)
    page: State = {"records": records, "values": values, "batch_ids": table.batch_ids.at(starts)}
    if table.ids.sizes(slots[0], slots[-1] + 1).any():
        page["ids"] = table.ids.json_at(slots)
    for name, attachment in table.attachments.items():
        if name != LABEL_TIME and len(rows := np.flatnonzero(handles := attachment.handles[slots])):
            used, places = np.unique(handles[rows], return_inverse=True)
            saved = {"rows": rows, "places": places, "arrays": attachment.pool[used - 1]}
            page.setdefault("attachments", {})[name] = saved
    return page


def save_labels(table: RowTable, slots: Ints) -> State:
    """`slots` are all that is remembered of a page. A row that is left out is forgotten."""
    return {"records": _saved(table, slots, _LABELS)}


def save_changes(table: RowTable, seqs: Ints) -> State:
    """The labels of rows on any pages, which may be forgotten."""
    slots = find_seqs(table.records, table.count, seqs)
    records = _saved(table, np.maximum(slots, 0), _LABELS)
    records["seq"], records["status"][slots == NONE] = seqs, FORGOTTEN
    return {"records": records}


def latest_changes(saved: Sequence[State]) -> Records:
    """Each row's last record among these results of `save_changes`, in order of `seq`."""
    parts = [np.zeros(0, _LABELS), *(each["records"] for each in saved)]
    records = np.concatenate([_with_times(each, _LABELS) for each in parts])[::-1]
    return records[np.unique(records["seq"], return_index=True)[1]]


def with_changes(page: State, labels: State | None, changes: Records) -> State | None:
    """A page's labels after `changes`, which are from `latest_changes`."""
    seqs = (labels or page)["records"]["seq"]
    changes = changes[bisect_left(changes["seq"], seqs[0]) : bisect_right(changes["seq"], seqs[-1])]
    if not len(changes):
        return labels
    records = _with_times((labels or page)["records"], _LABELS)
    places = np.searchsorted(seqs, changes["seq"])
    is_held = seqs[places] == changes["seq"]
    records[places[is_held]] = changes[is_held]
    return {"records": records[records["status"] != FORGOTTEN]}


def restore_page(table: RowTable, page: State, labels: State | None) -> None:
    """Append a page's rows to the table."""
    saved = page["records"]
    kept = (
        np.arange(len(saved)) if labels is None else np.searchsorted(saved["seq"], labels["records"]["seq"])
    )
    if not len(kept):
        return
    records, times = np.zeros(len(kept), RECORD), np.full(len(kept), NEVER)
    for source in (saved[kept], labels["records"]) if labels else (saved,):
        for name in source.dtype.names:
            (times if name == LABEL_TIME else records[name])[:] = source[name]
    batches = records["batch"]
    before = table.records["batch"][table.count - 1] if table.count else -1
    is_first = batches != np.append(before, batches[:-1])
    batch_ids = np.full(len(kept), None)
    places = np.searchsorted(np.unique(saved["batch"]), batches[is_first])
    batch_ids[is_first] = np.array(page["batch_ids"], object)[places]
    ids = np.array(page["ids"], object)[kept].tolist() if "ids" in page else ()
    slots = table.append_saved(records, page["values"][kept], batch_ids.tolist(), ids)
    if (has_time := times > NEVER).any():
        set_label_times(table, slots[has_time], times[has_time])
    slot_of = np.full(len(saved), -1)
    slot_of[kept] = slots
    for name, each in page.get("attachments", {}).items():
        if (is_kept := slot_of[each["rows"]] >= 0).any():
            holders, places = slot_of[each["rows"]][is_kept], each["places"][is_kept]
            if name in KINDS_OF_TRIALS:
                table.attach(name, holders, each["arrays"][places])
            else:
                table.attach(name, holders, each["arrays"], places)


def _saved(table: RowTable, slots: Ints, dtype: np.dtype[np.void]) -> Records:
    """The records get a field for the time of a label only if one of these rows has such a time."""
    if LABEL_TIME not in table.attachments or not ((times := label_times_of(table, slots)) > NEVER).any():
        return _fields(table.records, slots, dtype)
    records = _fields(table.records, slots, _and_time(dtype))
    records[LABEL_TIME] = times
    return records


@cache
def _and_time(dtype: np.dtype[np.void]) -> np.dtype[np.void]:
    return np.dtype([*dtype.descr, (LABEL_TIME, "<f8")])


def _with_times(records: Records, dtype: np.dtype[np.void]) -> Records:
    """A copy that has the fields of `dtype` and LABEL_TIME, whether or not `records` has that."""
    copy = np.empty(len(records), _and_time(dtype))
    for name in copy.dtype.names or ():
        copy[name] = records[name] if name in (records.dtype.names or ()) else NEVER
    return copy


def _fields(records: Records, slots: Ints, dtype: np.dtype[np.void]) -> Records:
    """These records with only the fields of `dtype`. Picking their bytes is many times faster than a cast."""
    chosen = records.take(slots).view(np.uint8).reshape(len(slots), -1)
    return chosen.take(_bytes_of(dtype), axis=1).view(dtype).ravel()


@cache
def _bytes_of(dtype: np.dtype[np.void]) -> Ints:
    """A record has no LABEL_TIME, so its `time` holds that field's place."""
    names = ("time" if name == LABEL_TIME else name for name in dtype.names or ())
    fields = (RECORD.fields[name] for name in names)  # type: ignore[index]
    return np.concatenate([offset + np.arange(kind.itemsize) for kind, offset, *_ in fields])
