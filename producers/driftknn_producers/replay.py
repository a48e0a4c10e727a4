"""Send a source to Kafka as a live producer would: batches first, their labels later."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping

from driftknn.core.settings import ModelSettings
from driftknn.kafka.sending import Sender
from driftknn.wire.encoding import encode_batch, encode_message
from driftknn_producers.options import ReplayOptions
from driftknn_producers.sources import Chunk, Source, delayed

_BATCHES_PER_RUN = 10**9


def replay(
    source: Source,
    sender: Sender,
    streams: Mapping[str, Mapping[str, object]],
    options: ReplayOptions,
    label_delay: int,
    stop: threading.Event,
    on_rows: Callable[[int], None],
) -> None:
    """Send the same rows to each of `streams`, which maps a stream's name to the settings to pin on it.

    Returns once Kafka has confirmed every message. Setting `stop` ends the replay early, after the labels of
    the batches already sent.
    """
    for stream, settings in streams.items():
        statistics = _statistics(source, ModelSettings().updated(settings))
        if options.reset:
            sender.send(encode_message("reset", stream))
        if settings:
            sender.send(encode_message("configure", stream, settings=settings, statistics=statistics))
    # Each run has batch ids of its own, or it would replace or label the batches of another producer. They
    # stay below 2**53, which any JSON reader can hold.
    first_id = (1_000_000 + secrets.randbelow(8_000_000)) * _BATCHES_PER_RUN
    for kind, number, chunk in delayed(_paced(source, options, stop), label_delay):
        batch_id = first_id + number
        for stream in streams:
            if kind == "batch":
                sender.send(
                    encode_batch(
                        stream,
                        batch_id,
                        chunk.features,
                        labels=chunk.labels if options.learn_only else None,
                        learn_only=options.learn_only,
                        encoding=options.encoding,
                    )
                )
            elif not options.learn_only:
                sender.send(encode_message("labels", stream, batch=batch_id, labels=chunk.labels))
        if kind == "batch":
            on_rows(len(chunk.labels))
    sender.flush()


def _paced(source: Source, options: ReplayOptions, stop: threading.Event) -> Iterator[Chunk]:
    due = time.monotonic()
    while True:
        for chunk in source.chunks():
            if stop.wait(min(max(due - time.monotonic(), 0), threading.TIMEOUT_MAX)):
                return
            yield chunk
            if options.rate:  # after a stall, send at most one second's worth of rows in a burst
                due = max(due, time.monotonic() - 1) + len(chunk.labels) / options.rate
        if not options.loop:
            return


def _statistics(source: Source, settings: ModelSettings) -> dict[str, object] | None:
    if not settings.leaks_future:
        return None
    from driftknn_producers import offline  # imported here because it loads Numba, which is slow

    full = offline.whole_stream(offline.batches_of(source), settings.scaler)
    center, scale = full.scaling.tolist()
    return {"scaler": full.scaler, "columns": full.columns, "center": center, "scale": scale}
