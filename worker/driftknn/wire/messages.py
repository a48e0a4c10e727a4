"""The messages that producers send, and their decoding into the engine's events.

To add a type, write a class with a `type` and a `to_event`, and add it to `Message`. docs/schema/input.json
is generated from these classes.
"""

import base64
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
import orjson
import pyarrow as pa
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from driftknn.core.errors import Reason, Rejected
from driftknn.core.events import (
    Configure,
    Event,
    LearnOnly,
    NewBatch,
    NewLabels,
    Reset,
    SnapshotPart,
    Tick,
    Watermark,
)
from driftknn.core.rows import counted
from driftknn.core.scaling.fixed_statistics import FullStatistics
from driftknn.core.settings import LONGEST_NAME, Limits, ModelSettings, Scaler, first_fault
from driftknn.wire import arrow, arrow_layouts, event_keys, snapshot
from driftknn.wire.shortcut import LAST_SECOND, decode_common
from driftknn.wire.tables import from_arrow, from_lists

VERSION = 1

Text = Annotated[str, StringConstraints(max_length=LONGEST_NAME)]
StreamName = Annotated[str, StringConstraints(min_length=1, max_length=LONGEST_NAME)]
Name = Annotated[Text | int, Field(union_mode="left_to_right")]
Ids = Annotated[list[Name], Field(fail_fast=True, description="An id for each row.")]
Labels = Annotated[
    list[Name | None], Field(fail_fast=True, description="A class a row; null is never known.")
]
Columns = Annotated[list[Text], Field(fail_fast=True, description="Named columns match in any order.")]
LEAST_PART_BYTES = 1024
Key = Annotated[str, StringConstraints(max_length=event_keys.MAX_KEY_BYTES)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Time = Annotated[
    Finite, Field(description="When it happened, in seconds since the epoch (default: its Kafka timestamp).")
]

# `tables` checks the cells as it converts them to an array, which is many times faster than pydantic.
_CELLS = {"type": "array", "minItems": 1, "items": {"type": ["number", "boolean", "string", "null"]}}
Features = Annotated[Any, WithJsonSchema({"type": "array", "minItems": 1, "items": _CELLS})]

_SETTINGS = {
    "type": "object",
    "additionalProperties": False,
    "properties": {
        name: {"anyOf": [schema, {"type": "null"}]}
        for name, schema in ModelSettings.model_json_schema()["properties"].items()
    },
}


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)


class _Input(_Strict):
    version: Literal[1] = 1
    stream: StreamName = Field(description="The stream's name, which is also the record's key.")


class _Timed(_Input):
    time: Time | None = None
    source: bool = Field(default=False, description="Set by workers alone, on the messages of a source.")

    @field_validator("time")
    @classmethod
    def _check_time(cls, time: float | None) -> float | None:
        if time is not None and abs(time) > LAST_SECOND:
            raise ValueError(
                "must be in seconds since the epoch, and is so large that it may be in milliseconds"
            )
        return time


