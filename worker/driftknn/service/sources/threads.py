"""Runs each of a worker's sources in a thread, so that none holds another up."""

import threading
from collections.abc import Callable

from driftknn.kafka.connection import Connection
from driftknn.service.monitoring.health import Health
from driftknn.service.monitoring.source_metrics import SourceMetrics
from driftknn.service.settings import WorkerSettings
from driftknn.service.sources.config import check_topics
from driftknn.service.sources.decoders import Decoders
from driftknn.service.sources.reader import SourceReader
from driftknn.service.sources.stage import SourceStage
from driftknn.service.sources.writer import SourceWriter
from driftknn.service.transactions import KnownTopics

STOP_SECONDS = 8


def part_name(source: str) -> str:
    """What the worker's health checks call it."""
    return f"the source {source}"


class SourceThreads:
    def __init__(
        self,
        connection: Connection,
        settings: WorkerSettings,
        health: Health,
        metrics_of: Callable[[str], SourceMetrics],
    ) -> None:
        """Raises `InputError` for a mistake in a source's settings."""
        check_topics(settings.sources, connection.topics)
        for source in settings.sources.values():
            settings.limits.check("max_columns", len(source.features), f"features of {source.topic}")
        self._connection, self._health, decoders = connection, health, Decoders(settings.registry)
        self._stages = [
            SourceStage(name, connection, settings, decoders, metrics_of(name)) for name in settings.sources
        ]
        self._threads: list[threading.Thread] = []
        self._failure: BaseException | None = None

    def start(
        self, topics: KnownTopics, instance_id: str, writer: type[SourceWriter], reader: type[SourceReader]
    ) -> None:
        for stage in self._stages:
            health = self._health.add_part(part_name(stage.name))
            # No instance id has a slash, so this transactional id is no other worker's.
            own_writer = writer(self._connection, topics, f"{instance_id}/{stage.name}", health)
            arguments = stage, topics, own_writer, reader, health
            thread = threading.Thread(
                target=self._run, args=arguments, name=f"source-{stage.name}", daemon=True
            )
            self._threads.append(thread)
            thread.start()

    def check(self) -> None:
        """Raise what has ended a source, which then ends the worker."""
        if self._failure is not None:
            raise self._failure

    def close(self) -> None:
        self._health.stopping.set()
        for thread in self._threads:
            thread.join(self._connection.timeout(STOP_SECONDS))

    def _run(
        self,
        stage: SourceStage,
        topics: KnownTopics,
        writer: SourceWriter,
        reader: type[SourceReader],
        health: Health,
    ) -> None:
        try:
            stage.run(topics, writer, reader, health)
        except BaseException as failure:  # noqa: BLE001 - `check` raises it in the worker's own thread
            self._failure = failure
