"""The loops that convert float64 rows to float32."""

import math
from typing import NamedTuple

import numpy as np

from driftknn.core.search.kernel import CANBERRA, COSINE, Rows, Singles, inlined, inner
from driftknn.core.search.lanes import greater, lowest_bit
from driftknn.core.types import Floats, Ints

# Canberra: magnitudes run from FAINT to LOUD, and NOUGHT stands in for 0, so no denominator is 0 and the
# product of two stays in range. From CLEAR up, a term is 1 against anything faint, to float32's precision.
NOUGHT, FAINT, CLEAR, LOUD = 2.0**-60, 2.0**-35, 2.0**-10, 2.0**60
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Sketch(NamedTuple):
    """One search's recipe for sketching. Where there is an entry a row, the queries come first."""

    formula: int
    kept: Ints
    factors: Floats
    centre: Floats
    scale: float
    inverse_lengths: Floats
    """Only the cosine needs them."""
    ready: Singles
    """(columns, rows): the sketch's columns after the `kept` ones, which need no conversion."""


@inlined
def number(queries: Floats, window: Floats, c: int, column: Floats, table: Rows, out: Singles) -> None:
    """Give each category of column `c` the place where it first occurs, a number that float32 can hold.

    `column` and `table` are room to work in, the second a power of two long.
    """
    for i in range(len(column)):
        # Adding 0 turns -0 into 0.
        column[i] = (queries[i, c] if i < len(queries) else window[i - len(queries), c]) + 0.0
    for i in range(len(table)):
        table[i] = -1
    patterns = column.view(np.int64)
    shift = np.uint64(64 - lowest_bit(len(table)))
    for i in range(len(patterns)):
        mixed = np.uint64(patterns[i]) * _GOLDEN
        slot = np.int64((mixed ^ mixed >> np.uint64(32)) * _GOLDEN >> shift)
        while table[slot] >= 0 and patterns[table[slot]] != patterns[i]:
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot] = i
        out[i] = table[slot]


@inner
def convert(sketch: Sketch, rows: Floats, start: int, row: Singles, out: Singles) -> None:
    """Sketch rows that begin at `start`, counting the queries first. `row` is room to work in."""
    formula, kept, factors, centre, scale, inverses, ready = sketch
    n, d = rows.shape
    for i in range(n):
        if formula == CANBERRA:
            for c in range(d):
                size = greater(abs(rows[i, c]) * factors[c], FAINT)
                row[c] = math.copysign(size, rows[i, c]) if rows[i, c] != 0 else NOUGHT
        elif formula == COSINE:
            inverse = inverses[start + i]
            for c in range(d):
                row[c] = (rows[i, c] * factors[c] * inverse - centre[c]) * scale
        else:
            for c in range(d):
                row[c] = (rows[i, c] - centre[c]) * factors[c] * scale
        for c in range(len(kept)):
            out[i, c] = row[np.uint64(kept[c])]
        for c in range(len(ready)):
            out[i, len(kept) + c] = ready[c, start + i]
