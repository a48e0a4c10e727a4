"""The connection's options. They have a module of their own, so that `--help` loads no Kafka client."""

from pydantic import BaseModel, ConfigDict, Field, field_validator

DEFAULT_PARTITIONS = 6


class KafkaSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    bootstrap: str = Field(default="127.0.0.1:9092", min_length=1, description="Brokers, as host:port,...")
    prefix: str = Field(
        default="driftknn",
        pattern=r"^[A-Za-z0-9._-]{1,200}$",
        description="The start of the topics' names, and the workers' consumer group.",
    )

    @field_validator("bootstrap")
    @classmethod
    def _check_ports(cls, brokers: str) -> str:
        for broker in brokers.split(","):
            port = broker.rpartition("://")[2].rpartition("]")[2].partition(":")[2].strip()
            if port and not (port.isdecimal() and 0 < int(port) < 65536):
                raise ValueError("each broker is host:port, with a port from 1 to 65535")
        return brokers
