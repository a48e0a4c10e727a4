"""The parts of a snapshot that a stream has had so far. They are saved with it, and change nothing else."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from driftknn.core.errors import Reason, Rejected
from driftknn.core.events import SnapshotPart
from driftknn.core.types import State

PATIENCE_SECONDS = 3600.0
"""The parts are dropped if the next one does not come within this time."""


@dataclass(eq=False, slots=True)
class Upload:
    id: str = ""
    """Empty while no file is on its way."""
    size: int = 0
    """The bytes of the whole file."""
    parts: list[bytes] = field(default_factory=list)
    received: int = 0
    latest_at: float = 0.0
    """When the latest part was sent."""

    @property
    def is_whole(self) -> bool:
        return self.received == self.size > 0

    def is_abandoned(self, now: float) -> bool:
        return now - self.latest_at >= PATIENCE_SECONDS

    def after(self, part: SnapshotPart, sent: float, check_growth: Callable[[int], None] | None) -> "Upload":
        """The upload with this part. A first part starts another, and takes the place of this one.

        Of a file that has lost its place, only the last part is refused, so that it makes one dead letter.
        """
        upload = self
        if part.offset == 0 and part.upload != self.id:
            if check_growth and part.size > self.size:
                check_growth(part.size - self.size)
            upload = Upload(part.upload, part.size)
        if (part.upload, part.size, part.offset) == (upload.id, upload.size, upload.received):
            upload._add(part.data, sent)
        elif part.offset + len(part.data) == part.size:
            raise Rejected(
                Reason.INVALID,
                "the stream lacks earlier parts of this snapshot: one was refused, an hour passed between "
                "two, or a reset or another restore came meanwhile. Restore it again",
            )
        return upload

    def _add(self, data: bytes, sent: float) -> None:
        self.parts.append(data)
        self.received, self.latest_at = self.received + len(data), sent

    def save_part(self, number: int) -> State:
        data = np.frombuffer(self.parts[number], np.uint8)
        return {"id": self.id, "size": self.size, "latest_at": self.latest_at, "data": data}

    @classmethod
    def restore(cls, parts: Iterable[tuple[int, State]]) -> "Upload":
        upload = cls()
        for _, part in parts:
            upload.id, upload.size = part["id"], part["size"]
            upload._add(part["data"].tobytes(), part["latest_at"])
        return upload
