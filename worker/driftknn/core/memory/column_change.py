"""Moves what a stream remembers to other columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftknn.core.memory import pages
from driftknn.core.memory.table import RowTable
from driftknn.core.rows import UNKNOWN, Schema
from driftknn.core.scaling.fixed_statistics import FirstBatch
from driftknn.core.types import NONE, Flags, Floats, Ints, State

_PAGE_ROWS = 8192


class ColumnChange:
    """Columns are matched by name. One that held numbers and now holds text, or the reverse, is a new one."""

    def __init__(self, old: Schema, new: Schema) -> None:
        places = {column: place for place, column in enumerate(zip(old.names, old.kinds, strict=True))}
        columns = zip(new.names, new.kinds, strict=True)
        self._sources = np.array([places.get(each, places.get((each[0], UNKNOWN), NONE)) for each in columns])

    @property
    def keeps_any(self) -> bool:
        return bool((self._sources != NONE).any())

    def are_same(self, old: Floats, new: Floats) -> Flags:
        """By row: whether they agree in the columns that both have."""
        kept = self._sources != NONE
        old, new = old[:, self._sources[kept]], new[:, kept]
        same: Flags = ((old == new) | ((old != old) & (new != new))).all(axis=1) & self.keeps_any
        return same

    def pages(self, table: RowTable, slots: Ints | None = None) -> Iterator[tuple[State, None]]:
        """These rows of the table, or all of them, as a restore takes them."""
        slots = pages.remembered(table, 0, table.next_seq) if slots is None else slots
        for start in range(0, len(slots), _PAGE_ROWS):
            page = pages.save_page(table, part := slots[start : start + _PAGE_ROWS])
            page["ids"] = table.ids.at(part)  # `save_page` has them only as JSON
            page["values"] = self._moved(page["values"], np.nan)
            for name, attachment in page.get("attachments", {}).items():
                if name not in pages.KINDS_OF_TRIALS:
                    attachment["arrays"] = self._moved(attachment["arrays"], np.nan)
            yield page, None

    def first_batch(self, first: FirstBatch) -> FirstBatch:
        """A new column takes its statistics from the next batch in which it has a value."""
        scalings = {scaler: self._moved(scaling, np.nan) for scaler, scaling in first.scalings.items()}
        return FirstBatch(self._moved(first.values, np.nan), scalings, self._moved(first.provisional, True))

    def _moved(self, array: NDArray[Any], added: float) -> NDArray[Any]:
        return np.ascontiguousarray(np.where(self._sources == NONE, added, array[..., self._sources]))
