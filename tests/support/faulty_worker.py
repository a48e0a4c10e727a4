"""`driftknn worker` with a trap in its producer, so that a fault lands at a chosen step of a commit.

    python -m tests.support.faulty_worker TRAP_FILE [--no-transactions] worker ...

The file holds "STEP ACTION". The next commit that reaches the step removes the file and acts.
"""

import os
import signal
import sys
import threading
from pathlib import Path

from confluent_kafka import KafkaError, KafkaException

from driftknn.service.commit import Committer, PlainCommitter
from driftknn.service.worker import Worker
from driftknn_cli.main import main

STEPS = ("begin", "outputs", "state", "offsets", "commit", "committed")

ACTIONS = {
    "kill": signal.SIGKILL,
    "stop": signal.SIGSTOP,
    "abortable": KafkaError(KafkaError.UNKNOWN_MEMBER_ID, "injected", txn_requires_abort=True),
    "retriable": KafkaError(KafkaError._TIMED_OUT, "injected", retriable=True),
    "fatal": KafkaError(KafkaError._FATAL, "injected", fatal=True),
    "hang": None,
    "unflagged": KafkaError(KafkaError._UNKNOWN_PARTITION, "injected"),
}


class TrappedProducer:
    def __init__(self, producer, trap):
        self._producer, self._trap = producer, trap
        self._lock = threading.Lock()  # the offsets are sent by another thread than the state

    def __getattr__(self, name):
        return getattr(self._producer, name)

    def __len__(self):
        return len(self._producer)

    def begin_transaction(self):
        self._spring("begin")
        self._producer.begin_transaction()

    def produce(self, topic, *args, **options):
        if topic.endswith(".state"):
            self._spring("state")
        self._producer.produce(topic, *args, **options)
        if topic.endswith((".predictions", ".scores")):
            self._spring("outputs")

    def send_offsets_to_transaction(self, *args):
        self._spring("offsets")
        self._producer.send_offsets_to_transaction(*args)

    def commit_transaction(self, *args):
        self._spring("commit")
        # A commit whose answer was lost is asked for again, which the real client expects and ours would not.
        if not self.__dict__.pop("_committed", False):
            self._producer.commit_transaction(*args)
        self._committed = True
        self._spring("committed")
        self._committed = False

    def _spring(self, step):
        with self._lock:
            words = self._trap.read_text().split() if self._trap.exists() else []
            if words[:1] != [step]:
                return
            self._producer.flush(2)  # what came before the fault has reached the broker
            self._trap.unlink()
        if isinstance(action := ACTIONS[words[1]], KafkaError):
            raise KafkaException(action)
        if action is None:
            threading.Event().wait()
        os.kill(os.getpid(), action)


def program(trap, transactions=True):
    """What `WorkerProcess` takes as its `program`, to be run in the project's root."""
    return [sys.executable, "-m", __name__, trap, *["--no-transactions"] * (not transactions)]


if __name__ == "__main__":
    trap_file, real = Path(sys.argv.pop(1)), Committer._new_producer
    Committer._new_producer = lambda self, properties: TrappedProducer(real(self, properties), trap_file)
    if sys.argv[1] == "--no-transactions":
        del sys.argv[1]
        Worker._committer = lambda self, keeper: PlainCommitter(
            self._connection, keeper, self._identity, self.health
        )
    main()
