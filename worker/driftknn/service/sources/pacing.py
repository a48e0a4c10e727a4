"""Decides when a source that has no records to write still commits: for its progress, or for a watermark."""

import time
from collections.abc import Mapping

from driftknn.service.sources.merge import Partition
from driftknn.service.sources.progress import Place
from driftknn.service.sources.survey import Survey

_LIVE_SECONDS = 1.0
"""How often live traffic moves the stream's clock."""
_LONGEST_IDLE_SECONDS = 30.0
"""A source whose topics are idle moves it after each tenth of their idle time, and at least this often."""


class Pacing:
    """For one assignment of partitions."""

    def __init__(self, partitions: Mapping[Place, Partition]) -> None:
        self._partitions = partitions
        self._committed: list[tuple[int, bool, float]] = []
        self._committed_at = self._watermark_at = -_LONGEST_IDLE_SECONDS
        self._watermark = 0.0

    def due(self, survey: Survey, watermark: float) -> tuple[bool, bool]:
        """Whether the partitions' progress is to be committed now, and whether the watermark is."""
        own = [partition.progress for partition in self._partitions.values()]
        everyone = [*own, *(p for place, p in survey.progress.items() if place not in self._partitions)]
        # In a backlog other workers may be waiting for this one's progress, so it is committed at once.
        if any(each.behind for each in everyone) or any(behind for _, behind, _ in self._committed):
            interval = 0.0
        else:
            idle_seconds = time.time() - max(each.read_at for each in everyone)
            interval = min(max(idle_seconds / 10, _LIVE_SECONDS), _LONGEST_IDLE_SECONDS)
        now = time.monotonic()
        return (
            self._state() != self._committed and now - self._committed_at >= interval,
            watermark > self._watermark and now - self._watermark_at >= interval,
        )

    def committed(self, watermark: float | None) -> None:
        self._committed, self._committed_at = self._state(), time.monotonic()
        if watermark is not None:
            self._watermark, self._watermark_at = watermark, self._committed_at

    def _state(self) -> list[tuple[int, bool, float]]:
        return [(each.offset, each.behind, each.progress.watermark) for each in self._partitions.values()]
