"""The batches that a stream holds, and when it forgets them.

A batch is held while it waits for labels, is among the latest rows received, or has a row in the window.
The batch before the newest is also held while the newest waits, for the policy `previous`.
Only the batches and their label records are saved: the window is rebuilt from them.
"""

import heapq
from collections import deque
from collections.abc import Sequence

import numpy as np

from driftknn.core.memory.batch import POSITION, ROW, Batch
from driftknn.core.memory.sliding import SlidingRows
from driftknn.core.memory.window import Window
from driftknn.core.scaling import scalers, statistics
from driftknn.core.settings import Scaler
from driftknn.core.types import NONE, Floats, State

RECENT_ROWS = 1000
"""How many of the latest rows give a small batch its statistics."""


class History:
    def __init__(self, width: int) -> None:
        self.batches: dict[int, Batch] = {}
        self.received = 0
        self.window = Window(np.empty((0, width)), np.empty((0, 4), np.int64), 0)
        self.has_gaps = False
        """Whether a row that is held may have a missing cell."""
        self.overhead = 0
        """The total overhead of the held batches that have stopped waiting."""
        self.unsaved: set[int] | None = None
        """For a caller that saves the stream: the numbers of the batches added, changed or dropped."""
        self._recent: deque[Batch] = deque()
        self._recent_count = 0
        self._recent_rows: SlidingRows[np.float64] | None = None
        self._recent_scalings: dict[Scaler, Floats] = {}
        self._to_retire: list[Batch] = []
        self._retired: list[tuple[int, int]] = []
        """A heap of (last position in the window, number) of the batches that only the window needs."""

    @property
    def latest_batch(self) -> Batch:
        return self._recent[-1]

    def add(self, batch: Batch, has_gaps: bool, scalers_to_fit: Sequence[Scaler]) -> None:
        """A small batch's statistics come from the rows before it, so it is fitted while those are held."""
        self.batches[batch.number], self.received = batch, batch.number + 1
        self.has_gaps |= has_gaps
        self._recent.append(batch)
        self._recent_count += len(batch.values)
        self._recent_scalings.clear()
        if self._recent_rows is not None and scalers_to_fit and not batch.self_contained:
            self._recent_rows.push(batch.values, RECENT_ROWS)
        else:
            self._recent_rows = None  # `_latest_rows` gathers them again if they are needed
        self._shorten_recent(keep=2)  # the policy `previous` needs the batch before this one
        self._mark_unsaved(batch.number)
        for scaler in scalers_to_fit:
            self.scaling_of(batch, scaler)

    def latest_sample(self) -> Floats:
        """The rows whose statistics count as those of the latest batch."""
        return self.latest_batch.values if self.latest_batch.self_contained else self._latest_rows()

    def scaling_of(self, batch: Batch, scaler: Scaler) -> Floats:
        """The batch's own statistics. Those of a small batch are fixed when they are first asked for."""
        if (fitted := batch.scalings.get(scaler)) is not None:
            return fitted
        if batch.self_contained:
            fitted = scalers.fit(batch.values, scaler)
        else:
            # After a change of settings every small batch in the window asks at once, so one fit is shared.
            if (fitted := self._recent_scalings.get(scaler)) is None:
                fitted = self._recent_scalings[scaler] = scalers.fit(self._latest_rows(), scaler)
            self.mark_revised(batch)
        batch.scalings[scaler] = fitted
        return fitted

    def mark_revised(self, batch: Batch) -> None:
        batch.revision += 1
        self._mark_unsaved(batch.number)

    def mark_stopped_waiting(self, batch: Batch) -> None:
        """Note that some or all of the batch's rows have just stopped waiting."""
        if not batch.waiting:
            self.overhead += batch.overhead
            if batch.number < self._recent[0].number:
                self._to_retire.append(batch)
        self._mark_unsaved(batch.number)

    def forget_unneeded(self) -> None:
        """Call this once a message has been handled, and not while it is."""
        while self._to_retire:
            self._retire(self._to_retire.pop())
        if len(self._recent) == 2 and not self._recent[1].waiting:
            self._shorten_recent(keep=1)
        while self._retired and self._retired[0][0] < self.window.start:
            number = heapq.heappop(self._retired)[1]
            self.overhead -= self.batches.pop(number).overhead
            self._mark_unsaved(number)

    def save(self) -> State:
        window = [self.window.start, self.window.end]
        return {"batches": len(self.batches), "recent": len(self._recent), "window": window}

    @classmethod
    def restore(cls, saved: State, width: int, batches: Sequence[Batch]) -> "History":
        """`batches` are in order of arrival. Raises ValueError if any is missing."""
        history, (start, end) = cls(width), saved["window"]
        history.batches = {batch.number: batch for batch in batches}
        history.received = max(history.batches, default=-1) + 1
        history.has_gaps = any(statistics.has_gaps(batch.values) for batch in batches)
        values, records = np.empty((end - start, width)), np.full((end - start, 4), NONE)
        for batch in batches:
            for table in batch.records:
                held = table[table[:, POSITION] >= start]
                values[held[:, POSITION] - start] = batch.values_of(held[:, ROW])
                records[held[:, POSITION] - start] = held
            if not batch.waiting:
                history.overhead += batch.overhead
            if batch.number >= history.received - saved["recent"]:
                history._recent.append(batch)
                history._recent_count += len(batch.values)
            elif not batch.waiting:
                heapq.heappush(history._retired, (batch.last_position, batch.number))
        history.window = Window(values, records, end)
        if (records[:, POSITION] == NONE).any() or history.save() != saved:
            raise ValueError("some of its batches are missing")
        return history

    def _mark_unsaved(self, number: int) -> None:
        if self.unsaved is not None:
            self.unsaved.add(number)

    def _latest_rows(self) -> Floats:
        if self._recent_rows is None:
            latest = np.concatenate([held.values[-RECENT_ROWS:] for held in self._recent])
            self._recent_rows = SlidingRows(latest[-RECENT_ROWS:])
        return self._recent_rows.rows

    def _shorten_recent(self, keep: int) -> None:
        """Hold on to the latest RECENT_ROWS rows, and to `keep` batches whatever their size."""
        while len(self._recent) > keep and self._recent_count - len(self._recent[0].values) >= RECENT_ROWS:
            oldest = self._recent.popleft()
            self._recent_count -= len(oldest.values)
            if not oldest.waiting:
                self._retire(oldest)

    def _retire(self, batch: Batch) -> None:
        """From here on only the window needs the batch. If it needs under half its rows, the rest go now."""
        heapq.heappush(self._retired, (batch.last_position, batch.number))
        if batch.last_position < self.window.start or len(batch.values) == 1:
            return
        records = np.concatenate(batch.records)
        records = records[records[:, POSITION] >= self.window.start]
        if 2 * len(records) < len(batch.values):
            if batch.self_contained:  # its statistics could not be fitted from the rows that stay
                for scaler in scalers.SCALERS:
                    self.scaling_of(batch, scaler)
            self.overhead -= batch.overhead
            batch.trim(records)
            self.overhead += batch.overhead
            self.mark_revised(batch)
