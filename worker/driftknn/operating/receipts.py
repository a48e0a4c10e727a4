"""Waits until the workers have handled what a command sent, and finds what they refused.

A worker commits a message's offset together with its dead letter. So once the group's offset is past a
message, the dead-letter topic has the whole answer.
"""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, murmur2
from confluent_kafka.admin import AdminClient

from driftknn.core.errors import DeliveryError
from driftknn.kafka.connection import CONSUMER, error_in, error_of
from driftknn.kafka.letters import DeadLetter
from driftknn.kafka.scanning import Scanner

_MOST_RUNS = 100_000
"""Past this, as in a replay that loops for days, the older half count as one run, with others' messages."""


class NotHandled(DeliveryError):
    """Kafka has the messages, and no worker has got to them in time."""


class Receipts(AbstractContextManager["Receipts"]):
    def __init__(self, scanner: Scanner, streams: Collection[str] | None) -> None:
        """Make this before sending. `streams` are those that the messages are for, if that is known."""
        self._scanner, self._connection = scanner, scanner.connection
        topic = self._connection.topics.dead_letter
        # If the topic is not there yet, a worker will make it, and it is read from its start.
        count = len(scanner.partitions(topic)) if scanner.has(topic) else 0
        self._streams = streams
        self._starts = scanner.ends(topic, self._letter_partitions(count))
        self._runs = defaultdict[int, list[int]](list)
        """By partition, the first offset and the end of each run of our messages, in turn."""
        # A committed read would wait for each open transaction, and a busy worker nearly always has one.
        properties = {**CONSUMER, "group.id": self._connection.prefix, "isolation.level": "read_uncommitted"}
        self._open_group = partial(self._connection.open, Consumer, properties)
        self._group: Consumer | None = None

    def __exit__(self, *_: object) -> None:
        if self._group is not None:
            self._group.close()

    def add(self, message: Message) -> None:
        """Call this for each message that Kafka has confirmed."""
        runs, offset = self._runs[message.partition() or 0], message.offset() or 0
        if runs and runs[-1] == offset:
            runs[-1] += 1
        else:
            runs += (offset, offset + 1)
            if len(runs) > 2 * _MOST_RUNS:
                del runs[1 : _MOST_RUNS - 1]

    def check_access(self) -> None:
        """Raise `InputError` unless this user may read the dead letters."""
        scanner, topic = self._scanner, self._connection.topics.dead_letter
        if not scanner.has(topic):
            scanner.refresh()
        if not scanner.is_embedded:  # which makes the topic when a worker first asks for it
            scanner.partitions(topic)
        scanner.check_readable(topic)

    def check_group_access(self) -> None:
        """Raise `InputError` unless this user may see how far the workers have read."""
        self._committed([0])

    def may_have_workers(self) -> bool:
        """False if it is known that the group has no members. The embedded broker cannot tell."""
        scanner, group = self._scanner, self._connection.prefix
        if scanner.is_embedded:
            scanner.refresh()
            return scanner.has(self._connection.topics.dead_letter)
        with self._connection.open(AdminClient) as admin:
            request = admin.describe_consumer_groups([group], request_timeout=scanner.timeout)[group]
            if error := error_in(request):
                return error.code() != KafkaError.GROUP_ID_NOT_FOUND
            return bool(request.result().members)

    def wait(self, homes: Collection[int] = (), stopped: Callable[[], bool] = lambda: False) -> None:
        """Raises `NotHandled` once the workers have made no progress for the scanner's timeout.

        `homes` has the partitions that the streams live on, if a worker may have to forward the messages.
        """
        self._wait_for({partition: runs[-1] for partition, runs in self._runs.items()}, stopped)
        if others := set(homes) - self._runs.keys():
            self._wait_for(self._scanner.ends(self._connection.topics.input, others), stopped)

    def dead_letters(self) -> Iterator[DeadLetter]:
        """Those that our messages caused. Call `wait` first."""
        scanner, topics = self._scanner, self._connection.topics
        if not scanner.has(topics.dead_letter):
            scanner.refresh()
        count = len(scanner.partitions(topics.dead_letter)) if scanner.has(topics.dead_letter) else 0
        ends = scanner.ends(topics.dead_letter, self._letter_partitions(count))
        for letter in map(DeadLetter.from_message, scanner.scan(topics.dead_letter, self._starts, ends)):
            topic, partition, offset = letter.origin_place
            is_ours = topic == topics.input and bisect_right(self._runs.get(partition, ()), offset) % 2
            if is_ours and (self._streams is None or letter.stream in self._streams):
                yield letter

    def _letter_partitions(self, count: int) -> set[int]:
        if self._streams is None or not count:
            return set(range(count))
        return {murmur2(name.encode(), count) for name in self._streams}

    def _wait_for(self, ends: Mapping[int, int], stopped: Callable[[], bool]) -> None:
        timeout, before = self._scanner.timeout, None
        progressed_at = began = time.monotonic()
        while True:
            reached = self._committed(ends)
            behind = {each: reached[each] for each, end in ends.items() if reached[each] < end}
            if not behind:
                return
            if behind != before:
                before, progressed_at = behind, time.monotonic()
            partition = min(behind)
            place = f"partition {partition} of {self._connection.topics.input}"
            if stopped():
                raise NotHandled("stopped while waiting for a worker")
            if time.monotonic() - progressed_at > timeout:
                raise NotHandled(f"no worker has read from {place} for {timeout:g} s")
            if time.monotonic() - began > 3:
                unread = ends[partition] - behind[partition]
                self._connection.warn_throttled("waiting for a worker", f"{place} has a lag of {unread:,}")
            time.sleep(0.02)

    def _committed(self, partitions: Collection[int]) -> dict[int, int]:
        if self._group is None:
            self._group = self._open_group()
        deadline, patience = time.monotonic() + self._scanner.timeout, 0.5
        while True:
            try:
                offsets = self._connection.committed(self._group, partitions, patience)
                return {each.partition: max(each.offset, 0) for each in offsets}
            except KafkaException as exception:
                # A refusal to name the group's coordinator comes by a poll, while the request times out.
                group, notice = self._connection.prefix, self._group.poll(0)
                error = (notice.error() if notice is not None else None) or error_of(exception)
                self._connection.check_authorized(error, f"describe the group {group}")
                if time.monotonic() > deadline:
                    raise NotHandled(
                        f"the offsets of the group {group} cannot be read: {error.str()}"
                    ) from None
                time.sleep(0.1)
                patience = min(2 * patience, self._scanner.timeout)  # the broker may be distant
