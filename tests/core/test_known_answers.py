"""Accuracies on real streams, in batches of 1,000 with labels one batch late."""

import pytest

from driftknn_producers.offline import batches_of, events_of
from driftknn_producers.options import SourceOptions
from driftknn_producers.sources import open_source
from tests.core.driving import stream_with


@pytest.mark.parametrize(
    ("name", "options", "rows", "accuracy"),
    [("electricity", {}, 44_312, 0.741), ("covertype", {"distance": "manhattan"}, 580_012, 0.919)],
)
def test_accuracy(data_dir, name, options, rows, accuracy):
    stream = stream_with(**options)
    for event in events_of(batches_of(open_source(name, SourceOptions(data_dir=data_dir, offline=True))), 1):
        stream.handle(event)
    assert stream.learner.scoreboard.rows == rows
    assert stream.learner.scoreboard.correct / rows == pytest.approx(accuracy, abs=0.001)
