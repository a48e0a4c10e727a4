"""A source beside two hand-written loops, on JSON events: events a second, and the latency at light load.

The bare loop parses each event and writes one record for it, in transactions. The scikit-learn loop gathers
1,000 events, joins their labels by id, and predicts with the same model; it has no transactions.
"""

import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import orjson
from confluent_kafka import Producer

from benchmarks import harness
from benchmarks.report import add_selection, argument_parser, print_table
from tests.support import events, topics
from tests.support.kafka import Cluster
from tests.support.parts import real_data
from tests.support.payments import STREAM, Payments
from tests.support.processes import Process, WorkerProcess

WARM_UP_SHARE, PAUSE_SECONDS, LABEL_DELAY_ROWS = 0.2, 0.02, 1000


class Topics:
    """Events on three partitions, and their labels on two."""

    def __init__(self, bootstrap, payments):
        self.bootstrap, self.payments, self.prefix = bootstrap, payments, harness.new_prefix()
        self.events, self.labels = f"{self.prefix}.events", f"{self.prefix}.labels"
        events.create(bootstrap, {self.events: 3, self.labels: 2})

    def fill(self, rows, every_label):
        """Either every row's label comes a batch later, or only frauds have one, up to a week later."""
        payments, records = self.payments, self.payments.events[:rows]
        events.produce(self.bootstrap, self.events, records)
        labels = [
            {"value": {"payment_id": id, "class": label}, "timestamp": later["timestamp"]}
            for (id, label), later in zip(payments.truth.items(), records[LABEL_DELAY_ROWS:], strict=False)
        ]
        events.produce(self.bootstrap, self.labels, labels if every_label else payments.chargebacks)

    @contextmanager
    def workers(self, count, every_label):
        """Yields the output topic once the workers have been started."""
        prefix = harness.new_prefix()
        source, stream = self.payments.source(self.events, self.labels, f"{prefix}.output"), {}
        if every_label:
            source["labels"] = {"topic": self.labels, "id": "payment_id", "label": "class"}
        else:
            stream = STREAM
        events.create(self.bootstrap, {source["output"]: 3})
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            config = events.config_file(Path(folder, "c.toml"), sources={"s": source}, streams={"s": stream})
            for _ in range(count):
                stack.enter_context(WorkerProcess(self.bootstrap, prefix, *config))
            yield source["output"]

    @contextmanager
    def peer(self, name):
        output = f"{harness.new_prefix()}.output"
        events.create(self.bootstrap, {output: 3})
        command = (sys.executable, "-m", "benchmarks.event_peers", name, self.bootstrap, self.prefix, output)
        with Process(*command, *self.payments.features, env=harness.ONE_THREAD):
            yield output


def events_a_second(bootstrap, server, rows):
    """By the end offsets of the output, which are read cheaply. The time starts with the first of them."""
    admin, first, deadline = topics.admin_of(bootstrap), None, time.monotonic() + 600
    with server as output:
        while (done := sum(topics.ends(admin, output).values())) < rows:
            if first is None and done:
                first = done, time.perf_counter()
            assert time.monotonic() < deadline, f"only {done:,} of {rows:,} outputs came"
            time.sleep(0.02)
        return (done - first[0]) / (time.perf_counter() - first[1])


def throughput(bootstrap, payments, options):
    rows, table = len(payments.events), []
    for every_label in (False, True):
        place = Topics(bootstrap, payments)
        place.fill(rows, every_label)
        servers = {
            "one worker": lambda p=place, e=every_label: p.workers(1, e),
            "two workers": lambda p=place, e=every_label: p.workers(2, e),
            "bare loop": lambda p=place: p.peer("bare"),
            "scikit-learn loop": lambda p=place: p.peer("scikit-learn"),
        }
        rates = {name: [] for name in servers if every_label or name != "scikit-learn loop"}
        for _ in range(options.runs):
            for name, found in rates.items():
                found.append(events_a_second(bootstrap, servers[name](), rows))
        one = statistics.median(rates["one worker"])
        for name, found in rates.items():
            rate, case = statistics.median(found), "for every event" if every_label else "for frauds alone"
            table.append([case, name, f"{rate:,.0f}", f"{one / rate:.2f}"])
    print_table(
        "Events a second, from a backlog", ["labels", "served by", "events/s", "one worker / this"], table
    )


def latency(bootstrap, payments, options):
    """Each event goes to the worker and then to the bare loop, so both see the same load on the machine."""
    places, times, known = [Topics(bootstrap, payments) for _ in range(2)], ([], []), 2 * LABEL_DELAY_ROWS
    producer = Producer({"bootstrap.servers": bootstrap, "linger.ms": 0})
    with ExitStack() as stack:
        outputs = [
            stack.enter_context(places[0].workers(1, True)),
            stack.enter_context(places[1].peer("bare")),
        ]
        readers = [stack.enter_context(harness.reader(bootstrap, output)) for output in outputs]
        for place, reader in zip(places, readers, strict=True):
            place.fill(known, every_label=True)
            assert len(reader.consume(known, 120)) == known
        for record in payments.events[known : known + options.events]:
            for place, reader, found in zip(places, readers, times, strict=True):
                began = time.perf_counter()
                producer.produce(place.events, record["value"], record["key"])
                answer = reader.poll(30)
                found.append(1000 * (time.perf_counter() - began))
                assert orjson.loads(answer.value())["prediction"] is not None
                time.sleep(PAUSE_SECONDS)
    producer.flush()
    own, bare = (np.percentile(each[int(WARM_UP_SHARE * len(each)) :], [50, 99]) for each in times)
    rows = [
        [name, f"{one:.1f}", f"{other:.1f}", f"{one / other:.2f}"]
        for name, one, other in zip(("median", "p99"), own, bare, strict=True)
    ]
    header = ["statistic", "driftknn", "bare loop", "driftknn / bare"]
    print_table("Milliseconds from an event to its committed prediction", header, rows)


def main():
    parts = {"throughput": throughput, "latency": latency}
    parser = argument_parser(__doc__)
    add_selection(parser, parts)
    parser.add_argument("--runs", type=int, default=3, help="of each throughput, whose median is shown")
    parser.add_argument("--events", type=int, default=1000, help="for the latency")
    options = parser.parse_args()
    payments = Payments(real_data())
    with Cluster(full_jit=True) as cluster:
        for name in options.names:
            parts[name](cluster.bootstrap, payments, options)


if __name__ == "__main__":
    main()
