"""What it costs to keep one-row messages waiting for their labels, as they grow in number.

Each has 8 columns and a UUID, and goes through real Kafka to a worker with default settings. At each size,
labels are then sent for rows of every age, one to a message. The whole takes about half an hour.
"""

import time
import uuid

import numpy as np
import orjson
import psutil

from benchmarks import harness
from benchmarks.report import argument_parser, print_table
from driftknn.wire.encoding import Encoded, encode_batch, encode_message
from tests.support import topics
from tests.support.kafka import Cluster

SAMPLE = 50_000
"""How many messages of each kind are timed."""


def row_id(number):
    return str(uuid.UUID(int=number * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128))


def rows(start, stop):
    random = np.random.default_rng(start)
    for number in range(start, stop):
        fields = {"batch": number, "ids": [row_id(number)], "features": random.random((1, 8)).tolist()}
        yield Encoded(b"s", orjson.dumps({"type": "batch", "stream": "s", **fields}))


def labels(numbers):
    for number in numbers:
        yield encode_message("labels", "s", ids=[row_id(number)], labels=[number % 2])


def cpu_seconds(address, worker, records):
    """The worker's CPU time for these records, as a backlog."""
    before = worker.metric("process_cpu_seconds_total")
    topics.send(*address, records)
    topics.wait_until_handled(*address, timeout=7200)
    return worker.metric("process_cpu_seconds_total") - before


def sizes_of(worker):
    time.sleep(1)  # for the gauges
    return np.array(
        [psutil.Process(worker.pid).memory_info().rss, worker.metric("driftknn_memory_used_bytes")]
    )


def measure(address, sizes):
    """Yields a line of the table for each size."""
    random, sent, unlabelled = (
        np.random.default_rng(0),
        2 * SAMPLE,
        np.ones(max(sizes) + 4 * SAMPLE * len(sizes), bool),
    )
    empty = None
    for size in sizes:
        with harness.worker(*address, instance_id="measured") as worker:
            if empty is None:  # the worker's own buffers fill first, on rows that do not stay
                cpu_seconds(
                    address,
                    worker,
                    [encode_batch("s", "seed", random.random((1000, 8)), labels=[0, 1] * 500)],
                )
                cpu_seconds(
                    address,
                    worker,
                    (
                        each
                        for number in range(sent)
                        for each in (*rows(number, number + 1), *labels([number]))
                    ),
                )
                empty, unlabelled[:sent] = sizes_of(worker), False
            stop = sent + size - int(unlabelled[:sent].sum())
            cpu_seconds(address, worker, rows(sent, stop - SAMPLE))
            row_seconds, sent = cpu_seconds(address, worker, rows(stop - SAMPLE, stop)), stop
            resident, counted = (sizes_of(worker) - empty) / size
            assert worker.metric("driftknn_rows_waiting") == size
            worker.terminate()
        with harness.worker(*address, instance_id="measured") as worker:
            restore_seconds, (restored, _) = (
                worker.metric("driftknn_restore_seconds"),
                (sizes_of(worker) - empty) / size,
            )
            chosen = random.choice(np.flatnonzero(unlabelled[:sent]), SAMPLE, replace=False)
            label_seconds, unlabelled[chosen] = cpu_seconds(address, worker, labels(chosen.tolist())), False
            worker.wait_until(lambda: worker.metric("driftknn_rows_scored_total") == SAMPLE)
            worker.terminate()
        microseconds = row_seconds / SAMPLE * 1e6, label_seconds / SAMPLE * 1e6, restore_seconds / size * 1e6
        yield size, counted, resident, restored, *microseconds


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--sizes", type=int, nargs=2, default=[500_000, 5_000_000], help="waiting rows")
    sizes = parser.parse_args().sizes
    with Cluster(full_jit=True) as cluster:
        few, many = map(np.array, measure((cluster.bootstrap, harness.new_prefix()), sizes))
    header = ["waiting rows", "counted, B", "resident, B", "resident after a restore, B"]
    header += ["CPU for a row, µs", "CPU for a label, µs", "restore, µs"]
    lines = [[*(f"{figure:,.0f}" for figure in line[:-1]), f"{line[-1]:.1f}"] for line in (few, many)]
    print_table(
        "For each waiting row", header, [*lines, ["ratio", *(f"{each:.2f}" for each in (many / few)[1:])]]
    )


if __name__ == "__main__":
    main()
