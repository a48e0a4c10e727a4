"""The accuracy to expect of a batch before its labels come, from how often such votes have been right."""

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.memory.records import Records
from driftknn.core.quality.fading import fade, weights_of
from driftknn.core.types import NONE, Floats, Ints, State

MEMORY_ROWS = 2000.0
_BINS, _BIN_WIDTH = 21, 50
"""Of the confidence, in thousandths. A unanimous vote has the last bin to itself."""
_PRIOR_ROWS = 2.0
"""So many imagined rows in each bin were right as often as their confidence says."""
_ROWS, _RIGHT = range(2)


class Expectation:
    def __init__(self, since: int = 0, counts: Floats | None = None) -> None:
        self._since = since
        """The `seq` of the first row that the present model predicted."""
        self._counts = np.zeros((2, _BINS)) if counts is None else counts

    def save(self) -> State:
        """So `Expectation(**saved)` restores it."""
        return {"since": self._since, "counts": self._counts}

    def accuracy(self, records: Records, slots: Ints) -> float:
        return _expected(self._counts, records, slots)

    def add(self, records: Records, slots: Ints, codes: Ints) -> None:
        _add(self._counts, records, slots, codes, self._since)

    def follow(self, records: Records, slots: Ints, codes: Ints) -> Floats:
        """Row by row: `add` one that has a code, and return the `accuracy` of one whose code is NONE."""
        accuracies = np.empty(len(slots))
        _follow(self._counts, records, slots, codes, self._since, accuracies)
        return accuracies.compress(codes == NONE)

    def correct(self, before: Records, codes: Ints, scored: int) -> None:
        """The rows that had these records are given other codes."""
        gain = (before["predicted"] == codes).astype(np.int64) - (before["predicted"] == before["label"])
        weights = weights_of(before, scored, MEMORY_ROWS) * (before["seq"] >= self._since)
        np.add.at(self._counts[_RIGHT], before["confidence"] // _BIN_WIDTH, gain * weights)
        np.clip(self._counts[_RIGHT], 0, self._counts[_ROWS], out=self._counts[_RIGHT])


@compiled
def _expected(counts: Floats, records: Records, slots: Ints) -> float:
    total = 0.0
    for slot in slots:
        confidence = records[slot]["confidence"]
        place = confidence // _BIN_WIDTH
        total += (counts[_RIGHT, place] + _PRIOR_ROWS * confidence / 1000) / (
            counts[_ROWS, place] + _PRIOR_ROWS
        )
    return float(np.rint(total / len(slots) * 1e4) / 1e4)


@compiled
def _add(counts: Floats, records: Records, slots: Ints, codes: Ints, since: int) -> None:
    new = np.zeros((2, _BINS), np.int64)
    for row, slot in enumerate(slots):
        record = records[slot]
        if codes[row] != NONE and record["predicted"] != NONE and record["seq"] >= since:
            new[_ROWS, record["confidence"] // _BIN_WIDTH] += 1
            new[_RIGHT, record["confidence"] // _BIN_WIDTH] += record["predicted"] == codes[row]
    kept = fade(new[_ROWS].sum(), MEMORY_ROWS)
    for kind in range(2):
        for place in range(_BINS):
            counts[kind, place] = counts[kind, place] * kept + new[kind, place]


@compiled
def _follow(
    counts: Floats, records: Records, slots: Ints, codes: Ints, since: int, accuracies: Floats
) -> None:
    for step, code in enumerate(codes):
        if code == NONE:
            accuracies[step] = _expected(counts, records, slots[step : step + 1])
        else:
            _add(counts, records, slots[step : step + 1], codes[step : step + 1], since)
