"""A worker's resident memory and restore time, as one stream grows older and as the streams grow in number.

Batches are 1,000 rows of Electricity's 8 columns, through real Kafka.
"""

import time

import psutil

from benchmarks import harness
from benchmarks.report import argument_parser, print_table
from driftknn.wire.encoding import encode_batch
from tests.support import topics
from tests.support.kafka import Cluster

BATCHES_PER_PAUSE = 20
"""The sender pauses this often, so that the worker commits and writes state as it does under live traffic."""
COMPACTION_WAIT_SECONDS = 20


class Deployment:
    """One set of topics, and a worker that can be started on them again to time its restore."""

    def __init__(self, bootstrap):
        self._address = bootstrap, harness.new_prefix()
        self._chunks = harness.dataset_batches("electricity", 45)
        self._sent = 0

    def worker(self):
        return harness.worker(*self._address, instance_id="measured")

    def feed(self, process, streams, labelled=True):
        """Sends a batch to each of `streams`, and returns the worker's MB once it has handled them."""
        with topics.sender_of(*self._address) as sender:
            for count, stream in enumerate(streams, 1):
                chunk, self._sent = self._chunks[self._sent % len(self._chunks)], self._sent + 1
                sender.send(
                    encode_batch(
                        stream, self._sent, chunk.features, labels=chunk.labels if labelled else None
                    )
                )
                if count % BATCHES_PER_PAUSE == 0:
                    sender.flush()
                    time.sleep(0.02)
            sender.flush()
        topics.wait_until_handled(*self._address)
        return psutil.Process(process.pid).memory_info().rss / 1e6

    def restore_seconds(self):
        time.sleep(COMPACTION_WAIT_SECONDS)  # Kafka looks for something to compact every 15 s
        with self.worker() as process:
            seconds = process.metric("driftknn_restore_seconds")
            process.terminate()
        return seconds


def one_long_stream(bootstrap, labelled):
    """MB after 1, 5 and 10 million rows, and the seconds that a restore then takes."""
    deployment = Deployment(bootstrap)
    with deployment.worker() as process:
        deployment.feed(process, ["s"])
        sizes = [deployment.feed(process, ["s"] * batches, labelled) for batches in (1000, 4000, 5000)]
        process.terminate()
    return sizes, deployment.restore_seconds()


def many_streams(bootstrap, streams):
    """MB when idle and with full windows, and the seconds that a restore takes."""
    deployment = Deployment(bootstrap)
    with deployment.worker() as process:
        idle = psutil.Process(process.pid).memory_info().rss / 1e6
        size = deployment.feed(process, [f"s{number}" for number in range(streams)] * 5)
        size = max(
            size, deployment.feed(process, [f"s{number}" for number in range(streams)], labelled=False)
        )
        process.terminate()
    return idle, size, deployment.restore_seconds()


def main():
    argument_parser(__doc__).parse_args()
    with Cluster(full_jit=True) as cluster:
        with_labels, without_labels = (
            one_long_stream(cluster.bootstrap, labelled) for labelled in (True, False)
        )
        by_stream_count = {streams: many_streams(cluster.bootstrap, streams) for streams in (1, 100, 1000)}
    print_table(
        "MB of one stream's worker",
        ["labels", "1 million rows", "5 million", "10 million", "10 million / 1 million", "restore, s"],
        [
            [name, *(f"{size:.0f}" for size in sizes), f"{sizes[2] / sizes[0]:.2f}", f"{seconds:.2f}"]
            for name, (sizes, seconds) in (("come", with_labels), ("never come", without_labels))
        ],
    )
    rows = [
        [f"{n:,}", f"{idle:.0f}", f"{size:.0f}", f"{seconds:.2f}"]
        for n, (idle, size, seconds) in by_stream_count.items()
    ]
    print_table(
        "MB of a worker whose streams have had 5 batches, with one more waiting",
        ["streams", "idle", "with full windows", "restore, s"],
        rows,
    )


if __name__ == "__main__":
    main()
