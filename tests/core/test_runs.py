"""Messages that are handled in runs give the results and the state that they give one by one."""

from itertools import takewhile

import numpy as np
import pytest

from driftknn.core import retention
from driftknn.core.clock import Arrival
from driftknn.core.errors import Rejected
from driftknn.core.events import Configure, NewBatch, NewLabels
from driftknn.core.memory import history, long_term
from driftknn.core.model.auto import predictor, view_blend
from driftknn.core.runs.plan import is_one_row
from driftknn.core.types import NONE
from driftknn.wire.state.changelog import Changelog
from tests.core.driving import batch, published, stream_with

START = 1_700_000_000.0
CASES = {
    "default": ({}, {}),
    "a short window": ({"window": 5}, {}),
    "ties": ({"window": 40, "k": 4, "distance": "chebyshev"}, {"classes": 5, "steps": True}),
    "frozen": ({"window": 150, "training": "frozen", "distance": "cosine"}, {}),
    "late labels": ({"window": 70}, {"delay": 90, "unlabelled": 0.3}),
    "a timeout": ({"window": 70, "label_timeout": "30s"}, {"delay": 9, "unlabelled": 0.005}),
    "own times": ({"window": 30, "label_timeout": "5m"}, {"own_times": True}),
    "gaps": ({"window": 30, "distance": "cosine"}, {"gaps": 0.005}),
    "gaps under canberra": ({"window": 150, "k": 4}, {"gaps": 0.01, "steps": True, "wild": 0.001}),
    "one class": ({"window": 30, "k": 1}, {"classes": 1}),
    "many classes": ({"window": 200, "k": 7, "distance": "minkowski"}, {"classes": 24}),
    "scaled": ({"window": 60, "normalization": "first", "distance": "euclidean"}, {"gaps": 0.005}),
    "whitened": ({"window": 60, "normalization": "window", "distance": "mahalanobis"}, {}),
    "little memory": ({"window": 60, "limits": {"max_waiting_bytes": 90_000}}, {"unlabelled": 0.8}),
    "auto": ({"auto": True}, {"text": False}),
    "auto with ties and late labels": ({"auto": True}, {"text": False, "steps": True, "delay": 60}),
    "auto with gaps and text": ({"auto": True, "label_timeout": "30s"}, {"gaps": 0.005, "unlabelled": 0.01}),
    "auto, frozen, with huge numbers": ({"auto": True, "training": "frozen"}, {"classes": 12, "wild": 0.004}),
    "auto switched on": ({"window": 120}, {"text": False, "delay": 150, "auto_from": 250}),
}


