"""Sources in a worker, on real Kafka: one config file, and no code."""

import json
import os
import signal
import sys
import time
from collections import Counter

import pytest
from confluent_kafka import Producer, TopicPartition, murmur2
from confluent_kafka.admin import NewPartitions

from driftknn.service.pipeline import ROLLOUT_SECONDS
from tests.support import events, topics
from tests.support.processes import children_of, has_ended, run_driftknn, start_driftknn, wait_until


class Shop:
    """A user's two topics, and the workers that serve them."""

    def __init__(self, bootstrap, prefix, start_worker, folder):
        self.bootstrap, self.prefix, self._start_worker, self._folder = (
            bootstrap,
            prefix,
            start_worker,
            folder,
        )
        self.orders, self.outcomes = f"{prefix}-orders", f"{prefix}-outcomes"
        events.create(bootstrap, {self.orders: 3, self.outcomes: 2})

    def source(self, name="s", **changes):
        labels = {"topic": self.outcomes, "id": "order.id", "label": "class"}
        table = {"topic": self.orders, "id": "id", "features": ["x", "shop.kind"], "labels": labels}
        return {name: table | {"categorical": ["shop.kind"], "output": f"{self.prefix}-{name}"} | changes}

    def start(self, sources, *arguments, streams=None, **options):
        config = events.config_file(self._folder / "c.toml", sources=sources, streams=streams or {})
        return self._start_worker(*config, *arguments, **options)

    def order(self, numbers, **fields):
        values = [{"id": n, "x": n % 10 + 1, "shop": {"kind": "web"}, **fields} for n in numbers]
        records = [{"key": b"\xff%d" % (value["id"] % 7), "value": value} for value in values]
        events.produce(self.bootstrap, self.orders, records)

    def label(self, numbers, as_id=int):
        values = [{"order": {"id": as_id(n)}, "class": true_class(n)} for n in numbers]
        events.produce(self.bootstrap, self.outcomes, [{"value": value} for value in values])

    def settle(self, *names):
        for name in names or "s":
            events.wait_until_read(self.bootstrap, self.prefix, name, self.orders, self.outcomes)
        topics.wait_until_handled(self.bootstrap, self.prefix)

    def outputs(self, name="s"):
        return sorted(events.documents(self.bootstrap, f"{self.prefix}-{name}"), key=lambda each: each["id"])

    def dead_letters(self):
        return topics.read(self.bootstrap, f"{self.prefix}.dead-letter")


def true_class(number):
    return "high" if number % 10 >= 5 else "low"


@pytest.fixture
def shop(bootstrap, prefix, start_worker, tmp_path):
    return Shop(bootstrap, prefix, start_worker, tmp_path)


def test_each_event_gets_one_record_with_its_own_key_from_each_source(shop, bootstrap, prefix):
    worker = shop.start(shop.source() | shop.source("wide"), streams={"wide": {"k": 100, "positive": "High"}})
    shop.order(range(100))
    shop.settle("s", "wide")
    unanswered = {"prediction": None, "confidence": None, "labelled_rows": 0}
    assert shop.outputs()[0] == {"version": 1, "stream": "s", "id": 0, **unanswered}

    shop.label(range(50))
    shop.label(range(50, 100), as_id=str)
    shop.settle("s", "wide")
    shop.order([*range(100, 200), 150])
    shop.settle("s", "wide")

    outputs = shop.outputs()
    assert [each["id"] for each in outputs] == sorted([*range(200), 150])
    assert {each["prediction"] for each in outputs[:100]} == {None}
    for each in outputs[100:]:
        assert (each["prediction"], each["confidence"], each["labelled_rows"]) == (
            true_class(each["id"]),
            1,
            100,
        )
    assert {each["confidence"] for each in shop.outputs("wide")[100:]} == {0.5}
    probabilities = [each["probability"] for each in shop.outputs("wide")]
    assert set(probabilities[:100]) == {None}
    assert all(0 < each < 1 for each in probabilities[100:])
    for message in topics.read(bootstrap, f"{prefix}-s"):
        assert message.key() == b"\xff%d" % (json.loads(message.value())["id"] % 7)
        assert message.partition() == murmur2(message.key(), 6)
    worker.wait_until(lambda: worker.metric("driftknn_source_events_total", source="s") == 201)
    worker.wait_until(lambda: worker.metric("driftknn_source_labels_total", source="wide") == 100)
    assert shop.dead_letters() == []
    assert worker.terminate() == 0