class BatchMessage(_Timed):
    """Rows to predict."""

    type: Literal["batch"]
    batch: Name
    features: Features = Field(description="Rows of cells. Null is missing, and a string is a category.")
    columns: Columns | None = None
    ids: Ids | None = None
    labels: Labels | None = None
    learn_only: bool = Field(
        default=False, description="Learn the rows with their `labels`, and publish and count nothing."
    )
    keys: list[Key | None] | None = Field(
        default=None, fail_fast=True, description="With `source`: each event's key, a character for a byte."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.ids is not None and len(set(self.ids)) < len(self.ids):
            raise ValueError("ids: a row id is given twice")
        if (self.keys is not None) != (self.source and not isinstance(self.features, pa.RecordBatch)):
            raise ValueError("keys: only a source's batch in JSON has them")
        if self.source and not (self.ids and (self.keys is None or len(self.ids) == len(self.keys))):
            raise ValueError("keys: a source's batch has ids, and a key for each")
        if self.learn_only and (self.labels is None or self.source):
            raise ValueError("learn_only: such a batch must have its labels, and cannot be a source's")
        return self

    def check_lengths(self, rows: int) -> None:
        if self.ids is not None and len(self.ids) != rows:
            raise Rejected(Reason.INVALID, f"{counted(len(self.ids), 'id')} for {counted(rows, 'row')}")
        if self.labels is not None and len(self.labels) != rows:
            raise Rejected(Reason.LABELS, f"{counted(len(self.labels), 'label')} for {counted(rows, 'row')}")

    def to_event(self, limits: Limits) -> NewBatch | LearnOnly:
        table = self.features
        if not isinstance(table, pa.RecordBatch):
            rows = from_lists(table, self.columns, limits)
            keys = event_keys.from_text(self.keys) if self.keys else ()
        elif self.source:
            table, keys = event_keys.split_off(table)
            rows = from_arrow(table, limits)
        else:
            rows, keys = from_arrow(table, limits), ()
        self.check_lengths(len(rows.values))
        if self.learn_only and self.labels is not None:
            return LearnOnly(self.batch, rows, self.ids, self.labels)
        return NewBatch(self.batch, rows, self.ids, self.labels, self.time, self.source, keys)


class LabelsMessage(_Timed):
    """The classes of a whole batch, or of the rows with the given ids."""

    type: Literal["labels"]
    batch: Name | None = None
    ids: Ids | None = None
    labels: Labels = Field(min_length=1)
    times: list[Finite] | None = Field(
        default=None, fail_fast=True, description="With `source`: when each label was given."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.batch is None and self.ids is None:
            raise ValueError("labels need a batch or ids")
        if self.times is not None and not (self.source and len(self.times) == len(self.labels)):
            raise ValueError("times: only a source's labels have them, and they have one each")
        return self

    def to_event(self, limits: Limits) -> NewLabels:
        limits.check("max_rows", len(self.labels), "labels in a message")
        return NewLabels(self.labels, self.batch, self.ids, self.time, self.source, self.times)


class Statistics(_Strict):
    """The whole stream's statistics, for the normalization `full`. A value becomes (x - center) / scale."""

    scaler: Scaler
    columns: Columns | None = None
    center: list[Finite | None] = Field(min_length=1, fail_fast=True, description="Null: no value is known.")
    scale: list[Annotated[Finite, Field(ge=0)] | None] = Field(fail_fast=True, description="0: constant.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = self.center if self.columns is None else self.columns
        if not len(self.center) == len(self.scale) == len(names):
            raise ValueError("columns, center and scale must be equally long")
        if self.columns and len(set(self.columns)) < len(self.columns):
            raise ValueError("a column is named twice")
        return self


class ConfigureMessage(_Input):
    """Pins the settings that it names, and frees those that it sets to null. It may change the columns."""

    type: Literal["configure"]
    settings: Annotated[dict[str, Any], WithJsonSchema(_SETTINGS)] = {}
    statistics: Statistics | None = None
    columns: list[Text] | None = Field(
        default=None, min_length=1, fail_fast=True, description="Every column that the stream is to have."
    )

    @field_validator("columns")
    @classmethod
    def _check_columns(cls, columns: list[str] | None) -> list[str] | None:
        if columns and len(set(columns)) < len(columns):
            raise ValueError("a column is named twice")
        return columns

    def to_event(self, limits: Limits) -> Configure:
        limits.check("max_columns", len(self.columns or ()), "columns in a stream")
        own_columns = None if self.columns is None else tuple(self.columns)
        if (given := self.statistics) is None:
            return Configure(self.settings, None, own_columns)
        limits.check("max_columns", len(given.center), "columns of statistics")
        columns = None if given.columns is None else tuple(given.columns)
        values = np.array([given.center, given.scale], np.float64)
        return Configure(self.settings, FullStatistics(given.scaler, values, columns), own_columns)


class RestoreMessage(_Input):
    """A part of a snapshot file. The parts come in order, and the last replaces the stream's model."""

    type: Literal["restore"]
    upload: StreamName = Field(description="The same in each part of the file, and new for each restore.")
    offset: int = Field(ge=0, description="Where the part begins in the file.")
    size: int = Field(ge=1, le=snapshot.MAX_BYTES, description="The bytes of the whole file.")
    data: str = Field(description="The part, in base64. All but the last have at least 1,024 bytes.")

    def to_event(self, limits: Limits) -> SnapshotPart:
        try:
            data = base64.b64decode(self.data, validate=True)
        except ValueError:
            raise Rejected(Reason.INVALID, "data: must be base64") from None
        if not max(min(LEAST_PART_BYTES, self.size - self.offset), 1) <= len(data) <= self.size - self.offset:
            raise Rejected(
                Reason.INVALID,
                f"data: a part must end within `size`, and all but the last have {LEAST_PART_BYTES:,} "
                "bytes or more",
            )
        return SnapshotPart(self.upload, self.offset, self.size, data, snapshot.unpack)


class ResetMessage(_Input):
    """Forgets the stream: its rows, its totals and its pinned settings."""

    type: Literal["reset"]

    def to_event(self, limits: Limits) -> Reset:
        return Reset()


class TickMessage(_Input):
    """Written by workers alone: it moves the clock of a stream that has had no message for `seconds`."""

    type: Literal["tick"]
    messages: int = Field(description="How many batches and messages of labels the stream had had.")
    since: Finite = Field(description="Its clock after the last of them.")
    seconds: Finite = Field(ge=0, le=LAST_SECOND)

    def to_event(self, limits: Limits) -> Tick:
        return Tick(self.messages, self.since, self.seconds)


class WatermarkMessage(_Input):
    """Written by workers alone: the stream's source has sent every event and label from before `time`."""

    type: Literal["watermark"]
    time: Finite = Field(ge=0, le=LAST_SECOND)

    def to_event(self, limits: Limits) -> Watermark:
        return Watermark(self.time)


Message = (
    BatchMessage
    | LabelsMessage
    | ConfigureMessage
    | RestoreMessage
    | ResetMessage
    | TickMessage
    | WatermarkMessage
)
INPUT: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])

_TYPES = [get_args(each.model_fields["type"].annotation)[0] for each in get_args(Message)]
_PUBLIC_TYPES = [each for each in _TYPES if each not in ("tick", "watermark")]
_MAX_FIELDS = 64
_REASONS = {
    "labels": Reason.LABELS,
    "columns": Reason.COLUMNS,
    "settings": Reason.SETTINGS,
    "statistics": Reason.SETTINGS,
}


def validate(document: object) -> Message:
    """Check a parsed message, except for its features, which `to_event` checks. Raises `Rejected`."""
    if not isinstance(document, dict):
        raise Rejected(Reason.INVALID, "a message must be a JSON object")
    if (version := document.get("version", VERSION)) != VERSION or type(version) is not int:
        shown = version if isinstance(version, int | float) else "not a number"
        raise Rejected(Reason.VERSION, f"the version is {shown}; this release reads version {VERSION}")
    if document.get("type") not in _TYPES:
        raise Rejected(
            Reason.INVALID, f"type: must be {', '.join(_PUBLIC_TYPES[:-1])} or {_PUBLIC_TYPES[-1]}"
        )
    # pydantic builds an error for each unknown field, so a message with a million of them would stall it.
    for part in (document, document.get("settings"), document.get("statistics")):
        if isinstance(part, dict) and len(part) > _MAX_FIELDS:
            raise Rejected(Reason.INVALID, f"an object has more than {_MAX_FIELDS} fields")
    try:
        return INPUT.validate_python(document)
    except ValidationError as error:
        place = error.errors(include_url=False, include_input=False)[0]["loc"][1:]
        detail = first_fault(error).removeprefix(document["type"]).lstrip(".: ")
        if place and place[-1] == "constrained-str":
            where = ".".join(map(str, place[:-1]))
            allowed = f"an integer of up to 64 bits, or a string of at most {LONGEST_NAME} characters"
            detail = f"{where}: must be {allowed}"
        reason = _REASONS.get(str(place[0]), Reason.INVALID) if place else Reason.INVALID
        raise Rejected(reason, detail) from None


def decode(
    key: bytes | None, value: bytes | None, content_type: bytes | None, limits: Limits
) -> tuple[str, Event]:
    """The stream's name and the event. Bad input of any kind raises `Rejected`."""
    if not value:
        raise Rejected(Reason.MALFORMED, "the value is empty")
    limits.check("max_message_bytes", len(value), "bytes in a message")
    table = None
    if content_type and b"arrow" in content_type.lower():
        if (known := arrow_layouts.read(value)) and (decoded := decode_common(key, *known, limits)):
            return decoded
        envelope, table = arrow.decode(value, limits)
        arrow_layouts.note(value, envelope, table)
        value = envelope
    return decode_common(key, value, table, limits) or _decode_any(key, value, table, limits)


def parse(value: bytes, limits: Limits) -> Message:
    """A message in JSON or Arrow, whatever its key and its content type. Raises JSONDecodeError too."""
    if not value.startswith(arrow.MARKER):
        return validate(orjson.loads(value))
    envelope, table = arrow.decode(value, limits)
    document = orjson.loads(envelope)
    return validate(document | {"features": table} if isinstance(document, dict) else document)


def json_fault(value: bytes, error: orjson.JSONDecodeError) -> str:
    """For text in another encoding, orjson itself speaks of surrogates at character 0."""
    try:
        value.decode()
    except UnicodeDecodeError as undecodable:
        return f"byte {undecodable.start} (0x{value[undecodable.start]:02x}) is not UTF-8"
    return f"{error.msg} at character {error.pos}"


def _decode_any(
    key: bytes | None, value: bytes, table: pa.RecordBatch | None, limits: Limits
) -> tuple[str, Event]:
    try:
        document = orjson.loads(value)
    except orjson.JSONDecodeError as error:
        if "memory" in error.msg:  # orjson reports a failed allocation as bad JSON
            raise MemoryError(error.msg) from None
        looks_like_arrow = value[:4] == arrow.MARKER
        hint = f"; Arrow needs the header content-type: {arrow.CONTENT_TYPE}" if looks_like_arrow else ""
        raise Rejected(Reason.MALFORMED, f"not JSON: {json_fault(value, error)}{hint}") from None
    if table is not None and isinstance(document, dict):
        if document.get("type") != "batch" or "features" in document or "columns" in document:
            raise Rejected(
                Reason.INVALID, "an Arrow message is a batch, whose features and columns are the table's"
            )
        document["features"] = table
    message = validate(document)
    if key != message.stream.encode():
        found = "is missing" if key is None else f"is {key[:80].decode(errors='replace')!r}"
        raise Rejected(Reason.KEY, f"the key {found}; it must be the stream's name, {message.stream!r}")
    return message.stream, message.to_event(limits)
