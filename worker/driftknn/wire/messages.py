"""The messages that producers send. docs/schema/input.json is generated from these."""

from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from driftknn.core.errors import Reason, Rejected
from driftknn.core.settings import ModelSettings, Scaler, first_fault
from driftknn.wire.tables import LONGEST_NAME

VERSION = 1

Text = Annotated[str, StringConstraints(max_length=LONGEST_NAME)]
StreamName = Annotated[str, StringConstraints(min_length=1, max_length=LONGEST_NAME)]
Name = Annotated[Text | int, Field(union_mode="left_to_right")]
Ids = Annotated[list[Name], Field(fail_fast=True, description="A distinct id for each row.")]
Labels = Annotated[
    list[Name | None], Field(fail_fast=True, description="A class a row; null is never known.")
]
Columns = Annotated[list[Text], Field(fail_fast=True, description="Named columns match in any order.")]
Finite = Annotated[float, Field(allow_inf_nan=False)]

# Cells are checked a column at a time as they become an array, which is many times faster.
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


def _check_distinct(ids: list[Name] | None) -> None:
    if ids is not None and len(set(ids)) < len(ids):
        raise ValueError("ids: a row id is given twice")


class BatchMessage(_Input):
    """Rows to predict."""

    type: Literal["batch"]
    batch: Name
    features: Features = Field(description="Rows of cells. Null is missing, and a string is a category.")
    columns: Columns | None = None
    ids: Ids | None = None
    labels: Labels | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        _check_distinct(self.ids)
        return self


class LabelsMessage(_Input):
    """The classes of a whole batch, or of the rows with the given ids."""

    type: Literal["labels"]
    batch: Name | None = None
    ids: Ids | None = None
    labels: Labels = Field(min_length=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.batch is None and self.ids is None:
            raise ValueError("labels need a batch or ids")
        _check_distinct(self.ids)
        return self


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
    """Pins the settings that it names, and frees those that it sets to null."""

    type: Literal["configure"]
    settings: Annotated[dict[str, Any], WithJsonSchema(_SETTINGS)]
    statistics: Statistics | None = None


class ResetMessage(_Input):
    """Forgets the stream: its rows, its totals and its pinned settings."""

    type: Literal["reset"]


Message = BatchMessage | LabelsMessage | ConfigureMessage | ResetMessage
INPUT: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])

_MANY_LABELS = 100
_LABELS_ALIKE: dict[type, TypeAdapter[Any]] = {
    int: TypeAdapter(Annotated[list[int | None], Field(fail_fast=True)]),
    str: TypeAdapter(Annotated[list[Text | None], Field(fail_fast=True)]),
}
_MOST_FIELDS = 64
_REASONS = {
    "labels": Reason.LABELS,
    "columns": Reason.COLUMNS,
    "settings": Reason.SETTINGS,
    "statistics": Reason.SETTINGS,
}


def validate(document: object) -> Message:
    """Check a parsed message, but for its features. Raises `Rejected`."""
    if not isinstance(document, dict):
        raise Rejected(Reason.INVALID, "a message must be a JSON object")
    if (version := document.get("version", VERSION)) != VERSION or type(version) is not int:
        shown = version if isinstance(version, int | float) else "not a number"
        raise Rejected(Reason.VERSION, f"the version is {shown}; this release reads version {VERSION}")
    if document.get("type") not in ("batch", "labels", "configure", "reset"):
        raise Rejected(Reason.INVALID, "type: must be batch, labels, configure or reset")
    # pydantic would report every one of a million unknown names.
    for part in (document, document.get("settings"), document.get("statistics")):
        if isinstance(part, dict) and len(part) > _MOST_FIELDS:
            raise Rejected(Reason.INVALID, f"an object has more than {_MOST_FIELDS} fields")
    labels = document.get("labels")
    if type(labels) is list and len(labels) >= _MANY_LABELS and (alike := _LABELS_ALIKE.get(type(labels[0]))):
        # Labels are nearly always of one type, and are then checked several times faster.
        with suppress(ValidationError):
            checked = {"labels": alike.validate_python(labels, strict=True)}
            return INPUT.validate_python(document | {"labels": labels[:1]}).model_copy(update=checked)
    try:
        return INPUT.validate_python(document)
    except ValidationError as error:
        place = error.errors(include_url=False, include_input=False)[0]["loc"][1:]
        detail = first_fault(error).removeprefix(document["type"]).lstrip(".: ")
        if place and place[-1] == "constrained-str":
            where = ".".join(map(str, place[:-1]))
            detail = (
                f"{where}: must be an integer of up to 64 bits, "
                f"or a string of at most {LONGEST_NAME} characters"
            )
        raise Rejected(
            _REASONS.get(str(place[0]), Reason.INVALID) if place else Reason.INVALID, detail
        ) from None


def check_lengths(message: BatchMessage, rows: int) -> None:
    for name, values, reason in (
        ("ids", message.ids, Reason.INVALID),
        ("labels", message.labels, Reason.LABELS),
    ):
        if values is not None and len(values) != rows:
            raise Rejected(reason, f"{len(values):,} {name} for {rows:,} rows")
