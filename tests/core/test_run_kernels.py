"""The kernels that serve many one-row batches at once give the bits of those that serve one."""

import numpy as np
import pytest

from driftknn.core.model.auto.views import VIEWS, extended, most_columns
from driftknn.core.model.context import without_gaps
from driftknn.core.runs.scan import Scan, table_of
from driftknn.core.scaling.statistics import summarize
from driftknn.core.scaling.stretches import summarize_each


def untidy(random, rows):
    """Columns that rise, fall, tie, have gaps, begin late, end early, never come, and have both zeros."""
    line, noise = np.arange(rows, dtype=float), random.normal(size=(8, rows))
    columns = [
        line + noise[0],
        -(1.05**line % 1e9),
        noise[1].round(),
        np.where(noise[2] > 1, np.nan, noise[3]),
    ]
    columns += [np.where(line < rows / 2, np.nan, noise[4]), np.where(line > rows / 4, np.nan, 3.0)]
    return np.column_stack([*columns, line * np.nan, np.copysign(noise[5] > 2, noise[6]) * (line % 300 < 9)])


@pytest.mark.parametrize("length", [1, 40, 128, 333])
@pytest.mark.parametrize("scale", [1.0, 1e298, 5e-324])
def test_sliding_stretches_have_their_own_summaries(length, scale):
    random = np.random.default_rng(length)
    values, ends = untidy(random, 1000) * scale, 1 + random.choice([0, 1, 1, 1, 2, 17], 200).cumsum()
    starts = np.maximum(ends - length, 0)
    expected = np.array([summarize(values[start:end]) for start, end in zip(starts, ends, strict=True)])
    assert summarize_each(values, starts, ends).tobytes() == expected.tobytes()


@pytest.mark.parametrize("view", {(view.distance, view.learning is None): view for view in VIEWS}.values())
@pytest.mark.parametrize("columns", [slice(None), slice(2, 3), slice(6, 7)], ids=["all", "ties", "empty"])
@pytest.mark.parametrize("k", [1, 48])
def test_a_scan_finds_what_a_search_of_a_copy_finds(view, columns, k):
    random, view = np.random.default_rng(k), view._replace(length=700)
    rows, categorical = untidy(random, 3000), np.isin(np.arange(8), (3, 4, 6))
    rows[:, categorical] = rows[:, categorical].round() + 5
    rows = np.column_stack([rows, untidy(random, 3000)[:, 3:5]])[:, columns].copy()
    categorical, labels = np.append(categorical, [False, False])[columns], random.integers(3, size=3000)
    ends = np.sort([48, 100, *random.integers(48, 3000, 20)])
    starts, queries = np.maximum(ends - view.length, 0), rows[random.integers(3000, size=len(ends))]
    units, weights = random.random(queries.shape), random.random(most_columns(categorical))
    table = table_of(queries, rows, labels, categorical, starts, ends)
    found = Scan(view, table, categorical, units, weights).search(np.arange(len(ends)), k)
    for row, stretch in enumerate(map(slice, starts, ends)):
        whole = without_gaps(queries[row : row + 1], rows[stretch], categorical)
        search = extended(view, whole.queries, whole.window, labels[stretch], categorical, units[row])
        np.testing.assert_equal(
            [each[row : row + 1] for each in found], [*search.neighbours(search.queries, k, weights)]
        )
