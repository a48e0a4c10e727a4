"""What to do when our own code fails, so that one message cannot stop each worker in turn.

The worker always goes back to its last commit and tries again. This decides what changes for the next try.
"""

from collections.abc import Mapping

from driftknn.core.errors import InputError, Reason, Rejected
from driftknn.service.records import Input

_MOST_MEMORY_ERRORS = 3


class Fault(Exception):
    """Our own code failed on the record, and may have left a stream half changed."""

    def __init__(self, record: Input) -> None:
        self.place = record.partition, record.offset


class Faults:
    def __init__(self) -> None:
        self._failed_once: set[tuple[int, int]] = set()
        self._refused: dict[tuple[int, int], str] = {}
        self._suspect_until: dict[int, int] = {}
        self._memory_errors = 0

    def on_message(self, fault: Fault) -> None:
        """A message is refused only if it fails twice, since the first failure may not have been its own."""
        if fault.place in self._failed_once:
            self._refused[fault.place] = f"driftknn failed on this message: {fault.__cause__!r}"
        self._failed_once.add(fault.place)

    def on_save(self, offsets: Mapping[int, int]) -> None:
        """Some message before these offsets left a stream that cannot be saved."""
        self._suspect_until.update(offsets)

    def on_memory_error(self) -> None:
        """The message is not to blame, so it stays on the topic for a worker that has the memory."""
        self._memory_errors += 1
        if self._memory_errors >= _MOST_MEMORY_ERRORS:
            raise InputError(
                f"the worker ran out of memory {self._memory_errors} times in a row, and has lost no input. "
                "Give it more memory, or lower --max-memory-bytes or --max-decoded-bytes"
            ) from None

    def on_progress(self, offsets: Mapping[int, int]) -> None:
        """Messages have been committed, up to these offsets."""
        self._memory_errors = 0
        for place in [place for place in self._failed_once if place[1] < offsets.get(place[0], 0)]:
            self._failed_once.remove(place)
            self._refused.pop(place, None)

    def refusal(self, record: Input) -> Rejected | None:
        detail = self._refused.get((record.partition, record.offset)) if self._refused else None
        return None if detail is None else Rejected(Reason.INTERNAL, detail)

    def is_suspect(self, record: Input) -> bool:
        """Whether to save the streams straight after the record, so that a failure points at it."""
        return record.offset < self._suspect_until.get(record.partition, 0)
