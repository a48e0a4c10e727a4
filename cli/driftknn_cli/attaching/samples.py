"""Samples a topic, and finds its format."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from confluent_kafka import KafkaException, Message

from driftknn.core.errors import DeliveryError, InputError, Rejected
from driftknn.core.rows import listed
from driftknn.kafka.connection import Connection, error_of
from driftknn.service.sources.config import KEY, Format, TopicSettings
from driftknn.service.sources.decoders import Decoders, has_schema_id
from driftknn.service.sources.errors import RegistryUnavailable, SourceBlocked
from driftknn.service.sources.fields import leaves
from driftknn.service.sources.projection import Document
from driftknn.service.sources.sampling import sample
from driftknn_cli.attaching.profile import Field, Fields, is_nearly_all, profile


@dataclass
class Sample:
    topic: str
    reading: dict[str, Any]
    """The settings that decode the topic: its format, and for Protobuf its message."""
    documents: list[Document]
    keys: list[bytes | None]
    unreadable: int = 0
    positions: Sequence[int] = ()
    """For a part of a sample: where its records were in the sample that it was taken from."""

    def __len__(self) -> int:
        return len(self.documents)

    @cached_property
    def fields(self) -> Fields:
        """With the record's key as one more field, if nearly every key is text."""
        texts = (key.decode(errors="replace") for key in self.keys if key)
        keys = [text for text in texts if text.isprintable()]
        usable = is_nearly_all(len(keys), len(self.keys))
        return profile(self.documents) | ({KEY: Field(KEY, keys)} if usable else {})

    def field(self, path: str, flag: str) -> Field:
        """The field that the user named with the flag."""
        if path not in self.fields:
            raise InputError(f"{flag}: {self.topic} has no field {path!r}; it has {listed(self.fields, 30)}")
        return self.fields[path]

    def column(self, path: str) -> list[Any]:
        """The field's value in each record, or None where it is absent."""
        return [record.get(path) for record in self._flat]

    def only(self, positions: Collection[int]) -> "Sample":
        kept = sorted(positions)
        documents, keys = [self.documents[n] for n in kept], [self.keys[n] for n in kept]
        return replace(self, documents=documents, keys=keys, positions=kept)

    def without(self, positions: Collection[int]) -> "Sample":
        return self.only(set(range(len(self))).difference(positions))

    @cached_property
    def _flat(self) -> list[dict[str, Any]]:
        return [dict(leaves(document)) for document in self.documents]


@dataclass
class Sampler:
    connection: Connection
    decoders: Decoders
    count: int
    seconds: float
    descriptor_set: Path | None
    has_registry: bool

    def read(self, topic: str, message: str | None) -> Sample:
        try:
            records = sample(self.connection, topic, self.count, self.seconds)
            reading: dict[str, Any] = {"format": self._format(topic, records, message)}
            if message:
                reading |= {"descriptor_set": str(self.descriptor_set), "message": message}
            settings = TopicSettings.model_validate({"topic": topic, "id": KEY, **reading})
            documents, refusals = self.decoders.for_topic(settings).decode_all(records)
        except RegistryUnavailable as problem:
            raise DeliveryError(str(problem)) from None
        except SourceBlocked as problem:
            raise InputError(str(problem)) from None
        except KafkaException as exception:
            raise DeliveryError(f"{topic} could not be sampled: {error_of(exception).str()}") from None
        if records and len(refusals) == len(records):
            raise InputError(
                f"none of the latest {len(records):,} records of {topic} can be read: {refusals[0]}"
            )
        # A producer that delivers at least once repeats some records, which would hide the events' ids.
        firsts = dict[object, int]()
        for index, record in enumerate(records):
            firsts.setdefault((record.key(), record.value()), index)
        kept = [index for index in firsts.values() if index not in refusals]
        keys = [records[index].key() for index in kept]
        return Sample(topic, reading, [documents[index] for index in kept], keys, len(refusals))

    def _format(self, topic: str, records: list[Message], message: str | None) -> Format:
        framed = [record for record in records if has_schema_id(record)]
        if message:
            return "protobuf"
        if len(framed) <= len(records) / 2:
            return "json"
        if not self.has_registry:
            raise InputError(
                f"the records of {topic} have a schema, so they need a registry: give --registry-url, "
                "DRIFTKNN_REGISTRY_URL, or a url in the config file's [registry] table"
            )
        kinds = Counter[str | None]()
        for record in framed[-20:]:
            try:
                kinds[self.decoders.registry.schema_type_of(record)] += 1
            except Rejected:
                continue
        if not kinds:
            raise InputError(f"the registry has none of the schemas of the latest records of {topic}")
        kind = kinds.most_common(1)[0][0]
        if kind == "PROTOBUF" and self.descriptor_set:
            raise InputError(
                f"{topic} holds Protobuf: give its message's full name, such as shop.Payment, as --message "
                "for the events or --labels-message for the labels"
            )
        if kind == "PROTOBUF":
            raise InputError(
                f"{topic} holds Protobuf: give --descriptor-set, a file from `protoc --include_imports "
                "--descriptor_set_out`, and the message's full name as --message or --labels-message"
            )
        return "json-schema" if kind == "JSON" else "avro"
