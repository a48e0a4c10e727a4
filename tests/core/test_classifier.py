"""StreamClassifier: the same answers as a stream, from every form of table, and clear errors."""

import os
import pickle
import subprocess
import sys
from decimal import Decimal

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn.neighbors import KNeighborsClassifier

from driftknn import InputError, StreamClassifier
from driftknn.core.events import NewLabels, Predicted
from tests.core.driving import POLICIES, batch, drifting, stream_with

MODELS = [{"normalization": policy, "distance": "euclidean", "scaler": "zscore"} for policy in POLICIES]


@pytest.mark.parametrize("delay", [1, 3])
@pytest.mark.parametrize("options", [*MODELS, {"auto": True}], ids=[*POLICIES, "auto"])
@pytest.mark.filterwarnings("ignore:The option .* has no effect")
def test_it_predicts_as_a_stream_does(options, delay):
    batches, labels = drifting([150, 120, 30, 1, 200, 1, 100, 100])
    options = {**options, "window": 200, "whole_stream": np.concatenate(batches)}
    model, stream = StreamClassifier(**options), stream_with(**options)
    for number, rows in enumerate(batches):
        if number >= delay:
            model.learn(batches[number - delay], labels[number - delay])
            stream.handle(NewLabels(labels[number - delay], number - delay))
        expected = [result for result in stream.handle(batch(number, rows)) if isinstance(result, Predicted)]
        assert model.predict(rows).tolist() == (expected[0].predictions if expected else [None] * len(rows))
        if expected:
            assert model.predict_proba(rows).max(axis=1) == pytest.approx(expected[0].confidence, abs=1e-6)


def test_it_agrees_with_scikit_learn():
    (rows, queries), (labels, _) = drifting([300, 100])
    labels = np.array(["z", "a", "m"])[labels]
    model, peer = StreamClassifier(k=5), KNeighborsClassifier(5, metric="canberra").fit(rows, labels)
    model.learn(rows, labels)
    assert model.classes_.tolist() == peer.classes_.tolist()
    assert np.array_equal(model.predict_proba(queries), peer.predict_proba(queries))
    clear = peer.predict_proba(queries).max(axis=1) > 0.5
    assert np.array_equal(model.predict(queries)[clear], peer.predict(queries)[clear])


def test_before_any_label():
    model = StreamClassifier()
    assert model.predict([[1], [2]]).tolist() == [None, None]
    assert (model.predict_proba([[1], [2]]).shape, model.classes_.tolist()) == ((2, 0), [])


NUMBERS = np.array([[1, 20, 0], [2, np.nan, 1], [8, 70, 1], [9, 60, 0], [4, 10, 1]])
NAMES = ["a", "b", "c"]


def with_none(rows):
    return [[None if np.isnan(cell) else cell for cell in row] for row in rows.tolist()]


