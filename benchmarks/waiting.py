"""What it costs to keep one-row messages waiting for their labels, as they grow in number.

Each has 8 columns and a UUID, and goes through real Kafka to a worker with default settings. At each size,
labels are then sent for rows of every age, one to a message. The time for a message is given as a multiple of
that on a stream with few waiting rows, measured in turns on the same worker. The whole takes half an hour.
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

TURNS, TURN = 8, 5000
"""Each kind of message is timed in so many turns, of so many messages."""
RANDOM = np.random.default_rng(0)


def row_id(number):
    return str(uuid.UUID(int=number * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128))


def seed(stream):
    return [encode_batch(stream, "seed", RANDOM.random((1000, 8)), labels=[0, 1] * 500)]


def rows(stream, numbers):
    for number in numbers:
        fields = {"batch": number, "ids": [row_id(number)], "features": RANDOM.random((1, 8)).tolist()}
        yield Encoded(stream.encode(), orjson.dumps({"type": "batch", "stream": stream, **fields}))


def labels(stream, numbers):
    return (encode_message("labels", stream, ids=[row_id(number)], labels=[number % 2]) for number in numbers)


class Deployment:
    def __init__(self, bootstrap):
        self._address, self._sent, self._waiting = (bootstrap, harness.new_prefix()), 0, []
        self._empty = None

    def measure(self, size):
        """A line of the table."""
        with harness.worker(*self._address, instance_id="measured") as self._worker:
            if self._empty is None:  # the worker's own buffers fill first, on rows that do not stay
                self._cpu_seconds(seed("many"))
                self._cpu_seconds(
                    [*seed("few"), *rows("few", range(100_000)), encode_message("reset", "few")]
                )
                self._empty = self._bytes()
            self._cpu_seconds(self._new_rows(size - len(self._waiting)))
            resident, counted = (self._bytes() - self._empty) / size
            assert self._worker.metric("driftknn_rows_waiting") == size
            self._worker.terminate()
        with harness.worker(*self._address, instance_id="measured") as self._worker:
            restore = self._worker.metric("driftknn_restore_seconds") / size * 1e6
            restored, _ = (self._bytes() - self._empty) / size
            many, few = np.sum([self._turn() for _ in range(TURNS)], axis=0)
            assert self._worker.metric("driftknn_rows_scored_total", stream="many") == TURNS * TURN
            self._worker.terminate()
        return size, counted, resident, restored, *(many / few), restore

    def _turn(self):
        """The seconds for rows and for labels, on the stream with many waiting rows and on a new one."""
        RANDOM.shuffle(self._waiting)
        labelled, self._waiting = self._waiting[:TURN], self._waiting[TURN:]
        many = self._cpu_seconds(self._new_rows(TURN)), self._cpu_seconds(labels("many", labelled))
        self._cpu_seconds([encode_message("reset", "few"), *seed("few")])
        shuffled = RANDOM.permutation(TURN).tolist()
        return many, (self._cpu_seconds(rows("few", range(TURN))), self._cpu_seconds(labels("few", shuffled)))

    def _new_rows(self, count):
        numbers, self._sent = range(self._sent, self._sent + count), self._sent + count
        self._waiting += numbers
        return rows("many", numbers)

    def _cpu_seconds(self, records):
        before = self._worker.metric("process_cpu_seconds_total")
        topics.send(*self._address, records)
        topics.wait_until_handled(*self._address, timeout=7200)
        return self._worker.metric("process_cpu_seconds_total") - before

    def _bytes(self):
        time.sleep(1)  # for the gauges
        resident = psutil.Process(self._worker.pid).memory_info().rss
        return np.array([resident, self._worker.metric("driftknn_memory_used_bytes")])


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[500_000, 5_000_000], help="waiting rows")
    sizes = parser.parse_args().sizes
    with Cluster(full_jit=True) as cluster:
        lines = list(map(Deployment(cluster.bootstrap).measure, sizes))
    header = ["waiting rows", "counted, B", "resident, B", "resident after a restore, B"]
    header += ["CPU for a row / few waiting", "CPU for a label / few waiting", "restore, µs"]
    cells = [
        [*(f"{each:,.0f}" for each in line[:4]), *(f"{each:.2f}" for each in line[4:])] for line in lines
    ]
    print_table("For each waiting row", header, cells)


if __name__ == "__main__":
    main()
