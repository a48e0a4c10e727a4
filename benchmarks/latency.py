"""At light load, the time from sending a batch to reading its committed prediction.

The peer is an echo, which only copies each message to an output topic in a transaction of its own. Each
batch goes to the worker and then to the echo, so that both see the same load on the machine.
"""

import time
from contextlib import ExitStack

import numpy as np

from benchmarks import harness
from benchmarks.report import argument_parser, print_table
from tests.support import topics
from tests.support.kafka import Cluster

WARM_UP, BATCHES, PAUSE_SECONDS = 200, 1000, 0.02


def measure(bootstrap, size, threads):
    """Milliseconds for each batch: the worker's, and the echo's."""
    records = list(
        harness.with_late_labels(
            "s", harness.dataset_batches("electricity", WARM_UP + BATCHES, size), "arrow"
        )
    )
    prefixes, times = (harness.new_prefix(), harness.new_prefix()), ([], [])
    with ExitStack() as stack:
        stack.enter_context(harness.worker(bootstrap, prefixes[0], "--partitions", 1, threads=threads))
        stack.enter_context(harness.peer("echo", bootstrap, prefixes[1]))
        senders = [stack.enter_context(topics.sender_of(bootstrap, each)) for each in prefixes]
        readers = [stack.enter_context(harness.reader(bootstrap, f"{each}.predictions")) for each in prefixes]
        for record in records[:2]:  # a worker predicts nothing before it has labels
            senders[0].send(record)
        for batch, labels in zip(records[2::2], records[3::2], strict=True):
            for sender, reader, found in zip(senders, readers, times, strict=True):
                began = time.perf_counter()
                sender.send(batch)
                assert reader.poll(30).error() is None
                found.append(1000 * (time.perf_counter() - began))
                time.sleep(PAUSE_SECONDS)
                sender.send(labels)
                time.sleep(PAUSE_SECONDS)
    return [found[WARM_UP:] for found in times]


def main():
    argument_parser(__doc__).parse_args()
    rows = []
    with Cluster(full_jit=True) as cluster:
        for size, threads in ((1000, 1), (1000, None), (100, 1)):
            times = measure(cluster.bootstrap, size, threads)
            own, echo = (np.percentile(each, [50, 99]) for each in times)
            case = f"{size:,} rows, {'one thread' if threads else 'default threads'}"
            for name, one, other in zip(("median", "p99"), own, echo, strict=True):
                rows.append([case, name, f"{one:.1f}", f"{other:.1f}", f"{one / other:.2f}"])
    header = ["batch", "statistic", "driftknn", "transactional echo", "driftknn / echo"]
    print_table("Milliseconds for a batch of Electricity", header, rows)


if __name__ == "__main__":
    main()
