"""From Protobuf records to documents, with a message from a descriptor set.

This module needs the `registry` extra.
"""

import base64
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from confluent_kafka.schema_registry import dual_schema_id_deserializer
from confluent_kafka.schema_registry.common.serde import SchemaId
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from driftknn.core.errors import InputError, Reason, Rejected
from driftknn.core.rows import listed
from driftknn.service.sources.projection import Document
from driftknn.service.sources.registry import Registry

_WELL_KNOWN = "google.protobuf."
_CACHED_SCHEMAS = 1000
_TOKENS = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|([\w.]+|[{}])""", re.DOTALL)
"""The words and braces of a .proto file. Comments and strings match with an empty group."""


class ProtobufReader:
    """Protobuf parses almost any message as any other, so this also refuses a record of another message."""

    def __init__(self, descriptor_set: Path, name: str, registry: Registry | None) -> None:
        self._pool, self._registry = descriptor_pool.DescriptorPool(), registry
        self._descriptor = _load(descriptor_set, name, self._pool)
        self._class = message_factory.GetMessageClass(self._descriptor)
        self._outermost = name.removeprefix(f"{self._descriptor.file.package}.").partition(".")[0]
        self._messages_of = lru_cache(_CACHED_SCHEMAS)(self._look_up_messages)

    def __call__(self, value: bytes, context: SerializationContext) -> object:
        schema = SchemaId("PROTOBUF")
        payload = dual_schema_id_deserializer(value, context, schema).read()
        expected, index = self._descriptor.full_name, (schema.message_indexes or [0])[0]
        names = self._messages_of(str(schema.guid) if schema.id is None else schema.id)
        written = names[index] if 0 <= index < len(names) else None
        if written not in (None, self._outermost):
            raise Rejected(Reason.INVALID, f"the record is of the message {written!r}, not {expected!r}")
        message = self._class.FromString(payload)
        if written is None and (field := next(_mistyped_fields(message), None)):
            detail = f"the record is not of the message {expected!r}: its field {field!r} has another type"
            raise Rejected(Reason.INVALID, detail)
        return self._document(message)

    def _look_up_messages(self, schema_id: int | str) -> list[str]:
        """The outermost messages of the writer's schema, or none if there is no registry that has it."""
        if self._registry is None:
            return []
        try:
            schema = self._registry.schema_of(schema_id)
        except Rejected:
            return []
        return message_names(schema.schema_str) if schema.schema_type == "PROTOBUF" else []

    def _document(self, message: Any) -> object:
        """Protobuf's JSON form, but a Duration is its seconds, and a bad value costs no other field."""
        descriptor = message.DESCRIPTOR
        if descriptor.full_name == f"{_WELL_KNOWN}Duration":
            return message.seconds + message.nanos / 1e9
        if descriptor.full_name.startswith(_WELL_KNOWN):
            try:
                return self._json(message)
            except (TypeError, ValueError, DecodeError, json_format.Error):
                # An Any of an unknown message, or a Timestamp out of range. As an object with no fields, it
                # is refused if the source uses it as a number or a time, and otherwise does no harm.
                return {}
        nested: Document = {}
        for field, value in message.ListFields():
            if (kind := field.message_type) is None or field.is_extension:
                continue
            if not kind.GetOptions().map_entry:
                single = field.has_presence
                nested[field.name] = self._document(value) if single else list(map(self._document, value))
            elif kind.fields_by_name["value"].message_type:
                keys = {key: str(key).lower() if isinstance(key, bool) else str(key) for key in value}
                nested[field.name] = {text: self._document(value[key]) for key, text in keys.items()}
            else:
                continue
            message.ClearField(field.name)
        return {**self._json(message), **nested}

    def _json(self, message: Any) -> Any:
        # Protobuf does not write a plain field that is 0, and that 0 must not be read as a missing cell.
        return json_format.MessageToDict(
            message,
            always_print_fields_with_no_presence=True,
            preserving_proto_field_name=True,
            descriptor_pool=self._pool,
        )


def message_names(schema: str) -> list[str]:
    """The outermost messages, in order. A schema is a .proto file's text, or its descriptor in base64."""
    if re.fullmatch(r"[A-Za-z0-9+/]+=*", schema):
        file = descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(schema))
        return [each.name for each in file.message_type]
    names, depth, words = [], 0, list(filter(None, _TOKENS.findall(schema)))
    for place, word in enumerate(words):
        if word == "{" and depth == 0 and place >= 2 and words[place - 2] == "message":
            names.append(words[place - 1])
        depth += (word == "{") - (word == "}")
    return names


def _mistyped_fields(message: Any) -> Iterator[str]:
    """The parser sets aside a field whose type does not fit, as it does an unknown value of a proto2 enum."""
    for unknown in UnknownFieldSet(message):
        field = message.DESCRIPTOR.fields_by_number.get(unknown.field_number)
        if field is not None and field.enum_type is None:
            yield field.name


def _load(path: Path, name: str, pool: Any) -> Any:
    """Add the descriptor set to the pool, and return the message's descriptor."""
    try:
        files = descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file
        classes = message_factory.GetMessages(files, pool)
        return pool.FindMessageTypeByName(name)
    except OSError as error:
        raise InputError(f"descriptor_set {path} cannot be read: {error.strerror}") from None
    except (DecodeError, TypeError) as error:
        raise InputError(
            f"descriptor_set {path} is not from `protoc --include_imports --descriptor_set_out`: {error}"
        ) from None
    except KeyError:
        own = [each for each in classes if not each.startswith(_WELL_KNOWN)]
        raise InputError(f"{path} has no message {name!r}; it has {listed(own, 30)}") from None
