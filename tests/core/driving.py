"""Short ways to make streams and events, and to compare what comes of them."""

from typing import get_args

import numpy as np
import pytest

from driftknn.core.errors import Rejected
from driftknn.core.events import Configure, NewBatch, NewLabels, Predicted
from driftknn.core.scaling import scalers
from driftknn.core.scaling.fixed_statistics import FullStatistics
from driftknn.core.settings import IN_PROCESS, Distance, Limits, ModelSettings, Normalization, Scaler
from driftknn.core.stream import Stream
from driftknn.wire.publishing import encode_result
from driftknn.wire.state.changelog import Changelog
from driftknn.wire.tables import to_rows
from tests.core.twin import Twin

DISTANCES, POLICIES, SCALERS = map(get_args, (Distance, Normalization, Scaler))
LIVE_POLICIES = [policy for policy in POLICIES if policy != "full"]


def stream_with(limits=None, whole_stream=None, **options):
    settings = ModelSettings(**options)
    stream = Stream(settings, Limits(**limits or {}))
    if whole_stream is not None:
        rows = to_rows(whole_stream, IN_PROCESS)
        full = FullStatistics(settings.scaler, scalers.fit(rows.values, settings.scaler), rows.columns)
        stream.handle(Configure({}, full))
    return stream


def batch(name, features, labels=None, ids=None, columns=None):
    return NewBatch(name, to_rows(features, IN_PROCESS, columns), ids, labels)


def predict(window, labels, queries, **options):
    """The explained prediction of a stream that has learned one batch."""
    stream = stream_with(explain=True, **options)
    stream.handle(batch(0, window, list(labels)))
    (result,) = stream.handle(batch(1, queries))
    return result


def neighbours(result, field="row"):
    return [[neighbour[field] for neighbour in row] for row in result.explanation["neighbours"]]


def published(results):
    """The results as the bytes that a worker would send."""
    return [
        result if not hasattr(result, "predictions") else encode_result("s", result, 1 << 30)
        for result in results
    ]


def saved(stream):
    """Everything that a worker would store of the stream."""
    records, table, early = {}, stream.learner.table, stream.early
    unsaved = table.unsaved, early.unsaved, stream.digests.unsaved
    Changelog("s", stream).write(records)
    table.unsaved, early.unsaved, stream.digests.unsaved = unsaved
    return records, stream.memory_bytes()


def refusal(stream, event):
    """The error for an event, which must leave the stream as it was."""
    before = saved(stream)
    with pytest.raises(Rejected) as caught:
        stream.handle(event)
    assert saved(stream) == before
    return caught.value


def drifting(sizes, columns=4, seed=0):
    """Batches of correlated columns in unlike units whose ranges drift, with three noisy classes."""
    random = np.random.default_rng(seed)
    mixing, units = random.normal(size=(columns, columns)), 10.0 ** random.integers(-1, 2, columns)
    batches, labels = [], []
    for number, size in enumerate(sizes):
        plain = random.normal(size=(size, columns))
        drift = 1 + 2 * number / len(sizes) * np.arange(columns)
        batches.append((plain @ mixing + 0.5) * units * drift)
        labels.append(np.digitize(plain[:, 0] + random.normal(0, 0.5, size), [-0.5, 0.5]).tolist())
    return batches, labels


def assert_same(result, answers):
    """Equal distances in every row, and an equal outcome wherever rounding could not have decided it.

    Returns how many rows were clear of that doubt.
    """
    assert len(result.predictions) == len(answers)
    found = np.array(neighbours(result, "distance"))
    expected = np.array([answer.distances[: found.shape[1] + 1] for answer in answers])
    assert found.shape[1] == len(answers[0].neighbours)
    np.testing.assert_allclose(found, expected[:, : found.shape[1]], rtol=1e-6, atol=1e-7)
    steps = np.diff(expected)
    settled = steps > 1e-7 * expected[:, 1:] + 1e-9
    if result.model["distance"] == "chebyshev":  # it sums nothing, so equal cells tie to the bit in both
        settled |= steps == 0
    clear = np.flatnonzero(settled.all(axis=1))
    batches, rows = neighbours(result, "batch"), neighbours(result)
    for row in clear:
        assert list(zip(batches[row], rows[row], strict=True)) == answers[row].neighbours
        assert (result.predictions[row], result.confidence[row]) == answers[row][:2]
    return len(clear)


def race(batches, labels, texts=None, delay=1, every=1, **options):
    """Hold a stream to its twin. Returns the share of rows whose whole outcome was compared."""
    tables = batches if texts is None else [np.hstack(pair) for pair in zip(batches, texts, strict=True)]
    full = options.get("normalization") == "full"
    stream = stream_with(explain=True, whole_stream=np.concatenate(tables) if full else None, **options)
    twin, counts = Twin(np.concatenate(batches), **options), []

    def send(event):
        for result in stream.handle(event):
            if isinstance(result, Predicted) and result.batch % every == 0:
                counts.append((assert_same(result, twin.predict(result.batch)), len(result.predictions)))

    for number, table in enumerate(tables):
        if number >= delay:
            twin.learn(number - delay, labels[number - delay])
            send(NewLabels(labels[number - delay], number - delay))
        twin.receive(batches[number], None if texts is None else texts[number])
        send(batch(number, table))
    assert len(counts) == (len(batches) - 1) // every
    clear, rows = np.sum(counts, axis=0)
    return clear / rows
