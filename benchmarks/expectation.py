"""The error of `expected_accuracy` beside that of assuming no change, and which changes it can see.

DRIFTKNN_DATA_DIR must name the folder of real datasets. Batches have 1,000 rows. Each estimate is made when a
batch is predicted, from the labels that have come by then, and is compared with the batch's accuracy.
"""

import os
from pathlib import Path

import numpy as np

from benchmarks.report import argument_parser, print_table
from benchmarks.streams import DEVELOPMENT
from driftknn.core.events import Predicted, Scored
from driftknn.core.rows import NUMBER, Rows
from driftknn.core.settings import ModelSettings
from driftknn_producers.offline import Labelled, events_of, new_stream
from tests.auto.datasets import REFERENCE

STREAMS = {
    **{
        name: REFERENCE[name]
        for name in ("electricity", "covertype-100k", "poker-100k", "gas-prefix", "sea-f1")
    },
    **{
        name: DEVELOPMENT[name] for name in ("moving-blobs", "hyperplane", "returning-concepts", "rare-class")
    },
}
MODELS = {"default": ModelSettings(), "auto": ModelSettings(auto=True)}
STEADY_BATCHES = 20
CLOSER = "the rows move towards the boundary between the classes"
SHIFTED = "the deciding column leaves its range"
REVERSED = "a third of the labels are reversed"


def estimates(batches, settings, delay):
    """A line for each batch predicted after a first score: its accuracy, then expected, last and recent."""
    stream, known, made, lines = new_stream(settings), None, {}, []
    for event in events_of(batches, delay):
        for result in stream.handle(event):
            if isinstance(result, Predicted) and known:
                made[result.batch] = result.expected_accuracy, *known
            elif isinstance(result, Scored):
                known = result.correct / result.rows, result.quality.describe()["recent"]["accuracy"]
                if result.batch in made:
                    lines.append((known[0], *made[result.batch]))
    return np.array(lines)


def errors(batches, settings, delay):
    lines = estimates(batches, settings, delay)
    return [f"{error:.3f}" for error in np.abs(lines[:, 1:] - lines[:, :1]).mean(axis=0)]


def changing(change):
    """Two overlapping classes in four columns. `change` alters the last batch's rows or labels."""
    random, batches = np.random.default_rng(0), []
    for number in range(STEADY_BATCHES + 1):
        values = random.normal(size=(1000, 4))
        is_last = number == STEADY_BATCHES
        if is_last and change == CLOSER:
            values[:, 0] /= 4
        labels = random.random(1000) < 1 / (1 + np.exp(-5 * values[:, 0]))
        if is_last and change == SHIFTED:
            values[:, 0] += 5
        if is_last and change == REVERSED:
            labels ^= values[:, 1] > 0.43
        batches.append(Labelled(Rows(values + 10, NUMBER * 4), labels.astype(int).tolist()))
    return batches


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--label-delay", type=int, default=1, help="in batches (default: 1)")
    delay, data_dir = parser.parse_args().label_delay, Path(os.environ["DRIFTKNN_DATA_DIR"])
    rows = []
    for name, dataset in STREAMS.items():
        if len(batches := dataset.batches(data_dir)) > 2 * delay + 1:
            rows.append([name, *(cell for each in MODELS.values() for cell in errors(batches, each, delay))])
    columns = [cell for model in MODELS for cell in (f"{model}: expected", "last batch", "recent")]
    print_table("Mean absolute error of a batch's accuracy", ["stream", *columns], rows)
    rows = [
        [
            change,
            *(
                f"{cell:.2f}"
                for each in MODELS.values()
                for cell in estimates(changing(change), each, 1)[-1, :2]
            ),
        ]
        for change in ("none", CLOSER, SHIFTED, REVERSED)
    ]
    columns = [cell for model in MODELS for cell in (f"{model}: accuracy", "expected")]
    print_table("In the first batch after a change", ["change", *columns], rows)


if __name__ == "__main__":
    main()
