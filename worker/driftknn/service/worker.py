"""The service as a whole: start up, stay a member of the group, and stop cleanly."""

import gc
import logging
import socket
import threading
from contextlib import ExitStack, closing, suppress

from driftknn.core import search
from driftknn.core.warmup import LOADING, rehearse, warm_up
from driftknn.kafka import disposal
from driftknn.kafka.connection import Connection
from driftknn.service.commit import Committer, PlainCommitter
from driftknn.service.consumer_loop import Member
from driftknn.service.monitoring import watchdog
from driftknn.service.monitoring.health import Health, StatusServer, Stopped
from driftknn.service.monitoring.metrics import Metrics
from driftknn.service.restore import Restorer
from driftknn.service.settings import WorkerSettings
from driftknn.service.topic_keeper import TopicKeeper
from driftknn.service.twins import Identity, TwinWatch

log = logging.getLogger("driftknn.worker")


class Worker:
    """Listens from the moment it is made. `run` serves until `stop` is called, from any thread."""

    def __init__(self, connection: Connection, settings: WorkerSettings) -> None:
        self._connection, self._settings = connection, settings
        self.health = Health()
        self._metrics = Metrics(settings, connection.topics, self.health)
        service = settings.service
        self.server = StatusServer(
            service.metrics_host, service.metrics_port, self.health, self._metrics.registry
        )
        self._identity = Identity(service.instance_id or f"{socket.gethostname()}-{self.server.port}")

    def stop(self) -> None:
        self.health.stopping.set()

    def run(self) -> None:
        connection, settings, health = self._connection, self._settings, self.health
        with ExitStack() as stack, suppress(Stopped):
            stack.callback(self.server.close)
            stack.callback(self.stop)
            stack.callback(disposal.wait_for_all)
            keeper = stack.enter_context(closing(TopicKeeper(connection, settings, health)))
            keeper.start()
            health.phase = "loading the search kernels"
            log.info(LOADING)
            search.set_threads(settings.service.threads)
            if keeper.layout.durable:
                warm_up()  # or one stream's new settings would hold up every other while a kernel compiles
            else:
                rehearse({settings.model, *settings.streams.values()})
            gc.freeze()  # the compiler's objects are many and stay, so collections need not visit them
            gc.set_threshold(20_000)  # work that waits for a commit is many small objects, none in a cycle
            threading.Thread(target=watchdog.watch, args=(health,), name="watchdog", daemon=True).start()
            health.phase = "starting transactions"
            committer = stack.enter_context(closing(self._committer(keeper)))
            committer.open()
            twins = stack.enter_context(closing(TwinWatch(connection, keeper, self._identity, health)))
            restorer = stack.enter_context(closing(Restorer(connection, keeper, settings)))
            while not health.stopping.is_set():
                health.phase = "waiting for the topics"
                keeper.wait_until_fit()
                committer.open()
                with closing(
                    Member(connection, keeper, committer, restorer, health, self._metrics)
                ) as member:
                    member.serve(twins.check)
        log.info("stopped")

    def _committer(self, keeper: TopicKeeper) -> Committer:
        kind = Committer if keeper.layout.durable else PlainCommitter
        return kind(self._connection, keeper, self._identity, self.health)
