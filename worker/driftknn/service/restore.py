"""Restores the streams of newly assigned partitions, and finds the offsets at which their input resumes."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress

from confluent_kafka import Consumer, KafkaException, TopicPartition

from driftknn.core.errors import InputError
from driftknn.kafka.connection import Connection, error_of
from driftknn.kafka.timeouts import Steps, sleep
from driftknn.kafka.topics import TopicLayout
from driftknn.service.duplicate_id import is_worker_tag
from driftknn.service.placement import PLACEMENT_KEYS, decide_placement
from driftknn.service.resuming import InputOffsets, input_was_replaced, resume_offset
from driftknn.service.settings import WorkerSettings, differences
from driftknn.service.state_reader import EARLIEST, LATEST, StateReader
from driftknn.service.stream_store import StreamStore
from driftknn.service.topic_manager import TopicManager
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


def _by_partition(offsets: list[TopicPartition]) -> dict[int, int | None]:
    return {each.partition: each.offset if each.offset >= 0 else None for each in offsets}


class Restorer:
    def __init__(self, connection: Connection, topics: TopicManager, settings: WorkerSettings) -> None:
        self._connection, self._topics, self._settings = connection, topics, settings
        self._previous: StreamStore | None = None

    def retain(self, store: StreamStore) -> None:
        """Keep a dropped store until the next restore: if the state topic is gone, it is the only copy."""
        if store.offsets:
            self._previous = store

    def close(self) -> None:
        if (store := self._previous) and self._topics.state_is_gone(store.state_topic_id):
            _report_lost(store.streams.keys(), "this worker stopped")

    def restore(self, consumer: Consumer, partitions: list[int]) -> Steps[StreamStore]:
        """Retries after Kafka's errors. Raises `InputError` for a problem that needs an operator.

        After the state topic was replaced, the store has only the partitions whose streams were in memory.
        """
        problems: list[str] = []
        while True:
            layout = yield from self._topics.prepare()
            if self._previous and self._previous.state_topic_id == layout.state.id:
                self._previous = None
            try:
                if store := (yield from self._attempt(consumer, layout, partitions)):
                    return store
                pause = 0.0
            except KafkaException as exception:
                error = error_of(exception)
                self._connection.check_authorized(error, "read its topics and its group's offsets")
                self._connection.warn_throttled("waiting to restore", error.str())
                pause = 0.2
            except InputError as problem:
                # A worker that has lost its partitions and does not know it yet sees their new owner's
                # commits as an offset mismatch. Only a real mismatch repeats with the same offsets.
                problems.append(str(problem))
                if problems.count(str(problem)) >= _CONFIRMATIONS:
                    raise
                pause = 0.75
            yield from sleep(pause)

    def _attempt(
        self, consumer: Consumer, layout: TopicLayout, partitions: list[int]
    ) -> Steps[StreamStore | None]:
        """Returns None if a topic turns out to need more partitions, which the next attempt adds."""
        topic = layout.topics.input
        if not partitions:
            return StreamStore(self._settings, layout, Placement(layout.input.partitions))
        with closing(StateReader(self._connection)) as reader:
            # This comes first, since it waits until the previous owner's open transaction has ended.
            group = self._connection.committed(consumer, partitions, 1)
            committed = _by_partition(group)
            states = yield from reader.read([each for each in partitions if each < layout.state.partitions])
            placement = yield from self._placement(consumer, reader, layout, states)
            self._topics.partitions_needed = placement.partitions
            if min(layout.input.partitions, layout.state.partitions) < placement.partitions:
                return None
            shared = {placement.state_partition(each) for each in partitions} - states.keys()
            states |= yield from reader.read(shared, (b"checkpoint",))
            firsts = yield from reader.offsets(topic, partitions, EARLIEST)
            ends = yield from reader.offsets(topic, partitions, LATEST)
        reused = self._reuse_previous(layout, committed, states)
        store = reused or StreamStore(self._settings, layout, placement)
        if self._previous:
            store.pending.stats.replaced.add(layout.topics.state)
        if reused is None:
            for place in group:
                partition, by_worker = place.partition, is_worker_tag(place.metadata)
                offsets = InputOffsets(
                    partition, committed[partition], firsts[partition], ends[partition], by_worker
                )
                self._load(store, states[placement.state_partition(partition)], offsets)
                yield
        changed_options = defaultdict[str, list[int]](list)
        for partition in sorted(store.offsets):
            if partition < placement.partitions:
                changed_options[self._save_metadata(store, states[partition])].append(partition)
        self._previous = None
        self._report(store, changed_options)
        return store

    def _committed(self, consumer: Consumer, partitions: list[int]) -> dict[int, int | None]:
        return _by_partition(self._connection.committed(consumer, partitions, 1))

    def _placement(
        self, consumer: Consumer, reader: StateReader, layout: TopicLayout, own: Mapping[int, PartitionState]
    ) -> Steps[Placement]:
        """Each state partition stores the placement. The whole topic is read only if ours have none yet."""
        if self._previous:
            return self._previous.placement
        for state in own.values():
            with self._decoding(state), suppress(DamagedState):  # `_load` reports the damage
                if placement := state.placement():
                    return placement
        others = yield from reader.read(set(range(layout.state.partitions)) - own.keys(), PLACEMENT_KEYS)
        firsts = yield from reader.offsets(layout.topics.input, range(layout.input.partitions), EARLIEST)
        if self._settings.service.on_offset_mismatch == "group":  # new state then begins where the group is
            committed = self._committed(consumer, list(firsts))
            firsts |= {partition: offset for partition, offset in committed.items() if offset is not None}
        states = [state for _, state in sorted({**own, **others}.items())]
        try:
            return decide_placement(states, layout, firsts)
        except UnreadableState as error:
            raise InputError(f"cannot restore from {layout.topics.state}: {error}") from None

    def _reuse_previous(
        self, layout: TopicLayout, committed: Mapping[int, int | None], states: Mapping[int, PartitionState]
    ) -> StreamStore | None:
        """After the state topic was replaced: the retained store, less the partitions that it cannot keep.

        The group's offsets tell whether its last transaction committed, or another worker took over.
        """
        if (store := self._previous) is None:
            return None
        same_input, pending = store.layout.input.id == layout.input.id, store.pending
        held = set(store.streams)
        for partition, reached in list(store.offsets.items()):
            before = store.committed_offsets[partition]
            if partition not in committed:
                store.release(partition)
            elif not (same_input or committed[partition] or reached != before or pending.outputs[partition]):
                store.start_at(partition, 0)  # the input is new too, and this partition has no pending work
            elif same_input and committed[partition] == reached:
                pending.outputs.pop(partition, None)  # the last transaction did commit them
                store.start_at(partition, reached)
            elif not same_input or committed[partition] not in (before, None):
                store.release(partition)
        _report_lost(held - store.streams.keys(), "their partitions went to another worker")
        if not store.offsets:
            return None
        store.move_to(layout)
        if not same_input:
            pending.stats.replaced.add(layout.topics.input)
        for partition in store.offsets.keys() & range(store.placement.partitions):
            # Delete any changes that were written to the new topic before the replacement was noticed.
            for name in states[partition].streams:
                pending.state[partition].update(dict.fromkeys(states[partition].keys_of(name)))
        return store

    def _load(self, store: StreamStore, state: PartitionState, offsets: InputOffsets) -> None:
        partition, layout, checkpoint = offsets.partition, store.layout, None
        with self._decoding(state):
            checkpoint = state.checkpoint(partition)
        offset = resume_offset(offsets, checkpoint, store.placement, layout, self._settings.service)
        if input_was_replaced(checkpoint, layout):
            store.pending.stats.replaced.add(layout.topics.input)
        if partition != state.number:  # it was added to the input, and holds no streams
            store.start_at(partition, offset)
            return
        changes = store.pending.state[partition]
        with self._decoding(state):
            if checkpoint and checkpoint.topic_ids and not state.placement():
                raise DamagedState("it holds only the latest changes, so the topic was replaced")
        if state.foreign_keys:
            with self._decoding(state):
                raise DamagedState(f"the record {state.foreign_keys[0][:80]!r} was not written by driftknn")
            changes.update(dict.fromkeys(state.foreign_keys))
        for name in list(state.streams):
            if store.placement.homes.get(name.encode(), partition) == partition:
                keys = state.keys_of(name)
                with self._decoding(state):
                    store.load(partition, name, state.streams[name])
                if (partition, name) not in store.streams:
                    changes.update(dict.fromkeys(keys))
            del state.streams[name]
        store.start_at(partition, offset)

    def _save_metadata(self, store: StreamStore, state: PartitionState) -> str:
        """Store the placement and our options. Returns how the options differ from the last owner's."""
        options, before = self._settings.shared_options(), None
        with self._decoding(state):
            before = state.options()
        state.replace(store.pending.state[state.number], "placement", store.placement.document())
        state.replace(store.pending.state[state.number], "options", options)
        return differences(before, options) if before else ""

    def _report(self, store: StreamStore, changed_options: Mapping[str, list[int]]) -> None:
        topics, replaced = store.layout.topics, store.pending.stats.replaced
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
        if self._settings.service.partitions not in (None, store.placement.partitions):
            log.warning("--partitions has no effect: the streams stay on %d", store.placement.partitions)

    @contextmanager
    def _decoding(self, state: PartitionState) -> Iterator[None]:
        """Raise `InputError` for unreadable state. With --on-damaged-state drop, only log any damage."""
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
