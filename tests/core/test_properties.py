"""What holds of every prediction, on the data that breaks careless arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from driftknn.core.scaling import scalers
from driftknn.core.scaling.statistics import LARGEST, summarize
from tests.core.driving import (
    DISTANCES,
    LIVE_POLICIES,
    SCALERS,
    batch,
    drifting,
    neighbours,
    predict,
    race,
    stream_with,
)
from tests.core.twin import Twin

distances = pytest.mark.parametrize("distance", DISTANCES)
seeds = st.integers(0, 2**32)
models = st.fixed_dictionaries(
    {
        "distance": st.sampled_from(DISTANCES),
        "normalization": st.sampled_from(LIVE_POLICIES),
        "scaler": st.sampled_from(SCALERS),
        "k": st.integers(1, 6),
    }
)
quick = settings(max_examples=60)


def sample(seed, rows=100, columns=3):
    (window, queries), (labels, _) = drifting([rows, 15], columns, seed)
    return window, labels, queries


def assert_alike(one, other, rtol=1e-7):
    assert_allclose(neighbours(one, "distance"), neighbours(other, "distance"), rtol=rtol, atol=1e-12)
    assert neighbours(one) == neighbours(other)
    assert one.predictions == other.predictions


@quick
@given(seeds, st.sampled_from(["euclidean", "sqeuclidean", "manhattan", "chebyshev"]), st.integers(1, 9))
def test_ties_on_a_grid(seed, distance, k):
    random = np.random.default_rng(seed)
    window, queries = random.integers(0, 3, (2, 30, 2))
    labels = random.integers(0, 4, 30).tolist()
    twin = Twin(distance=distance, k=k)
    twin.receive(window)
    twin.learn(0, labels)
    twin.receive(queries)
    result, answers = predict(window, labels, queries, distance=distance, k=k), twin.predict(1)
    assert neighbours(result) == [[row for _, row in answer.neighbours] for answer in answers]
    assert result.predictions == [answer.label for answer in answers]


@quick
@given(seeds, models)
def test_of_equal_rows_the_later_wins(seed, model):
    window, _, queries = sample(seed, rows=12)
    found = neighbours(predict(np.tile(window, (9, 1)), [0] * 108, queries, **model))
    assert all(rows == [96 + rows[0] % 12 - 12 * place for place in range(model["k"])] for rows in found)


@quick
@given(seeds, st.sampled_from(["mahalanobis", "seuclidean", "minkowski"]), st.integers(1, 12))
def test_of_rows_on_either_side_the_later_wins(seed, distance, k):
    random = np.random.default_rng(seed)
    query = random.integers(-50, 50, (1, 3))
    mirrored = query + random.choice([-1, 1], (40, 1)) * [1, 0, 1]
    window = np.vstack([mirrored, query + random.integers(20, 99, (30, 3)) * random.choice([-1, 1], (30, 3))])
    assert neighbours(predict(window, [0] * 70, query, distance=distance, k=k)) == [
        list(range(39, 39 - k, -1))
    ]


def test_a_tied_vote_goes_to_the_commoner_class_and_then_to_the_nearer_neighbour():
    options = {"distance": "euclidean", "k": 2}
    assert predict([[1], [2], [50]], "abb", [[0], [3]], **options).predictions == ["b", "b"]
    assert predict([[1], [2], [50]], "abc", [[0], [3]], **options).predictions == ["a", "b"]


@quick
@given(seeds, models, st.permutations([0, "0", -7]))
def test_class_names_never_matter(seed, model, names):
    window, labels, queries = sample(seed, rows=9)
    plain = predict(window, labels, queries, **model)
    renamed = predict(window, [names[label] for label in labels], queries, **model)
    assert renamed.predictions == [names[label] for label in plain.predictions]


@distances
def test_rows_of_zeros(distance):
    batches, labels = drifting([30, 30])
    for rows in batches:
        rows[::3] = 0
    assert race(batches, labels, distance=distance) > 0.1
    result = predict(np.zeros((4, 2)), "abcd", np.zeros((1, 2)), distance=distance)
    assert neighbours(result) == [[3, 2, 1]]
    assert neighbours(result, "distance") == [[float(distance == "cosine")] * 3]


@quick
@given(seeds, models, st.sampled_from([0.3, -0.3, 3e17, 3e-200]))
def test_a_constant_column_changes_nothing_even_with_rounding_in_it(seed, model, value):
    model["normalization"] = model["normalization"].replace("none", "first")
    window, labels, queries = sample(seed)

    def widened(rows):
        return np.column_stack([rows, np.resize([value, np.nextafter(value, 1)], len(rows))])

    assert_alike(
        predict(widened(window), labels, widened(queries), **model), predict(window, labels, queries, **model)
    )


@pytest.mark.parametrize("scaler", SCALERS)
def test_a_constant_column_is_shifted_and_not_divided_and_nothing_is_clipped(scaler):
    fitted = scalers.fit(np.array([[0.3, 0.0], [0.1 + 0.2, 2e-15]]), scaler)
    scaled = scalers.apply(np.array([[5.3, 2e-13]]), fitted, np.zeros(2, bool))
    assert_allclose(scaled, [[5, 100 if scaler == "minmax" else 199]])


def test_robust_falls_back_to_the_range():
    assert scalers.fit(np.array([[2.0]] * 9 + [[10.0]]), "robust").tolist() == [[2], [8]]


@pytest.mark.parametrize("scaler", SCALERS)
def test_a_column_is_fitted_to_the_same_bits_alone_or_in_a_table(scaler):
    (rows,), _ = drifting([777], columns=9)
    alone = [scalers.fit(rows[:, [column]].copy(), scaler) for column in range(9)]
    assert np.array_equal(np.hstack(alone), scalers.fit(rows, scaler))


@quick
@given(seeds, st.sampled_from(LIVE_POLICIES[:2]))
def test_mahalanobis_ignores_collinear_columns(seed, normalization):
    window, labels, queries = sample(seed)
    mixing = np.hstack([np.eye(3), np.random.default_rng(seed).integers(-3, 4, (3, 2))])
    options = {"distance": "mahalanobis", "normalization": normalization}
    wide = predict(window @ mixing, labels, queries @ mixing, **options)
    assert_alike(wide, predict(window, labels, queries, **options), rtol=1e-5)


@settings(max_examples=100)
@given(seeds, models, st.integers(1, 5))
def test_fewer_rows_than_k_or_than_columns(seed, model, rows):
    # Rows of a tiny window sit at the very centre of their scaling, where Canberra jumps from 0 to 1.
    if model["distance"] == "canberra":
        model["scaler"] = "minmax"
    race(*drifting([rows, 6], columns=7, seed=seed), **model)


def test_a_class_that_appears_late():
    stream = stream_with(k=1, distance="euclidean", window=4)
    for number in range(5):
        stream.handle(batch(number, [[0], [1]], ["a", "b"]))
    _, scored = stream.handle(batch(5, [[9]], ["late"]))
    assert (scored.predictions, scored.correct) == (["b"], 0)
    _, scored = stream.handle(batch(6, [[8]], ["late"]))
    assert (scored.predictions, scored.correct) == (["late"], 1)


@settings(max_examples=150)
@given(seeds, models, st.sampled_from([-960, -500, -50, 50, 500, 1010]))
def test_very_large_or_small_units_change_no_neighbour(seed, model, exponent):
    if (model["distance"], model["normalization"]) == ("sqeuclidean", "none"):
        exponent //= 3  # its distances must fit in a float64
    window, labels, queries = sample(seed)
    scaled = predict(np.ldexp(window, exponent), labels, np.ldexp(queries, exponent), **model)
    assert neighbours(scaled) == neighbours(predict(window, labels, queries, **model))


@quick
@given(seeds, models)
def test_values_far_from_zero(seed, model):
    if model["normalization"] == "none" and model["distance"] in ("canberra", "cosine"):
        model["normalization"] = "first"  # these two depend on where zero is
    if model["distance"] == "canberra":
        model["scaler"] = "minmax"
    window, labels, queries = sample(seed)
    window, queries = np.rint(window * 2**20), np.rint(queries * 2**20)
    shifted = predict(window + 2.0**42, labels, queries + 2.0**42, **model)
    assert_alike(shifted, predict(window, labels, queries, **model), rtol=1e-4)


extreme = st.sampled_from([0.0, -0.0, 1.0, 5e-324, 1e-300, 1e300, LARGEST, -LARGEST, np.nan])
tables = st.lists(st.lists(extreme, min_size=2, max_size=2), min_size=1, max_size=5)


@settings(max_examples=200)
@given(st.lists(tables, min_size=2, max_size=3), models, st.sampled_from(["window", "first"]))
@pytest.mark.filterwarnings("error")
def test_no_figure_is_ever_nan(batches, model, spread):
    stream = stream_with(explain=True, spread=spread, **model)
    stream.handle(batch("first", batches[0], [0] * len(batches[0])))
    for number, rows in enumerate(batches[1:]):
        result, _ = stream.handle(batch(number, rows, [1] * len(rows)))
        found, drift = np.array(neighbours(result, "distance")), result.drift
        assert (found >= 0).all()
        assert (found[:, 1:] >= found[:, :-1]).all()
        assert np.isfinite(
            [drift.outside, drift.distance_ratio, *(shift for _, shift in drift.shifted)]
        ).all()


@quick
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=6), st.integers(1, 60))
def test_summaries_against_exact_fractions(cells, repeats):
    column = np.array([*cells, np.nan] * repeats)[:, None]
    known, low, high, mean, deviation = summarize(column)[:, 0].tolist()
    exact = sum(map(Fraction, cells)) / len(cells)
    variance = sum((Fraction(cell) - exact) ** 2 for cell in cells) / len(cells)
    size = Fraction(max(map(abs, cells))) + Fraction(1e-310)
    assert (known, low, high) == (len(cells) * repeats, min(cells), max(cells))
    assert abs(Fraction(mean) - exact) <= size / 10**12
    assert abs(Fraction(deviation) ** 2 - variance) <= size**2 / 10**12