FORMS = {
    "float32": lambda rows: rows.astype(np.float32),
    "fortran": np.asfortranarray,
    "strided": lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
    "read-only": lambda rows: np.broadcast_to(rows, rows.shape),
    "masked": lambda rows: np.ma.masked_equal(np.nan_to_num(rows, nan=-999), -999),
    "objects": lambda rows: np.array(with_none(rows), object),
    "lists": np.ndarray.tolist,
    "lists with None": with_none,
    "tuples": lambda rows: tuple(map(tuple, rows)),
    "arrays in a list": list,
    "decimals": lambda rows: [list(map(Decimal, row)) for row in rows.tolist()],
    "frame": lambda rows: pd.DataFrame(rows, index=list("vwxyz"), columns=NAMES),
    "frame without names": pd.DataFrame,
    "frame of mixed types": lambda rows: pd.DataFrame(rows, columns=NAMES).astype({"a": int, "c": bool}),
    "nullable frame": lambda rows: pd.DataFrame(rows, index=list("vwxyz"), columns=NAMES).astype("Int64"),
    "nullable frame's values": lambda rows: pd.DataFrame(rows).astype("Int64").to_numpy(object),
    "arrow": lambda rows: pa.concat_tables([pa.table(list(part.T), NAMES) for part in (rows[:2], rows[2:])]),
    "polars": lambda rows: pl.DataFrame(rows, NAMES, orient="row", nan_to_null=True),
    "columns in a dict": lambda rows: dict(zip(NAMES, rows.T, strict=True)),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_table_gives_the_same_rows(form):
    assert np.array_equal(batch(0, form(NUMBERS)).rows.values, NUMBERS, equal_nan=True)
    model = StreamClassifier(k=1, distance="manhattan")
    model.learn(form(NUMBERS), list("vwxyz"))
    assert model.predict(form(NUMBERS[::-1])).tolist() == list("zyxwv")
    model.learn(form(NUMBERS[::-1]), list("edcba"))
    assert model._learner.history.received == 2  # it found the batch that it had predicted
    assert model.predict(NUMBERS).tolist() == list("abcde")


@pytest.mark.parametrize("kind", [object, "string", "category"])
def test_text_columns_match_by_value_and_columns_by_name(kind):
    model = StreamClassifier(k=1)
    frame = pd.DataFrame({"size": [1, 1, 1], "colour": ["red", "blue", None]}).astype({"colour": kind})
    model.learn(frame, ["r", "b", "?"])
    asked = pd.DataFrame({"colour": pd.Categorical([None, "red", "blue"], ["x", "blue", "red"]), "size": 1})
    assert model.predict(asked).tolist() == ["?", "r", "b"]
    assert model.predict([[1, "red"], [1, np.nan]]).tolist() == ["r", "?"]


@pytest.mark.parametrize(
    ("labels", "classes", "kind"),
    [
        (np.array([3, 1, 2], np.uint8), [1, 2, 3], "i"),
        (np.array([True, False, True]), [False, True], "b"),
        (np.array([1.0, np.nan, 0.0]), [0, 1], "i"),
        (np.ma.masked_equal([1, -1, 0], -1), [0, 1], "i"),
        (pd.Series([1, None, 0], [7, 8, 9], "Int64"), [0, 1], "i"),
        (pd.Series(["b", None, "a"]), ["a", "b"], "U"),
        (pd.Categorical(["b", None, "a"]), ["a", "b"], "U"),
        (pa.chunked_array([["b"], [None, "a"]]), ["a", "b"], "U"),
        (pl.Series(["b", None, "a"]), ["a", "b"], "U"),
        (pd.cut(pd.Series([1, None, 7]), [0, 5, 9]).cat.rename_categories(str), ["(0, 5]", "(5, 9]"], "U"),
        (range(3), [0, 1, 2], "i"),
        (["1", np.int64(1), None], [1, "1"], "O"),
        ([2**63 + 1, -1, -1], [-1, 2**63 + 1], "O"),
    ],
)
@pytest.mark.filterwarnings("ignore:The labels .* are two classes")
def test_every_form_of_labels(labels, classes, kind):
    model = StreamClassifier(k=1)
    model.learn([[1], [2], [3]], labels)
    assert (model.classes_.tolist(), model.predict([[1]]).dtype.kind) == (classes, kind)
    assert model.predict([[1]])[0] == model.classes_[model.predict_proba([[1]]).argmax()]


@pytest.mark.parametrize("names", [np.array([5, -1, 9, 2]), np.array(["m", "a", "zebra", "ab"])])
def test_arrays_of_labels_that_are_known_and_that_are_new(names):
    model, rows = StreamClassifier(k=1, window=2), [[1], [2]]
    for pair in [0, 1], [1, 0], [0, 2], [3, 2], [2, 3]:
        model.learn(rows, names[pair])
        assert model.predict(rows).tolist() == names[pair].tolist()
    assert model.classes_.tolist() == sorted(names)


@pytest.mark.parametrize(("first", "later"), [(1, "1"), ("2.0", 2), (True, "True")])
def test_labels_that_differ_only_in_type_get_one_warning(first, later, recwarn):
    model = StreamClassifier()
    model.learn([[1], [2]], [first, "other"])
    assert not recwarn
    model.learn([[3]], [later])
    model.learn([[4], [5]], [later, "new"])
    assert [str(each.message).partition(" are")[0] for each in recwarn] == [
        f"The labels {first!r} and {later!r}"
    ]


@pytest.mark.parametrize("X", [[], np.ones((0, 1)), pd.DataFrame({"a": []}), {"a": []}], ids=range(4))
def test_no_rows_get_no_predictions_and_are_no_batch(X):
    model = StreamClassifier()
    assert (model.predict(X).shape, model.predict_proba(X).shape) == ((0,), (0, 0))
    model.learn([[1], [2]], ["a", "b"])
    before = pickle.dumps(model)
    assert (model.predict(X).shape, model.predict_proba(X).shape) == ((0,), (0, 2))
    assert model.predict(X).dtype == model.classes_.dtype
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("mode", [None, "r"])
@pytest.mark.parametrize("options", [{"normalization": "previous"}, {"auto": True}], ids=str)
def test_it_goes_on_learning_after_joblib(tmp_path, options, mode):
    batches, labels = drifting([100] * 5)
    model = StreamClassifier(**options)
    model.learn(batches[0], labels[0])
    model.predict(batches[1])
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode=mode)
    for rows, classes in zip(batches[1:], labels[1:], strict=True):
        assert np.array_equal(loaded.predict_proba(rows), model.predict_proba(rows))
        for each in (loaded, model):
            each.learn(rows, classes)


