"""The search finds what a naive one does, by whichever path it takes."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from driftknn.core.search import nearest, run, set_threads
from tests.search.cases import (
    DISTANCES,
    SHAPES,
    choose,
    decimal_distance,
    mixed_distances,
    scipy_distances,
    split,
)

each_distance = pytest.mark.parametrize(("metric", "p"), DISTANCES)


def assert_matches(result, truth, k, metric):
    found, distances = result
    expected, expected_distances = choose(truth, k)
    if metric in ("minkowski", "cosine"):
        # SciPy's pow and dot product may round otherwise in the last place, and so split a tie otherwise.
        close = {"rtol": 1e-14, "atol": 2e-15 * (metric == "cosine")}
        assert_allclose(distances, expected_distances, **close)
        assert_allclose(np.take_along_axis(truth, found, axis=1), expected_distances, **close)
        steps = np.diff(distances)
        assert ((steps > 0) | ((steps == 0) & (np.diff(found) < 0))).all()
    else:
        assert_array_equal(found, expected)
        assert_array_equal(distances, expected_distances)


def assert_equals_full_scan(result, queries, window, k, metric, **options):
    """A single query is not worth filtering, and with k as large as the window it cannot be filtered."""
    found, distances = nearest(queries, window, k, metric, return_distances=False, **options)
    assert_array_equal(found, result[0])
    assert distances.shape == (len(queries), 0)
    for i in range(0, len(queries), 9):
        for count in (k, len(window)) if i == 0 else (k,):
            found, distances = nearest(queries[i : i + 1], window, count, metric, **options)
            assert_array_equal(result[0][i], found[0, :k])
            assert_array_equal(result[1][i], distances[0, :k])


@each_distance
@pytest.mark.parametrize("shape", SHAPES)
def test_a_batch_equals_scipy_and_a_full_scan_of_each_query(shape, metric, p):
    rng = np.random.default_rng(1)
    for m, d, k in [(700, 1, 2), (1100, 3, 3), (500, 8, 81), (260, 37, 1)]:
        queries, window = split(SHAPES[shape](rng, (m + 90, d)), m)
        before = queries.copy(), window.copy()
        result = nearest(queries, window, k, metric, p=p)
        assert_matches(result, scipy_distances(queries, window, metric, p), k, metric)
        assert_equals_full_scan(result, queries, window, k, metric, p=p)
        assert_array_equal(queries, before[0])
        assert_array_equal(window, before[1])


@each_distance
@pytest.mark.parametrize("coded_share", [0.0, 0.4, 1.0])
def test_weights_and_categories(coded_share, metric, p):
    rng = np.random.default_rng(2)
    for shape, d, k in [("normal", 5, 3), ("grid", 6, 27), ("zero rows", 19, 5), ("below float32", 4, 2)]:
        rows, coded = SHAPES[shape](rng, (600, d)), rng.permutation(d) < coded_share * d
        # Codes this close are one number to float32.
        rows[:, coded] = 2.0**47 + rng.integers(0, 6, (600, coded.sum()))
        weights = rng.lognormal(size=d) * (np.arange(d) != 1)
        queries, window = split(rows, 520)
        options = {"p": p, "weights": weights, "categorical": coded}
        result = nearest(queries, window, k, metric, **options)
        assert_matches(result, mixed_distances(queries, window, metric, **options), k, metric)
        assert_equals_full_scan(result, queries, window, k, metric, **options)


def corners(rng, shape):
    """Pairs of opposite corners of a cube, which are as far apart as packed rows can be."""
    signs = rng.choice([-1.0, 1.0], (shape[0] // 2, shape[1])) * rng.uniform(0.999, 1, (shape[0] // 2, 1))
    return np.stack([signs, -signs], axis=1).reshape(shape)


def clusters(rng, shape, count, size):
    return rng.normal(size=(count, shape[1]))[rng.integers(0, count, shape[0])] + size * rng.normal(
        size=shape
    )


WIDE_SHAPES = {
    "noise": lambda rng, shape: rng.random(shape),
    "far from zero": SHAPES["far from zero"],
    "nearly tied": SHAPES["nearly tied"],
    "huge": lambda rng, shape: rng.random(shape) * 1e100,
    "corners": corners,
    "clusters": lambda rng, shape: clusters(rng, shape, 60, 0.1),
    "clusters within the rounding": lambda rng, shape: clusters(rng, shape, 50, 1e-4),
}


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
@pytest.mark.parametrize("shape", WIDE_SHAPES)
def test_wide_rows_that_are_estimated_in_16_bits(shape, metric):
    rng = np.random.default_rng(8)
    for n, m, d, k in [(401, 129, 32, 20), (301, 1101, 67, 1), (130, 1500, 200, 40)]:
        queries, window = split(WIDE_SHAPES[shape](rng, (m + n, d)), m)
        for weights in (None, rng.uniform(0.5, 2, d) * (np.arange(d) != 1)):
            search = partial(nearest, window=window, k=k, metric=metric, weights=weights)
            scans = [search(queries[at : at + 10]) for at in range(0, n, 10)]  # too few to filter
            assert_array_equal(search(queries), np.concatenate(scans, axis=1))


def with_minor_columns(rng, shape, major):
    """The minor columns are just large enough to change which rows are nearest."""
    rows = rng.uniform(-1, 1, shape) * 10.0 ** rng.uniform(-4, -2.5)
    rows[:, 3:9:2] = major(rng, (shape[0], 3)) + 2
    return rows


@each_distance
@pytest.mark.parametrize("major", ["normal", "grid", "duplicates", "zero rows"])
def test_minor_columns_still_decide_between_rows_that_are_close_in_the_others(major, metric, p):
    rng = np.random.default_rng(12)
    for m, d, k, threads in [(1100, 19, 3, 1), (600, 70, 9, 2)]:
        set_threads(threads)
        queries, window = split(with_minor_columns(rng, (m + 200, d), SHAPES[major]), m)
        result = nearest(queries, window, k, metric, p=p)
        assert_matches(result, scipy_distances(queries, window, metric, p), k, metric)
        assert_equals_full_scan(result, queries, window, k, metric, p=p)


@pytest.mark.parametrize(("groups", "attempts"), [(1000, [True]), (4, [True, False])])
def test_a_search_starts_again_only_if_the_minor_columns_matter(monkeypatch, groups, attempts):
    rng, real, calls = np.random.default_rng(13), run._filter_kernel, []
    rows = rng.random((1300, 40))
    rows[:, :3] = rng.normal(0, 1e4, (groups, 3))[rng.integers(0, groups, 1300)]
    queries, window = split(rows, 1000)
    monkeypatch.setattr(run, "_filter_kernel", lambda *given: calls.append(given[2]) or real(*given))
    set_threads(1)
    result = nearest(queries, window, 3, "euclidean")
    assert calls == attempts
    assert_matches(result, scipy_distances(queries, window, "euclidean", 2), 3, "euclidean")


@each_distance
def test_small_shapes_and_fewer_rows_than_k(metric, p):
    rng = np.random.default_rng(3)
    for m in (1, 2, 3, 4, 5, 31, 32, 33, 65):
        for n, d, k in [(1, 1, 3), (3, 7, 100), (900, 60, 1)]:
            queries, window = split(SHAPES["grid"](rng, (m + n, d)), m)
            result = nearest(queries, window, k, metric, p=p)
            assert result[0].shape == result[1].shape == (n, min(k, m))
            assert_matches(result, scipy_distances(queries, window, metric, p), k, metric)


@pytest.mark.parametrize("metric", ["canberra", "euclidean"])
@pytest.mark.parametrize("k", [3, 1100])
def test_a_window_of_more_than_32_branches(metric, k):
    queries, window = split(np.random.default_rng(4).normal(size=(35_070, 3)), 35_001)
    assert_matches(
        nearest(queries, window, k, metric), scipy_distances(queries, window, metric, 2), k, metric
    )


@each_distance
def test_the_later_of_equal_rows_wins(metric, p):
    window = np.tile([[1.0, 2.0], [5.0, -3.0]], (400, 1))
    found, _ = nearest(window[:200].copy(), window, 3, metric, p=p)
    assert found[:2].tolist() == [[798, 796, 794], [799, 797, 795]]


def test_canberra_and_cosine_of_zero_values_and_zero_rows():
    window = np.array([[0.0, 0.0], [0.0, 2.0], [-0.0, -1.0]])
    assert nearest(window, window, 3, "canberra")[1].tolist() == [[0, 1, 1]] * 3
    assert nearest(window, window, 3, "cosine")[1].tolist() == [[1, 1, 1], [0, 1, 2], [0, 1, 2]]


@pytest.mark.parametrize(("metric", "p"), [*DISTANCES, ("minkowski", 100.0)])
def test_units_do_not_change_the_neighbours(metric, p):
    queries, window = split(np.random.default_rng(5).uniform(-1, 1, (560, 5)), 500)
    expected, _ = choose(scipy_distances(queries, window, metric, p), 4)
    for values, weights in [
        (1023, 0),
        (990, 0),
        (-1000, 0),
        (0, 1000),
        (-1000, 1000),
        (900, 900),
        (-900, -900),
    ]:
        scaled = np.ldexp(queries, values), np.ldexp(window, values)
        found, distances = nearest(*scaled, 4, metric, p=p, weights=np.full(5, 2.0**weights))
        assert_array_equal(found, expected)
        assert not np.isnan(distances).any()


@pytest.mark.parametrize(("metric", "p"), [*DISTANCES, ("minkowski", 100.0)])
@pytest.mark.parametrize("varying", ["rows", "columns", "cells"])
def test_magnitudes_from_all_of_float64(varying, metric, p):
    rng = np.random.default_rng(6)
    shape = {"rows": (700, 1), "columns": (1, 3), "cells": (700, 3)}[varying]
    sizes = rng.choice([-1074, -1040, -600, -100, 0, 100, 600, 1024], shape)
    rows = np.ldexp(rng.uniform(-1, 1, (700, 3)) * (rng.random((700, 3)) < 0.9), sizes)
    queries, window = split(rows, 90)
    for weights in np.ones(3), np.array([1e-300, 1e300, 0.0]):
        found, distances = result = nearest(queries, window, 3, metric, p=p, weights=weights)
        assert_equals_full_scan(result, queries, window, 3, metric, p=p, weights=weights)
        for i in range(3):
            truth = [decimal_distance(queries[i], row, metric, p, weights) for row in window]
            for row, distance, least in zip(found[i], distances[i], sorted(truth), strict=False):
                assert truth[row] - least <= (1e-15 if metric == "cosine" else least / 10**12)
                assert distance == pytest.approx(
                    float(least), rel=1e-12, abs=1e-15 if metric == "cosine" else 1e-323
                )


@pytest.mark.parametrize("seed", range(120))
def test_the_filter_changes_nothing_in_a_random_mixture(seed):
    rng = np.random.default_rng(seed)
    m, d, k = rng.choice([512, 1025]), rng.choice([2, 5, 17, 34]), rng.choice([1, 3, 17, 40])
    one, other = (SHAPES[name](rng, (m + 90, d)) for name in rng.choice(list(SHAPES), 2))
    exponents = rng.integers(-900, 900, [(1, 1), (1, d), (m + 90, 1)][seed % 3]) // rng.choice([1, 10, 1000])
    queries, window = split(np.ldexp(np.where(rng.random(d) < 0.5, one, other), exponents), m)
    metric, p = DISTANCES[seed % len(DISTANCES)]
    weights = np.ldexp(rng.random(d), rng.integers(-1000, 1000, d) // rng.choice([1, 50, 1000]))
    options = {"p": p, "weights": weights, "categorical": rng.random(d) < rng.choice([0, 0.3])}
    assert_equals_full_scan(
        nearest(queries, window, k, metric, **options), queries, window, k, metric, **options
    )


def test_canberra_beside_a_value_that_dwarfs_the_rest_of_its_column():
    rows = np.random.default_rng(8).lognormal(size=(700, 3))
    rows[0, 1] = 1e40
    queries, window = split(rows, 600)
    truth = scipy_distances(queries, window, "canberra", 2)
    assert_matches(nearest(queries, window, 3, "canberra"), truth, 3, "canberra")


def test_distinct_categories_stay_distinct_and_negative_zero_equals_zero():
    codes = np.append(np.random.default_rng(9).normal(size=999), 0.0)[:, None]
    queries = np.where(codes == 0, -0.0, codes)
    found, distances = nearest(queries, codes, 1, "manhattan", categorical=np.array([True]))
    assert_array_equal(found[:, 0], np.arange(1000))
    assert not distances.any()


@pytest.mark.parametrize(
    "recast",
    [np.asfortranarray, np.float32, np.int64, lambda rows: np.repeat(rows, 2, axis=0)[::2]],
    ids=["by columns", "float32", "integers", "strided"],
)
def test_any_memory_order_or_dtype_gives_the_same_result(recast):
    queries, window = split(SHAPES["grid"](np.random.default_rng(10), (600, 6)), 500)
    assert_array_equal(
        nearest(recast(queries), recast(window), 3, "canberra"), nearest(queries, window, 3, "canberra")
    )


@each_distance
@pytest.mark.parametrize("cell", [np.nan, np.inf])
def test_a_query_that_is_not_finite_changes_no_other_result(cell, metric, p):
    queries, window = split(np.random.default_rng(11).normal(size=(1200, 3)), 1100)
    expected, _ = nearest(queries, window, 3, metric, p=p)
    queries[0, 1] = cell
    found, _ = nearest(queries, window, 3, metric, p=p)
    assert_array_equal(found[1:], expected[1:])
    assert set(found[0]) <= set(range(len(window)))


def test_rows_of_different_widths_are_refused():
    with pytest.raises(ValueError, match="cannot find"):
        nearest(np.zeros((1, 2)), np.zeros((1, 3)), 1, "euclidean")


def test_a_power_that_overflows_hides_no_other_row():
    for huge in np.geomspace(1e250, 1e308, 20):
        rows = np.array([[0.0], [huge], [3.0], [2.0]])
        assert nearest(np.zeros((1, 1)), rows, 1, "minkowski", p=1.5)[0].tolist() == [[0]]
