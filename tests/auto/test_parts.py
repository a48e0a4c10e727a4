"""The compiled loops, each against a plain statement of what it should give."""

import math

import numpy as np
import pytest

from driftknn.core.memory.window import LABEL
from driftknn.core.model.auto import column_weights, rolling, rules, trials
from driftknn.core.model.auto.added_columns import add_columns
from driftknn.core.model.auto.approx_exp import approx_exp
from driftknn.core.model.vote import no_votes
from driftknn.core.types import NONE


def plain_shares(ages, distances, labels, length, rule, classes):
    k, part = rules.RULES[rule]
    recent = [place for place, age in enumerate(ages) if age < length // part]
    if not recent:
        return np.eye(classes)[labels[ages[0]]]
    least, edge = distances[recent[0]], distances[recent[k] if len(recent) > k else -1]
    shares = np.zeros(classes)
    for place in recent[:k]:
        if rule == 0:
            weight = 1.0 if distances[place] == least else (least / distances[place]) ** 8
        else:
            weight = 0.02 + (1.0 if edge == least else ((edge - distances[place]) / (edge - least)) ** 0.5)
        shares[labels[ages[place]]] += weight
    return shares / shares.sum()


@pytest.mark.parametrize("depth", [1, 2, 7, rules.DEPTH])
@pytest.mark.parametrize("levels", [1, 3, 10**6])
def test_votes_and_records_equal_the_plain_rules(depth, levels):
    random, rows, classes, length = np.random.default_rng(depth), 60, 5, 1000
    ages, labels = random.integers(length, size=(rows, depth)), random.integers(classes, size=length)
    distances = np.sort(random.integers(levels, size=(rows, depth))).astype(float)
    weights, records = random.random(len(rules.RULES)), np.zeros((length, 4), np.int64)
    records[::-1, LABEL] = labels
    shares = np.array(
        [
            [plain_shares(*row, labels, length, rule, classes) for rule in range(len(rules.RULES))]
            for row in zip(ages, distances, strict=True)
        ]
    )
    tally, contrasts, marks = (
        no_votes(rows, classes, 2 * depth),
        np.zeros(rows),
        np.zeros((rows, 20), np.uint8),
    )
    twice = rules.Neighbours(np.stack([ages] * 2, 1), np.stack([distances] * 2, 1)), np.full(2, length)
    window = records, np.full(rows, length)
    rules.vote(*twice, np.array([weights] * 2), *window, np.arange(rows), tally, contrasts, classes, marks)
    votes, lines = np.zeros((rows, classes)), np.arange(rows)[:, None]
    np.add.at(votes, (lines, tally.codes), tally.weights)
    contrast = (1.001 - distances[:, :1] / np.maximum(distances[:, -1:], 1)) ** 2
    np.testing.assert_allclose(votes, 2 * contrast * (weights @ shares), atol=1e-12)
    np.testing.assert_array_equal(tally.weights[:, :2], np.sort(votes)[:, :-3:-1])
    np.testing.assert_allclose(contrasts, contrast[:, 0])

    np.testing.assert_array_equal(marks[:, :8].copy().view("<u4"), tally.codes[:, :2])
    expected = np.tile(np.take_along_axis(shares, tally.codes[:, None, :2], axis=2), (1, 2, 1))
    expected[tally.codes[:, 0] == tally.codes[:, 1], :, 1] = 0
    found = np.stack([marks[:, 8:] >> 4, marks[:, 8:] & 15], axis=2)
    np.testing.assert_allclose(found / 15, expected, atol=1 / 30 + 1e-9)


def test_weight_goes_to_the_candidate_that_is_right_however_the_labels_are_split():
    random, candidates = np.random.default_rng(0), 42
    tried = np.flatnonzero(trials.choose(5, np.arange(7000)))
    truth = random.integers(2, size=7000)
    first = random.integers(16, size=(len(tried), candidates))
    first[:, 9] = 15 * (truth[tried] == 0)
    lines = np.hstack([[[0, 0, 0, 0, 1, 0, 0, 0]] * len(tried), first << 4 | 15 - first]).astype(np.uint8)

    def weights_after(messages, codes):
        weights, losses = np.full(candidates, 1 / candidates), (np.zeros(2), np.zeros(candidates))
        for rows in np.array_split(np.arange(len(tried)), messages):
            trials.score(weights, *losses, lines[rows], codes[tried[rows]])
        return weights

    assert weights_after(1, truth)[9] > 0.9
    np.testing.assert_array_equal(weights_after(1, truth), weights_after(300, truth))
    assert (weights_after(1, np.full(7000, NONE)) == 1 / candidates).all()


@pytest.mark.parametrize("period", [1, 2, 7, 10, 24])
def test_a_seventh_of_the_rows_are_trials_at_every_phase_of_a_period(period):
    tried = np.flatnonzero(trials.choose(0, np.arange(20_000)))
    np.testing.assert_allclose(np.bincount(tried % period) / (20_000 / period), 1 / 7, atol=0.01)
    assert tried[tried < 500].tolist() == np.flatnonzero(trials.choose(np.arange(500), 0)).tolist()


def test_added_columns_hold_the_age_and_the_target_encoding():
    random = np.random.default_rng(0)
    rows = random.integers(1, 40, (500, 2)) * 1024.0  # all in one slot of the hash table
    queries, labels = np.array([rows[0], [5.0, 5.0]]), (random.random(500) < 0.3).astype(np.int64)
    wide_queries, wide_rows = add_columns(queries, rows, 1000, labels, np.array([1]))
    np.testing.assert_array_equal(wide_rows[:, :2], rows)
    np.testing.assert_allclose(wide_rows[:, 2], 1 + np.arange(500)[::-1] / 1000)
    alike = rows[:, 1] == rows[:, 1, None]
    encodings = 8 * (alike @ ((labels == 0) - (labels == 0).mean())) / (alike.sum(axis=1) + 10)
    np.testing.assert_allclose(wide_rows[:, 3], encodings, atol=1e-12)
    np.testing.assert_allclose(wide_queries[:, 2:], [[1, encodings[0]], [1, 0]])


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
@pytest.mark.parametrize("gaps", [0, 0.2, 0.99])
@pytest.mark.parametrize("rows_apart", [False, True])
@pytest.mark.parametrize("count", [1, rolling.ROWS, 300])
def test_rolling_takes_the_mean_of_the_rows_before_from_each_number(count, rows_apart, gaps):
    random = np.random.default_rng(count)
    table = np.where(random.random((count + 150, 3)) < gaps, np.nan, random.normal(size=(count + 150, 3)))
    padded, ends = np.vstack([table[[0] * rolling.ROWS], table]), np.arange(len(table))
    if rows_apart:
        ends[count:] = random.integers(1, count + 1, 150)
    expected = (table - [np.nanmean(padded[end : end + rolling.ROWS], axis=0) for end in ends]) / 2
    expected[:, 1], given = table[:, 1], ends[count:] if rows_apart else None
    queries, rows = rolling.centred(table[count:], table[:count], np.arange(3) == 1, given)
    np.testing.assert_allclose(np.vstack([rows, queries]), expected, atol=1e-12)


def test_a_wild_cell_soon_leaves_the_rolling_mean():
    table, no_categories = np.random.default_rng(0).normal(size=(400, 1)), np.zeros(1, bool)
    wild = table.copy()
    wild[10:12, 0] = 1.7e308, -1.3e308
    (clean, _), (after, before) = (
        rolling.centred(each[140:], each[:140], no_categories, None) for each in (table, wild)
    )
    np.testing.assert_array_equal(after, clean)
    assert np.isfinite(before).all()


@pytest.mark.parametrize("canberra", [False, True])
def test_gains_sum_each_columns_differences_by_their_slopes(canberra):
    random = np.random.default_rng(0)
    probes, rows = random.integers(-3, 4, (20, 3)) * 1.0, random.integers(-3, 4, (50, 3)) * 1.0
    neighbours, slopes = random.integers(50, size=(20, 6)), random.normal(size=(20, 6))
    units, one, other = np.array([0.5, 9.0, 1.0]), probes[:, None], rows[neighbours]
    gaps = abs(one - other) / np.maximum(abs(one) + abs(other), 1) if canberra else abs(one - other) * units
    gaps[..., 2] = (one != other)[..., 2]
    found = column_weights._gains(probes, rows, neighbours, slopes, units, np.arange(3) == 2, canberra)
    expected = [np.einsum("pn,pnc->c", each, gaps.clip(max=16)) for each in (slopes, abs(slopes))]
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("rate", [-50, -1, -0.01, 0, 0.3, 1, 50])
def test_approx_exp_is_near_the_clipped_exponential(rate):
    assert approx_exp(float(rate)) == pytest.approx(math.exp(np.clip(rate, -1, 1)), rel=0.07)