def test_it_keeps_no_memory_of_the_callers():
    model, rows = StreamClassifier(k=1, window=2), np.array([[1.0], [9.0]])
    model.learn(rows, ["low", "high"])
    rows[:] = rows[::-1].copy()
    assert model.predict([[1.0]]).tolist() == ["low"]


@pytest.mark.parametrize(
    "options", [{}, {"normalization": "first"}, {"normalization": "previous"}, {"auto": True}]
)
def test_one_array_can_be_refilled_with_each_batch(options):
    rng, buffer = np.random.default_rng(0), np.empty((120, 3))
    model, twin = StreamClassifier(**options), StreamClassifier(**options)
    for _ in range(4):
        X, y = rng.normal(size=buffer.shape), rng.integers(0, 3, len(buffer))
        buffer[:] = X
        assert model.predict(buffer).tolist() == twin.predict(X.tolist()).tolist()
        buffer[:] = 0
        assert (model.predict_proba(X) == twin.predict_proba(X.tolist())).all()
        model.learn(X, y)
        twin.learn(X.tolist(), y.tolist())


@pytest.mark.parametrize("cell", [0, 7, 8, 1500, 2099])
def test_every_cell_of_an_array_is_checked_and_compared(cell):
    X, y = np.random.default_rng(0).random((700, 3)), np.arange(700) % 2
    model, other = StreamClassifier(), X.copy()
    model.learn(X + 1, y)
    model.predict(X)
    other.flat[cell] = np.inf
    with pytest.raises(InputError, match=f"row {cell // 3}, column {cell % 3} is infinite"):
        model.predict(other)
    other.flat[cell] = np.nextafter(X.flat[cell], 2)
    model.learn(other, y)
    assert model._learner.waiting.rows == 700
    model.learn(X, y)
    assert model._learner.waiting.rows == 0


def test_an_array_of_many_integer_labels_is_learned_as_a_list_is():
    rng = np.random.default_rng(0)
    names = np.concatenate([rng.integers(-(2**63), 2**63, 200), np.arange(100) << 40, np.arange(-50, 50)])
    X, y = rng.random((900, 2)), rng.choice(names, 900)
    model, twin = StreamClassifier(k=1), StreamClassifier(k=1)
    model.learn(X, y)
    twin.learn(X, y.tolist())
    assert model.predict(X).tolist() == y.tolist()
    assert model.classes_.tolist() == twin.classes_.tolist()


def test_a_pickle_holds_nothing_from_the_tables_spare_memory():
    model, secret = StreamClassifier(), np.float64(1234.5678)
    model.learn(np.ones((200, 2)), [0] * 200)
    model._learner.table.values[200:] = secret
    assert secret.tobytes() not in pickle.dumps(model)


def test_asking_again_does_not_move_the_stream_on():
    batches, labels = drifting([100, 100])
    model = StreamClassifier(normalization="previous", distance="euclidean")
    model.learn(batches[0], labels[0])
    assert np.array_equal(model.predict_proba(batches[1] * 5), model.predict_proba(batches[1] * 5))


def test_it_goes_on_in_another_process_after_pickling():
    batches, labels = drifting([100] * 3)
    model = StreamClassifier(normalization="previous", distance="euclidean")
    model.learn(batches[0], labels[0])
    model.predict(batches[1])
    model.predict(batches[2])
    program = (
        "import pickle, sys; model, rows, labels, queries = pickle.load(sys.stdin.buffer);"
        "model.learn(rows, labels); print(model.predict(queries).tolist())"
    )
    job = pickle.dumps((model, batches[1], labels[1], batches[2]))
    environment = {**os.environ, "PYTHONHASHSEED": "1"}
    printed = subprocess.check_output([sys.executable, "-c", program], input=job, env=environment)
    model.learn(batches[1], labels[1])
    assert printed.decode().strip() == str(model.predict(batches[2]).tolist())


