"""`configure` with `columns` adds and drops columns, and keeps the model."""

import pytest

from tests.events.records import source_of
from tests.snapshots.moving import Worker, frames, trained

PAST, (ROWS, LABELS) = list(frames([150, 40, 200])), next(frames([120], seed=1))


def warm(unnamed=False, **settings):
    worker = Worker()
    worker.send("configure", settings=settings)
    for rows, labels in PAST:
        worker.batch(rows.to_numpy().tolist() if unnamed else rows, labels)
    return worker


@pytest.mark.parametrize("normalization", ["none", "first", "previous", "current", "window"])
def test_it_predicts_as_if_the_columns_had_always_been_so(normalization):
    worker, settings = warm(normalization=normalization), {"normalization": normalization}
    worker.send("configure", columns=["kind", "new", "a", "b"])
    worker.restore()
    model = trained([(rows.drop(columns="c"), labels) for rows, labels in PAST], **settings)
    rows = ROWS.drop(columns="c")

    assert worker.batch(rows.assign(new=5))[0]["predictions"] == model.predict(rows).tolist()


def test_waiting_rows_and_totals_stay_and_auto_carries_on():
    worker = warm(auto=True)
    worker.batch(ROWS, batch="late")
    worker.send("configure", columns=["a", "b", "kind", "new"], settings={"positive": "high"})
    worker.restore()

    assert worker.send("labels", batch="late", labels=LABELS)[0]["total"]["rows"] == 360
    record = worker.batch(ROWS.drop(columns="c").assign(new="text"))[0]
    assert (record["labelled_rows"], len(record["probability"])) == (510, 120)


def test_unnamed_columns_go_by_position():
    worker = warm(unnamed=True)
    worker.send("configure", columns=["0", "3"])
    model = trained([(rows[["a", "kind"]], labels) for rows, labels in PAST])

    assert worker.batch(ROWS[["a", "kind"]])[0]["predictions"] == model.predict(ROWS[["a", "kind"]]).tolist()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (Worker, "no columns yet"),
        (warm, "keep none of the stream's columns, which are 'a', 'b', 'c', 'kind'"),
        (lambda: warm(unnamed=True), "go by their positions: '0', '1', '2', '3'"),
    ],
)
def test_a_list_that_keeps_nothing_is_refused_with_its_settings(make, words):
    worker = make()
    worker.send("configure", columns=["x"], settings={"k": 9})

    assert [(reason, words in detail) for reason, detail in worker.refusals()] == [("columns", True)]
    assert all(stream.learner.config.settings.k == 3 for _, stream in worker.store.named_streams())


def test_the_normalization_full_needs_statistics_for_the_new_columns():
    worker, full = Worker(), {"scaler": "minmax", "center": [0, 0], "scale": [1, 1], "columns": ["a", "b"]}
    worker.send("configure", settings={"normalization": "full"}, statistics=full)
    worker.batch({"a": [1], "b": [2]}, ["x"])
    worker.send("configure", columns=["a", "c"])
    assert "statistics for `full`" in worker.refusals()[0][1]

    worker.send("configure", columns=["a", "c"], statistics=full | {"columns": ["a", "c"]})
    assert worker.batch({"a": [1], "c": [2]})[0]["predictions"] == ["x"]


def test_a_sources_stream_follows_its_features_alone():
    worker = Worker(sources={"s": source_of(features=["a", "b"], output="out")})
    worker.batch({"a": [1], "b": [2]}, ["x"])
    worker.send("configure", columns=["a"])

    assert "change `features` in the config file" in worker.refusals()[0][1]