def test_a_bad_event_costs_only_itself(shop, bootstrap, prefix):
    bad = [b"\xffjunk", None, {"x": 1}, {"id": -1, "x": "lots"}, {"id": -2, "at": time.time() + 1e9}]
    good = [{"id": number, "x": 1, "at": time.time()} for number in range(6)]
    values = [good[0], *(value for pair in zip(bad, good[1:], strict=True) for value in pair)]
    events.produce(
        bootstrap, shop.orders, [{"key": b"k", "value": value, "partition": 2} for value in values]
    )
    worker = shop.start(shop.source(time="at"))
    shop.settle()

    assert [each["id"] for each in shop.outputs()] == list(range(6))
    sent = topics.read(bootstrap, shop.orders)[1::2]
    assert [(each.key(), each.value()) for each in shop.dead_letters()] == [(b"k", m.value()) for m in sent]
    place = ("--bootstrap", bootstrap, "--prefix", prefix)
    tail = run_driftknn("tail", "dead-letter", "--stream=s", "--no-follow", "--json", *place)
    letters = [json.loads(line) for line in tail.stdout.splitlines()]
    assert [each["origin"] for each in letters] == [f"{shop.orders}/2/{offset}" for offset in range(1, 10, 2)]
    assert [each["reason"] for each in letters] == ["malformed", "malformed", "invalid", "invalid", "invalid"]
    worker.wait_until(lambda: worker.metric("driftknn_dead_letters_total") == 5)
    assert worker.metric("driftknn_source_refusals_total", source="s") == 5


def test_a_mistake_in_the_file_is_named_and_costs_no_event(shop):
    shop.order(range(60))
    wrong = shop.source("topic", topic=shop.orders[:-1]) | shop.source("path", id="order_id")
    shop.label(range(1000, 1100))
    wrong |= shop.source("kind", when={"shop.kind": "Web"})
    worker = shop.start(wrong | shop.source("feature", features=["x", "shop.knid"], categorical=[]))
    worker.wait_for_log(f"the topic {shop.orders[:-1]} does not exist; is it {shop.orders}?")
    worker.wait_for_log("check [sources.path] in the config file")
    assert "can be used: the record has no id at 'order_id'" in worker.log()
    worker.wait_for_log("that this worker has seen has 'shop.knid', so check [sources.feature]")
    worker.wait_until(lambda: worker.metric("driftknn_source_field_absent", field="shop.knid") == 1)
    worker.wait_for_log("when picks out nothing: none of the latest 60 records has 'Web' at 'shop.kind'")
    worker.wait_for_log("none of the latest 100 labels of the source feature has matched an event")
    worker.wait_until(lambda: worker.metric("driftknn_source_ready") == 1)
    assert worker.terminate() == 0

    shop.start(shop.source("topic") | shop.source("path") | shop.source("kind", when={"shop.kind": "web"}))
    shop.settle("topic", "path", "kind")
    assert [len(shop.outputs(name)) for name in ("topic", "path", "kind")] == [60] * 3
    assert shop.dead_letters() == []


def test_labels_that_all_quote_one_wrong_id_are_warned_of(shop):
    worker = shop.start(shop.source())
    shop.order(range(10))
    shop.label([1000] * 100)
    worker.wait_for_log("none of the latest 100 labels of the source s has matched an event")
    assert worker.metric("driftknn_labels_total", outcome="used") == 0


