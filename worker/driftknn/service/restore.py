"""Bring back the streams of newly assigned partitions, and find where their input resumes."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress

from confluent_kafka import Consumer, KafkaException, TopicPartition

from driftknn.core.errors import InputError
from driftknn.kafka.connection import Connection, error_of
from driftknn.kafka.timeouts import Steps, sleep
from driftknn.service.placement import SURVEY_KEYS, settle
from driftknn.service.resuming import Position, input_was_replaced, resume_offset
from driftknn.service.settings import WorkerSettings, differences
from driftknn.service.state_reader import EARLIEST, LATEST, StateReader
from driftknn.service.stream_store import Host
from driftknn.service.topic_keeper import TopicKeeper
from driftknn.service.topic_layout import Layout
from driftknn.wire.state.packing import DamagedState, UnreadableState
from driftknn.wire.state.partition import PartitionState, Placement

log = logging.getLogger("driftknn.worker")

_CONFIRMATIONS = 3


def _report_lost(streams: Collection[tuple[int, str]], cause: str) -> None:
    if streams:
        names = sorted(name for _, name in streams)
        log.error(
            "the state topic was deleted, and the models of %d streams are lost, since %s before they were "
            "saved again: %s",
            *(len(names), cause, ", ".join(map(repr, names[:20])) + ", ..." * (len(names) > 20)),
        )


class Restorer:
    def __init__(self, connection: Connection, keeper: TopicKeeper, settings: WorkerSettings) -> None:
        self._connection, self._keeper, self._settings = connection, keeper, settings
        self._previous: Host | None = None

    def remember(self, host: Host) -> None:
        """Keep a dropped host until the state topic is known to be still the one that has its streams."""
        if host.offsets and host.layout.durable:
            self._previous = host

    def close(self) -> None:
        if (host := self._previous) and self._keeper.state_is_gone(host.saved_in):
            _report_lost(host.streams.keys(), "this worker stopped")

    def restore(self, consumer: Consumer, partitions: list[int]) -> Steps[Host]:
        """Waits out Kafka's faults. Raises `InputError` for what only an operator can mend.

        After the state topic was replaced, the host has only the partitions whose streams were in memory.
        """
        faults: list[str] = []
        while True:
            layout = yield from self._keeper.make_fit()
            if self._previous and self._previous.saved_in == layout.state.id:
                self._previous = None
            try:
                if host := (yield from self._attempt(consumer, layout, partitions)):
                    return host
                pause = 0.0
            except KafkaException as exception:
                self._connection.check_allowed(error_of(exception), "read its topics and its group's offsets")
                self._connection.complain("waiting to restore", error_of(exception).str())
                pause = 0.2
            except InputError as fault:
                # A worker that has lost its partitions and does not know it yet sees their new owner's
                # commits as a disagreement. A true one stays the same.
                faults.append(str(fault))
                if faults.count(str(fault)) >= _CONFIRMATIONS:
                    raise
                pause = 0.75
            yield from sleep(pause)

    def _attempt(self, consumer: Consumer, layout: Layout, partitions: list[int]) -> Steps[Host | None]:
        """None if a topic turns out to need more partitions."""
        topic = layout.topics.input
        if not partitions or not layout.durable:
            host = Host(self._settings, layout, Placement(layout.input.partitions))
            for partition, offset in self._committed(consumer, partitions).items():
                first, _ = consumer.get_watermark_offsets(TopicPartition(topic, partition), timeout=5)
                host.start_at(partition, max(offset or 0, first))
            return host
        with closing(StateReader(self._connection)) as reader:
            # First, since it waits until a predecessor's transaction has been committed or aborted.
            committed = self._committed(consumer, partitions)
            states = yield from reader.read([each for each in partitions if each < layout.state.partitions])
            placement = yield from self._placement(consumer, reader, layout, states)
            self._keeper.partitions_needed = placement.partitions
            if min(layout.input.partitions, layout.state.partitions) < placement.partitions:
                return None
            shared = {placement.state_partition(each) for each in partitions} - states.keys()
            states |= yield from reader.read(shared, (b"checkpoint",))
            firsts = yield from reader.offsets(topic, partitions, EARLIEST)
            ends = yield from reader.offsets(topic, partitions, LATEST)
        rescued = self._rescue(layout, committed, states)
        host = rescued or Host(self._settings, layout, placement)
        if self._previous:
            host.pending.tally.replaced.add(layout.topics.state)
        if rescued is None:
            for partition in partitions:
                position = Position(partition, committed[partition], firsts[partition], ends[partition])
                self._load(host, states[placement.state_partition(partition)], position)
                yield
        changed_options = defaultdict[str, list[int]](list)
        for partition in sorted(host.offsets):
            if partition < placement.partitions:
                changed_options[self._sign(host, states[partition])].append(partition)
        self._previous = None
        self._report(host, changed_options)
        return host

    def _committed(self, consumer: Consumer, partitions: list[int]) -> dict[int, int | None]:
        places = [TopicPartition(self._connection.topics.input, partition) for partition in partitions]
        offsets: dict[int, int | None] = {}
        for each in consumer.committed(places, timeout=self._connection.allow(1)) if places else ():
            if each.error:
                raise KafkaException(each.error)
            offsets[each.partition] = each.offset if each.offset >= 0 else None
        return offsets

    def _placement(
        self, consumer: Consumer, reader: StateReader, layout: Layout, own: Mapping[int, PartitionState]
    ) -> Steps[Placement]:
        """Each partition keeps a copy, so the whole topic is surveyed only for one that has none yet."""
        if self._previous:
            return self._previous.placement
        for state in own.values():
            with self._reading(state), suppress(DamagedState):  # which `_load` reports
                if placement := state.placement():
                    return placement
        others = yield from reader.read(set(range(layout.state.partitions)) - own.keys(), SURVEY_KEYS)
        firsts = yield from reader.offsets(layout.topics.input, range(layout.input.partitions), EARLIEST)
        if self._settings.service.on_offset_mismatch == "group":  # new state then begins where the group is
            committed = self._committed(consumer, list(firsts))
            firsts |= {partition: offset for partition, offset in committed.items() if offset is not None}
        states = [state for _, state in sorted({**own, **others}.items())]
        try:
            return settle(states, layout, firsts)
        except UnreadableState as error:
            raise InputError(f"cannot restore from {layout.topics.state}: {error}") from None

    def _rescue(
        self, layout: Layout, committed: Mapping[int, int | None], states: Mapping[int, PartitionState]
    ) -> Host | None:
        """After the state topic was replaced: the previous host, with the partitions that it may carry on.

        The group's offsets tell whether its last transaction went through, and whether a peer has gone on.
        """
        if (host := self._previous) is None:
            return None
        same_input, pending = host.layout.input.id == layout.input.id, host.pending
        held = set(host.streams)
        for partition, reached in list(host.offsets.items()):
            before = host.committed_offsets[partition]
            if partition not in committed:
                host.release(partition)
            elif not (same_input or committed[partition] or reached != before or pending.outputs[partition]):
                host.start_at(partition, 0)
            elif same_input and committed[partition] == reached:
                pending.outputs.pop(partition, None)
                host.start_at(partition, reached)
            elif not same_input or committed[partition] not in (before, None):
                host.release(partition)
        _report_lost(held - host.streams.keys(), "their partitions went to another worker")
        if not host.offsets:
            return None
        host.move_to(layout)
        if not same_input:
            pending.tally.replaced.add(layout.topics.input)
        for partition in host.offsets.keys() & range(host.placement.partitions):
            # Changes may have reached the new topic before the swap was noticed.
            for name in states[partition].streams:
                pending.state[partition].update(dict.fromkeys(states[partition].keys_of(name)))
        return host

    def _load(self, host: Host, state: PartitionState, position: Position) -> None:
        partition, layout, checkpoint = position.partition, host.layout, None
        with self._reading(state):
            checkpoint = state.checkpoint(partition)
        offset = resume_offset(position, checkpoint, host.placement, layout, self._settings.service)
        if input_was_replaced(checkpoint, layout):
            host.pending.tally.replaced.add(layout.topics.input)
        if partition != state.number:  # it was added to the input, and holds no streams
            host.start_at(partition, offset)
            return
        changes = host.pending.state[partition]
        with self._reading(state):
            if checkpoint and checkpoint.topic_ids and not state.placement():
                raise DamagedState("it holds only the latest changes, so the topic was replaced")
        if state.foreign_keys:
            with self._reading(state):
                raise DamagedState(f"the record {state.foreign_keys[0][:80]!r} was not written by driftknn")
            changes.update(dict.fromkeys(state.foreign_keys))
        for name in list(state.streams):
            if host.placement.homes.get(name.encode(), partition) == partition:
                with self._reading(state):
                    host.load(partition, name, state.streams[name])
                if (partition, name) not in host.streams:
                    changes.update(dict.fromkeys(state.keys_of(name)))
            del state.streams[name]
        host.start_at(partition, offset)

    def _sign(self, host: Host, state: PartitionState) -> str:
        """Store the placement and this worker's options. Returns how those differ from the last owner's."""
        options, before = self._settings.shared_options(), None
        with self._reading(state):
            before = state.options()
        state.replace(host.pending.state[state.number], "placement", host.placement.document())
        state.replace(host.pending.state[state.number], "options", options)
        return differences(before, options) if before else ""

    def _report(self, host: Host, changed_options: Mapping[str, list[int]]) -> None:
        topics, replaced = host.layout.topics, host.pending.tally.replaced
        if topics.state in replaced:
            log.warning(
                "%s was replaced; writing the streams that this worker holds to it in full", topics.state
            )
        if topics.input in replaced:
            log.warning(
                "%s was replaced, and whatever was unread on the old topic is lost; the models are kept, "
                "and the new topic is read from its start",
                topics.input,
            )
        for change, partitions in changed_options.items():
            if change:
                log.warning(
                    "partitions %s were last served with other options, and their streams now follow this "
                    "worker's: %s",
                    *(partitions, change),
                )
        if self._settings.service.partitions not in (None, host.placement.partitions):
            log.warning("--partitions has no effect: the streams stay on %d", host.placement.partitions)

    @contextmanager
    def _reading(self, state: PartitionState) -> Iterator[None]:
        """Stop at state that cannot be read or, if the operator has said so, go on without it."""
        place = f"partition {state.number} of {self._connection.topics.state}"
        try:
            yield
        except DamagedState as error:
            if self._settings.service.on_damaged_state == "stop":
                raise InputError(
                    f"cannot restore {place}: {error}. Start with --on-damaged-state drop to go on with the "
                    "streams that can be read, and to begin the others anew"
                ) from None
            log.warning("on %s, %s; dropping what cannot be read", place, error)
        except UnreadableState as error:
            raise InputError(f"cannot restore {place}: {error}") from None
