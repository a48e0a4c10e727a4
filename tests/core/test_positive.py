"""A positive class: its probability, the threshold, and the figures that rest on them."""

import subprocess
import sys

import numpy as np
import orjson
import pytest
from sklearn import metrics

from driftknn import StreamClassifier
from driftknn.core.errors import InputError
from driftknn.core.events import Configure, NewLabels, Predicted, Scored
from driftknn.core.quality.calibration import Calibrator
from driftknn.core.quality.levels import LEVELS, level_of
from driftknn.core.quality.positive import find_class
from driftknn.core.settings import ModelSettings
from driftknn.wire.encoding import encode_batch, encode_message
from driftknn.wire.publishing import encode_answers, encode_result
from driftknn.wire.schema import OUTPUT, Answer
from driftknn_producers.offline import Labelled, events_of
from tests.core.driving import batch, refusal, stream_with
from tests.support.offline_worker import OfflineWorker
from tests.support.rare import rare_batches


def run(stream, batches, delay=1):
    """The predictions records, the last score, and the labels of the rows that were predicted."""
    labelled = [Labelled(batch(0, rows).rows, labels) for rows, labels in batches]
    results = [result for event in events_of(labelled, delay) for result in stream.handle(event)]
    predicted = sorted((each for each in results if isinstance(each, Predicted)), key=lambda each: each.batch)
    last = [each for each in results if isinstance(each, Scored)][-1]
    return predicted, last, np.concatenate([batches[each.batch][1] for each in predicted])


def joined(predicted, field):
    return np.concatenate([getattr(each, field) for each in predicted])


def test_the_levels():
    assert (np.diff(LEVELS) > 0).all()
    found = LEVELS[level_of(np.array([0, 1e-12, 0.000123, 1 / 3, 0.5, 0.98765, 1]))]
    assert found.tolist() == [0, 0.00001, 0.00012, 0.33, 0.5, 0.988, 0.9999]


def test_calibration_finds_a_known_curve_down_to_small_shares():
    random, calibrator = np.random.default_rng(0), Calibrator()
    shares = 10 ** random.uniform(-4, 0, 400_000)
    calibrator.add(level_of(shares), random.random(len(shares)) < np.sqrt(shares) / 10, 0.02)
    asked = np.array([0.0002, 0.001, 0.01, 0.1, 0.5])
    assert LEVELS[calibrator.calibrate(level_of(asked), 0.02)] == pytest.approx(np.sqrt(asked) / 10, rel=0.25)
    assert (np.diff(calibrator.calibrate(np.arange(len(LEVELS)), 0.02)) >= 0).all()


@pytest.mark.parametrize("seen", [[0.0], [0.0, 0.0, 0.0, 1 / 3], [0.02, 0.05, 0.1]])
def test_a_share_that_no_row_has_had_is_not_believed_if_the_others_have_told_nothing(seen):
    random, calibrator = np.random.default_rng(0), Calibrator()
    calibrator.add(level_of(random.choice(seen, 20_000)), random.random(20_000) < 0.05, 0.05)

    assert LEVELS[calibrator.calibrate(level_of(np.array([0.5, 2 / 3, 1])), 0.05)].max() < 0.15


def test_a_share_that_no_row_has_had_is_believed_if_the_others_have_come_true():
    random, calibrator = np.random.default_rng(0), Calibrator()
    shares = random.choice([0.0, 0.0, 0.0, 1 / 3], 20_000)
    calibrator.add(level_of(shares), random.random(20_000) < shares, 1 / 12)

    assert LEVELS[calibrator.calibrate(level_of(np.array([2 / 3])), 1 / 12)] == pytest.approx(2 / 3, abs=0.1)


def test_a_class_may_be_named_by_a_whole_float():
    assert repr(ModelSettings(positive=1.0).positive) == "1"


@pytest.mark.parametrize(("options", "delay"), [({}, 1), ({"k": 25}, 6), ({"auto": True}, 3)])
def test_probabilities_come_true_and_give_the_reported_average_precision(options, delay):
    stream = stream_with(positive="fraud", threshold=0.2, **options)
    predicted, last, labels = run(stream, rare_batches(30, share=0.05), delay)
    probability, is_fraud = joined(predicted, "probability"), labels == "fraud"
    assert ((joined(predicted, "predictions") == "fraud") == (probability >= 0.2)).all()
    settled = np.arange(len(labels)) >= 12_000
    for low, high in ((0, 0.05), (0.05, 0.4), (0.4, 1)):
        rows = settled & (low <= probability) & (probability < high)
        noise = 3 * np.sqrt(probability[rows].mean() / rows.sum())
        assert is_fraud[rows].mean() == pytest.approx(probability[rows].mean(), abs=noise + 0.005)
    later = np.repeat(np.arange(len(predicted))[::-1], 1000) * 1000
    for span, weights in (("lifetime", None), ("recent", (1 - 1 / 5000) ** later)):
        expected = metrics.average_precision_score(is_fraud, probability, sample_weight=weights)
        assert last.quality.describe()[span]["average_precision"] == pytest.approx(expected, abs=1e-6)


