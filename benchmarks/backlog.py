"""What a backlog does to the rest of a worker: to a light stream's latency, and to its memory."""

import json
import statistics
import time

import numpy as np
import psutil

from benchmarks import rig
from benchmarks.report import table, target, targets
from driftknn.wire.encoding import encode_batch
from tests.support import topics
from tests.support.kafka import Cluster

BURST, PROBES = 100_000, 30
SPARSE_BATCHES = 1500
PROCESS_MB = 400
"""What docs/operations.md allows beside the streams' budget."""


def light_latencies(bootstrap):
    """Seconds for each batch of a light stream: alone, and beside a burst on another partition."""
    prefix, heavy, light = rig.new_prefix(), rig.stream_on(0, 2), rig.stream_on(1, 2)
    burst = list(rig.with_own_labels(heavy, rig.chunks_of("electricity", BURST, 1), "json"))
    probes = rig.with_own_labels(light, rig.chunks_of("electricity", 2 * PROBES + 1, 100), "arrow")

    def probe():
        time.sleep(0.05)
        began = time.perf_counter()
        sender.send(next(probes))
        while reader.poll(120).key() != light.encode():
            pass
        return time.perf_counter() - began

    with (
        rig.worker(bootstrap, prefix, "--partitions", 2) as worker,
        topics.sender_of(bootstrap, prefix) as sender,
        rig.reader(bootstrap, f"{prefix}.predictions", partitions=[1]) as reader,
    ):
        sender.send(next(probes))
        alone = [probe() for _ in range(PROBES)]
        topics.send(bootstrap, prefix, burst)
        beside = []
        while len(beside) < PROBES and worker.metric("driftknn_rows_received_total", stream=heavy) < BURST:
            beside.append(probe())
    return alone, beside


def sparse_memory(bootstrap):
    """A worker's MB when idle, at its peak under a backlog of one-hot JSON, and as it counts them."""
    prefix, rows = rig.new_prefix(), np.eye(1000, dtype=int)
    document = json.loads(encode_batch("s", 0, rows, labels=[0, 1] * 500, encoding="json").value)
    value = json.dumps(document | {"batch": "NUMBER"}, separators=(",", ":")).encode()
    # The short window only spares the search's time.
    with rig.worker(bootstrap, prefix, "--window", 10, "-X", "session.timeout.ms=300000") as worker:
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
    with Cluster(full_jit=True) as cluster:
        alone, beside = light_latencies(cluster.bootstrap)
        idle, peak, counted = sparse_memory(cluster.bootstrap)
    table(
        f"Seconds for a light stream's batch, beside {BURST:,} one-row messages on another partition",
        ["", "batches", "median", "worst"],
        [
            [name, len(times), f"{statistics.median(times):.2f}", f"{max(times):.2f}"]
            for name, times in (("alone", alone), ("beside the burst", beside))
        ],
    )
    table(
        f"MB under {SPARSE_BATCHES:,} one-hot JSON batches of 2 MB, compressed with zstd",
        ["idle", "peak", "counted for the stream"],
        [[f"{size:.0f}" for size in (idle, peak, counted)]],
    )
    targets(
        [
            target("Seconds for the light stream beside the burst, at worst", max(beside), most=1),
            target("Peak MB beyond those counted", peak - counted, most=PROCESS_MB),
        ]
    )


if __name__ == "__main__":
    main()
