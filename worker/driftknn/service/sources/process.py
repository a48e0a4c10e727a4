"""Runs a worker's sources in a forked process, since decoding and the model would take turns at the GIL.

Ten times a second that process reports on its sources, and the worker answers with what it knows of Kafka.
Each ends when the other does, however that ends.
"""

import gc
import logging
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection as Link
from typing import Any, NamedTuple, NoReturn, cast

from driftknn.core.errors import InputError
from driftknn.kafka import disposal
from driftknn.kafka.connection import Connection, SharedKnowledge
from driftknn.kafka.topics import TopicLayout
from driftknn.service.monitoring.health import Health, PartStates
from driftknn.service.monitoring.source_metrics import SourceMetrics
from driftknn.service.settings import WorkerSettings
from driftknn.service.sources.reader import SourceReader
from driftknn.service.sources.threads import STOP_SECONDS, SourceThreads, part_name
from driftknn.service.sources.writer import SourceWriter
from driftknn.service.transactions import KnownTopics

log = logging.getLogger("driftknn.worker")

_REPORT_SECONDS = 0.1
_LINK_CLOSED = EOFError, ConnectionError

_MetricsCall = tuple[str, str, tuple[Any, ...]]
"""A source's name, a method of its `SourceMetrics`, and the arguments."""


class _Report(NamedTuple):
    health: PartStates
    metrics: list[_MetricsCall]
    recheck_settings: bool


class _Answer(NamedTuple):
    layout: TopicLayout
    knowledge: SharedKnowledge
    stopping: bool


class SourceProcess:
    """The worker's side. It has the methods of `SourceThreads`."""

    def __init__(
        self,
        connection: Connection,
        settings: WorkerSettings,
        health: Health,
        metrics_of: Callable[[str], SourceMetrics],
    ) -> None:
        """Call this before any Kafka client or thread exists, since a forked process cannot use them."""
        self._connection, self._health = connection, health
        self._metrics = {name: metrics_of(name) for name in settings.sources}
        self._relay: threading.Thread | None = None
        self._failure: Exception | None = None
        child = _Child(connection, settings)
        self._link, far_end = Pipe()
        gc.freeze()  # a collection would write to, and so copy, the memory that the processes share
        if (pid := os.fork()) == 0:
            self._link.close()
            child.run(far_end)
        self.pid = pid
        far_end.close()

    def start(
        self, topics: KnownTopics, instance_id: str, writer: type[SourceWriter], reader: type[SourceReader]
    ) -> None:
        for name in self._metrics:
            self._health.add_part(part_name(name))
        arguments = topics, (instance_id, writer, reader)
        self._relay = threading.Thread(
            target=self._answer_reports, args=arguments, name="sources", daemon=True
        )
        self._relay.start()

    def check(self) -> None:
        """Raise what has ended the sources, which then ends the worker."""
        if self._failure is not None:
            raise self._failure

    def close(self) -> None:
        self._health.stopping.set()
        if self._relay is not None:
            self._relay.join(self._connection.timeout(STOP_SECONDS))
        with suppress(ChildProcessError):  # SIGCHLD is ignored, so the system has done the waiting
            if os.waitpid(self.pid, os.WNOHANG)[0] == 0:
                os.kill(self.pid, signal.SIGKILL)
                os.waitpid(self.pid, 0)

    def _answer_reports(self, topics: KnownTopics, start: object) -> None:
        def answer() -> _Answer:
            return _Answer(topics.layout, self._connection.knowledge(), self._health.stopping.is_set())

        try:
            self._link.send((answer(), start))
            while isinstance(report := self._link.recv(), _Report):
                self._health.copy_parts(report.health)
                for name, method, arguments in report.metrics:
                    getattr(self._metrics[name], method)(*arguments)
                if report.recheck_settings:
                    topics.recheck_settings()
                self._link.send(answer())
            self._failure = InputError(report)
        except _LINK_CLOSED:
            if not self._health.stopping.is_set():
                self._failure = ChildProcessError(
                    "the process that reads the sources has ended; unless it logged an error, it was killed, "
                    "perhaps for lack of memory"
                )
        except Exception as failure:  # noqa: BLE001 - `check` raises it in the worker's own thread
            self._failure = failure


class _Child:
    """The forked side. To the sources, it stands in for the worker's `TopicManager`."""

    layout: TopicLayout

    def __init__(self, connection: Connection, settings: WorkerSettings) -> None:
        self._connection, self._health = connection, Health()
        self._calls, self._recheck = deque[_MetricsCall](), threading.Event()
        self._threads = SourceThreads(
            connection, settings, self._health, lambda name: cast(SourceMetrics, _Recorder(name, self._calls))
        )

    def recheck_settings(self) -> None:
        self._recheck.set()

    def run(self, link: Link) -> NoReturn:
        """It never returns into the worker's own code, and runs none of the worker's exit handlers."""
        try:
            for number in (signal.SIGINT, signal.SIGTERM):  # the worker gets them too, and says when to stop
                signal.signal(number, signal.SIG_IGN)
            with suppress(*_LINK_CLOSED):
                self._serve(link)
        except Exception:
            log.exception("a source has failed")
        finally:
            os._exit(0)

    def _serve(self, link: Link) -> None:
        answer, start = link.recv()
        self._follow(answer)
        self._threads.start(self, *start)
        mistake = None
        try:
            while not answer.stopping:
                time.sleep(_REPORT_SECONDS)
                self._threads.check()
                link.send(self._report())
                self._follow(answer := link.recv())
        except InputError as error:
            mistake = str(error)
        self._threads.close()
        disposal.wait_for_all()
        if mistake is not None:
            link.send(mistake)

    def _follow(self, answer: _Answer) -> None:
        self.layout = answer.layout
        self._connection.follow(answer.knowledge)

    def _report(self) -> _Report:
        if recheck := self._recheck.is_set():
            self._recheck.clear()
        calls = [self._calls.popleft() for _ in range(len(self._calls))]
        return _Report(self._health.part_states(), calls, recheck)


class _Recorder:
    """Keeps the calls that are made on it, for the worker to make on the source's own `SourceMetrics`."""

    def __init__(self, name: str, calls: deque[_MetricsCall]) -> None:
        self._name, self._calls = name, calls

    def __getattr__(self, method: str) -> Callable[..., None]:
        return lambda *arguments: self._calls.append((self._name, method, arguments))
