"""How long a stream goes without predictions when its worker ends, with workers at their default settings.

The clock runs from the signal until a batch sent after it has a committed prediction, for every stream.
"""

import json
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks import harness
from benchmarks.report import argument_parser, print_table
from driftknn.kafka.settings import DEFAULT_PARTITIONS
from driftknn.wire.encoding import encode_batch
from tests.support import faulty_worker, topics
from tests.support.kafka import Cluster

RUNS = 5
KAFKA_DEFAULTS = {
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 10_000,
    "group.initial.rebalance.delay.ms": 3000,
}


def terminate(worker, fault_file, send):
    worker.send_signal(15)


def kill(worker, fault_file, send):
    worker.kill()


def kill_in_commit(worker, fault_file, send):
    fault_file.write_text("commit kill")
    send("doomed")
    worker.wait()


def failover(bootstrap, stop, fault_file):
    prefix, chunks = harness.new_prefix(), harness.dataset_batches("electricity", 3)
    names = [harness.stream_name_on(partition, DEFAULT_PARTITIONS) for partition in range(DEFAULT_PARTITIONS)]

    def send(batch, chunk=chunks[-1]):
        for name in names:
            sender.send(encode_batch(name, batch, chunk.features, labels=chunk.labels))

    def wait_for(batch):
        left = set(names)
        while left:
            record = json.loads(reader.poll(60).value())
            left -= {record["stream"]} if record["batch"] == batch else set()

    with ExitStack() as stack:
        worker = stack.enter_context(
            harness.worker(bootstrap, prefix, program=faulty_worker.program(fault_file))
        )
        stack.enter_context(harness.worker(bootstrap, prefix))
        sender = stack.enter_context(topics.sender_of(bootstrap, prefix))
        reader = stack.enter_context(harness.reader(bootstrap, f"{prefix}.predictions"))
        for number, chunk in enumerate(chunks):
            send(number, chunk)
        wait_for(len(chunks) - 1)
        stop(worker, fault_file, send)
        began = time.perf_counter()
        time.sleep(0.2)  # Otherwise the worker that is stopping could still handle the next batch.
        send("after")
        wait_for("after")
        return time.perf_counter() - began


def main():
    argument_parser(__doc__).parse_args()
    cases = {"SIGTERM": terminate, "kill -9": kill, "kill -9 inside a commit": kill_in_commit}
    rows = []
    with Cluster(properties=KAFKA_DEFAULTS) as cluster, tempfile.TemporaryDirectory() as folder:
        for name, stop in cases.items():
            seconds = [failover(cluster.bootstrap, stop, Path(folder, "fault")) for _ in range(RUNS)]
            rows.append([name, f"{statistics.median(seconds):.1f}", f"{max(seconds):.1f}"])

    print_table(
        f"Seconds until another worker predicts, {RUNS} runs", ["stopped by", "median", "worst"], rows
    )


if __name__ == "__main__":
    main()
