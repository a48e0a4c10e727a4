"""The memory that all of a worker's streams share: --max-memory-bytes."""

from driftknn.core.errors import Reason, Rejected

WINDOWS_SHARE = 0.75
"""The share of the budget that full windows may claim. The rest is reserved for waiting rows."""


class MemoryBudget:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.claimed = self.waiting = 0
        """The bytes that streams have claimed for full windows, and the bytes that their waiting rows use."""

    def add(self, claimed: int, waiting: int) -> None:
        self.claimed += claimed
        self.waiting += waiting

    def check_claim(self, size: int) -> None:
        if self.claimed + size > self._limit * WINDOWS_SHARE:
            raise Rejected(
                Reason.MEMORY,
                f"the stream needs {size:,} more bytes, and this worker's streams have claimed "
                f"{self.claimed:,} of {int(self._limit * WINDOWS_SHARE):,}; choose a smaller window, raise "
                "--max-memory-bytes, or make room by adding workers or resetting other streams",
            )

    def too_many_waiting(self) -> bool:
        """Waiting rows keep their reserve even if restored streams have claimed more than their share."""
        return self.waiting > self._limit * (1 - WINDOWS_SHARE) and self.waiting + self.claimed > self._limit
