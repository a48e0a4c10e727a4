"""From a record's bytes to a document: nested dicts, lists and plain values."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import orjson
from confluent_kafka import Message
from confluent_kafka.serialization import MessageField, SerializationContext

from driftknn.core.errors import InputError, Reason, Rejected
from driftknn.service.records import headers_of
from driftknn.service.sources.config import TopicSettings
from driftknn.service.sources.errors import RegistryUnavailable
from driftknn.service.sources.projection import Columns, Document, Projection
from driftknn.wire.messages import json_fault

if TYPE_CHECKING:
    from driftknn.service.sources.registry import Registry

Deserializer = Callable[[bytes, SerializationContext], object]

SCHEMA_ID_HEADER = "__value_schema_id"
_NO_SUBJECT = {"subject.name.strategy": lambda *_: None}
"""A record is read with its writer's schema, found by its id alone, so any naming of subjects will do."""


class Decoder:
    """Decodes plain JSON."""

    def decode(self, message: Message) -> Document:
        """Raises `Rejected` if the record is at fault, and `RegistryUnavailable` if the registry is."""
        if (value := message.value()) is None:
            raise Rejected(Reason.MALFORMED, "the record is a tombstone: it has no value")
        if not isinstance(document := self._parse(value, message), dict):
            raise Rejected(Reason.INVALID, "the value is not an object with fields")
        return document

    def decode_all(self, messages: Sequence[Message]) -> tuple[list[Document], dict[int, Rejected]]:
        """A document for each record, and the refusals by index. A refused record's document is empty."""
        documents, refusals = [], {}
        for index, message in enumerate(messages):
            try:
                documents.append(self.decode(message))
            except Rejected as rejection:
                documents.append({})
                refusals[index] = rejection.with_traceback(None)
        return documents, refusals

    def project(self, messages: Sequence[Message], fields: Projection) -> tuple[Columns, dict[int, Rejected]]:
        """Like `decode_all`, for these fields alone. Sound JSON needs no Python call for each record."""
        if (columns := fields.of_json(map(Message.value, messages))) is not None:
            return columns, {}
        rows = [fields.row_of_json(message.value()) for message in messages]
        others = [index for index, row in enumerate(rows) if row is None]
        documents, refusals = self.decode_all([messages[index] for index in others])
        parsed = map(fields.row_of, documents)
        columns = fields.columns(row or next(parsed) for row in rows)
        return columns, {others[place]: rejection for place, rejection in refusals.items()}

    def _parse(self, value: bytes, message: Message) -> object:
        try:
            return orjson.loads(value)
        except orjson.JSONDecodeError as error:
            if "memory" in error.msg:  # orjson reports a failed allocation as bad JSON
                raise MemoryError(error.msg) from None
            if has_schema_id(message):
                detail = "it starts with a schema's id, so the format may be avro, json-schema or protobuf"
            else:
                detail = json_fault(value, error)
            raise Rejected(Reason.MALFORMED, f'not of the format "json": {detail}') from None


class _SchemaDecoder(Decoder):
    """Decodes records that a registry's serializer wrote."""

    def __init__(self, name: str, deserialize: Deserializer) -> None:
        self._name, self._deserialize = name, deserialize

    def project(self, messages: Sequence[Message], fields: Projection) -> tuple[Columns, dict[int, Rejected]]:
        documents, refusals = self.decode_all(messages)
        return fields.columns(map(fields.row_of, documents)), refusals

    def _parse(self, value: bytes, message: Message) -> object:
        if not has_schema_id(message):
            hint = ', and looks like the format "json"' if value.lstrip()[:1] == b"{" else ""
            detail = f'not of the format "{self._name}": it does not start with a schema\'s id{hint}'
            raise Rejected(Reason.MALFORMED, detail)
        context = SerializationContext(message.topic() or "", MessageField.VALUE, headers_of(message))
        try:
            return self._deserialize(value, context)
        except (Rejected, RegistryUnavailable):
            raise
        except Exception as error:  # noqa: BLE001 - damaged bytes can make a deserializer raise anything
            detail = f'not of the format "{self._name}": {type(error).__name__}: {error!s:.200}'
            raise Rejected(Reason.MALFORMED, detail) from None


def has_schema_id(message: Message) -> bool:
    """Whether a registry's serializer wrote the record. It puts the schema's id first, or in a header."""
    value = message.value() or b""
    return (len(value) > 5 and value[0] <= 1) or any(n == SCHEMA_ID_HEADER for n, _ in headers_of(message))


class Decoders:
    """Makes decoders, which share one client of the registry. Mistakes in the settings raise `InputError`."""

    def __init__(self, registry_properties: Mapping[str, Any]) -> None:
        self._properties = registry_properties

    @cached_property
    def registry(self) -> "Registry":
        if "url" not in self._properties:
            raise InputError(
                "records with a schema need a registry: give its url in the config file's [registry] table, "
                "or as DRIFTKNN_REGISTRY_URL"
            )
        try:
            from driftknn.service.sources.registry import Registry
        except ImportError as error:
            raise _missing_extra(error) from None
        return Registry(self._properties)

    def for_topic(self, settings: TopicSettings) -> Decoder:
        if settings.format == "json":
            return Decoder()
        try:
            return _SchemaDecoder(settings.format, self._deserializer(settings))
        except ImportError as error:
            raise _missing_extra(error) from None

    def _deserializer(self, settings: TopicSettings) -> Deserializer:
        if settings.format == "avro":
            from confluent_kafka.schema_registry.avro import AvroDeserializer

            return AvroDeserializer(self.registry, conf=_NO_SUBJECT)  # type: ignore[no-any-return]
        if settings.format == "json-schema":
            from confluent_kafka.schema_registry.json_schema import JSONDeserializer

            # The fields that are used are checked later, and a fault in any other should not cost the event.
            conf = {**_NO_SUBJECT, "validate": False}
            return JSONDeserializer(None, None, self.registry, conf)  # type: ignore[no-any-return]
        from driftknn.service.sources.protobuf import ProtobufReader

        assert settings.descriptor_set is not None
        assert settings.message is not None
        registry = self.registry if "url" in self._properties else None
        return ProtobufReader(settings.descriptor_set, settings.message, registry)


def _missing_extra(error: ImportError) -> InputError:
    return InputError(f"Avro, JSON Schema and Protobuf need `pip install 'driftknn[registry]'` ({error})")
