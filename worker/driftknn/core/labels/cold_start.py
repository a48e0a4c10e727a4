"""How soon the rows that came before a stream's first label are predicted.

One label would give them all its class, so they are released, oldest first, as the window fills.
"""

import math
from dataclasses import dataclass

_AT_ONCE = 100
"""So many rows are answered with the first label, which lets a small trial work as expected."""
_FULL_ENOUGH = 1000
_PATIENCE_SECONDS = 3600.0
"""If no label comes for this long, the rest are answered from what there is."""


@dataclass(slots=True)
class ColdStart:
    released: int = 0
    learned_at: float = 0.0
    """The stream's clock when it last learned a row, while rows were still to be released."""

    @property
    def patient_until(self) -> float:
        return self.learned_at + _PATIENCE_SECONDS

    def allowance(self, labelled_rows: int, capacity: int, now: float) -> float:
        """How many more rows may be released. It grows as a square, so most are answered from many rows."""
        if labelled_rows >= min(capacity, _FULL_ENOUGH) or now >= self.patient_until:
            return math.inf
        return max(_AT_ONCE, 10 * labelled_rows + labelled_rows**2 // 10) - self.released
