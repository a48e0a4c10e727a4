"""Rows a second through real Kafka, exactly once, beside the loops that a user would write.

Once a worker or a peer has joined its group, it is paused while its input topic is filled. The clock runs
from the moment it is resumed until a read_committed reader has the last score. Every search has one thread.

  throughput  batches of 1,000 rows, beside a scikit-learn loop and `driftknn evaluate`
  one-row     one-row batches, beside the release, and a River loop if River is installed
  scaling     two workers beside one
"""

import functools
import json
import os
import statistics
import tempfile
import time
from contextlib import ExitStack
from importlib.util import find_spec
from itertools import product

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import harness, release
from benchmarks.report import add_selection, argument_parser, print_table
from tests.support import topics
from tests.support.kafka import Cluster
from tests.support.processes import run_driftknn

# A paused worker sends no heartbeats, and must not lose its partitions.
LONG_SESSION = ("-X", "session.timeout.ms=120000")
RUNS, PAIRED_RUNS = 3, 7
ONE_ROW_MODELS = ("default", (), 45_312), ("auto", ("--auto",), 8000)
"""Each with its flags and its rows."""
RIVER_ROWS = 8000


def drain(bootstrap, prefix, processes, records, scores):
    """Seconds from resuming the processes until `scores` score records have been read."""
    with harness.reader(bootstrap, f"{prefix}.scores") as reader:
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


def worker_rate(
    bootstrap,
    chunks,
    encoding,
    runs,
    workers=1,
    streams=1,
    encode=harness.with_late_labels,
    flags=(),
    **options,
):
    """Rows a second, the median of the runs. `flags` are the worker's, and `options` its process's."""
    names = [harness.stream_name_on(partition, streams) for partition in range(streams)]
    turns = zip(*(encode(name, chunks, encoding) for name in names), strict=True)
    records, seconds = [record for turn in turns for record in turn], []
    for _ in range(runs):
        prefix = harness.new_prefix()
        with ExitStack() as stack:
            start = (
                harness.worker(bootstrap, prefix, "--partitions", streams, *LONG_SESSION, *flags, **options)
                for _ in range(workers)
            )
            processes = [stack.enter_context(each) for each in start]
            for each in processes:
                each.wait_until(lambda: each.metric("driftknn_partitions") == streams / workers)  # noqa: B023
            seconds.append(drain(bootstrap, prefix, processes, records, streams * (len(chunks) - 1)))
    return streams * len(chunks) * len(chunks[0].labels) / statistics.median(seconds)


def peer_rate(name, bootstrap, chunks, encode=harness.with_late_labels):
    prefix, records = harness.new_prefix(), list(encode("s", chunks, "json"))
    with harness.peer(name, bootstrap, prefix) as process:
        return (
            len(chunks)
            * len(chunks[0].labels)
            / drain(bootstrap, prefix, [process], records, len(chunks) - 1)
        )


def worker_and_evaluate_rates(bootstrap, chunks, runs):
    """Pairs of rates on the very same rows: the service's with Arrow, and then that of `evaluate`.

    `evaluate` runs on one core. The rate that it reports leaves out the time to read the file.
    """
    pin = functools.partial(os.sched_setaffinity, 0, {min(os.sched_getaffinity(0))})
    rows = pa.Table.from_batches([chunk.features for chunk in chunks])
    labels = pa.array([label for chunk in chunks for label in chunk.labels])
    with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
        pq.write_table(rows.append_column("label", labels), file.name)
        for _ in range(runs):
            served = worker_rate(bootstrap, chunks, "arrow", runs=1)
            line = run_driftknn("evaluate", file.name, "--json", preexec_fn=pin).stdout
            yield served, json.loads(line)["rows_per_second"]


def throughput(bootstrap, runs):
    rates, ratios = [], []
    # Electricity is sent 40 times over, because a worker would handle one copy in a single commit.
    for name, count in (("electricity", 1800), ("covertype", 581)):
        chunks = harness.dataset_batches(name, count)
        pairs = list(worker_and_evaluate_rates(bootstrap, chunks, runs or PAIRED_RUNS))
        arrow, offline = map(statistics.median, zip(*pairs, strict=True))
        shares = [served / evaluated for served, evaluated in pairs]
        as_json = worker_rate(bootstrap, chunks, "json", runs or RUNS)
        loop = peer_rate("scikit-learn", bootstrap, chunks)
        rates.append([name, *(f"{rate:,.0f}" for rate in (arrow, as_json, loop, offline))])
        share = f"{statistics.median(shares):.2f} ({min(shares):.2f} to {max(shares):.2f})"
        ratios.append([name, f"{arrow / loop:.1f}", f"{as_json / loop:.1f}", share])
    print_table(
        "Rows a second, one worker", ["data", "Arrow", "JSON", "scikit-learn loop", "`evaluate`"], rates
    )
    header = ["data", "Arrow / loop", "JSON / loop", "Arrow / `evaluate`, median (range)"]
    print_table("Ratios of those rates", header, ratios)


def one_row_batches(bootstrap, runs):
    """The worker and the release take turns. The slower models get the stream's first rows only."""
    chunks = harness.dataset_batches("electricity", 45_312, batch_size=1)
    forms = {
        "in the next message": harness.with_late_labels,
        "in the same message": harness.with_inline_labels,
    }
    rows = []
    for (model, flags, count), (form, encode) in product(ONE_ROW_MODELS, forms.items()):
        rate = functools.partial(
            worker_rate, bootstrap, chunks[:count], "json", 1, encode=encode, flags=flags
        )
        pairs = [(rate(), rate(**release.as_worker())) for _ in range(runs or RUNS)]
        own, released = map(statistics.median, zip(*pairs, strict=True))
        ratio = statistics.median(one / other for one, other in pairs)
        river = ""
        if not flags and find_spec("river"):
            river = f"{peer_rate('river', bootstrap, chunks[:RIVER_ROWS], encode):,.0f}"
        rows.append([model, form, f"{own:,.0f}", f"{released:,.0f}", f"{ratio:.2f}", river])
    header = ["model", "label", "driftknn", "the release", "driftknn / release", "River loop"]
    print_table("One-row batches of Electricity a second", header, rows)


def scaling(bootstrap, runs):
    rows = []
    for name, count in (("electricity", 1000), ("covertype", 300)):
        chunks = harness.dataset_batches(name, count)
        one, two = (
            worker_rate(bootstrap, chunks, "arrow", runs or RUNS, workers, streams=2) for workers in (1, 2)
        )
        rows.append([name, f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}"])
    print_table("Rows a second, two streams", ["data", "one worker", "two workers", "two / one"], rows)


PARTS = {"throughput": throughput, "one-row": one_row_batches, "scaling": scaling}


def main():
    parser = argument_parser(__doc__)
    add_selection(parser, PARTS)
    parser.add_argument(
        "--runs",
        type=int,
        help=f"runs for each median (default: {RUNS}, and {PAIRED_RUNS} beside `evaluate`)",
    )
    options = parser.parse_args()
    with Cluster(full_jit=True) as cluster:
        # These runs are not reported. They give the broker's JVM time to compile its hot code.
        worker_rate(cluster.bootstrap, harness.dataset_batches("electricity", 1000), "arrow", RUNS)
        for name in options.names:
            PARTS[name](cluster.bootstrap, options.runs)


if __name__ == "__main__":
    main()
