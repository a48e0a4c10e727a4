"""Distances whose sums overflow or underflow float64, computed as a fraction and a separate exponent."""

import math

import numpy as np

from driftknn.core.jit import kernel, subroutine
from driftknn.core.search import exact, formulas
from driftknn.core.search.exact import Job, RankBuffers
from driftknn.core.search.formulas import Distance
from driftknn.core.types import Floats, Ints

_ZERO_EXPONENT = -10_000  # stands for the exponent of 0, and is below that of any product or square


@subroutine
def _normalize(distance: Distance, values: Floats, exponents: Ints) -> int:
    """Weight values * 2**exponents, and divide by 2**shift to bring the largest near 1. Return shift."""
    shift = _ZERO_EXPONENT
    for c in range(len(values)):
        value, exponent = math.frexp(values[c])
        weight, weight_exponent = math.frexp(distance.columns[0, c])
        values[c] = value * weight
        exponents[c] += exponent + weight_exponent
        if values[c] != 0:
            shift = max(shift, exponents[c])
    for c in range(len(values)):
        values[c] = math.ldexp(values[c], exponents[c] - shift)
    return shift


@subroutine
def _cosine(distance: Distance, a: Floats, b: Floats, parts: Floats, exponents: Ints) -> float:
    for side, row in enumerate((a, b)):
        for c in range(len(row)):
            parts[side, c], exponents[c] = 1.0 if distance.columns[1, c] else row[c], 0
        _normalize(distance, parts[side], exponents)
    dot = left = right = 0.0
    for c in range(len(a)):
        if not distance.columns[1, c] or a[c] == b[c]:
            dot += parts[0, c] * parts[1, c]
        left += parts[0, c] * parts[0, c]
        right += parts[1, c] * parts[1, c]
    return 1.0 - min(max(dot / (math.sqrt(left) * math.sqrt(right)), -1.0), 1.0)


@subroutine
def _rescaled(distance: Distance, a: Floats, b: Floats, diffs: Floats, exponents: Ints) -> tuple[float, int]:
    """The distance as value * 2**exponent, from differences that are scaled to be near 1."""
    formula = distance.formula
    for c in range(len(a)):
        x, y, exponents[c] = a[c], b[c], 0
        if distance.columns[1, c] or x == y:
            diffs[c] = x != y
            continue
        if abs(x) + abs(y) == math.inf:
            x, y, exponents[c] = x / 2, y / 2, formula != formulas.CANBERRA
        diffs[c] = abs(x - y) / (abs(x) + abs(y)) if formula == formulas.CANBERRA else abs(x - y)
    shift = _normalize(distance, diffs, exponents)
    total = 0.0
    for c in range(len(a)):
        if formula == formulas.CHEBYSHEV:
            total = max(total, diffs[c])
        elif formula in (formulas.EUCLIDEAN, formulas.SQEUCLIDEAN):
            total += diffs[c] * diffs[c]
        else:
            is_power = formula in (formulas.MINKOWSKI, formulas.MINKOWSKI_1_5)
            total += math.pow(diffs[c], distance.p) if is_power else diffs[c]
    return exact.take_root(distance, total), 2 * shift if formula == formulas.SQEUCLIDEAN else shift


@kernel
def rank_out_of_range(
    job: Job, start: int, stop: int, buffers: RankBuffers, scratch: tuple[Floats, Ints, Ints]
) -> None:
    """Answer the queries that `rank` marked. Distances are rounded to float64 only once they are in order.

    The arrays in `scratch` have the shapes (2, d), (d,) and (k,).
    """
    distance, queries, window, all_rows, indices, distances, _ = job
    (parts, part_exponents, exponents), totals, k = scratch, buffers.totals, indices.shape[1]
    for i in range(start, stop):
        if indices[i, 0] != exact.OUT_OF_RANGE:
            continue
        first, last = buffers.starts[i - start], buffers.starts[i - start + 1]
        rows = buffers.candidates[first:last] if first < last else all_rows
        found, fractions = indices[i], distances[i]
        exact.measure(distance, queries, i, window, rows, totals)
        for j in range(len(rows)):
            # A distance that float64 can hold keeps the bits that `rank` gives it, whatever the other rows.
            row, value, shift = np.int64(rows[j]), exact.take_root(distance, totals[j]), 0
            if distance.formula == formulas.COSINE:
                if math.isnan(value):
                    value = _cosine(distance, queries[i], window[row], parts, part_exponents)
            elif distance.formula >= formulas.FIRST_SCAN_ONLY:
                if not value < math.inf:  # it overflowed, so it ranks last and is reported as infinite
                    value, shift = 1.0, -_ZERO_EXPONENT
            elif not exact.in_range(totals[j], value):
                value, shift = _rescaled(distance, queries[i], window[row], parts[0], part_exponents)
            fraction, exponent = math.frexp(value)
            exponent = exponent + shift if value else _ZERO_EXPONENT
            at = min(j, k)
            while at and (exponent, fraction, -row) < (exponents[at - 1], fractions[at - 1], -found[at - 1]):
                if at < k:
                    exponents[at], fractions[at] = exponents[at - 1], fractions[at - 1]
                    found[at] = found[at - 1]
                at -= 1
            if at < k:
                exponents[at], fractions[at], found[at] = exponent, fraction, row
        for at in range(k):
            distances[i, at] = math.ldexp(fractions[at], exponents[at])
