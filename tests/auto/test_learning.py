"""What `auto` finds out, on streams where the right answer is known."""

import numpy as np
import pytest

from driftknn.core.model.auto.views import VIEWS
from tests.auto.running import accuracies, predicted, run


def test_columns_that_mean_nothing_alone_are_found_among_noise(random):
    features = random.uniform(-1, 1, (6000, 12))
    labels = (features[:, 3] * features[:, 7] > 0).astype(int)
    features *= 10.0 ** random.integers(-3, 4, 12)
    weights = run(features, labels)[0].learner.config.predictor.save()["column_weights"][1, :12]
    assert set(np.argsort(weights)[-2:]) == {3, 7}
    assert accuracies(features, labels)[-3:].mean() > 0.95 > accuracies(features, labels, auto=False).max()


def test_noisy_labels_are_outvoted(random):
    features = random.random((6000, 2))
    labels = ((features.sum(axis=1) > 1) ^ (random.random(6000) < 0.25)).astype(int)
    tuned, plain = (accuracies(features, labels, auto=auto)[3:].mean() for auto in (True, False))
    assert 0.75 - tuned < (0.75 - plain) / 2  # 0.75 is the best possible
    assert run(features, labels)[0].learner.config.predictor.describe()["leaders"][0]["k"] >= 10


@pytest.mark.parametrize("seed", range(6))
def test_a_jump_in_range_is_weathered_before_any_label_tells_of_it(seed):
    features = np.random.default_rng(seed).uniform(0, 10, (8000, 3))
    labels = (features[:, 0] + features[:, 1] <= 8).astype(int)
    features[7000:, 0] *= 10
    assert accuracies(features, labels, 1000)[-1] > 0.95


def test_a_level_that_wanders_within_a_batch_is_followed(random):
    labels = random.integers(2, size=6000)
    features = random.normal(0, 0.1, (6000, 2)).cumsum(axis=0) + random.normal(0, 0.3, (6000, 2))
    features[:, 0] += 2 * labels
    assert "/rolling/" in predicted(run(features, labels, 1000)[1])[-1].model["leaders"][0]["name"]
    assert accuracies(features, labels, 1000)[-2:].mean() > 0.9  # about 0.96 is the best possible


def test_a_reversed_concept_is_followed_long_before_it_fills_the_window(random):
    features = random.normal(size=(6000, 4))
    labels = ((features[:, 0] > 0) ^ (np.arange(6000) >= 5000)).astype(int)
    assert accuracies(features, labels, 250)[-1] > 0.9


def test_an_old_concept_is_still_known_when_it_returns(random):
    features = random.normal(size=(5000, 2))
    labels = (features[:, 0] > features[:, 1]).astype(int)
    features[2500:4500] += 50
    labels[2500:4500] = 2
    assert accuracies(features, labels)[-1] > 0.95
    assert accuracies(features, labels, auto=False)[-1] == 0


def test_categories_with_like_outcomes_pool_their_rows_and_ids_do_no_harm(random):
    shops, noise = random.integers(150, size=6000), random.normal(size=(6000, 2)).tolist()
    labels = ((shops % 2 == 0) ^ (random.random(6000) < 0.2)).astype(int)
    features = [[f"shop {shop}", f"order {row}", *noise[row]] for row, shop in enumerate(shops)]
    assert accuracies(features, labels)[-4:].mean() > 0.77  # 0.8 is the best possible


@pytest.mark.parametrize(("size", "delay"), [(500, 1), (500, 5), (40, 3), (1, 1)])
@pytest.mark.parametrize("training", ["retrain", "frozen"])
def test_it_beats_the_default_at_any_batch_size_and_delay(random, size, delay, training):
    rows = 1200 if size == 1 else 6000
    features = random.normal(size=(rows, 6))
    labels = (features[:, :2].sum(axis=1) + random.normal(0, 0.5, rows) > 0).astype(int)
    tuned, plain = (
        accuracies(features, labels, size, delay, auto=auto, training=training).mean()
        for auto in (True, False)
    )
    assert tuned > plain + 0.02


def test_the_trees_get_the_weight_where_classes_follow_thresholds_on_single_columns(random):
    features = random.random((6000, 8))
    corner = (features[:, :6] > [0.3, 0.6, 0.5, 0.4, 0.7, 0.5]) @ 2 ** np.arange(6)
    stream, results = run(features, random.integers(4, size=64)[corner])
    assert results[-1].correct / 500 > 0.9
    assert stream.learner.config.predictor.describe()["mixture"]["views"] < 0.3


def test_leaders_have_distinct_readable_names_and_falling_weights(random):
    features = random.normal(size=(2000, 3))
    stream, _ = run(features, (features[:, 0] > 0).astype(int))
    predictor, names = stream.learner.config.predictor, set()
    weights = [leader["weight"] for leader in predictor.describe()["leaders"]]
    assert weights == sorted(weights, reverse=True)
    assert 0 < sum(weights) <= 1
    parts = {name: save() for name, save in predictor.parts().items()}
    for only in np.eye(len(predictor.save()["weights"])):
        predictor.restore(predictor.save() | {"weights": only}, parts, None)
        names.add(predictor.describe()["leaders"][0]["name"])
    assert len(names) == len(only)
    assert "manhattan/current/minmax k=10 window=4000 latest=1000" in names
    assert len({view.name for view in VIEWS}) == len(VIEWS)
    assert all(view.normalization != "full" for view in VIEWS)
