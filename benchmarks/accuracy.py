"""The accuracy of `auto` beside the default, a random forest and River's kNN, and what `auto` costs.

DRIFTKNN_DATA_DIR must name the folder of real datasets. Every learner predicts a batch and then gets its
labels; the first batch is only learned. The forest and River are slow, so they run only on request:
`--learners default auto forest river`.
"""

import os
import time
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.report import argument_parser, print_table
from benchmarks.streams import GROUPS
from driftknn.core import search
from driftknn.core.rows import TEXT
from driftknn.core.settings import ModelSettings
from driftknn.core.warmup import rehearse
from tests.auto.datasets import prequential_accuracy


def as_numbers(batches):
    """All rows, with categories numbered in order of appearance, and the labels as numbers."""
    values = np.concatenate([rows.values for rows, _ in batches])
    for column, kind in enumerate(batches[0].rows.kinds):
        if kind == TEXT:
            codes = {}
            values[:, column] = [codes.setdefault(value, len(codes)) for value in values[:, column]]
    return values, np.unique([label for _, labels in batches for label in labels], return_inverse=True)[1]


def refit_accuracy(model, window, values, labels, size):
    """The accuracy of a scikit-learn model that is fitted anew for each batch, on the latest rows."""
    correct = 0
    for at in range(size, len(values), size):
        past = slice(max(0, at - window), at)
        model.fit(values[past], labels[past])
        correct += (model.predict(values[at : at + size]) == labels[at : at + size]).sum()
    return correct / (len(values) - size)


def forest(batches):
    from sklearn.ensemble import RandomForestClassifier

    model = RandomForestClassifier(50, random_state=0)
    return refit_accuracy(model, 4000, *as_numbers(batches), len(batches[0].labels))


def river(batches):
    """River's exact kNN with its own k, distance and vote, behind its running standard scaler."""
    from river import neighbors, preprocessing

    scaler = preprocessing.StandardScaler()
    model = neighbors.KNNClassifier(engine=neighbors.LazySearch(window_size=1000))
    (values, labels), size, correct = as_numbers(batches), len(batches[0].labels), 0
    for at in range(0, len(values), size):
        rows = [dict(enumerate(row)) for row in np.nan_to_num(values[at : at + size]).tolist()]
        pairs = list(zip(rows, labels[at : at + size].tolist(), strict=True))
        if at:
            correct += sum(model.predict_one(scaler.transform_one(row)) == label for row, label in pairs)
        for row, label in pairs:
            scaler.learn_one(row)
            model.learn_one(scaler.transform_one(row), label)
    return correct / (len(values) - size)


def scikit_learn_seconds(batches):
    """The CPU time of a Canberra 3NN on the latest 1,000 rows, without the conversion to arrays."""
    from sklearn.neighbors import KNeighborsClassifier

    (values, labels), size = as_numbers(batches), len(batches[0].labels)
    model = KNeighborsClassifier(min(3, size), metric="canberra")
    return timed(refit_accuracy, model, 1000, np.nan_to_num(values), labels, size)[1]


def timed(function, *args):
    start = time.process_time()
    return function(*args), time.process_time() - start


LEARNERS = {
    "default": prequential_accuracy,
    "auto": partial(prequential_accuracy, auto=True),
    "forest": forest,
    "river": river,
}


def main():
    datasets = {name: dataset for group in GROUPS.values() for name, dataset in group.items()}
    parser = argument_parser(__doc__)
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=["default", "auto"])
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
    with_auto = "auto" in options.learners
    rehearse([ModelSettings(auto=True)] if with_auto else [])
    rows = []
    for name in (name for chosen in options.streams for name in GROUPS.get(chosen, [chosen])):
        batches = datasets[name].batches(Path(os.environ["DRIFTKNN_DATA_DIR"]))
        results = {learner: timed(LEARNERS[learner], batches) for learner in options.learners}
        rows.append([name, *(f"{accuracy:.4f}" for accuracy, _ in results.values())])
        if with_auto:
            seconds = results["auto"][1]
            rows[-1] += [f"{seconds:.2f}", f"{seconds / scikit_learn_seconds(batches):.2f}"]
    timing = ["auto, CPU s", "auto's time / scikit-learn's"] if with_auto else []
    print_table("Accuracy", ["stream", *options.learners, *timing], rows)


if __name__ == "__main__":
    main()
