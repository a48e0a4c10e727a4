"""The trees' kernels, each against plain Python."""

import numpy as np
import pytest

from driftknn.core.model.auto.trees import growth
from driftknn.core.model.auto.trees.forest import TREES, Forest
from driftknn.core.model.auto.trees.forests import familiarity
from driftknn.core.model.auto.trees.growth import Shape
from driftknn.core.model.auto.trees.relevance import relevance_by_era
from driftknn.core.model.auto.trees.splits import Examples

CAPACITY = 5000


def examples_of(values, labels, categorical=None):
    flags = np.zeros(values.shape[1], bool) if categorical is None else np.array(categorical)
    return Examples(values, labels.astype(np.int64), np.arange(len(labels)), flags)


def untidy(rows, seed=0):
    """Two numbers and a category, all with gaps, and three noisy classes."""
    random = np.random.default_rng(seed)
    values = np.column_stack([random.normal(size=(rows, 2)), random.integers(5, size=rows)])
    labels = np.digitize(values[:, 0] + (values[:, 2] == 3) + random.normal(0, 0.3, rows), [0, 1])
    values[random.random(values.shape) < 0.05] = np.nan
    return examples_of(values, labels, [False, False, True])


def by_class(examples):
    return np.argsort(examples.labels, kind="stable").astype(np.int16)


def forest_of(examples, shape):
    forest = Forest("f", shape, first_seed=1)
    forest.grow(examples, lambda _: by_class(examples), 0, CAPACITY)
    return forest


def plain_leaves(nodes, examples, values):
    """Each row's leaf. The children of the nth split are the nodes 2n + 1 and 2n + 2."""
    splits_before = np.cumsum(nodes["column"] >= 0) - 1
    leaves = []
    for row in values:
        node = 0
        while (column := nodes["column"][node]) >= 0:
            value, threshold = row[column], nodes["threshold"][node]
            right = value == threshold if examples.categorical[column] else value > threshold
            node = 2 * splits_before[node] + 1 + right
        leaves.append(node)
    return np.array(leaves)


def chains(forest, tree):
    """By leaf, its rows from the newest to the oldest."""
    found = {}
    for leaf in np.flatnonzero(forest.trees.newest[tree] >= 0).tolist():
        rows = found[leaf] = [int(forest.trees.newest[tree, leaf])]
        while (row := int(forest.trees.older[tree, rows[-1]])) >= 0:
            rows.append(row)
    return found


def test_a_tree_parts_its_classes_and_depends_only_on_its_seed():
    examples = untidy(1500)
    nodes, again, other = (
        growth.grow(examples, by_class(examples), Shape(12, 2, False), seed).nodes for seed in (1, 1, 2)
    )
    assert nodes.tobytes() == again.tobytes() != other.tobytes()
    leaves = plain_leaves(nodes, examples, examples.values)
    assert set(leaves) == set(np.flatnonzero(nodes["column"] < 0))
    assert np.mean([len(set(examples.labels[leaves == leaf])) == 1 for leaf in leaves]) > 0.99


def test_a_tree_of_noise_stops_at_its_limit(random):
    examples = examples_of(random.random((18_000, 2)), random.integers(50, size=18_000))
    nodes = growth.grow(examples, by_class(examples), Shape(2, 2, False), 1).nodes
    assert len(nodes) == growth.MOST_NODES - 1 == 1 + 2 * np.count_nonzero(nodes["column"] >= 0)


@pytest.mark.parametrize("by_age", [False, True])
def test_leaves_hold_the_rows_that_reach_them_as_rows_come_and_go(random, by_age):
    everything = untidy(2400)
    forest = forest_of(
        Examples(*(each[:1500] for each in everything[:3]), everything.categorical), Shape(6, 6, by_age)
    )
    stays = np.append(random.random(1500) < 0.6, np.ones(900, bool))
    examples = Examples(*(each[stays] for each in everything[:3]), everything.categorical)
    forest.follow(examples, np.where(stays, stays.cumsum() - 1, -1)[:1500], stays[:1500].sum(), CAPACITY)
    for tree in (0, TREES - 1):
        nodes, expected = forest.save_tree(tree)["nodes"], {}
        for row, leaf in enumerate(plain_leaves(nodes, examples, examples.values).tolist()):
            if examples.positions[row] > nodes["threshold"][leaf]:
                expected.setdefault(leaf, []).insert(0, row)
        assert chains(forest, tree) == expected
        assert (sum(map(len, expected.values())) < stays.sum()) == by_age


