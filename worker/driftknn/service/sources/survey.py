"""Watches all of a source's partitions, those of other workers too, from a thread of its own."""

import difflib
import logging
import threading
import time
from collections.abc import Iterable
from contextlib import closing
from typing import NamedTuple

from confluent_kafka import OFFSET_END, Consumer, KafkaError, KafkaException, TopicPartition

from driftknn.kafka.connection import CONSUMER, STUCK_SECONDS, Connection, error_of
from driftknn.service.sources.config import SourceSettings
from driftknn.service.sources.errors import SourceBlocked
from driftknn.service.sources.progress import Place, Progress, event_time

log = logging.getLogger("driftknn.worker")

IDLE_SECONDS = 5
"""A partition that was written to more recently keeps its own time, since its producer may be behind."""
_SECONDS_APART, _SECONDS_APART_IN_A_BACKLOG = 1.0, 0.1
_REQUEST_SECONDS = 3


class Survey(NamedTuple):
    progress: dict[Place, Progress]
    """As committed, for every partition."""
    event_time: float
    ends: dict[Place, int]
    """Asked for after `event_time` was taken. Open transactions are included. A leaderless one is absent."""
    idle: set[Place]


def open_observer(connection: Connection, group: str) -> Consumer:
    """A consumer that does not join the group, and waits for no transaction to read its offsets."""
    properties = {"group.id": group, "isolation.level": "read_uncommitted"}
    return connection.open(Consumer, {**CONSUMER, **properties})


def places_of(connection: Connection, consumer: Consumer, topics: Iterable[str]) -> list[Place]:
    """Every partition of the topics. Raises `SourceBlocked` if one of them cannot be read."""
    places, timeout = [], connection.timeout(_REQUEST_SECONDS)
    for topic in topics:
        found = consumer.list_topics(topic, timeout).topics[topic]
        code = found.error.code() if found.error else None
        if code == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            raise SourceBlocked(f"this user may not read the topic {topic}; see docs/security.md")
        if code in (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC):
            close = difflib.get_close_matches(topic, consumer.list_topics(timeout=timeout).topics, 1, 0.8)
            raise SourceBlocked(f"the topic {topic} does not exist" + "".join(f"; is it {c}?" for c in close))
        if found.error:
            raise KafkaException(found.error)
        places += [Place(topic, partition) for partition in sorted(found.partitions)]
    return places


def committed(connection: Connection, consumer: Consumer, places: list[Place]) -> dict[Place, TopicPartition]:
    """The offsets that the consumer's group has. A partition that has none is left out."""
    asked = [TopicPartition(*place) for place in places]
    offsets = consumer.committed(asked, connection.timeout(_REQUEST_SECONDS)) if places else []
    if error := next((each.error for each in offsets if each.error), None):
        raise KafkaException(error)
    return {Place(each.topic, each.partition): each for each in offsets if each.offset >= 0}


def offsets_at(connection: Connection, consumer: Consumer, places: list[Place], end: int) -> dict[Place, int]:
    """`end` is OFFSET_BEGINNING or OFFSET_END. A partition whose leader gave an error is left out."""
    asked = [TopicPartition(*place, end) for place in places]
    found = consumer.offsets_for_times(asked, connection.timeout(_REQUEST_SECONDS)) if places else []
    return {Place(p.topic, p.partition): p.offset for p in found if not p.error and p.offset >= 0}


class Surveyor:
    def __init__(self, connection: Connection, group: str, source: SourceSettings) -> None:
        self._connection, self._group, self._source = connection, group, source
        self.latest: Survey | None = None
        self.problem: SourceBlocked | None = None
        """Set while a topic is gone."""
        self._surveyed_at = time.monotonic()
        self._grown_at: dict[Place, tuple[int, float]] = {}
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name=f"survey-{group}", daemon=True)
        self._thread.start()

    @property
    def is_cut_off(self) -> bool:
        return time.monotonic() - self._surveyed_at > self._connection.timeout(STUCK_SECONDS)

    def close(self) -> None:
        self._closed.set()
        self._thread.join(self._connection.timeout(_REQUEST_SECONDS))

    def _watch(self) -> None:
        while not self._closed.is_set():
            with closing(open_observer(self._connection, self._group)) as consumer:
                self._watch_while_answered(consumer)

    def _watch_while_answered(self, consumer: Consumer) -> None:
        answered_at, pause = time.monotonic(), 0.0
        while not self._closed.wait(pause):
            try:
                consumer.poll(0)  # or its log lines would pile up
                self.latest, self.problem = self._survey(consumer), None
            except SourceBlocked as problem:
                self.problem, pause = problem, _SECONDS_APART
            except KafkaException as exception:
                log.debug("%s could not be surveyed: %s", self._group, error_of(exception).str())
                if time.monotonic() - answered_at > self._connection.timeout(STUCK_SECONDS):
                    return
                pause = _SECONDS_APART_IN_A_BACKLOG
            else:
                answered_at, behind = time.monotonic(), any(p.behind for p in self.latest.progress.values())
                self._surveyed_at = answered_at
                pause = _SECONDS_APART_IN_A_BACKLOG if behind else _SECONDS_APART

    def _survey(self, consumer: Consumer) -> Survey:
        places = places_of(self._connection, consumer, self._source.topics)
        offsets = committed(self._connection, consumer, places)
        progress = {p: Progress.decode(offsets[p].metadata if p in offsets else None) for p in places}
        reached = event_time((progress[p] for p in places if p.topic == self._source.topic), time.time())
        ends, now = offsets_at(self._connection, consumer, places, OFFSET_END), time.monotonic()
        for place, end in ends.items():
            if self._grown_at.setdefault(place, (0, now - IDLE_SECONDS))[0] != end:
                self._grown_at[place] = end, now
        idle = {place for place in ends if now - self._grown_at[place][1] >= IDLE_SECONDS}
        return Survey(progress, reached, ends, idle)
