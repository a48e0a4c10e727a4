"""The quality figures against scikit-learn's, and the baselines against a replay by hand."""

from collections import Counter

import numpy as np
import pytest
from sklearn import metrics

from driftknn.core.events import NewBatch, NewLabels, Predicted, Scored
from driftknn.core.quality.class_rates import ClassRates
from driftknn.wire.publishing import encode_result
from driftknn.wire.schema import OUTPUT
from driftknn_producers.offline import Labelled, events_of
from tests.core.driving import batch, drifting, stream_with


def run(labelled, delay):
    """The last score, and for each scored row its label, prediction, two baselines and message."""
    stream, seen, said, rows = stream_with(window=200), [], {}, []
    for event in events_of(labelled, delay):
        if not isinstance(event, NewBatch):
            seen += [label for label in event.labels if label is not None]
        for result in stream.handle(event):
            if isinstance(result, Predicted):
                said[result.batch] = result.predictions, Counter(seen).most_common(1)[0][0], seen[-1]
            elif isinstance(result, Scored):
                last, (predictions, *baselines) = result, said[result.batch]
                pairs = zip(event.labels, predictions, strict=True)
                rows += [(*pair, *baselines, result.batch) for pair in pairs if pair[0] is not None]
    return last, np.array(rows).T


@pytest.mark.parametrize("delay", [1, 4])
@pytest.mark.parametrize("span", ["lifetime", "recent"])
def test_every_figure(delay, span):
    random, labelled = np.random.default_rng(0), []
    for number, (rows, labels) in enumerate(zip(*drifting([400] * 14), strict=True)):
        labels = [3 if number > 5 and label else label for label in labels]  # the majority changes
        labelled.append(Labelled(batch(0, rows).rows, [x if random.random() < 0.9 else None for x in labels]))
    last, (truth, predicted, majority, latest, message) = run(labelled, delay)
    later = np.array([(message > number).sum() for number in range(14)])[message]
    weights = {"sample_weight": (1 - 1 / 5000) ** later if span == "recent" else None}
    accuracy, by_majority, by_latest = (
        metrics.accuracy_score(truth, guess, **weights) for guess in (predicted, majority, latest)
    )
    figures = last.quality.describe()[span]
    recall = {line["label"]: line["recall"] for line in figures.pop("recall")}
    precision = {line["label"]: line["precision"] for line in figures.pop("precision")}
    support = [(line["labelled"], line["predicted"]) for line in sorted(figures.pop("support"), key=str)]
    assert figures == pytest.approx(
        {
            "accuracy": accuracy,
            "majority": by_majority,
            "no_change": by_latest,
            "kappa": metrics.cohen_kappa_score(truth, predicted, **weights),
            "kappa_m": (accuracy - by_majority) / (1 - by_majority),
            "kappa_t": (accuracy - by_latest) / (1 - by_latest),
            "macro_f1": metrics.f1_score(truth, predicted, average="macro", **weights),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, predicted, **weights),
        },
        abs=1e-6,
    )
    expected = metrics.recall_score(truth, predicted, average=None, **weights)
    assert recall == pytest.approx(dict(enumerate(expected)), abs=1e-6)
    expected = metrics.precision_score(truth, predicted, average=None, **weights)
    assert precision == pytest.approx(dict(enumerate(expected)), abs=1e-6)
    confusion = metrics.confusion_matrix(truth, predicted, **weights)
    np.testing.assert_allclose(
        support, np.transpose([confusion.sum(axis=1), confusion.sum(axis=0)]), atol=1e-5
    )
    assert (last.total_rows, last.total_correct) == (len(truth), (truth == predicted).sum())


@pytest.mark.parametrize(("delay", "no_change"), [(1, 0.0), (2, 59 / 60)])
def test_the_no_change_baseline_waits_for_labels_as_the_model_does(delay, no_change):
    last, _ = run([Labelled(batch(0, [[1]]).rows, [number % 2]) for number in range(61)], delay)
    assert last.quality.describe()["lifetime"]["no_change"] == pytest.approx(no_change, abs=1e-6)


