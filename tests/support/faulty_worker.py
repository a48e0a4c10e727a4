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

from driftknn.service import worker
from driftknn.service.commit import Committer
from driftknn.service.embedded import PlainCommitter
from driftknn.service.sources.writer import SourceWriter
from driftknn_cli.main import main

STEPS = ("begin", "outputs", "state", "offsets", "commit", "committed")
STATE_AFTER_OUTPUTS = "state-after-outputs"
"""As "state", but only in a commit that has outputs. Many have none."""
SOURCE_STEPS = ("offsets", "commit", "committed")
"""A source's commit has these, which the file names as "source-offsets" and so on."""

ACTIONS = {
    "kill": signal.SIGKILL,
    "stop": signal.SIGSTOP,
    "abortable": KafkaError(KafkaError.UNKNOWN_MEMBER_ID, "injected", txn_requires_abort=True),
    "retriable": KafkaError(KafkaError._TIMED_OUT, "injected", retriable=True),
    "fatal": KafkaError(KafkaError._FATAL, "injected", fatal=True),
    "hang": None,
    "unflagged": KafkaError(KafkaError._UNKNOWN_PARTITION, "injected"),
}
_WORKER_PID = os.getpid()


class TrappedProducer:
    def __init__(self, producer, trap, kind):
        self._producer, self._trap, self._kind = producer, trap, kind
        self._lock = threading.Lock()  # the offsets are sent by another thread than the state

    def __getattr__(self, name):
        return getattr(self._producer, name)

    def __len__(self):
        return len(self._producer)

    def begin_transaction(self):
        self._trigger("begin")
        self._producer.begin_transaction()

    def produce(self, topic, *args, **options):
        if topic.endswith(".state"):
            self._trigger("state")
            if self.__dict__.pop("_has_outputs", False):
                self._trigger(STATE_AFTER_OUTPUTS)
        self._producer.produce(topic, *args, **options)
        if topic.endswith((".predictions", ".scores")):
            self._has_outputs = True
            self._trigger("outputs")

    def send_offsets_to_transaction(self, *args):
        self._trigger("offsets")
        self._producer.send_offsets_to_transaction(*args)

    def commit_transaction(self, *args):
        self._trigger("commit")
        # A commit whose answer was lost is asked for again, which the real client expects and ours would not.
        if not self.__dict__.pop("_committed", False):
            self._producer.commit_transaction(*args)
        self._committed = True
        self._trigger("committed")
        self._committed = False

    def _trigger(self, step):
        with self._lock:
            words = self._trap.read_text().split() if self._trap.exists() else []
            if words[:1] != [self._kind + step]:
                return
            self._producer.flush(2)  # what came before the fault has reached the broker
            self._trap.unlink()
        if isinstance(action := ACTIONS[words[1]], KafkaError):
            raise KafkaException(action)
        if action is None:
            threading.Event().wait()
        if action == signal.SIGKILL:  # a source's commit is in a second process
            os.kill(_WORKER_PID, action)
        os.kill(os.getpid(), action)


class NoTransactions(PlainCommitter):
    """Writes the outputs, then the state, then the offsets, so that a crash in between repeats outputs."""

    def commit(self, store, consumer, group_metadata):
        outputs = store.pending.outputs
        outputs[None] = store.state_records()  # the dict's last entry, and so the last to be written
        try:
            super().commit(store, consumer, group_metadata)
        finally:
            del outputs[None]


def program(trap, transactions=True):
    """What `WorkerProcess` takes as its `program`, to be run in the project's root."""
    return [sys.executable, "-m", __name__, trap, *["--no-transactions"] * (not transactions)]


def _set_trap(writer, trap, kind):
    real = writer._new_producer
    writer._new_producer = lambda self, properties: TrappedProducer(real(self, properties), trap, kind)


if __name__ == "__main__":
    trap_file = Path(sys.argv.pop(1))
    _set_trap(Committer, trap_file, "")
    _set_trap(SourceWriter, trap_file, "source-")
    if sys.argv[1] == "--no-transactions":
        del sys.argv[1]
        worker.KAFKA = worker.KAFKA._replace(committer=NoTransactions)
    main()
