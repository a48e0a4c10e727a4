"""The scikit-learn estimator."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import load_iris, load_wine
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

from driftknn import StreamClassifier
from driftknn.core.settings import LABEL_OPTIONS, ModelSettings
from driftknn.sklearn import DriftKNNClassifier
from tests.core.driving import drifting


def points(rows, seed=0):
    X = np.random.default_rng(seed).random((rows, 3))
    return X, np.where(X[:, 0] + X[:, 1] > 1, "up", "down")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "options", [{}, {"normalization": "previous"}, {"positive": 1}, {"auto": True}], ids=str
)
def test_scikit_learns_checks(options):
    results = check_estimator(DriftKNNClassifier(**options), on_fail=None)
    failed = {each["check_name"] for each in results if each["status"] == "failed"}
    assert len(results) > 40
    assert not failed
    check_dataframe_column_names_consistency("DriftKNNClassifier", DriftKNNClassifier(**options))


def test_it_has_the_models_options_and_defaults():
    expected = ModelSettings().model_dump(exclude={"explain", *LABEL_OPTIONS})
    assert DriftKNNClassifier().get_params() == expected | {"window": None}


@pytest.mark.parametrize("window", [None, 10])
@pytest.mark.parametrize("distance", ["canberra", "manhattan"])
def test_fit_uses_every_row_as_scikit_learns_knn_does(distance, window):
    (X, y), (queries, _) = points(2500), points(200, 1)
    ours = DriftKNNClassifier(distance=distance, k=5, window=window).fit(X, y)
    theirs = KNeighborsClassifier(5, metric=distance, algorithm="brute").fit(X, y)
    assert np.array_equal(ours.predict(queries), theirs.predict(queries))
    assert np.array_equal(ours.predict_proba(queries), theirs.predict_proba(queries))
    for asked in (queries, None):
        (distances, indices), expected = ours.kneighbors(asked, 7), theirs.kneighbors(asked, 7)
        assert np.array_equal(indices, expected[1])
        assert distances == pytest.approx(expected[0])


def test_kneighbors_counts_rows_as_they_were_given_though_fit_shuffles_them():
    X, y = points(300)
    ours = DriftKNNClassifier(positive="up").fit(X[:200], y[:200]).partial_fit(X[200:], y[200:])
    theirs = KNeighborsClassifier(3, metric="canberra").fit(X, y)
    for asked in (X[::7], None):
        assert np.array_equal(ours.kneighbors(asked, return_distance=False), theirs.kneighbors(asked)[1])
    with pytest.raises(ValueError, match="n_neighbors must be from 1 to 299"):
        ours.kneighbors(n_neighbors=300)


def test_a_row_is_not_its_own_neighbour_even_among_its_copies():
    indices = DriftKNNClassifier(k=2).fit(np.ones((6, 1)), [0] * 6).kneighbors(return_distance=False)
    assert not (indices == np.arange(6)[:, None]).any()


@pytest.mark.parametrize(
    ("fitted", "window", "held"), [(0, None, 1000), (1500, None, 1500), (1500, 400, 400)]
)
def test_partial_fit_slides_the_window(fitted, window, held):
    X, y = points(2400)
    model = DriftKNNClassifier(window=window)
    if fitted:
        model.fit(X[:fitted], y[:fitted])
    for start in range(fitted, 2400, 300):
        model.partial_fit(X[start : start + 300], y[start : start + 300])
    assert sorted(model.kneighbors(X[:1], held, return_distance=False)[0]) == list(range(2400 - held, 2400))


@pytest.mark.parametrize(
    "options", [{"normalization": each} for each in ("first", "previous", "current", "window")]
)
def test_partial_fit_predicts_as_the_stream_classifier_does(options):
    batches, labels = drifting([150, 120, 200, 100])
    options = {**options, "distance": "euclidean", "window": 250, "positive": 1}
    ours, stream = DriftKNNClassifier(**options), StreamClassifier(**options)
    for number, (rows, classes) in enumerate(zip(batches, labels, strict=True)):
        if number:
            assert np.array_equal(ours.predict(rows), stream.predict(rows))
            assert ours.predict_proba(rows) == pytest.approx(stream.predict_proba(rows))
        ours.partial_fit(rows, classes)
        stream.learn(rows, classes)


def test_classes_may_be_announced_or_come_late():
    model = DriftKNNClassifier(k=1).partial_fit([[1]], ["m"], classes=["z", "m"])
    assert (model.classes_.tolist(), model.predict_proba([[1]]).tolist()) == (["m", "z"], [[1, 0]])
    model.partial_fit([[9]], ["abc"])
    assert model.predict([[1], [9]]).tolist() == ["m", "abc"]
    assert model.predict_proba([[9]]).tolist() == [[1, 0, 0]]


def test_the_winner_of_a_tie_has_the_largest_share():
    model = DriftKNNClassifier(k=2).fit([[1], [9]], ["a", "b"])
    assert model.predict([[2], [8]]).tolist() == ["a", "b"]
    assert model.predict_proba([[2], [8]]).argmax(axis=1).tolist() == [0, 1]


@pytest.mark.parametrize(
    "form", [pd.DataFrame, pl.DataFrame, lambda columns: list(zip(*columns.values(), strict=True))]
)
def test_categories_and_missing_cells_need_no_encoder(form):
    model = DriftKNNClassifier(k=1).fit(
        form({"size": [1, 1, 50], "colour": ["red", "blue", "red"]}), [0, 1, 2]
    )
    assert model.predict(form({"size": [None, 2, 48], "colour": ["blue", "red", "red"]})).tolist() == [
        1,
        0,
        2,
    ]


def test_in_a_pipeline_and_a_grid_search():
    X, y = load_wine(return_X_y=True)
    ours, theirs = DriftKNNClassifier(distance="manhattan", k=1), KNeighborsClassifier(1, p=1)
    scores = [cross_val_score(make_pipeline(MinMaxScaler(), each), X, y).tolist() for each in (ours, theirs)]
    search = GridSearchCV(ours, {"normalization": ["none", "first"]}).fit(X, y)
    assert scores[0] == scores[1]
    assert (search.best_params_, search.best_score_) == ({"normalization": "first"}, np.mean(scores[1]))


def test_auto_is_not_misled_by_rows_that_are_sorted_by_class():
    assert cross_val_score(DriftKNNClassifier(auto=True), *load_iris(return_X_y=True), cv=3).mean() > 0.9


def test_fit_calibrates_the_positive_class_and_the_threshold_decides(recwarn):
    X, _ = points(8000)
    y = np.random.default_rng(1).random(8000) < 0.3 * X[:, 0]
    model = DriftKNNClassifier(k=15, positive=True, threshold=0.2).fit(X[:6000], y[:6000])
    probability = model.predict_proba(X[6000:])[:, 1]
    uncalibrated = DriftKNNClassifier(k=15).fit(X[:6000], y[:6000]).predict_proba(X[6000:])[:, 1]
    true = 0.3 * X[6000:, 0]
    assert np.abs(probability - true).mean() < np.abs(uncalibrated - true).mean()
    assert np.array_equal(model.predict(X[6000:]), probability >= 0.2)
    assert not recwarn


def test_predictions_hold_no_rows_and_may_come_from_several_threads():
    X, y = points(900)
    model = DriftKNNClassifier(normalization="first").fit(X[:600], y[:600])
    model.predict(X)
    twin = pickle.loads(pickle.dumps(model.partial_fit(X[600:], y[600:])))
    expected, size = twin.predict(X).tolist(), len(pickle.dumps(twin))
    with ThreadPoolExecutor(4) as pool:
        assert [each.tolist() for each in pool.map(model.predict, [X] * 8)] == [expected] * 8
    twin.predict(2 * X)
    assert len(pickle.dumps(twin)) == size


def test_a_refused_batch_changes_nothing_and_a_refused_fit_leaves_no_model():
    model = DriftKNNClassifier().fit([[1], [2]], [0, 1])
    with pytest.raises(ValueError, match="has held numbers and now holds text"):
        model.partial_fit([["a"]], [7])
    assert model.classes_.tolist() == [0, 1]
    with pytest.raises(ValueError, match="leaks the future"):
        model.set_params(normalization="full").fit([[1]], [0])
    with pytest.raises(NotFittedError):
        model.predict([[1]])
