"""The reference streams on which both the tests and the benchmarks measure the accuracy of `auto`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet

from driftknn.core.events import Predicted
from driftknn.core.rows import NUMBER, Rows
from driftknn.core.settings import ModelSettings
from driftknn_producers.offline import Labelled, batches_of, events_of, new_stream
from driftknn_producers.options import SourceOptions
from driftknn_producers.sources import open_source


@dataclass(frozen=True)
class Dataset:
    """`load(data_dir)` returns the values, the kinds of the columns and the labels."""

    load: Callable[[Path], tuple[np.ndarray, str, list]]
    batch_size: int = 1000
    delay: int = 1
    """The labels of a batch come just before the batch that is so many later."""
    rare_from: int | None = None
    """If set, class 1 is rare, and the figure is its average precision from this row on."""
    refit_rows: int = 4000
    refit_every: int = 0
    """A peer that cannot learn as it goes is fitted on `refit_rows` rows, for each batch or this seldom."""

    def batches(self, data_dir):
        values, kinds, labels = self.load(data_dir)
        size = self.batch_size
        return [
            Labelled(Rows(values[at : at + size], kinds), labels[at : at + size])
            for at in range(0, len(values), size)
        ]


def from_source(name, start=0, stop=None):
    """Loads the rows from `start` to `stop` of a catalogue dataset, or of a file in the data folder."""

    def load(data_dir):
        options = SourceOptions(data_dir=data_dir, limit=stop)
        batches = list(batches_of(open_source(str(data_dir / name) if "." in name else name, options)))
        values = np.concatenate([rows.values for rows, _ in batches])
        kinds = "".join(map(max, zip(*(rows.kinds for rows, _ in batches), strict=True)))
        return values[start:], kinds, [label for _, labels in batches for label in labels][start:]

    return load


def payments(data_dir):
    """The first four columns are ids and the time."""
    table = pyarrow.parquet.read_table(data_dir / "payments.parquet")
    values = np.column_stack([column.to_numpy() for column in table.drop(["tx_fraud"]).columns[4:]])
    return np.ascontiguousarray(values, float), NUMBER * values.shape[1], table["tx_fraud"].to_pylist()


def prequential_accuracy(batches, **settings):
    """The accuracy of a stream that predicts each batch, and gets its labels before the next batch."""
    stream = new_stream(ModelSettings(**settings))
    for event in events_of(batches, 1):
        stream.handle(event)
    return stream.learner.scoreboard.correct / stream.learner.scoreboard.rows


def positive_probabilities(batches, delay, **settings):
    """The published probability of class 1, for each row that was predicted, in the order of the rows."""
    stream = new_stream(ModelSettings(positive=1, **settings))
    results = [result for event in events_of(batches, delay) for result in stream.handle(event)]
    predicted = sorted((each for each in results if isinstance(each, Predicted)), key=lambda each: each.batch)
    return np.concatenate([each.probability for each in predicted])


POKER = "poker-first-125009.csv.gz"

REFERENCE = {
    "sea-f1": Dataset(from_source("sea-f1")),
    "sea-f3": Dataset(from_source("sea-f3")),
    "electricity": Dataset(from_source("electricity")),
    "covertype": Dataset(from_source("covertype")),
    "covertype-100k": Dataset(from_source("covertype", stop=100_000)),
    "poker-100k": Dataset(from_source(POKER, stop=100_000)),
    "gas-prefix": Dataset(from_source("gas-first-5933.libsvm.gz")),
    "airlines-prefix": Dataset(from_source("airlines-first-5999.csv")),
    "payments": Dataset(payments, delay=70, rare_from=140_000, refit_rows=70_000, refit_every=10_000),
    "electricity-by-row": Dataset(from_source("electricity-normalized"), batch_size=1),
}
