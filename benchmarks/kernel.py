"""The speed of the search, beside scikit-learn, FAISS and River.

Run it on a quiet machine. It needs Electricity, Covertype and Gas, or the first rows of Gas as
gas-first-*.libsvm.gz, in DRIFTKNN_DATA_DIR. A step learns 1,000 rows and predicts the next 1,000 with k = 3.
In one pass a new model takes three steps, and the time reported is the mean step of the fastest pass.

  step      a step for each distance and dataset; FAISS and River are left out unless they are installed
  noise     the worst case for the search, beside the CPU's peak rate
  threads   two threads beside one
  windows   a window of 100,000 rows beside one of 1,000
  search    the search without the model around it
"""

import functools
import math
import os
import statistics
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numba
import numpy as np
from sklearn.neighbors import VALID_METRICS, KNeighborsClassifier
from threadpoolctl import threadpool_limits

from benchmarks.report import add_selection, argument_parser, print_table
from driftknn import StreamClassifier
from driftknn.core.search import nearest, set_threads, simd, warm_up
from driftknn.cpus import usable_cpus
from driftknn_producers.options import SourceOptions
from driftknn_producers.sources import open_source

ROWS, STEPS, K, P = 1000, 3, 3, 1.5
LARGE_WINDOW = 100_000
FAISS_METRICS = {
    "canberra": "METRIC_Canberra",
    "euclidean": "METRIC_L2",
    "manhattan": "METRIC_L1",
    "chebyshev": "METRIC_Linf",
    "minkowski": "METRIC_Lp",
    "cosine": "METRIC_INNER_PRODUCT",
}
# FAISS lacks the last two distances, and scikit-learn is unusually slow at them.
DISTANCES = (*FAISS_METRICS, "seuclidean", "mahalanobis")


def complete_rows(source, limit=None):
    """The rows that have no missing cell, because the peers refuse missing cells."""
    options = SourceOptions(
        data_dir=os.environ.get("DRIFTKNN_DATA_DIR"), limit=limit, batch_size=2 * LARGE_WINDOW
    )
    chunk = next(open_source(source, options).chunks())
    X = np.column_stack([column.to_numpy(zero_copy_only=False) for column in chunk.features.columns])
    whole = ~np.isnan(X).any(axis=1)
    return X[whole], np.unique(chunk.labels, return_inverse=True)[1][whole]


@functools.cache
def datasets():
    prefixes = Path(os.environ.get("DRIFTKNN_DATA_DIR", ".")).glob("gas-first-*.libsvm.gz")
    few, many = (STEPS + 1) * ROWS, LARGE_WINDOW + (STEPS + 1) * ROWS
    return {
        "SEA": complete_rows("sea", many),
        "Electricity": complete_rows("electricity"),
        "Covertype": complete_rows("covertype", many),
        "Gas": complete_rows(str(next(prefixes, "gas")), few),
    }


def noise():
    """128 uniform columns: the worst case, because the search cannot skip any block of rows."""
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


