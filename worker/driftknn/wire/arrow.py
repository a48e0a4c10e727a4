"""A batch as an Arrow IPC stream: one column per feature, with the other fields in the schema's metadata."""

import struct

import numpy as np
import pyarrow as pa

from driftknn.core.errors import Reason, Rejected
from driftknn.core.settings import Limits

CONTENT_TYPE = "application/vnd.apache.arrow.stream"
ENVELOPE_KEY = b"driftknn"
MARKER = b"\xff" * 4
"""The first bytes of an Arrow IPC stream."""

_IN_THIS_THREAD = pa.ipc.IpcReadOptions(use_threads=False)


def encode(envelope: bytes, features: pa.RecordBatch) -> bytes:
    """`envelope` is the JSON message without `features` and `columns`."""
    features = features.replace_schema_metadata({ENVELOPE_KEY: envelope})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, features.schema) as writer:
        writer.write_batch(features)
    return bytes(sink.getvalue())


def decode(value: bytes, limits: Limits) -> tuple[bytes, pa.RecordBatch]:
    """The envelope and the features. Sizes are checked before anything is inflated or scanned."""
    try:
        buffer = pa.py_buffer(value)
        inflated = sum(map(_inflated_size, pa.ipc.MessageReader.open_stream(pa.BufferReader(buffer))))
        limits.check("max_decoded_bytes", inflated, "bytes of Arrow once inflated")
        reader = pa.ipc.open_stream(pa.BufferReader(buffer), options=_IN_THIS_THREAD)
        schema = reader.schema
        if (envelope := (schema.metadata or {}).get(ENVELOPE_KEY)) is None:
            raise Rejected(
                Reason.INVALID, "the Arrow schema's metadata has no `driftknn` entry with the message"
            )
        has_keys = len(schema) > 1 and schema.field(len(schema) - 1).type == pa.binary()  # as a source's has
        limits.check("max_columns", width := len(schema) - has_keys, "columns in a batch")
        batches = list(reader)
        limits.check_shape(sum(batch.num_rows for batch in batches), width)
        others = [index for index, kind in enumerate(schema.types) if kind.id != pa.lib.Type_DOUBLE]
        for batch in batches:
            batch.validate()
        size = sum(_scanned_size(batch.column(index)) for batch in batches for index in others)
        limits.check("max_decoded_bytes", size, "bytes in a decoded batch")
        for batch in batches:
            batch.validate(full=True)
        schema.names  # noqa: B018 - raises if a name is not UTF-8
        return envelope, batches[0] if len(batches) == 1 else pa.concat_batches(batches)
    except (Rejected, MemoryError):  # Arrow's own MemoryError is an ArrowException too
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, struct.error) as error:
        raise Rejected(Reason.MALFORMED, f"not an Arrow IPC stream: {error}") from None


def _scanned_size(array: pa.Array) -> int:
    """The bytes that reading a column touches. Columns and string views may share one buffer many times."""
    if pa.types.is_dictionary(kind := array.type):
        return _scanned_size(array.indices) + _scanned_size(array.dictionary)
    if pa.types.is_nested(kind) or kind.num_fields or isinstance(kind, pa.BaseExtensionType):
        raise Rejected(Reason.INVALID, f"features: a column is {str(kind)[:60]}, neither numbers nor text")
    buffers = array.buffers()
    size = sum(buffer.size for buffer in buffers if buffer is not None)
    if kind in (pa.string_view(), pa.binary_view()) and len(array):
        size += np.frombuffer(buffers[1], "<u4", 4 * len(array))[::4].sum(dtype=np.int64)
    return int(size)


def _inflated_size(message: pa.ipc.Message) -> int:
    """The uncompressed size that the message's buffers declare. pyarrow allocates that much unchecked."""
    if message.metadata_version < pa.ipc.MetadataVersion.V5:
        raise Rejected(Reason.VERSION, "Arrow metadata older than V5 (Arrow 1.0) is not read")
    if message.type not in ("record batch", "dictionary"):
        return 0
    # Fields by their numbers in Arrow's Message.fbs.
    flat = message.metadata.to_pybytes()
    batch = _follow(flat, _number("<I", flat, 0), 2)
    if batch and message.type == "dictionary":
        batch = _follow(flat, batch, 1)
    if not batch or not _follow(flat, batch, 3) or not (buffers := _follow(flat, batch, 2)):
        return 0
    spans = (
        struct.unpack_from("<qq", flat, buffers + 4 + 16 * index)
        for index in range(_number("<I", flat, buffers))
    )
    body = message.body
    return sum(max(_number("<q", body, start), length) for start, length in spans if length >= 8)


def _number(layout: str, data: bytes, place: int) -> int:
    return int(struct.unpack_from(layout, data, place)[0])


def _follow(flat: bytes, table: int, field: int) -> int:
    """Where a flatbuffer table's field points, or 0 if it is absent."""
    layout = table - _number("<i", flat, table)
    slot = 4 + 2 * field
    place = _number("<H", flat, layout + slot) if slot < _number("<H", flat, layout) else 0
    return table + place + _number("<I", flat, table + place) if place else 0
