"""An entry's bytes: a version, then a JSON document that points into a run of little-endian arrays."""

import struct

import orjson
import pyarrow as pa

from driftknn.core.errors import InputError
from driftknn.core.types import State
from driftknn.wire.state.arrays import ArrayReader, ArrayWriter
from driftknn.wire.state.migrations import FROM_VERSION_1

VERSION = 2

_HEADER = struct.Struct("<BBII")  # version, whether compressed, the document's length, the body's length
_COMPRESS_FROM_BYTES = 512
_ZSTD = pa.Codec("zstd", compression_level=1)


class UnreadableState(InputError):
    """The state topic cannot be used as it is. Carrying on would give wrong predictions, so stop."""


class DamagedState(UnreadableState):
    """A record is missing, cut short or foreign, so no release can read it."""


def pack(state: State) -> bytes:
    arrays = ArrayWriter()
    text = orjson.dumps(arrays.document(state))
    body = b"".join([text, *arrays.buffers])
    compress = len(body) >= _COMPRESS_FROM_BYTES
    header = _HEADER.pack(VERSION, compress, len(text), len(body))
    return b"".join([header, _ZSTD.compress(body, asbytes=True) if compress else body])


def unpack(entry: str, value: bytes) -> State:
    """The state in today's form. Each entry has its own version, so a stream may mix old ones and new."""
    if value[0] > VERSION:
        raise UnreadableState(
            f"the state has format version {value[0]}, and this release reads up to version {VERSION}; "
            "run the newer release that wrote it"
        )
    version, compressed, text_size, size = _HEADER.unpack_from(value)
    body = value[_HEADER.size :]
    body = _ZSTD.decompress(body, size, asbytes=True) if compressed else body
    document, arrays = orjson.loads(body[:text_size]), ArrayReader(memoryview(body)[text_size:])
    return (
        FROM_VERSION_1[entry.partition(".")[0]](document, arrays)
        if version == 1
        else dict(arrays.state(document))
    )
