"""The memory that a stream is promised for its full window. The rows that wait are counted apart."""

from collections.abc import Callable

from driftknn.core.memory import long_term
from driftknn.core.memory.history import RECENT_ROWS
from driftknn.core.memory.table import bytes_per_row
from driftknn.core.model.predictor import Predictor
from driftknn.core.rows import Schema

_BYTES_PER_STREAM = 32 * 1024
_BYTES_PER_WINDOW_RECORD = 24
_USUAL_BATCH = 1000
"""A stream that has been admitted is never refused a batch of up to so many rows, whatever its ids."""


class Reservation:
    def __init__(self, check_growth: Callable[[int], None] | None) -> None:
        self._check_growth = check_growth
        self.bytes = self.largest_batch = 0
        self.for_rows = 0
        """The part of `bytes` that is for the rows in the table, apart from those that wait."""

    def cover(self, rows: int, predictor: Predictor, schema: Schema | None) -> None:
        """Make sure of the room for a new batch of so many rows."""
        if rows > self.largest_batch or not self.bytes:
            self.update(predictor, schema, rows)

    def update(self, predictor: Predictor, schema: Schema | None, rows: int = 0) -> None:
        """Reserve what the stream needs now. If `check_growth` refuses, nothing changes."""
        largest = max(rows, self.largest_batch)
        size, for_rows = _estimate(predictor, schema, largest)
        if size > self.bytes and self._check_growth:
            self._check_growth(size - self.bytes)
        self.bytes, self.for_rows, self.largest_batch = size, for_rows, largest

    def restore(self, largest: int, predictor: Predictor, schema: Schema | None) -> None:
        """A stream that was admitted once is never refused when it is restored."""
        self.largest_batch = largest
        self.bytes, self.for_rows = _estimate(predictor, schema, largest)


def _estimate(predictor: Predictor, schema: Schema | None, largest: int) -> tuple[int, int]:
    if schema is None:
        return _BYTES_PER_STREAM, 0
    width, capacity = len(schema.kinds), predictor.capacity
    window = capacity * 9 // 8 * (8 * width * (1 + predictor.scaled_copies) + _BYTES_PER_WINDOW_RECORD)
    rows, model = max(capacity, RECENT_ROWS), predictor.own_bytes(width)
    if predictor.has_long_term:  # rows that have left it stay until half of their batch has
        rows = long_term.most_rows(width, capacity) * 5 // 4
        model += long_term.most_bytes(width, capacity)
    rows += 2 * largest if largest > _USUAL_BATCH else 0
    for_rows = rows * bytes_per_row(width)
    return _BYTES_PER_STREAM + window + model + for_rows, for_rows
