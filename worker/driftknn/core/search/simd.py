"""SIMD vectors for kernels. They are LLVM's generic vectors, which it maps onto the CPU's own registers.

There are three shapes: 32 float32 lanes for the filter, a 4 x 4 tile of float64 for exact distances, and
a chunk of 8 columns of one row. All take + - * /, abs and comparisons, with a vector or a number on the
right. Offsets count elements from the start of a C-contiguous array, and nothing checks them.
"""

import operator
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from driftknn.core.search import primitives
from driftknn.core.search.primitives import (
    FLOAT32_CHUNK,
    FLOAT32S,
    FLOAT64_CHUNK,
    FLOAT64_TILE,
    I32,
    I64,
    TILE_COLUMN,
    Emit,
    VectorType,
    address_of,
    broadcast,
    call,
    define,
    numbers_like,
    primitive,
    same,
    shuffle,
)

Float32s: TypeAlias = NDArray[np.float32]
Int32s: TypeAlias = NDArray[np.int32]
UInt32s: TypeAlias = NDArray[np.uint32]
"""Kernels index with unsigned integers where speed matters, to skip numba's check for a negative index."""
Vector: TypeAlias = Any

LANES, TILE, CHUNK = primitives.LANES, primitives.TILE, primitives.CHUNK


def _lanewise(name: str) -> Emit:
    def emit(builder: Any, *values: Any) -> Any:
        kind = values[0].type
        return call(builder, f"{name}.v{kind.count}{kind.element.intrinsic_name}", kind, *values)

    return emit


def _arithmetic(name: str) -> Emit:
    # Whether a product is fused with a sum depends on the CPU, so only the float32 filter may allow it.
    return lambda builder, a, b: getattr(builder, name)(
        a, b, flags=("contract",) if a.type.element == ir.FloatType() else ()
    )


def _comparison(sign: str) -> Emit:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b)


for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in ("", "i"):
        define(getattr(operator, _prefix + _name), _arithmetic(_code), same, VectorType, VectorType)
for _name, _code in {"lt": "<", "le": "<=", "eq": "=="}.items():
    define(
        getattr(operator, _name),
        _comparison(_code),
        lambda v: VectorType("i1", v.count),
        VectorType,
        VectorType,
    )
define(abs, _lanewise("fabs"), same, VectorType)

sqrt = primitive(same, VectorType)(_lanewise("sqrt"))
floor = primitive(same, VectorType)(_lanewise("floor"))
power = primitive(same, VectorType, VectorType)(_lanewise("pow"))
fma = primitive(same, VectorType, VectorType, VectorType)(_lanewise("fma"))


@primitive(numbers_like, VectorType, VectorType, VectorType)
def where(builder: Any, mask: Any, yes: Any, no: Any) -> Any:
    return builder.select(mask, yes, no)


@primitive(same, VectorType, VectorType)
def minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@primitive(same, VectorType, VectorType)
def maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _load_first(builder: Any, array: Any, offset: Any, count: Any, lanes: int) -> Any:
    numbers, zeros = (
        ir.VectorType(I64, lanes)(list(range(lanes))),
        ir.VectorType(ir.DoubleType(), lanes)(None),
    )
    mask = builder.icmp_signed("<", numbers, broadcast(builder, count, lanes))
    address = address_of(builder, array, offset, lanes)
    return call(builder, f"masked.load.v{lanes}f64.p0", zeros.type, address, I32(8), mask, zeros)


@primitive(types.none, types.Array, types.int64, VectorType)
def store(builder: Any, array: Any, offset: Any, values: Any) -> None:
    builder.store(values, address_of(builder, array, offset, values.type.count), align=4)


# Scalars that are never NaN. LLVM vectorizes loops of these well, and loops of Python's min and max badly.


@primitive(types.float64, types.float64, types.float64)
def scalar_min(builder: Any, a: Any, b: Any) -> Any:
    return call(builder, "minnum.f64", a.type, a, b, flags=("nnan", "nsz"))


@primitive(types.float64, types.float64, types.float64)
def scalar_max(builder: Any, a: Any, b: Any) -> Any:
    return call(builder, "maxnum.f64", a.type, a, b, flags=("nnan", "nsz"))


@primitive(types.float64, types.float64, types.float64)
def unordered_add(builder: Any, a: Any, b: Any) -> Any:
    """a + b, in a sum that LLVM may reorder, and so vectorize."""
    return builder.fadd(a, b, flags=("reassoc", "nsz"))


# A float's bits as a signed integer. numba's `view` of an array does the same, but is slow to compile.


@primitive(types.int64, types.float32)
def float32_bits(builder: Any, number: Any) -> Any:
    return builder.sext(builder.bitcast(number, I32), I64)


@primitive(types.int64, types.float64)
def float64_bits(builder: Any, number: Any) -> Any:
    return builder.bitcast(number, I64)


# The filter's 32 float32 lanes.


