"""SIMD vectors for kernels. They are LLVM's generic vectors, which it maps onto the CPU's own registers.

There are two shapes: 32 float32 lanes for the filter, and a 4 x 4 tile of float64 for exact distances.
Both take + - * /, abs and comparisons, with a vector or a number on the right. Offsets count elements
from the start of a C-contiguous array, and nothing checks them.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

Float32s: TypeAlias = NDArray[np.float32]
Int32s: TypeAlias = NDArray[np.int32]
UInt32s: TypeAlias = NDArray[np.uint32]
"""Kernels index with unsigned integers where speed matters, to skip numba's check for a negative index."""
Vector: TypeAlias = Any
Emit: TypeAlias = Callable[..., Any]

LANES = 32
TILE = 4
_I32, _I64 = ir.IntType(32), ir.IntType(64)
_ELEMENTS = {"f32": ir.FloatType(), "f64": ir.DoubleType(), "i1": ir.IntType(1)}


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, element: str, count: int) -> None:
        self.element, self.count = element, count
        super().__init__(f"{element}x{count}")


register_model(_Vector)(
    lambda manager, kind: models.PrimitiveModel(
        manager, kind, ir.VectorType(_ELEMENTS[kind.element], kind.count)
    )
)
_FLOAT32S, _TILE, _TILE_COLUMN = _Vector("f32", LANES), _Vector("f64", TILE * TILE), _Vector("f64", TILE)


def _define(name: Any, emit: Emit, result: Any, *parameters: Any) -> None:
    """Make `name` callable in kernels. `emit` gets the builder, then the arguments as `parameters` say.

    A parameter is `_Vector` (a number is copied to every lane), `types.Array` (its address) or a number
    type. `result` is a type, or a function of the last vector's type.
    """

    def returned(*given: Any) -> Any:
        vectors = [kind for kind in given if isinstance(kind, _Vector)]
        if isinstance(result, types.Type):
            return result
        return result(vectors[-1]) if vectors else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def convert(parameter: Any, kind: Any, value: Any) -> Any:
            if parameter is types.Array:
                return context.make_array(kind)(context, builder, value).data
            if isinstance(kind, _Vector):
                return value
            if parameter is not _Vector:
                return context.cast(builder, value, kind, parameter)
            wide = any(isinstance(other, _Vector) and other.count != LANES for other in signature.args)
            number = context.cast(builder, value, kind, types.float64 if wide else types.float32)
            return _broadcast(builder, number, TILE * TILE if wide else LANES)

        value = emit(builder, *map(convert, parameters, signature.args, values))
        return context.get_dummy_value() if value is None else value

    # numba reads the number of arguments from the signature.
    typers = {
        0: lambda: returned(),
        1: lambda a: returned(a),
        2: lambda a, b: returned(a, b),
        3: lambda a, b, c: returned(a, b, c),
    }
    type_callable(name)(lambda context: typers[len(parameters)])
    accepted = [types.Any] * len(parameters)
    if name is not emit:  # An operator, which numba already has for other types.
        accepted[0] = _Vector
    lower_builtin(name, *accepted)(lower)


def _primitive(result: Any, *parameters: Any) -> Callable[[Emit], Emit]:
    def register(emit: Emit) -> Emit:
        _define(emit, emit, result, *parameters)
        return emit

    return register


def _same(kind: _Vector) -> _Vector:
    return kind


def _shuffle(builder: Any, left: Any, right: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes))


def _broadcast(builder: Any, number: Any, count: int) -> Any:
    one = builder.insert_element(ir.VectorType(number.type, 1)(ir.Undefined), number, _I32(0))
    return _shuffle(builder, one, one, [0] * count)


def _call(builder: Any, name: str, result: Any, *values: Any, flags: tuple[str, ...] = ()) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, values, fastmath=flags)


def _lanewise(name: str) -> Emit:
    def emit(builder: Any, *values: Any) -> Any:
        kind = values[0].type
        return _call(builder, f"{name}.v{kind.count}{kind.element.intrinsic_name}", kind, *values)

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
        _define(getattr(operator, _prefix + _name), _arithmetic(_code), _same, _Vector, _Vector)
for _name, _code in {"lt": "<", "le": "<=", "eq": "=="}.items():
    _define(getattr(operator, _name), _comparison(_code), lambda v: _Vector("i1", v.count), _Vector, _Vector)
_define(abs, _lanewise("fabs"), _same, _Vector)

sqrt = _primitive(_same, _Vector)(_lanewise("sqrt"))
floor = _primitive(_same, _Vector)(_lanewise("floor"))
power = _primitive(_same, _Vector, _Vector)(_lanewise("pow"))
fma = _primitive(_same, _Vector, _Vector, _Vector)(_lanewise("fma"))


