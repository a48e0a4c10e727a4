"""Kernels check no bounds, so they must stay inside their memory, and work whatever it held before."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from driftknn.core.search import nearest, run, set_threads

MARGIN = 4096


@pytest.mark.parametrize("filling", [0x00, 0xFF])
@pytest.mark.parametrize(
    ("metric", "m", "d", "k", "categories"),
    [
        ("canberra", 1000, 7, 3, 0),
        ("canberra", 1025, 9, 40, 4),
        ("cosine", 999, 33, 1, 0),
        ("euclidean", 33_000, 1, 5, 0),
        ("euclidean", 129, 33, 2, 0),  # packed
        ("manhattan", 2048, 6, 3, 6),
    ],
)
def test_a_search_writes_nothing_outside_its_memory(monkeypatch, filling, metric, m, d, k, categories):
    rows = np.random.default_rng(m).integers(0, 9, (m + 300, d)).astype(float)
    rows[::50] = 0 if m > 129 else 4
    search = (rows[m:], rows[:m], k, metric), {"categorical": np.arange(d) < categories}
    real, calls = run._filter_kernel, []

    def fenced(job, categories, coarse, counters, threads, shared, own, buffers):
        padded = [np.full(len(memory) + 2 * MARGIN + 64, filling, np.uint8) for memory in (shared, own)]
        # Start one byte past a cache line, so that alignment wastes the most memory.
        starts = [MARGIN + (1 - each.ctypes.data) % 64 for each in padded]
        places = [slice(at, at + len(memory)) for at, memory in zip(starts, (shared, own), strict=True)]
        outcome = real(
            job, categories, coarse, counters, threads, padded[0][places[0]], padded[1][places[1]], buffers
        )
        calls.extend(
            (np.delete(each, place) == filling).all() for each, place in zip(padded, places, strict=True)
        )
        return outcome

    monkeypatch.setattr(run, "_filter_kernel", fenced)
    set_threads(1)
    found = nearest(*search[0], **search[1])
    assert len(calls) >= 2
    assert all(calls)
    monkeypatch.setattr("driftknn.core.search.filtered_search", run.full_scan)
    assert_array_equal(found, nearest(*search[0], **search[1]))
