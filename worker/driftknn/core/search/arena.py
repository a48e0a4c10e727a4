"""An arena allocator: Python allocates one block of memory, and a kernel divides it into arrays.

Making some forty arrays in Python and passing them in would slow every search, and the start of each thread.
To learn how large the block must be, allocate from `arena_at(0)`, touch no array, and ask `bytes_needed`.
To see an array in another shape, allocate from `arena_at` its address: numba's `reshape` is slow to compile.
"""

from typing import Any, TypeAlias

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from driftknn.core.jit import inlined

Arena: TypeAlias = Any
"""A pointer to the first free address. It lasts until the function that made it returns."""
Bytes: TypeAlias = NDArray[np.uint8]

# Each array starts on a cache line: a load across two lines costs double, and false sharing slows threads.
_CACHE_LINE = 64


@intrinsic  # type: ignore[untyped-decorator]
def arena_at(context: Any, address: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.alloca_once_value(builder, values[0])

    return types.CPointer(types.int64)(types.int64), lower


@intrinsic  # type: ignore[untyped-decorator]
def allocate(context: Any, arena: Any, shape: Any, kind: Any) -> Any:
    """As `np.empty(shape, kind)`."""
    dimensions = len(shape) if isinstance(shape, types.BaseTuple) else 1
    result = types.Array(kind.dtype, dimensions, "C")

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sizes = cgutils.unpack_tuple(builder, values[1]) if dimensions > 1 else [values[1]]
        strides = [cgutils.intp_t(kind.dtype.bitwidth // 8)]
        for size in reversed(sizes):
            strides.insert(0, builder.mul(strides[0], size))
        start = builder.add(builder.load(values[0]), cgutils.intp_t(_CACHE_LINE - 1))
        start = builder.and_(start, cgutils.intp_t(-_CACHE_LINE))
        builder.store(builder.add(start, strides[0]), values[0])
        array = context.make_array(result)(context, builder)
        data = builder.inttoptr(start, array.data.type)
        context.populate_array(
            array, data=data, shape=sizes, strides=strides[1:], itemsize=strides[-1], meminfo=None
        )
        return array._getvalue()

    shape_type = types.UniTuple(types.int64, dimensions) if dimensions > 1 else types.int64
    return result(arena, shape_type, kind), lower


@inlined
def bytes_needed(arena: Arena) -> int:
    """The size of a block, at any address, that holds what was allocated from `arena_at(0)`."""
    size: int = arena[0] + _CACHE_LINE
    return size