@pytest.mark.parametrize("options", [{}, {"auto": True}])
def test_the_expected_accuracy_follows_rows_that_get_harder_before_their_labels_come(options):
    random, stream = np.random.default_rng(0), stream_with(**options)
    for number in range(9):
        values = random.normal(size=(1000, 3)) / [4 if number == 8 else 1, 1, 1]
        labels = (random.random(1000) < 1 / (1 + np.exp(-5 * values[:, 0]))).astype(int).tolist()
        results = stream.handle(batch(number, values + 10, labels))
        if number == 7:
            before = results[1].correct / 1000
            assert results[0].expected_accuracy == pytest.approx(before, abs=0.03)
    after = results[1].correct / 1000
    assert after < before - 0.1
    assert after - 0.03 < results[0].expected_accuracy < before - 0.02


@pytest.mark.parametrize("share", [0.2, 0.002])
def test_the_pace_of_a_class_falls_after_as_many_missing_events_however_rare_it_is(share):
    rates, usual = ClassRates(), np.arange(500) < 500 * share
    for _ in range(200):
        rates.count(usual.astype(np.int64), 2)
    assert rates.of(1) == pytest.approx((share, share, 1))
    rows = 0
    while rates.of(1).pace >= 0.25:
        rates.count(np.zeros(500, np.int64), 2)
        rows += 500
    assert rows == max(7000, 28 / share)


def test_labels_that_come_as_corrections_count_as_finds():
    stream = stream_with(k=1, training="frozen", window=2)
    stream.handle(batch("first", [[1], [9]], ["ok", "fraud"]))
    for number in range(60):
        stream.handle(batch(number, [[1]] * 199 + [[9]], ["ok"] * 200))
        (score,) = stream.handle(NewLabels(["ok"] * 199 + ["fraud"], number))
    assert stream.learner.scoreboard.found.of(1).pace == pytest.approx(1, abs=0.05)
    assert score.quality.describe()["recent"]["recall"][1] == {"label": "fraud", "recall": 1}


def test_the_baselines_hold_for_a_class_whose_code_is_past_a_short_integer():
    stream = stream_with(limits={"max_classes": 50_000}, window=1)
    stream.handle(batch(0, np.ones((40_001, 1)), [*range(40_000), 39_999]))
    scores = [stream.handle(event)[-1] for event in (batch(1, [[1]], [39_999]), NewLabels([7], 1))]
    figures = [score.quality.describe()["lifetime"] for score in scores]
    assert [(each["majority"], each["no_change"]) for each in figures] == [(1, 1), (0, 0)]


def test_a_score_fits_the_smallest_topic_whatever_its_classes_are_called():
    stream, rows = stream_with(k=1), np.arange(20.0)[:, None]
    names = [chr(0x1F600 + number) * 256 for number in range(20)]
    stream.handle(batch(0, rows, names))
    values = encode_result("s", stream.handle(batch(1, rows, names))[1], 65536)
    assert max(map(len, values)) <= 65536
    assert [label for value in values for label in OUTPUT.validate_json(value).labels] == names


def test_undefined_figures_are_none():
    last, _ = run([Labelled(batch(0, [[1]]).rows, [0])] * 3, 1)
    figures = last.quality.describe()["lifetime"]
    assert [figures[name] for name in ("accuracy", "kappa", "kappa_m", "kappa_t")] == [1, None, None, None]


def test_recall_is_capped_and_macro_f1_is_not():
    (rows,), _ = drifting([50])
    labels = list(range(50))
    wrong = labels[:25] + labels[:24:-1]
    stream = stream_with(k=1)
    stream.handle(batch(0, rows, labels))
    figures = stream.handle(batch(1, rows, wrong))[1].quality.describe()["lifetime"]
    assert figures["recall"] == [{"label": label, "recall": 1} for label in range(20)]
    assert figures["macro_f1"] == pytest.approx(metrics.f1_score(wrong, labels, average="macro"))


def test_a_class_that_has_gone_leaves_the_recent_figures():
    stream = stream_with(window=1)
    for number, labels in enumerate([["old"], ["old"], ["new"], *[["new"] * 5000] * 2]):
        results = stream.handle(batch(number, np.ones((len(labels), 1)), labels))
    spans = results[1].quality.describe()
    assert [line["label"] for line in spans["lifetime"]["recall"]] == ["old", "new"]
    assert [line["label"] for line in spans["recent"]["recall"]] == ["new"]
    assert spans["lifetime"]["macro_f1"] < 0.9 < 0.999 < spans["recent"]["macro_f1"]
