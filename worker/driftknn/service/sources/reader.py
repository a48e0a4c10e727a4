"""A source's consumer, as a member of the source's group: it fetches and decodes its share of partitions."""

import logging
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from itertools import filterfalse, groupby
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)

from driftknn.core.settings import MIB
from driftknn.kafka.connection import CONSUMER, STUCK_SECONDS, Connection
from driftknn.kafka.timeouts import Call
from driftknn.kafka.unreadable import UnreadableBatches, is_unreadable
from driftknn.service.consumer_loop import GROUP_PROPERTIES
from driftknn.service.sources.config import SourceSettings
from driftknn.service.sources.errors import SourceBlocked
from driftknn.service.sources.extraction import Extractor
from driftknn.service.sources.merge import Merge, Partition
from driftknn.service.sources.progress import Place, Progress
from driftknn.service.sources.survey import Survey, committed, offsets_at

log = logging.getLogger("driftknn.worker")

_FETCHING = {
    "enable.partition.eof": True,
    "fetch.max.bytes": MIB,
    "max.partition.fetch.bytes": MIB // 4,
    "queued.max.messages.kbytes": 8 * 1024,
}
_MAX_IN_A_POLL = 2000
_MAX_HELD_CELLS = 4_000_000
"""Decoded cells, over all partitions. A partition that holds more than its share is paused."""
_BACKLOG_FROM = 100
"""A partition with fewer unfetched offsets holds no other back. Some may be markers, and not records."""
_CLOSE_SECONDS = 3


class Rejoin(Exception):
    """The consumer is of no more use, and must be replaced."""


