"""How a backlog affects a worker's memory, and the latency of a light stream on another partition."""

import json
import statistics
import time

import numpy as np
import psutil

from benchmarks import harness
from benchmarks.report import argument_parser, print_table
from driftknn.wire.encoding import encode_batch
from tests.support import topics
from tests.support.kafka import Cluster

BURST, PROBES = 100_000, 30
SPARSE_BATCHES = 1500


def light_latencies(bootstrap):
    """Seconds for each batch of a light stream: alone, and beside a burst on another partition."""
    prefix, heavy, light = harness.new_prefix(), harness.stream_name_on(0, 2), harness.stream_name_on(1, 2)
    burst = list(harness.with_inline_labels(heavy, harness.dataset_batches("electricity", BURST, 1), "json"))
    probes = harness.with_inline_labels(
        light, harness.dataset_batches("electricity", 2 * PROBES + 1, 100), "arrow"
    )

    def probe():
        time.sleep(0.05)
        began = time.perf_counter()
        sender.send(next(probes))
        while reader.poll(120).key() != light.encode():
            pass
        return time.perf_counter() - began

    with (
        harness.worker(bootstrap, prefix, "--partitions", 2) as worker,
        topics.sender_of(bootstrap, prefix) as sender,
        harness.reader(bootstrap, f"{prefix}.predictions", partitions=[1]) as reader,
    ):
        sender.send(next(probes))
        alone = [probe() for _ in range(PROBES)]
        topics.send(bootstrap, prefix, burst)
        beside = []
        while len(beside) < PROBES and worker.metric("driftknn_rows_received_total", stream=heavy) < BURST:
            beside.append(probe())
    return alone, beside


def sparse_memory(bootstrap):
    """A worker's MB when idle, its peak under a backlog of one-hot JSON, and the MB charged to its budget."""
    prefix, rows = harness.new_prefix(), np.eye(1000, dtype=int)
    document = json.loads(encode_batch("s", 0, rows, labels=[0, 1] * 500, encoding="json").value)
    value = json.dumps(document | {"batch": "NUMBER"}, separators=(",", ":")).encode()
    # A short window keeps the search from slowing down a benchmark that is about memory.
    with harness.worker(bootstrap, prefix, "--window", 10, "-X", "session.timeout.ms=300000") as worker:
        idle = psutil.Process(worker.pid).memory_info().rss / 1e6
        worker.pause()
        for start in range(0, SPARSE_BATCHES, 100):
            records = [(b"s", value.replace(b'"NUMBER"', b"%d" % n), None) for n in range(start, start + 100)]
            properties = {"compression.type": "zstd", "message.max.bytes": 4 << 20}
            topics.produce(bootstrap, f"{prefix}.input", records, partitioner="murmur2_random", **properties)
        worker.resume()
        topics.wait_until_handled(bootstrap, prefix, 900)
        with open(f"/proc/{worker.pid}/status") as status:
            peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / 1e6
        return idle, peak, worker.metric("driftknn_memory_used_bytes") / 1e6


def main():
    argument_parser(__doc__).parse_args()
    with Cluster(full_jit=True) as cluster:
        alone, beside = light_latencies(cluster.bootstrap)
        idle, peak, counted = sparse_memory(cluster.bootstrap)
    print_table(
        f"Seconds for a light stream's batch, beside {BURST:,} one-row messages on another partition",
        ["", "batches", "median", "worst", "median / median alone"],
        [
            [
                name,
                len(times),
                f"{statistics.median(times):.2f}",
                f"{max(times):.2f}",
                f"{statistics.median(times) / statistics.median(alone):.1f}",
            ]
            for name, times in (("alone", alone), ("beside the burst", beside))
        ],
    )
    print_table(
        f"MB under {SPARSE_BATCHES:,} one-hot JSON batches of 2 MB, compressed with zstd",
        ["idle", "peak", "counted for the stream"],
        [[f"{size:.0f}" for size in (idle, peak, counted)]],
    )


if __name__ == "__main__":
    main()
