"""The memory that all of a worker's streams share: --max-memory-bytes."""

from driftknn.core.errors import Reason, Rejected

WINDOWS_SHARE = 0.75
"""The share of the budget that full windows may claim. The rest is reserved for waiting rows."""


class MemoryBudget:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.used = self.flexible = 0
        """The bytes that streams use or are promised, and the part of them that streams can give back."""

    @property
    def free(self) -> int:
        return self._limit - self.used

    def add(self, used: int, flexible: int) -> None:
        self.used += used
        self.flexible += flexible

    def check_claim(self, size: int) -> None:
        if (claimed := self.used - self.flexible) + size > self._limit * WINDOWS_SHARE:
            raise Rejected(
                Reason.MEMORY,
                f"the stream needs {size:,} more bytes, and this worker's streams have claimed "
                f"{claimed:,} of {int(self._limit * WINDOWS_SHARE):,}; choose a smaller window, raise "
                "--max-memory-bytes, or make room by adding workers or resetting other streams",
            )

    def is_exceeded(self) -> bool:
        """Waiting rows keep their reserve even if restored streams have claimed more than their share."""
        return self.used > self._limit and self.flexible > self._limit * (1 - WINDOWS_SHARE)