def test_each_tree_shares_one_vote_among_the_newest_rows_of_the_leaf(random):
    examples, queries = untidy(600), untidy(50, seed=1).values
    forest = forest_of(examples, Shape(6, 70, False))  # so large a leaf is never narrowed
    weights, relevance = random.uniform(0.1, 1, (2, 600))
    expected, held = np.zeros((50, 3)), random.integers(500, 601, 50)
    for tree in range(TREES):
        rows_by_leaf = chains(forest, tree)
        for query, leaf in enumerate(plain_leaves(forest.save_tree(tree)["nodes"], examples, queries)):
            rows = [row for row in rows_by_leaf[leaf] if row < held[query]]
            rows = rows[: 8 if len(set(examples.labels[rows[:8]])) == 1 else 40]
            np.add.at(
                expected[query], examples.labels[rows], (weights * relevance)[rows] / weights[rows].sum()
            )
    votes = forest.vote(queries, held, examples, weights, relevance, examples.labels, 3)
    np.testing.assert_allclose(votes.probabilities(3) * votes.totals[:, None], expected)


def test_rows_that_came_after_the_trees_were_grown_are_told_apart_within_their_leaf(random):
    values = np.concatenate([random.random((500, 2)), 10 + random.random((60, 2))])
    examples = examples_of(values, np.append(values[:500, 0] > 0.5, 2 + (values[500:, 1] > 10.5)))
    forest = forest_of(examples_of(values[:500], examples.labels[:500]), Shape(12, 4, False))
    forest.follow(examples, None, 500, CAPACITY)
    ones, queries = np.ones(560), np.array([[10.5, 10.1], [10.5, 10.9]])
    votes = forest.vote(queries, np.full(2, 560), examples, ones, ones, examples.labels, 4)
    assert votes.probabilities(4).argmax(axis=1).tolist() == [2, 3]


def test_a_forest_grows_as_many_trees_as_its_steps_pay_for():
    examples = untidy(2000)
    forest, grown = forest_of(examples, Shape(12, 4, False)), []
    for steps in (1, 1, 10**6, 10**12):
        forest.grow(examples, lambda _: by_class(examples), steps, CAPACITY)
        grown.append(forest.numbers.start)
    assert grown[:2] == [1, 1]
    assert 1 < grown[2] < 1 + TREES
    assert grown[3] == grown[2] + TREES


def relevance(values, labels):
    examples = examples_of(values, labels)
    forest = forest_of(examples_of(values[:-400], labels[:-400]), Shape(12, 4, False))
    forest.follow(examples, None, len(labels) - 400, CAPACITY)
    return relevance_by_era(forest.trees, examples.labels, labels.max() + 1)


def test_eras_of_the_present_concept_are_relevant_however_old(random):
    values = random.random((5000, 2))
    is_other = (np.arange(5000) >= 1500) & (np.arange(5000) < 4000)
    found = relevance(values, np.where(is_other, values[:, 1] > 0.5, values[:, 0] > 0.5).astype(int))
    assert found[3:8].max() < 0.1 < 0.2 < found[[0, 1, 2, 8, 9]].min()


def test_no_era_is_irrelevant_when_only_the_mix_of_classes_changes(random):
    labels = (random.random(5000) < np.linspace(0.2, 0.8, 5000)).astype(int)
    assert relevance(random.normal(size=(5000, 2)) + 3 * labels[:, None], labels).min() > 0.3


def test_a_row_is_strange_outside_the_range_of_a_column_that_varies():
    extremes, categorical = np.array([[0.0, 5, 1, np.nan], [10, 5, 2, np.nan]]), np.arange(4) == 2

    def of(*rows):
        return familiarity(np.array(rows, float), extremes[None], categorical, False).tolist()

    assert of([3, 9, 7, 1], [np.nan, 5, 1, 1]) == [1, 1]
    assert of([15, 5, 1, 1]) == of([-5, 5, 1, 1]) == [0.5**3]
    assert of([3, 5, 1, 1], [1e308, 5, 1, 1]) == [0.25, 0]
