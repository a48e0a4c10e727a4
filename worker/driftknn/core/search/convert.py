"""The loops that convert float64 rows to float32, as conversion_plan.py has planned."""

from typing import NamedTuple

import numpy as np

from driftknn.core.jit import inlined, subroutine
from driftknn.core.search import simd
from driftknn.core.search.column_stats import BLOCK_ROWS
from driftknn.core.search.formulas import CANBERRA, COSINE
from driftknn.core.search.simd import CHUNK, Float32s, Int32s, UInt32s, float64_bits, lowest_bit
from driftknn.core.types import Floats

# Rows are scaled so that no value exceeds this, which keeps sums of squares finite in float32.
MAX_MAGNITUDE = 2.0**50
# For Canberra, magnitudes run from MIN to MAX instead, and ZERO stands in for 0. So no denominator is 0, and
# the product of two stays in range. Raising a magnitude to MIN does not change its term against a value
# above ACCURATE, since that term is 1 to float32's precision either way.
CANBERRA_ZERO, CANBERRA_MIN, CANBERRA_ACCURATE, CANBERRA_MAX = 2.0**-60, 2.0**-35, 2.0**-10, 2.0**60
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Conversion(NamedTuple):
    """How one search converts its rows. In arrays with an entry for each row, the queries come first."""

    formula: int
    kept: UInt32s
    """The numeric columns that are kept, in their new order. `factors` and `centre` are in that order too.

    All three are padded to whole chunks.
    """
    factors: Floats
    centre: Floats
    scale: float
    inverse_norms: Floats
    appended: Float32s
    """(columns, rows): the extra and categorical columns, already in float32."""
    appended_at: int


@inlined
def encode_categories(
    queries: Floats, window: Floats, c: int, column: Floats, table: Int32s, out: Float32s
) -> None:
    """Replace each category of column `c` by the number of the first row that has it, which float32 can hold.

    `column` and the hash table `table` are scratch space. The table's length is a power of two.
    """
    for i in range(len(column)):
        # Adding 0 turns -0 into 0.
        column[i] = (queries[i, c] if i < len(queries) else window[i - len(queries), c]) + 0.0
    for i in range(len(table)):
        table[i] = -1
    shift = np.uint64(64 - lowest_bit(len(table)))
    for i in range(len(column)):
        mixed = np.uint64(float64_bits(column[i])) * _HASH_MULTIPLIER
        slot = np.int64((mixed ^ mixed >> np.uint64(32)) * _HASH_MULTIPLIER >> shift)
        while table[slot] >= 0 and float64_bits(column[table[slot]]) != float64_bits(column[i]):
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot] = i
        out[i] = table[slot]


@subroutine
def convert_rows(conversion: Conversion, rows: Floats, start: int, out: Float32s) -> None:
    """`start` is the number of the first row, counting the queries and then the window.

    A row of `out` is padded to whole chunks.
    """
    formula, kept, factors, centres, scale, inverse_norms, appended, appended_at = conversion
    (n, d), stride = rows.shape, out.shape[1]
    for first in range(0, n, BLOCK_ROWS):
        for c in range(0, appended_at, CHUNK):
            columns = simd.chunk_of_columns(kept, c)
            factor, centre = simd.load_chunk(factors, c, CHUNK), simd.load_chunk(centres, c, CHUNK)
            ahead = (first + BLOCK_ROWS) * d + BLOCK_ROWS * c  # the next block is fetched in order
            for i in range(first, min(first + BLOCK_ROWS, n)):
                simd.prefetch(rows, ahead)
                values, ahead = simd.gather(rows, i * d, columns), ahead + CHUNK
                if formula == CANBERRA:
                    size = simd.maximum(abs(values) * factor, CANBERRA_MIN)
                    size = simd.where(values == 0.0, CANBERRA_ZERO, size)
                    values = simd.where(values < 0.0, size * -1.0, size)
                elif formula == COSINE:
                    values = (values * factor * inverse_norms[np.uint64(start + i)] - centre) * scale
                else:
                    values = (values - centre) * factor * scale
                simd.store(out, i * stride + c, simd.to_float32(values))
    for c in range(len(appended)):
        for i in range(n):
            out[i, appended_at + c] = appended[c, start + i]
