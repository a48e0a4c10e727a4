"""The loops that convert float64 rows to float32, as conversion_plan.py has planned."""

import math
from typing import NamedTuple

import numpy as np

from driftknn.core.jit import inlined, subroutine
from driftknn.core.search.formulas import CANBERRA, COSINE
from driftknn.core.search.simd import Float32s, Int32s, UInt32s, float64_bits, lowest_bit, scalar_max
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
    """The numeric columns that are kept, in their new order."""
    factors: Floats
    centre: Floats
    scale: float
    inverse_norms: Floats
    appended: Float32s
    """(columns, rows): the extra and categorical columns, which follow the kept ones, already in float32."""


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
def convert_rows(conversion: Conversion, rows: Floats, start: int, scratch: Float32s, out: Float32s) -> None:
    """`start` is the number of the first row, counting the queries and then the window."""
    formula, kept, factors, centre, scale, inverse_norms, appended = conversion
    n, d = rows.shape
    for i in range(n):
        if formula == CANBERRA:
            for c in range(d):
                magnitude = scalar_max(abs(rows[i, c]) * factors[c], CANBERRA_MIN)
                scratch[c] = math.copysign(magnitude, rows[i, c]) if rows[i, c] != 0 else CANBERRA_ZERO
        elif formula == COSINE:
            inverse_norm = inverse_norms[start + i]
            for c in range(d):
                scratch[c] = (rows[i, c] * factors[c] * inverse_norm - centre[c]) * scale
        else:
            for c in range(d):
                scratch[c] = (rows[i, c] - centre[c]) * factors[c] * scale
        row, whole = out[i], len(kept) & -4
        for c in range(whole >> 2):  # unrolled by hand, since one copy at a time takes twice as long
            row[4 * c], row[4 * c + 1] = scratch[kept[4 * c]], scratch[kept[4 * c + 1]]
            row[4 * c + 2], row[4 * c + 3] = scratch[kept[4 * c + 2]], scratch[kept[4 * c + 3]]
        for c in range(whole, len(kept)):
            row[c] = scratch[kept[c]]
        for c in range(len(appended)):
            out[i, len(kept) + c] = appended[c, start + i]
