"""A worker that is busy, cut off or stuck."""

import json
import signal
import sys
import threading

from confluent_kafka import murmur2

from driftknn import Client
from driftknn.kafka.connection import Connection
from driftknn.kafka.embedded import EmbeddedBroker
from driftknn.kafka.settings import KafkaSettings
from driftknn.service.embedded import PlainCommitter
from driftknn.service.settings import ServiceSettings, WorkerSettings
from driftknn.service.worker import EMBEDDED, Worker
from driftknn.wire.encoding import encode_batch
from tests.support import topics

STUCK_WORKER = """
import threading
from driftknn.service import pipeline
from driftknn.service.monitoring import watchdog
from driftknn_cli.main import main

def never_decode(*_):
    threading.Event().wait()

pipeline.decode, watchdog.STUCK_AFTER_SECONDS = never_decode, 3
main()
"""


def test_a_burst_on_one_partition_does_not_keep_a_stream_on_another_waiting(bootstrap, prefix, start_worker):
    assert murmur2(b"heavy", 6) != murmur2(b"quiet", 6)
    burst = [encode_batch("heavy", n, [[n % 89, n % 97]], labels=[n % 2]) for n in range(20_000)]
    light = [encode_batch("quiet", n, [[n]], labels=["a"]) for n in range(2)]
    topics.send(bootstrap, prefix, burst)
    with topics.sender_of(bootstrap, prefix) as sender:
        worker = start_worker()
        worker.wait_until(lambda: worker.metric("driftknn_rows_received_total", stream="heavy"))
        for record in light:
            sender.send(record)
        worker.wait_until(lambda: worker.metric("driftknn_rows_scored_total", stream="quiet"))
    assert worker.metric("driftknn_rows_received_total", stream="heavy") < len(burst)
    topics.wait_until_handled(bootstrap, prefix)
    predicted = topics.published(bootstrap, prefix)["predictions", b"heavy"]
    # The partition was paused and resumed many times, which must not lose or reorder a message.
    assert [json.loads(each)["batch"] for each in predicted] == list(range(1, len(burst)))


def test_a_stuck_worker_logs_its_threads_and_its_clients(bootstrap, prefix, start_worker):
    worker = start_worker("-X", "statistics.interval.ms=100", program=[sys.executable, "-c", STUCK_WORKER])
    worker.wait_until(lambda: worker.metric("driftknn_commits_total"))
    threading.Event().wait(1.5)  # every client is polled meanwhile
    topics.send(bootstrap, prefix, [encode_batch("s", 0, [[1]])])
    for text in (
        "no progress for",
        "< never_decode (",
        "group is up, steady",
        "transaction is ",
        "admin client",
    ):
        worker.wait_for_log(text)
    worker.send_signal(signal.SIGUSR1)
    worker.wait_for_log("in never_decode")
    assert worker.running


def test_on_the_embedded_broker_a_worker_commits_after_it_has_lost_its_coordinator(monkeypatch):
    broker, committers = EmbeddedBroker(), []

    def new_committer(*arguments):
        committers.append(PlainCommitter(*arguments))
        return committers[-1]

    monkeypatch.setattr("driftknn.service.worker.EMBEDDED", EMBEDDED._replace(committer=new_committer))
    settings = WorkerSettings(ServiceSettings(metrics_port=0))
    worker = Worker(Connection(KafkaSettings(bootstrap=broker.bootstrap)), settings)
    thread = threading.Thread(target=worker.run)
    thread.start()
    try:
        with Client(broker.bootstrap) as client, client.predictions(timeout=30) as predictions:
            client.send_batch("s", 0, [[1]], labels=["a"])
            for batch in (1, 2):
                client.send_batch("s", batch, [[1]])
                assert next(predictions)["batch"] == batch
                client._sender.wait_for_worker()
                committers[0].close()  # as the consumer loop does when its coordinator is gone
    finally:
        worker.stop()
        thread.join()
