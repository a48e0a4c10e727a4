"""Batches of history teach a stream, and leave no other trace."""

import pytest

from driftknn.core.errors import Rejected
from tests.snapshots.moving import Worker, assert_predict_alike, frames, trained

PAST, FUTURE = list(frames([150, 40, 200, 120])), list(frames([30, 120], seed=1))


@pytest.mark.parametrize("settings", [{"normalization": "previous"}, {"auto": True, "positive": "high"}])
def test_the_model_is_that_of_a_classifier_and_nothing_is_published_or_counted(settings):
    worker = Worker()
    worker.send("configure", settings=settings)
    for rows, labels in PAST:
        worker.batch(rows, labels, learn_only=True)
    worker.restore()
    learner = worker.stream().learner

    assert (worker.published, +worker.counts, worker.stream().clock.messages) == ([], {}, 0)
    assert (learner.scoreboard.rows, learner.coverage.passed, learner.forecast.predicted.rows[0]) == (0, 0, 0)
    assert_predict_alike(worker, trained(PAST, **settings), FUTURE)
    assert (worker.stream().learner.scoreboard.rows, worker.stream().learner.coverage.share) == (150, 1)


def test_history_is_learned_once_and_can_be_corrected():
    worker = Worker()
    worker.send("configure", settings={"k": 1, "positive": "y"})
    for batch, row, label in [(0, 0, "x"), (1, 9, "y"), (1, 9, "y"), (2, 9, "y")]:
        worker.batch([[row]], [label], batch=batch, ids=[row], learn_only=True)

    assert worker.send("labels", ids=[9], labels=["z"]) == []
    record = worker.batch([[8]])[0]
    assert (record["predictions"], record["labelled_rows"]) == (["z"], 2)


def test_a_large_batch_that_comes_again_is_known_after_its_rows_are_forgotten():
    worker, batches = Worker(), list(frames([1000] * 4))
    for number in (0, 1, 2, 3, 0):
        worker.batch(*batches[number], batch=number, learn_only=True)

    assert worker.stream().learner.history.window.end == 4000


def test_it_answers_the_rows_that_wait_and_gives_a_null_label_the_default():
    worker = Worker()
    worker.send("configure", settings={"k": 1, "label_timeout": "7d", "default_label": "ok"})
    worker.batch([[1], [8]], batch="live")
    (record,) = worker.batch([[2], [9]], [None, "fraud"], learn_only=True)

    assert (record["batch"], record["predictions"]) == ("live", ["ok", "fraud"])


def test_a_label_timeout_does_not_keep_all_of_history():
    worker = Worker()
    worker.send("configure", settings={"label_timeout": "7d"})
    for rows, labels in frames([1000] * 5):
        worker.batch(rows, labels, learn_only=True)

    assert worker.stream().learner.history.save()["rows"] == 1000


def test_it_needs_labels():
    with pytest.raises(Rejected, match="learn_only: such a batch must have its labels"):
        Worker().batch([[1]], learn_only=True)
