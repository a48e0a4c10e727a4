"""Whether one configuration's lead over another is more than noise.

Neighbouring rows of a drifting stream are alike, so a test over single rows would find almost any lead real.
The units here are long stretches of the stream, on each of which both configurations were scored.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from driftknn.core.types import Floats
from driftknn_cli.evaluation.criteria import Counts, Criterion

STRETCHES, FEWEST_STRETCHES = 20, 5
LEVEL = 0.05


class Lead(NamedTuple):
    size: float
    margin: float
    """Half the width of its 95% confidence interval."""
    p_value: float
    stretches: int

    @property
    def is_clear(self) -> bool:
        return self.p_value < LEVEL


def paired_test(criterion: Criterion, ahead: Sequence[Counts], behind: Sequence[Counts]) -> Lead | None:
    """Each has the counts so far at the end of each stretch. None if too few stretches have a say.

    A stretch may hold too few rows of a rare class to have a figure of its own. So it is judged by how the
    lead changes without it: the jackknife. For accuracy over equal stretches, that is the paired t-test.
    """
    from scipy import stats  # slow to import, and a single configuration has no use for it

    count = len(ahead)
    if count < FEWEST_STRETCHES:
        return None
    size = criterion.of(ahead[-1]) - criterion.of(behind[-1])
    leads = _without_each(criterion, ahead) - _without_each(criterion, behind)
    if np.isnan(leads).any():
        return None
    error = float(leads.std() * np.sqrt(count - 1))
    p_value = 2 * float(stats.t.sf(abs(size) / error, count - 1)) if error else float(size == 0)
    return Lead(size, error * float(stats.t.isf(LEVEL / 2, count - 1)), p_value, count)


def _without_each(criterion: Criterion, so_far: Sequence[Counts]) -> Floats:
    stretches = [so_far[0], *(after.without(before) for before, after in pairwise(so_far))]
    return np.array([criterion.of(so_far[-1].without(stretch)) for stretch in stretches])
