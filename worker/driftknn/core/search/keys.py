"""Keys, with which the least of many estimates is found with no branch.

A float that is not negative sorts as its bits do. With a tag in its last 6 bits it is a unique key, and the
least key tells which lane it came from. A tag turns infinity into NaN, whose bits sort last.
"""

from typing import Any

from llvmlite import ir
from numba import types

from driftknn.core.search.primitives import (
    CHUNK,
    FLOAT32_CHUNK,
    FLOAT32S,
    I32,
    I64,
    LANES,
    VectorType,
    address_of,
    broadcast,
    call,
    primitive,
)

_TAGS = 2 * LANES
_INT32S, _INT32_CHUNK = ir.VectorType(I32, LANES), ir.VectorType(I32, CHUNK)


def _load_bits(builder: Any, array: Any, offset: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(array, [offset]), _INT32_CHUNK.as_pointer()), align=4)


def _tagged(builder: Any, bits: Any, first: int) -> Any:
    kind, count = bits.type, bits.type.count
    return builder.or_(builder.and_(bits, kind([-_TAGS] * count)), kind(list(range(first, first + count))))


@primitive(FLOAT32S, VectorType)
def as_keys(builder: Any, values: Any) -> Any:
    """Each lane's tag is its number."""
    return builder.bitcast(_tagged(builder, builder.bitcast(values, _INT32S), 0), values.type)


@primitive(FLOAT32_CHUNK, types.Array, types.int64, types.int32)
def load_keys(builder: Any, array: Any, offset: Any, count: Any) -> Any:
    """Up to 8 more keys, with the tags from 32 on. The other lanes are above every key."""
    is_empty = builder.icmp_signed(">=", _INT32_CHUNK(list(range(CHUNK))), broadcast(builder, count, CHUNK))
    keys = _tagged(builder, _load_bits(builder, array, offset), LANES)
    keys = builder.or_(keys, builder.sext(is_empty, _INT32_CHUNK))
    return builder.bitcast(keys, ir.VectorType(ir.FloatType(), CHUNK))


@primitive(types.float32, types.Array, types.int64, types.int32)
def least_key_from(builder: Any, keys: Any, offset: Any, floor: Any) -> Any:
    """Of the 40 keys from `offset` on, the least whose bits are at least `floor`."""
    least = None
    for first in range(0, LANES + CHUNK, CHUNK):  # the subtraction wraps the lesser keys round to the top
        part = _load_bits(builder, keys, builder.add(offset, I64(first)))
        part = builder.sub(part, broadcast(builder, floor, CHUNK))
        least = part if least is None else call(builder, f"umin.v{CHUNK}i32", part.type, least, part)
    key = builder.add(call(builder, f"vector.reduce.umin.v{CHUNK}i32", I32, least), floor)
    return builder.bitcast(key, ir.FloatType())


@primitive(types.float32, VectorType)
def least_key(builder: Any, keys: Any) -> Any:
    key = call(builder, f"vector.reduce.umin.v{LANES}i32", I32, builder.bitcast(keys, _INT32S))
    return builder.bitcast(key, ir.FloatType())


@primitive(types.none, VectorType, types.Array, types.int64, types.int32)
def follow_tags(builder: Any, keys: Any, names: Any, offset: Any, first: Any) -> None:
    """Replace the 8 names from `offset` on, which are those of the tags from 32 on, by the names of `keys`.

    A lower tag's name is `first` plus the tag.
    """
    tags = builder.and_(builder.bitcast(keys, _INT32_CHUNK), _INT32_CHUNK([_TAGS - 1] * CHUNK))
    places, earlier = (
        builder.and_(tags, _INT32_CHUNK([CHUNK - 1] * CHUNK)),
        _load_bits(builder, names, offset),
    )
    moved = _INT32_CHUNK(ir.Undefined)
    for lane in map(I32, range(CHUNK)):
        name = builder.extract_element(earlier, builder.extract_element(places, lane))
        moved = builder.insert_element(moved, name, lane)
    is_new = builder.icmp_signed("<", tags, _INT32_CHUNK([LANES] * CHUNK))
    moved = builder.select(is_new, builder.add(tags, broadcast(builder, first, CHUNK)), moved)
    builder.store(moved, address_of(builder, names, offset, CHUNK), align=4)


@primitive(FLOAT32_CHUNK, types.Array, types.int64)
def load_eight(builder: Any, array: Any, offset: Any) -> Any:
    return builder.load(address_of(builder, array, offset, CHUNK), align=4)
