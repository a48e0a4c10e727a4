"""The plain consumer loops that the worker is compared with. The benchmarks start them as processes."""

import functools
import json

from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.report import argument_parser


def _messages(consumer, prefix):
    consumer.subscribe([f"{prefix}.input"], on_assign=lambda *_: print("ready", flush=True))
    while True:
        if (message := consumer.poll(0.1)) is not None and message.error() is None:
            yield message


def _consumer(bootstrap, prefix, **properties):
    # The default backoff would slow the peer unfairly: it idles for a second whenever its queue is full.
    defaults = {"group.id": prefix, "auto.offset.reset": "earliest", "fetch.queue.backoff.ms": 10}
    return Consumer({"bootstrap.servers": bootstrap, **defaults, **properties})


def _plain_loop(bootstrap, prefix, convert, predict, learn):
    """JSON in and out, no transactions and no saved state. `convert` makes a missing cell 0."""
    producer, waiting, learned = Producer({"bootstrap.servers": bootstrap}), {}, False
    for message in _messages(_consumer(bootstrap, prefix), prefix):
        event = json.loads(message.value())
        head = {"stream": event["stream"], "batch": event["batch"]}
        if event["type"] == "batch":
            features = convert(event["features"])
            predictions = predict(features) if learned else None
            waiting[event["batch"]] = features, predictions
            if predictions is not None:
                producer.produce(f"{prefix}.predictions", json.dumps({**head, "predictions": predictions}))
        if "labels" in event:
            features, predictions = waiting.pop(event["batch"])
            if predictions is not None:
                correct = sum(a == b for a, b in zip(predictions, event["labels"], strict=True))
                producer.produce(f"{prefix}.scores", json.dumps({**head, "correct": correct}))
            learn(features, event["labels"])
            learned = True
        producer.poll(0)


def scikit_learn(bootstrap, prefix):
    import numpy as np
    from sklearn.neighbors import KNeighborsClassifier

    model = KNeighborsClassifier(3, metric="canberra", algorithm="brute")
    _plain_loop(
        *(bootstrap, prefix),
        lambda rows: np.nan_to_num(np.array(rows, float)),
        lambda features: model.predict(features).tolist(),
        model.fit,
    )


def river(bootstrap, prefix):
    """Uses the Euclidean distance, which is River's fastest."""
    from river import neighbors, utils

    search = neighbors.LazySearch(1000, dist_func=functools.partial(utils.math.minkowski_distance, p=2))
    model = neighbors.KNNClassifier(3, engine=search, weighted=False)
    _plain_loop(
        *(bootstrap, prefix),
        lambda rows: {column: cell or 0.0 for column, cell in enumerate(rows[0])},
        lambda row: [model.predict_one(row)],
        lambda row, labels: model.learn_one(row, labels[0]),
    )


def echo(bootstrap, prefix):
    """Copies each message in a transaction of its own, which is the least that exactly-once can cost."""
    consumer = _consumer(bootstrap, prefix, **{"enable.auto.commit": False})
    producer = Producer({"bootstrap.servers": bootstrap, "transactional.id": prefix, "retry.backoff.ms": 20})
    producer.init_transactions()
    for message in _messages(consumer, prefix):
        producer.begin_transaction()
        producer.produce(f"{prefix}.{'predictions' if message.headers() else 'scores'}", message.value())
        offset = TopicPartition(message.topic(), message.partition(), message.offset() + 1)
        producer.send_offsets_to_transaction([offset], consumer.consumer_group_metadata())
        producer.commit_transaction()


def main():
    loops = {"scikit-learn": scikit_learn, "river": river, "echo": echo}
    parser = argument_parser(__doc__)
    parser.add_argument("name", choices=loops)
    parser.add_argument("bootstrap", help="the broker's address")
    parser.add_argument("prefix", help="the prefix of the topics")
    options = parser.parse_args()
    loops[options.name](options.bootstrap, options.prefix)


if __name__ == "__main__":
    main()