def test_a_late_label_is_set_against_the_share_that_its_row_had():
    """By the time of the labels the window says the opposite of what it said of these rows."""
    stream = stream_with(positive="a", k=1, window=2)
    stream.handle(batch(0, [[1], [9]], ["a", "b"]))
    stream.handle(batch("late", [[1]] * 200))
    stream.handle(batch(2, [[1], [9]], ["b", "a"]))
    stream.handle(NewLabels(["a"] * 160 + ["b"] * 40, "late"))
    stream.handle(batch(3, [[1], [9]], ["a", "b"]))
    assert stream.handle(batch(4, [[1]]))[0].probability[0] == pytest.approx(0.8, abs=0.02)


def test_corrections_leave_what_right_labels_would_have():
    *early, (rows, labels), (probe, _) = rare_batches(6, share=0.1)
    outcomes = []
    for first in (labels, ["ok"] * len(labels)):
        stream = stream_with(positive="fraud", k=9)
        for number, each in enumerate([*early, (rows, first)]):
            score = stream.handle(batch(number, *each))[-1:]
        score = stream.handle(NewLabels(labels, len(early))) or score
        (answer,) = stream.handle(batch("probe", probe))
        outcomes.append((score[0].quality.describe(), answer.probability.tolist(), answer.expected_accuracy))
    assert outcomes[0] == outcomes[1]


def test_default_labels_and_restores_give_the_same_bits():
    settings = {"positive": "fraud", "default_label": "ok", "label_timeout": "3m", "k": 7}
    records = [encode_message("configure", "s", settings=settings)]
    for number, (rows, labels) in enumerate(rare_batches(14, share=0.1, rows=200)):
        ids = [f"{number}.{row}" for row in range(200)]
        frauds = [each for each, label in zip(ids, labels, strict=True) if label == "fraud"]
        records.append(encode_batch("s", number, rows, ids=ids, time=60 * number))
        records.append(encode_message("labels", "s", ids=frauds, labels=["fraud"] * len(frauds)))
    steady, crashing = OfflineWorker(), OfflineWorker()
    steady.commit(*records)
    for record in records:
        crashing.commit(record)
        crashing.restore()
    assert crashing.published == steady.published
    last = OUTPUT.validate_json(steady.outputs["predictions", b"s"][-1])
    assert np.mean(last.probability) == pytest.approx(0.1, abs=0.04)


@pytest.mark.parametrize(
    ("wanted", "names", "code"),
    [
        (1, [0, 1], 1),
        (1, ["0", "1"], 1),
        ("1", [0, 1], 1),
        ("1.0", [0, 1], 1),
        ("007", [10, 7], 1),
        ("+1", [-1, 1], 1),
        (1, ["false", "true"], 1),
        ("True", [False, True], 1),
        ("true", [0, 1], 1),
        ("FRAUD ", ["ok", "Fraud"], 1),
        ("1", [1, "1"], 1),
        ("fraud", ["Fraud", "fraud"], 1),
        (1, [-1, 10, "1.5"], -1),
        ("frad", ["ok", "fraud"], -1),
    ],
)
def test_the_class_is_found_however_it_is_written(wanted, names, code):
    assert find_class(wanted, names) == code


def test_a_class_that_has_not_appeared_has_no_chance_until_it_does():
    stream = stream_with(positive="fraud", k=1, threshold=0.01)
    stream.handle(batch(0, [[1], [2]], ["ok", "ok"]))
    answer, score = stream.handle(batch(1, [[1], [9]], ["ok", "ok"]))
    assert (answer.predictions, answer.probability.tolist()) == (["ok", "ok"], [0, 0])
    assert score.quality.describe()["lifetime"]["average_precision"] is None
    assert stream.learner.doubt_about_positive() is None
    stream.handle(batch(2, [[9]], ["fraud"]))
    assert stream.handle(batch(3, [[9]]))[0].probability[0] > 0.5


def test_a_misspelt_class_gets_one_warning():
    model = StreamClassifier(positive="frad")
    with pytest.warns(UserWarning, match="'frad'. The classes are 'ok', 'fraud'; is it 'fraud'?") as caught:
        [model.learn([[row], [9]], ["ok", "fraud"]) for row in range(3)]
    assert len(caught) == 1


@pytest.mark.parametrize("bad", [{"threshold": 0}, {"threshold": 50}, {"positive": ""}, {"positive": 0.5}])
def test_bad_settings_are_refused(bad):
    assert next(iter(bad)) in str(refusal(stream_with(), Configure(bad)))
    with pytest.raises(InputError):
        StreamClassifier(**bad)


def test_a_threshold_alone_is_pointed_out():
    with pytest.warns(UserWarning, match="threshold has no effect without a positive class"):
        StreamClassifier(threshold=0.2)
    assert ModelSettings(positive=True).positive == "true"


