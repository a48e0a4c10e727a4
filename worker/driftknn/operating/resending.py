"""Turns a dead letter back into input: a message as it was, and a source's record as its source reads it."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from confluent_kafka import Message

from driftknn.core.errors import InputError, Rejected
from driftknn.core.settings import Limits
from driftknn.kafka.letters import DeadLetter
from driftknn.kafka.scanning import Scanner
from driftknn.operating.state import read_worker_options
from driftknn.service.settings import recorded_limits, recorded_model, recorded_source
from driftknn.service.sources.batching import Batcher
from driftknn.service.sources.config import SourceSettings
from driftknn.service.sources.decoders import Decoders
from driftknn.service.sources.errors import RegistryUnavailable
from driftknn.service.sources.extraction import Extractor
from driftknn.wire import arrow
from driftknn.wire.encoding import Encoded
from driftknn.wire.messages import BatchMessage, LabelsMessage, decode, parse

_MAX_BATCH_BYTES = 900_000
"""A source's batch of this size fits a topic with Kafka's default limit."""
_UNKNOWN_LIMITS = Limits(max_message_bytes=1 << 31, max_rows=1 << 31, max_columns=1 << 31)
"""Where the workers' limits are not recorded, it is left to them to refuse a large message."""


class Unsendable(Exception):
    """Sending the letter could not help. The message says why."""


class _Source(NamedTuple):
    batcher: Batcher
    max_bytes: int
    extractors: dict[str, Extractor]


class Resender:
    def __init__(
        self, scanner: Scanner, sources: Mapping[str, SourceSettings], registry: Mapping[str, Any]
    ) -> None:
        """`sources` are those of this command's config file. The settings that count are the workers'."""
        self._scanner, self._own_sources, self._decoders = scanner, sources, Decoders(registry)
        self._sources: dict[str, _Source | str] = {}
        """A source, or why its records cannot be read."""
        self._options = {} if scanner.is_embedded else read_worker_options(scanner)
        self._limits = recorded_limits(self._options) if self._options else _UNKNOWN_LIMITS

    def message(self, letter: DeadLetter) -> Encoded:
        """A letter from the input topic, with the key and the content type that it needs."""
        if not letter.value:
            raise Unsendable(_no_payload(letter))
        limits = self._limits
        content_type = arrow.CONTENT_TYPE if letter.value.startswith(arrow.MARKER) else None
        key = (letter.stream or "").encode()
        try:
            decode(key, letter.value, (content_type or "").encode(), limits)
            message = parse(letter.value, limits)
        except Rejected as rejection:
            raise Unsendable(f"it would be refused again ({rejection.reason}): {rejection}") from None
        if not isinstance(message, BatchMessage | LabelsMessage):
            raise Unsendable(
                f"a `{message.type}` message may be out of date; run its command again if you still want it"
            )
        if message.source:  # a worker that lacks the source would hold up the whole partition for it
            self._settings_of(message.stream)
        return Encoded(key, letter.value, content_type)

    def records(
        self, name: str, topic: str, letters: Sequence[Message]
    ) -> tuple[list[Encoded], dict[int, str]]:
        """Records of one of a source's topics. Returns their messages, and by index why others have none."""
        try:
            source = self._source(name)
            if topic not in source.extractors:
                raise Unsendable(f"the source no longer reads {topic}")
            records = source.extractors[topic].extract(letters, time.time())
        except (Unsendable, RegistryUnavailable) as obstacle:
            return [], dict.fromkeys(range(len(letters)), str(obstacle))
        usable, obstacles = records.is_event | records.is_label, {}
        for index in np.flatnonzero(~usable).tolist():
            if letters[index].value() is None:
                obstacles[index] = _no_payload(DeadLetter.from_message(letters[index]))
            elif refusal := records.refusals[index]:
                obstacles[index] = f"the source still refuses it: {refusal.rejection}"
            else:
                obstacles[index] = "it is neither an event nor a label, by the source's `when`"
        if not usable.any():
            return [], obstacles
        # With no watermark, since these records say nothing of how far the source has read.
        return list(source.batcher.messages(records.select(usable), 0.0, source.max_bytes)), obstacles

    def _source(self, name: str) -> _Source:
        if name not in self._sources:
            settings, limits = self._settings_of(name), recorded_limits(self._options)
            model = recorded_model(self._options, name)
            try:
                extractors = {
                    topic: Extractor(settings, topic, self._decoders.for_topic(each))
                    for topic, each in settings.topics.items()
                }
            except InputError as error:
                self._sources[name] = f"{error}; give the workers' config file as --config"
            else:
                max_bytes = min(limits.max_message_bytes, _MAX_BATCH_BYTES)
                self._sources[name] = _Source(Batcher(name, settings, model, limits), max_bytes, extractors)
        if isinstance(source := self._sources[name], str):
            raise Unsendable(source)
        return source

    def _settings_of(self, name: str) -> SourceSettings:
        own = self._own_sources.get(name)
        if self._scanner.is_embedded:
            if own is None:
                raise Unsendable("the embedded broker keeps no settings; give the worker's file as --config")
            return own
        if (settings := recorded_source(self._options, name)) is None:
            raise Unsendable("the workers no longer have this source")
        # The workers' paths to Protobuf descriptors may be those of another machine.
        if own and own.descriptor_set:
            settings = settings.model_copy(update={"descriptor_set": own.descriptor_set})
        if own and own.labels and own.labels.descriptor_set and settings.labels:
            labels = settings.labels.model_copy(update={"descriptor_set": own.labels.descriptor_set})
            settings = settings.model_copy(update={"labels": labels})
        return settings


def _no_payload(letter: DeadLetter) -> str:
    if letter.is_omitted:
        return "its payload was too large for the dead-letter topic; have its producer send it again"
    return "it has no value"
