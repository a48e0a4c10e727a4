"""Checks of every cell of a table, in one pass and with no temporary array."""

from driftknn.core.jit import compiled, kernel
from driftknn.core.search import simd
from driftknn.core.search.simd import CHUNK, float64_bits
from driftknn.core.types import Floats

_CELLS_AT_ONCE = 1024


@kernel
def is_finite(values: Floats) -> bool:
    """Whether no cell of a C-contiguous table is missing or infinite."""
    last = values.size & -CHUNK
    zero_if_finite = simd.load_chunk(values, last, values.size - last) * 0.0
    for at in range(0, last, CHUNK):
        simd.prefetch(values, at + _CELLS_AT_ONCE)
        zero_if_finite += simd.load_chunk(values, at, CHUNK) * 0.0
    return bool(simd.unordered_sum(zero_if_finite) == 0)


@compiled
def same_bits(values: Floats, others: Floats) -> bool:
    """Whether two tables of one shape are identical, so that missing cells match."""
    ours, theirs = values.ravel(), others.ravel()
    for start in range(0, len(ours), _CELLS_AT_ONCE):
        differences, left, right = 0, ours[start : start + _CELLS_AT_ONCE], theirs[start:]
        for cell in range(len(left)):
            differences |= float64_bits(left[cell]) ^ float64_bits(right[cell])
        if differences:
            return False
    return True
