"""The options of a source and of a replay. Each field becomes a flag, a variable and a config key."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Format = Literal["csv", "tsv", "arff", "libsvm", "parquet", "jsonl", "excel", "avro"]


class SourceOptions(BaseModel):
    """Which rows and columns to take from a source, and how to read a file that is ambiguous."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    target: str | None = Field(
        default=None, description="The column that holds the classes, by name or number (default: the last)."
    )
    drop: tuple[str, ...] = Field(default=(), description="Columns to leave out, by name or number.")
    batch_size: int = Field(default=1000, ge=1, description="Rows in a batch.")
    label_delay: int = Field(default=1, ge=1, description="How many batches late the labels arrive.")
    limit: int | None = Field(default=None, ge=1, description="Stop after this many rows.")
    seed: int = Field(default=0, ge=0, description="The seed of a generated stream.")
    data_dir: Path | None = Field(
        default=None, description="The folder of the catalogue's files, searched before the cache."
    )
    offline: bool = Field(default=False, description="Never download a dataset.")
    format: Format | None = Field(
        default=None, description="The file's format (default: detected from its name and content)."
    )
    member: str | None = Field(default=None, description="The file to read from a zip that holds several.")
    sheet: str | None = Field(
        default=None, description="The sheet to read from a workbook (default: the largest)."
    )
    charset: str = Field(default="utf-8", description="The file's text encoding, such as cp1252 or utf-16.")
    delimiter: str | None = Field(
        default=None, description="What separates cells: one character, tab or space (default: detected)."
    )
    decimal: Literal["point", "comma"] | None = Field(
        default=None, description="The decimal mark (default: detected)."
    )
    header: Literal["yes", "no"] | None = Field(
        default=None, description="Whether the table's first row names the columns (default: detected)."
    )
    skip_lines: int | None = Field(
        default=None, ge=0, description="Lines above the table, such as a title (default: detected)."
    )
    missing: tuple[str, ...] = Field(
        default=(), description="Values that mean a missing cell, in addition to empty, ?, NA, NaN and null."
    )
    categorical: tuple[str, ...] = Field(
        default=(), description="Columns whose values are categories or classes, whatever they look like."
    )


class ReplayOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    stream: str | None = Field(
        default=None, min_length=1, max_length=200, description="The stream's name (default: the source's)."
    )
    rate: float | None = Field(
        default=None,
        gt=0,
        allow_inf_nan=False,
        description="Rows to send per second (default: no limit).",
    )
    loop: bool = Field(default=False, description="Repeat the source until stopped.")
    reset: bool = Field(default=False, description="Reset the stream before sending any rows.")
    learn_only: bool = Field(
        default=False, description="Warm the stream: it learns the rows, and publishes and scores nothing."
    )
    encoding: Literal["arrow", "json"] | None = Field(
        default=None, description="The encoding of batches (default: arrow, or json for tiny batches)."
    )
    timeout: float = Field(
        default=30, gt=0, le=86_400, description="Seconds to wait for Kafka before failing."
    )