def test_a_source_is_not_ready_while_kafka_does_not_answer(shop):
    with start_driftknn("broker", "--json") as broker:
        broker.wait_for_log("Ctrl-C")
        bootstrap = json.loads(broker.log().splitlines()[0])["bootstrap"]
        for topic in (shop.orders, shop.outcomes):
            events.produce(bootstrap, topic, [{"value": b"junk"}])
        worker = shop.start(shop.source(), bootstrap=bootstrap)
        for change, ready in ((broker.resume, 1), (broker.pause, 0), (broker.resume, 1)):
            change()
            assert worker.wait_until(lambda r=ready: worker.metric("driftknn_source_ready") == r, 120)


def test_a_restart_with_the_same_settings_does_not_wait_for_rare_events_or_at_junk(shop, bootstrap):
    shop.order([0], kind="rare")
    worker = shop.start(source := shop.source(when={"kind": "rare"}))
    shop.settle()
    assert worker.terminate() == 0
    shop.order([1], kind="rare")
    events.produce(bootstrap, shop.orders, [{"value": b"junk"}] * 300)

    shop.start(source)
    shop.settle()

    assert [each["id"] for each in shop.outputs()] == [0, 1]
    assert len(shop.dead_letters()) == 300


def test_a_source_that_starts_at_the_end_does_not_wait_for_a_rare_event(shop):
    shop.order(range(60), kind="common")
    worker = shop.start(shop.source(when={"kind": "rare"}, start="latest"))
    shop.order([60], kind="rare")
    shop.settle()

    assert "when of [sources.s] picks out nothing yet" in worker.log()
    assert [each["id"] for each in shop.outputs()] == [60]


def test_a_worker_and_the_process_of_its_sources_end_together(shop):
    worker = shop.start(shop.source())
    assert worker.metric("driftknn_sources_process_cpu_seconds_total") > 0
    (child,) = children_of(worker.pid)
    worker.kill()
    wait_until(lambda: has_ended(child))

    worker = shop.start(shop.source(), instance_id=worker.instance_id)
    os.kill(*children_of(worker.pid), signal.SIGKILL)
    assert worker.wait() == 1
    assert "the process that reads the sources has ended" in worker.log()
    assert "Traceback" not in worker.log()


def test_a_signal_to_every_process_stops_a_worker_cleanly(shop):
    worker = shop.start(shop.source())
    (child,) = children_of(worker.pid)
    os.kill(child, signal.SIGTERM)
    os.kill(child, signal.SIGINT)
    shop.order(range(5))
    shop.settle()
    assert (worker.terminate(), has_ended(child), len(shop.outputs())) == (0, True, 5)


def test_on_a_system_that_cannot_fork_the_sources_run_in_the_worker(shop):
    program = (
        "from types import SimpleNamespace; from driftknn.service import worker; import driftknn_cli.main;"
        "worker.sys = SimpleNamespace(platform='darwin'); driftknn_cli.main.main()"
    )
    worker = shop.start(shop.source(), program=[sys.executable, "-c", program])
    shop.order(range(5))
    shop.settle()
    assert (children_of(worker.pid), len(shop.outputs()), worker.terminate()) == ([], 5, 0)


def test_latest_is_only_for_the_first_start_and_a_changed_list_of_features_keeps_the_model(shop, admin):
    shop.order(range(1000, 1050))
    worker = shop.start(shop.source(start="latest"))
    shop.order(range(100))
    shop.label(range(50))
    shop.settle()
    assert worker.terminate() == 0

    topics.done(admin.create_partitions([NewPartitions(shop.orders, 5)]))
    worker.wait_until(lambda: len(topics.ends(admin, shop.orders)) == 5)
    shop.label(range(50, 100))
    shop.order(range(100, 200), y=0)
    shop.start(shop.source(start="latest", features=["y", "x"], categorical=[]))
    shop.settle()

    outputs = shop.outputs()
    assert [each["id"] for each in outputs] == list(range(200))
    for each in outputs[100:]:
        assert each["prediction"] == true_class(each["id"])
        assert each["labelled_rows"] >= 50
    assert shop.dead_letters() == []


