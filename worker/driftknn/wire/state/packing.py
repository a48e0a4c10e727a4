"""An entry's bytes: a JSON document that points into a run of little-endian arrays."""

import struct
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray

from driftknn.core.errors import InputError
from driftknn.core.types import Ints

VERSION = 2

_HEADER = struct.Struct("<BBII")  # version, whether compressed, the document's length, the body's length
_COMPRESS_FROM_BYTES = 512
_INLINE_INTEGERS = 8
_ZSTD = pa.Codec("zstd", compression_level=1)


class UnreadableState(InputError):
    """The state topic cannot be used as it is. Carrying on would give wrong predictions, so stop."""


class DamagedState(UnreadableState):
    """A record is missing, cut short or foreign, so no release can read it."""


class Packer:
    __slots__ = ("_arrays", "_size")

    def __init__(self) -> None:
        self._arrays: list[bytes] = []
        self._size = 0

    def array(self, array: NDArray[Any]) -> list[Any]:
        """Store an array, and return what stands for it in the document."""
        self._arrays.append(array.tobytes())
        self._size += array.nbytes
        return [array.dtype.str, array.shape, self._size - array.nbytes]

    def integers(self, values: Ints) -> object:
        """The same for a vector of integers, which are mostly small or consecutive."""
        if len(values) <= _INLINE_INTEGERS:
            return values.tolist()
        low, high = int(values.min()), int(values.max())
        if high - low + 1 == len(values) and (values[1:] > values[:-1]).all():
            return {"from": low, "count": len(values)}
        return {"from": low, "steps": self.array((values - low).astype(np.min_scalar_type(high - low)))}

    def finish(self, document: dict[str, Any]) -> bytes:
        text = orjson.dumps(document)
        body = b"".join([text, *self._arrays])
        compress = len(body) >= _COMPRESS_FROM_BYTES
        header = _HEADER.pack(VERSION, compress, len(text), len(body))
        return b"".join([header, _ZSTD.compress(body, asbytes=True) if compress else body])


class Unpacker:
    def __init__(self, value: bytes) -> None:
        if value[0] > VERSION:
            raise UnreadableState(
                f"the state has format version {value[0]}, and this release reads up to version {VERSION}; "
                "run the newer release that wrote it"
            )
        _, compressed, text_size, size = _HEADER.unpack_from(value)
        body = value[_HEADER.size :]
        body = _ZSTD.decompress(body, size, asbytes=True) if compressed else body
        self.document: dict[str, Any] = orjson.loads(body[:text_size])
        self._arrays = memoryview(body)[text_size:]

    def array(self, pointer: list[Any]) -> NDArray[Any]:
        dtype, shape, start = pointer
        return np.frombuffer(self._arrays, dtype, int(np.prod(shape)), start).reshape(shape).copy()

    def integers(self, stored: Any) -> Ints:
        if isinstance(stored, list):
            return np.array(stored, np.int64)
        steps = self.array(stored["steps"]) if "steps" in stored else np.arange(stored["count"])
        return steps.astype(np.int64) + int(stored["from"])
