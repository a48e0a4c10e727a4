"""Exact k-nearest-neighbour search: a float32 filter, then float64 for the rows that pass it.

docs/search.md explains the method, and why the filter never changes a result.
"""

from functools import lru_cache
from typing import Literal

import numpy as np

from driftknn.core.search import kernel
from driftknn.core.search.exact import Distance
from driftknn.core.search.run import Job, scan, sift
from driftknn.core.search.sketch import can_sketch
from driftknn.core.search.threads import set_threads, thread_count
from driftknn.core.types import Flags, Floats, Ints

__all__ = ["Metric", "nearest", "set_threads", "warm_up"]

Metric = Literal["canberra", "euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski", "cosine"]

_FORMULAS = {
    "canberra": kernel.CANBERRA,
    "euclidean": kernel.EUCLIDEAN,
    "sqeuclidean": kernel.SQEUCLIDEAN,
    "manhattan": kernel.MANHATTAN,
    "chebyshev": kernel.CHEBYSHEV,
    "cosine": kernel.COSINE,
}
_POWERS = {1.0: kernel.MANHATTAN, 1.5: kernel.THREE_HALVES, 2.0: kernel.EUCLIDEAN}
# Work is counted in terms of the exact scan. Preparing the filter costs so many, plus so many queries' worth.
_FILTER_TERMS, _FILTER_QUERIES = 200_000, 12
# Less than this is not worth handing to another thread.
_THREAD_TERMS = 4_000_000

# glibc keeps freed memory in proportion to the largest block that it has seen freed. Without this one, each
# search would give its arrays back to the system and fault them in again, a third of its time on wide rows.
np.empty(2**24, np.uint8)


def nearest(
    queries: Floats,
    window: Floats,
    k: int,
    metric: Metric,
    *,
    p: float = 2.0,
    weights: Floats | None = None,
    categorical: Flags | None = None,
) -> tuple[Ints, Floats]:
    """Indices into `window` and true distances, both (len(queries), min(k, len(window))), nearest first.

    `queries` (n, d) and `window` (m, d) are finite; unless they are C-contiguous float64, they are copied.
    Of equally distant rows the higher index comes first. `weights` (d,), none negative, multiplies each
    column's absolute difference, Canberra term or cosine component. In `categorical` (d,) columns only
    equality counts. `p` is Minkowski's.
    """
    queries, window = _packed(queries), _packed(window)
    (n, d), m = queries.shape, len(window)
    if window.shape[1] != d or k < 1 or m < 1:
        raise ValueError(f"cannot find {k} neighbours of {queries.shape} in {window.shape}")
    k = min(k, m)
    formula = _POWERS.get(p, kernel.MINKOWSKI) if metric == "minkowski" else _FORMULAS[metric]
    columns = _plain_columns(d)
    if weights is not None or categorical is not None:
        columns = columns.copy()
        columns[0] = 1.0 if weights is None else weights
        columns[1] = 0.0 if categorical is None else categorical
    distance = Distance(formula, float(p), columns, categorical is not None and bool(categorical.any()))
    job = Job(distance, queries, window, _newest_first(m), np.empty((n, k), np.int64), np.empty((n, k)))

    effort = kernel.POW_TERMS * n if formula == kernel.MINKOWSKI else n
    terms = m * (d + 4)
    filtered = (effort - _FILTER_QUERIES) * terms > _FILTER_TERMS and m >= 3 * k
    threads = min(thread_count(), effort * terms // _THREAD_TERMS, n) or 1
    if filtered and can_sketch(distance, n, m, d):
        sift(job, threads)
    else:
        scan(job, threads)
    return job.found, job.distances


def _packed(rows: Floats) -> Floats:
    """Kernels read by address, and numba would compile them all again for an array that is read-only."""
    return rows if rows.flags.carray and rows.dtype == np.float64 else np.array(rows, np.float64, order="C")


@lru_cache(maxsize=8)
def _newest_first(m: int) -> kernel.Rows:
    """In this order a tie never displaces a row already chosen."""
    return np.arange(m - 1, -1, -1, dtype=np.int32)


@lru_cache(maxsize=64)
def _plain_columns(d: int) -> Floats:
    return np.stack([np.ones(d), np.zeros(d)])


def warm_up() -> None:
    """Compile, or load from the disk cache, every kernel."""
    rows = np.linspace(1e200, 2e200, 1024).reshape(-1, 2)
    nearest(rows, rows, 1, "canberra", categorical=np.array([True, False]))
    nearest(rows, rows, 1, "cosine")
    nearest(rows[:1], rows, 1, "cosine")
