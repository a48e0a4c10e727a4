"""Rows a second through real Kafka, exactly once, beside the loops that a user would write.

A consumer that has joined its group is paused while its topic is filled. The clock runs from its release
until a read_committed reader has the last score. Every search has one thread.
"""

import functools
import json
import os
import statistics
import tempfile
import time
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import rig
from benchmarks.report import table, target, targets
from tests.support import topics
from tests.support.kafka import Cluster
from tests.support.processes import run_driftknn

PATIENT = ("-X", "session.timeout.ms=120000")  # it must not lose its partitions while it is paused
RUNS, PAIRS = 3, 7


def drain(bootstrap, prefix, processes, records, scores):
    """Seconds until that many scores can be read."""
    with rig.reader(bootstrap, f"{prefix}.scores") as reader:
        for process in processes:
            process.pause()
        topics.send(bootstrap, prefix, records)
        began = time.perf_counter()
        for process in processes:
            process.resume()
        while scores:
            scores -= len(reader.consume(min(scores, 10_000), 0.05))
            assert all(process.running for process in processes), processes[0].log_tail()
        return time.perf_counter() - began


def ours(bootstrap, chunks, encoding, workers=1, streams=1, encode=rig.records_of, runs=RUNS):
    """Rows a second, the median of the runs."""
    names = [rig.stream_on(partition, streams) for partition in range(streams)]
    turns = zip(*(encode(name, chunks, encoding) for name in names), strict=True)
    records, seconds = [record for turn in turns for record in turn], []
    for _ in range(runs):
        prefix = rig.new_prefix()
        with ExitStack() as stack:
            start = (rig.worker(bootstrap, prefix, "--partitions", streams, *PATIENT) for _ in range(workers))
            fleet = [stack.enter_context(each) for each in start]
            for each in fleet:
                each.wait_until(lambda: each.metric("driftknn_partitions") == streams / workers)  # noqa: B023
            seconds.append(drain(bootstrap, prefix, fleet, records, streams * (len(chunks) - 1)))
    return streams * len(chunks) * len(chunks[0].labels) / statistics.median(seconds)


def theirs(name, bootstrap, chunks, encode=rig.records_of):
    prefix, records = rig.new_prefix(), list(encode("s", chunks, "json"))
    with rig.peer(name, bootstrap, prefix) as process:
        return (
            len(chunks)
            * len(chunks[0].labels)
            / drain(bootstrap, prefix, [process], records, len(chunks) - 1)
        )


def beside_evaluate(bootstrap, chunks):
    """Pairs of rates on the very same rows: the service's with Arrow, and then that of `evaluate`.

    That is the rate which `evaluate` reports on one core, so it leaves out the reading of the file.
    """
    pin = functools.partial(os.sched_setaffinity, 0, {min(os.sched_getaffinity(0))})
    rows = pa.Table.from_batches([chunk.features for chunk in chunks])
    labels = pa.array([label for chunk in chunks for label in chunk.labels])
    with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
        pq.write_table(rows.append_column("label", labels), file.name)
        for _ in range(PAIRS):
            served = ours(bootstrap, chunks, "arrow", runs=1)
            line = run_driftknn("evaluate", file.name, "--json", preexec_fn=pin).stdout
            yield served, json.loads(line)["rows_per_second"]


def batches(bootstrap):
    rows, results = [], []
    # Electricity is sent 40 times over, since it would be gone in one commit.
    for name, count in (("electricity", 1800), ("covertype", 581)):
        chunks = rig.chunks_of(name, count)
        pairs = list(beside_evaluate(bootstrap, chunks))
        arrow, offline = map(statistics.median, zip(*pairs, strict=True))
        shares = [served / evaluated for served, evaluated in pairs]
        text, plain = ours(bootstrap, chunks, "json"), theirs("scikit-learn", bootstrap, chunks)
        rates = (f"{rate:,.0f}" for rate in (arrow, text, plain, offline))
        rows.append([name, *rates, f"{min(shares):.2f} to {max(shares):.2f}"])
        results += [
            target(f"{name}, Arrow, over the scikit-learn loop", arrow / plain, 8),
            target(f"{name}, JSON, over the scikit-learn loop", text / plain, 4),
            target(f"{name}, Arrow, over `evaluate`", statistics.median(shares), 0.6),
        ]
    header = ["data", "Arrow", "JSON", "scikit-learn loop", "`evaluate`", "Arrow over it, by pair"]
    table("Rows a second, one worker", header, rows)
    return results


def second_worker(bootstrap):
    rows = []
    for name, count in (("electricity", 1000), ("covertype", 300)):
        chunks = rig.chunks_of(name, count)
        one, two = (ours(bootstrap, chunks, "arrow", workers, streams=2) for workers in (1, 2))
        rows.append([name, f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}"])
    table("Rows a second, two streams", ["data", "one worker", "two workers", "ratio"], rows)


def row_by_row(bootstrap):
    """The whole of Electricity. The target is 5,000 a second, or else 5 times River."""
    chunks = rig.chunks_of("electricity", 45_312, batch_size=1)
    forms = {"in the next message": rig.records_of, "in the same message": rig.with_own_labels}
    rows, results = [], []
    for form, encode in forms.items():
        own, other = (
            ours(bootstrap, chunks, "json", encode=encode),
            theirs("river", bootstrap, chunks, encode),
        )
        rows.append([form, f"{own:,.0f}", f"{other:,.0f}", f"{own / other:.1f}"])
        results.append(
            target(f"One-row batches, label {form}, over the target", own / min(5000, 5 * other), 1)
        )
    table("One-row batches a second", ["label", "driftknn", "River loop", "ratio"], rows)
    return results


def main():
    with Cluster(full_jit=True) as cluster:
        ours(cluster.bootstrap, rig.chunks_of("electricity", 1000), "arrow")  # warms the broker's JVM
        results = batches(cluster.bootstrap) + row_by_row(cluster.bootstrap)
        second_worker(cluster.bootstrap)
    targets(results)


if __name__ == "__main__":
    main()
