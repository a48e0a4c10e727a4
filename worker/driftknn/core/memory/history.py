"""What a stream remembers of its batches, and when it forgets them.

A batch is held while it waits for labels, is among the latest rows received, or has a row in the window.
The held batches and their lessons are the whole truth: the window and the join are rebuilt from them.
"""

import heapq
from collections import deque
from collections.abc import Callable, Iterable

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.labels.waiting import Share, Waiting, open_rows
from driftknn.core.memory.batch import BATCH, LABEL, NONE, POSITION, ROW, Batch
from driftknn.core.memory.sliding import Sliding
from driftknn.core.memory.window import Window
from driftknn.core.scaling import scalers
from driftknn.core.settings import Scaler
from driftknn.core.types import Floats, Ints, Name

RECENT_ROWS = 1000
"""How many of the latest rows give a small batch its statistics."""


def _ignore(number: int) -> None:
    """Unlike a lambda, this can be pickled."""


class History:
    def __init__(self, width: int) -> None:
        self.batches: dict[int, Batch] = {}
        self.received = 0
        self.overhead = 0
        """That of the held batches which wait no longer."""
        self.waiting = Waiting()
        self.window = Window(np.empty((0, width)), np.empty((0, 4), np.int64), 0)
        self.on_change: Callable[[int], None] = _ignore
        """Told the number of each batch that is added, changed or dropped."""
        self._recent: deque[Batch] = deque()
        self._recent_count = 0
        self._recent_rows: Sliding[np.float64] | None = None
        self._recent_scalings: dict[Scaler, Floats] = {}
        self._leaving: list[tuple[int, int]] = []  # a heap of (last position, number)
        self._closed: list[Batch] = []

    @classmethod
    def rebuilt(cls, width: int, batches: Iterable[Batch], recent: int, start: int, end: int) -> "History":
        """From held batches in order of arrival, how many of them are recent, and the window's positions."""
        history = cls(width)
        history.batches = {batch.number: batch for batch in batches}
        history.received = max(history.batches, default=-1) + 1
        values, lessons = np.empty((end - start, width)), np.full((end - start, 4), NONE)
        for batch in history.batches.values():
            for lesson in batch.lessons:
                held = lesson[lesson[:, POSITION] >= start]
                values[held[:, POSITION] - start] = batch.values[batch.places(held[:, ROW])]
                lessons[held[:, POSITION] - start] = held
            if batch.waiting:
                history.waiting.add(batch)
            else:
                history.overhead += batch.overhead
            if batch.number >= history.received - recent:
                history._recent.append(batch)
                history._recent_count += len(batch.values)
            elif not batch.waiting:
                heapq.heappush(history._leaving, (batch.last_position, batch.number))
        if (lessons[:, POSITION] == NONE).any() or len(history._recent) != recent:
            raise ValueError("batches that the window needs are missing")
        history.window = Window(values, lessons, end)
        return history

    @property
    def recent(self) -> int:
        """How many batches are held as the latest received."""
        return len(self._recent)

    def receive(self, batch_id: Name, ids: list[Name] | None, values: Floats, time: float) -> Batch:
        batch = self.batches[self.received] = Batch(self.received, batch_id, ids, values, time)
        self.received += 1
        self.waiting.add(batch)
        self._recent.append(batch)
        self._recent_count += len(values)
        self._recent_scalings.clear()
        if batch.self_contained:
            self._recent_rows = None
        elif self._recent_rows is not None:
            self._recent_rows.push(values, RECENT_ROWS)
        self._age_recent(keep=2)  # `previous` looks one back
        self.on_change(batch.number)
        return batch

    def sample(self, batch: Batch) -> Floats:
        """The rows whose statistics count as the batch's own."""
        if batch.self_contained:
            return batch.values
        if self._recent_rows is None:
            latest = np.concatenate([held.values[-RECENT_ROWS:] for held in self._recent])
            self._recent_rows = Sliding(latest[-RECENT_ROWS:])
        return self._recent_rows.rows

    def scaling_of(self, batch: Batch, scaler: Scaler) -> Floats:
        """The batch's own statistics. Those of a small batch are fixed when first asked for."""
        if (fitted := batch.scalings.get(scaler)) is not None:
            return fitted
        if batch.self_contained:
            fitted = scalers.fit(batch.values, scaler)
        else:
            # After a change of settings, every small batch in the window asks at once.
            if (fitted := self._recent_scalings.get(scaler)) is None:
                fitted = self._recent_scalings[scaler] = scalers.fit(self.sample(batch), scaler)
            self.revise(batch)
        batch.scalings[scaler] = fitted
        return fitted

    def revise(self, batch: Batch) -> None:
        batch.revision += 1
        self.on_change(batch.number)

    def learn(self, shares: list[Share], codes: Ints, capacity: int, frozen: bool) -> None:
        """Give rows their class codes, in the order of `codes`, and add the known ones to the window."""
        window = self.window
        lines = np.empty((len(codes), 4), np.int64)
        learned = _place(lines, codes, window.end, capacity - len(window) if frozen else len(codes))
        for batch, rows, slots in shares:
            _address(lines, slots, batch.number, rows)
            self._settle(batch, rows, lines if len(shares) == 1 else lines[slots])
        if not learned:
            return
        if len(shares) == 1:
            batch, rows, slots = shares[0]
            values = batch.values if rows is slots else batch.values[rows]
        else:
            values = np.empty((len(codes), window.values.shape[1]))
            for batch, rows, slots in shares:
                values[slots] = batch.values[rows]
        if learned < len(codes):
            taken = lines[:, POSITION] != NONE
            values, lines = values[taken], lines[taken]
        window.push(values, lines, capacity)

    def abandon(self, batch: Batch) -> int:
        """Stop waiting for the batch's labels. Returns how many rows that leaves unlabelled."""
        rows = batch.waiting
        self.learn([open_rows(batch)], np.full(rows, NONE), 0, frozen=True)
        return rows

    def tidy(self) -> None:
        """Forget whatever is no longer needed. Called once a message has been handled."""
        while self._closed:
            self._retire(self._closed.pop())
        if len(self._recent) == 2 and not self._recent[1].waiting:
            self._age_recent(keep=1)
        while self._leaving and self._leaving[0][0] < self.window.start:
            number = heapq.heappop(self._leaving)[1]
            self.overhead -= self.batches.pop(number).overhead
            self.on_change(number)

    def _age_recent(self, keep: int) -> None:
        """Hold on to the latest RECENT_ROWS rows, and to `keep` batches whatever their size."""
        while len(self._recent) > keep and self._recent_count - len(self._recent[0].values) >= RECENT_ROWS:
            oldest = self._recent.popleft()
            self._recent_count -= len(oldest.values)
            if not oldest.waiting:
                self._retire(oldest)

    def _settle(self, batch: Batch, rows: Ints, lesson: Ints) -> None:
        batch.record(lesson)
        self.waiting.settled(batch, rows)
        if not batch.waiting:
            batch.guess = None
            self.overhead += batch.overhead
            if batch.number < self._recent[0].number:
                self._closed.append(batch)
        self.on_change(batch.number)

    def _retire(self, batch: Batch) -> None:
        """From here on only the window needs the batch. A few rows there must not pin all the others."""
        heapq.heappush(self._leaving, (batch.last_position, batch.number))
        if batch.last_position < self.window.start or len(batch.values) == 1:
            return
        lines = np.concatenate(batch.lessons)
        lines = lines[lines[:, POSITION] >= self.window.start]
        if 2 * len(lines) < len(batch.values):
            if batch.self_contained:
                for scaler in scalers.SCALERS:
                    self.scaling_of(batch, scaler)
            self.overhead -= batch.overhead
            batch.trim(lines)
            self.overhead += batch.overhead
            self.on_change(batch.number)


@compiled
def _place(lines: Ints, codes: Ints, position: int, room: int) -> int:
    """Give the first `room` known labels the next positions, in lesson lines. Returns how many got one."""
    learned = 0
    for slot, code in enumerate(codes):
        if code != NONE and learned < room:
            lines[slot, LABEL], lines[slot, POSITION] = code, position + learned
            learned += 1
        else:
            lines[slot, LABEL], lines[slot, POSITION] = NONE, NONE
    return learned


@compiled
def _address(lines: Ints, slots: Ints, number: int, rows: Ints) -> None:
    for index, slot in enumerate(slots):
        lines[slot, BATCH], lines[slot, ROW] = number, rows[index]
