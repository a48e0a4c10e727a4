"""Moves the arrays of a saved state out of its JSON document, leaving pointers, and back in again."""

import math
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftknn.core.types import Ints, State

_ARRAY, _INTEGERS, _RECORDS = "$array", "$ints", "$records"
"""The only key of an object that stands for an array. No name that a user chooses for a key has a `$`."""
_INLINE_INTEGERS = 8


@cache
def _describe(dtype: np.dtype[np.void]) -> str:
    return " ".join(f"{name}:{dtype[name].str}" for name in dtype.names or ())


@lru_cache(16)
def _dtype(fields: str) -> np.dtype[np.void]:
    return np.dtype([tuple(field.split(":")) for field in fields.split()])


class ArrayWriter:
    def __init__(self) -> None:
        self.buffers: list[bytes] = []
        self._size = 0

    def document(self, state: State) -> State:
        """`state` with a pointer into `buffers` in place of each array."""
        document = dict(state)
        for name, value in state.items():
            if isinstance(value, dict):
                document[name] = self.document(value)
            elif isinstance(value, np.ndarray) and value.dtype.names:
                document[name] = {_RECORDS: self._records(value)}
            elif isinstance(value, np.ndarray):
                is_vector = value.ndim == 1 and value.dtype == np.int64
                document[name] = (
                    {_INTEGERS: self._integers(value)} if is_vector else {_ARRAY: self._array(value)}
                )
        return document

    def _array(self, array: NDArray[Any]) -> list[Any]:
        self.buffers.append(array.tobytes())
        self._size += array.nbytes
        return [array.dtype.str, array.shape, self._size - array.nbytes]

    def _records(self, records: NDArray[np.void]) -> list[Any]:
        """The first bytes of all the records, then their second bytes, and so on, which compresses well."""
        planes = records.view(np.uint8).reshape(len(records), records.itemsize).T
        return [_describe(records.dtype), self._array(planes)]

    def _integers(self, values: Ints) -> object:
        """Vectors of integers are mostly short, consecutive or close together, so they are stored smaller."""
        if len(values) <= _INLINE_INTEGERS:
            return values.tolist()
        low, high = int(values.min()), int(values.max())
        if high - low + 1 == len(values) and (values[1:] > values[:-1]).all():
            return {"from": low, "count": len(values)}
        return {"from": low, "steps": self._array((values - low).astype(np.min_scalar_type(high - low)))}


class ArrayReader:
    def __init__(self, buffer: memoryview) -> None:
        self._buffer = buffer

    def state(self, document: State) -> Any:
        """The reverse of `ArrayWriter.document`."""
        if _ARRAY in document:
            return self.array(document[_ARRAY])
        if _INTEGERS in document:
            return self.integers(document[_INTEGERS])
        if _RECORDS in document:
            fields, planes = document[_RECORDS]
            return np.ascontiguousarray(self.array(planes).T).view(_dtype(fields)).ravel()
        return {name: self.state(each) if isinstance(each, dict) else each for name, each in document.items()}

    def array(self, pointer: list[Any]) -> NDArray[Any]:
        dtype, shape, start = pointer
        return np.frombuffer(self._buffer, dtype, math.prod(shape), start).reshape(shape).copy()

    def integers(self, stored: Any) -> Ints:
        if isinstance(stored, list):
            return np.array(stored, np.int64)
        steps = self.array(stored["steps"]) if "steps" in stored else np.arange(stored["count"])
        return steps.astype(np.int64) + int(stored["from"])
