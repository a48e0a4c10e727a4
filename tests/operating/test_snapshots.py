"""`snapshot`, `restore`, `configure --columns` and `replay --learn-only` on real Kafka."""

import json
import re
import shlex
import subprocess
import threading

import numpy as np
import pytest

from driftknn import StreamClassifier
from driftknn.kafka.sending import Sender
from tests.cli.test_examples import ROOT
from tests.snapshots.moving import file_of
from tests.support import topics


def outputs(service, kind, name):
    messages = topics.read(service.bootstrap, f"{service.prefix}.{kind}")
    return [json.loads(each.value()) for each in messages if each.key() == name.encode()]


def test_the_guide(service, cli, tmp_path, monkeypatch):
    text = (ROOT / "docs/snapshots.md").read_text()
    setup, *steps = re.findall(r"^```sh\n(.*?)^```", text.replace("payments", "guide"), re.M | re.S)
    monkeypatch.chdir(tmp_path)
    subprocess.run(["sh", "-ec", setup], check=True)

    def after(step):
        for line in step.splitlines():
            done = cli(*shlex.split(line)[1:], *service.place)
            assert done.code == 0, done.err
        found = map(json.loads, cli("streams", "--json", *service.place).out.splitlines())
        return done.out, {each["stream"]: each for each in found}

    warm, beside, compare, switch, roll_back, columns = steps
    live = after(warm)[1]["guide"]
    assert (live["labelled_rows"], live["rows"], live["waiting_rows"]) == (3000, 0, 0)

    shown, streams = after(beside + compare)
    assert streams["guide"]["rows"] == streams["guide.trial"]["rows"] == 3000
    assert streams["guide.trial"]["accuracy"] > streams["guide"]["accuracy"] + 0.03
    assert re.search(r"^guide.trial +canberra k=15 ", shown, re.M)

    shown, streams = after(switch + roll_back + columns)
    live, scores = streams["guide"], outputs(service, "scores", "guide")
    assert ("guide.trial" in streams, live["settings"]["k"], live["rows"]) == (False, 15, 9000)
    assert len(outputs(service, "predictions", "guide")) == len(scores) == 9
    assert scores[3]["accuracy"] < 0.2 < 0.8 < scores[6]["accuracy"]
    assert (live["columns"], live["labelled_rows"]) == (["amount", "channel"], 3000)
    assert "2 columns, added 'channel', dropped 'hour'" in shown


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A file of several messages, and rows with the classes that its model gives them."""
    rows, path = np.random.default_rng(0).random((20_050, 12)), tmp_path_factory.mktemp("model") / "large"
    model = StreamClassifier(window=20_000, distance="euclidean")
    model.learn(rows[50:], (rows[50:, 0] * 5).astype(int))
    model.save(path)
    assert path.stat().st_size > 2**21
    return path, rows[:50], model.predict(rows[:50]).tolist()


def answer(service, name, rows):
    with service.client() as client:
        client.send_batch(name, "asked", rows)
    service.settle()
    return outputs(service, "predictions", name)[-1]["predictions"]


def test_a_large_model_moves_in_and_out_while_traffic_flows(service, cli, large, tmp_path):
    (path, rows, expected), stop = large, threading.Event()

    def traffic():
        with service.client() as client:
            for batch in range(10**6):
                client.send_batch("moved", batch, rows[:5])
                if stop.wait(0.01):
                    return

    with service.client() as client:
        client.send_batch("moved", "first", rows, labels=["old"] * 50, learn_only=True)
    service.settle()
    (thread := threading.Thread(target=traffic)).start()
    try:
        restored = cli("restore", "moved", path, *service.place)
        saved = cli("snapshot", "moved", tmp_path / "copy", *service.place)
    finally:
        stop.set()
        thread.join()

    assert (restored.code, saved.code) == (0, 0), restored.err + saved.err
    assert "distance = euclidean, window = 20000, pinned" in restored.err
    assert StreamClassifier.load(tmp_path / "copy").predict(rows).tolist() == expected
    assert answer(service, "moved", rows) == expected
    answers = {tuple(each["predictions"]) for each in outputs(service, "predictions", "moved")[:-1]}
    assert answers <= {("old",) * 5, tuple(expected[:5])}


def test_a_command_that_dies_half_way_changes_nothing(service, cli, large, monkeypatch):
    path, rows, expected = large
    with service.client() as client:
        client.send_batch("halved", 0, rows, labels=["old"] * 50)

    def send_and_die(self, record, send=Sender.send):
        send(self, record)
        self.flush()
        if json.loads(record.value)["offset"]:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Sender, "send", send_and_die)
        assert cli("restore", "halved", path, *service.place).code == 1
    assert answer(service, "halved", rows[:3]) == ["old"] * 3

    assert cli("restore", "halved", path, *service.place).code == 0
    assert answer(service, "halved", rows) == expected


def test_a_refusal_is_shown(service, cli, tmp_path):
    model = StreamClassifier(window=10**7)
    model.learn(np.ones((1, 9)), ["x"])
    model.save(path := tmp_path / "model")
    (tmp_path / "short").write_bytes(file_of(model)[:-9])
    (tmp_path / "rows.csv").write_text("a,b\n")
    for words, message in [
        (("snapshot", "refused", tmp_path / "rows.csv"), "rows.csv exists and is not a snapshot"),
        (("restore", "refused", path), "the worker refused it (limit)"),
        (("restore", "refused", tmp_path / "short"), "short: the snapshot is cut short"),
        (("snapshot", "refused", path), "there is no stream named 'refused'"),
        (("configure", "refused", "--create", "--columns", "a"), "has no columns yet"),
        (("replay", "sea-f1", "--learn-only", "--as-events"), "cannot go with --as-events"),
    ]:
        failed = cli(*words, *service.place)
        assert (failed.code, message in failed.err) == (2, True), failed.err

    assert path.read_bytes() == file_of(model)
