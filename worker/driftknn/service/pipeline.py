"""What happens to an input record: it is decoded, applied to its stream, and its results are encoded.

Each stage runs on several records in a row, which keeps its code in the CPU's caches. One-row messages of
a stream are also applied together (see runs.py). The outputs are the same as with one record at a time.
"""

import gc
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from driftknn.core.errors import Reason, Rejected
from driftknn.core.events import Configure, Event, NewBatch, Predicted, Result, Unused
from driftknn.core.rows import NUMBER, TEXT, Schema
from driftknn.core.settings import Limits
from driftknn.kafka.connection import RECORD_OVERHEAD
from driftknn.service import dead_letters
from driftknn.service.faults import FaultTracker, MessageFailed
from driftknn.service.placement import Misplaced, check_partition, forward
from driftknn.service.records import InputRecord, OutputRecord, OutputRun
from driftknn.service.runs import AppliedRun, RunFinder, encode_run
from driftknn.service.stream_store import StreamStore
from driftknn.wire.messages import decode
from driftknn.wire.publishing import encode_answers, encode_result

_DECODE_SECONDS, _APPLY_SECONDS = 0.005, 0.02
"""The time after which a stage takes no more records. This also bounds the memory held between stages."""

ROLLOUT_SECONDS = 600
"""A batch of a source that this worker lacks is left this long, as a rollout may be adding the source."""

_Decoded = tuple[str, Event] | Rejected | Misplaced
_Outcome = tuple[str, Event, list[Result], bool]
"""The stream's name, the event, its results, and whether the stream then had a positive class."""
_WAIT = Rejected(Reason.SETTINGS, "the batch is left for a worker that has its source")


class _Applied(NamedTuple):
    """What came of the records from `start` up to `stop`, which are one record or a run."""

    start: int
    stop: int
    outcome: _Outcome | AppliedRun | None
    seconds: float


def process(store: StreamStore, records: Sequence[InputRecord], faults: FaultTracker) -> int:
    """Process the first record, and as many more as time allows, into the store's pending work.

    Returns how many, which is 0 if the first must wait for a worker that has its source.
    After `MessageFailed` or MemoryError, the store must not be used again.
    """
    # The objects that pass between the stages are freed on return. Looking for cycles among them would take
    # a tenth of the time of one-row messages.
    gc.disable()
    try:
        return _process(store, records, faults)
    finally:
        gc.enable()


def _process(store: StreamStore, records: Sequence[InputRecord], faults: FaultTracker) -> int:
    decoded, durations, applied, clock = list[_Decoded](), list[float](), list[_Applied](), time.monotonic
    try:
        now = clock()
        until = now + _DECODE_SECONDS
        for record in records:
            message = faults.refusal(record) or _decode(store, record)
            if message is _WAIT:
                break
            began, now = now, clock()
            decoded.append(message)
            durations.append(now - began)
            if now > until:
                break
        until, done, runs = now + _APPLY_SECONDS, 0, RunFinder(store, records, decoded)
        while done < len(decoded) and (now <= until or not done):
            record = records[done]
            run = None if faults.is_searching(record) else runs.apply_from(done)
            outcome, count = (run, run.messages) if run else (_apply(store, record, decoded[done]), 1)
            if faults.is_suspect(record):
                store.encode_changes()
            began, now = now, clock()
            applied.append(_Applied(done, done := done + count, outcome, now - began))
        for start, stop, outcome, seconds in applied:
            record = records[start]
            if isinstance(outcome, AppliedRun):
                encode_run(store, record, outcome)
            elif outcome:
                _encode(store, record, *outcome)
            began, now = now, clock()
            share = (seconds + now - began) / (stop - start)
            store.pending.stats.durations += [decoding + share for decoding in durations[start:stop]]
    except MemoryError:
        raise
    except Exception as error:
        raise MessageFailed(record) from error
    return done


