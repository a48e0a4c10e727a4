"""The [sources.NAME] tables of the config file. This module loads no NumPy, so that `--help` is fast."""

import difflib
import re
import zlib
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Literal, Self, cast

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    StrictStr,
    ValidationError,
    field_validator,
    model_validator,
)

from driftknn.core.errors import InputError
from driftknn.core.settings import first_fault

KEY = "@key"
"""In place of a path: the record's key, as text."""
NAME_PATTERN = r"^[A-Za-z0-9._-]{1,200}$"

Format = Literal["json", "avro", "json-schema", "protobuf"]
TimeFormat = Literal["iso", "s", "ms", "us", "ns"]


def _check_path(path: str) -> str:
    if path.startswith("$."):
        raise ValueError(f"write {path[2:]!r} for {path!r}: a path is field names joined by dots")
    return path


TopicName = Annotated[StrictStr, Field(pattern=NAME_PATTERN)]
FieldPath = Annotated[StrictStr, Field(min_length=1, max_length=256), AfterValidator(_check_path)]
ClassName = Annotated[StrictStr, Field(max_length=256)] | Annotated[StrictInt, Field(ge=-(2**63), lt=2**63)]


class TopicSettings(BaseModel):
    """How to read the records of one topic."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    topic: TopicName
    format: Format = "json"
    descriptor_set: Path | None = None
    message: StrictStr | None = None
    id: FieldPath
    time: FieldPath | None = None
    time_format: TimeFormat | None = None
    when: dict[FieldPath, Annotated[list[StrictStr | StrictInt | StrictBool], Field(min_length=1)]] = {}
    """Only records in which each of these fields has one of its values are read."""

    @field_validator("when", mode="before")
    @classmethod
    def _list_values(cls, given: object) -> object:
        """TOML reads an unquoted dotted path as nested tables."""
        if not isinstance(given, dict):
            return given
        flat: dict[str, object] = {}
        for path, value in given.items():
            if isinstance(value, dict):
                flat |= cast(
                    dict[str, object], cls._list_values({f"{path}.{k}": v for k, v in value.items()})
                )
            else:
                flat[path] = value if isinstance(value, list) else [value]
        return flat

    @model_validator(mode="after")
    def _check_format(self) -> Self:
        if self.format == "protobuf" and not (self.descriptor_set and self.message):
            raise ValueError(
                'format = "protobuf" needs descriptor_set, a file from `protoc --include_imports '
                "--descriptor_set_out`, and message, the full name of a message in it"
            )
        if self.format != "protobuf" and self.message:
            raise ValueError('message is only for format = "protobuf"')
        if self.time_format and not self.time:
            raise ValueError("time_format needs time, the path of the field that holds the time")
        return self


class LabelSettings(TopicSettings):
    label: FieldPath | None = None
    value: ClassName | None = None

    @model_validator(mode="after")
    def _check_class(self) -> Self:
        if (self.label is None) == (self.value is None):
            raise ValueError(
                "give either label, the path of the field that holds the class, or value, the class that "
                "every record means"
            )
        return self


class SourceSettings(TopicSettings):
    features: tuple[FieldPath, ...] = Field(min_length=1)
    categorical: tuple[FieldPath, ...] = ()
    output: TopicName
    start: Literal["earliest", "latest"] = "earliest"
    labels: LabelSettings | None = None

    @property
    def shared_json(self) -> str:
        """What must be the same on every worker. `start` matters only at the first start."""
        return self.model_dump_json(exclude={"start"})

    @property
    def checksum(self) -> int:
        return zlib.crc32(self.shared_json.encode())

    @property
    def cells(self) -> int:
        """About how many 8-byte cells a decoded event takes, with its id, its key and its times."""
        return len(self.features) + 25

    @property
    def topics(self) -> dict[str, TopicSettings]:
        """The topics that the source reads, with the events' first."""
        apart = self.labels is not None and self.labels.topic != self.topic
        return {self.topic: self} | ({self.labels.topic: self.labels} if self.labels and apart else {})

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if twice := [path for path, count in Counter(self.features).items() if count > 1]:
            raise ValueError(f"features lists {twice[0]!r} more than once")
        if stray := [path for path in self.categorical if path not in self.features]:
            raise ValueError(f"categorical lists {stray[0]!r}, which features does not")
        if (labels := self.labels) is None or labels.topic != self.topic:
            return self
        if labels.label in self.features:
            raise ValueError(f"{labels.label!r} is the label, so it cannot be one of the features")
        if labels.value is not None and labels.id in (self.id, KEY) and not labels.when:
            raise ValueError(
                f"every event would be labelled {labels.value!r}: on the events' own topic, labels.id must "
                "be a field that only label records have, or labels.when must pick them out"
            )
        if (labels.format, labels.message) != (self.format, self.message):
            raise ValueError("labels on the events' own topic must have the events' format and message")
        return self


