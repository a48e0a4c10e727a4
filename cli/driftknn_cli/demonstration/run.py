"""Runs the demo: starts an embedded broker and a worker, sends the source through them, and stops them."""

import math
from collections.abc import Iterable, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from threading import Event, Thread

import click

from driftknn.core import search
from driftknn.core.configuration import Configuration
from driftknn.core.errors import DeliveryError, InputError
from driftknn.core.settings import ModelSettings
from driftknn.core.warmup import LOADING, rehearse
from driftknn.kafka.connection import Connection
from driftknn.kafka.embedded import EmbeddedBroker
from driftknn.kafka.reading import Reader, Record
from driftknn.kafka.sending import Sender
from driftknn.kafka.settings import KafkaSettings
from driftknn.service.settings import WorkerSettings
from driftknn.service.worker import Worker
from driftknn_cli.connecting import on_signal
from driftknn_cli.demonstration.commentary import Commentary
from driftknn_cli.demonstration.view import View
from driftknn_cli.text import note
from driftknn_producers.options import ReplayOptions, SourceOptions
from driftknn_producers.replay import replay
from driftknn_producers.sources import Source

_TIMEOUT_SECONDS = 600
"""Long, since a slow search is no error, and `_check_alive` notices at once if the worker has stopped."""
_LIGHT_STEPS_A_SECOND = 10**8
"""About a tenth of what one core can scan."""


@dataclass
class Demonstration:
    argument: str
    """SOURCE, as the user typed it."""
    source: Source
    streams: Mapping[str, Mapping[str, object]]
    options: ReplayOptions
    source_options: SourceOptions
    settings: WorkerSettings
    _stop: Event = field(default_factory=Event)

    def run(self, keep_running: bool, as_json: bool) -> None:
        self.settings.limits.check_shape(self.source.batch_size, len(self.source.columns))
        models = {name: ModelSettings().updated(pinned) for name, pinned in self.streams.items()}
        with search.scans_only() if self._is_light(models.values()) else nullcontext():
            self._run(models, keep_running, as_json)

    def _is_light(self, models: Iterable[ModelSettings]) -> bool:
        """Whether the demo is paced so slowly that full scans keep up with ease."""
        predictors = (Configuration(each, self.settings.limits).predictor for each in models)
        steps_for_row = sum(each.work(1, each.capacity, len(self.source.columns)) for each in predictors)
        return (self.options.rate or math.inf) * steps_for_row <= _LIGHT_STEPS_A_SECOND

    def _run(self, models: dict[str, ModelSettings], keep_running: bool, as_json: bool) -> None:
        note(LOADING)
        rehearse(set(models.values()))
        broker = EmbeddedBroker()
        connection = Connection(KafkaSettings(bootstrap=broker.bootstrap))
        worker = _new_worker(connection, self.settings)
        metrics = f"http://{self.settings.service.metrics_host}:{worker.server.port}/metrics"
        on_signal(self._stop.set)
        thread = Thread(target=worker.run, name="worker", daemon=True)
        thread.start()
        try:
            while not worker.health.is_ready() and not self._stop.wait(0.02):
                _check_alive(thread)
            note(f"Embedded broker at {broker.bootstrap}; metrics at {metrics}")
            commentary = Commentary(self.argument, self.source, self.source_options, models)
            self._feed(connection, thread, models, commentary).summarize(as_json)
            if self._stop.is_set() and not self.options.loop:
                raise click.ClickException(
                    "stopped before the end of the source, so those figures are partial"
                )
            if not as_json:
                commentary.print()
            if keep_running and not self._stop.is_set():
                note(f"Still serving {metrics}. Ctrl-C stops it.")
                while not self._stop.wait(0.2):
                    _check_alive(thread)
        finally:
            worker.stop()
            thread.join()

    def _feed(
        self, connection: Connection, thread: Thread, models: dict[str, ModelSettings], commentary: Commentary
    ) -> View:
        total_rows = None if self.options.loop else self.source.rows
        reader = partial(Reader, connection, idle_seconds=0, timeout=_TIMEOUT_SECONDS)

        def show(new_scores: Iterable[Record], dead_letters: Iterable[Record]) -> None:
            for score in new_scores:
                view.add(score)
                commentary.add(score)
            for letter in dead_letters:
                raise InputError(f"the worker refused a message: {letter['detail']}")

        def refresh(rows: int = 0) -> None:
            _check_alive(thread)
            show(iter(partial(scores.poll, 0), None), iter(partial(refused.poll, 0), None))
            view.sent(rows)

        with reader("scores") as scores, reader("dead-letter") as refused:
            sender = Sender(connection, _TIMEOUT_SECONDS, self.settings.limits.max_message_bytes)
            sender.while_waiting = refresh
            view = View(self.source, models, total_rows, paced=self.options.rate is not None)
            with closing(sender), view.live:
                delay = self.source_options.label_delay
                replay(self.source, sender, self.streams, self.options, delay, self._stop, refresh)
                sender.wait_for_worker()
                view.stop_clock()
                show(scores.rest(), refused.rest())
        return view


def _new_worker(connection: Connection, settings: WorkerSettings) -> Worker:
    """Falls back to any free metrics port if the default one is taken."""
    try:
        return Worker(connection, settings)
    except InputError:
        if "metrics_port" in settings.service.model_fields_set:
            raise
    any_port = settings.service.model_copy(update={"metrics_port": 0})
    return Worker(connection, replace(settings, service=any_port))


def _check_alive(thread: Thread) -> None:
    if not thread.is_alive():
        raise DeliveryError("the worker stopped")