def _decode(store: StreamStore, record: InputRecord) -> _Decoded:
    """This must not read or change any stream, since earlier records may not have been applied yet."""
    limits = store.settings.limits
    try:
        if misplaced := check_partition(store, record):
            return misplaced
        name, event = decode(record.key, record.value, record.content_type, limits)
    except Rejected as rejection:
        return rejection.with_traceback(None)
    if isinstance(event, Configure) and event.columns and name in store.settings.sources:
        return Rejected(Reason.COLUMNS, "the stream has a source, so change `features` in the config file")
    if not (isinstance(event, NewBatch) and event.from_source):
        return name, event
    # In a rollout, batches come with two lists of features. The stream follows its own worker's list.
    if source := store.settings.sources.get(name):
        return name, replace(event, rows=_columns_of(source.features, source.categorical).select(event.rows))
    if abs(time.time() - record.time) < ROLLOUT_SECONDS:
        return _WAIT
    return Rejected(Reason.SETTINGS, f"the source {name!r} is not in this worker's config file")


@cache
def _columns_of(features: tuple[str, ...], categorical: tuple[str, ...]) -> Schema:
    return Schema("".join(TEXT if path in categorical else NUMBER for path in features), features)


def _apply(store: StreamStore, record: InputRecord, message: _Decoded) -> _Outcome | None:
    """None if there is nothing to encode, as for a record that was forwarded."""
    store.advance(record.partition, record.offset + 1)
    if isinstance(message, Misplaced):
        store.pending.input_bytes += len(record.value or b"")
        forward(store, record, message.target)
        return None
    store.pending.count_input([record])
    if isinstance(message, Rejected):
        return _refuse(store, record, message)
    try:
        results = store.apply(record, *message)
    except Rejected as rejection:
        return _refuse(store, record, rejection)
    return *message, results, store.has_positive(record.partition, message[0])


def _refuse(store: StreamStore, record: InputRecord, rejection: Rejected) -> _Outcome | None:
    """A source's batch is passed on with no results, so that each of its events still gets its record."""
    dead_letters.add_refused(store.pending, store.layout, record, rejection)
    if (record.key or b"").decode(errors="replace") not in store.settings.sources:
        return None
    for limits in (store.settings.limits, Limits()):  # a limit may have been lowered since it was written
        with suppress(Exception):  # the cause of the refusal may be a fault in this very step
            name, event = decode(record.key, record.value, record.content_type, limits)
            return name, event, [], store.has_positive(record.partition, name)
    return None


def _encode(
    store: StreamStore,
    record: InputRecord,
    name: str,
    event: Event,
    results: list[Result],
    has_positive: bool,
) -> None:
    layout = store.layout
    if isinstance(event, NewBatch) and event.from_source:
        _answer_events(store, record, name, event, results, has_positive)
    for result in results:
        if isinstance(result, Unused):
            dead_letters.add_unused(store.pending, layout, record, name, result)
        else:
            topic = layout.topics.predictions if isinstance(result, Predicted) else layout.topics.scores
            partition = layout.output_partition(topic, record.key, record.partition)
            for value in encode_result(name, result, layout.max_bytes[topic] - RECORD_OVERHEAD):
                store.pending.add_output(record.partition, OutputRecord(topic, partition, record.key, value))


def _answer_events(
    store: StreamStore,
    record: InputRecord,
    name: str,
    batch: NewBatch,
    results: list[Result],
    has_positive: bool,
) -> None:
    """Each event of a source gets its one record now, even if its row is predicted only later."""
    topic = store.settings.sources[name].output
    own = (each for each in results if isinstance(each, Predicted) and each.batch == batch.batch)
    values = encode_answers(name, batch.ids or (), next(own, None), has_positive)
    partitions = store.layout.output_partitions(topic, batch.keys, record.partition)
    store.pending.add_run(record.partition, OutputRun(topic, partitions, batch.keys, values))
