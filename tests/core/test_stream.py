"""Which event gives which results: cold start, delays, ids, columns, configure and reset."""

import numpy as np
import pytest

from driftknn.core.errors import Reason
from driftknn.core.events import Configure, NewLabels, Predicted, Reset
from driftknn.core.scaling.fixed_statistics import FullStatistics
from tests.core.driving import batch, drifting, neighbours, published, refusal, saved, stream_with

LOW, HIGH = [1.0, 1.0], [9.0, 9.0]


def warm(columns=None, **options):
    stream = stream_with(**{"k": 1, "distance": "manhattan", **options})
    stream.handle(batch("seed", [LOW, HIGH], ["low", "high"], ids=["l", "h"], columns=columns))
    return stream


def test_batches_wait_for_the_first_labels_and_those_rows_are_not_scored():
    stream = stream_with(k=1)
    assert [stream.handle(batch(name, [LOW, HIGH])) for name in "abc"] == [[], [], []]
    results = stream.handle(NewLabels(["low", "high"], "b"))
    assert [(type(result), result.batch) for result in results] == [(Predicted, "a"), (Predicted, "c")]
    assert results[0].predictions == ["low", "high"]
    (scored,) = stream.handle(NewLabels(["low", "low"], "a"))
    assert (scored.rows, scored.correct, scored.total_rows, scored.total_correct) == (2, 1, 2, 1)


def test_null_labels_do_not_end_the_cold_start():
    stream = stream_with()
    stream.handle(batch(0, [LOW]))
    stream.handle(batch(1, [HIGH]))
    assert stream.handle(NewLabels([None], 0)) == []
    assert stream.handle(batch(2, [LOW], ["low"]))[0].predictions == ["low"]


def test_the_rest_of_a_batch_is_predicted_once_part_of_it_is_labelled():
    stream = stream_with(k=1, distance="manhattan", explain=True)
    stream.handle(batch(0, [LOW, [2, 2], HIGH, [8, 8]], ids=list("abcd")))
    (result,) = stream.handle(NewLabels(["high", "low"], ids=["c", "a"]))
    assert (result.ids, result.predictions) == (["b", "d"], ["low", "high"])
    assert (len(result.confidence), neighbours(result, "id")) == (2, [["a"], ["c"]])
    (scored,) = stream.handle(NewLabels(["low", "low", "high", "low"], 0))
    assert (scored.ids, scored.labels, scored.correct) == (["b", "d"], ["low", "low"], 1)


def test_with_fewer_than_k_rows_those_that_exist_vote():
    (result,) = warm(k=5).handle(batch(0, [LOW]))
    assert (result.predictions, result.confidence.tolist()) == (["low"], [0.5])


def test_the_published_prediction_is_scored_however_late_the_labels():
    stream = warm(window=2)
    stream.handle(batch("late", [LOW]), 100.0)
    for number in range(1500):
        stream.handle(batch(number, [LOW], ["changed"]))
    stream.handle(Configure({"distance": "cosine"}))
    (scored,) = stream.handle(NewLabels(["changed"], "late"), 160.0)
    assert (scored.batch, scored.predictions, scored.correct) == ("late", ["low"], 0)
    assert (scored.delay_batches, scored.delay_seconds) == (1501, 60.0)


def test_a_batch_with_labels_equals_the_two_messages_in_turn():
    one, two = stream_with(normalization="previous"), stream_with(normalization="previous")
    for number, (rows, labels) in enumerate(zip(*drifting([50, 150, 1, 20]), strict=True)):
        apart = two.handle(batch(number, rows)) + two.handle(NewLabels(labels, number))
        assert published(one.handle(batch(number, rows, labels))) == published(apart)
    two.clock.messages = one.clock.messages
    assert saved(one) == saved(two)


def test_integers_and_strings_are_different_names():
    stream = stream_with(k=1)
    stream.handle(batch(7, [LOW, HIGH], [1, "1"]))
    stream.handle(batch(7, [LOW], ids=[5]))
    stream.handle(batch("7", [HIGH], ids=["5"]))
    (scored,) = stream.handle(NewLabels([1, 1], ids=["5", 5]))
    assert (scored.predictions, scored.correct) == (["1", 1], 1)


