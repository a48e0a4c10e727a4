"""Steady traffic from three producers: one uses each stream's own partition, and the others do not."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from driftknn.wire.encoding import encode_batch, encode_message
from tests.support import topics
from tests.support.workload import STREAMS, mixed_traffic

MESSAGES_A_SECOND = 60
RIGHT, WRONG, MOVING = range(3)
_PRODUCER_OF = {name.encode(): number % 3 for number, name in enumerate(STREAMS)}
IDLE, _IDLE_SECONDS = "idle", 2.5
"""A stream whose rows come so far apart that their timeouts end by the workers' ticks."""


class Traffic:
    def __init__(self, bootstrap, prefix, seed):
        self._place, self._records, self._sent = (bootstrap, prefix), mixed_traffic(seed), []
        self._lock, self._stop, self._stack = threading.Lock(), threading.Event(), ExitStack()
        self._connect()
        self.idle_rows, self._idle_since = 0, 0.0
        settings = {"label_timeout": "1s", "default_label": "quiet"}
        self._senders[RIGHT].send(encode_message("configure", IDLE, settings=settings))
        self._senders[RIGHT].send(encode_batch(IDLE, "seed", [[0]], labels=["seed"]))
        pool = ThreadPoolExecutor(1)
        self.feeding = pool.submit(self._feed)
        pool.shutdown(wait=False)

    def finish(self):
        """The records that were sent, but for those of IDLE."""
        self._stop.set()
        with self._stack:
            self.feeding.result()
            self._flush()
        return self._sent

    def spread_over(self, partitions):
        """One producer takes up added partitions, once: a second move could overtake the first."""
        with self._lock:
            if not self._moved:
                self._flush()
                self._senders[MOVING] = self._stack.enter_context(topics.sender_of(*self._place, 600))
                self._senders[MOVING]._partitions, self._moved = partitions, True

    @contextmanager
    def paused(self):
        """Everything sent is handled first, and new producers carry on afterwards."""
        with self._lock:
            self._flush()
            self._stack.close()
            topics.wait_until_handled(*self._place)
            yield
            self._connect()

    @contextmanager
    def paused_after_burst(self):
        """The workers are left busy with the burst. New producers carry on, with the same partitions."""
        with self._lock:
            for _ in range(5 * MESSAGES_A_SECOND):
                self._send_next()
            self._flush()
            self._stack.close()
            counts, moved = [sender._partitions for sender in self._senders], self._moved
            yield
            self._connect()
            for sender, count in zip(self._senders, counts, strict=True):
                sender._partitions = count
            self._moved = moved

    def _connect(self):
        self._senders = [self._stack.enter_context(topics.sender_of(*self._place, 600)) for _ in range(3)]
        self._senders[WRONG]._partitions, self._moved = 5, False

    def _flush(self):
        for sender in self._senders:
            sender.flush()

    def _feed(self):
        while not self._stop.wait(1 / MESSAGES_A_SECOND):
            with self._lock:
                self._send_next()
                if time.monotonic() - self._idle_since > _IDLE_SECONDS:
                    self._senders[RIGHT].send(encode_batch(IDLE, self.idle_rows, [[self.idle_rows]]))
                    self.idle_rows, self._idle_since = self.idle_rows + 1, time.monotonic()

    def _send_next(self):
        record = next(self._records)
        self._senders[_PRODUCER_OF[record.key]].send(record)
        self._sent.append(record)
