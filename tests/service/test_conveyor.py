"""Records that go through the stages together come out as they would have one by one."""

import itertools
import sys
import tracemalloc

import numpy as np
import pytest

from driftknn.service import conveyor
from driftknn.wire.encoding import encode_batch
from tests.support import topics
from tests.support.hosting import Bench
from tests.support.workload import WIDTH, mixed_traffic, traffic, undisturbed

POISONED_WORKER = """
from driftknn.service import host
from driftknn_cli.main import main

real = host.{name}

def poisoned(*arguments):
    if "poison" in repr(arguments):
        raise ZeroDivisionError("injected")
    return real(*arguments)

host.{name} = poisoned
main()
"""


@pytest.mark.parametrize(("decode", "apply"), [(60, 60), (60, 1e-4), (1e-4, 60), (1e-4, 1e-4)])
def test_the_outputs_do_not_depend_on_how_many_records_share_a_turn(monkeypatch, decode, apply):
    monkeypatch.setattr(conveyor, "_DECODE_SECONDS", decode)
    monkeypatch.setattr(conveyor, "_APPLY_SECONDS", apply)
    records, bench = list(itertools.islice(mixed_traffic(5), 400)), Bench()
    for start in range(0, len(records), 200):
        assert len(bench.commit(*records[start : start + 200]).tally.took) == 200
        bench.restore()
    assert bench.outputs == undisturbed(records)


def test_outputs_that_wait_for_a_commit_take_little_more_than_their_size():
    rows, bench = np.random.default_rng(0).random((1000, 2)), Bench()
    records = [encode_batch("s", number, rows, labels=["up", "down"] * 500) for number in range(52)]
    bench.commit(*records[:2])
    tracemalloc.start()
    outputs = bench.commit(*records[2:]).outputs[0]
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 2 * sum(len(output.value or b"") for output in outputs)


@pytest.mark.parametrize("name", ["decode", "Stream.handle", "encode_result"])
def test_a_fault_of_ours_in_any_stage_costs_that_message_alone(bootstrap, prefix, start_worker, name):
    records = list(itertools.islice(traffic("previous", 3), 40))
    poison = encode_batch("previous", "poison", np.zeros((2, WIDTH)), encoding="json")
    worker = start_worker(
        "--partitions", 1, program=[sys.executable, "-c", POISONED_WORKER.format(name=name)]
    )
    worker.pause()
    topics.send(bootstrap, prefix, [*records[:20], poison, *records[20:]])
    worker.resume()
    topics.wait_until_handled(bootstrap, prefix)

    expected = undisturbed(records) | {("dead-letter", b"previous"): [poison.value]}
    assert topics.published(bootstrap, prefix) == expected
    (letter,) = topics.read(bootstrap, f"{prefix}.dead-letter")
    assert dict(letter.headers())["reason"] == b"internal"
    assert b"injected" in dict(letter.headers())["detail"]
