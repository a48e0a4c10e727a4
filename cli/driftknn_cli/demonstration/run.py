"""Runs the demo: starts an embedded broker and a worker, sends the source through them, and stops them."""

import threading
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace

import click

from driftknn.core.errors import DeliveryError, InputError
from driftknn.core.settings import ModelSettings
from driftknn.core.warmup import LOADING, rehearse
from driftknn.kafka.connection import Connection
from driftknn.kafka.embedded import EmbeddedBroker
from driftknn.kafka.reading import OutputKind, Reader
from driftknn.kafka.sending import Sender
from driftknn.kafka.settings import KafkaSettings
from driftknn.service.settings import WorkerSettings
from driftknn.service.worker import Worker
from driftknn_cli.connecting import on_signal
from driftknn_cli.demonstration.view import View
from driftknn_cli.text import note
from driftknn_producers.options import ReplayOptions, SourceOptions
from driftknn_producers.replay import replay
from driftknn_producers.sources import Source

_TIMEOUT_SECONDS = 600
"""Long, since a slow search is no error, and `_check_alive` notices at once if the worker has stopped."""


class Demonstration:
    def __init__(
        self,
        source: Source,
        streams: Mapping[str, Mapping[str, object]],
        options: ReplayOptions,
        source_options: SourceOptions,
        settings: WorkerSettings,
    ) -> None:
        self._source, self._streams, self._options = source, streams, options
        self._source_options, self._settings = source_options, settings
        self._models = {name: ModelSettings().updated(pinned) for name, pinned in streams.items()}
        self._stop = threading.Event()

    def run(self, keep_running: bool, as_json: bool) -> None:
        source, size = self._source, self._source_options.batch_size
        if source.rows is not None and source.rows <= size and not self._options.loop:
            raise InputError(
                f"the source has {source.rows:,} rows, which make one batch: it would be learned and nothing "
                f"scored. Give a smaller --batch-size, such as {max(source.rows // 10, 1)}"
            )
        self._settings.limits.check_shape(size, len(source.columns))
        note(LOADING)
        rehearse(set(self._models.values()))
        broker = EmbeddedBroker()
        connection = Connection(KafkaSettings(bootstrap=broker.bootstrap))
        worker = self._worker(connection)
        metrics = f"http://{self._settings.service.metrics_host}:{worker.server.port}/metrics"
        on_signal(self._stop.set)
        thread = threading.Thread(target=worker.run, name="worker", daemon=True)
        thread.start()
        try:
            while not worker.health.is_ready() and not self._stop.wait(0.02):
                _check_alive(thread)
            note(f"Embedded broker at {broker.bootstrap}; metrics at {metrics}")
            self._feed(connection, thread).summarize(as_json)
            if self._stop.is_set() and not self._options.loop:
                raise click.ClickException(
                    "stopped before the end of the source, so those figures are partial"
                )
            if keep_running and not self._stop.is_set():
                note(f"Still serving {metrics}. Ctrl-C stops it.")
                while not self._stop.wait(0.2):
                    _check_alive(thread)
        finally:
            worker.stop()
            thread.join()

    def _worker(self, connection: Connection) -> Worker:
        """Falls back to any free metrics port if the default one is taken."""
        service = self._settings.service
        try:
            return Worker(connection, self._settings)
        except InputError:
            if "metrics_port" in service.model_fields_set:
                raise
        return Worker(
            connection, replace(self._settings, service=service.model_copy(update={"metrics_port": 0}))
        )

    def _feed(self, connection: Connection, thread: threading.Thread) -> View:
        def reader(kind: OutputKind) -> Reader:
            return Reader(
                connection, kind, stream=None, from_end=False, idle_seconds=0, timeout=_TIMEOUT_SECONDS
            )

        def refresh(rows: int = 0) -> None:
            _check_alive(thread)
            while (score := scores.poll(0)) is not None:
                view.add(score)
            if (letter := refused.poll(0)) is not None:
                raise InputError(f"the worker refused a message: {letter['detail']}")
            view.sent(rows)

        with ExitStack() as stack:
            scores, refused = (
                stack.enter_context(reader("scores")),
                stack.enter_context(reader("dead-letter")),
            )
            sender = Sender(connection, _TIMEOUT_SECONDS, self._settings.limits.max_message_bytes)
            stack.enter_context(closing(sender))
            sender.while_waiting = refresh
            rows = None if self._options.loop else self._source.rows
            view = stack.enter_context(View(self._models, rows, paced=self._options.rate is not None))
            delay = self._source_options.label_delay
            replay(self._source, sender, self._streams, self._options, delay, self._stop, refresh)
            sender.wait_for_worker()
            view.stop_clock()
            for score in scores.rest():
                view.add(score)
            for letter in refused.rest():
                raise InputError(f"the worker refused a message: {letter['detail']}")
        return view


def _check_alive(thread: threading.Thread) -> None:
    if not thread.is_alive():
        raise DeliveryError("the worker stopped")
