"""Exact k-nearest-neighbour search: a float32 filter, then float64 distances for the rows that pass it.

docs/search.md explains the method, and why the filter never changes a result. Throughout this package, n is
the number of queries, m the number of window rows, and d the number of columns.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import numpy as np

from driftknn.core.search.conversion_plan import can_convert
from driftknn.core.search.exact import Job
from driftknn.core.search.formulas import MINKOWSKI, POW_COST, Distance, Metric, formula_of
from driftknn.core.search.run import filtered_search, full_scan
from driftknn.core.search.simd import Int32s
from driftknn.core.threads import set_threads, thread_count
from driftknn.core.types import Flags, Floats, Ints

__all__ = ["Metric", "may_filter", "nearest", "scans_only", "set_threads", "warm_up"]

# Work is counted in terms: one column of one pair of rows, in a full scan. Setting up the filter costs a
# fixed number of terms, plus as much as scanning the window for a few queries.
_FILTER_SETUP_TERMS, _FILTER_SETUP_QUERIES = 200_000, 12
# Less work than this is not worth handing to another thread.
_TERMS_PER_THREAD = 4_000_000
_FLOAT64 = np.dtype(np.float64)

# glibc keeps freed memory in proportion to the largest block that it has seen freed. Without this block, each
# search would return its arrays to the system and fault them in again, a third of its time on wide rows.
np.empty(2**24, np.uint8)

_may_filter = True


@contextmanager
def scans_only() -> Iterator[None]:
    """For a job too small to repay compiling the filter. It holds for all threads, and changes no result."""
    global _may_filter
    before, _may_filter = _may_filter, False
    try:
        yield
    finally:
        _may_filter = before


def may_filter() -> bool:
    return _may_filter


def nearest(
    queries: Floats,
    window: Floats,
    k: int,
    metric: Metric,
    *,
    p: float = 2.0,
    weights: Floats | None = None,
    categorical: Flags | None = None,
    return_distances: bool = True,
) -> tuple[Ints, Floats]:
    """Indices into `window` and true distances, both (len(queries), min(k, len(window))), nearest first.

    `queries` (n, d) and `window` (m, d) are finite; unless they are C-contiguous float64, they are copied.
    Of equally distant rows the higher index comes first. `weights` (d,), none negative, multiplies each
    column's absolute difference, Canberra term or cosine component. In `categorical` (d,) columns only
    equality counts. `p` is the order of the Minkowski distance.

    Without `return_distances` the distances have no column. The indices are the same, and come sooner.
    """
    queries, window = _contiguous(queries), _contiguous(window)
    (n, d), m = queries.shape, len(window)
    if window.shape[1] != d or k < 1 or m < 1:
        raise ValueError(f"cannot find {k} neighbours of {queries.shape} in {window.shape}")
    k = min(k, m)
    columns = _default_columns(d)
    if weights is not None or categorical is not None:
        columns = columns.copy()
        columns[0] = 1.0 if weights is None else weights
        columns[1] = 0.0 if categorical is None else categorical
    has_categories = categorical is not None and bool(np.count_nonzero(categorical))
    distance = Distance(formula_of(metric, p), float(p), columns, has_categories)
    indices, distances = np.empty((n, k), np.int64), np.empty((n, k))
    job = Job(distance, queries, window, _newest_first(m), indices, distances, return_distances)

    effort = n * POW_COST if distance.formula == MINKOWSKI else n
    terms = m * (d + 4)
    filter_pays = (effort - _FILTER_SETUP_QUERIES) * terms > _FILTER_SETUP_TERMS and m >= 3 * k
    threads = min(thread_count(), effort * terms // _TERMS_PER_THREAD, n) or 1
    if _may_filter and filter_pays and can_convert(distance, n, m, d):
        filtered_search(job, threads)
    else:
        full_scan(job, threads)
    return indices, distances if return_distances else distances[:, :0]


def _contiguous(rows: Floats) -> Floats:
    """Kernels read rows by address. A read-only array is copied too, or numba would compile for it again."""
    return rows if rows.flags.carray and rows.dtype == _FLOAT64 else np.array(rows, np.float64, order="C")


@lru_cache(maxsize=8)
def _newest_first(m: int) -> Int32s:
    """The order of a full scan. The newer row wins a tie, so a tie never displaces a row already chosen."""
    return np.arange(m - 1, -1, -1, dtype=np.int32)


@lru_cache(maxsize=64)
def _default_columns(d: int) -> Floats:
    return np.stack([np.ones(d), np.zeros(d)])


def warm_up() -> None:
    """Compile every kernel, or load it from the disk cache."""
    rows = np.linspace(1e200, 2e200, 1024).reshape(-1, 2)
    nearest(rows, rows, 1, "canberra", categorical=np.array([True, False]))
    nearest(rows, rows, 1, "cosine")
    nearest(rows[:1], rows, 1, "cosine")
