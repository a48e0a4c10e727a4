"""The statistics of many one-row batches at once: what `History.scaling_of` gives for each as it arrives."""

from collections.abc import Sequence

import numpy as np

from driftknn.core.memory.history import History
from driftknn.core.memory.table import RowTable
from driftknn.core.scaling import scalers
from driftknn.core.scaling.stretches import summarize_each
from driftknn.core.settings import Scaler
from driftknn.core.types import Flags, Floats, Ints


def fit(history: History, slots: Ints, chosen: Sequence[Scaler]) -> None:
    """Give the new rows in these slots their statistics under each scaler."""
    table, starts, ends = history.table, history.latest_from(slots), slots + 1
    summary = _side_by_side(summarize_each(table.values, starts, ends))
    for scaler in chosen:
        if scaler == "robust":
            spans = zip(starts.tolist(), ends.tolist(), strict=True)
            scalings = np.array([scalers.fit(table.values[start:end], scaler) for start, end in spans])
        else:
            scalings = scalers.from_summary(summary, scaler).reshape(2, len(slots), -1).swapaxes(0, 1)
        table.attach(scaler, slots, scalings, np.arange(len(slots)))


def scaled(table: RowTable, slots: Ints, scaler: Scaler, categorical: Flags) -> Floats:
    """These rows, each scaled by the statistics that it has."""
    fitted, values = table.attachments[scaler], table.values[slots]
    scaling = _side_by_side(fitted.pool[fitted.handles[slots] - 1])
    return scalers.apply(values.reshape(1, -1), scaling, np.tile(categorical, len(slots))).reshape(
        values.shape
    )


def unfitted(table: RowTable, chosen: Sequence[Scaler]) -> Ints:
    """The slots of the rows that came under other settings, and have not been asked for statistics since."""
    handles = [table.attachments[scaler].handles[: table.count] for scaler in chosen]
    return np.concatenate([np.flatnonzero(each == 0) for each in handles])


def _side_by_side(tables: Floats) -> Floats:
    """The columns of many summaries or scalings as those of one."""
    return np.ascontiguousarray(tables.swapaxes(0, 1)).reshape(tables.shape[1], -1)
