"""The memory that a stream reserves for its full window. The rows that wait for labels are counted apart."""

from collections.abc import Callable

from driftknn.core.memory.batch import BYTES_PER_BATCH
from driftknn.core.memory.history import RECENT_ROWS, History
from driftknn.core.model.predictor import Predictor
from driftknn.core.rows import Schema
from driftknn.core.scaling.fixed_statistics import SMALL_BATCH

_BYTES_PER_STREAM = 48 * 1024
_BYTES_PER_RECORD = 32


class Reservation:
    def __init__(self, check_growth: Callable[[int], None] | None) -> None:
        self._check_growth = check_growth
        self.bytes = self.largest_batch = 0
        self._overhead = 0
        """The part of `bytes` that is for the batches' Python objects and row ids."""

    def cover(self, rows: int, predictor: Predictor, schema: Schema, history: History) -> None:
        """Make sure of the room for a new batch of so many rows."""
        if rows > self.largest_batch or history.overhead > self._overhead:
            self.update(predictor, schema, history, rows)

    def update(self, predictor: Predictor, schema: Schema | None, history: History, rows: int = 0) -> None:
        """Reserve what the stream needs now. If `check_growth` refuses, nothing changes."""
        largest_batch = max(rows, self.largest_batch)
        size, overhead = _estimate(predictor, schema, history, largest_batch)
        if size > self.bytes and self._check_growth:
            self._check_growth(size - self.bytes)
        self.bytes, self._overhead, self.largest_batch = size, overhead, largest_batch

    def restore(self, largest: int, predictor: Predictor, schema: Schema | None, history: History) -> None:
        """A stream that was admitted once is never refused when it is restored."""
        self.largest_batch = largest
        self.bytes, self._overhead = _estimate(predictor, schema, history, largest)


def _estimate(predictor: Predictor, schema: Schema | None, history: History, largest: int) -> tuple[int, int]:
    """The bytes with a full window of batches as large as the largest, and the overhead among them."""
    if schema is None:
        return _BYTES_PER_STREAM, 0
    row_bytes, batch_rows = len(schema.kinds) * 8, max(largest, 1)
    # Batches are held for the window and as the latest rows, beside the first batch and the one before last.
    held_rows = max(predictor.capacity, RECENT_ROWS) + 2 * batch_rows
    buffer_rows = predictor.capacity if batch_rows >= predictor.capacity else predictor.capacity * 9 // 8
    size = _BYTES_PER_STREAM + row_bytes * (held_rows + buffer_rows * (1 + predictor.scaled_copies))
    size += _BYTES_PER_RECORD * (buffer_rows + held_rows - batch_rows)  # the first batch keeps no records
    if predictor.scaled_copies and batch_rows < SMALL_BATCH:
        # Small batches also need the latest rows in one piece, and each keeps its own statistics.
        size += row_bytes * RECENT_ROWS + (2 * row_bytes + 384) * held_rows // batch_rows
    overhead = max(held_rows // batch_rows * BYTES_PER_BATCH, history.overhead)
    return size + overhead, overhead
