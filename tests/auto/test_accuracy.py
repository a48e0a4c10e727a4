"""`auto` keeps its accuracy on the reference streams. The whole of Covertype is too slow to run here."""

import pytest

from tests.auto.datasets import REFERENCE, prequential_accuracy

MIN_ACCURACY = {
    "sea-f1": 0.985,
    "sea-f3": 0.990,
    "electricity": 0.785,
    "covertype-100k": 0.875,
    "poker-100k": 0.560,
    "gas-prefix": 0.750,
    "airlines-prefix": 0.645,
}


@pytest.mark.parametrize("name", MIN_ACCURACY)
def test_auto_keeps_its_accuracy(name, data_dir):
    assert prequential_accuracy(REFERENCE[name].batches(data_dir), auto=True) >= MIN_ACCURACY[name]
