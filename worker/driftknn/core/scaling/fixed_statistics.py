"""Statistics that hold for the life of a stream: those of its first batch, and those of the whole of it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from driftknn.core.errors import Reason, Rejected
from driftknn.core.rows import Schema, column_names
from driftknn.core.scaling import scalers
from driftknn.core.settings import Scaler
from driftknn.core.types import Flags, Floats, State

SMALL_BATCH = 100
"""A batch with fewer rows than this takes its statistics from the latest rows received."""


@dataclass(frozen=True, eq=False)
class FirstBatch:
    """Its values are kept under any settings, since a later change of settings may need them."""

    values: Floats
    scalings: dict[Scaler, Floats]
    """Empty unless some column took its statistics from a later batch."""
    provisional: Flags
    """The columns that have had no value yet or, in one-row batches, too few values to have a range."""
    _fitted: dict[Scaler, Floats] = field(default_factory=dict, init=False)
    is_final: bool = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "is_final", not np.count_nonzero(self.provisional))

    def refitted_by(self, values: Floats) -> Flags:
        """Which rows have a value in a provisional column."""
        return np.asarray(~np.isnan(values[:, self.provisional]).all(axis=1))

    def scaling_of(self, scaler: Scaler) -> Floats:
        known = self.scalings or self._fitted
        if scaler not in known:
            known[scaler] = scalers.fit(self.values, scaler)
        return known[scaler]

    def save(self) -> State:
        return {"values": self.values, "scalings": self.scalings, "provisional": self.provisional}

    @classmethod
    def restore(cls, saved: State) -> "FirstBatch":
        return cls(**saved)


def first_batch_after(
    first: FirstBatch | None, values: Floats, get_sample: Callable[[], Floats], has_gaps: bool = True
) -> FirstBatch:
    """`first` once a batch of `values` has arrived, whose statistics are those of `get_sample()`.

    A column takes its statistics from the first batch in which it has a value. One row has no range, so
    one-row batches go on refitting a column until it has had SMALL_BATCH values.
    """
    if first is None and not has_gaps and len(values) > 1:
        return FirstBatch(get_sample(), {}, np.zeros(values.shape[1], np.bool_))
    if first is not None and (first.is_final or np.isnan(values[:, first.provisional]).all()):
        return first
    sample = get_sample()
    provisional = np.count_nonzero(sample == sample, axis=0) < (SMALL_BATCH if len(values) == 1 else 1)
    if first is None or first.provisional.all():
        return FirstBatch(sample, {}, provisional)
    scalings = {
        scaler: np.where(first.provisional, scalers.fit(sample, scaler), first.scaling_of(scaler))
        for scaler in scalers.SCALERS
    }
    return FirstBatch(first.values, scalings, first.provisional & provisional)


@dataclass(frozen=True, eq=False)
class FullStatistics:
    """A scaling of the whole stream, supplied in advance."""

    scaler: Scaler
    scaling: Floats
    columns: tuple[str, ...] | None
    _reordered: dict[tuple[str, ...] | None, Floats] = field(default_factory=dict, init=False)
    """Kept, since the window scales its rows anew whenever it is given another object."""

    def scaling_for(self, schema: Schema) -> Floats:
        """The scaling in the schema's column order. Raises `Rejected` if it is for other columns."""
        if schema.columns not in self._reordered or len(schema.kinds) != self.scaling.shape[1]:
            if difference := schema.difference(self.columns, self.scaling.shape[1]):
                raise Rejected(
                    Reason.COLUMNS,
                    f"the statistics for `full` are not those of the stream's columns: {difference}; "
                    "supply statistics for the same columns, or choose another normalization",
                )
            order = schema.order_of(self.columns)
            self._reordered[schema.columns] = self.scaling if order is None else self.scaling.take(order, 1)
        return self._reordered[schema.columns]

    def save(self) -> State:
        return {"scaler": self.scaler, "scaling": self.scaling, "columns": self.columns}

    @classmethod
    def restore(cls, saved: State) -> "FullStatistics":
        return cls(saved["scaler"], saved["scaling"], column_names(saved["columns"]))
