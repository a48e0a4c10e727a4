"""Real data through the whole path, with the commands that users type."""

import csv
import json
import re

import numpy as np
import pytest

from driftknn import Client
from tests.support import topics
from tests.support.processes import free_port, http_get, run_driftknn, start_driftknn


def lines(*args, **options):
    result = run_driftknn(*args, "--json", **options)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize(
    ("args", "rows", "accuracy"),
    [(["electricity"], 44_312, 0.741), (["covertype", "--distance", "manhattan"], 580_012, 0.919)],
)
def test_the_demo_scores_every_row(data_dir, args, rows, accuracy):
    (line,) = lines("demo", *args, "--data-dir", data_dir, "--metrics-port", 0)
    assert line["rows"] == rows
    assert line["accuracy"] == line["correct"] / rows == pytest.approx(accuracy, abs=0.0015)


def test_the_demo_explains_its_dips_and_gives_the_next_command():
    out = run_driftknn("demo", "--metrics-port", 0, "--seed", 1).stdout
    assert out.startswith("Target 'class', with 2 classes: 0, 1")
    assert "At rows 10,000, 20,000 and 30,000, the range of f1 grew tenfold." in out
    changes = re.findall(r"(0\.\d\d) to (0\.\d\d)", out.partition("before and after")[2])
    assert [float(before) > 0.9 > 0.8 > float(after) for before, after in changes] == [True] * 3
    assert "Those are the dips" in out
    assert "  driftknn demo sea-f1 --seed=1 --auto\n" in out


def test_wide_batches_lose_nothing_on_the_embedded_broker(tmp_path):
    values = np.random.default_rng(0).random((12_000, 129))
    values[:, -1] = values[:, 0] > 0.5
    np.savetxt(tmp_path / "wide.csv", values, ["%.12f"] * 128 + ["%d"], ",")
    (line,) = lines("demo", tmp_path / "wide.csv", "--encoding", "json", "--metrics-port", 0)
    (offline,) = lines("evaluate", tmp_path / "wide.csv")
    assert (line["rows"], line["correct"]) == (11_000, offline["correct"])


def test_the_embedded_broker_real_kafka_and_evaluate_predict_alike(
    data_dir, bootstrap, prefix, start_worker, tmp_path
):
    source = ("electricity", "--data-dir", data_dir, "--label-delay", 3)
    source += ("--distance", "euclidean", "--normalization", "full")
    lines("evaluate", *source, "--predictions", tmp_path / "offline.csv")
    with (tmp_path / "offline.csv").open() as file:
        offline = [row["prediction"] for row in csv.DictReader(file)]
    assert len(offline) == 44_312

    with start_driftknn("broker", "--json") as broker:
        broker.wait_for_log("Ctrl-C")
        embedded = json.loads(broker.log().splitlines()[0])["bootstrap"]
        for address, encoding in ((embedded, "arrow"), (bootstrap, "arrow"), (bootstrap, "json")):
            place = ("--bootstrap", address, "--prefix", f"{prefix}-{encoding}")
            worker = start_worker(bootstrap=address, prefix=place[-1])
            lines("replay", *source, *place, "--encoding", encoding)
            records = lines("tail", "predictions", *place, "--count", 45)
            assert [each for record in records for each in record["predictions"]] == offline
            assert all(record["model"]["leaks_future"] for record in records)
            assert worker.terminate() == 0
        assert broker.terminate() == 0


def test_the_demo_can_keep_its_metrics_up():
    port = free_port()
    with start_driftknn("demo", "--limit", 5000, "--keep-running", "--metrics-port", port) as demo:
        demo.wait_for_log("Still serving", 180)
        assert 'driftknn_rows_scored_total{stream="sea-f1"} 4000' in http_get(port, "/metrics")[1]
        assert demo.terminate() == 0


def test_a_demo_that_is_stopped_says_that_its_figures_are_partial():
    with start_driftknn("demo", "--rate", 1000, "--metrics-port", 0) as demo:
        demo.wait_for_log("rows sent", 180)
        assert demo.terminate() == 1
        assert "stopped before the end" in demo.log()


def test_settings_come_from_the_worker_its_file_and_the_stream(bootstrap, prefix, start_worker, tmp_path):
    config = tmp_path / "driftknn.toml"
    config.write_text('k = 5\n[streams."site.a"]\ndistance = "Cosine"\n')
    start_worker("--config", config, env={"DRIFTKNN_WINDOW": 50})
    with Client(bootstrap, prefix) as client:
        for stream in ("site.a", "other"):
            client.send_batch(stream, 0, [[1, 2]], labels=["x"])
            client.send_batch(stream, 1, [[1, 2]])
            client.configure(stream, distance="chebyshev", k=1)
            client.send_batch(stream, 2, [[1, 2]])
            client.configure(stream, distance=None)
            client.send_batch(stream, 3, [[1, 2]])
            client.reset(stream)
            client.send_batch(stream, 4, [[1, 2, 3]], labels=["y"])
            client.send_batch(stream, 5, [[1, 2, 3]])
    topics.wait_until_handled(bootstrap, prefix)
    for stream, own in (("site.a", "cosine"), ("other", "canberra")):
        records = list(client.predictions(stream, timeout=0))
        assert [
            (*each["predictions"], each["model"]["distance"], each["model"]["k"]) for each in records
        ] == [
            ("x", own, 5),
            ("x", "chebyshev", 1),
            ("x", own, 1),
            ("y", own, 5),
        ]
        assert {each["model"]["window"] for each in records} == {50}


def test_a_replay_that_is_not_confirmed_fails_loudly(prefix):
    result = run_driftknn("replay", "sea", "--bootstrap", f"127.0.0.1:{free_port()}", "--timeout", 1)
    assert (result.returncode, result.stdout) == (1, "")
    assert "no Kafka broker" in result.stderr

    with start_driftknn("broker", "--json") as broker:
        broker.wait_for_log("Ctrl-C")
        place = ("--bootstrap", json.loads(broker.log().splitlines()[0])["bootstrap"], "--prefix", prefix)
        result = run_driftknn("replay", "sea", "--loop", "--timeout", 8, *place)
    assert (result.returncode, result.stdout) == (1, "")
    assert "no worker has read" in result.stderr
