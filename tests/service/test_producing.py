"""A run of output records goes through a real producer, whose queue is too short for it."""

from confluent_kafka import Producer

from driftknn.kafka.connection import Connection
from driftknn.kafka.embedded import EmbeddedBroker
from driftknn.kafka.settings import KafkaSettings
from driftknn.service.monitoring.health import Health
from driftknn.service.records import OutputRun
from driftknn.service.transactions import TransactionalProducer


class WatchedProducer(Producer):
    def __init__(self, bootstrap):
        self.taken, self.delivered, self.sent_too_soon = {}, {}, 0
        properties = {"queue.buffering.max.messages": 7, "linger.ms": 0, "on_delivery": self._on_delivery}
        super().__init__({"bootstrap.servers": bootstrap, **properties})

    def produce(self, topic, value, key, partition, headers=None):
        super().produce(topic, value, key, partition)
        self.sent_too_soon += partition in self.taken and partition not in self.delivered
        self.taken[partition] = True

    def _on_delivery(self, error, message):
        self.delivered.setdefault(message.partition(), []).append(error or int(message.value()))


def test_each_record_of_a_run_is_written_once_and_none_before_its_partitions_first_is_confirmed():
    broker = EmbeddedBroker()
    writer = TransactionalProducer(Connection(KafkaSettings(bootstrap=broker.bootstrap)), None, "w", Health())
    producer, numbers = WatchedProducer(broker.bootstrap), range(120)
    partitions = [number % (2 if number < 80 else 3) for number in numbers]
    values = [b"%d" % number for number in numbers]
    runs = [OutputRun("t", partitions[at : at + 40], [None] * 40, values[at : at + 40]) for at in (0, 40, 80)]
    writer._produce(producer, runs)
    producer.flush(30)

    assert producer.delivered == {each: [n for n in numbers if partitions[n] == each] for each in range(3)}
    assert producer.sent_too_soon == 0