@primitive(FLOAT32S, types.Array, types.int64)
def load(builder: Any, array: Any, offset: Any) -> Any:
    return builder.load(address_of(builder, array, offset, LANES), align=4)


@primitive(types.none, types.Array, types.int64, types.UniTuple(types.float32, 4))
def store_four(builder: Any, array: Any, offset: Any, numbers: Any) -> None:
    lanes = ir.VectorType(ir.FloatType(), 4)(ir.Undefined)
    for lane, number in enumerate(cgutils.unpack_tuple(builder, numbers)):
        lanes = builder.insert_element(lanes, number, I32(lane))
    builder.store(lanes, address_of(builder, array, offset, 4), align=4)


@primitive(FLOAT32S, types.float32)
def splat(builder: Any, number: Any) -> Any:
    return broadcast(builder, number, LANES)


@primitive(FLOAT32S, types.Array, types.int64)
def splat_at(builder: Any, array: Any, offset: Any) -> Any:
    return broadcast(builder, builder.load(builder.gep(array, [offset])), LANES)


@primitive(FLOAT32S)
def lane_numbers(builder: Any) -> Any:
    return ir.VectorType(ir.FloatType(), LANES)([float(lane) for lane in range(LANES)])


@primitive(types.float32, VectorType)
def reduce_min(builder: Any, values: Any) -> Any:
    return call(builder, f"vector.reduce.fmin.v{LANES}f32", ir.FloatType(), values, flags=("nnan", "nsz"))


@primitive(types.float32, VectorType)
def reduce_max(builder: Any, values: Any) -> Any:
    return call(builder, f"vector.reduce.fmax.v{LANES}f32", ir.FloatType(), values, flags=("nnan", "nsz"))


@primitive(types.int64, VectorType)
def bitmask(builder: Any, mask: Any) -> Any:
    """A comparison's outcome as an integer, lane 0 in the lowest bit."""
    return builder.zext(builder.bitcast(mask, ir.IntType(LANES)), I64)


@primitive(types.boolean, VectorType, types.float32)
def any_within(builder: Any, values: Any, limit: Any) -> Any:
    """Whether some lane is at most `limit`, at a third of the cost of `bitmask`."""
    a, b, c, d = (shuffle(builder, values, values, list(range(at, at + 8))) for at in range(0, LANES, 8))
    least = minimum(builder, minimum(builder, a, b), minimum(builder, c, d))
    mask = builder.bitcast(builder.fcmp_ordered("<=", least, broadcast(builder, limit, 8)), ir.IntType(8))
    return builder.icmp_unsigned("!=", mask, mask.type(0))


@primitive(types.int64, types.int64)
def lowest_bit(builder: Any, number: Any) -> Any:
    return builder.cttz(number, cgutils.false_bit)


@primitive(types.UniTuple(types.int64, 2), types.int64)
def pop_bit(builder: Any, bits: Any) -> Any:
    """The number of the lowest bit that is set, and the other bits. Some bit must be set."""
    others = builder.and_(bits, builder.sub(bits, I64(1)))
    return cgutils.pack_array(builder, [builder.cttz(bits, cgutils.true_bit), others])


@primitive(types.none, types.Array, types.int64)
def prefetch(builder: Any, array: Any, offset: Any) -> None:
    """Start to fetch a cache line. The offset may be past the array's end."""
    call(builder, "prefetch.p0", ir.VoidType(), builder.gep(array, [offset]), I32(0), I32(3), I32(1))


@primitive(types.int64, types.int64)
def count_bits(builder: Any, number: Any) -> Any:
    return builder.ctpop(number)


# The next two are within 1.5 * 2**-12, for finite normal divisors. See `_ESTIMATES` in jit/lowering.py.
_ROUGH = "arcp", "afn", "contract", "ninf", "nnan"


@primitive(FLOAT32S, VectorType, VectorType)
def rough_quotient(builder: Any, a: Any, b: Any) -> Any:
    return builder.fdiv(a, b, flags=_ROUGH)


@primitive(FLOAT32S, VectorType, VectorType)
def rough_over_root(builder: Any, a: Any, b: Any) -> Any:
    """a / sqrt(b)"""
    return builder.fdiv(a, call(builder, f"sqrt.v{LANES}f32", b.type, b, flags=_ROUGH), flags=_ROUGH)


@primitive(FLOAT32S, VectorType)
def exponent(builder: Any, values: Any) -> Any:
    """floor(log2(values)), for positive normal numbers."""
    whole = ir.VectorType(I32, LANES)
    biased = builder.lshr(builder.bitcast(values, whole), whole([23] * LANES))
    return builder.sitofp(builder.sub(biased, whole([127] * LANES)), values.type)


@primitive(FLOAT32S, VectorType)
def exp2(builder: Any, values: Any) -> Any:
    """2 ** values, for whole numbers from -126 to 127."""
    whole = ir.VectorType(I32, LANES)
    biased = builder.add(builder.fptosi(values, whole), whole([127] * LANES))
    return builder.bitcast(builder.shl(biased, whole([23] * LANES)), values.type)


