"""A time limit for Kafka calls that do not keep their own.

librdkafka's send_offsets_to_transaction can block for good after a broker restart, whatever its timeout, and
a consumer's close has no timeout at all.
"""

import threading
import time
from collections.abc import Callable, Generator
from queue import Empty, SimpleQueue
from typing import TypeVar

from confluent_kafka import KafkaError, KafkaException

T = TypeVar("T")
Steps = Generator[None, None, T]
"""Long work that yields often, so that the caller can poll the group, or drop the work for a rebalance."""


def sleep(seconds: float) -> Steps[None]:
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        time.sleep(0.02)
        yield


class _Caller:
    """A thread that is kept between calls, since starting one would add to every commit's latency."""

    def __init__(self) -> None:
        self.calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self.outcomes: SimpleQueue[BaseException | None] = SimpleQueue()
        threading.Thread(target=self._serve, name="kafka-call", daemon=True).start()

    def _serve(self) -> None:
        while call := self.calls.get():
            try:
                call()
            except BaseException as error:  # noqa: BLE001 - raised again by `Call.wait`
                self.outcomes.put(error)
            else:
                self.outcomes.put(None)
            del call  # or an idle thread would keep a client alive that its owner has dropped


_idle: SimpleQueue[_Caller] = SimpleQueue()


class Call:
    """A call that is under way in another thread."""

    def __init__(self, function: Callable[[], object]) -> None:
        self.function, self.hung = function, False
        try:
            self._caller = _idle.get_nowait()
        except Empty:
            self._caller = _Caller()
        self._caller.calls.put(function)

    def wait(self, seconds: float) -> None:
        """Raise what it raised, or a fatal KafkaException if it hangs: never use that client again."""
        try:
            error = self._caller.outcomes.get(timeout=seconds)
        except Empty:
            self.hung = True
            self._caller.calls.put(None)
            raise no_answer() from None
        _idle.put(self._caller)
        try:
            if error is not None:
                raise error
        finally:
            del error  # or a cycle through its traceback would keep a failed client alive, and retrying


def no_answer() -> KafkaException:
    return KafkaException(KafkaError(KafkaError._FATAL, "Kafka did not answer", fatal=True))
