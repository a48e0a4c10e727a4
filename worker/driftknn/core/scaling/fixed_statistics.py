"""Statistics that hold for the life of a stream: those of its first batch, and those of the whole of it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from driftknn.core.memory.batch import SMALL_BATCH, Batch
from driftknn.core.memory.history import History
from driftknn.core.scaling import scalers
from driftknn.core.settings import Scaler
from driftknn.core.types import Flags, Floats


@dataclass(frozen=True, eq=False)
class First:
    """The first batch, which is kept since the settings may change."""

    values: Floats
    scalings: dict[Scaler, Floats]
    """Empty while they all follow from `values`."""
    provisional: Flags
    """Columns with no statistics yet, or with too few single rows behind them to have a range."""
    _fitted: dict[Scaler, Floats] = field(default_factory=dict, init=False)

    @cached_property
    def final(self) -> bool:
        return not self.provisional.any()

    def scaling_of(self, scaler: Scaler) -> Floats:
        known = self.scalings or self._fitted
        if scaler not in known:
            known[scaler] = scalers.fit(self.values, scaler)
        return known[scaler]


def first_after(first: First | None, history: History, batch: Batch) -> First:
    """`first` as it stands once `batch` has arrived.

    A column takes its statistics from the first batch in which it has a value. One row has no range, so
    one-row batches go on refitting a column until it has had as many values as make a full batch.
    """
    if first is not None and (first.final or np.isnan(batch.values[:, first.provisional]).all()):
        return first
    sample = history.sample(batch)
    known = np.full(sample.shape[1], len(sample))
    if scalers.has_gaps(sample):
        known -= np.count_nonzero(np.isnan(sample), axis=0)
    provisional = known < (SMALL_BATCH if len(batch.values) == 1 else 1)
    if first is None or first.provisional.all():
        return First(sample, {}, provisional)
    return First(
        first.values,
        {
            scaler: np.where(first.provisional, scalers.fit(sample, scaler), first.scaling_of(scaler))
            for scaler in scalers.SCALERS
        },
        first.provisional & provisional,
    )


@dataclass(frozen=True, slots=True, eq=False)
class Full:
    """A scaling of the whole stream, supplied in advance."""

    scaler: Scaler
    scaling: Floats
    columns: tuple[str, ...] | None