# The same 32 lanes as bits: each holds a pair of 16-bit integers, or one of 32 bits. `splat(0.0)` is 0.

_INT16S, _INT32S = ir.VectorType(ir.IntType(16), 2 * LANES), ir.VectorType(I32, LANES)


@primitive(FLOAT32S, VectorType, VectorType)
def pack(builder: Any, first: Any, second: Any) -> Any:
    """Round both to the nearest whole numbers, which must fit in 16 bits, and pair them."""
    shift = first.type([1.5 * 2**23] * LANES)  # adding it leaves the rounded number in the lowest bits
    low, high = (builder.bitcast(builder.fadd(values, shift), _INT32S) for values in (first, second))
    pairs = builder.or_(
        builder.and_(low, _INT32S([0xFFFF] * LANES)), builder.shl(high, _INT32S([16] * LANES))
    )
    return builder.bitcast(pairs, first.type)


@primitive(FLOAT32S, VectorType, VectorType, VectorType)
def add_products(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    """Add to `sums` the dot product of each pair in `a` with that in `b`, modulo 2**32."""
    left, right = (builder.sext(builder.bitcast(x, _INT16S), ir.VectorType(I32, 2 * LANES)) for x in (a, b))
    products = builder.mul(left, right)
    even, odd = (shuffle(builder, products, products, list(range(first, 2 * LANES, 2))) for first in (0, 1))
    return builder.bitcast(builder.add(builder.bitcast(sums, _INT32S), builder.add(even, odd)), sums.type)


@primitive(FLOAT32S, VectorType, VectorType, VectorType)
def squared_distances(builder: Any, *sums: Any) -> Any:
    """As floats, from the dot products of two sets of rows and the squared norms of each."""
    dots, left, right = (builder.bitcast(each, _INT32S) for each in sums)
    return builder.sitofp(builder.sub(builder.add(left, right), builder.add(dots, dots)), sums[0].type)


# A chunk: eight columns of one row, in float64.


@primitive(FLOAT64_CHUNK, types.Array, types.int64, types.int64)
def load_chunk(builder: Any, array: Any, offset: Any, columns: Any) -> Any:
    """Load up to eight `columns`. The other lanes are 0, and read no memory."""
    return _load_first(builder, array, offset, columns, CHUNK)


@primitive(types.UniTuple(types.int64, CHUNK), types.Array, types.int64)
def chunk_of_columns(builder: Any, columns: Any, offset: Any) -> Any:
    """Eight column numbers from an array of uint32, for `gather`."""
    numbers = [builder.load(builder.gep(columns, [builder.add(offset, I64(at))])) for at in range(CHUNK)]
    return cgutils.pack_array(builder, [builder.zext(number, I64) for number in numbers])


@primitive(FLOAT64_CHUNK, types.Array, types.int64, types.UniTuple(types.int64, CHUNK))
def gather(builder: Any, array: Any, offset: Any, columns: Any) -> Any:
    """These columns of the row that starts at `offset`."""
    row, lanes = builder.gep(array, [offset]), ir.VectorType(ir.DoubleType(), CHUNK)(ir.Undefined)
    for lane, column in enumerate(cgutils.unpack_tuple(builder, columns)):
        lanes = builder.insert_element(lanes, builder.load(builder.gep(row, [column])), I32(lane))
    return lanes


@primitive(FLOAT32_CHUNK, VectorType)
def to_float32(builder: Any, chunk: Any) -> Any:
    return builder.fptrunc(chunk, ir.VectorType(ir.FloatType(), CHUNK))


@primitive(types.float64, VectorType)
def unordered_sum(builder: Any, chunk: Any) -> Any:
    zero = ir.DoubleType()(0.0)
    return call(builder, f"vector.reduce.fadd.v{CHUNK}f64", zero.type, zero, chunk, flags=("reassoc", "nsz"))


# The exact distances' tile: four columns of four rows, row after row.


@primitive(FLOAT64_TILE, types.Array, types.UniTuple(types.int64, TILE), types.int64)
def load_tile(builder: Any, array: Any, offsets: Any, columns: Any) -> Any:
    """Load up to four `columns` from each of four offsets. The other lanes are 0, and read no memory."""
    a, b, c, d = (
        _load_first(builder, array, at, columns, TILE) for at in cgutils.unpack_tuple(builder, offsets)
    )
    halves = shuffle(builder, a, b, list(range(8))), shuffle(builder, c, d, list(range(8)))
    return shuffle(builder, *halves, list(range(16)))


@primitive(TILE_COLUMN)
def zero_column(builder: Any) -> Any:
    return ir.VectorType(ir.DoubleType(), TILE)(None)


@primitive(types.UniTuple(TILE_COLUMN, TILE), VectorType)
def tile_columns(builder: Any, tile: Any) -> Any:
    columns = [shuffle(builder, tile, tile, list(range(first, TILE * TILE, TILE))) for first in range(TILE)]
    return cgutils.pack_array(builder, columns)