@_primitive(lambda v: _FLOAT32S if v.count == LANES else _TILE, _Vector, _Vector, _Vector)
def where(builder: Any, mask: Any, yes: Any, no: Any) -> Any:
    return builder.select(mask, yes, no)


@_primitive(_same, _Vector, _Vector)
def minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@_primitive(_same, _Vector, _Vector)
def maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _address(builder: Any, array: Any, offset: Any, count: int) -> Any:
    return builder.bitcast(
        builder.gep(array, [offset]), ir.VectorType(array.type.pointee, count).as_pointer()
    )


@_primitive(types.none, types.Array, types.int64, _Vector)
def store(builder: Any, array: Any, offset: Any, values: Any) -> None:
    builder.store(values, _address(builder, array, offset, values.type.count), align=4)


# Scalars that are never NaN. LLVM vectorizes loops of these well, and loops of Python's min and max badly.


@_primitive(types.float64, types.float64, types.float64)
def scalar_min(builder: Any, a: Any, b: Any) -> Any:
    return _call(builder, "minnum.f64", a.type, a, b, flags=("nnan", "nsz"))


@_primitive(types.float64, types.float64, types.float64)
def scalar_max(builder: Any, a: Any, b: Any) -> Any:
    return _call(builder, "maxnum.f64", a.type, a, b, flags=("nnan", "nsz"))


@_primitive(types.float64, types.float64, types.float64)
def unordered_add(builder: Any, a: Any, b: Any) -> Any:
    """a + b, in a sum that LLVM may reorder, and so vectorize."""
    return builder.fadd(a, b, flags=("reassoc", "nsz"))


# A float's bits as a signed integer. numba's `view` of an array does the same, but is slow to compile.


@_primitive(types.int64, types.float32)
def float32_bits(builder: Any, number: Any) -> Any:
    return builder.sext(builder.bitcast(number, _I32), _I64)


@_primitive(types.int64, types.float64)
def float64_bits(builder: Any, number: Any) -> Any:
    return builder.bitcast(number, _I64)


# The filter's 32 float32 lanes.


@_primitive(_FLOAT32S, types.Array, types.int64)
def load(builder: Any, array: Any, offset: Any) -> Any:
    return builder.load(_address(builder, array, offset, LANES), align=4)


@_primitive(types.none, types.Array, types.int64, types.UniTuple(types.float32, 4))
def store_four(builder: Any, array: Any, offset: Any, numbers: Any) -> None:
    lanes = ir.VectorType(ir.FloatType(), 4)(ir.Undefined)
    for lane, number in enumerate(cgutils.unpack_tuple(builder, numbers)):
        lanes = builder.insert_element(lanes, number, _I32(lane))
    builder.store(lanes, _address(builder, array, offset, 4), align=4)


@_primitive(_FLOAT32S, types.float32)
def splat(builder: Any, number: Any) -> Any:
    return _broadcast(builder, number, LANES)


@_primitive(_FLOAT32S, types.Array, types.int64)
def splat_at(builder: Any, array: Any, offset: Any) -> Any:
    return _broadcast(builder, builder.load(builder.gep(array, [offset])), LANES)


@_primitive(_FLOAT32S)
def lane_numbers(builder: Any) -> Any:
    return ir.VectorType(ir.FloatType(), LANES)([float(lane) for lane in range(LANES)])


@_primitive(types.float32, _Vector)
def reduce_min(builder: Any, values: Any) -> Any:
    return _call(builder, f"vector.reduce.fmin.v{LANES}f32", ir.FloatType(), values, flags=("nnan", "nsz"))


@_primitive(types.float32, _Vector)
def reduce_max(builder: Any, values: Any) -> Any:
    return _call(builder, f"vector.reduce.fmax.v{LANES}f32", ir.FloatType(), values, flags=("nnan", "nsz"))


@_primitive(types.int64, _Vector)
def bitmask(builder: Any, mask: Any) -> Any:
    """A comparison's outcome as an integer, lane 0 in the lowest bit."""
    return builder.zext(builder.bitcast(mask, ir.IntType(LANES)), _I64)


@_primitive(types.boolean, _Vector, types.float32)
def any_within(builder: Any, values: Any, limit: Any) -> Any:
    """Whether some lane is at most `limit`, at a third of the cost of `bitmask`."""
    a, b, c, d = (_shuffle(builder, values, values, list(range(at, at + 8))) for at in range(0, LANES, 8))
    least = minimum(builder, minimum(builder, a, b), minimum(builder, c, d))
    mask = builder.bitcast(builder.fcmp_ordered("<=", least, _broadcast(builder, limit, 8)), ir.IntType(8))
    return builder.icmp_unsigned("!=", mask, mask.type(0))


