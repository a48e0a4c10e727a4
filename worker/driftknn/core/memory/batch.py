"""A received batch, from its arrival until nothing needs it any more."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from driftknn.core.scaling.fixed_statistics import SMALL_BATCH
from driftknn.core.settings import Scaler
from driftknn.core.types import NONE, Bytes, Flags, Floats, Ints, Name, State

BATCH, ROW, LABEL, POSITION = range(4)
"""The columns of a table of label records, which has one int64 record for each row that stopped waiting.

A record gives the batch's number, the row in the batch, the class code, and the row's position in the order
of learning. The last two are NONE for a row that expired, had a null label or met a frozen window.
"""

# What Python holds beside the values, rounded up, so that limits in bytes also bound tiny batches.
BYTES_PER_BATCH, _BYTES_PER_ID = 1280, 64
_WAITING_BATCH, _WAITING_ROW, _WAITING_ID = 768, 48, 336


@dataclass(slots=True)
class PendingPrediction:
    """What the model and the two baselines said of a batch, as class codes, kept until it is scored."""

    classes: Ints
    majority: int
    no_change: int
    trials: Bytes | None
    """What the predictor wants back with the labels, if anything."""


@dataclass(slots=True, eq=False)
class Batch:
    number: int
    """Counts the stream's batches in order of arrival."""
    id: Name
    ids: list[Name] | None
    values: Floats
    time: float
    """When it was sent, in seconds."""
    pending: PendingPrediction | None = None
    scalings: dict[Scaler, Floats] = field(default_factory=dict)
    kept: Ints | None = None
    """Once the batch is trimmed, the rows that `values` and `ids` still hold, in rising order."""
    records: list[Ints] = field(default_factory=list)
    """A table of label records for each message that labelled some of its rows."""
    revision: int = 0
    """Rises when the batch must be saved again in full. New records can be saved on their own."""
    waiting: int = field(init=False)
    is_waiting: Flags | None = field(init=False, default=None)
    """By row, for as long as some rows wait and some do not."""
    last_position: int = field(init=False, default=NONE)
    overhead: int = field(init=False)
    """About how many bytes the batch's objects and its ids take."""
    waiting_bytes: int = field(init=False)
    """About how many bytes it takes in all while any of its rows waits."""

    def __post_init__(self) -> None:
        self.waiting, self.overhead = len(self.values), _overhead(self.ids)
        row = _WAITING_ROW if self.ids is None else _WAITING_ROW + _WAITING_ID
        self.waiting_bytes = self.overhead + _WAITING_BATCH + self.values.nbytes + row * self.waiting

    @property
    def self_contained(self) -> bool:
        """Whether its statistics follow from `values` alone."""
        return self.kept is None and len(self.values) >= SMALL_BATCH

    def waiting_rows(self) -> Ints:
        return np.arange(self.waiting) if self.is_waiting is None else np.flatnonzero(self.is_waiting)

    def waiting_ids(self) -> list[Name] | None:
        if self.ids is None or self.is_waiting is None:
            return self.ids
        return [self.ids[row] for row in self.waiting_rows().tolist()]

    def values_of(self, rows: Ints) -> Floats:
        """`rows` are numbered as they were sent, whether or not the batch has been trimmed."""
        return self.values[rows if self.kept is None else np.searchsorted(self.kept, rows)]

    def id_of(self, row: int) -> Name | None:
        if self.ids is None:
            return None
        return self.ids[row if self.kept is None else int(np.searchsorted(self.kept, row))]

    def add_records(self, records: Ints) -> None:
        """Note that the records' rows have stopped waiting."""
        self.records.append(records)
        self.waiting -= len(records)
        if self.waiting:
            if self.is_waiting is None:
                self.is_waiting = np.ones(len(self.values), np.bool_)
            self.is_waiting[records[:, ROW]] = False
        else:
            self.is_waiting = self.pending = None
        # NumPy's `max` would cost a one-row message several percent of its time.
        last = records.item(POSITION) if len(records) == 1 else int(records[:, POSITION].max())
        if last > self.last_position:
            self.last_position = last

    def trim(self, records: Ints) -> None:
        """Forget every row but those of `records`."""
        self.kept = np.sort(records[:, ROW])
        self.values = self.values[self.kept]
        self.ids = None if self.ids is None else [self.ids[row] for row in self.kept.tolist()]
        self.records, self.overhead = [records], _overhead(self.ids)

    def save(self) -> State:
        """The batch with its records so far. What it lacks is left out, since tiny batches are many."""
        saved = {"id": self.id, "time": self.time, "values": self.values, **self.save_records(0)}
        if self.ids is not None:
            saved["ids"] = self.ids
        if self.kept is not None:
            saved["kept"] = self.kept
        if self.scalings and not self.self_contained:
            saved["scalings"] = self.scalings
        if self.pending:
            saved["pending"] = {name: getattr(self.pending, name) for name in PendingPrediction.__slots__}
        return saved

    def save_records(self, start: int) -> State:
        """The tables of records from the one numbered `start`."""
        if not (tables := self.records[start:]):
            return {}
        records = tables[0] if len(tables) == 1 else np.concatenate(tables)
        return {"rows": records[:, ROW], "labels": records[:, LABEL], "positions": records[:, POSITION]}

    @classmethod
    def restore(cls, number: int, saved: State, later_records: Sequence[State]) -> "Batch":
        pending = PendingPrediction(**saved["pending"]) if "pending" in saved else None
        batch = cls(number, saved["id"], saved.get("ids"), saved["values"], saved["time"], pending)
        batch.scalings, batch.kept = saved.get("scalings", {}), saved.get("kept")
        for each in (saved, *later_records) if "rows" in saved else later_records:
            numbers = np.full(len(each["rows"]), number)
            batch.add_records(np.column_stack([numbers, each["rows"], each["labels"], each["positions"]]))
        return batch


def _overhead(ids: list[Name] | None) -> int:
    if ids is None:
        return BYTES_PER_BATCH
    return BYTES_PER_BATCH + _BYTES_PER_ID * len(ids) + sum(map(len, map(str, ids)))