class SourceReader:
    _GROUP_PROPERTIES: Mapping[str, object] = GROUP_PROPERTIES

    def __init__(
        self,
        connection: Connection,
        group: str,
        source: SourceSettings,
        extractors: Mapping[str, Extractor],
        skip_expired: bool,
    ) -> None:
        self._connection, self._group, self._source = connection, group, source
        self._extractors, self._skip_expired = extractors, skip_expired
        self._unreadable = UnreadableBatches(connection, group, "start them again")
        self.merge: Merge | None = None
        """None until the assigned partitions have been positioned."""
        self.group_metadata: Any = None
        self.undecoded: list[Message] = []
        """The records that were being decoded when the registry failed."""
        self._assigned: list[Place] | None = None
        self._paused: set[Place] = set()
        self._fetched_at: dict[Place, float] = {}
        self._heard_at: dict[Place, float] = {}
        """When the consumer last knew as much of a partition as the survey did."""
        self._closed, self._partition_count = False, 0
        self._steady_at = self._positioned_at = time.monotonic()
        properties = {**CONSUMER, **_FETCHING, **self._GROUP_PROPERTIES, "group.id": group}
        self.consumer = connection.open(Consumer, properties)
        self.consumer.subscribe(list(source.topics), self._on_assign, self._on_revoke, self._on_revoke)

    def close(self) -> None:
        self._closed = True
        with suppress(KafkaException):
            Call(self.consumer.close).wait(self._connection.timeout(_CLOSE_SECONDS))

    def rewind(self) -> None:
        """Drop what was fetched. The next poll goes back to the committed offsets."""
        self._set_paused(set())  # librdkafka would keep them paused in the next assignment
        self.merge = None

    def poll(self, survey: Survey | None, seconds: float) -> bool:
        """Wait up to `seconds` for records, and decode them into `merge`. Returns whether more may wait."""
        if self.merge is None and self._assigned is not None and survey is not None:
            self._position(self._assigned, survey)
        merge = self.merge
        first = self.consumer.poll(seconds)
        if first is None or self.merge is not merge:
            return False
        messages = [first, *self.consumer.consume(_MAX_IN_A_POLL, 0)]
        if self.merge is merge:  # polling may run a rebalance callback
            self._take_in(messages)
        return len(messages) > _MAX_IN_A_POLL

    def check(self, survey: Survey | None) -> None:
        """Call this about once a second. Raises `Rejoin` if the consumer seems to be cut off."""
        now, stuck_seconds = time.monotonic(), self._connection.timeout(STUCK_SECONDS)
        if self.merge is None or survey is None:
            if now - self._steady_at > 6 * stuck_seconds:
                raise Rejoin("it could not join its group")
            return
        self._steady_at, partitions = now, self.merge.partitions
        if self._partition_count and len(survey.progress) > self._partition_count:
            for topic in self._source.topics:  # or added partitions would be assigned only much later
                self.consumer.list_topics(topic, stuck_seconds)
        self._partition_count = len(survey.progress)
        # The position passes the markers of transactions, which are not delivered.
        for at in self.consumer.position([TopicPartition(*place) for place in partitions]):
            place = Place(at.topic, at.partition)
            partition, fetched_to = partitions[place], partitions[place].fetched_to
            if self._fetched_at[place] > self._positioned_at:
                partition.fetched_to = max(fetched_to, at.offset)
            silence = now - self._fetched_at[place]
            if silence > stuck_seconds and not partition.size:
                partition.more_to_fetch = False  # it still holds the clock back, but no longer the events
            high = self.consumer.get_watermark_offsets(at, cached=True)[1]
            if place in self._paused or survey.ends.get(place, 0) <= max(high, fetched_to):
                self._heard_at[place] = now
            elif now - max(self._heard_at[place], self._fetched_at[place]) > stuck_seconds:
                raise Rejoin(f"it fetches nothing from {place.topic}/{place.partition}")

    def limit_memory(self) -> None:
        """Pause the partitions that hold their share of records, and resume those that are down to half."""
        assert self.merge is not None
        partitions = self.merge.partitions
        share = _MAX_HELD_CELLS / self._source.cells / max(len(partitions), 1)
        full = {at for at, p in partitions.items() if p.size > (share / 2 if at in self._paused else share)}
        resumed = self._paused - full
        self._set_paused(full)
        for place in resumed:  # after a resume alone, librdkafka may sleep on for a second. A seek wakes it.
            self.consumer.seek(TopicPartition(*place, partitions[place].fetched_to))

    def _set_paused(self, places: set[Place]) -> None:
        if paused := places - self._paused:
            self.consumer.pause([TopicPartition(*place) for place in paused])
        if resumed := self._paused - places:
            self.consumer.resume([TopicPartition(*place) for place in resumed])
            self._fetched_at |= dict.fromkeys(resumed, time.monotonic())
        self._paused = places

    def _take_in(self, messages: list[Message]) -> None:
        by_place, ends = defaultdict[Any, list[Message]](list), {}
        for topic, of_topic in groupby(messages, Message.topic):
            for number, of_partition in groupby(of_topic, Message.partition):
                run = list(of_partition)
                notices = list(filter(Message.error, run))
                by_place[topic, number] += filterfalse(Message.error, run) if notices else run
                for notice in notices:
                    if is_unreadable(notice):
                        self._unreadable.report(notice)
                    elif (error := notice.error()) and error.code() != KafkaError._PARTITION_EOF:
                        self._on_error(error)
                    else:
                        ends[topic, number] = notice.offset() or 0
        for place, partition in self.merge.partitions.items() if self.merge else ():
            fetched = by_place.get(place, [])
            if fetched and (fetched[0].offset() or 0) < partition.fetched_to:  # fetched again after a pause
                fetched = [each for each in fetched if (each.offset() or 0) >= partition.fetched_to]
            if fetched:
                self.undecoded, now = fetched, time.time()
                partition.add(
                    self._extractors[place.topic].extract(fetched, now),
                    now,
                    fetched[-1].timestamp()[1] / 1000,
                )
                self.undecoded = []
                high = self.consumer.get_watermark_offsets(TopicPartition(*place), cached=True)[1]
                partition.more_to_fetch = high - partition.fetched_to > _BACKLOG_FROM
                self._fetched_at[place] = time.monotonic()
            if ends.get(place, -1) >= partition.fetched_to:
                partition.fetched_to, partition.more_to_fetch = ends[place], False

    def _on_error(self, error: KafkaError) -> None:
        self._connection.check_authorized(error, f"read the topics of the group {self._group}, and join it")
        if error.fatal() or error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise Rejoin(error.str())  # the next consumer finds out why the offset is out of range
        self._connection.warn_throttled(f"reading for {self._group}", error.str())

    def _position(self, places: list[Place], survey: Survey) -> None:
        """Asking for the offsets waits for the transaction of their previous owner to end."""
        connection, consumer = self._connection, self.consumer
        try:
            offsets = committed(connection, consumer, places)
            firsts = offsets_at(connection, consumer, places, OFFSET_BEGINNING)
            ends = offsets_at(connection, consumer, places, OFFSET_END)
        except KafkaException as exception:
            connection.check_authorized(exception.args[0], f"read the offsets of the group {self._group}")
            return
        if not all(place in firsts and place in ends and place in survey.progress for place in places):
            return
        partitions = {
            place: self._resume(place, offsets[place], firsts[place], survey)
            if place in offsets
            else self._first_start(place, firsts[place], ends[place], survey)
            for place in places
        }
        for each in partitions.values():
            each.progress.checksum = self._source.checksum
        self._assign([TopicPartition(*place, each.offset) for place, each in partitions.items()])
        self.merge, self._positioned_at = Merge(self._source, partitions), time.monotonic()
        self._fetched_at = dict.fromkeys(places, self._positioned_at)
        self._heard_at = self._fetched_at.copy()

    def _first_start(self, place: Place, first: int, end: int, survey: Survey) -> Partition:
        """A partition that was added after the source's first start is read from its beginning."""
        counts = [each.first_partitions for at, each in survey.progress.items() if at.topic == place.topic]
        count = min(filter(None, counts), default=len(counts))
        from_end = self._source.start == "latest" and place.partition < count
        return Partition(end if from_end else first, Progress(first_partitions=count))

    def _resume(self, place: Place, saved: TopicPartition, first: int, survey: Survey) -> Partition:
        where = f"{place.topic}/{place.partition}"
        if saved.offset < first:
            loss = f"the offsets {saved.offset:,} to {first - 1:,} of {where} were deleted unread"
            if not self._skip_expired:
                raise SourceBlocked(f"{loss}; start the workers with --on-expired-input skip to go on")
            log.warning("%s: %s, and are skipped", self._group, loss)
        elif saved.offset > survey.ends.get(place, saved.offset):
            end = offsets_at(self._connection, self.consumer, [place], OFFSET_END).get(place, saved.offset)
            if saved.offset > end:
                raise SourceBlocked(
                    f"{where} ends at {end:,}, before the offset {saved.offset:,} of {self._group}; "
                    "set that group's offsets with kafka-consumer-groups.sh --reset-offsets"
                )
        return Partition(max(saved.offset, first), Progress.decode(saved.metadata))

    def _assign(self, places: list[TopicPartition]) -> None:
        self.consumer.assign(places)

    def _on_assign(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        if not self._closed:
            self.group_metadata = consumer.consumer_group_metadata()
            self.rewind()
            self._assign([])
            # Kafka cannot fence a member that has no id, so such a member reads nothing until it is replaced.
            assigned = sorted({Place(each.topic, each.partition) for each in places})
            self._assigned = assigned if consumer.memberid() else None

    def _on_revoke(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        if not self._closed:
            self.rewind()
            self._assigned = None
