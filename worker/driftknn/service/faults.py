"""Handles failures of our own code, so that a poison message cannot crash each worker in turn.

After a failure, the worker goes back to its last commit and tries again. `FaultTracker` decides when a
message is the cause, and so becomes a dead letter on the next try.
"""

from collections.abc import Mapping

from driftknn.core.errors import InputError, Reason, Rejected
from driftknn.service.records import InputRecord

_MAX_MEMORY_ERRORS = 3


class MessageFailed(Exception):
    """Our own code failed on the record, and may have left a stream half changed."""

    def __init__(self, record: InputRecord) -> None:
        self.place = record.partition, record.offset


class FaultTracker:
    def __init__(self) -> None:
        self._failed_once: set[tuple[int, int]] = set()
        self._refused: dict[tuple[int, int], str] = {}
        self._suspect_until: dict[int, int] = {}
        self._memory_errors = 0

    def on_message_failed(self, fault: MessageFailed) -> None:
        """A message is refused only if it fails twice, since a single failure may have another cause."""
        if fault.place in self._failed_once:
            self._refused[fault.place] = f"driftknn failed on this message: {fault.__cause__!r}"
        self._failed_once.add(fault.place)

    def on_save_failed(self, offsets: Mapping[int, int]) -> None:
        """Some message before these offsets left a stream that cannot be saved."""
        self._suspect_until.update(offsets)

    def on_memory_error(self) -> None:
        """The message is not to blame, so it stays on the topic for a worker that has the memory."""
        self._memory_errors += 1
        if self._memory_errors >= _MAX_MEMORY_ERRORS:
            raise InputError(
                f"the worker ran out of memory {self._memory_errors} times in a row, and has lost no input. "
                "Give it more memory, or lower --max-memory-bytes or --max-decoded-bytes"
            ) from None

    def on_commit(self, offsets: Mapping[int, int]) -> None:
        """Forget the failures of the messages before these offsets, which have been committed."""
        self._memory_errors = 0
        for place in [place for place in self._failed_once if place[1] < offsets.get(place[0], 0)]:
            self._failed_once.remove(place)
            self._refused.pop(place, None)

    def refusal(self, record: InputRecord) -> Rejected | None:
        detail = self._refused.get((record.partition, record.offset)) if self._refused else None
        return None if detail is None else Rejected(Reason.INTERNAL, detail)

    def is_suspect(self, record: InputRecord) -> bool:
        """Whether to encode the state right after this record, to find out if it causes the failure."""
        return record.offset < self._suspect_until.get(record.partition, 0)

    def is_searching(self, record: InputRecord) -> bool:
        """Whether a message to blame is being looked for here, so that each must be handled on its own."""
        return self.is_suspect(record) or any(place[0] == record.partition for place in self._failed_once)
