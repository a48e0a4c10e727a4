"""After a rehearsal, no kernel is left to compile while messages wait."""

import json
import subprocess
import sys

PROGRAM = """
import numpy as np
from numba.core.dispatcher import Dispatcher

from driftknn.core.clock import Arrival
from driftknn.core.events import NewLabels
from driftknn.core.warmup import warm_up
from tests.core.driving import DISTANCES, LIVE_POLICIES, SCALERS, batch, drifting, stream_with

warm_up()
compile_kernel = Dispatcher.compile
Dispatcher.compile = lambda self, types: print(self.py_func.__name__, types) or compile_kernel(self, types)
batches, labels = drifting([600, 600, 1, 30], columns=5)
batches[0][:, 2] = np.nan
models = [
    {"distance": distance, "normalization": LIVE_POLICIES[at % 5], "scaler": SCALERS[at % 3]}
    for at, distance in enumerate(DISTANCES)
]
for model in [*models, {"auto": True}]:
    for width in 1, 5:
        stream = stream_with(explain=True, spread="first", **model)
        for number, rows in enumerate(batches):
            ids = list(range(len(rows)))
            stream.handle(batch(number, rows[:, :width], ids=ids))
            stream.handle(NewLabels(labels[number][::-1], ids=ids[::-1]))
batches, labels = drifting([5000] + [1] * 15, columns=3)
batches[-2][:, 2] = np.nan
for model in [*models, {"normalization": "window"}]:
    stream = stream_with(window=5000, spread="first", **model)
    for number, rows in enumerate(batches):
        stream.handle(batch(number, rows, labels[number]))
rows, labels = drifting([1] * 400)
events = [batch(number, rows[number], labels[number], [number]) for number in range(400)]
for model in {"window": 50}, {"normalization": "window"}, {"auto": True}:
    stream = stream_with(**model)
    for event in events[:200]:
        stream.handle(event)
    assert stream.handle_run(events[200:], [Arrival(0.0, 0.0)] * 200, 1 << 30)
"""


def test_nothing_compiles_after_the_warm_up(pytestconfig):
    late = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=pytestconfig.rootpath, text=True)
    assert late == ""


DEMO = """
import atexit
from driftknn.core.search.run import _filter_kernel
from driftknn_cli.main import main

atexit.register(lambda: print(bool(_filter_kernel.signatures)))
main()
"""


def test_a_slow_demo_needs_no_filter_and_scores_the_same():
    def run(*pace):
        words = ("demo", "sea", "--limit", "3000", "--json", "--metrics-port", "0", *pace)
        record, has_filter = subprocess.check_output([sys.executable, "-c", DEMO, *words]).splitlines()
        return json.loads(record)["correct"], has_filter

    correct, has_filter = run()
    assert has_filter == b"True"
    assert run("--rate", "8000") == (correct, b"False")
