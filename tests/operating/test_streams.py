import json
import time

import pytest
from confluent_kafka import murmur2

from driftknn.core.settings import ModelSettings
from driftknn.wire.state.partition import PartitionState
from tests.support import events, topics
from tests.support.offline_worker import OfflineWorker
from tests.wire import samples


def lines(result):
    assert result.code == 0, result.err
    return [json.loads(line) for line in result.out.splitlines()]


def test_one_stream_in_full_with_every_worker_down(service, cli):
    began = time.time()
    with service.client() as client:
        client.configure("tabled", distance="manhattan", label_timeout="7d")
        for batch in range(2):
            rows = [[0, "a", None], [9, "b", None]] * 4
            client.send_batch(
                "tabled", batch, rows, columns=["x", "shop", "gap"], labels=[1, "1"] * 4, time=began - 7200
            )
        client.send_batch("tabled", 2, [[1, "a", None]] * 3, columns=["x", "shop", "gap"], time=began - 3600)
        client.send_batch("tabled", 3, [[1, "a", None]], columns=["x", "shop", "gap"], time=began)
    service.settle()
    (score,) = service.client().scores("tabled", timeout=0)
    service.worker.pause()
    try:
        with service.client() as client:
            client.send_labels("tabled", 3, [1])
            client.send_labels("tabled", 2, [1] * 3)
        (stream,) = lines(cli("streams", "tabled", "--json", *service.place))
        text = cli("streams", "tabled", *service.place).out
        listed = lines(cli("streams", "--json", *service.place))
    finally:
        service.worker.resume()

    assert (stream["columns"], stream["kinds"]) == (["x", "shop", "gap"], ["number", "category", "unknown"])
    assert (stream["classes"], stream["partition"], stream["lag"]) == ([1, "1"], murmur2(b"tabled", 3), 2)
    assert (stream["labelled_rows"], stream["waiting_rows"], stream["rows"]) == (16, 4, 8)
    assert (stream["accuracy"], stream["quality"]) == (score["accuracy"], score["quality"])
    assert 3600 <= stream["oldest_waiting_seconds"] <= 3601 + time.time() - began
    origins = {key: (stream["settings"][key], by) for key, by in stream["set_by"].items() if by != "default"}
    assert origins == {
        "distance": ("manhattan", "pinned"),
        "label_timeout": ("7d", "pinned"),
        "k": (7, "table"),
        "default_label": ("none", "table"),
        "window": (50, "worker"),
    }
    assert stream["settings"].keys() == ModelSettings.model_fields.keys()
    assert "4, the oldest for 60m" in text
    assert [each["waiting_rows"] for each in listed if each["stream"] == "tabled"] == [4]


def test_a_name_stays_text_and_a_wrong_one_gets_the_nearest(service, cli):
    name = "or/ders\x1b[2J{0}"
    with service.client() as client:
        for batch in range(2):
            client.send_batch(name, batch, [[1]], columns=[name], labels=[name])
    service.settle()
    for shown in (cli("streams", *service.place), cli("streams", name, *service.place)):
        assert ("or/ders\\x1b[2J{0}" in shown.out, "\x1b" in shown.out) == (True, False)
    wrong = cli("streams", "or/der\x1b[2J{0}", *service.place)
    assert (wrong.code, "the nearest is 'or/ders" in wrong.err) == (2, True)
    tail = cli("tail", "scores", "--stream", "or/der\x1b[2J{0}", "--no-follow", *service.place)
    assert (tail.code, "There is no stream named" in tail.err, "nearest is" in tail.err) == (0, True, True)
    assert cli("tail", "dead-letter", "--stream", name, "--no-follow", *service.place).err == ""
    not_text = cli("tail", "scores", "--stream", "caf\udce9", *service.place)
    assert (not_text.code, "not UTF-8" in not_text.err) == (2, True)


def test_the_list_shows_outer_spaces_and_a_long_name_widens_only_its_own_line(service, cli):
    with service.client() as client:
        for name in ("spaced ", "n" * 256):
            client.configure(name, k=1)
    service.settle()
    lines = cli("streams", *service.place).out.splitlines()
    assert any(line.startswith('"spaced "') for line in lines)
    assert [line[:256] for line in lines if len(line) > 256] == ["n" * 256]


@pytest.fixture
def stored(bootstrap, prefix):
    """`stored(records)` puts them on a state topic that no worker has, and gives the commands' options."""

    def store(records):
        events.create(bootstrap, {f"{prefix}.state": 1, f"{prefix}.input": 1})
        last = sorted(records.items(), key=lambda record: record[0] == b"checkpoint")
        events.produce(bootstrap, f"{prefix}.state", [{"key": key, "value": value} for key, value in last])
        return "--bootstrap", bootstrap, "--prefix", prefix

    return store


@pytest.mark.parametrize("sample", sorted(samples.FOLDER.glob("*state-1*")), ids=lambda path: path.stem)
def test_released_state_gives_the_figures_that_a_worker_restores(sample, stored, cli):
    records = {key: value for key, value, _ in samples.read(sample, "state")}
    place, restored = stored(records), dict(OfflineWorker(records).store.named_streams())
    listed = lines(cli("streams", "--json", *place))
    assert [each["stream"] for each in listed] == sorted(restored)
    for each in listed:
        learner = restored[each["stream"]].learner
        assert (each["waiting_rows"], each["rows"]) == (learner.waiting.rows, learner.scoreboard.rows)
        assert {key for key, by in each["set_by"].items() if by != "unknown"} == learner.config.pinned.keys()
    assert lines(cli("streams", "auto", "--json", *place))[0]["oldest_waiting_seconds"] >= 0
    assert "version 1 does not record" in cli("streams", "auto", *place).out
    assert len(cli("streams", *place).out.splitlines()) == len(restored) + 1


def test_a_damaged_stream_hides_no_other_and_half_a_commit_is_not_shown(stored, cli, bootstrap, prefix):
    records = {key: value for key, value, _ in samples.read(samples.CURRENT, "state")}
    del records[b"options/0/"]
    names = sorted(PartitionState(0, records).streams)
    place = stored(records | {f"head/0/{names[0]}".encode(): b"\x02 damaged"})
    topics.produce(bootstrap, f"{prefix}.state", [(f"head/0/{names[1]}".encode(), None, None)])
    result = cli("streams", "--json", *place)
    assert [json.loads(line)["stream"] for line in result.out.splitlines()] == names[1:]
    assert (result.code, f"the stream {names[0]!r} is damaged" in result.err) == (2, True)
