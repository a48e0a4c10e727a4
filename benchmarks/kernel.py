"""The search beside scikit-learn, FAISS and River, with each target and whether it is met.

Run with `python -m benchmarks.kernel`, on a quiet machine. It needs Electricity, Covertype and Gas, or the
first rows of Gas as gas-first-*.libsvm.gz, in DRIFTKNN_DATA_DIR. A step learns 1,000 rows and predicts the
next 1,000 with k = 3. A time is the mean step of the fastest pass, in which a new model takes three steps.
"""

import functools
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import faiss
import numba
import numpy as np
from river import neighbors, utils
from sklearn.neighbors import VALID_METRICS, KNeighborsClassifier
from threadpoolctl import threadpool_limits

from benchmarks.report import table, target, targets
from driftknn import StreamClassifier
from driftknn.core.search import lanes, nearest, set_threads, warm_up
from driftknn.core.search.threads import usable_cpus
from driftknn_producers.options import SourceOptions
from driftknn_producers.sources import open_source

ROWS, STEPS, K, P = 1000, 3, 3, 1.5
LARGE = 100_000
FAISS_METRICS = {
    "canberra": faiss.METRIC_Canberra,
    "euclidean": faiss.METRIC_L2,
    "manhattan": faiss.METRIC_L1,
    "chebyshev": faiss.METRIC_Linf,
    "minkowski": faiss.METRIC_Lp,
    "cosine": faiss.METRIC_INNER_PRODUCT,
}
FLATTERING = ("seuclidean", "mahalanobis")


def read(source, limit=None):
    """The rows without a missing cell, which the peers would refuse."""
    options = SourceOptions(data_dir=os.environ.get("DRIFTKNN_DATA_DIR"), limit=limit, batch_size=2 * LARGE)
    chunk = next(open_source(source, options).chunks())
    X = np.column_stack([column.to_numpy(zero_copy_only=False) for column in chunk.features.columns])
    whole = ~np.isnan(X).any(axis=1)
    return X[whole], np.unique(chunk.labels, return_inverse=True)[1][whole]


def datasets():
    prefixes = Path(os.environ.get("DRIFTKNN_DATA_DIR", ".")).glob("gas-first-*.libsvm.gz")
    few, many = (STEPS + 1) * ROWS, LARGE + (STEPS + 1) * ROWS
    return {
        "SEA": read("sea", many),
        "Electricity": read("electricity"),
        "Covertype": read("covertype", many),
        "Gas": read(str(next(prefixes, "gas")), few),
    }


def noise():
    """128 uniform columns: the worst case, since no box can be skipped."""
    rows = (STEPS + 1) * ROWS
    return np.random.default_rng(0).random((rows, 128)), np.arange(rows) % 2


def resampled(X, y, rows):
    """A longer stream: rows drawn at random, with 5% noise."""
    random = np.random.default_rng(0)
    drawn = random.integers(len(X), size=rows)
    return X[drawn] * random.normal(1, 0.05, (rows, X.shape[1])), y[drawn]


def fastest(run, seconds=0.4):
    """The least of the times that `run` reports, over at least two runs."""
    times, end = [run()], time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < end:
        times.append(run())
    return min(times)


