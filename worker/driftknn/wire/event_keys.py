"""The Kafka keys of a source's events, which travel with their batch to become the keys of the outputs."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from driftknn.core.errors import Reason, Rejected

MAX_KEY_BYTES = 4096
KEYS_COLUMN = "keys"
"""In Arrow, a source's batch has its events' keys as a last column of binary values, after the features."""


def from_text(keys: list[str | None]) -> Sequence[bytes | None]:
    try:
        return tuple(None if key is None else key.encode("latin-1") for key in keys)
    except UnicodeEncodeError:
        raise Rejected(Reason.INVALID, "keys: each character must stand for a byte") from None


def split_off(table: pa.RecordBatch) -> tuple[pa.RecordBatch, Sequence[bytes | None]]:
    """The features and the keys of an Arrow batch."""
    if not table.num_rows or table.schema.types[-1:] != [pa.binary()]:
        raise Rejected(Reason.INVALID, "keys: the last column of a source's batch must be binary")
    column = table.column(table.num_columns - 1)
    ends = np.frombuffer(column.buffers()[1], np.int32, len(column) + 1)
    if (ends[1:] - ends[:-1]).max() > MAX_KEY_BYTES:
        raise Rejected(Reason.INVALID, f"keys: one is longer than {MAX_KEY_BYTES:,} bytes")
    keys: list[bytes | None] = column.to_numpy(zero_copy_only=False).tolist()
    return table.remove_column(table.num_columns - 1), keys
