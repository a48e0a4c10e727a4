"""docs/labels.md as a naive program, for rows of one number under k=1. It forgets nothing."""

from collections import Counter
from dataclasses import dataclass


@dataclass(eq=False)
class Row:
    id: object
    value: float
    time: float
    predicted: object
    label: object = None
    corrected_at: float | None = None
    state: str = "waiting"
    """Or "labelled" or "expired"."""


class LabelTwin:
    def __init__(self, seed, window, timeout=None, default=None):
        """`seed` has the (value, label) of the rows that are learned before the first message."""
        self.window, self.timeout, self.default = window, timeout, default
        self.learned = [Row(None, value, 0, None, label, "labelled") for value, label in seed]
        self.rows, self.held, self.now, self.given = [], {}, 0, 0
        self.counts, self.dead_letters = Counter(used=len(seed)), []

    @property
    def totals(self):
        scored = [row for row in self.learned if row.predicted is not None]
        return len(scored), sum(row.label == row.predicted for row in scored)

    def pass_time(self, time):
        self.now, self.given = max(self.now, time), time
        for row_id, (label, since, _) in list(self.held.items()):
            if since + (self.timeout or 3600) <= self.now:
                del self.held[row_id]
                self._refuse(row_id, label)
        for row in self.rows:
            if self.timeout and row.state == "waiting" and row.time + self.timeout <= self.now:
                if self.default is None:
                    row.state = "expired"
                else:
                    self.counts["defaulted"] += row.label is None
                    self._learn(row, self.default if row.label is None else row.label)

    def batch(self, ids, values, labels):
        """Returns the predictions."""
        rows = []
        for row_id, value in zip(ids, values, strict=True):
            same = [
                row for row in self.rows if (row.id, row.value) == (row_id, value) and row.state != "expired"
            ]
            if not same:
                nearest = min(reversed(self.learned[-self.window :]), key=lambda row: abs(row.value - value))
                self.rows.append(Row(row_id, value, self.now, nearest.label))
            rows.append(same[0] if same else self.rows[-1])
        for row in rows:
            if row.id in self.held:
                label, _, corrected_at = self.held.pop(row.id)
                self._label(row, label, at_once=False)
                row.corrected_at = corrected_at if row.corrected_at is None else row.corrected_at
        for row, label in zip(rows, labels or (), strict=False):
            stale = row.corrected_at is not None and label is not None
            self._label(row, row.label if stale else label, at_once=None not in labels)
        return [row.predicted for row in rows]

    def labels(self, ids, labels):
        for row_id, label in zip(ids, labels, strict=True):
            known = [row for row in self.rows if row.id == row_id]
            found = [row for row in known if row.state == "waiting"] or known[-1:]
            if not found:
                before, since, corrected_at = self.held.get(row_id, (None, self.now, None))
                standing, corrected_at = self._judge(before, corrected_at, label, "early")
                self.held[row_id] = before if label is None else standing, since, corrected_at
            elif len(found) > 1 or found[0].state == "expired":
                self._refuse(row_id, label)
            else:
                self._label(found[0], label, at_once=False)

    def _label(self, row, label, at_once):
        label, row.corrected_at = self._judge(row.label, row.corrected_at, label, "used")
        if label is None:
            if row.state == "waiting" and self.default is None:
                row.state = "labelled"
        elif row in self.learned or (row.state == "waiting" and self.default is not None and not at_once):
            row.label = label
        else:
            self._learn(row, label)

    def _learn(self, row, label):
        row.label, row.state = label, "labelled"
        self.learned.append(row)

    def _judge(self, before, corrected_at, label, if_first):
        """Count a label. Returns the label to use, and the time of the latest correction."""
        if label is None:
            return None, corrected_at
        if corrected_at is not None and self.given < corrected_at:
            label = before
        outcome = if_first if before is None else "repeated" if before == label else "corrected"
        self.counts[outcome] += 1
        return label, self.given if outcome == "corrected" else corrected_at

    def _refuse(self, row_id, label):
        self.counts["unknown"] += label is not None
        self.dead_letters.append((row_id, label))
