"""How long a stream goes without predictions when its worker ends, with workers at their default settings.

The clock runs from the signal until a batch sent after it has a committed prediction, for every stream.
"""

import json
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks import rig
from benchmarks.report import table, target, targets
from driftknn.kafka.settings import DEFAULT_PARTITIONS
from driftknn.wire.encoding import encode_batch
from tests.support import faulty_worker, topics
from tests.support.kafka import Cluster

RUNS = 5
KAFKA_DEFAULTS = {
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 10_000,
    "group.initial.rebalance.delay.ms": 3000,
}


def terminate(victim, trap, send):
    victim.send_signal(15)


def kill(victim, trap, send):
    victim.kill()


def kill_in_commit(victim, trap, send):
    trap.write_text("commit kill")
    send("doomed")
    victim.wait()


def failover(bootstrap, end, trap):
    prefix, chunks = rig.new_prefix(), rig.chunks_of("electricity", 3)
    names = [rig.stream_on(partition, DEFAULT_PARTITIONS) for partition in range(DEFAULT_PARTITIONS)]

    def send(batch, chunk=chunks[-1]):
        for name in names:
            sender.send(encode_batch(name, batch, chunk.features, labels=chunk.labels))

    def wait_for(batch):
        left = set(names)
        while left:
            record = json.loads(reader.poll(60).value())
            left -= {record["stream"]} if record["batch"] == batch else set()

    with ExitStack() as stack:
        victim = stack.enter_context(rig.worker(bootstrap, prefix, program=faulty_worker.program(trap)))
        stack.enter_context(rig.worker(bootstrap, prefix))
        sender = stack.enter_context(topics.sender_of(bootstrap, prefix))
        reader = stack.enter_context(rig.reader(bootstrap, f"{prefix}.predictions"))
        for number, chunk in enumerate(chunks):
            send(number, chunk)
        wait_for(len(chunks) - 1)
        end(victim, trap, send)
        began = time.perf_counter()
        time.sleep(0.2)  # so that a worker which is stopping does not take the batch itself
        send("after")
        wait_for("after")
        return time.perf_counter() - began


def main():
    cases = [
        ("SIGTERM", terminate, 3),
        ("kill -9", kill, 15),
        ("kill -9 inside a commit", kill_in_commit, 15),
    ]
    rows, results = [], []
    with Cluster(properties=KAFKA_DEFAULTS) as cluster, tempfile.TemporaryDirectory() as folder:
        for name, end, limit in cases:
            seconds = [failover(cluster.bootstrap, end, Path(folder, "trap")) for _ in range(RUNS)]
            rows.append([name, f"{statistics.median(seconds):.1f}", f"{max(seconds):.1f}"])
            results.append(target(f"Seconds after {name}, at worst", max(seconds), most=limit))
    table(f"Seconds until another worker predicts, {RUNS} runs", ["end", "median", "worst"], rows)
    targets(results)


if __name__ == "__main__":
    main()
