"""The time that `driftknn reproduce` takes for Table V's 32 Covertype cells, on two cores.

It needs Covertype in DRIFTKNN_DATA_DIR or the cache, or downloads it.
The clock covers the whole command: reading the file, the cells, two runs with the spread refitted, and the
report. Only compiling is left out, by a short run beforehand. The peer is timed on a sample and scaled up.
"""

import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

from benchmarks.report import argument_parser, print_table
from driftknn_cli.study import paper
from driftknn_producers.offline import batches_of
from driftknn_producers.options import SourceOptions
from driftknn_producers.sources import open_source

CORES = 2
SAMPLE_EVERY = 200


def reproduce(*args):
    """The command's cells and its wall-clock seconds."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "driftknn_cli", "reproduce", "--json", "--out", out]
        began = time.perf_counter()
        done = subprocess.run([*command, "--jobs", str(CORES), *args], capture_output=True, text=True)
        seconds = time.perf_counter() - began
    if done.returncode:
        sys.exit(done.stderr)
    return [json.loads(line) for line in done.stdout.splitlines()], seconds


def peer_seconds():
    """An estimate of scikit-learn's time to fit and predict all 32 cells, with perfect use of the cores."""
    source = open_source("covertype", SourceOptions(data_dir=os.environ.get("DRIFTKNN_DATA_DIR")))
    batches = [(rows.values, labels) for rows, labels in batches_of(source)]
    sample = range(1, len(batches), SAMPLE_EVERY)
    covariance = np.cov(batches[0][0].T)
    variances = np.where(covariance.diagonal() > 0, covariance.diagonal(), 1)
    extras = {
        "minkowski": {"p": 1.5},
        "seuclidean": {"metric_params": {"V": variances}},
        "mahalanobis": {"metric_params": {"VI": np.linalg.pinv(covariance)}},
    }
    began = time.process_time()
    with threadpool_limits(1):
        for distance in paper.DISTANCES:
            peer = KNeighborsClassifier(3, metric=distance, **extras.get(distance, {}))
            for number in sample:
                peer.fit(*batches[number - 1]).predict(batches[number][0])
    return (time.process_time() - began) / len(sample) * (len(batches) - 1) * len(paper.POLICIES) / CORES


def main():
    argument_parser(__doc__).parse_args()
    reproduce("--tables", "IV", "--datasets", "sea-f1", "--trials", "1")
    cells, seconds = reproduce("--tables", "V", "--datasets", "covertype")
    assert len(cells) == 32
    peer = peer_seconds()
    agreeing = sum(abs(cell["difference"]) <= paper.TOLERANCE for cell in cells)
    print_table(
        f"Table V's 32 Covertype cells on {CORES} cores ({agreeing} within {paper.TOLERANCE} of the paper)",
        ["", "seconds", "time / driftknn's"],
        [
            ["`driftknn reproduce`", f"{seconds:.0f}", "1.0"],
            [
                f"scikit-learn, estimated from every {SAMPLE_EVERY}th batch",
                f"{peer:.0f}",
                f"{peer / seconds:.1f}",
            ],
        ],
    )


if __name__ == "__main__":
    main()
