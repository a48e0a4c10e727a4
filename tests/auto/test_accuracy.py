"""`auto` keeps its accuracy on the reference streams. The whole of Covertype is too slow to run here."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from tests.auto.datasets import REFERENCE, positive_probabilities, prequential_accuracy

MIN_ACCURACY = {
    "sea-f1": 0.985,
    "sea-f3": 0.990,
    "electricity": 0.900,
    "covertype-100k": 0.895,
    "poker-100k": 0.580,
    "gas-prefix": 0.835,
    "airlines-prefix": 0.650,
}


@pytest.mark.parametrize("name", MIN_ACCURACY)
def test_auto_keeps_its_accuracy(name, data_dir):
    assert prequential_accuracy(REFERENCE[name].batches(data_dir), auto=True) >= MIN_ACCURACY[name]


def test_auto_ranks_frauds_nearly_as_well_as_lightgbm_and_is_calibrated(data_dir):
    """LightGBM's average precision is 0.714, and its Brier score 0.00366."""
    payments = REFERENCE["payments"]
    batches = payments.batches(data_dir)
    labels = np.concatenate([labels for _, labels in batches])[payments.rare_from :]
    found = positive_probabilities(batches, payments.delay, auto=True)[-len(labels) :]
    assert average_precision_score(labels, found) >= 0.7
    assert np.mean((found - labels) ** 2) <= 1.1 * 0.00366
