"""The weights by which older rows count for less."""

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.memory.records import Records
from driftknn.core.types import Floats

FADING_ROWS = 5000
"""In the recent figures a row's weight falls by a factor of e with every so many rows scored after it."""


@compiled
def fade(later_rows: int, memory: float) -> float:
    """(1 - 1 / memory) ** later_rows. Unlike `pow`, squaring gives the same bits on every CPU."""
    weight, factor = 1.0, 1 - 1 / memory
    while later_rows:
        weight *= factor if later_rows & 1 else 1.0
        factor, later_rows = factor * factor, later_rows >> 1
    return weight


@compiled
def weights_of(records: Records, scored: int, memory: float) -> Floats:
    """What is left of the weights of these labelled rows, now that the stream has scored `scored` rows."""
    weights = np.empty(len(records))
    for row in range(len(records)):
        weights[row] = fade((scored - records[row]["scored"]) % 2**32, memory)
    return weights
