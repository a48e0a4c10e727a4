"""The latest rows of an endless table, kept contiguous."""

from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

Cell = TypeVar("Cell", np.float64, np.int64)


class SlidingRows(Generic[Cell]):
    """A buffer with spare room at its end. A view that was taken from `rows` is never overwritten."""

    __slots__ = ("_data", "_stop", "rows")

    def __init__(self, rows: NDArray[Cell]) -> None:
        self._data: NDArray[Cell] = rows
        self._stop = len(rows)
        self.rows: NDArray[Cell] = rows

    def followed_by(self, new: NDArray[Cell]) -> NDArray[Cell]:
        """`rows` and then `new`, which is not added. This holds only until the next push."""
        if not len(new):
            return self.rows
        if (end := self._stop + len(new)) > len(self._data):
            return np.concatenate([self.rows, new])
        self._data[self._stop : end] = new
        return self._data[self._stop - len(self.rows) : end]

    def push(self, new: NDArray[Cell], keep: int) -> None:
        """Add `new`, which the caller must not change afterwards, and keep only the latest `keep` rows."""
        added = len(new)
        if added >= keep:
            self.rows = self._data = new if added == keep else new[added - keep :].copy()
            self._stop = keep
            return
        data, stop, held = self._data, self._stop, len(self.rows)
        if held > keep - added:
            held = keep - added
        if not stop + added <= len(data) <= 2 * keep + 16:
            data = self._data = np.empty(((held + added) * 9 // 8 + 16, new.shape[1]), new.dtype)
            data[:held], stop = self.rows[len(self.rows) - held :], held
        self._stop = end = stop + added
        data[stop:end] = new
        self.rows = data[stop - held : end]
