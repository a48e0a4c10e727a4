"""Working memory that Python allocates in one piece, and that a kernel cuts into arrays.

Making some forty arrays in Python and passing them in would slow every search, and each helper's start. To
learn how much a layout needs, cut it from `arena_at(0)`, touch none of the arrays, and ask `bytes_needed`.
"""

from typing import Any, TypeAlias

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from driftknn.core.search.kernel import inlined

Arena: TypeAlias = Any
"""A pointer to the first free address. It lasts until the function that made it returns."""
Memory: TypeAlias = NDArray[np.uint8]

# Each array starts on a cache line: a load across two costs double, and threads that share one are slow.
_LINE = 64


@intrinsic  # type: ignore[untyped-decorator]
def arena_at(context: Any, address: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.alloca_once_value(builder, values[0])

    return types.CPointer(types.int64)(types.int64), lower


@intrinsic  # type: ignore[untyped-decorator]
def cut(context: Any, arena: Any, shape: Any, kind: Any) -> Any:
    """As `np.empty(shape, kind)`."""
    lengths = len(shape) if isinstance(shape, types.BaseTuple) else 1
    result = types.Array(kind.dtype, lengths, "C")

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sizes = cgutils.unpack_tuple(builder, values[1]) if lengths > 1 else [values[1]]
        steps = [cgutils.intp_t(kind.dtype.bitwidth // 8)]
        for size in reversed(sizes):
            steps.insert(0, builder.mul(steps[0], size))
        start = builder.add(builder.load(values[0]), cgutils.intp_t(_LINE - 1))
        start = builder.and_(start, cgutils.intp_t(-_LINE))
        builder.store(builder.add(start, steps[0]), values[0])
        array = context.make_array(result)(context, builder)
        data = builder.inttoptr(start, array.data.type)
        context.populate_array(
            array, data=data, shape=sizes, strides=steps[1:], itemsize=steps[-1], meminfo=None
        )
        return array._getvalue()

    return result(arena, types.UniTuple(types.int64, lengths) if lengths > 1 else types.int64, kind), lower


@inlined
def bytes_needed(arena: Arena) -> int:
    """For what has been cut from address 0, in memory that may start anywhere."""
    size: int = arena[0] + _LINE
    return size