def test_below_the_threshold_the_best_other_class_is_predicted():
    stream = stream_with(positive="a", threshold=0.99, distance="manhattan")
    stream.handle(batch(0, [[0], [1], [2], [10], [11], [12], [50], [51]], [*"aaaaacbb"]))
    (answer,) = stream.handle(batch(1, [[1], [11], [50]]))
    assert answer.predictions == ["b", "c", "b"]
    assert answer.confidence.tolist() == pytest.approx([0, 1 / 3, 2 / 3])


def test_a_positive_class_past_the_twentieth_is_reported():
    stream, rows = stream_with(positive=24, k=1), np.arange(30.0)[:, None]
    stream.handle(batch(0, rows, list(range(30))))
    figures = stream.handle(batch(1, rows, list(range(30))))[1].quality.describe()["lifetime"]
    assert [line["label"] for line in figures["precision"]] == [*range(20), 24]


@pytest.mark.parametrize(("change", "kept"), [({"threshold": 0.3}, True), ({"k": 5}, False)])
def test_only_another_vote_starts_the_calibration_again(change, kept):
    stream = stream_with(positive="a", k=1, window=5)
    for number in range(40):  # the vote is always unanimous, and right half the time
        stream.handle(batch(number, [[1]] * 10, [*"bbbbbaaaaa"]))
    stream.handle(batch("waiting", [[1]] * 100))
    stream.handle(Configure(change))
    stream.handle(NewLabels([*"ba" * 47, *"baaaaa"], "waiting"))
    assert stream.handle(batch("probe", [[1]]))[0].probability[0] == pytest.approx(
        0.5 if kept else 0.95, abs=0.02
    )


def test_rows_predicted_for_another_class_do_not_count():
    batches, stream = rare_batches(4, share=0.2), stream_with()
    stream.handle(Configure({"positive": "ok"}))
    stream.handle(batch(0, *batches[0]))
    stream.handle(batch(1, *batches[1]))
    stream.handle(batch(2, batches[2][0]))
    stream.handle(Configure({"positive": "fraud"}))
    stream.handle(NewLabels(batches[2][1], 2))
    answer, score = stream.handle(batch(3, *batches[3]))
    expected = metrics.average_precision_score(np.array(batches[3][1]) == "fraud", answer.probability)
    assert score.quality.describe()["lifetime"]["average_precision"] == pytest.approx(expected, abs=1e-6)
    stream.handle(Configure({"positive": None}))
    answer, score = stream.handle(batch(4, *batches[0]))
    assert answer.probability is None
    assert "average_precision" not in score.quality.describe()["lifetime"]


def test_a_row_that_comes_again_gets_the_probability_that_it_got():
    stream = stream_with(positive="a", k=1)
    stream.handle(batch(0, [[1], [9]], ["a", "b"]))
    first, _ = stream.handle(batch(1, [[2]], ["b"], ids=["x"]))
    (again,) = stream.handle(batch(2, [[2], [2]], ids=["x", "y"]))
    assert again.probability[0] == first.probability[0] > 0.5 > again.probability[1]


@pytest.mark.parametrize("options", [{"k": 5}, {"auto": True}])
def test_the_classifier_agrees_with_the_worker_even_if_it_is_asked_only_at_the_end(options):
    batches, options = rare_batches(5, share=0.1, rows=300), options | {"positive": "fraud", "threshold": 0.3}
    expected, model = run(stream_with(**options), batches)[0][-1], StreamClassifier(**options)
    for rows, labels in batches[:-1]:
        model.learn(rows, labels)
    assert model.predict(batches[-1][0]).tolist() == expected.predictions
    table = model.predict_proba(batches[-1][0])
    assert table[:, model.classes_.tolist().index("fraud")].tolist() == expected.probability.tolist()
    assert table.sum(axis=1) == pytest.approx(1)


def test_records_carry_the_probability_when_split_and_for_each_event():
    (first, (rows, _)), stream = rare_batches(2, share=0.2), stream_with(positive="fraud")
    stream.handle(batch(0, *first))
    (answer,) = stream.handle(batch(1, rows, ids=list(range(1000))))
    parts = [OUTPUT.validate_json(value) for value in encode_result("s", answer, 4000)]
    assert len(parts) > 1
    assert [each for part in parts for each in part.probability] == answer.probability.tolist()
    events = [Answer.model_validate_json(value) for value in encode_answers("s", range(1001), answer, True)]
    assert [each.probability for each in events] == [*answer.probability.tolist(), None]
    assert orjson.loads(encode_answers("s", [1], None, True)[0])["probability"] is None
    assert "probability" not in orjson.loads(encode_answers("s", [1], None, False)[0])


def test_only_a_positive_class_imports_the_regression():
    program = (
        "import sys, driftknn; model = driftknn.StreamClassifier(); model.learn([[1]], [1]); "
        "model.predict([[2]]); assert not {'scipy.optimize', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
