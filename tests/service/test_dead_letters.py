import json

from confluent_kafka import Producer

from driftknn import Client
from tests.support import topics
from tests.support.bad_messages import BAD, PRELUDE, batch, raw


def test_every_bad_message_is_set_aside_and_the_stream_goes_on(bootstrap, prefix, start_worker, cli):
    worker = start_worker("--partitions", 1)
    cases = [*BAD.values(), (raw(b"\x1b[2J" * (4 << 20) + b"!"), "limit", "--max-message-bytes")]
    producer = Producer({"bootstrap.servers": bootstrap, "message.max.bytes": 20 << 20, "acks": "all"})
    for key, value, content_type in [*PRELUDE, *(case[0] for case in cases), batch(batch="last")]:
        producer.produce(f"{prefix}.input", value, key, headers={"Content-Type": content_type, "other": None})
    assert producer.flush(60) == 0
    topics.wait_until_handled(bootstrap, prefix)

    client = Client(bootstrap, prefix)
    letters = list(client.dead_letters(timeout=0))
    assert [(each["key"], each["value"], each["reason"]) for each in letters] == [
        (record.key, record.value, reason) for record, reason, _ in cases
    ]
    assert [each["origin"] for each in letters] == [f"{prefix}.input/0/{n + 2}" for n in range(len(cases))]
    assert [each["batch"] for each in client.predictions("s", timeout=0)] == [1, "last"]
    worker.wait_until(lambda: worker.metric("driftknn_dead_letters_total") == len(cases))
    assert worker.metric("driftknn_dead_letters_total", reason="key") == 2

    tail = ("tail", "dead-letter", "--bootstrap", bootstrap, "--prefix", prefix, "--count", 3)
    assert "not JSON" in cli(*tail).out
    assert json.loads(cli(*tail, "--json").out.splitlines()[0])["value_base64"] == "AP/+IGp1bms="


def test_a_name_stays_text_in_the_log_and_on_a_terminal(bootstrap, prefix, start_worker, cli):
    worker, name = start_worker(), 'a"\\\n\x1b[31m[bold]'
    with Client(bootstrap, prefix) as client:
        for number in range(2):
            client.send_batch(name, number, [[1]], columns=[name], labels=[name])
        client.send_batch(name, 2, [[1]], columns=["other"])
    worker.wait_for_log("dead letter")
    assert worker.metric("driftknn_rows_correct_total", stream=name) == 1
    place = ("--bootstrap", bootstrap, "--prefix", prefix, "--no-follow")
    for topic in topics.OUTPUTS:
        text = cli("tail", topic, *place).out
        assert len(text.splitlines()) == (3 if topic == "dead-letter" else 2)
        assert "\\x1b[31m[bold]" in text
        assert "\x1b" not in text + worker.log()
