"""The worker's options."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from driftknn.core.settings import MIB, Limits, ModelSettings
from driftknn.kafka.settings import DEFAULT_PARTITIONS
from driftknn.service.sources.config import SourceSettings


class ServiceSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    instance_id: str | None = Field(
        default=None,
        pattern=r"^[A-Za-z0-9._:-]{1,200}$",
        description="Unique to this worker, and kept over restarts (default: host name and metrics port).",
    )
    metrics_host: str = Field(default="127.0.0.1", description="Where /metrics, /healthz and /readyz listen.")
    metrics_port: int = Field(default=9464, ge=0, le=65535, description="Their port; 0 takes any free one.")
    partitions: int | None = Field(
        default=None,
        ge=1,
        description=f"Partitions for streams, set once (default: the input's, or {DEFAULT_PARTITIONS}).",
    )
    replication_factor: int | None = Field(
        default=None,
        ge=1,
        le=100,
        description="Replicas of the topics that it makes (default: the broker's).",
    )
    create_topics: bool = Field(
        default=True, description="Create and repair topics, or leave that to an administrator."
    )
    on_offset_mismatch: Literal["stop", "state", "group"] = Field(
        default="stop", description="Which to follow when the group's offset and the state disagree."
    )
    on_expired_input: Literal["stop", "skip"] = Field(
        default="stop", description="What to do when input was deleted before it was read."
    )
    on_damaged_state: Literal["stop", "drop"] = Field(
        default="stop", description="What to do when a stream's state cannot be read."
    )
    max_memory_bytes: int = Field(
        default=2048 * MIB, ge=1, description="The memory for all streams' windows and waiting rows."
    )
    max_metric_streams: int = Field(
        default=200, ge=0, description="Streams with metrics of their own; the rest are counted as _other."
    )
    threads: int | None = Field(
        default=None, ge=1, le=1024, description="Threads for a search (default: the CPUs that it may use)."
    )


@dataclass(frozen=True)
class WorkerSettings:
    service: ServiceSettings = field(default_factory=ServiceSettings)
    limits: Limits = field(default_factory=Limits)
    model: ModelSettings = field(default_factory=ModelSettings)
    streams: Mapping[str, ModelSettings] = field(default_factory=dict)
    """Defaults for named streams, in place of `model`."""
    sources: Mapping[str, SourceSettings] = field(default_factory=dict)
    registry: Mapping[str, object] = field(default_factory=dict, repr=False)
    """Properties of the schema registry's client, which may include a login."""

    def shared_options(self) -> dict[str, object]:
        """The options that affect a stream's results, and so must be the same on every worker."""
        defaults = self.model.model_dump()
        options = defaults | self.limits.model_dump()
        for name, settings in self.streams.items():
            own = settings.model_dump().items() - defaults.items()
            options |= {f"streams.{name}.{option}": value for option, value in sorted(own)}
        for name, source in self.sources.items():
            options[f"sources.{name}"] = source.shared_json
        return options


def recorded_table(options: Mapping[str, object], stream: str) -> dict[str, object]:
    """From `shared_options`: those that a [streams.NAME] table sets apart from the worker's."""
    keys = ModelSettings.model_fields
    return {key: options[full] for key in keys if (full := f"streams.{stream}.{key}") in options}


def recorded_model(options: Mapping[str, object], stream: str) -> ModelSettings:
    general = {key: options[key] for key in ModelSettings.model_fields if key in options}
    return ModelSettings().updated(general | recorded_table(options, stream))


def recorded_limits(options: Mapping[str, object]) -> Limits:
    return Limits.model_validate({key: options[key] for key in Limits.model_fields if key in options})


def recorded_source(options: Mapping[str, object], name: str) -> SourceSettings | None:
    recorded = options.get(f"sources.{name}")
    return None if recorded is None else SourceSettings.model_validate_json(str(recorded))


def as_text(options: Mapping[str, object]) -> dict[str, str]:
    """`shared_options` for a log or a metric. A checksum stands for most of a source's settings."""
    texts = {name: value if isinstance(value, str) else str(value).lower() for name, value in options.items()}
    for name, text in texts.items():
        if name.startswith("sources."):
            source, digest = json.loads(text), zlib.crc32(text.encode())
            texts[name] = f"{len(source['features'])} features of {source['topic']}, checksum {digest:08x}"
    return texts


def differences(before: Mapping[str, object], now: Mapping[str, object]) -> str:
    """How two workers' shared options differ, in words."""
    before, now = as_text(before), as_text(now)
    return "; ".join(
        f"{option} was {before.get(option, 'not set')} and is {now.get(option, 'not set')}"
        for option in {**before, **now}
        if before.get(option) != now.get(option)
    )
