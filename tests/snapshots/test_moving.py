"""A model predicts the same wherever it is moved to."""

import numpy as np
import pandas as pd
import pytest

from driftknn import StreamClassifier
from tests.core.driving import POLICIES
from tests.snapshots.moving import Worker, assert_predict_alike, file_of, frames, trained
from tests.wire import samples

SIZES = [120, 30, 150, 1, 200, 40, 110, 25]
PAST, FUTURE = list(frames(SIZES * 2)), list(frames([20, 130, 1, 120, 60], seed=1))
SETTINGS = [
    *({"normalization": each, "distance": "euclidean", "window": 300} for each in POLICIES),
    {"normalization": "first", "scaler": "robust", "distance": "mahalanobis", "spread": "first"},
    {"normalization": "previous", "training": "frozen", "window": 200, "k": 4},
    {"positive": "high", "threshold": 0.3, "k": 9},
    {"auto": True},
    {"auto": True, "positive": "high"},
]
each_setting = pytest.mark.parametrize(
    "settings", SETTINGS, ids=lambda each: "-".join(map(str, each.values()))
)


def model_with(settings, past=PAST):
    full = settings.get("normalization") == "full"
    return trained(past, whole_stream=pd.concat([rows for rows, _ in past]) if full else None, **settings)


@each_setting
def test_from_python_to_a_stream_and_back(settings, tmp_path):
    model, worker, path = model_with(settings), Worker(), tmp_path / "model"
    model.save(path)
    assert worker.take(path.read_bytes()) == []
    worker.restore()
    assert_predict_alike(worker, model, FUTURE[:3])

    worker.batch(FUTURE[0][0])  # a batch that waits is still the one before the next
    path.write_bytes(file_of(worker.stream()))
    assert_predict_alike(worker, StreamClassifier.load(path), FUTURE[3:] + FUTURE[:2])


@each_setting
@pytest.mark.parametrize("past", [PAST, PAST[:3]], ids=["old", "young"])
def test_what_the_stream_had_before_changes_no_prediction(settings, past):
    model, worker = model_with(settings, past), Worker()
    worker.send("configure", settings={"auto": True, "positive": "other", "label_timeout": "1h"})
    for rows, labels in frames([150, 90, 40], seed=2):
        worker.batch(rows[["kind", "c", "b", "a"]], ["other", "high", *labels[2:]])
        worker.batch(rows.iloc[:9])
    worker.take(file_of(model))
    assert_predict_alike(worker, model, FUTURE[:2])

    twin = Worker()
    twin.take(file_of(worker.stream()))
    worker.take(file_of(worker.stream()))
    worker.restore()
    rows = FUTURE[0][0]
    assert twin.batch(rows)[0]["confidence"] == worker.batch(rows)[0]["confidence"]
    model.predict(rows)
    assert_predict_alike(worker, model, FUTURE[2:])


@each_setting
def test_a_loaded_classifier_carries_on_with_the_batches_that_wait(settings, tmp_path):
    model, (late, late_labels), (last, _) = model_with(settings, PAST[:8]), *FUTURE[:2]
    model.predict(late)
    model.predict(last)
    model.save(tmp_path / "model")
    loaded = StreamClassifier.load(tmp_path / "model")

    def carry_on(each):
        answers = [each.predict_proba(last)]
        each.learn(late, late_labels)
        return np.concatenate([*answers, each.predict_proba(FUTURE[3][0])])

    assert loaded.classes_.tolist() == model.classes_.tolist()
    np.testing.assert_array_equal(carry_on(loaded), carry_on(model))


def test_the_long_term_memory_moves_after_it_has_been_thinned(monkeypatch):
    monkeypatch.setattr("driftknn.core.memory.long_term._MOST_ROWS", 1)
    model, worker = trained(frames([1500] * 5), auto=True), Worker()
    assert model._learner.history.long_term.thinned_at
    worker.take(file_of(model))
    assert_predict_alike(worker, model, frames([700, 50], seed=1))


def test_unnamed_columns_and_classes_that_only_python_has(tmp_path):
    model, worker = StreamClassifier(k=1), Worker()
    model.learn([[2.0], [9.0]], [False, True])
    model.save(tmp_path / "model")
    worker.take(file_of(model))

    assert StreamClassifier.load(tmp_path / "model").predict([[8.0]]).tolist()[0] is True
    assert list(map(repr, worker.batch([[8.0], [1.0]])[0]["predictions"])) == ["1", "0"]


def test_a_classifier_that_has_learned_nothing_keeps_its_settings(tmp_path):
    StreamClassifier(k=1, label_timeout="1h", default_label="ok").save(tmp_path / "model")
    model = StreamClassifier.load(tmp_path / "model")
    model.learn([[0.0], [1.0], [9.0]], ["bad", "bad", None])

    assert model.predict([[8.0]]).tolist() == ["ok"]


def test_whole_stream_without_full_gets_a_warning():
    with pytest.warns(UserWarning, match="whole_stream has no effect unless the normalization is full"):
        StreamClassifier(whole_stream=[[1.0]])


def test_streams_that_the_first_release_stored_can_be_moved():
    state = samples.read(samples.FOLDER / "messages-1-state-1.parquet", "state")
    worker = Worker({key: value for key, value, _ in state})
    streams = [(name, stream) for name, stream in worker.store.named_streams() if stream.learner.can_predict]
    assert len(streams) > 10
    for name, stream in streams:
        worker.take(file_of(stream), name="copy")
        rows = [[0.1 * n, 0.5, 0.9, None] for n in range(10)]
        original, copy = (worker.batch(rows, name=each)[0] for each in (name, "copy"))
        assert (copy["predictions"], copy["confidence"]) == (original["predictions"], original["confidence"])
        worker.send("reset", name="copy")
