"""numba's types for SIMD vectors, and the means to write an operation on them as LLVM IR."""

from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

Emit: TypeAlias = Callable[..., Any]

LANES, TILE, CHUNK = 32, 4, 8
I32, I64 = ir.IntType(32), ir.IntType(64)
_ELEMENTS = {"f32": ir.FloatType(), "f64": ir.DoubleType(), "i1": ir.IntType(1)}


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: str, count: int) -> None:
        self.element, self.count = element, count
        super().__init__(f"{element}x{count}")


register_model(VectorType)(
    lambda manager, kind: models.PrimitiveModel(
        manager, kind, ir.VectorType(_ELEMENTS[kind.element], kind.count)
    )
)
FLOAT32S, FLOAT64_TILE, TILE_COLUMN = (
    VectorType("f32", LANES),
    VectorType("f64", TILE * TILE),
    VectorType("f64", TILE),
)
FLOAT64_CHUNK, FLOAT32_CHUNK = VectorType("f64", CHUNK), VectorType("f32", CHUNK)


def define(name: Any, emit: Emit, result: Any, *parameters: Any) -> None:
    """Make `name` callable in kernels. `emit` gets the builder, then the arguments as `parameters` say.

    A parameter is `VectorType` (a number is copied to every lane), `types.Array` (its address) or a number
    type. `result` is a type, or a function of the last vector's type.
    """

    def returned(*given: Any) -> Any:
        vectors = [kind for kind in given if isinstance(kind, VectorType)]
        if isinstance(result, types.Type):
            return result
        return result(vectors[-1]) if vectors else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def convert(parameter: Any, kind: Any, value: Any) -> Any:
            if parameter is types.Array:
                return context.make_array(kind)(context, builder, value).data
            if isinstance(kind, VectorType):
                return value
            if parameter is not VectorType:
                return context.cast(builder, value, kind, parameter)
            shape = numbers_like(
                next((each for each in signature.args if isinstance(each, VectorType)), None)
            )
            element = types.float64 if shape.element == "f64" else types.float32
            return broadcast(builder, context.cast(builder, value, kind, element), shape.count)

        value = emit(builder, *map(convert, parameters, signature.args, values))
        return context.get_dummy_value() if value is None else value

    # numba reads the number of arguments from the signature.
    typers = {
        0: lambda: returned(),
        1: lambda a: returned(a),
        2: lambda a, b: returned(a, b),
        3: lambda a, b, c: returned(a, b, c),
        4: lambda a, b, c, d: returned(a, b, c, d),
    }
    type_callable(name)(lambda context: typers[len(parameters)])
    accepted = [types.Any] * len(parameters)
    if name is not emit:  # An operator, which numba already has for other types.
        accepted[0] = VectorType
    lower_builtin(name, *accepted)(lower)


def primitive(result: Any, *parameters: Any) -> Callable[[Emit], Emit]:
    def register(emit: Emit) -> Emit:
        define(emit, emit, result, *parameters)
        return emit

    return register


def same(kind: VectorType) -> VectorType:
    return kind


def numbers_like(kind: VectorType | None) -> VectorType:
    """The vector of numbers that has as many lanes as `kind`, which may be a comparison's outcome."""
    return FLOAT32S if kind is None or kind.count == LANES else VectorType("f64", kind.count)


def shuffle(builder: Any, left: Any, right: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(I32, len(lanes)), lanes))


def broadcast(builder: Any, number: Any, count: int) -> Any:
    one = builder.insert_element(ir.VectorType(number.type, 1)(ir.Undefined), number, I32(0))
    return shuffle(builder, one, one, [0] * count)


def call(builder: Any, name: str, result: Any, *values: Any, flags: tuple[str, ...] = ()) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, values, fastmath=flags)


def address_of(builder: Any, array: Any, offset: Any, count: int) -> Any:
    return builder.bitcast(
        builder.gep(array, [offset]), ir.VectorType(array.type.pointee, count).as_pointer()
    )