@pytest.fixture
def short_auto(monkeypatch):
    """Its window soon slides, and its long-term memory is soon thinned."""
    views = [view._replace(length=view.length // 16) for view in predictor.VIEWS]
    monkeypatch.setattr(view_blend, "PLAIN", views[predictor.VIEWS.index(view_blend.PLAIN)])
    monkeypatch.setattr(predictor, "VIEWS", views)
    monkeypatch.setattr(long_term, "_MOST_ROWS", 500)


def traffic(
    random,
    classes=3,
    delay=1,
    unlabelled=0.0,
    gaps=0.0,
    steps=False,
    own_times=False,
    text=True,
    wild=0.0,
    auto_from=None,
):
    """Events with their Kafka timestamps: mostly one-row batches and their labels, and now and then else."""
    now, due, sent = START, [], []

    def row(number):
        cells = random.normal(number / 100, size=3) * (1e305 if wild and random.random() < wild else 1)
        cells = np.where(random.random(3) < gaps, None, cells.round() if steps else cells).tolist()
        return [*cells, None if number < 300 else 1.0, "abc"[random.integers(3)] if text else number]

    def label():
        return int(random.integers(classes))

    def unusual(number):
        earlier = int(random.integers(max(number - 120, 0), number + 1))
        return [
            sent[-int(random.integers(1, min(len(sent), 200) + 1))],
            NewLabels([label()], earlier),
            NewLabels([label()], ids=[f"r{earlier}"]),
            NewLabels([None], earlier),
            NewLabels([label()], earlier, [f"r{earlier}"]),
            NewLabels([label()], ids=[f"r{number + 1}"]),
            batch(earlier, [row(number)]),
            batch(f"again {number}", [row(number)], ids=[f"r{earlier}"]),
            batch(f"large {number}", [row(number) for _ in range(20)], [label() for _ in range(20)]),
            batch(f"narrow {number}", [[1.0]]),
            batch(f"doubted {number}", [row(number)], [label()]),
            Configure({}),
        ][random.integers(12)]

    for number in range(800):
        form, now = random.integers(4), now + random.exponential(0.4)
        ids, is_labelled = [f"r{number}"] if form % 2 else None, random.random() >= unlabelled
        labels = [label()] if is_labelled and (form < 2 or not number) else None
        rows = batch(number, [row(number)]).rows
        events = [NewBatch(number, rows, ids, labels, now - 1e6 if own_times else None)]
        if is_labelled and not labels:
            late = NewLabels([label()], None if ids else number, ids)
            due.append((number + random.integers(delay + 1), late))
        events += [event for at, event in due if at == number]
        sent += events
        if random.random() < 0.02:
            events.append(unusual(number))
        if number == auto_from:
            events.append(Configure({"auto": True}))
        for event in events:
            is_doubted = str(getattr(event, "batch", "")).startswith("doubted")
            yield event, now + 1e6 * is_doubted + random.normal(0, 0.1)


def alone(stream, event, sent):
    try:
        return stream.handle(event, sent)
    except Rejected as rejection:
        return [str(rejection)]


def in_full(results):
    """What is published, and what only the metrics get."""
    return published(results), [getattr(each, "delay_seconds", None) for each in results]


def state_of(changelog):
    """What a commit would write and count now."""
    records, stream = {}, changelog.stream
    changelog.write(records)
    return records, stream.memory_bytes(), {name: count for name, count in stream.counts.items() if count}


@pytest.mark.parametrize("case", CASES)
def test_runs_change_nothing(case, monkeypatch, short_auto):
    for module in (history, retention):  # so that rows are soon forgotten
        monkeypatch.setattr(module, "RECENT_ROWS", 110)
    (settings, options), random = CASES[case], np.random.default_rng([0, len(case)])
    plain, quick = (Changelog("s", stream_with(**settings)) for _ in range(2))
    messages = list(traffic(random, **options))
    total, in_runs = len(messages), 0
    while messages:
        offered = list(takewhile(lambda each: is_one_row(each[0]), messages[: random.integers(1, 150)]))
        arrivals = [Arrival(sent, np.inf) for _, sent in offered]
        results = quick.stream.handle_run([event for event, _ in offered], arrivals, 1 << 30)
        in_runs += len(results)
        for each in results or [alone(quick.stream, *messages[0])]:
            assert in_full(each) == in_full(alone(plain.stream, *messages.pop(0)))
        if (results and random.random() < 0.5) or not messages:
            assert state_of(quick) == state_of(plain)
    assert in_runs > total / 4


def test_a_pause_within_a_run_forgets_what_a_tick_would_have(monkeypatch):
    for module in (history, retention):
        monkeypatch.setattr(module, "RECENT_ROWS", 10)
    plain, quick = (Changelog("s", stream_with(window=5, label_timeout="10s")) for _ in range(2))
    times = [START] * 109 + [START + 15] * 5 + [START + 21] * 6
    messages = [(batch(number, [[number]], [0]), sent) for number, sent in enumerate(times)]
    for changelog, count in ((plain, 120), (quick, 110)):
        changelog.stream.handle(batch("first", [[0], [1]], [0, 0]), START)
        for message in messages[:count]:
            changelog.stream.handle(*message)
    events, arrivals = zip(*((event, Arrival(sent, np.inf)) for event, sent in messages[110:]), strict=True)
    assert len(quick.stream.handle_run(events, arrivals, 1 << 30)) == 10
    assert state_of(quick) == state_of(plain)


def test_a_run_ends_before_the_id_of_a_batch_that_only_its_digest_remembers(monkeypatch):
    monkeypatch.setattr(history, "RECENT_ROWS", 10)
    stream = stream_with(window=5)
    stream.handle(batch("large", np.ones((100, 1)), [0] * 100))
    names = [*range(110), "large", 110]
    events = [batch(name, [[place]], [0]) for place, name in enumerate(names)]
    for event in events[:100]:
        stream.handle(event)
    stream.learner.table._compact()
    assert stream.learner.table.batch_ids.find(["large"]).tolist() == [NONE]
    assert len(stream.handle_run(events[100:], [Arrival(0.0, np.inf)] * 12, 1 << 30)) == 10


@pytest.mark.parametrize(
    "settings",
    [
        {"explain": True},
        {"positive": 1},
        {"normalization": "current"},
        {"label_timeout": "1h", "default_label": 0},
    ],
)
def test_settings_under_which_no_run_is_made(settings):
    stream = stream_with(**settings)
    events = [batch(number, [[number % 7]], [number % 2]) for number in range(140)]
    for event in events[:120]:
        stream.handle(event)
    assert stream.handle_run(events[120:], [Arrival(0.0, np.inf)] * 20, 1 << 30) == []
