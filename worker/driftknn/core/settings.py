"""The model's options and the limits, each declared once. Flags, variables and docs follow from these."""

import re
from collections.abc import Mapping
from typing import Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from driftknn.core.errors import Reason, Rejected

Distance = Literal[
    "canberra",
    "euclidean",
    "sqeuclidean",
    "manhattan",
    "chebyshev",
    "minkowski",
    "cosine",
    "mahalanobis",
    "seuclidean",
]
Normalization = Literal["none", "first", "previous", "full", "current", "window"]
Scaler = Literal["minmax", "zscore", "robust"]

MIB = 1 << 20
LONGEST_NAME = 256
"""Characters in the name of a stream, column, batch, row or class."""
LABEL_OPTIONS = frozenset(("label_timeout", "default_label"))
"""These say how labels are waited for, and do not shape a prediction."""
CLASS_OPTIONS = frozenset(("default_label", "positive"))
"""Their values are classes."""
DECISION_OPTIONS = frozenset(("positive", "threshold"))
"""These turn a vote into a prediction, whichever model voted."""

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION_PART = r"(\d{1,9}(?:\.\d{1,9})?) ?(ms|[smhdw]) ?"


class ModelSettings(BaseModel):
    """How one stream is classified."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    distance: Distance = Field(default="canberra", description="The distance between two rows.")
    p: float = Field(default=1.5, ge=0.1, le=100, description="The order of the minkowski distance.")
    normalization: Normalization = Field(
        default="none", description="Whose statistics scale a row. `full` leaks the future."
    )
    scaler: Scaler = Field(default="minmax", description="Which statistics scale a row.")
    k: int = Field(default=3, ge=1, le=1000, description="How many neighbours vote.")
    window: int = Field(
        default=1000, ge=1, le=10_000_000, description="How many of the latest labelled rows are searched."
    )
    training: Literal["retrain", "frozen"] = Field(
        default="retrain", description="`frozen` keeps the first full window for good."
    )
    spread: Literal["window", "first"] = Field(
        default="window", description="Where seuclidean and mahalanobis take their variances from."
    )
    auto: bool = Field(default=False, description="Let the stream pick and blend its own settings.")
    explain: bool = Field(
        default=False, description="Add class probabilities and neighbours to each prediction."
    )
    label_timeout: str | None = Field(
        default=None, description="How long a row waits for its label, such as 90s, 10m or 7d."
    )
    default_label: int | str | None = Field(
        default=None, description="The class of a row that has no label when label_timeout ends."
    )
    positive: int | str | None = Field(
        default=None, description="The class that matters. Each row gets its calibrated probability."
    )
    threshold: float = Field(
        default=0.5, gt=0, lt=1, description="The probability from which the positive class is predicted."
    )

    @field_validator("label_timeout", mode="before")
    @classmethod
    def _check_timeout(cls, given: object) -> object:
        if given is not None and not (isinstance(given, str) and seconds_of(given)):
            raise ValueError(
                "must be a duration above 0, such as 90s, 10m or 7d. The units are ms, s, m (minutes, in "
                "lower case), h, d and w"
            )
        return given

    @field_validator(*CLASS_OPTIONS, mode="before")
    @classmethod
    def _check_class(cls, given: object, field: ValidationInfo) -> object:
        if isinstance(given, bool) and field.field_name == "positive":
            return str(given).lower()  # which finds the class however it is written
        if isinstance(given, float) and given.is_integer():
            given = int(given)
        is_integer = type(given) is int and -(2**63) <= given < 2**64
        if not (given is None or is_integer or (isinstance(given, str) and 0 < len(given) <= LONGEST_NAME)):
            raise ValueError(f"must be a class: an integer or a string, of 1 to {LONGEST_NAME} characters")
        return given

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.default_label is not None and self.label_timeout is None:
            raise ValueError("default_label: needs label_timeout, which says when a row takes the default")
        return self

    @property
    def timeout_seconds(self) -> float:
        return seconds_of(self.label_timeout or "")

    @property
    def leaks_future(self) -> bool:
        """Whether predictions depend on rows that a live stream would not have seen yet."""
        return self.normalization == "full" and not self.auto

    def updated(self, changes: Mapping[str, object]) -> "ModelSettings":
        """These settings with `changes` applied. Raises `Rejected`, naming the setting at fault."""
        if not changes:
            return self
        try:
            return ModelSettings.model_validate({**self.model_dump(), **changes})
        except ValidationError as error:
            raise Rejected(Reason.SETTINGS, first_fault(error)) from None

    def describe_vote(self) -> dict[str, object]:
        """The settings that shape the vote."""
        if self.auto:
            return {"distance": "auto", "normalization": "auto", "training": self.training, "auto": True}
        unused = ["p"] * (self.distance != "minkowski")
        return self.model_dump(exclude={"explain", *LABEL_OPTIONS, *DECISION_OPTIONS, *unused})

    def describe(self) -> dict[str, object]:
        """The settings that shape a prediction, as outputs report them."""
        decision = {} if self.positive is None else self.model_dump(include=set(DECISION_OPTIONS))
        return {**self.describe_vote(), **decision, "leaks_future": self.leaks_future}


def seconds_of(duration: str) -> float:
    """0 for anything but a duration. A capital M is refused, since it may mean months."""
    text = duration.strip().replace("M", "?").lower()
    if not re.fullmatch(f"(?:{_DURATION_PART}){{1,6}}", text):
        return 0.0
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(_DURATION_PART, text))


def pinned_after(pinned: Mapping[str, object], changes: Mapping[str, object]) -> dict[str, object]:
    """A change to None unpins a setting. An unknown name is kept, so that `ModelSettings` refuses it."""
    merged = {**pinned, **changes}
    return {
        name: value
        for name, value in merged.items()
        if value is not None or name not in changes or name not in ModelSettings.model_fields
    }


class Limits(BaseModel):
    """What one message or one stream may ask for. A message past a limit is refused whole."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    max_message_bytes: int = Field(default=16 * MIB, ge=65536, description="The largest message.")
    max_decoded_bytes: int = Field(default=128 * MIB, ge=1, description="The largest batch once decoded.")
    max_rows: int = Field(default=100_000, ge=1, description="The most rows in a batch.")
    max_columns: int = Field(default=4096, ge=1, description="The most columns in a batch.")
    max_classes: int = Field(default=10_000, ge=1, description="The most classes in a stream.")
    max_waiting_bytes: int = Field(
        default=1024 * MIB, ge=1, description="A stream's unlabelled rows; past it an even sample is kept."
    )
    max_early_labels: int = Field(
        default=100_000, ge=0, description="The most labels held for a stream's rows that are yet to come."
    )
    max_window_bytes: int = Field(
        default=256 * MIB, ge=1, description="The largest window: rows x columns x 8."
    )
    max_work: int = Field(
        default=10**11, ge=1, description="The longest search for one message: rows x window x columns."
    )

    def check_shape(self, rows: int, columns: int) -> None:
        """Refuse a batch of this shape before any memory is spent on it."""
        if rows == 0 or columns == 0:
            raise Rejected(Reason.INVALID, "features: a batch needs at least one row and one column")
        size = rows * columns * 8
        if rows > self.max_rows or columns > self.max_columns or size > self.max_decoded_bytes:
            self.check("max_rows", rows, "rows in a batch")
            self.check("max_columns", columns, "columns in a batch")
            self.check("max_decoded_bytes", size, "bytes in a decoded batch")

    def check(self, limit: str, amount: int, what: str) -> None:
        """Refuse `amount` if it is past the field named `limit`."""
        if amount > (allowed := getattr(self, limit)):
            flag = limit.replace("_", "-")
            raise Rejected(Reason.LIMIT, f"{amount:,} {what} is past the limit of {allowed:,} (--{flag})")


IN_PROCESS = Limits(
    max_decoded_bytes=1 << 62,
    max_rows=1 << 31,
    max_columns=1 << 31,
    max_waiting_bytes=256 * MIB,
    max_window_bytes=1 << 62,
    max_work=1 << 62,
)
"""For a caller that shares its process with no other stream, and may take as long as it likes."""


def first_fault(error: ValidationError) -> str:
    """One line on the first thing that pydantic found wrong, without the value, which may be huge."""
    fault = error.errors(include_url=False, include_input=False)[0]
    place = ".".join(str(part)[:60] for part in fault["loc"])
    text = (
        "unknown name" if fault["type"] == "extra_forbidden" else fault["msg"].removeprefix("Value error, ")
    )
    if allowed := re.fullmatch(r"String should match pattern '\^\[(.*)\]\{1,(\d+)\}\$'", text):
        text = f"must be 1 to {allowed[2]} of the characters {allowed[1]}"
    return f"{place}: {text}" if place else text
