"""How long a stream remembers its rows, and what it gives up when memory runs short."""

import math

import numpy as np

from driftknn.core import events
from driftknn.core.clock import IDLE_SECONDS, Clock
from driftknn.core.labelling import Labelling
from driftknn.core.learner import Learner
from driftknn.core.memory.history import RECENT_ROWS
from driftknn.core.memory.records import BYTES
from driftknn.core.reservation import Reservation
from driftknn.core.types import Floats, Ints

_FORGOTTEN_IN_A_STEP = 1 / 8


class Retention:
    def __init__(
        self, learner: Learner, labelling: Labelling, clock: Clock, reservation: Reservation
    ) -> None:
        self._learner, self._labelling, self._clock = learner, labelling, clock
        self._reservation, self._early = reservation, labelling.early

    def keep_within_limit(self) -> list[events.Unused]:
        """Call this after each event."""
        learner, results = self._learner, list[events.Unused]()
        self.forget()
        limit = learner.limits.max_waiting_bytes
        if learner.config.timeout and learner.table.counts.item(BYTES) + self._early.bytes > limit:
            while self.memory_bytes()[1] > limit and self._forget_spare_batches(_FORGOTTEN_IN_A_STEP):
                pass
        while (excess := learner.waiting.bytes - limit) > 0:
            if (letters := self._labelling.thin(excess)) is None:
                break
            results += letters
            self._forget_spare_batches(fraction=1)
        return results

    def forget(self) -> None:
        """Rows are remembered for one more timeout, and those of a backlog with the batch before them."""
        learner, table = self._learner, self._learner.table
        keep_from = learner.history.received
        timeout = learner.config.timeout
        if timeout and (slot := table.slot_after("time", self._clock.now - 2 * timeout)) < table.count:
            keep_from = table.records["batch"].item(slot)
        if learner.waiting.unpredicted and learner.config.settings.normalization == "previous":
            keep_from = min(keep_from, table.records["batch"].item(learner.waiting.first_unpredicted()) - 1)
        learner.history.forget_unneeded(keep_from)

    def forget_after_run(self, counts: Ints, nows: Floats) -> None:
        """Forget what would have been forgotten message by message, had none been handled in a run.

        `counts` and `nows` are the table's count and the clock, before the run and then after each message.
        """
        history, table, timeout = self._learner.history, self._learner.table, self._learner.config.timeout
        slots = counts[1:] - RECENT_ROWS
        if timeout:
            times = nows[1:] - 2 * timeout
            first, last = (table.slot_after("time", times.item(end)) for end in (0, -1))
            recent = first + table.records["time"][first:last].searchsorted(times, "right")
            after_pauses = np.minimum(counts[:-1] - RECENT_ROWS, recent)[np.diff(nows) >= IDLE_SECONDS]
            slots = np.concatenate([np.minimum(slots, recent), after_pauses])
        history.forget_by_turns(np.sort(table.records["batch"][slots[slots >= 0]]).tolist())

    def _forget_spare_batches(self, fraction: float) -> bool:
        """Forget this fraction, oldest first, of the batches that are kept only for repeats and corrections.

        Returns whether there were any.
        """
        history = self._learner.history
        spare = max(history.recent_from() - history.keep_from, 0)
        history.forget_unneeded(history.keep_from + math.ceil(spare * fraction), urgent=True)
        return spare > 0

    def memory_bytes(self) -> tuple[int, int]:
        """The memory used or promised, and the part of it that `shed` can give back."""
        learner, reserved = self._learner, self._reservation
        waiting = learner.waiting.bytes
        flexible, beyond = waiting + self._early.bytes, 0
        if learner.first_batch is not None:
            # The rows that do not wait may need more than is reserved, such as for their ids.
            beyond = learner.table.counts.item(BYTES) - waiting + learner.first_batch.values.nbytes
            beyond = max(beyond + reserved.largest_batch * learner.table.row_bytes - reserved.for_rows, 0)
        total = reserved.bytes + beyond + flexible
        if waiting:  # the newest batch is never given up
            newest = learner.table.records[learner.table.count - 1]
            flexible -= min(waiting, int(newest["size"]) * int(newest["bytes"]))
        if learner.config.timeout and learner.history.keep_from < learner.history.recent_from():
            flexible += beyond
        return total, flexible

    def shed(self) -> list[events.Unused]:
        """What matters least goes first."""
        if self._forget_spare_batches(_FORGOTTEN_IN_A_STEP):
            return []
        if (
            self._early.bytes <= self._learner.waiting.bytes
            and (letters := self._labelling.thin()) is not None
        ):
            self._forget_spare_batches(fraction=1)
            return letters
        cause = "the worker ran short of memory before such a row came (--max-memory-bytes)"
        return self._labelling.give_up_early(math.ceil(len(self._early) * _FORGOTTEN_IN_A_STEP), cause)
