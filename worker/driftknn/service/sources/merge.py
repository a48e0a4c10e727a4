"""Merges a worker's partitions of a source in order of time, and says how far the stream's clock may go.

So a backlog reaches the model as live traffic did, with each label among the events of its own time. Only a
partition with a backlog holds the others back, so live events never wait. There are no Kafka calls here.
"""

import math
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from driftknn.core.types import Floats
from driftknn.service.sources.config import SourceSettings
from driftknn.service.sources.extraction import Records
from driftknn.service.sources.progress import FAR_SECONDS, Place, Progress, partition_times
from driftknn.service.sources.survey import Survey

MAX_RECORDS_AHEAD = 50_000
"""How many records, over all partitions, may pass the time of another worker's backlog. This is fewer than
the labels that a stream holds for rows that have not come."""


class Partition:
    """One partition's records that are decoded and not yet written to the input topic."""

    def __init__(self, offset: int, progress: Progress) -> None:
        self.progress = progress
        self.fetched_to = offset
        self.more_to_fetch = True
        self._parts: deque[Records] = deque()
        self._order: Floats = np.empty(0)
        """The `order` of all parts. Their other columns cost far more to join, which waits for a release."""
        self._latest, self._last = progress.latest, progress.last
        self._ahead: Floats = np.empty(0)
        """The order of the records that were released ahead of another partition's backlog."""

    @property
    def size(self) -> int:
        return len(self._order)

    @property
    def offset(self) -> int:
        """The first record that has not been released."""
        return int(self._parts[0].offsets[0]) if self.size else self.fetched_to

    @property
    def behind(self) -> bool:
        return self.more_to_fetch or self.size > 0

    @property
    def next_time(self) -> float:
        return self.time_after(0)

    def add(self, records: Records, now: float, sent: float) -> None:
        """`sent` is the Kafka timestamp of the last record."""
        order = partition_times(records.times, self._latest, self._last, now)
        self._parts.append(records._replace(order=order))
        self._latest, self._last = float(order[-1]), _last_time(records, self._last)
        self.progress.imported = sent - self._latest > FAR_SECONDS
        self.fetched_to, self._order = int(records.offsets[-1]) + 1, np.concatenate([self._order, order])

    def time_after(self, count: int) -> float:
        """The partition's time once it has released this many records."""
        return float(self._order[count]) if count < self.size else self._latest

    def count_until(self, time: float) -> int:
        return int(self._order.searchsorted(time, "right"))

    def allowance(self, slowest: float, most_ahead: int, leads: bool) -> int:
        """How many records it may release, if no more than `most_ahead` may be later than `slowest`."""
        self._ahead = self._ahead[self._ahead.searchsorted(slowest, "right") :]
        due = self.count_until(slowest)
        count = min(due + max(most_ahead - len(self._ahead), 0), self.size)
        if count > due and slowest > 0 and not leads:
            # It stops at a long pause, or the other worker's rows would take the time that comes after it.
            before = self._ahead[-1] if len(self._ahead) else slowest
            steps = np.diff(self._order[due:count], prepend=before)
            count = due + int(np.argmax(np.append(steps > FAR_SECONDS, True)))
        return count

    def release(self, count: int, slowest: float, now: float) -> list[Records]:
        order, self._order = self._order[:count], self._order[count:]
        released, last = [], 0.0
        while count:
            part = self._parts.popleft()
            if part.size > count:
                self._parts.appendleft(part.select(slice(count, None)))
                part = part.select(slice(count))
            released.append(part)
            count, last = count - part.size, _last_time(part, last)
        if (latest := float(order[-1])) > slowest:
            self._ahead = np.concatenate([self._ahead, order])
        if last > 0:
            self.progress.latest, self.progress.last, self.progress.read_at = latest, last, now
        return released


class Released(NamedTuple):
    records: Records | None
    """In order of time."""
    watermark: float
    """With these records, everything from before this time has been written, on every worker's partitions."""


class Merge:
    def __init__(self, source: SourceSettings, partitions: Mapping[Place, Partition]) -> None:
        self._event_topic, self.partitions = source.topic, partitions
        self._labels_have_time = bool(source.labels and source.labels.time)

    def release(self, survey: Survey, most: int, now: float) -> Released:
        """Take up to about `most` records that are next in time, and update each partition's progress."""
        others = [progress for place, progress in survey.progress.items() if place not in self.partitions]
        slowest_other = min((each.watermark for each in others if each.behind), default=math.inf)
        leaders = self._leaders({**survey.progress, **{at: p.progress for at, p in self.partitions.items()}})
        parts = self._take(
            leaders, slowest_other, MAX_RECORDS_AHEAD // max(len(survey.progress), 1) + 1, most, now
        )
        self._advance(survey)
        records = Records.join(parts) if parts else None
        if records is not None and len(parts) > 1:
            records = records.select(records.order.argsort(kind="stable"))
        own = [partition.progress for partition in self.partitions.values()]
        return Released(records, min((progress.watermark for progress in own + others), default=0.0))

    def _leaders(self, progress: Mapping[Place, Progress]) -> list[Place]:
        """The label partitions to read ahead of the events, for the stream to hold.

        The Kafka timestamp of a label cannot be set against the time of an event that was imported.
        """
        if self._labels_have_time or not any(
            p.imported for at, p in progress.items() if at.topic == self._event_topic
        ):
            return []
        return [place for place in self.partitions if place.topic != self._event_topic]

    def _take(
        self, leaders: list[Place], slowest_other: float, most_ahead: int, most: int, now: float
    ) -> list[Records]:
        partitions = self.partitions
        slowest = dict.fromkeys(partitions, slowest_other)
        if leaders:
            backlogs = [p.next_time for at, p in partitions.items() if at not in leaders and p.behind]
            slowest |= dict.fromkeys(leaders, min([slowest_other, *backlogs]))
        counts, horizon = {}, math.inf
        for place, partition in partitions.items():
            count = min(
                partition.allowance(slowest[place], most_ahead, place in leaders), most // len(partitions) + 1
            )
            counts[place] = count
            if count < partition.size or partition.more_to_fetch:
                horizon = min(horizon, partition.time_after(count))
        parts = []
        for place, partition in partitions.items():
            leads = place in leaders
            if count := counts[place] if leads else min(counts[place], partition.count_until(horizon)):
                for records in partition.release(count, slowest[place], now):
                    parts.append(records._replace(order=np.zeros(records.size)) if leads else records)
        return parts

    def _advance(self, survey: Survey) -> None:
        """An idle partition, read to its end, has nothing older than the events that came before that end."""
        event_time = survey.event_time
        for place, partition in self.partitions.items():
            if place.topic == self._event_topic and partition.offset <= survey.ends.get(place, -1):
                event_time = max(event_time, partition.progress.latest)
        for place, partition in self.partitions.items():
            idle = place in survey.idle and partition.offset >= survey.ends[place] and not partition.size
            progress = partition.progress
            progress.watermark = max(progress.watermark, partition.next_time, event_time if idle else 0.0)
            progress.behind = partition.behind


def _last_time(records: Records, default: float) -> float:
    known = records.times[records.times > -np.inf]
    return float(known[-1]) if len(known) else default
