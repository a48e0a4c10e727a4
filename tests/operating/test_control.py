import threading
import time

import pytest

from driftknn.kafka.connection import Connection
from driftknn.kafka.scanning import Scanner
from driftknn.kafka.settings import KafkaSettings
from driftknn.operating.state import read_stream
from driftknn.operating.summary import summarize


@pytest.fixture
def scanner(service):
    with Scanner(Connection(KafkaSettings(bootstrap=service.bootstrap, prefix=service.prefix)), 30) as opened:
        yield opened


def feed(service, name):
    with service.client() as client:
        for batch in range(2):
            client.send_batch(name, batch, [[0, "a"], [1, "b"]], columns=["x", "shop"], labels=[0, 1])
        client.send_batch(name, 2, [[0, "a"]] * 3, columns=["x", "shop"])
    service.settle()


def test_configure_returns_once_it_is_applied_and_shows_a_refusal(service, scanner, cli, monkeypatch):
    feed(service, "orders")
    monkeypatch.setenv("DRIFTKNN_WINDOW", "9")  # the workers' default, which must not be pinned
    done = cli("configure", "orders", "--k", 1, "--explain", "--p", 2, *service.place)
    assert (done.code, "k = 1" in done.out, "p has no effect" in done.err) == (0, True, True)
    assert read_stream(scanner, "orders", whole=True).load().learner.config.pinned == {
        "k": 1,
        "explain": True,
        "p": 2,
    }

    refused = cli("configure", "orders", "--default-label", 0, *service.place)
    assert (refused.code, refused.out) == (2, "")
    assert "refused it (settings): default_label: needs label_timeout" in refused.err

    assert cli("configure", "orders", "--unpin", "k,p", "--no-explain", *service.place).code == 0
    assert read_stream(scanner, "orders").entry("profile")["config"]["pinned"] == {"explain": False}


def test_configure_does_not_make_waiting_rows_younger(service, scanner, cli):
    feed(service, "aged")
    fed = time.time()
    assert cli("configure", "aged", "--k", 1, *service.place).code == 0
    stored = read_stream(scanner, "aged")
    assert time.time() - fed - 0.001 <= summarize(stored).oldest_waiting_seconds


def test_configure_catches_slips(service, scanner, cli):
    feed(service, "slips")
    misspelt = cli("configure", "slips", "--columns", "x,shpo", *service.place)
    assert (misspelt.code, "would drop 'shop'" in misspelt.err) == (2, True)
    done = cli("configure", "slips", "--positive", "yes", "--unpin", "label_timeout", *service.place)
    assert (done.code, "No label has been 'yes' yet" in done.err) == (0, True)
    assert summarize(read_stream(scanner, "slips")).columns == ["x", "shop"]


def test_a_stream_that_does_not_exist_is_named_with_the_nearest(service, scanner, cli):
    feed(service, "payments")
    for command in (("configure", "Paymnts", "--k", 1), ("reset", "Paymnts", "--yes")):
        failed = cli(*command, *service.place)
        assert failed.code == 2
        assert "there is no stream named 'Paymnts'; the nearest is 'payments'" in failed.err
    assert cli("configure", "yet-to-start", "--k", 1, "--create", *service.place).code == 0
    assert summarize(read_stream(scanner, "yet-to-start")).set_by["k"] == "pinned"


def test_reset_says_what_is_lost_and_needs_a_yes(service, scanner, cli, monkeypatch):
    feed(service, "doomed")
    with service.client() as client:  # the reset makes a dead letter of this, which is no refusal
        client.send_labels("doomed", ids=["early"], labels=[1])
    service.settle()
    monkeypatch.setenv("DRIFTKNN_YES", "1")
    unconfirmed = cli("reset", "doomed", *service.place)
    assert (unconfirmed.code, "add --yes" in unconfirmed.err) == (2, True)
    assert "model of 4 labelled rows, 3 waiting rows, 1 held label and the totals of 2" in unconfirmed.err
    assert summarize(read_stream(scanner, "doomed")).labelled_rows == 4
    assert cli("reset", "doomed", "--yes", *service.place).code == 0
    assert "no stream named 'doomed'" in cli("reset", "doomed", "--yes", *service.place).err


def test_with_no_worker_the_message_stays_queued(service, scanner, cli):
    feed(service, "later")
    service.worker.pause()
    try:  # the timeout also bounds each wait for Kafka, which takes seconds on a busy machine
        failed = cli("configure", "later", "--k", 9, "--timeout", 15, *service.place)
    finally:
        service.worker.resume()
    assert failed.code == 1
    assert "no worker has read" in failed.err
    assert "still queued" in failed.err
    service.settle()
    assert summarize(read_stream(scanner, "later")).settings["k"] == 9


def test_a_stream_is_read_as_of_one_commit_while_traffic_flows(service, scanner):
    stop = threading.Event()

    def send():
        with service.client() as client:
            for batch in range(10**9):
                client.send_batch("busy", batch, [[batch]] * 7, labels=[batch % 2] * 7)
                if stop.wait(0.005):
                    return

    with service.client() as client:
        client.configure("busy", k=1)
    service.settle()
    (sender := threading.Thread(target=send)).start()
    try:
        seen = set()
        while len(seen) < 5:
            learner = read_stream(scanner, "busy", whole=True).load().learner  # which checks its pages
            assert learner.history.window.end == learner.table.next_seq == 7 * learner.history.received
            seen.add(learner.history.received)
    finally:
        stop.set()
        sender.join()
