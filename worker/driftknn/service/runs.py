"""The pipeline's stages for a run: one-row messages that their stream handles together (see core/runs)."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from driftknn.core.events import Predicted, Result, Scored
from driftknn.core.runs.plan import LEAST_MESSAGES, MOST_MESSAGES, OneRow, is_one_row
from driftknn.kafka.connection import RECORD_OVERHEAD
from driftknn.service.records import InputRecord, OutputRun
from driftknn.service.stream_store import StreamStore
from driftknn.wire.publishing import encode_result


class AppliedRun(NamedTuple):
    stream: str
    messages: int
    results: list[Result]


class RunFinder:
    """Looks for runs among a partition's records, given what each of the first was decoded to."""

    def __init__(self, store: StreamStore, records: Sequence[InputRecord], decoded: Sequence[object]) -> None:
        self._store, self._records, self._decoded = store, records, decoded
        self._next_try, self._pause = 0, LEAST_MESSAGES
        """Each failure doubles the pause before the next try, so tries cost little where runs are few."""

    def apply_from(self, start: int) -> AppliedRun | None:
        """Apply the run that begins with this record, if there is one."""
        if not self._next_try <= start <= len(self._decoded) - LEAST_MESSAGES:
            return None
        name, events = self._one_row_events(start)
        if len(events) < LEAST_MESSAGES:
            return None
        store, records = self._store, self._records[start : start + len(events)]
        if not (results := store.apply_run(records, name, events)):
            self._next_try, self._pause = start + self._pause, 2 * self._pause
            return None
        if len(results) < len(events):  # the next record ended the run, so none begins with it
            self._next_try = start + len(results) + 1
        self._pause, records = LEAST_MESSAGES, records[: len(results)]
        store.advance(records[-1].partition, records[-1].offset + 1)
        store.pending.count_input(records)
        return AppliedRun(name, len(results), list(chain.from_iterable(results)))

    def _one_row_events(self, start: int) -> tuple[str, list[OneRow]]:
        """Those of one stream from this record on, and the stream's name."""
        stream, events, left = "", list[OneRow](), len(self._decoded) - start
        most = (
            MOST_MESSAGES if left <= MOST_MESSAGES else min(MOST_MESSAGES, left // 2)
        )  # to leave no short rest
        for message in self._decoded[start : start + most]:
            if type(message) is not tuple or not is_one_row(message[1]) or (events and message[0] != stream):
                break
            stream = message[0]
            events.append(message[1])
        return stream, events


def encode_run(store: StreamStore, first: InputRecord, run: AppliedRun) -> None:
    layout, predictions, scores = store.layout, list[bytes](), list[bytes]()
    outputs = {layout.topics.predictions: predictions, layout.topics.scores: scores}
    most_predicted, most_scored = (layout.max_bytes[topic] - RECORD_OVERHEAD for topic in outputs)
    for result in run.results:
        if isinstance(result, Predicted):
            predictions += encode_result(run.stream, result, most_predicted)
        elif isinstance(result, Scored):
            scores += encode_result(run.stream, result, most_scored)
    for topic, values in outputs.items():
        if count := len(values):
            partition = layout.output_partition(topic, first.key, first.partition)
            store.pending.add_run(
                first.partition, OutputRun(topic, [partition] * count, [first.key] * count, values)
            )