def test_an_idle_source_times_rows_out_but_not_past_a_label_in_an_open_transaction(shop, bootstrap, prefix):
    worker = shop.start(shop.source(), streams={"s": {"label_timeout": "1s", "default_label": "none"}})
    producer = Producer({"bootstrap.servers": bootstrap, "transactional.id": f"{prefix}-app", **topics.QUIET})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(shop.outcomes, json.dumps({"order": {"id": 3}, "class": "late"}))
    assert producer.flush(60) == 0
    shop.order(range(10))
    events.wait_until_read(bootstrap, prefix, "s", shop.orders, watermark=time.time() + 2)
    topics.wait_until_handled(bootstrap, prefix)
    assert worker.metric("driftknn_rows_waiting") == 10

    producer.commit_transaction(60)
    worker.wait_until(lambda: worker.metric("driftknn_window_rows") == 10)
    assert worker.metric("driftknn_labels_total", outcome="defaulted") == 9
    assert worker.metric("driftknn_labels_total", outcome="corrected") == 0


def test_events_that_were_deleted_unread_are_not_skipped_silently(shop, admin):
    worker = shop.start(shop.source())
    assert worker.terminate() == 0
    records = [{"value": {"id": number, "x": 1}, "partition": 0} for number in range(9)]
    events.produce(shop.bootstrap, shop.orders, records)
    topics.done(admin.delete_records([TopicPartition(shop.orders, 0, 4)]))

    worker = shop.start(shop.source())
    worker.wait_for_log(f"the offsets 0 to 3 of {shop.orders}/0 were deleted unread")
    assert worker.terminate() == 0
    shop.start(shop.source(), "--on-expired-input=skip")
    shop.settle()
    assert [each["id"] for each in shop.outputs()] == [4, 5, 6, 7, 8]


def test_a_worker_that_lacks_the_source_leaves_its_events_for_one_that_has_it(shop, start_worker):
    """As in a rollout that adds a source. One of the two streams is on the old worker's partition."""
    names = [next(name for name in "abcdefgh" if murmur2(name.encode(), 2) == number) for number in (0, 1)]
    old = start_worker("--partitions=2")
    new = shop.start(shop.source(names[0]) | shop.source(names[1]))
    new.wait_until(lambda: old.metric("driftknn_partitions") == new.metric("driftknn_partitions") == 1)
    shop.order(range(30))
    old.wait_for_log("which is not in this worker's config file")
    assert old.terminate() == 0
    shop.settle(*names)

    assert Counter(each["id"] for name in names for each in shop.outputs(name)) == dict.fromkeys(range(30), 2)
    assert shop.dead_letters() == []


def test_if_no_worker_gets_the_source_its_batch_becomes_a_dead_letter(start_worker, bootstrap, prefix):
    worker = start_worker("--partitions=1")
    batch = {"type": "batch", "stream": "s", "batch": 1, "features": [[1]], "ids": [1]}
    nearly_over = int(1000 * (time.time() - ROLLOUT_SECONDS + 3))
    records = [batch | {"source": True, "keys": [None]}, batch | {"labels": ["a"]}]
    events.produce(
        bootstrap, f"{prefix}.input", [{"key": "s", "value": v, "timestamp": nearly_over} for v in records]
    )
    topics.wait_until_handled(bootstrap, prefix)

    (letter,) = topics.read(bootstrap, f"{prefix}.dead-letter")
    assert dict(letter.headers())["detail"] == b"the source 's' is not in this worker's config file"
    worker.wait_until(lambda: worker.metric("driftknn_window_rows") == 1)