def test_labels_by_id_across_batches_come_back_in_their_own_order():
    stream = warm(explain=True)
    stream.handle(batch(0, [LOW, HIGH], ids=["a", "b"]))
    stream.handle(batch(1, [HIGH, LOW], ids=["c", "d"]))
    (scored,) = stream.handle(NewLabels(["x", None, "high"], ids=["c", "a", "b"]))
    assert (scored.batch, scored.ids, scored.predictions) == (None, ["c", "a", "b"], ["high", "low", "high"])
    assert (scored.rows, scored.correct, stream.learner.waiting.rows) == (2, 1, 1)
    (result,) = stream.handle(batch(2, [HIGH, LOW]))
    assert neighbours(result, "id") == [["b"], ["l"]]  # b was labelled after c, and a was never learned


def test_null_labels_are_neither_scored_nor_learned():
    stream = warm()
    assert list(map(type, stream.handle(batch(0, [LOW], [None])))) == [Predicted]
    history = stream.learner.history
    assert (len(history.window), stream.learner.waiting.rows, stream.learner.scoreboard.rows) == (2, 0, 0)


def test_the_wrong_number_of_labels():
    stream = warm()
    stream.handle(batch(0, [LOW, HIGH], ids=["a", "b"]))
    for event in NewLabels(["x"], 0), NewLabels(["x"], ids=["a", "b"]), batch(0, [HIGH, LOW], ["x"]):
        error = refusal(stream, event)
        assert (error.reason, str(error)) == (Reason.LABELS, "1 label for 2 rows")


def test_named_columns_match_in_any_order():
    stream = stream_with(k=1, distance="manhattan")
    stream.handle(batch(0, [[1, 9, "x"], [9, 1, "x"]], ["a low", "b low"], columns=["a", "b", "c"]))
    assert stream.handle(batch(1, [["x", 1, 9]], columns=["c", "a", "b"]))[0].predictions == ["a low"]
    assert stream.handle(batch(1, [[9, "x", 1]], columns=["b", "c", "a"])) == []  # a repeat
    assert stream.handle(batch(2, [[9, 1, "x"]]))[0].predictions == ["b low"]


@pytest.mark.parametrize(
    ("event", "words"),
    [
        (batch(0, [LOW], columns=["a", "c"]), "missing: 'b'; new: 'c'"),
        (batch(0, [[1]], columns=["b"]), "(missing: 'a')"),
        (batch(0, [[1, 2, 3]], columns=["a", "b", "\x1b[2J"]), "(new: '\\x1b[2J')"),
        (batch(0, [[1, 2, 3]]), "3 columns where the stream has 2"),
        (batch(0, [["1", 2]], columns=["b", "a"]), "'b' has held numbers and now holds text"),
    ],
)
def test_changed_columns_are_refused_with_the_difference_and_the_way_on(event, words):
    stream = warm(columns=["a", "b"])
    error = refusal(stream, event)
    assert error.reason == Reason.COLUMNS
    assert words in str(error)
    assert "`driftknn configure NAME --columns A,B,...`, which keeps its model" in str(error)
    stream.handle(Reset())
    assert stream.handle(event) == []


def test_a_column_takes_its_kind_from_its_first_value():
    stream = stream_with()
    stream.handle(batch(0, [[1, None]], ["a"]))
    refusal(stream, batch(1, [[1, 5]], ["a", "one too many"]))
    stream.handle(batch(1, [[1, "text"]], ["a"]))
    stream.handle(batch(2, [[1, None]], ["a"]))
    assert "has held text and now holds numbers" in str(refusal(stream, batch(3, [[1, 5]])))


def test_configure_pins_what_it_names_and_null_frees_it():
    stream = warm()

    def model_after(changes):
        assert stream.handle(Configure(changes)) == []
        model = stream.handle(batch(0, [LOW], [None]))[0].model
        return model["distance"], model["k"]

    assert model_after({"distance": "cosine"}) == ("cosine", 1)
    assert model_after({"k": 2}) == ("cosine", 2)
    assert model_after({"distance": None, "window": None}) == ("manhattan", 2)


