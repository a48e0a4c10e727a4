"""The schema registry's client. It tells a schema that is unknown from a registry that does not answer.

This module needs the `registry` extra.
"""

import re
import struct
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import unquote

from confluent_kafka import Message
from confluent_kafka.schema_registry import SchemaRegistryClient, dual_schema_id_deserializer
from confluent_kafka.schema_registry.common.serde import SchemaId
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.serialization import MessageField, SerializationContext, SerializationError

from driftknn.core.errors import InputError, Reason, Rejected
from driftknn.service.records import headers_of
from driftknn.service.sources.errors import RegistryUnavailable

T = TypeVar("T")

_DEFAULTS = {"timeout": 5, "max.retries": 0}
"""The client would wait without a limit, and retry. The source does its own waiting, and can be stopped."""
_NUMBERS = re.compile(r"timeout|cache\..*|max\.retries|retries\..*")
_SECRET = re.compile(r"password|secret|token$|user\.info")
_LOGIN_IN_URL = re.compile(r"://([^/]*)@")
_URL = re.compile(r"\s*https?://([^/?#]*@)?(\[[^]]+\]|[^/?#@:]+)(:\d+)?(/[^@]*)?\s*")
"""In any other url, part of a password could be taken for the host, and so be looked up and shown."""
_NOT_FOUND = {40401, 40402, 40403}
"""The registry's codes for an unknown subject, version and schema. A wrong URL gives a 404 without them."""
_BAD_REQUESTS = {400, 404, 422}
_HOW_TO_LOG_IN = "as DRIFTKNN_REGISTRY_BASIC_AUTH_USER_INFO=user:password"


class Registry(SchemaRegistryClient):
    """Its look-ups raise `Rejected` for an unknown schema, and `RegistryUnavailable` for any other fault."""

    def __init__(self, properties: Mapping[str, Any]) -> None:
        if not all(map(_URL.fullmatch, str(properties.get("url")).split(","))):
            raise InputError(
                "the schema registry's url must be like https://HOST:PORT/PATH. If it has a password with "
                f"any of / ? # or a comma, percent-encode that, or give the login {_HOW_TO_LOG_IN}"
            )
        logins = [str(value) for name, value in properties.items() if _SECRET.search(name)]
        logins += [login for value in properties.values() for login in _LOGIN_IN_URL.findall(str(value))]
        secrets = {part for login in logins for part in (login, login.partition(":")[2]) if part}
        self._secrets = sorted(secrets | set(map(unquote, secrets)), key=len, reverse=True)
        self.url = self._redact(properties.get("url"))
        try:
            numbers = {name: float(value) for name, value in properties.items() if _NUMBERS.fullmatch(name)}
            super().__init__({**_DEFAULTS, **properties, **numbers})
        except (ValueError, TypeError, OSError) as error:
            raise InputError(f"the schema registry's properties: {self._redact(error)}") from None

    def get_schema(self, schema_id: int, *args: Any, **options: Any) -> Any:
        return self._look_up(super().get_schema, schema_id, *args, **options)

    def get_schema_by_guid(self, guid: str, *args: Any, **options: Any) -> Any:
        return self._look_up(super().get_schema_by_guid, guid, *args, **options)

    def get_version(self, subject_name: str, *args: Any, **options: Any) -> Any:
        """The deserializers call this for a schema that another one refers to."""
        return self._look_up(super().get_version, subject_name, *args, **options)

    def schema_type_of(self, message: Message) -> str:
        """AVRO, JSON or PROTOBUF: the type of the schema with which the record was written."""
        found = SchemaId("AVRO")  # the id is framed alike for every type
        context = SerializationContext(message.topic() or "", MessageField.VALUE, headers_of(message))
        try:
            dual_schema_id_deserializer(message.value() or b"", context, found)
        except (SerializationError, struct.error, ValueError):
            raise Rejected(Reason.MALFORMED, "the record has no schema's id") from None
        return str(self.schema_of(str(found.guid) if found.id is None else found.id).schema_type or "AVRO")

    def schema_of(self, schema_id: int | str) -> Any:
        """By its number or by its GUID."""
        return (
            self.get_schema_by_guid(schema_id) if isinstance(schema_id, str) else self.get_schema(schema_id)
        )

    def _look_up(self, request: Callable[..., T], schema: object, *args: Any, **options: Any) -> T:
        try:
            return request(schema, *args, **options)
        except Exception as error:  # noqa: BLE001 - HTTP, TLS and each kind of login have errors of their own
            if isinstance(error, SchemaRegistryError) and self._is_unknown_schema(error):
                raise Rejected(
                    Reason.MALFORMED, f"the registry does not have the schema {schema!r}"
                ) from None
            raise RegistryUnavailable(f"the schema registry at {self.url} {self._explain(error)}") from None

    def _explain(self, error: Exception) -> str:
        status = error.http_status_code if isinstance(error, SchemaRegistryError) else None
        if status == 401 and not self._secrets:
            return f"needs a login (HTTP 401): give it {_HOW_TO_LOG_IN}"
        if status == 401:
            return "refused the login (HTTP 401): check the user and the password, or the token"
        if status == 403:
            return "does not allow this user to read schemas (HTTP 403)"
        if status == 404:
            return "was not found (HTTP 404): check the url's path, such as Apicurio's /apis/ccompat/v6"
        cause = self._redact(f"{type(error).__name__}: {error}")[:300]
        return f"gave no schema ({cause})"

    def _is_unknown_schema(self, error: SchemaRegistryError) -> bool:
        """Junk can spell an id that is refused with none of those codes, just as a wrong URL is."""
        if error.error_code in _NOT_FOUND or error.http_status_code not in _BAD_REQUESTS:
            return error.error_code in _NOT_FOUND
        try:
            self.get_subjects(limit=1)
        except Exception:  # noqa: BLE001 - as in `_look_up`
            return False
        return True

    def _redact(self, text: object) -> str:
        shown = str(text)
        for secret in self._secrets:
            shown = shown.replace(secret, "***")
        return shown
