"""Three workers and their brokers, and the faults that can be injected into them."""

import itertools
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from confluent_kafka.admin import NewPartitions

from driftknn.service.transactions import TRANSACTION_TIMEOUT_MS
from tests.chaos import source_traffic
from tests.support import events, faulty_worker, topics
from tests.support.processes import WorkerProcess, http_get, wait_until

ROOT = Path(__file__).parents[2]
PREFIX = "chaos"
SESSION_SECONDS = 2
"""Shorter than the default, only so that more faults fit in a run."""
PAST_EVERY_TIMEOUT = max(SESSION_SECONDS, TRANSACTION_TIMEOUT_MS / 1000) + 2


def _has_committed_since_now(worker):
    before = worker.metric("driftknn_commits_total")
    return lambda: worker.metric("driftknn_commits_total") > before


class Fleet:
    def __init__(self, cluster, folder, rng, transactions=True):
        self._cluster, self._folder, self._rng, self._transactions = cluster, folder, rng, transactions
        self._starts = itertools.count()
        self.workers, self.traffic, self.source_traffic = {}, None, None
        events.create(cluster.bootstrap, {source_traffic.EVENTS: 3, source_traffic.LABELS: 2})
        self._config = events.config_file(
            folder / "c.toml", sources={source_traffic.NAME: source_traffic.SOURCE}
        )
        for slot in range(3):
            self._start(slot)

    def close(self):
        for worker in self.workers.values():
            worker.close()

    def check(self):
        """No fault may end a worker that it did not kill."""
        for worker in self.workers.values():
            if not worker.running:
                raise ChildProcessError(f"{worker.name} ended by itself\n{worker.log_tail()}")

    def wait_ready(self):
        def ready():
            self.check()
            return all(worker.status("/readyz") == 200 for worker in self.workers.values())

        wait_until(ready, 180, "every worker to be ready")

    def wait_for_progress(self):
        """A worker that says it is ready must also commit."""
        for worker in self.workers.values():
            worker.wait_until(_has_committed_since_now(worker), 120, f"{worker.name} to commit")

    def compact_often(self):
        topics.alter(self._cluster.bootstrap, f"{PREFIX}.state", {"segment.ms": 5000})

    def kill(self):
        slot = self._any()
        self.workers[slot].kill()
        self._start(slot)

    def kill_in_commit(self, step=None):
        slot = self._trap("kill", step)
        self.workers[slot].wait()
        self._start(slot)

    def kill_in_source_commit(self):
        self.kill_in_commit(f"source-{self._rng.choice(faulty_worker.SOURCE_STEPS)}")

    def freeze_in_source_commit(self):
        self._thaw(self.workers[self._trap("stop", f"source-{self._rng.choice(faulty_worker.SOURCE_STEPS)}")])

    def terminate(self):
        slot = self._any()
        assert self.workers[slot].terminate() == 0, self.workers[slot].log_tail()
        self._start(slot)

    def freeze(self):
        worker = self.workers[self._any()]
        worker.pause()
        self._thaw(worker)

    def freeze_in_commit(self):
        self._thaw(self.workers[self._trap("stop")])

    def join_during_restore(self):
        """A worker is held just before it joins, and let go once another is restoring."""
        late, leaver, stayer = self._rng.sample(sorted(self.workers), 3)
        self.workers[late].kill()
        self._start(late)
        self.workers[late].wait_until(lambda: self._phase(late) != "", 120, "the port to open")
        self.workers[late].pause()
        self.workers[leaver].kill()
        deadline = time.monotonic() + 10
        while self._phase(stayer) != "restoring" and time.monotonic() < deadline:
            time.sleep(0.002)
        # Holding the restore makes sure that the join lands inside it.
        self.workers[stayer].pause()
        self.workers[late].resume()
        time.sleep(SESSION_SECONDS / 2)
        self.workers[stayer].resume()
        self._start(leaver)

    def restart_broker(self):
        with self._broker_down():
            pass

    def restart_broker_slowly(self):
        """As on an overloaded machine, the broker runs only in snatches until a while after it is up."""
        with self._broker_down() as node:
            broker, snatches_after = (
                self._cluster.start(node, wait=False).process(node),
                self._rng.randrange(8),
            )
            while broker.running and snatches_after >= 0:
                time.sleep(self._rng.uniform(0.05, 0.7))
                broker.pause()
                time.sleep(self._rng.uniform(0.1, 1.5))
                broker.resume()
                snatches_after -= "Kafka Server started" in broker.log()

    @contextmanager
    def _broker_down(self):
        """A lone broker's restart can cut producers off for good, so they send a burst and then wait."""
        node = self._rng.choice(self._cluster.nodes)
        with ExitStack() as stack:
            if len(self._cluster.nodes) == 1:
                stack.enter_context(self.source_traffic.paused())
                stack.enter_context(self.traffic.paused_after_burst())
            self._rng.choice([self._cluster.stop, self._cluster.kill])(node)
            yield node
            self._cluster.start(node)

    def start_duplicate(self):
        with self._worker(self.workers[self._any()].instance_id, "duplicate", next(self._starts)) as second:
            assert second.wait(180) == 2, second.log_tail()
            assert "another worker is running" in second.log(), second.log_tail()

    def add_partitions(self):
        admin, topic = topics.admin_of(self._cluster.bootstrap), f"{PREFIX}.input"
        count = len(topics.ends(admin, topic)) + self._rng.randint(1, 3)
        topics.done(admin.create_partitions([NewPartitions(topic, count)], operation_timeout=30))
        wait_until(lambda: len(topics.ends(admin, topic)) == count)
        self.traffic.spread_over(count)

    def delete_input(self):
        """Waits until all input is handled, since unread input would be lost with the topic."""
        with self.source_traffic.paused():
            self.source_traffic.wait_until_read(self.check)
            with self.traffic.paused():
                topics.delete(topics.admin_of(self._cluster.bootstrap), f"{PREFIX}.input")

    def delete_state(self):
        """Deletes the state while every worker holds its streams, and waits until all are saved again."""

        def rewrites(worker):
            return worker.metric("driftknn_topics_replaced_total", topic=f"{PREFIX}.state")

        time.sleep(SESSION_SECONDS)
        self.wait_ready()
        before = {worker: rewrites(worker) for worker in self.workers.values()}
        topics.delete(topics.admin_of(self._cluster.bootstrap), f"{PREFIX}.state")
        self._until_each(lambda worker: rewrites(worker) > before[worker])
        self.compact_often()

    def outage(self):
        """Every broker stops answering for longer than a transaction may stay open."""
        brokers = [self._cluster.process(node) for node in self._cluster.nodes]
        for broker in brokers:
            broker.pause()
        time.sleep(PAST_EVERY_TIMEOUT)
        for broker in brokers:
            broker.resume()

    def _until_each(self, condition):
        for worker in self.workers.values():
            worker.wait_until(partial(condition, worker), 180)

    def _any(self):
        return self._rng.choice(sorted(self.workers))

    def _phase(self, slot):
        return http_get(self.workers[slot].port, "/readyz")[1].strip()

    def _trap(self, action, step=None):
        """Returns the worker's slot once its next commit has met the trap."""
        slot = self._any()
        trap = self._folder / f"trap-{slot}"
        trap.write_text(f"{step or self._rng.choice(faulty_worker.STEPS)} {action}")
        self.workers[slot].wait_until(lambda: not trap.exists(), 120, "a commit")
        return slot

    def _thaw(self, worker):
        # The shorter sleep loses the partitions with the transaction still open; the longer loses both.
        time.sleep(self._rng.choice([SESSION_SECONDS + 1, PAST_EVERY_TIMEOUT]))
        worker.resume()

    def _start(self, slot):
        """Half of the replacements have a new id, and so cannot abort what the dead worker left open."""
        number, before = next(self._starts), self.workers.get(slot)
        if before:
            before.close()
        instance_id = before.instance_id if before and self._rng.random() < 0.5 else f"worker-{number}"
        self.workers[slot] = self._worker(instance_id, slot, number)

    def _worker(self, instance_id, slot, number):
        return WorkerProcess(
            *(self._cluster.bootstrap, PREFIX, "--threads", 1, *self._config),
            *("-X", f"session.timeout.ms={SESSION_SECONDS * 1000}"),
            instance_id=instance_id,
            program=faulty_worker.program(self._folder / f"trap-{slot}", self._transactions),
            cwd=ROOT,
            log_path=self._folder / f"worker-{number}.log",
        )


FAULTS = {
    "kill -9": Fleet.kill,
    "kill -9 inside a commit": Fleet.kill_in_commit,
    "SIGTERM": Fleet.terminate,
    "SIGSTOP, then SIGCONT": Fleet.freeze,
    "SIGSTOP inside a commit": Fleet.freeze_in_commit,
    "kill -9 inside a source's commit": Fleet.kill_in_source_commit,
    "SIGSTOP inside a source's commit": Fleet.freeze_in_source_commit,
    "a join during a restore": Fleet.join_during_restore,
    "a broker restart": Fleet.restart_broker,
    "a slow broker restart": Fleet.restart_broker_slowly,
    "a duplicate instance id": Fleet.start_duplicate,
    "added partitions": Fleet.add_partitions,
    "a deleted input topic": Fleet.delete_input,
    "a deleted state topic": Fleet.delete_state,
    "an outage of every broker": Fleet.outage,
}