def test_configure_keeps_the_latest_rows_that_fit_and_frozen_keeps_them_for_good():
    stream = warm(k=9, explain=True)

    def window_after(event):
        stream.handle(event)
        return sorted(neighbours(stream.handle(batch("ask", [LOW], [None]))[0], "id")[0])

    assert window_after(Configure({"window": 1})) == ["h"]
    assert window_after(Configure({"window": 2, "training": "frozen"})) == ["h"]
    assert window_after(batch(0, [LOW, LOW], ["x", "x"], ids=["m", "n"])) == ["h", "m"]
    assert window_after(batch(0, [LOW], ["x"], ids=["o"])) == ["h", "m"]
    stream.handle(Configure({"training": None}))
    assert window_after(batch(0, [LOW], ["x"], ids=["p"])) == ["m", "p"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"distance": "hamming"}, "distance: Input should be 'canberra'"),
        ({"k": 0}, "k: "),
        ({"k": True}, "k: "),
        ({"k": "3"}, "k: "),
        ({"p": float("nan")}, "p: "),
        ({"window": 10**12}, "window: "),
        ({"neighbours": 3}, "neighbours: unknown name"),
        ({"neighbours": None}, "neighbours: unknown name"),
        ({"normalization": "full"}, "statistics in advance"),
    ],
)
def test_bad_settings(changes, words):
    error = refusal(warm(), Configure({"explain": True, **changes}))
    assert (error.reason, words in str(error)) == (Reason.SETTINGS, True)


def test_full_is_flagged_until_its_predictions_have_left_the_totals():
    stream = warm(columns=["a", "b"], explain=True)
    full = FullStatistics("minmax", np.array([[0.0, 0.0], [100.0, 10.0]]), ("b", "a"))
    stream.handle(Configure({"normalization": "full"}, full))
    result, scored = stream.handle(batch(0, [[2, 1]], ["low"]))
    assert neighbours(result, "distance") == [[pytest.approx(0.1)]]
    assert (result.model["leaks_future"], scored.leaks_future) == (True, True)
    assert "zscore statistics" in str(refusal(stream, Configure({"scaler": "zscore"})))
    other = Configure({}, FullStatistics("minmax", full.scaling, ("a", "c")))
    assert "statistics for `full`" in str(refusal(stream, other))
    stream.handle(Configure({"normalization": None}))
    result, scored = stream.handle(batch(0, [LOW], ["low"]))
    assert (result.model["leaks_future"], scored.leaks_future) == (False, True)


def test_reset_forgets_everything():
    used, new = stream_with(), stream_with()
    used.handle(Configure({"normalization": "first", "k": 1}))
    for number in range(3):
        used.handle(batch(number, [["x"], ["y"]], ["a", "b"] if number < 2 else None))
    assert used.handle(Reset()) == []
    assert used.is_blank
    for number, (rows, labels) in enumerate(zip(*drifting([20] * 3), strict=True)):
        event = batch(number, rows, labels)
        assert published(used.handle(event)) == published(new.handle(event))
    assert saved(used) == saved(new)


def test_an_explanation_gives_the_shares_and_the_neighbours():
    stream = warm(k=3, explain=True)
    stream.handle(batch(4, [[50, 50], [8, 8]], ["far", "high"]))
    (result,) = stream.handle(batch(5, [[2, 1]]))
    assert result.explanation == {
        "probabilities": [
            [{"label": "high", "probability": 0.666667}, {"label": "low", "probability": 0.333333}]
        ],
        "neighbours": [
            [
                {"batch": "seed", "row": 0, "id": "l", "label": "low", "distance": 1.0},
                {"batch": 4, "row": 1, "id": None, "label": "high", "distance": 13.0},
                {"batch": "seed", "row": 1, "id": "h", "label": "high", "distance": 15.0},
            ]
        ],
    }
    assert warm().handle(batch(5, [LOW]))[0].explanation is None


def test_an_explanation_names_a_row_whose_batch_is_otherwise_forgotten():
    stream = stream_with(k=1, explain=True)
    labels = ["kept" if row == 70 else None for row in range(200)]
    stream.handle(batch(0, np.ones((200, 2)), labels, ids=[f"r{row}" for row in range(200)]))
    for number in range(1, 4):
        result, *_ = stream.handle(batch(number, np.ones((600, 2)), [None] * 600))
    assert len(stream.learner.table.slots_of(0)) == 1
    assert (neighbours(result)[0], neighbours(result, "id")[0]) == ([70], ["r70"])
