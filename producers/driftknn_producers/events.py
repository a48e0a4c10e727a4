"""Send a dataset as an application would: a plain JSON record for each row, and later one for its label."""

import threading
import time
import uuid
from collections.abc import Callable, Iterable

import orjson

from driftknn.kafka.plain_sender import PlainSender
from driftknn_producers.options import ReplayOptions
from driftknn_producers.replay import _paced as paced
from driftknn_producers.sources import Source, delayed


def topics_of(name: str) -> tuple[str, str]:
    return f"{name}.events", f"{name}.labels"


def id_field(columns: Iterable[str]) -> str:
    """A name that no column has."""
    taken, name = set(columns), "id"
    while name in taken:
        name = f"event_{name}"
    return name


def replay_events(
    source: Source,
    sender: PlainSender,
    name: str,
    options: ReplayOptions,
    label_delay: int,
    stop: threading.Event,
    on_rows: Callable[[int], None],
) -> None:
    """Returns once Kafka has confirmed every record. `stop` ends it after the labels of the rows sent."""
    (events, labels), field = topics_of(name), id_field(source.columns)
    run = uuid.uuid4().hex[:8]  # so that a second replay's ids are new ones
    for kind, number, chunk in delayed(paced(source, options, stop), label_delay):
        ids = [f"{run}-{number * source.batch_size + row}" for row in range(len(chunk.labels))]
        if kind == "batch":
            for row_id, row in zip(ids, chunk.features.to_pylist(), strict=True):
                sender.send(events, row_id.encode(), orjson.dumps({field: row_id, **row}))
            on_rows(len(ids))
        else:
            for row_id, label in zip(ids, chunk.labels, strict=True):
                if label is not None:
                    sender.send(labels, row_id.encode(), orjson.dumps({"id": row_id, "label": label}))
        time.sleep(0.001)  # timestamps are in milliseconds, and a worker orders the two topics by them
    sender.flush()
