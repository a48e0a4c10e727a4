"""One run: traffic, faults, and the verdict."""

import json
import random
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass

from tests.chaos.fleet import PREFIX, Fleet
from tests.chaos.source_traffic import SourceTraffic
from tests.chaos.traffic import IDLE, Traffic
from tests.support import topics
from tests.support.kafka import Cluster
from tests.support.processes import wait_until
from tests.support.workload import undisturbed


@dataclass
class Verdict:
    messages: int
    events: int
    """Read by a source. Each must have one output and one score, which the counts of faults include."""
    expected: int
    lost: int
    twice: int
    different: int
    out_of_order: int
    """Counts outputs of one stream that are all there but not in order."""
    aborted: int
    """Records that were written and that a read_committed reader never sees."""

    @property
    def exact(self):
        return not (self.lost or self.twice or self.different or self.out_of_order)


def by_batch(outputs):
    """The idle stream's outputs depend on when its ticks came, but each batch gets one of each kind."""
    return {
        place: [json.loads(value)["batch"] for value in values] if place[1] == IDLE.encode() else values
        for place, values in outputs.items()
    }


def compare(records, idle_rows, source_traffic, committed, written):
    aborted = sum(map(len, written.values())) - sum(map(len, committed.values()))
    faults = source_traffic.take_faults(committed)
    expected, committed = undisturbed(records), by_batch(committed)
    expected |= {(kind, IDLE.encode()): list(range(idle_rows)) for kind in ("predictions", "scores")}
    for place in expected.keys() | committed.keys():
        wanted, found = expected.get(place, []), committed.get(place, [])
        due, came = Counter(wanted), Counter(found)
        faults["lost"] += (due - came).total()
        for value, count in (came - due).items():
            faults["twice" if value in due else "different"] += count
        faults["out_of_order"] += due == came and wanted != found
    counts = (faults[name] for name in ("lost", "twice", "different", "out_of_order"))
    return Verdict(len(records), faults["events"], sum(map(len, expected.values())), *counts, aborted)


def idle_rows_waiting(fleet):
    return sum(worker.metric("driftknn_rows_waiting", stream=IDLE) for worker in fleet.workers.values())


def run(faults, folder, *, seed, brokers=1, transactions=True):
    """Applies each of `faults` to the fleet in turn. The workers' logs are left in `folder`."""
    rng = random.Random(seed)
    # Compaction runs all the time, so that restores meet it.
    cleaner = {"log.cleaner.backoff.ms": 1000}
    with Cluster(brokers, cleaner) as cluster, closing(Fleet(cluster, folder, rng, transactions)) as fleet:
        fleet.wait_ready()
        fleet.compact_often()
        fleet.source_traffic = source_traffic = SourceTraffic(cluster.bootstrap, PREFIX)
        fleet.traffic = traffic = Traffic(cluster.bootstrap, PREFIX, seed)
        try:
            for fault in faults:
                time.sleep(rng.random())
                fault(fleet)
                fleet.wait_ready()
                if traffic.feeding.done() or source_traffic.feeding.done():
                    break
                fleet.wait_for_progress()
        finally:
            records = traffic.finish()
            source_traffic.finish()
        source_traffic.wait_until_read(fleet.check)
        topics.wait_until_handled(cluster.bootstrap, PREFIX, 300, fleet.check)
        wait_until(lambda: not idle_rows_waiting(fleet), what="the idle stream's last timeout")
        for worker in fleet.workers.values():
            assert worker.terminate() == 0, worker.log_tail()
        committed = topics.published(cluster.bootstrap, PREFIX)
        written = topics.published(cluster.bootstrap, PREFIX, "read_uncommitted")
        return compare(records, traffic.idle_rows, source_traffic, committed, written)
