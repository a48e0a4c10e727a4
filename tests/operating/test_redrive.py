import json
import time
from contextlib import ExitStack

import pytest

from driftknn import StreamClassifier
from driftknn.core.errors import DeliveryError
from driftknn.kafka.connection import Connection
from driftknn.kafka.embedded import EmbeddedBroker
from driftknn.kafka.scanning import Scanner
from driftknn.kafka.settings import KafkaSettings
from driftknn.operating.ledger import LedgerWriter
from driftknn.operating.redrive import Redrive, Selection
from driftknn.operating.resending import Resender
from driftknn.wire.encoding import encode_batch, encode_message
from tests.support import events, topics


def refuse_batches(service, name, count=2):
    """Dead letters in JSON and in Arrow, by turns, which will be accepted since the stream is then reset."""
    with service.client() as client:
        client.send_batch(name, "first", [[1]], columns=["old"])
        for batch in range(count):
            client.send_batch(name, batch, [[batch]] * (40 if batch % 2 else 1), columns=["new"])
        client.reset(name)
        client.send_batch(name, "known", [[1]], columns=["new"], labels=["a"])
    service.settle()


def predicted(service, name):
    service.settle()
    return [each["batch"] for each in service.client().predictions(name, timeout=0)]


def outcomes(result):
    return [(each["reason"], each["outcome"]) for each in map(json.loads, result.out.splitlines())]


def test_json_and_arrow_are_sent_once_unless_told_again(service, cli):
    refuse_batches(service, "twice")
    redrive = ("redrive", "--stream", "twice", *service.place)
    assert outcomes(cli(*redrive, "--dry-run", "--json")) == [("columns", "would send")] * 2
    for narrower in (("--reason", "limit,MEMORY"), ("--since", "2999-01-01"), ("--since", "1ms")):
        assert "Would send 0 " in cli(*redrive, "--dry-run", *narrower).out
    assert "Sent 2 dead letters." in cli(*redrive, "--reason", "columns", "--since", "1h").out
    assert "Sent 0 dead letters. 2 had been sent before" in cli(*redrive).out
    assert predicted(service, "twice") == [0, 1]
    sent = len(topics.read(service.bootstrap, f"{service.prefix}.input"))
    assert outcomes(cli(*redrive, "--again", "--json")) == [("columns", "sent")] * 2
    assert len(topics.read(service.bootstrap, f"{service.prefix}.input")) == sent + 2
    assert "the nearest is 'twice'" in cli("redrive", "--stream", "twic", "--dry-run", *service.place).out


def test_it_says_what_it_cannot_send_and_what_is_refused_again(service, cli):
    arrow = encode_batch("mixed", "no header", [[1]], encoding="arrow")
    records = [
        encode_batch("mixed", "known", [[1]], labels=["a"]),
        (b"mixed", b"\x1b[2J\xff junk", None),
        encode_message("configure", "mixed", settings={"k": 0}),
        (b"customer 7", encode_batch("mixed", "wrong key", [[1]]).value, None),
        (b"mixed", arrow.value, None),
        encode_batch("mixed", "too wide", [[1, 2]]),
    ]
    topics.produce(service.bootstrap, f"{service.prefix}.input", records, partitioner="murmur2_random")
    service.settle()
    omitted = {"reason": "limit", "origin": f"{service.prefix}.input/0/0", "omitted": "too large"}
    events.produce(
        service.bootstrap, f"{service.prefix}.dead-letter", [{"key": b"mixed", "headers": omitted}]
    )

    result = cli("redrive", "--stream", "mixed", *service.place)
    for said in (
        "would be refused again (malformed)",
        "`configure` message",
        "too large for the dead-letter",
    ):
        assert said in result.out
    assert "Sent 3 dead letters. 3 cannot be sent" in result.out
    assert (result.code, "mixed: 1 refused (columns)" in result.err) == (2, True)
    assert sorted(predicted(service, "mixed")) == ["no header", "wrong key"]

    shown = cli("tail", "dead-letter", "--stream", "mixed", "--no-follow", *service.place).out
    for part in (time.strftime("%Y-%m-", time.gmtime()), "\\x1b[2J\\xff junk", "(Arrow, 1 x 1)", "not kept"):
        assert part in shown
    assert "the key is 'customer 7'" in shown
    assert "not JSON: byte 4 (0xff) is not UTF-8" in shown
    assert service.worker.metric("driftknn_dead_letters_total", stream="mixed", reason="columns") == 2
    assert "dead letter of the stream 'mixed' (columns)" in service.worker.log()


def start(service, stack):
    connection = Connection(KafkaSettings(bootstrap=service.bootstrap, prefix=service.prefix))
    scanner = stack.enter_context(Scanner(connection, 30))
    return Redrive(scanner, Resender(scanner, {}, {}), dry_run=False, again=False)


@pytest.fixture
def stack():
    with ExitStack() as opened:
        yield opened


def test_of_two_at_once_the_later_takes_over(service, cli, stack, monkeypatch):
    monkeypatch.setattr("driftknn.operating.redrive.LETTERS_PER_COMMIT", 2)
    refuse_batches(service, "raced", 6)
    earlier = stack.enter_context(start(service, stack)).outcomes(Selection("raced"))
    assert [next(earlier).status for _ in range(2)] == ["sent"] * 2
    assert "Sent 4 dead letters. 2 had" in cli("redrive", "--stream", "raced", *service.place).out
    with pytest.raises(DeliveryError, match="another redrive has started"):
        next(earlier)
    assert predicted(service, "raced") == list(range(6))


