"""Kernels are compiled only once, and give the same bits on any CPU."""

import os
import pickle
import subprocess
import sys

import numpy as np
from numpy.testing import assert_array_equal

from driftknn.core.search import nearest, warm_up
from tests.search.cases import DISTANCES, SHAPES, split

SEARCH = """
import pickle, sys
from numba.core.event import install_recorder
from driftknn.core.search import nearest

with install_recorder("numba:compile") as compiled:
    results = [nearest(*arguments, **options) for arguments, options in pickle.load(sys.stdin.buffer)]
pickle.dump((results, len(compiled.buffer)), sys.stdout.buffer)
"""


def python(program, given, **environment):
    command = [sys.executable, "-c", program]
    return subprocess.check_output(command, input=given, env=os.environ | environment)


def searches():
    rng = np.random.default_rng(7)
    for shape, d, k, unit in [("nearly tied", 7, 5, 1), ("below float32", 37, 40, 1), ("grid", 2, 1, 1e300)]:
        queries, window = split(SHAPES[shape](rng, (1200, d)) * unit, 1100)
        for metric, p in DISTANCES:
            yield (queries, window, k, metric), {"p": p}
        mixed = {"weights": rng.random(d), "categorical": np.arange(d) == 0}
        yield (queries, window, k, "canberra"), mixed
        yield (queries[:1], window, k, "cosine"), mixed
    rows = rng.random((600, 40)) * np.where(np.arange(40) < 3, 1e4, 1)
    yield (*split(rows, 500), 3, "manhattan"), {"return_distances": False}  # with minor columns
    yield (*split(rng.random((600, 64)), 500), 5, "euclidean"), {}  # estimated in 16 bits


def test_after_warm_up_no_input_makes_another_process_compile():
    warm_up()
    calls = list(searches())
    for (queries, window, *_), _ in calls[::5]:
        queries.flags.writeable = window.flags.writeable = False
    _, compilations = pickle.loads(python(SEARCH, pickle.dumps(calls, protocol=5)))
    assert compilations == 0


def test_a_cpu_without_wide_vectors_or_fused_arithmetic_gives_the_same_bits():
    calls = list(searches())
    printed = python(SEARCH, pickle.dumps(calls), NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")
    for (arguments, options), result in zip(calls, pickle.loads(printed)[0], strict=True):
        for theirs, ours in zip(result, nearest(*arguments, **options), strict=True):
            assert_array_equal(theirs, ours)
