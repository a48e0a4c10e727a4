"""How often something happens to each class, such as being predicted, lately and as a rule.

A rare class may be absent from 5,000 rows by chance. So its pace is taken over as many rows as usually hold
PACE_EVENTS of its events, which makes a fall equally telling for a class of any frequency.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.quality.fading import FADING_ROWS, fade
from driftknn.core.types import Floats, Ints, State

PACE_EVENTS = 20

_EVENTS, _FADED_EVENTS, _LAST_ROW, _RATE = range(4)
"""The columns of `by_class`. The first two, one for each span, are also those of `rows`."""


class Rates(NamedTuple):
    lifetime: float
    """Events per row."""
    recent: float
    pace: float | None
    """The rate lately over the usual rate. None until the class has had PACE_EVENTS events."""


@dataclass(eq=False)
class ClassRates:
    rows: Floats = field(default_factory=lambda: np.zeros(2))
    by_class: Floats = field(default_factory=lambda: np.zeros((0, 4)))

    def save(self) -> State:
        """Its fields, so `ClassRates(**saved)` restores it."""
        return dict(vars(self))

    def widen(self, classes: int) -> None:
        if classes > len(self.by_class):
            self.by_class = np.concatenate([self.by_class, np.zeros((classes - len(self.by_class), 4))])

    def count(self, codes: Ints, classes: int) -> None:
        """Each row is an event of its class."""
        self.widen(classes)
        _count(self.rows, self.by_class, codes, len(codes))

    def count_each(self, codes: Ints, classes: int) -> None:
        """As `count` for one row after another."""
        if len(codes):
            self.widen(classes)
            _count(self.rows, self.by_class, codes, 1)

    def copy(self) -> "ClassRates":
        return ClassRates(self.rows.copy(), self.by_class.copy())

    def of(self, code: int) -> Rates | None:
        if not self.rows[0] or code >= len(self.by_class):
            return None
        events, faded, last_row, rate = self.by_class[code].tolist()
        pace = round(rate * last_row / events, 6) if events >= PACE_EVENTS else None
        return Rates(round(events / self.rows.item(0), 6), round(faded / self.rows.item(1), 6), pace)


@compiled
def _count(totals: Floats, by_class: Floats, codes: Ints, size: int) -> None:
    """In batches of this size."""
    events = np.empty(len(by_class), np.int64)
    for start in range(0, len(codes), size):
        for code in range(len(events)):
            events[code] = 0
        for code in codes[start : start + size]:
            events[code] += 1
        add_events(totals, by_class, events, size)


@compiled
def add_events(totals: Floats, by_class: Floats, events: Ints, rows: int) -> None:
    """Add each class's events among `rows` more rows. A correction has no rows, and may take events away."""
    kept = fade(rows, float(FADING_ROWS))
    totals[_EVENTS], totals[_FADED_EVENTS] = totals[_EVENTS] + rows, totals[_FADED_EVENTS] * kept + rows
    for code, new in enumerate(events):
        line = by_class[code]
        line[_EVENTS] = max(line[_EVENTS] + new, 0.0)
        line[_FADED_EVENTS] = max(line[_FADED_EVENTS] * kept + new, 0.0)
        if new > 0:
            line[_LAST_ROW] = totals[_EVENTS]
        # The usual rate is that up to the last event, so that a long silence does not become usual.
        usual = line[_EVENTS] / max(line[_LAST_ROW], 1.0)
        if line[_EVENTS] - max(new, 0) < PACE_EVENTS:
            line[_RATE] = usual
        else:
            memory = max(PACE_EVENTS / usual, float(FADING_ROWS))
            stays = fade(rows, memory)
            line[_RATE] = max(line[_RATE] * stays + new * ((1 - stays) / rows if rows else 1 / memory), 0.0)
