"""The accuracy of `auto` beside the default model and the peers, and what `auto` costs.

DRIFTKNN_DATA_DIR must name the folder of real datasets. Every learner predicts a batch and then gets its
labels; the first batch is only learned. For a stream with a rare class, the figure is that class's average
precision, with the Brier score in brackets. The peers are slow, so they run only on request. MOA needs a JDK.
"""

import os
import time
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

from benchmarks import release
from benchmarks.accuracy_peers import PEERS, REFITTED, Table, refitted
from benchmarks.report import argument_parser, print_table
from benchmarks.streams import GROUPS
from driftknn.core import search
from driftknn.core.warmup import warm_up
from tests.auto.datasets import Dataset, positive_probabilities, prequential_accuracy

OURS = {"default": {}, "auto": {"auto": True}}
TIMED = ("sea-f1", "sea-f3", "electricity", "covertype", "poker-100k", "gas-prefix", "airlines-prefix")
_TIME_RELEASE = """
import os, pathlib, sys, time
from benchmarks.accuracy import engine
from benchmarks.streams import TARGETS
from driftknn.core import search

search.set_threads(1)
batches = TARGETS[sys.argv[1]].batches(pathlib.Path(os.environ["DRIFTKNN_DATA_DIR"]))
engine(batches[:50], auto=True)
start = time.process_time()
engine(batches, auto=True)
print(time.process_time() - start)
"""


def rare_figures(probabilities, table, dataset):
    labels = table.labels[dataset.rare_from :]
    probabilities = probabilities[-len(labels) :]
    brier = np.mean((probabilities - labels) ** 2)
    return f"{average_precision_score(labels, probabilities):.4f} ({brier:.5f})"


def figure(learner, batches, table, dataset):
    if learner in OURS and dataset.rare_from:
        return rare_figures(positive_probabilities(batches, dataset.delay, **OURS[learner]), table, dataset)
    if learner in OURS:
        return f"{prequential_accuracy(batches, **OURS[learner]):.4f}"
    if learner in REFITTED and dataset.batch_size == 1 and len(batches) > 10_000:
        return "too slow"
    predictions, probabilities = PEERS[learner](table, dataset)
    if dataset.rare_from:
        return rare_figures(probabilities, table, dataset)
    return f"{np.mean(predictions == table.labels[-len(predictions) :]):.4f}"


def timed(function):
    start = time.process_time()
    return function(), time.process_time() - start


def scikit_learn_seconds(table, dataset):
    """The CPU time of a Canberra 3NN on the latest 1,000 rows."""
    model = KNeighborsClassifier(3, metric="canberra")
    table = table._replace(values=np.nan_to_num(table.values))
    return timed(partial(refitted, model, table, Dataset(None, dataset.batch_size, refit_rows=1000)))[1]


def release_seconds(name):
    """The CPU time of the release's `auto`, with its kernels loaded."""
    return float(release.run("-c", _TIME_RELEASE, name))


def main():
    datasets = {name: dataset for group in GROUPS.values() for name, dataset in group.items()}
    parser = argument_parser(__doc__)
    parser.add_argument("--learners", nargs="+", choices=[*OURS, *PEERS], default=list(OURS))
    parser.add_argument(
        "--streams",
        nargs="+",
        choices=[*GROUPS, *datasets],
        default=["reference"],
        metavar="NAME",
        help=f"groups ({', '.join(GROUPS)}) or single streams (default: reference)",
    )
    options = parser.parse_args()
    if "DRIFTKNN_DATA_DIR" not in os.environ:
        parser.error("set DRIFTKNN_DATA_DIR to the folder of real datasets")
    search.set_threads(1)
    threadpool_limits(1)
    warm_up()
    rows, costs = [], []
    for name in (name for chosen in options.streams for name in GROUPS.get(chosen, [chosen])):
        dataset = datasets[name]
        batches = dataset.batches(Path(os.environ["DRIFTKNN_DATA_DIR"]))
        table = Table.of(batches)
        results = {each: timed(partial(figure, each, batches, table, dataset)) for each in options.learners}
        rows.append([name, *(found for found, _ in results.values())])
        if "auto" in results and name in TIMED:
            seconds = results["auto"][1]
            peers = scikit_learn_seconds(table, dataset), release_seconds(name)
            costs.append([name, f"{seconds:.2f}", *(f"{seconds / peer:.2f}" for peer in peers)])
    print_table("Accuracy", ["stream", *options.learners], rows)
    if costs:
        print_table("The time of auto", ["stream", "CPU s", "/ scikit-learn's", "/ the release's"], costs)


if __name__ == "__main__":
    main()
