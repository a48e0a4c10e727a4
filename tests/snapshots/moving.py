"""Short ways to train a classifier, and to move its model into and out of a worker's stream."""

import itertools

import numpy as np
import orjson
import pandas as pd

from driftknn import StreamClassifier
from driftknn.core.snapshots import saving
from driftknn.wire import snapshot
from driftknn.wire.encoding import encode_batch, encode_message
from tests.support.offline_worker import OfflineWorker

_BATCH_IDS = itertools.count(1000)


def frames(sizes, seed=0):
    """Named columns with drifting ranges, gaps and a category, and three noisy classes."""
    random = np.random.default_rng(seed)
    for number, size in enumerate(sizes):
        plain, kinds = random.normal(size=(size, 3)), random.integers(4, size=size)
        table = pd.DataFrame(plain * [1 + number, 50, 0.01], columns=["a", "b", "c"])
        table.loc[random.random(size) < 0.05, "b"] = np.nan
        table["kind"] = [f"kind {each}" for each in kinds]
        score = plain[:, 0] + plain[:, 1] * (kinds > 1) + random.normal(0, 0.7, size)
        yield table, np.array(["low", "mid", "high"])[np.digitize(score, [-0.3, 1])].tolist()


def trained(batches, **options):
    model = StreamClassifier(**options)
    for rows, labels in batches:
        model.predict(rows)
        model.learn(rows, labels)
    return model


def file_of(source):
    """The snapshot of a classifier or of a stream."""
    is_classifier = isinstance(source, StreamClassifier)
    return snapshot.pack(saving.take(source._learner if is_classifier else source.learner, is_classifier))


def parts_of(data, name="s", part_bytes=20_000):
    return [encode_message("restore", name, **fields) for fields in snapshot.parts(data, part_bytes)]


class Worker(OfflineWorker):
    """Each method commits messages of the stream `s`, and returns what they published."""

    def stream(self, name="s"):
        return self.store.streams[0, name].stream

    def results(self, *records):
        before = len(self.published)
        self.commit(*records)
        return [orjson.loads(value) for kind, value in self.published[before:] if kind != "dead-letter"]

    def send(self, kind, name="s", **fields):
        return self.results(encode_message(kind, name, **fields))

    def batch(self, rows, labels=None, batch=None, name="s", **fields):
        batch = next(_BATCH_IDS) if batch is None else batch
        return self.results(encode_batch(name, batch, rows, labels=labels, **fields))

    def take(self, data, name="s"):
        return self.results(*parts_of(data, name))

    def refusals(self):
        letters, self.dead_letters = self.dead_letters, []
        return [(each["reason"], each["detail"].decode()) for each in letters]


def assert_predict_alike(worker, model, batches):
    """Both go on learning, so any difference in what they hold shows sooner or later."""
    for rows, labels in batches:
        published = worker.batch(rows, labels)[0]
        assert published["predictions"] == model.predict(rows).tolist()
        shares, classes = model.predict_proba(rows), model.classes_.tolist()
        if "probability" in published:
            column = classes.index(published["model"]["positive"])
            assert published["probability"] == shares[:, column].tolist()
        else:
            np.testing.assert_allclose(published["confidence"], shares.max(axis=1), atol=6e-4)
        model.learn(rows, labels)
    assert worker.refusals() == []
