"""A broker for trying things out: librdkafka's mock cluster, on a free loopback port."""

from confluent_kafka import Producer


class EmbeddedBroker:
    """Lives as long as this object. It keeps 5 MiB a partition, in memory, and has no real transactions."""

    def __init__(self) -> None:
        self._owner = Producer({"test.mock.num.brokers": 1, "log_level": 2})
        (broker,) = self._owner.list_topics(timeout=10).brokers.values()
        self.bootstrap = f"{broker.host}:{broker.port}"