def parse_sources(tables: Mapping[str, object], folder: Path) -> dict[str, SourceSettings]:
    """Check the [sources] table. A relative path in it starts from `folder`, which has the config file."""
    sources = {}
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise InputError(f"[sources] has the key {name!r}: put a source's keys under [sources.NAME]")
        if not re.fullmatch(NAME_PATTERN, name):
            raise InputError(f"the source's name {name!r} must be 1 to 200 of the characters A-Za-z0-9._-")
        try:
            sources[name] = SourceSettings.model_validate(_with_defaults(name, table, folder))
        except ValidationError as error:
            raise InputError(f"[sources.{name}] in the config file: {_explain(error)}") from None
    return sources


def check_topics(sources: Mapping[str, SourceSettings], own_topics: Collection[str]) -> None:
    """Refuse topics that would make a source read what it writes, or mix its records with the worker's."""
    read = {topic for source in sources.values() for topic in source.topics}
    for name, source in sources.items():
        for topic in (*source.topics, source.output):
            if topic in own_topics:
                raise InputError(f"[sources.{name}] names {topic}, which is one of the worker's own topics")
        if source.output in read:
            raise InputError(f"[sources.{name}] has the output {source.output}, which a source also reads")


def _with_defaults(name: str, table: dict[str, object], folder: Path) -> dict[str, object]:
    def located(settings: dict[str, object]) -> dict[str, object]:
        path = settings.get("descriptor_set")
        return settings | ({"descriptor_set": folder / path} if isinstance(path, str) else {})

    table = {"output": f"{name}.predictions", **table}
    if isinstance(labels := table.get("labels"), dict):
        inherited = ["format", "descriptor_set"]
        if labels.get("topic") == table.get("topic"):
            inherited += ["message"] if "time" in labels else ["message", "time", "time_format"]
        table["labels"] = located({key: table[key] for key in inherited if key in table} | labels)
    return located(table)


def _explain(error: ValidationError) -> str:
    """An unknown key comes first, since a misspelt key also makes the right one missing."""
    faults = error.errors(include_url=False)
    for fault in faults:
        if fault["type"] == "extra_forbidden":
            *parents, key = map(str, fault["loc"])
            known = (LabelSettings if parents else SourceSettings).model_fields
            hint = "".join(f"; is it {close!r}?" for close in difflib.get_close_matches(key, known, 1))
            if not hint and isinstance(fault["input"], dict):
                hint = '; quote a name with a dot in it, as in [sources."a.b"]'
            return f"unknown key {'.'.join([*parents, key])!r}{hint}"
    place = ".".join(map(str, faults[0]["loc"]))
    if faults[0]["type"] == "missing":
        return f"{place} is missing"
    if faults[0]["type"] == "tuple_type":
        return f'{place} must be a list, such as ["amount", "merchant.mcc"]'
    if "when" in faults[0]["loc"][:2]:
        return 'when must give each field a value or a list of them, such as when = { kind = "cancel" }'
    if place.startswith("labels.value"):
        return "labels.value must be an integer, or a string of at most 256 characters"
    is_choice = faults[0]["type"] in ("literal_error", "string_pattern_mismatch")
    return first_fault(error) + (f", not {faults[0]['input']!r:.80}" if is_choice else "")