@pytest.mark.parametrize(
    ("X", "y", "words"),
    [
        ([1, 2], [0], "a single row is [row]"),
        (np.ones(2), [0], "got the shape (2,)"),
        (pd.Series([1, 2]), [0], "got the shape (2,)"),
        (np.ones((1, 2, 1)), [0], "got the shape (1, 2, 1)"),
        ([{"a": 1, "b": 2}], [0], "each a list of cells"),
        ([pd.Series({"b": 1, "a": 2})], [0], "pass a data frame"),
        ([], [], "at least one row"),
        ([[]], [0], "at least one row and one column"),
        (np.ones((0, 2)), [], "at least one row"),
        (pd.DataFrame({"a": [], "b": []}), [], "at least one row"),
        (None, [0], "not a table"),
        ("data.csv", [0], "not a table"),
        (scipy.sparse.eye(2).tocsr(), [0, 0], ".toarray()"),
        ([[1, 2], [3]], [0, 0], "row 1 has 1 cells, and row 0 has 2"),
        ([[1, 2], [3, "4"]], [0, 0], "column 1 mixes numbers and text"),
        ([[1, [2]]], [0], "column 1 holds neither numbers nor text"),
        ([[1, np.datetime64(5, "ns")]], [0], "column 1 holds neither numbers nor text"),
        ([[1, np.timedelta64(5, "ns")]], [0], "column 1 holds neither numbers nor text"),
        ([[1, 10**400]], [0], "too large"),
        (np.ones((1, 2), complex), [0], "complex128 is neither"),
        (np.ones((1, 2), "datetime64[ns]"), [0], "datetime64[ns] is neither"),
        (pd.DataFrame({"a": [1], "b": [np.inf]}), [0], "row 0, column 'b' is infinite"),
        (pd.DataFrame({"a": [1], "b": pd.to_datetime(["2020-01-01"])}), [0], "column 'b' is timestamp"),
        (pd.DataFrame({"a": [1, 2], "b": [1, "x"]}), [0, 0], "column b"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), [0], "more than one column is named 'a'"),
        (pd.DataFrame({"a": [1], "c": [2]}), [0], "missing: 'b'; new: 'c'"),
        ([[1, 2, 3]], [0], "3 columns where the stream has 2"),
        ([[1, 2]], [0, 1], "2 labels for 1 row"),
        ([[1, 2]], "a", "one flat sequence"),
        ([[1, 2]], 0, "one flat sequence"),
        ([[1, 2]], {0: "a"}, "one flat sequence"),
        ([[1, 2]], np.ones((1, 1)), "one flat sequence"),
        ([[1, 2]], [[0]], "an integer, a string or None, not [0]"),
        ([[1, 2]], np.array([0.37]), "an integer, a string or None, not 0.37"),
        (np.ones((10_001, 2)), range(10_001), "classes in a stream is past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_named_and_changes_nothing(X, y, words):
    model = StreamClassifier()
    model.learn(pd.DataFrame({"a": [1.0], "b": [2.0]}), ["only"])
    model.predict([[1, 2]])
    before = pickle.dumps(model)
    with pytest.raises(InputError) as caught:
        model.learn(X, y)
    assert words in str(caught.value)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"n_neighbors": 3}, "n_neighbors: unknown name"),
        ({"distance": "cityblock"}, "'manhattan'"),
        ({"k": 0}, "k: "),
        ({"normalization": "full"}, "whole_stream=X"),
        ({"explain": True}, "predict_proba"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(ValueError, match=words):
        StreamClassifier(**options)


def test_options_may_be_numpy_values():
    model = StreamClassifier(k=np.int64(1), distance=np.str_("minkowski"), p=3)
    model.learn([[1], [8], [9]], ["a", "b", "b"])
    assert model.predict([[1]]).tolist() == ["a"]


def test_an_option_without_effect_warns():
    with pytest.warns(UserWarning, match="k has no effect with auto"):
        StreamClassifier(auto=True, k=99)


@pytest.mark.parametrize("row", [{"a": 1, "b": 9}, {"a": "up", "b": "on"}])
def test_a_dict_of_single_values_is_told_how_to_be_a_row(row):
    with pytest.raises(InputError, match="'a' is one value; a single row is"):
        StreamClassifier().predict(row)
