"""Samples a topic, and finds its format."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from confluent_kafka import KafkaException, Message

from driftknn.core.errors import DeliveryError, InputError, Rejected
from driftknn.kafka.connection import Connection, error_of
from driftknn.service.sources.config import KEY, Format, TopicSettings
from driftknn.service.sources.decoders import Decoders, Document, has_schema_id
from driftknn.service.sources.errors import RegistryUnavailable, SourceBlocked
from driftknn.service.sources.sampling import sample
from driftknn_cli.attaching.profile import Field, profile


@dataclass
class Sample:
    topic: str
    reading: dict[str, Any]
    """The settings that decode the topic: its format, and for Protobuf its message."""
    documents: list[Document]
    keys: list[bytes | None]
    unreadable: int = 0

    def fields(self) -> dict[str, Field]:
        """With the record's key as one more field, if every key is text."""
        keys = [key.decode(errors="replace") for key in self.keys if key]
        usable = len(keys) == len(self.keys) > 0 and all(key.isprintable() for key in keys)
        return profile(self.documents) | ({KEY: Field(KEY, keys)} if usable else {})


@dataclass
class Sampler:
    connection: Connection
    decoders: Decoders
    count: int
    seconds: float
    descriptor_set: Path | None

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
        kept = [index for index in range(len(records)) if index not in refusals]
        keys = [records[index].key() for index in kept]
        return Sample(topic, reading, [documents[index] for index in kept], keys, len(refusals))

    def _format(self, topic: str, records: list[Message], message: str | None) -> Format:
        framed = [record for record in records if has_schema_id(record)]
        if message:
            return "protobuf"
        if len(framed) <= len(records) / 2:
            return "json"
        for record in reversed(framed[-20:]):
            try:
                kind = self.decoders.registry.schema_type_of(record)
            except Rejected:
                continue
            if kind == "PROTOBUF":
                raise InputError(
                    f"{topic} holds Protobuf: give --descriptor-set, a file from `protoc --include_imports "
                    "--descriptor_set_out`, and the message's full name as --message or --labels-message"
                )
            return "json-schema" if kind == "JSON" else "avro"
        raise InputError(f"the registry has none of the schemas of the latest records of {topic}")