def seconds_of(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def steps(X, y, start=0):
    for at in range(start, start + STEPS * ROWS, ROWS):
        yield X[at : at + ROWS], y[at : at + ROWS], X[at + ROWS : at + 2 * ROWS]


def driftknn_seconds(X, y, distance, window=ROWS):
    def run():
        order = {"p": P} if distance == "minkowski" else {}
        model, start = StreamClassifier(distance=distance, k=K, window=window, **order), window - ROWS
        if start:
            model.learn(X[:start], y[:start])
        return statistics.mean(
            seconds_of(model.learn, rows, labels) + seconds_of(model.predict, queries)
            for rows, labels, queries in steps(X, y, start)
        )

    return fastest(run)


def peer_seconds(fit, X, y, queries=ROWS):
    """`fit(rows, labels)` returns a function that predicts. Its time on fewer queries is scaled up."""
    times = []
    for rows, labels, following in steps(X, y):
        start = time.perf_counter()
        predict = fit(rows, labels)
        times.append(time.perf_counter() - start + seconds_of(predict, following[:queries]) * ROWS / queries)
    return statistics.mean(times)


def best_peer_seconds(fits, X, y):
    """The fastest of a peer's algorithms. One that needs over half a second a step is timed on 25 queries."""
    rough = [peer_seconds(fit, X, y, 25) for fit in fits]
    if min(rough) > 0.5:
        return min(rough)
    # Fixed costs distort an estimate from 25 queries, so only clearly slower algorithms are left out.
    contenders = [
        fit for fit, estimate in zip(fits, rough, strict=True) if estimate < max(0.15, 2 * min(rough))
    ]
    return min(fastest(functools.partial(peer_seconds, fit, X, y), 0.2) for fit in contenders)


def fit_sklearn(distance, algorithm, rows, labels):
    options = {"p": P} if distance == "minkowski" else {}
    if distance == "seuclidean":
        options["metric_params"] = {"V": np.maximum(rows.var(axis=0, ddof=1), 1e-12)}
    if distance == "mahalanobis":
        options["metric_params"] = {"VI": np.linalg.pinv(np.cov(rows.T), hermitian=True)}
    return KNeighborsClassifier(K, metric=distance, algorithm=algorithm, **options).fit(rows, labels).predict


def sklearn_seconds(X, y, distance):
    algorithms = [name for name in ("brute", "kd_tree", "ball_tree") if distance in VALID_METRICS[name]]
    return best_peer_seconds([functools.partial(fit_sklearn, distance, name) for name in algorithms], X, y)


def fit_faiss(distance, rows, _):
    """Only the search is timed for FAISS, with no vote."""
    import faiss

    faiss.omp_set_num_threads(1)

    def as_float32(values):
        values = values.astype(np.float32)
        if distance == "cosine":
            faiss.normalize_L2(values)
        return values

    index = faiss.IndexFlat(rows.shape[1], getattr(faiss, FAISS_METRICS[distance]))
    index.metric_arg = P
    index.add(as_float32(rows))
    return lambda queries: index.search(as_float32(queries), K)


def faiss_seconds(X, y, distance):
    """None if FAISS is not installed or lacks the distance."""
    if distance not in FAISS_METRICS or not find_spec("faiss"):
        return None
    return best_peer_seconds([functools.partial(fit_faiss, distance)], X, y)


def fit_river(rows, labels):
    from river import neighbors, utils

    euclidean = functools.partial(utils.math.minkowski_distance, p=2)
    model = neighbors.KNNClassifier(K, engine=neighbors.LazySearch(ROWS, dist_func=euclidean), weighted=False)
    for row, label in zip(rows.tolist(), labels.tolist(), strict=True):
        model.learn_one(dict(enumerate(row)), label)
    return lambda queries: [model.predict_one(dict(enumerate(row))) for row in queries.tolist()]


def river_seconds(X, y, distance):
    """None if River is not installed. Only its fastest distance, the Euclidean, is timed."""
    return peer_seconds(fit_river, X, y, 10) if distance == "euclidean" and find_spec("river") else None


def peer_cells(peer, own):
    """A peer's milliseconds and its time divided by driftknn's, or empty cells if it was not timed."""
    return ["", ""] if peer is None else [f"{peer * 1e3:,.1f}", f"{peer / own:,.1f}"]


def step_beside_peers():
    peers = {"scikit-learn": sklearn_seconds, "FAISS": faiss_seconds, "River": river_seconds}
    rows, ratios = [], []
    for name, (X, y) in datasets().items():
        for distance in DISTANCES:
            own = driftknn_seconds(X, y, distance)
            times = {peer: seconds(X, y, distance) for peer, seconds in peers.items()}
            cells = [cell for seconds in times.values() for cell in peer_cells(seconds, own)]
            if distance in FAISS_METRICS:
                ratios.append(times["scikit-learn"] / own)
            rows.append([f"{name} ({X.shape[1]})", distance, f"{own * 1e3:.2f}", *cells])
    header = [title for peer in peers for title in (f"{peer}, ms", f"{peer} / driftknn")]
    print_table("A step, on one thread", ["data (columns)", "distance", "driftknn, ms", *header], rows)
    mean = statistics.geometric_mean(ratios)
    print(f"Over the first six distances, the geometric mean of scikit-learn / driftknn is {mean:.1f}.\n")


@numba.njit(nogil=True)
def multiply_and_add(numbers, rounds):
    """Three independent chains of 32-lane vectors, held in registers, keep every arithmetic unit busy."""
    a, b, c = simd.load(numbers, 0), simd.load(numbers, 32), simd.load(numbers, 64)
    for _ in range(rounds):
        a, b, c = a * 0.5 + 1.0, b * 0.5 + 1.0, c * 0.5 + 1.0
    simd.store(numbers, 0, a + b + c)


def peak_rate(threads=1, rounds=5_000_000):
    """Floating-point operations a second, summed over the threads."""
    with ThreadPoolExecutor(threads) as pool:
        numbers = np.ones((threads, 96), np.float32)
        seconds = fastest(
            lambda: seconds_of(lambda: list(pool.map(multiply_and_add, numbers, [rounds] * threads)))
        )
    return threads * 2 * 96 * rounds / seconds


def share_of_peak():
    peak, (X, y) = peak_rate(), noise()
    d = X.shape[1]
    rows = []
    # The operations for one column in the textbook formula. An absolute value counts as one.
    for distance, operations in {"euclidean": 3, "manhattan": 3, "canberra": 7}.items():
        own = driftknn_seconds(X, y, distance)
        faiss = peer_cells(faiss_seconds(X, y, distance), own)
        rate = operations * ROWS * ROWS * d / own
        rows.append([distance, f"{own * 1e3:.1f}", *faiss, f"{rate / 1e9:.0f}", f"{rate / peak:.0%}"])
    title = f"Uniform noise in {d} columns, the worst case"
    share = f"share of one core's measured float32 multiply-add peak, {peak / 1e9:.0f} GFLOP/s"
    print_table(title, ["distance", "driftknn, ms", "FAISS, ms", "FAISS / driftknn", "GFLOP/s", share], rows)


def two_threads():
    if usable_cpus() < 2:
        print("Two threads were not measured, because this process may use only one CPU.\n")
        return
    data, rows = datasets(), []
    cases = {
        "Covertype": (*data["Covertype"], ROWS),
        "Gas": (*data["Gas"], ROWS),
        "Gas resampled, window of 10,000": (*resampled(*data["Gas"], 14 * ROWS), 10 * ROWS),
        "noise": (*noise(), ROWS),
    }
    for name, (X, y, window) in cases.items():
        for distance in ("canberra", "euclidean"):
            times = {1: math.inf, 2: math.inf}
            # Take the best of many turns: a virtual machine's two CPUs may share one core for seconds.
            for threads in (2, 1) * 12:
                set_threads(threads)
                times[threads] = min(times[threads], driftknn_seconds(X, y, distance, window))
            gain = times[1] / times[2]
            label = f"{name} ({X.shape[1]})"
            rows.append([label, distance, f"{times[1] * 1e3:.2f}", f"{times[2] * 1e3:.2f}", f"{gain:.2f}"])

    title = f"Threads, where a second one speeds up pure arithmetic {peak_rate(2) / peak_rate():.2f} times"
    print_table(title, ["data (columns)", "distance", "one, ms", "two, ms", "one / two"], rows)


def working_memory(X, y, distance, window):
    """The most that a prediction allocates, as a multiple of the window's own size."""
    model = StreamClassifier(distance=distance, k=K, window=window)
    model.learn(X[:window], y[:window])
    tracemalloc.start()
    model.predict(X[window : window + ROWS])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / X[:window].nbytes


def large_windows():
    data = datasets()
    X, y = data["Covertype"]
    streams = {
        "SEA": data["SEA"],
        "Covertype's first columns": (X[:, :8].copy(), y),
        "Covertype": (X, y),
        "Gas, resampled with 5% noise": resampled(*data["Gas"], len(X)),
    }
    rows = []
    for name, (X, y) in streams.items():
        for distance in ("canberra", "euclidean"):
            small, large = driftknn_seconds(X, y, distance), driftknn_seconds(X, y, distance, LARGE_WINDOW)
            memory = [working_memory(X, y, distance, window) for window in (LARGE_WINDOW // 10, LARGE_WINDOW)]
            times = f"{small * 1e3:.2f}", f"{large * 1e3:.1f}", f"{large / small:.0f}"
            rows.append([f"{name} ({X.shape[1]})", distance, *times, *(f"{share:.1f}" for share in memory)])
    header = ["data (columns)", "distance", "1,000 rows, ms", "100,000 rows, ms", "ratio"]
    print_table("Large windows", [*header, "working memory / window, 10,000 rows", "100,000 rows"], rows)


def search_alone():
    X, rows = datasets()["Electricity"][0], []
    one = X[ROWS : ROWS + 1], X[:ROWS], K
    many = X[4 * ROWS : 5 * ROWS], X[: 4 * ROWS], 81
    for distance in FAISS_METRICS:
        search = functools.partial(seconds_of, functools.partial(nearest, p=P))
        times = [fastest(functools.partial(search, *case, distance), 0.1) for case in (one, many)]
        rows.append([distance, f"{times[0] * 1e6:.0f}", f"{times[1] * 1e3:.1f}"])
    header = ["distance", "one query in 1,000 rows, µs", "1,000 queries in 4,000 rows with k = 81, ms"]
    print_table("The search alone, on Electricity", header, rows)


PARTS = {
    "step": step_beside_peers,
    "noise": share_of_peak,
    "threads": two_threads,
    "windows": large_windows,
    "search": search_alone,
}


def main():
    parser = argument_parser(__doc__)
    add_selection(parser, PARTS)
    names = parser.parse_args().names
    if find_spec("faiss"):
        import faiss  # noqa: F401  # threadpool_limits reaches only the libraries that are loaded.
    warm_up()
    with threadpool_limits(1):
        for name in names:
            set_threads(1)
            PARTS[name]()


if __name__ == "__main__":
    main()
