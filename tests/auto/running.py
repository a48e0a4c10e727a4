"""Small streams with a known structure, and short ways to run them."""

import numpy as np

from driftknn.core.events import NewLabels, Predicted, Scored
from driftknn.wire.state.changelog import Changelog
from driftknn.wire.state.partition import PartitionState
from tests.core.driving import batch, stream_with


def events(features, labels, size, delay=1):
    starts = range(0, len(features), size)
    for number in range(len(starts) + delay):
        if number >= delay:
            at = starts[number - delay]
            yield NewLabels(np.asarray(labels[at : at + size]).tolist(), number - delay)
        if number < len(starts):
            yield batch(number, features[starts[number] : starts[number] + size])


def run(features, labels, size=500, delay=1, **options):
    """The stream at its end, and all its results."""
    stream = stream_with(**{"auto": True, **options})
    results = [result for event in events(features, labels, size, delay) for result in stream.handle(event)]
    return stream, results


def restored(topic):
    log = Changelog("s", stream_with(auto=True))
    log.load(PartitionState(0, {key: value for key, value in topic.items() if value}).streams["s"])
    return log


def accuracies(features, labels, size=500, delay=1, **options):
    """One for each batch that was scored."""
    results = run(features, labels, size, delay, **options)[1]
    return np.array([result.correct / result.rows for result in results if isinstance(result, Scored)])


def predicted(results):
    return [result for result in results if isinstance(result, Predicted)]


def mixed(rows, seed=0):
    """Three numbers with gaps and a category, and three noisy classes."""
    random = np.random.default_rng(seed)
    numbers, kinds = random.normal(size=(rows, 3)), random.integers(6, size=rows)
    labels = np.digitize(numbers[:, 0] + kinds % 2 + random.normal(0, 0.4, rows), [0.0, 1.0])
    numbers[random.random(numbers.shape) < 0.05] = np.nan
    return [[*row, f"kind {kind}"] for row, kind in zip(numbers.tolist(), kinds, strict=True)], labels