def clock(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def steps(X, y, start=0):
    for at in range(start, start + STEPS * ROWS, ROWS):
        yield X[at : at + ROWS], y[at : at + ROWS], X[at + ROWS : at + 2 * ROWS]


def ours(X, y, distance, window=ROWS):
    def run():
        order = {"p": P} if distance == "minkowski" else {}
        model, start = StreamClassifier(distance=distance, k=K, window=window, **order), window - ROWS
        if start:
            model.learn(X[:start], y[:start])
        return statistics.mean(
            clock(model.learn, rows, labels) + clock(model.predict, queries)
            for rows, labels, queries in steps(X, y, start)
        )

    return fastest(run)


def peer(fit, X, y, queries=ROWS):
    """`fit(rows, labels)` returns a function that predicts. Its time on fewer queries is scaled up."""
    times = []
    for rows, labels, following in steps(X, y):
        start = time.perf_counter()
        predict = fit(rows, labels)
        times.append(time.perf_counter() - start + clock(predict, following[:queries]) * ROWS / queries)
    return statistics.mean(times)


def best_peer(fits, X, y):
    """The fastest of a peer's algorithms. One that needs over half a second a step is timed on 25 queries."""
    rough = [peer(fit, X, y, 25) for fit in fits]
    if min(rough) > 0.5:
        return min(rough)
    # On so few queries fixed costs loom large, so only the hopeless are left out.
    hopeful = [fit for fit, estimate in zip(fits, rough, strict=True) if estimate < max(0.15, 2 * min(rough))]
    return min(fastest(functools.partial(peer, fit, X, y), 0.2) for fit in hopeful)


def fit_sklearn(distance, algorithm, rows, labels):
    options = {"p": P} if distance == "minkowski" else {}
    if distance == "seuclidean":
        options["metric_params"] = {"V": np.maximum(rows.var(axis=0, ddof=1), 1e-12)}
    if distance == "mahalanobis":
        options["metric_params"] = {"VI": np.linalg.pinv(np.cov(rows.T), hermitian=True)}
    return KNeighborsClassifier(K, metric=distance, algorithm=algorithm, **options).fit(rows, labels).predict


def sklearn(X, y, distance):
    algorithms = [name for name in ("brute", "kd_tree", "ball_tree") if distance in VALID_METRICS[name]]
    return best_peer([functools.partial(fit_sklearn, distance, name) for name in algorithms], X, y)


def fit_faiss(distance, rows, _):
    """The search alone: FAISS is not charged for a vote."""

    def singles(values):
        values = values.astype(np.float32)
        if distance == "cosine":
            faiss.normalize_L2(values)
        return values

    index = faiss.IndexFlat(rows.shape[1], FAISS_METRICS[distance])
    index.metric_arg = P
    index.add(singles(rows))
    return lambda queries: index.search(singles(queries), K)


def fit_river(rows, labels):
    euclidean = functools.partial(utils.math.minkowski_distance, p=2)
    model = neighbors.KNNClassifier(K, engine=neighbors.LazySearch(ROWS, dist_func=euclidean), weighted=False)
    for row, label in zip(rows.tolist(), labels.tolist(), strict=True):
        model.learn_one(dict(enumerate(row)), label)
    return lambda queries: [model.predict_one(dict(enumerate(row))) for row in queries.tolist()]


def against_peers(data):
    rows, apart, gains, over_faiss = [], [], {}, []
    for name, (X, y) in data.items():
        for distance in (*FAISS_METRICS, *FLATTERING):
            own, other = ours(X, y, distance), sklearn(X, y, distance)
            row = [
                f"{name} ({X.shape[1]})",
                distance,
                f"{own * 1e3:.2f}",
                f"{other * 1e3:.1f}",
                f"{other / own:.1f}",
            ]
            if distance in FLATTERING:
                apart.append(row)
                continue
            flat = best_peer([functools.partial(fit_faiss, distance)], X, y)
            river = f"{peer(fit_river, X, y, 10) * 1e3:,.0f}" if distance == "euclidean" else ""
            rows.append([*row, f"{flat * 1e3:.1f}", f"{flat / own:.1f}", river])
            gains[name, distance] = other / own
            over_faiss.append(flat / own)
    header = ["data (columns)", "distance", "driftknn, ms", "scikit-learn, ms", "ratio"]
    table("One thread each", [*header, "FAISS, ms", "ratio", "River, ms"], rows)
    table("Distances that flatter driftknn, counted in no target", header, apart)
    return [
        target("Canberra on Covertype, over scikit-learn", gains["Covertype", "canberra"], 4),
        *[
            target(f"Canberra at {X.shape[1]} columns, over scikit-learn", gains[name, "canberra"], 10)
            for name, (X, _) in data.items()
        ],
        target("Geometric mean, over scikit-learn", statistics.geometric_mean(gains.values()), 10),
        target("Worst case, over scikit-learn", min(gains.values()), 1.5),
        target("Worst case, over FAISS", min(over_faiss), 1),
    ]


@numba.njit(nogil=True)
def multiply_and_add(numbers, rounds):
    """Three vectors of 32 lanes, in registers, in chains enough to keep every arithmetic unit busy."""
    a, b, c = lanes.load(numbers, 0), lanes.load(numbers, 32), lanes.load(numbers, 64)
    for _ in range(rounds):
        a, b, c = a * 0.5 + 1.0, b * 0.5 + 1.0, c * 0.5 + 1.0
    lanes.store(numbers, 0, a + b + c)


def peak_rate(threads=1, rounds=5_000_000):
    """Floating-point operations a second, on so many threads together."""
    with ThreadPoolExecutor(threads) as pool:
        numbers = np.ones((threads, 96), np.float32)
        seconds = fastest(
            lambda: clock(lambda: list(pool.map(multiply_and_add, numbers, [rounds] * threads)))
        )
    return threads * 2 * 96 * rounds / seconds


def share_of_peak():
    peak, (X, y) = peak_rate(), noise()
    d = X.shape[1]
    rows = []
    # Operations in a term as it is written down: subtract, multiply, add; and so on, an abs counting one.
    for distance, operations in {"euclidean": 3, "manhattan": 3, "canberra": 7}.items():
        own, flat = ours(X, y, distance), best_peer([functools.partial(fit_faiss, distance)], X, y)
        rate = operations * ROWS * ROWS * d / own
        rows.append(
            [distance, f"{own * 1e3:.1f}", f"{flat * 1e3:.1f}", f"{rate / 1e9:.0f}", f"{rate / peak:.0%}"]
        )
    title = f"Uniform noise in {d} columns, the worst case, counted in no target but that for threads"
    share = f"share of one core's measured float32 multiply-add peak, {peak / 1e9:.0f} GFLOP/s"
    table(title, ["distance", "driftknn, ms", "FAISS, ms", "GFLOP/s", share], rows)


def two_threads(data):
    if usable_cpus() < 2:
        return [("Two threads over one", "at least 1.7", "", "not measured: one CPU")]
    rows, results = [], []
    cases = {
        "Covertype": (*data["Covertype"], ROWS),
        "Gas": (*data["Gas"], ROWS),
        "Gas resampled, window of 10,000": (*resampled(*data["Gas"], 14 * ROWS), 10 * ROWS),
        "noise": (*noise(), ROWS),
    }
    for name, (X, y, window) in cases.items():
        for distance in ("canberra", "euclidean"):
            times = {1: math.inf, 2: math.inf}
            # For seconds at a time, a virtual machine's two CPUs may be the two halves of one core.
            for threads in (2, 1) * 12:
                set_threads(threads)
                times[threads] = min(times[threads], ours(X, y, distance, window))
            gain = times[1] / times[2]
            label = f"{name} ({X.shape[1]})"
            rows.append([label, distance, f"{times[1] * 1e3:.2f}", f"{times[2] * 1e3:.2f}", f"{gain:.2f}"])
            results.append(target(f"Two threads over one, {distance} on {name}", gain, 1.7))
    title = (
        f"Threads, on a machine where pure arithmetic gains {peak_rate(2) / peak_rate():.2f} from a second"
    )
    table(title, ["data (columns)", "distance", "one, ms", "two, ms", "ratio"], rows)
    return results


def working_memory(X, y, distance, window):
    """The most that a prediction allocates, as a multiple of the window's own size."""
    model = StreamClassifier(distance=distance, k=K, window=window)
    model.learn(X[:window], y[:window])
    tracemalloc.start()
    model.predict(X[window : window + ROWS])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / X[:window].nbytes


def large_windows(data):
    X, y = data["Covertype"]
    streams = {
        "SEA": data["SEA"],
        "Covertype's first columns": (X[:, :8].copy(), y),
        "Covertype": (X, y),
        "Gas, resampled with 5% noise": resampled(*data["Gas"], len(X)),
    }
    rows, narrow, wide, growth = [], [], [], []
    for name, (X, y) in streams.items():
        for distance in ("canberra", "euclidean"):
            small, large = ours(X, y, distance), ours(X, y, distance, LARGE)
            memory = [working_memory(X, y, distance, window) for window in (LARGE // 10, LARGE)]
            (narrow if X.shape[1] <= 8 else wide).append(large / small)
            growth.append(memory[1] / memory[0])
            times = f"{small * 1e3:.2f}", f"{large * 1e3:.1f}", f"{large / small:.0f}"
            rows.append([f"{name} ({X.shape[1]})", distance, *times, *(f"{share:.1f}" for share in memory)])
    header = ["data (columns)", "distance", "1,000 rows, ms", "100,000 rows, ms", "ratio"]
    table("Large windows", [*header, "working memory / window, 10,000 rows", "100,000 rows"], rows)
    return [
        target("Window of 100,000 over 1,000, worst case", max(narrow + wide), most=100),
        target("The same at 8 columns or fewer", max(narrow), most=50),
        target("Working memory a row, at 100,000 rows over 10,000", max(growth), most=1.1),
    ]


def search_alone(data):
    X, rows = data["Electricity"][0], []
    one = X[ROWS : ROWS + 1], X[:ROWS], K
    many = X[4 * ROWS : 5 * ROWS], X[: 4 * ROWS], 81
    for distance in FAISS_METRICS:
        search = functools.partial(clock, functools.partial(nearest, p=P))
        times = [fastest(functools.partial(search, *case, distance), 0.1) for case in (one, many)]
        rows.append([distance, f"{times[0] * 1e6:.0f}", f"{times[1] * 1e3:.1f}"])
    header = ["distance", "one query in 1,000 rows, µs", "1,000 queries in 4,000 rows with k = 81, ms"]
    table("The search alone, on Electricity", header, rows)


def start_up():
    command = [sys.executable, "-c", "from driftknn.core.search import warm_up; warm_up()"]
    with tempfile.TemporaryDirectory() as cache:
        run = functools.partial(subprocess.check_call, command, env=os.environ | {"NUMBA_CACHE_DIR": cache})
        times = [f"{clock(run):.1f}" for _ in range(2)]
    table("A process that readies every search kernel", ["first start, s", "later starts, s"], [times])


def main():
    data = datasets()
    warm_up()
    set_threads(1)
    faiss.omp_set_num_threads(1)
    with threadpool_limits(1):
        results = against_peers(data)
        share_of_peak()
        results += two_threads(data) + large_windows(data)
        search_alone(data)
    start_up()
    targets(results)


if __name__ == "__main__":
    main()
