"""A time limit for Kafka calls that do not keep their own.

librdkafka's send_offsets_to_transaction can block for good after a broker restart, whatever its timeout, and
a consumer's close has no timeout at all.
"""

import time
from collections.abc import Callable, Generator
from typing import TypeVar

from confluent_kafka import KafkaError, KafkaException

from driftknn.core.threads import ThreadPool

T = TypeVar("T")
Steps = Generator[None, None, T]
"""Long work that yields often, so that the caller can poll the group, or drop the work for a rebalance."""

# Threads are kept between calls, since starting one would add to the latency of every commit.
_pool = ThreadPool("kafka-call")


def sleep(seconds: float) -> Steps[None]:
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        time.sleep(0.02)
        yield


class Call:
    """A call that is under way on another thread. If it hangs, later calls get other threads."""

    def __init__(self, function: Callable[[], object]) -> None:
        self.function, self.hung = function, False
        self._task = _pool.submit(function)

    def wait(self, seconds: float) -> None:
        """Raise what the call raised. If it hangs, raise a fatal error: its client must not be used again."""
        if not self._task.wait(seconds):
            self.hung = True
            raise no_answer()


def no_answer() -> KafkaException:
    return KafkaException(KafkaError(KafkaError._FATAL, "Kafka did not answer", fatal=True))
