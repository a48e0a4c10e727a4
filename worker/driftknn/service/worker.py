"""The worker's life: start up, run the consumer loop, and stop cleanly."""

import gc
import logging
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

from driftknn.core import search
from driftknn.core.warmup import LOADING, warm_up
from driftknn.cpus import respect_cpu_quota
from driftknn.kafka import disposal
from driftknn.kafka.admin import Admin
from driftknn.kafka.connection import Connection
from driftknn.kafka.embedded import is_embedded
from driftknn.service import embedded
from driftknn.service.commit import Committer
from driftknn.service.consumer_loop import ConsumerLoop
from driftknn.service.duplicate_id import DuplicateIdWatch, ProcessIdentity
from driftknn.service.monitoring import watchdog
from driftknn.service.monitoring.health import Health, StatusServer, Stopped
from driftknn.service.monitoring.metrics import Metrics
from driftknn.service.restore import Restorer
from driftknn.service.settings import WorkerSettings
from driftknn.service.sources.process import SourceProcess
from driftknn.service.sources.reader import SourceReader
from driftknn.service.sources.threads import SourceThreads
from driftknn.service.sources.writer import SourceWriter
from driftknn.service.topic_manager import TopicManager

log = logging.getLogger("driftknn.worker")


class Backend(NamedTuple):
    """The parts of a worker that depend on the kind of broker."""

    topic_manager: type[TopicManager]
    committer: type[Committer]
    restorer: type[Restorer]
    consumer_loop: type[ConsumerLoop]
    source_writer: type[SourceWriter]
    source_reader: type[SourceReader]
    load_kernels: Callable[[WorkerSettings], None]


# Every kernel is loaded, or one stream's new settings would hold up the others while a kernel compiles.
KAFKA = Backend(
    TopicManager, Committer, Restorer, ConsumerLoop, SourceWriter, SourceReader, lambda _: warm_up()
)
EMBEDDED = Backend(
    embedded.FixedTopics,
    embedded.PlainCommitter,
    embedded.EmptyRestorer,
    embedded.Loop,
    embedded.PlainSourceWriter,
    embedded.Reader,
    embedded.warm_up,
)


class Worker:
    """Serves metrics as soon as it is created. `run` serves streams until any thread calls `stop`."""

    def __init__(self, connection: Connection, settings: WorkerSettings) -> None:
        self._connection, self._settings = connection, settings
        self.health = Health()
        self._metrics = Metrics(settings, connection.topics, self.health)
        # Windows cannot fork, and macOS's own libraries may crash in a forked process.
        sources = SourceProcess if settings.sources and sys.platform == "linux" else SourceThreads
        self._sources = sources(connection, settings, self.health, self._metrics.of_source)
        if isinstance(self._sources, SourceProcess):
            self._metrics.add_source_process(self._sources.pid)
        host, port = settings.service.metrics_host, settings.service.metrics_port
        self.server = StatusServer(host, port, self.health, self._metrics.registry)
        default_id = f"{socket.gethostname()}-{self.server.port}"
        self._identity = ProcessIdentity(settings.service.instance_id or default_id)

    def stop(self) -> None:
        self.health.stopping.set()

    def run(self) -> None:
        connection, settings, health, identity = self._connection, self._settings, self.health, self._identity
        with ExitStack() as stack, suppress(Stopped):
            stack.callback(self.server.close)
            stack.callback(self.stop)
            stack.callback(disposal.wait_for_all)
            sources = stack.enter_context(closing(self._sources))
            admin = stack.enter_context(closing(Admin(connection, health.statistics_of("admin"))))
            backend = self._wait_for_broker(admin)
            topics = backend.topic_manager(connection, admin, settings, health)
            topics.start()
            health.phase = "loading the search kernels"
            log.info(LOADING)
            respect_cpu_quota()
            search.set_threads(settings.service.threads)
            backend.load_kernels(settings)
            gc.freeze()  # the compiler's many objects are never garbage, so collections need not visit them
            threading.Thread(target=watchdog.watch, args=(health,), name="watchdog", daemon=True).start()
            health.phase = "starting transactions"
            committer = stack.enter_context(closing(backend.committer(connection, topics, identity, health)))
            committer.open()
            duplicates = stack.enter_context(closing(DuplicateIdWatch(connection, topics, identity, health)))
            restorer = stack.enter_context(closing(backend.restorer(connection, topics, settings)))
            sources.start(topics, identity.instance_id, backend.source_writer, backend.source_reader)
            while not health.stopping.is_set():
                health.phase = "waiting for the topics"
                topics.wait_until_prepared()
                committer.open()
                loop = backend.consumer_loop(connection, topics, committer, restorer, health, self._metrics)
                with closing(loop):
                    loop.run(duplicates.check, sources.check)
        log.info("stopped")

    def _wait_for_broker(self, admin: Admin) -> Backend:
        while (metadata := self._connection.try_metadata(admin.client, self._connection.timeout(1))) is None:
            self.health.connected = False
            self._connection.warn_unreachable()
            admin.replace_if_stuck()
            self.health.sleep(0.1)
        self.health.connected = True
        return EMBEDDED if is_embedded(metadata) else KAFKA
