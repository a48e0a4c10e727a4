"""What the benchmarks of the service share: traffic, a worker or a peer, and a reader of its outputs."""

import itertools
import os
import sys
import uuid
from contextlib import closing, contextmanager

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition, murmur2
from confluent_kafka.admin import NewTopic

from driftknn.wire.encoding import encode_batch, encode_message
from driftknn_producers.options import SourceOptions
from driftknn_producers.sources import delayed, open_source
from tests.support import topics
from tests.support.processes import Process, WorkerProcess

ONE_THREAD = {"OMP_NUM_THREADS": 1, "OPENBLAS_NUM_THREADS": 1}
DATA_DIR = os.environ.get("DRIFTKNN_DATA_DIR")


def new_prefix():
    return f"bench-{uuid.uuid4().hex[:8]}"


def dataset_batches(name, batches, batch_size=1000):
    """Full batches of a dataset. A dataset that is too short is repeated."""
    source = open_source(name, SourceOptions(data_dir=DATA_DIR, batch_size=batch_size))
    full = (chunk for chunk in source.chunks() if len(chunk.labels) == batch_size)
    return list(itertools.islice(itertools.cycle(full), batches))


def with_late_labels(stream, chunks, encoding):
    """Each batch, followed by its labels in a message of their own."""
    for kind, number, chunk in delayed(chunks, 1):
        if kind == "batch":
            yield encode_batch(stream, number, chunk.features, encoding=encoding)
        else:
            yield encode_message("labels", stream, batch=number, labels=chunk.labels)


def with_inline_labels(stream, chunks, encoding):
    """Each batch with its labels in the same message."""
    for number, chunk in enumerate(chunks):
        yield encode_batch(stream, number, chunk.features, labels=chunk.labels, encoding=encoding)


def stream_name_on(partition, partitions):
    """A stream name that the murmur2 partitioner maps to `partition`."""
    names = (f"s{number}" for number in itertools.count())
    return next(name for name in names if murmur2(name.encode(), partitions) == partition)


@contextmanager
def worker(bootstrap, prefix, *args, threads=1, **options):
    """A worker that is ready. With `threads=None` it uses its default number of threads."""
    limit = ("--threads", threads) if threads else ()
    with WorkerProcess(bootstrap, prefix, *limit, *args, **options) as process:
        yield process.wait_ready()


@contextmanager
def peer(name, bootstrap, prefix):
    """One of the loops in `benchmarks.peers`, ready on topics of its own."""
    admin = topics.admin_of(bootstrap)
    made = [NewTopic(f"{prefix}.{topic}", 1) for topic in ("input", "predictions", "scores")]
    for future in admin.create_topics(made).values():
        future.result()
    with Process(
        sys.executable, "-m", "benchmarks.peers", name, bootstrap, prefix, env=ONE_THREAD
    ) as process:
        process.wait_for_log("ready")
        yield process


@contextmanager
def reader(bootstrap, topic, partitions=None):
    """A read_committed consumer, by default of the whole topic."""
    properties = {"group.id": "reader", "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
    with closing(Consumer({"bootstrap.servers": bootstrap, **properties})) as consumer:
        partitions = partitions or consumer.list_topics(topic, 30).topics[topic].partitions
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in partitions])
        consumer.poll(1)
        yield consumer