@_primitive(types.int64, types.int64)
def lowest_bit(builder: Any, number: Any) -> Any:
    return builder.cttz(number, cgutils.false_bit)


@_primitive(types.int64, types.int64)
def count_bits(builder: Any, number: Any) -> Any:
    return builder.ctpop(number)


@_primitive(_FLOAT32S, _Vector)
def exponent(builder: Any, values: Any) -> Any:
    """floor(log2(values)), for positive normal numbers."""
    whole = ir.VectorType(_I32, LANES)
    biased = builder.lshr(builder.bitcast(values, whole), whole([23] * LANES))
    return builder.sitofp(builder.sub(biased, whole([127] * LANES)), values.type)


@_primitive(_FLOAT32S, _Vector)
def exp2(builder: Any, values: Any) -> Any:
    """2 ** values, for whole numbers from -126 to 127."""
    whole = ir.VectorType(_I32, LANES)
    biased = builder.add(builder.fptosi(values, whole), whole([127] * LANES))
    return builder.bitcast(builder.shl(biased, whole([23] * LANES)), values.type)


# The same 32 lanes as bits: each holds a pair of 16-bit integers, or one of 32 bits. `splat(0.0)` is 0.

_INT16S, _INT32S = ir.VectorType(ir.IntType(16), 2 * LANES), ir.VectorType(_I32, LANES)


@_primitive(_FLOAT32S, _Vector, _Vector)
def pack(builder: Any, first: Any, second: Any) -> Any:
    """Round both to the nearest whole numbers, which must fit in 16 bits, and pair them."""
    shift = first.type([1.5 * 2**23] * LANES)  # adding it leaves the rounded number in the lowest bits
    low, high = (builder.bitcast(builder.fadd(values, shift), _INT32S) for values in (first, second))
    pairs = builder.or_(
        builder.and_(low, _INT32S([0xFFFF] * LANES)), builder.shl(high, _INT32S([16] * LANES))
    )
    return builder.bitcast(pairs, first.type)


@_primitive(_FLOAT32S, _Vector, _Vector, _Vector)
def add_products(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    """Add to `sums` the dot product of each pair in `a` with that in `b`, modulo 2**32."""
    left, right = (builder.sext(builder.bitcast(x, _INT16S), ir.VectorType(_I32, 2 * LANES)) for x in (a, b))
    products = builder.mul(left, right)
    even, odd = (_shuffle(builder, products, products, list(range(first, 2 * LANES, 2))) for first in (0, 1))
    return builder.bitcast(builder.add(builder.bitcast(sums, _INT32S), builder.add(even, odd)), sums.type)


@_primitive(_FLOAT32S, _Vector, _Vector, _Vector)
def squared_distances(builder: Any, *sums: Any) -> Any:
    """As floats, from the dot products of two sets of rows and the squared norms of each."""
    dots, left, right = (builder.bitcast(each, _INT32S) for each in sums)
    return builder.sitofp(builder.sub(builder.add(left, right), builder.add(dots, dots)), sums[0].type)


# The exact distances' tile: four columns of four rows, row after row.


@_primitive(_TILE, types.Array, types.UniTuple(types.int64, TILE), types.int64)
def load_tile(builder: Any, array: Any, offsets: Any, columns: Any) -> Any:
    """Load up to four `columns` from each of four offsets. The other lanes are 0, and read no memory."""
    mask = builder.icmp_signed(
        "<", ir.VectorType(_I64, TILE)(list(range(TILE))), _broadcast(builder, columns, TILE)
    )
    zeros = ir.VectorType(ir.DoubleType(), TILE)(None)
    a, b, c, d = (
        _call(builder, "masked.load.v4f64.p0", zeros.type, address, _I32(8), mask, zeros)
        for address in [_address(builder, array, at, TILE) for at in cgutils.unpack_tuple(builder, offsets)]
    )
    halves = _shuffle(builder, a, b, list(range(8))), _shuffle(builder, c, d, list(range(8)))
    return _shuffle(builder, *halves, list(range(16)))


@_primitive(_TILE_COLUMN)
def zero_column(builder: Any) -> Any:
    return ir.VectorType(ir.DoubleType(), TILE)(None)


@_primitive(types.UniTuple(_TILE_COLUMN, TILE), _Vector)
def tile_columns(builder: Any, tile: Any) -> Any:
    columns = [_shuffle(builder, tile, tile, list(range(first, TILE * TILE, TILE))) for first in range(TILE)]
    return cgutils.pack_array(builder, columns)
