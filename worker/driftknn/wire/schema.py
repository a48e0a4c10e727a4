"""The records that the worker publishes, and the JSON Schemas of those and of the messages that it reads.

The worker writes its records from plain dicts, for speed; the tests validate them against these models.
`python -m driftknn.wire.schema docs/schema` writes the schemas.
"""

import json
import sys
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from driftknn.core.types import Name
from driftknn.wire.messages import INPUT


class _Open(BaseModel):
    """Later releases may add fields."""

    model_config = ConfigDict(frozen=True, extra="allow", strict=True)


class Part(_Open):
    """Present only when a record was too large for its topic and was split by rows."""

    first_row: int
    total_rows: int


class _Output(_Open):
    version: Literal[1]
    stream: str
    ids: list[Name] | None = Field(default=None, description="The rows' ids, where they were given.")
    predictions: list[Name]
    part: Part | None = None


class ModelInfo(_Open):
    """The settings in force. With `auto`, also the heaviest candidates, `leaders`, and the `mixture`."""

    distance: str
    normalization: str
    auto: bool
    leaks_future: bool


class Shift(_Open):
    column: str
    shift: float = Field(description="How far its mean is from the window's, in pooled standard deviations.")


class Drift(_Open):
    outside: float = Field(description="The share of numeric values outside the window's range.")
    distance_ratio: float = Field(description="The distance to the nearest neighbour over its recent level.")
    shifted: list[Shift]


class Probability(_Open):
    label: Name
    probability: float


class Neighbour(_Open):
    batch: Name
    row: int = Field(description="Its place in its batch, counted from 0.")
    id: Name | None
    label: Name
    distance: float
    by_trees: bool = Field(
        default=False,
        description="If true, `distance` is 1 less this row's share of the vote of auto's trees.",
    )


class Predictions(_Output):
    """A class for each row of a batch."""

    type: Literal["predictions"]
    batch: Name
    confidence: list[float] = Field(description="The predicted class's share of the vote.")
    probability: list[float] | None = Field(
        default=None, description="With `positive`: the calibrated probability of that class."
    )
    expected_accuracy: float | None = Field(
        default=None, description="The share of the batch's predictions that should prove right."
    )
    labelled_rows: int | None = Field(
        default=None, description="The labelled rows that the model had to go on."
    )
    model: ModelInfo
    drift: Drift
    probabilities: list[list[Probability]] | None = Field(default=None, description="With `explain`.")
    neighbours: list[list[Neighbour]] | None = Field(default=None, description="With `explain`.")


class Total(_Open):
    rows: int
    correct: int


class Recall(_Open):
    label: Name
    recall: float


class Precision(_Open):
    label: Name
    precision: float


class Support(_Open):
    """The scored rows behind a class's figures. In the recent span, older rows count for less."""

    label: Name
    labelled: float = Field(description="Rows with this label, on which the recall rests.")
    predicted: float = Field(description="Rows with this prediction, on which the precision rests.")


class Figures(_Open):
    """Null where a figure is undefined, such as a kappa against a baseline that is never wrong."""

    accuracy: float | None
    majority: float | None = Field(description="The accuracy of always naming the commonest label so far.")
    no_change: float | None = Field(description="The accuracy of always naming the last label received.")
    kappa: float | None
    kappa_m: float | None
    kappa_t: float | None
    macro_f1: float | None
    balanced_accuracy: float | None = Field(default=None, description="The mean of the classes' recalls.")
    average_precision: float | None = Field(default=None, description="With `positive`: of `probability`.")
    recall: list[Recall]
    precision: list[Precision] = []
    support: list[Support] = []


class Quality(_Open):
    lifetime: Figures
    recent: Figures


class Labelled(_Open):
    """How far the quality figures can be trusted: they cover only the rows that get labels."""

    share: float = Field(
        description="The share of recent rows that got a label, of those whose turn has come."
    )
    classes: int = Field(description="How many classes have ever been a label.")


class Score(_Output):
    """Published predictions beside the labels that came for them."""

    type: Literal["score"]
    batch: Name | None = Field(description="Null when the labels were for rows of several batches.")
    labels: list[Name | None]
    row_numbers: list[int] | None = Field(
        default=None,
        description="The rows' places in their batch, if they have no ids and are not all of it.",
    )
    correction: bool = Field(default=False, description="Whether these rows were scored before.")
    previous_labels: list[Name] | None = Field(default=None, description="What a correction replaces.")
    defaulted: int = Field(default=0, description="How many of the batch's rows took the default label.")
    rows: int = Field(description="Rows scored here: those whose label is not null.")
    correct: int
    accuracy: float | None
    total: Total
    quality: Quality
    labelled: Labelled | None = None
    label_delay: int = Field(description="Batches received since the oldest of these rows, its own included.")
    leaks_future: bool = Field(description="Whether any prediction behind the totals was made with `full`.")


class Answer(_Open):
    """One event's record on the output topic of its source."""

    version: Literal[1]
    stream: str
    id: Name
    prediction: Name | None = Field(description="Null while the stream has learned nothing.")
    confidence: float | None
    probability: float | None = Field(
        default=None, description="With `positive`: its calibrated probability."
    )
    labelled_rows: int = Field(description="How many rows the model had to go on.")


OUTPUT: TypeAdapter[Predictions | Score] = TypeAdapter(
    Annotated[Predictions | Score, Field(discriminator="type")]
)


_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def schemas() -> dict[str, str]:
    """The text of each file, by its name."""
    documents = {"input.json": INPUT.json_schema(), "output.json": OUTPUT.json_schema()}
    documents["source-output.json"] = Answer.model_json_schema()
    return {name: json.dumps(_DIALECT | document, indent=2) + "\n" for name, document in documents.items()}


if __name__ == "__main__":
    for name, text in schemas().items():
        Path(sys.argv[1], name).write_text(text)