def test_a_crash_before_the_commit_sends_nothing(service, cli, stack, monkeypatch):
    refuse_batches(service, "crashed")
    admin, flush = topics.admin_of(service.bootstrap), LedgerWriter.flush

    def written():
        return sum(topics.ends(admin, f"{service.prefix}.input").values())

    def crash_once_all_is_written(writer):
        flush(writer)
        if written() >= before + 2:
            raise SystemExit

    before, crashing = written(), stack.enter_context(start(service, stack))  # its transaction stays open
    with monkeypatch.context() as patch:
        patch.setattr(LedgerWriter, "flush", crash_once_all_is_written)
        with pytest.raises(SystemExit):
            list(crashing.outcomes(Selection("crashed")))
    assert "Sent 2 dead letters." in cli("redrive", "--stream", "crashed", *service.place).out
    assert predicted(service, "crashed") == [0, 1]


def test_a_sources_record_is_read_as_the_workers_now_would(bootstrap, prefix, start_worker, cli, tmp_path):
    orders, labels, place = (
        f"{prefix}-orders",
        f"{prefix}-labels",
        ("--bootstrap", bootstrap, "--prefix", prefix),
    )
    events.create(bootstrap, {orders: 1, labels: 1})
    values = [{"id": 1, "x": "web"}, {"id": 2, "x": "shop"}, b"junk", {"id": 3, "x": 7}]
    events.produce(bootstrap, orders, [{"key": b"\xffkey", "value": value} for value in values])
    events.produce(bootstrap, labels, [{"value": {"order": 1, "class": "a"}}])
    source = {"topic": orders, "id": "id", "features": ["x"], "output": f"{prefix}-answers"}
    source["labels"] = {"topic": labels, "id": "id", "label": "class"}
    stale = events.config_file(tmp_path / "stale.toml", sources={"s": source})
    worker = start_worker("--partitions", 1, *stale)
    worker.wait_until(lambda: worker.metric("driftknn_dead_letters_total", stream="s") == 4)
    assert "Would send 0 dead letters. 4 cannot" in cli("redrive", "--dry-run", *place).out
    worker.terminate()

    source |= {"categorical": ["x"], "labels": source["labels"] | {"id": "order"}}
    start_worker(*events.config_file(tmp_path / "new.toml", sources={"s": source}))
    result = cli("redrive", *place, *stale)
    assert (result.code, "Sent 3 dead letters. 1 cannot" in result.out) == (0, True), result
    assert "the source still refuses it" in result.out
    assert "Sent 0 " in cli("redrive", *place).out
    answers = topics.read(bootstrap, f"{prefix}-answers")
    assert [(each.key(), json.loads(each.value())["id"]) for each in answers] == [
        (b"\xffkey", number) for number in (3, 1, 2)
    ]
    assert [len(topics.read(bootstrap, topic)) for topic in (orders, labels)] == [4, 1]
    assert json.loads(cli("streams", "--json", *place).out)["labelled_rows"] == 1

    def restore(rows):
        (model := StreamClassifier()).learn(rows, ["a"])
        model.save(tmp_path / "model")
        return cli("restore", "s", tmp_path / "model", *place)

    for of_no_use in ({"y": ["web"]}, {"x": [1]}, [[1]], [["web", "web"]]):
        refused = restore(of_no_use)
        assert (refused.code, "do not match the features of the stream's source" in refused.err) == (2, True)
    wider = restore({"x": ["web"], "y": [1]})
    assert (wider.code, wider.err) == (
        0,
        "The source's next event drops the snapshot's 'y' from the model.\n",
    )


def test_replay_fails_on_its_own_refusals_alone(service, cli):
    with service.client() as client:
        client.send_batch("narrow", 0, [[1]])
    replay = ("replay", "sea", "--limit", 20, "--batch-size", 10, "--stream", "narrow", *service.place)
    refused = cli(*replay, "--json")
    assert (refused.code, json.loads(refused.out)["refused"]) == (2, 4)
    assert "narrow: 2 refused (columns). The first: " in refused.err
    assert cli(*replay, "--no-wait").code == 0
    assert cli(*replay, "--reset").code == 0


def test_replay_does_not_wait_where_no_worker_runs(bootstrap, prefix, cli):
    events.create(bootstrap, {f"{prefix}.dead-letter": 1})
    result = cli("replay", "sea", "--limit", 10, "--bootstrap", bootstrap, "--prefix", prefix)
    assert (result.code, "no worker is running" in result.err) == (0, True)


def test_the_commands_on_the_embedded_broker(start_worker, prefix, cli):
    broker = EmbeddedBroker()
    start_worker(bootstrap=broker.bootstrap)
    place = ("--bootstrap", broker.bootstrap, "--prefix", prefix)
    topics.send(broker.bootstrap, prefix, [encode_batch("sea", 0, [[1]])])
    assert cli("replay", "sea", "--limit", 10, *place).code == 2
    assert "needs label_timeout" in cli("configure", "sea", "--default-label", 1, *place).err
    assert cli("reset", "sea", "--yes", *place).code == 0
    result = cli("redrive", *place)
    assert (result.code, "Sent 2 dead letters." in result.out) == (0, True), result
    assert "Sent 0 dead letters. 2 had been sent before" in cli("redrive", *place).out
    assert "the nearest is 'sea'" in cli("tail", "dead-letter", "--stream", "see", "--no-follow", *place).err
    assert "keeps no state" in cli("streams", *place).err
