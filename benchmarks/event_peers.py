"""The hand-written loops that a source is compared with. `benchmarks.sources` starts them as processes."""

import orjson
from confluent_kafka import Consumer, Producer

from benchmarks.report import argument_parser

BATCH, TRANSACTION_RECORDS = 1000, 10_000


def _polls(consumer, most):
    """Whatever has come, as soon as there is any."""
    while True:
        if (first := consumer.poll(0.1)) is not None:
            yield [each for each in (first, *consumer.consume(most - 1, 0)) if each.error() is None]


def _consumer(options, *topics):
    properties = {"group.id": options.output, "auto.offset.reset": "earliest", "enable.auto.commit": False}
    consumer = Consumer({"bootstrap.servers": options.bootstrap, "fetch.queue.backoff.ms": 10, **properties})
    consumer.subscribe([f"{options.prefix}.{topic}" for topic in topics])
    return consumer


def _output(event, prediction):
    record = {"version": 1, "stream": "s", "id": event["event_id"], "prediction": prediction}
    return orjson.dumps(record | {"confidence": 1.0, "labelled_rows": BATCH})


def bare(options):
    """Parses each event and writes one record for it, which is the least that exactly-once can cost."""
    consumer = _consumer(options, "events")
    properties = {"transactional.id": options.output, "retry.backoff.ms": 20, "compression.type": "lz4"}
    producer = Producer({"bootstrap.servers": options.bootstrap, **properties})
    producer.init_transactions()
    for messages in _polls(consumer, TRANSACTION_RECORDS):
        producer.begin_transaction()
        for message in messages:
            producer.produce(options.output, _output(orjson.loads(message.value()), "ok"), message.key())
        offsets = consumer.position(consumer.assignment())
        producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
        producer.commit_transaction()


def scikit_learn(options):
    """The default model, on the latest 1,000 labelled rows. No transactions, and no saved state."""
    from collections import deque

    import numpy as np
    from sklearn.neighbors import KNeighborsClassifier

    consumer, producer = (
        _consumer(options, "events", "labels"),
        Producer({"bootstrap.servers": options.bootstrap}),
    )
    model = KNeighborsClassifier(3, metric="canberra", algorithm="brute")
    rows, labels, window = {}, {}, deque(maxlen=BATCH)
    for messages in _polls(consumer, BATCH):
        events = []
        for message in messages:
            document = orjson.loads(message.value())
            if "event_id" in document:
                id = document["event_id"]
                rows[id] = [document[name] for name in options.features]
                events.append((message.key(), document, rows[id]))
            else:
                id = document["payment_id"]
                labels[id] = document["class"]
            if id in rows and id in labels:
                window.append((rows.pop(id), labels.pop(id)))
        predictions = [None] * len(events)
        if events and len(window) == BATCH:
            model.fit(*map(np.array, zip(*window, strict=True)))
            predictions = model.predict(np.array([row for _, _, row in events])).tolist()
        for (key, event, _), prediction in zip(events, predictions, strict=True):
            producer.produce(options.output, _output(event, prediction), key)
        producer.poll(0)


def main():
    loops = {"bare": bare, "scikit-learn": scikit_learn}
    parser = argument_parser(__doc__)
    parser.add_argument("name", choices=loops)
    parser.add_argument("bootstrap", help="the broker's address")
    parser.add_argument("prefix", help="the prefix of the topics of events and labels")
    parser.add_argument("output", help="the topic for the predictions")
    parser.add_argument("features", nargs="+", help="the events' fields")
    options = parser.parse_args()
    loops[options.name](options)


if __name__ == "__main__":
    main()
