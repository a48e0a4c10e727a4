"""Our own code fails, or memory runs out, on real Kafka. At most the message that is to blame is refused."""

import itertools
import sys

import numpy as np
import orjson
import pyarrow as pa
import pytest

from driftknn.core.settings import Limits
from driftknn.wire import arrow_layouts, messages, shortcut
from driftknn.wire.encoding import encode_batch
from tests.support import topics
from tests.support.workload import WIDTH, traffic, undisturbed

POISONED_WORKER = """
import itertools
from driftknn.service import pipeline, stream_store
from driftknn.service.monitoring import stream_metrics
from driftknn.wire.state import changelog
from driftknn_cli.main import main

real, failures = {name}, itertools.count()

def poisoned(*arguments):
    text = repr(arguments)
    if {trigger!r} in text and next(failures) < {times}:
        raise {error}("injected")
    return real(*arguments)

{name} = poisoned
main()
"""
RECORDS = list(itertools.islice(traffic("previous", 3), 40))
POISON = encode_batch("previous", "poison", np.zeros((2, WIDTH)), encoding="json")
SENT = [*RECORDS[:20], POISON, *RECORDS[20:]]


@pytest.fixture
def poisoned(bootstrap, prefix, start_worker):
    """Starts a worker in which a function fails on POISON, with all of SENT as a backlog."""

    def start(name, error="ZeroDivisionError", times=1000, trigger="poison"):
        code = POISONED_WORKER.format(name=name, error=error, times=times, trigger=trigger)
        topics.send(bootstrap, prefix, SENT)
        return start_worker(program=[sys.executable, "-c", code], ready=False)

    return start


@pytest.fixture
def outputs(bootstrap, prefix):
    def wait():
        topics.wait_until_handled(bootstrap, prefix)
        return topics.published(bootstrap, prefix)

    return wait


@pytest.mark.parametrize(
    "name",
    [
        "pipeline.decode",
        "stream_store.Stream.handle",
        "pipeline.encode_result",
        "changelog.pack",
    ],
)
def test_a_fault_of_ours_in_any_stage_costs_that_message_alone(bootstrap, prefix, poisoned, outputs, name):
    poisoned(name)
    assert outputs() == undisturbed(RECORDS) | {("dead-letter", b"previous"): [POISON.value]}
    (letter,) = topics.read(bootstrap, f"{prefix}.dead-letter")
    assert dict(letter.headers())["reason"] == b"internal"
    assert b"injected" in dict(letter.headers())["detail"]


@pytest.mark.parametrize(
    ("name", "error", "times"),
    [("stream_store.Stream.handle", "OSError", 1), ("changelog.pack", "MemoryError", 2)],
)
def test_a_temporary_fault_costs_nothing(poisoned, outputs, name, error, times):
    worker = poisoned(name, error, times)
    assert outputs() == undisturbed(SENT)
    assert "ERROR" in worker.log()


def test_a_worker_that_stays_short_of_memory_leaves_the_message_for_another(poisoned, outputs, start_worker):
    worker = poisoned("pipeline.decode", "MemoryError")
    assert worker.wait(120) == 2
    assert "ran out of memory" in worker.log().splitlines()[-1]
    start_worker()
    assert outputs() == undisturbed(SENT)


def test_a_fault_in_a_streams_metrics_stops_no_worker(poisoned, outputs):
    worker = poisoned("stream_metrics._Snapshot.take", trigger="")
    assert outputs() == undisturbed(SENT)
    worker.wait_for_log("the metrics of the stream 'previous'")
    assert worker.terminate() == 0


@pytest.mark.parametrize(
    ("library", "function", "error"),
    [
        (pa.ipc, "open_stream", pa.ArrowMemoryError("malloc failed")),
        (shortcut, "_read_envelope", MemoryError()),
        (orjson, "loads", orjson.JSONDecodeError("Not enough memory to allocate buffer for parsing", "", 0)),
    ],
)
def test_a_decoder_that_runs_out_of_memory_does_not_blame_the_message(monkeypatch, library, function, error):
    def fail(*_, **__):
        raise error

    key, value, content_type = encode_batch("s", 0, [[1]], encoding="arrow")
    monkeypatch.setattr(arrow_layouts, "read", lambda value: None)
    if library is orjson:  # it reads only what the shortcut does not
        monkeypatch.setattr(messages, "decode_common", lambda *_: None)
    monkeypatch.setattr(library, function, fail)
    with pytest.raises(MemoryError):
        messages.decode(key, value, content_type.encode(), Limits())
