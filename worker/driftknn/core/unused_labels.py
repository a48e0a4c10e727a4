"""Says why labels found no row to be used on, so that each cause leads to its own cure."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from driftknn.core.events import NewLabels
from driftknn.core.labels import join
from driftknn.core.memory.records import DROPPED, REPLACED, TIMED_OUT
from driftknn.core.memory.table import RowTable
from driftknn.core.rows import listed
from driftknn.core.types import Ints, Name

_CAUSES = {
    TIMED_OUT: "expired, since label_timeout ended before the label came; lengthen it",
    DROPPED: "expired at a limit before the label came; raise --max-waiting-bytes and --max-memory-bytes",
    REPLACED: "replaced by another batch with the same batch id; give each batch an id of its own",
}
DROPPED_WITH_LABELS = (
    "these labels' rows expired at a limit before their timeout ended; raise --max-waiting-bytes and "
    "--max-memory-bytes"
)
RESET_WITH_LABELS = "the stream was reset before the timeout of these labels' rows ended"
_AMBIGUOUS = "waiting in more than one batch; name the batch too"
_OTHER_TYPE = "{!r} is known, but integers and strings differ; send the id in the same type as its row's"


def no_batch(table: RowTable, batch: Name, has_lost: tuple[bool, bool]) -> str:
    other = join.of_other_type(batch)
    if other is not None and join.find_batch(table, other) is not None:
        return f"batch {batch!r} is unknown: {_OTHER_TYPE.format(other)}"
    return (
        f"batch {batch!r} is unknown: if it has yet to come, send its labels after it{_gone(table, has_lost)}"
    )


def for_batch(table: RowTable, slots: Ints) -> str:
    if (slot := int(slots.max())) == join.NO_ROW:
        return "some of its rows are forgotten, so their labels can no longer be corrected"
    return _CAUSES[table.records["status"].item(slot)]


def for_ids(table: RowTable, labels: NewLabels, slots: Ints, hints: Mapping[Name, str]) -> str:
    by_cause = defaultdict[str, list[Name]](list)
    for row_id, slot in zip(labels.ids or (), slots.tolist(), strict=True):
        if slot == join.NO_ROW:
            cause = hints.get(row_id) or f"not among the rows that are remembered of batch {labels.batch!r}"
        else:
            cause = _AMBIGUOUS if slot == join.AMBIGUOUS else _CAUSES[table.records["status"].item(slot)]
        by_cause[cause].append(row_id)
    return ". ".join(f"{_name_ids(ids)}: {cause}" for cause, ids in by_cause.items())


def for_early(table: RowTable, ids: Sequence[Name], cause: str, has_lost: tuple[bool, bool]) -> str:
    hints = type_hints(table, ids)
    return f"{_name_ids(ids)}: {cause}" + (
        f". {next(iter(hints.values()))}" if hints else _gone(table, has_lost)
    )


def type_hints(table: RowTable, ids: Sequence[Name]) -> dict[Name, str]:
    """For the ids that a row has as an integer and a label as a string, or the other way round."""
    others = {row_id: other for row_id in ids if (other := join.of_other_type(row_id)) is not None}
    slots = join.by_ids(table, list(others.values()), None, table.count).tolist() if others else []
    found = {
        row_id: others[row_id] for row_id, slot in zip(others, slots, strict=True) if slot != join.NO_ROW
    }
    return dict.fromkeys(found, _OTHER_TYPE.format(next(iter(found.values())))) if found else {}


def _gone(table: RowTable, has_lost: tuple[bool, bool]) -> str:
    """Only the ways in which this stream can have lost track of a row."""
    has_timeout, has_dropped = has_lost
    if not table.has_forgotten:
        return ""
    ways = ["was labelled long ago and is forgotten, so that no correction can reach it"]
    ways += ["is more than twice label_timeout old"] * has_timeout
    ways += ["expired at a memory limit, as some rows of this stream have"] * has_dropped
    return ". If it did come, it " + ", or it ".join(ways)


def _name_ids(ids: Sequence[Name]) -> str:
    return f"the row id{'s' * (len(ids) > 1)} {listed(ids, 4)}"
