"""`Client`, with which applications send batches and labels, and read the workers' outputs."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing
from datetime import datetime, timedelta
from typing import Any

import numpy as np
from pydantic import ValidationError

from driftknn.core.errors import InputError
from driftknn.core.settings import Limits, ModelSettings, first_fault, pinned_after
from driftknn.kafka.connection import Connection
from driftknn.kafka.reading import OutputKind, Reader
from driftknn.kafka.sending import Sender
from driftknn.kafka.settings import KafkaSettings
from driftknn.kafka.tokens import TokenProvider
from driftknn.wire.encoding import Encoded, Encoding, encode_batch, encode_message, plain_list


def _seconds(time: float | datetime | None) -> float | None:
    return time.timestamp() if isinstance(time, datetime) else time


def _plain(option: object) -> object:
    if isinstance(option, timedelta):
        return f"{option.total_seconds():.3f}s"
    return option.item() if isinstance(option, np.generic) else option


class Client(AbstractContextManager["Client"]):
    """Sends batches and labels to the workers, and reads what they publish.

    Sends are queued, and keep their order within a stream. `flush`, or leaving the `with` block, waits until
    Kafka has confirmed them. A message that is wrong in itself raises `InputError` at once. One that does
    not fit its stream shows in `dead_letters`. A message that Kafka did not confirm raises `DeliveryError`,
    as does every later send.

    `encoding` is "arrow" or "json"; by default, Arrow for all but tiny batches. `kafka` holds librdkafka
    properties, such as those for TLS and SASL. `token_provider` logs in with OAUTHBEARER: it takes no
    arguments, and returns a token and its expiry, in seconds or milliseconds since the epoch. `timeout`
    bounds each wait for Kafka, in seconds.
    """

    def __init__(
        self,
        bootstrap: str = KafkaSettings().bootstrap,
        prefix: str = KafkaSettings().prefix,
        *,
        encoding: Encoding | None = None,
        kafka: Mapping[str, Any] | None = None,
        token_provider: TokenProvider | None = None,
        timeout: float = 30.0,
        max_message_bytes: int = Limits().max_message_bytes,
    ) -> None:
        if encoding not in (None, "arrow", "json"):
            raise InputError(f"encoding must be 'arrow' or 'json', not {encoding!r}")
        try:
            settings = KafkaSettings(bootstrap=bootstrap, prefix=prefix)
            self._connection = Connection(settings, kafka, token_provider)
            self._limits = Limits(max_message_bytes=max_message_bytes)
        except ValidationError as error:
            raise InputError(first_fault(error)) from None
        self._encoding, self._timeout = encoding, timeout
        self._sender: Sender | None = None

    def send_batch(
        self,
        stream: str,
        batch: int | str,
        features: Any,
        *,
        columns: Sequence[str] | None = None,
        ids: Any = None,
        labels: Any = None,
        time: float | datetime | None = None,
        learn_only: bool = False,
    ) -> None:
        """Rows to predict: an array, a list of rows, a data frame or an Arrow table.

        `time` is when they happened: a datetime, or seconds since the epoch. By default it is now. With
        `learn_only`, the stream learns the rows with their `labels`, and publishes and scores nothing.
        """
        fields = {"ids": ids, "labels": labels, "time": _seconds(time), "learn_only": learn_only}
        self._send(encode_batch(stream, batch, features, columns=columns, encoding=self._encoding, **fields))

    def send_labels(
        self,
        stream: str,
        batch: int | str | None = None,
        labels: Any = None,
        *,
        ids: Any = None,
        time: float | datetime | None = None,
    ) -> None:
        """The classes of a whole batch or, with `ids`, of any rows. None marks an unknown class."""
        ids, labels = plain_list(ids, "ids"), plain_list(labels, "labels")
        self._send(encode_message("labels", stream, batch=batch, ids=ids, labels=labels, time=_seconds(time)))

    def configure(self, stream: str, **settings: object) -> None:
        """Pin model options from the stream's next batch on. None unpins an option."""
        settings = {name: _plain(value) for name, value in settings.items()}
        # The stream may have a label_timeout already, which only its worker knows.
        ModelSettings(label_timeout="1s").updated(pinned_after({}, settings))
        self._send(encode_message("configure", stream, settings=settings))

    def reset(self, stream: str) -> None:
        """Forget the stream: its model, its waiting rows, its totals and its pinned settings."""
        self._send(encode_message("reset", stream))

    def flush(self) -> None:
        if self._sender:
            self._sender.flush()

    def predictions(
        self, stream: str | None = None, *, timeout: float | None = None, from_end: bool = False
    ) -> Reader:
        """Committed prediction records as dicts, of one stream or all, from the oldest or from now on.

        Iteration ends once it has caught up and no record has come for `timeout` seconds; by default, never.
        """
        return self._read("predictions", stream, timeout, from_end)

    def scores(
        self, stream: str | None = None, *, timeout: float | None = None, from_end: bool = False
    ) -> Reader:
        """Score records, read as `predictions` are."""
        return self._read("scores", stream, timeout, from_end)

    def dead_letters(
        self, stream: str | None = None, *, timeout: float | None = None, from_end: bool = False
    ) -> Reader:
        """Refused messages, each with `reason`, `detail`, `origin`, and its `key` and `value` as bytes."""
        return self._read("dead-letter", stream, timeout, from_end)

    def close(self) -> None:
        """Flush, and close the connection."""
        if sender := self._sender:
            self._sender = None
            with closing(sender):
                sender.flush()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, record: Encoded) -> None:
        self._sender = self._sender or Sender(self._connection, self._timeout, self._limits.max_message_bytes)
        self._sender.send(record)

    def _read(self, kind: OutputKind, stream: str | None, timeout: float | None, from_end: bool) -> Reader:
        connection, limit = self._connection, self._timeout
        return Reader(connection, kind, stream=stream, from_end=from_end, idle_seconds=timeout, timeout=limit)
