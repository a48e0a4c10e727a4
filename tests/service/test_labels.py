"""The rules for labels that need a real worker: its clock, its log, and replays beside other producers."""

import json
from datetime import UTC, datetime

import numpy as np

from driftknn import Client
from driftknn.wire.encoding import Encoded
from tests.support import topics
from tests.support.processes import run_driftknn, start_driftknn


def wait_for(worker, value, metric, **labels):
    worker.wait_until(lambda: worker.metric(metric, **labels) == value)


def test_timeouts_end_on_an_idle_stream_and_outlast_a_crash(bootstrap, prefix, start_worker, tmp_path):
    config = tmp_path / "worker.toml"
    config.write_text('label_timeout = "3s"\n[streams.s]\ndefault_label = "OK"\nk = 1\n')
    worker, long_ago = start_worker("--config", config, instance_id="w"), datetime(2018, 5, 8, tzinfo=UTC)
    with Client(bootstrap, prefix) as client:
        client.send_batch("s", 0, [[1], [9]], labels=["OK", "fraud"], time=long_ago)
        for number in (1, 2):
            client.send_batch("s", number, [[1], [9]], ids=[f"a{number}", f"b{number}"], time=long_ago)
            client.send_labels("s", ids=[f"b{number}", f"lost{number}"], labels=["fraud"] * 2, time=long_ago)
            client.flush()
            wait_for(worker, 2, "driftknn_rows_waiting")
            if number == 2:
                worker.kill()
                worker = start_worker("--config", config, instance_id="w")
            wait_for(worker, 1, "driftknn_labels_total", outcome="defaulted")
        scores, letters = list(client.scores(timeout=0)), list(client.dead_letters(timeout=0))
    assert [(each["ids"], each["labels"], each["defaulted"]) for each in scores] == [
        ([f"a{number}", f"b{number}"], ["OK", "fraud"], 1) for number in (1, 2)
    ]
    assert scores[-1]["total"] == {"rows": 4, "correct": 4}
    assert [json.loads(each["value"])["ids"] for each in letters] == [["lost1"], ["lost2"]]

    # The ticks are in the input, so workers that read all of it again publish the same.
    inputs = topics.read(bootstrap, f"{prefix}.input")
    assert any(b'"tick"' in message.value() for message in inputs)
    topics.send(bootstrap, f"{prefix}-again", [Encoded(each.key(), each.value()) for each in inputs])
    start_worker("--config", config, prefix=f"{prefix}-again")
    topics.wait_until_handled(bootstrap, f"{prefix}-again")
    assert topics.published(bootstrap, f"{prefix}-again") == topics.published(bootstrap, prefix)


def test_replays_beside_each_other_and_a_live_producer_keep_to_their_own_batches(
    bootstrap, prefix, start_worker
):
    worker, place = start_worker(), ("--bootstrap", bootstrap, "--prefix", prefix, "--stream", "s")
    with Client(bootstrap, prefix) as client:
        client.send_batch("s", 1, np.ones((10, 3)))
        client.flush()
        options = ("--limit", 8000, "--rate", 4000, "--label-delay", 2)
        replays = [start_driftknn("replay", "sea", "--seed", seed, *options, *place) for seed in (1, 2)]
        for replay in replays:
            with replay:
                assert replay.wait() == 0
        client.send_labels("s", 1, [0] * 10)
        client.flush()
        topics.wait_until_handled(bootstrap, prefix)
        *_, last_replayed, live = client.scores(timeout=0)
        assert list(client.dead_letters(timeout=0)) == []
    assert (live["batch"], last_replayed["total"]["rows"]) == (1, 15_000)
    assert last_replayed["quality"]["lifetime"]["accuracy"] > 0.95
    assert worker.metric("driftknn_batches_replaced_total") == 0


def test_rows_that_are_given_up_are_logged_and_one_class_is_pointed_out(bootstrap, prefix, start_worker):
    worker = start_worker("--max-waiting-bytes", 20_000)
    with Client(bootstrap, prefix) as client:
        for number in range(10):
            client.send_batch("s", number, np.ones((50, 2)), ids=range(50 * number, 50 * number + 50))
            client.send_labels("s", ids=[50 * number], labels=["fraud"])
        client.reset("s")
    worker.wait_for_log("keeps an even sample")
    worker.wait_for_log("the stream 's' was reset, and lost the")
    assert worker.metric("driftknn_rows_expired_total") == 490
    lines = run_driftknn("tail", "scores", "--bootstrap", bootstrap, "--prefix", prefix, "--no-follow").stdout
    assert "(only one class is ever labelled)  (2.2% of rows get a label)" in lines.splitlines()[-1]
