"""A source's messages at its stream: the clock, the columns and the answers. No broker is needed."""

import json
from functools import partial
from itertools import permutations

import numpy as np
import pyarrow as pa
import pytest

from driftknn.core.settings import Limits, ModelSettings
from driftknn.core.stream import Stream
from driftknn.service.faults import FaultTracker, MessageFailed
from driftknn.service.pipeline import process
from driftknn.service.records import InputRecord
from driftknn.service.sources.batching import Batcher
from driftknn.wire import arrow
from driftknn.wire.encoding import encode_batch, encode_message
from driftknn.wire.schema import Answer
from tests.events.records import LABELS, extract, message, source_of
from tests.support.offline_worker import SENT, OfflineWorker, records_of

DAY, START = 86_400, 1_500_000_000


class Feed:
    """Writes what a source would, to a worker that is restored after every message."""

    def __init__(self, settings=None, **table):
        self.worker = None
        self.restart(**table)
        if settings:
            self.commit(encode_message("configure", "s", settings=settings))

    def restart(self, **table):
        self.source = source_of(labels=LABELS, **table)
        self.worker = OfflineWorker(self.worker and self.worker.state, sources={"s": self.source})

    def commit(self, *messages, sent=SENT):
        for each in messages:
            self.worker.commit(each, sent=sent)
            self.worker.restore()

    def messages(self, values, times, topic="events", source=None, max_bytes=1 << 20, **limits):
        source, times = source or self.source, np.broadcast_to(times, len(values)).tolist()
        records = [
            message(v, at, key=b"\xfe", seconds=t)
            for at, (v, t) in enumerate(zip(values, times, strict=True))
        ]
        batcher = Batcher("s", source, ModelSettings(), Limits(**limits))
        return list(batcher.messages(extract(source, records, topic), 0, max_bytes))

    def events(self, values, time=START, **options):
        """Returns their answers."""
        self.commit(*self.messages(values, time, **options))
        answers = self.worker.outputs.pop(("s.predictions", b"\xfe"))
        return [Answer.model_validate_json(each) for each in answers]

    def labels(self, classes, time=START):
        self.commit(
            *self.messages([{"id": id, "class": name} for id, name in classes.items()], time, "labels")
        )

    def watermark(self, time):
        self.commit(Batcher("s", self.source, ModelSettings(), Limits()).watermark(time))

    @property
    def waiting(self):
        return self.worker.store.streams[0, "s"].stream.learner.waiting.rows


def test_only_a_watermark_moves_the_clock():
    feed = Feed({"label_timeout": "1d", "default_label": "ok"})
    feed.events([{"id": 1, "x": 1}])
    for days in (5, 6):
        feed.events([{"id": days, "x": 1}], START + days * DAY)
        feed.labels({f"later {days}": "fraud"}, START + days * DAY)
        feed.commit(encode_message("labels", "s", ids=[f"by hand {days}"], labels=["fraud"]))
    assert feed.worker.idle(30 * DAY) == []
    feed.watermark(START + DAY - 1)
    assert feed.waiting == 3

    feed.watermark(START + DAY)
    assert (feed.waiting, feed.worker.counts["labels_defaulted"]) == (2, 1)


def test_a_batch_from_elsewhere_takes_the_clock_only_from_a_source_that_is_gone():
    feed = Feed({"label_timeout": "1d"})
    feed.events([{"id": 1, "x": 1}])
    feed.commit(*(encode_batch("s", number, [[1]]) for number in (1, 2)), sent=SENT + 60)
    assert feed.waiting == 3

    feed.commit(*(encode_batch("s", number, [[1]]) for number in (3, 4)), sent=SENT + 7200)
    assert feed.waiting == 2


def test_an_event_from_the_far_future_delays_no_other_rows_timeout():
    feed = Feed({"label_timeout": "1d"})
    batcher, values = (
        Batcher("s", feed.source, ModelSettings(), Limits()),
        [message({"id": n, "x": 1}, n) for n in range(3)],
    )
    records = extract(feed.source, values)._replace(times=np.array([0.0, 900 * DAY, 1]) + START)
    feed.commit(*batcher.messages(records._replace(order=np.array([0.0, 1, 1]) + START), 0, 1 << 20))
    feed.watermark(START + DAY + 1)

    assert feed.waiting == 0


def test_a_batch_ends_when_it_is_full_at_a_repeated_id_at_a_pause_and_at_the_topics_limit():
    feed = Feed()
    values, times = [{"id": number, "x": 1} for number in range(2500)], START + np.arange(2500)

    def sizes(messages):
        return [
            len(OfflineWorker(sources={"s": feed.source}).commit(each).outputs[0][0].keys)
            for each in messages
        ]

    assert sizes(feed.messages(values, times)) == [1000, 1000, 500]
    assert sizes(feed.messages(values[:3] + values[1:3], START)) == [3, 2]
    assert sizes(feed.messages(values[:50], times[:50] + (np.arange(50) >= 40) * DAY)) == [40, 10]
    assert sizes(feed.messages(values[:1000], START, max_bytes=12_000)) == [500, 500]


@pytest.mark.parametrize(("timeout", "sizes"), [("10d", [25, 25, 10]), ("1m", [2] * 30), (None, [60])])
def test_a_batch_of_a_backlog_spans_a_tenth_of_the_timeout_or_an_hour(timeout, sizes):
    source = source_of()
    hourly = [message({"id": hour, "x": 1}, hour, seconds=START + 3600 * hour) for hour in range(60)]
    batcher = Batcher("s", source, ModelSettings(label_timeout=timeout), Limits())
    batches = batcher.messages(extract(source, hourly), 0, 1 << 20)

    assert [len(OfflineWorker(sources={"s": source}).commit(b).outputs[0][0].keys) for b in batches] == sizes


@pytest.mark.parametrize("event_place", range(4))
@pytest.mark.parametrize("order", list(permutations([("new", 1), ("old", 2), ("new", 3)])))
def test_the_newest_label_stands_in_whatever_order_they_come(order, event_place):
    feed = Feed()
    steps = [partial(feed.labels, {1: name}, START + seconds) for name, seconds in order]
    steps.insert(event_place, partial(feed.events, [{"id": 1, "x": 1}]))
    for step in steps:
        step()

    assert [answer.prediction for answer in feed.events([{"id": 2, "x": 1}])] == ["new"]


@pytest.mark.parametrize("early", [False, True])
def test_a_class_is_the_same_as_a_number_and_as_text(early):
    feed, events = Feed(), [{"id": number, "x": 10**number} for number in range(5)]
    steps = [partial(feed.events, events), partial(feed.labels, {0: 0, 1: "1", 2: "0"})]
    for step in reversed(steps) if early else steps:
        step()
    feed.labels({3: 1, 4: 1})

    assert feed.worker.store.streams[0, "s"].stream.learner.classes.names == [0, "1"]
    assert [answer.prediction for answer in feed.events([{"id": 9, "x": 5000}])] == ["1"]


@pytest.mark.parametrize(("event_id", "label_id"), [(17, "17"), ("17", 17)])
@pytest.mark.parametrize("early", [False, True])
def test_an_id_is_the_same_as_a_number_and_as_text(event_id, label_id, early):
    feed = Feed()
    steps = [lambda: feed.events([{"id": event_id, "x": 1}]), lambda: feed.labels({label_id: "a"})]
    for step in reversed(steps) if early else steps:
        step()

    assert [answer.prediction for answer in feed.events([{"id": 18, "x": 1}])] == ["a"]
    assert feed.worker.dead_letters == []


def test_an_id_or_a_class_that_looks_like_a_record_is_still_one_answer():
    feed, text = Feed(), '},{"version":1}\n'
    feed.events([{"id": 0, "x": 1}])
    feed.labels({0: text})

    answers = feed.events([{"id": text, "x": 1}, {"id": 2, "x": 1}])
    assert [(each.id, each.prediction) for each in answers] == [(text, text), (2, text)]


def rows(start, stop):
    """`x` gives the class, and so does `y`."""
    return [
        {"id": n, "x": n % 2 + 1, "y": 5 - n % 2, "kind": "a", "noise": n % 3} for n in range(start, stop)
    ]


def classes(start, stop):
    return {number: ["even", "odd"][number % 2] for number in range(start, stop)}


def accuracy(answers):
    return np.mean([each.prediction == ["even", "odd"][each.id % 2] for each in answers])


@pytest.mark.parametrize(
    "settings", [{}, {"auto": True}, *({"normalization": name} for name in ("first", "previous", "current"))]
)
def test_a_changed_list_of_features_keeps_the_model_the_waiting_rows_and_the_held_labels(settings):
    feed = Feed(settings, features=["noise", "x", "kind"], categorical=["kind"])
    before = feed.source
    for start in (0, 150, 300):
        feed.events(rows(start, start + 150))
    feed.labels(classes(0, 300) | classes(450, 460))

    feed.restart(features=["x", "y", "noise"], categorical=["noise"])
    answers = feed.events(rows(450, 600))
    assert (accuracy(answers), answers[0].labelled_rows) == (1, 300)
    assert accuracy(feed.events(rows(600, 610), source=before)) == 1, "from a worker with the old list"
    feed.labels(classes(300, 450) | classes(460, 610))

    stream = feed.worker.store.streams[0, "s"].stream
    assert (stream.learner.schema.columns, stream.learner.schema.kinds) == (("x", "y", "noise"), "nnt")
    assert np.isnan(stream.learner.history.window.values).sum(axis=0).tolist() == [0, 460, 460]
    assert json.loads(feed.worker.outputs["scores", b"s"][-1])["total"]["rows"] >= 310
    assert (feed.waiting, feed.worker.dead_letters) == (0, [])


def test_new_columns_that_do_not_fit_in_memory_change_nothing():
    feed = Feed()
    feed.events(rows(0, 10))
    state, wide = feed.worker.state, source_of(features=[f"f{number}" for number in range(4000)])
    feed.worker = OfflineWorker(state, service={"max_memory_bytes": 1 << 20}, sources={"s": wide})
    feed.commit(*feed.messages(rows(10, 11), START, source=wide))

    assert [each["reason"] for each in feed.worker.dead_letters] == ["memory"]
    assert feed.worker.store.streams[0, "s"].stream.learner.schema.columns == ("x",)


def test_a_label_is_for_every_waiting_event_with_its_id():
    feed = Feed()
    feed.events([{"id": "a", "x": 1}, {"id": "b", "x": 1}])
    feed.events([{"id": "a", "x": 2}])
    feed.labels({"a": "fraud", "b": "ok"})
    assert (feed.waiting, feed.worker.counts["labels_used"], feed.worker.dead_letters) == (0, 3, [])


def test_a_label_whose_id_has_the_other_type_is_for_every_such_event_too():
    feed = Feed()
    feed.events([{"id": 17, "x": 1}, {"id": 2**62, "x": 1}])
    feed.events([{"id": 17, "x": 2}])
    feed.labels({"17": "fraud", str(2**62): "ok"})
    assert (feed.waiting, feed.worker.counts["labels_used"], feed.worker.dead_letters) == (0, 3, [])


def test_held_labels_are_found_whatever_the_types_of_their_ids():
    feed = Feed()
    feed.labels({1: "a", "2": "a", 3: "a"})
    feed.labels({"3": "b"})
    feed.events([{"id": number, "x": number} for number in (1, 2, 3)])

    assert (feed.waiting, len(feed.worker.store.streams[0, "s"].stream.early)) == (0, 0)
    assert (feed.worker.counts["labels_used"], feed.worker.counts["labels_corrected"]) == (3, 1)


@pytest.mark.parametrize("cuts", [[], [1], [2], [1, 2]], ids=str)
def test_a_label_that_comes_again_among_newer_ones_does_not_undo_a_correction(cuts):
    feed = Feed({"k": 1})
    feed.events([{"id": 1, "x": 1}])
    labels = [{"id": 1, "class": name} for name in ("first", "second", "first")] + [{"id": 2, "class": "a"}]
    times = [START + 1, START + 2, START + 1, START + 3]
    for part in map(slice, [0, *cuts], [*cuts, None]):
        feed.commit(*feed.messages(labels[part], times[part], "labels"))

    assert [answer.prediction for answer in feed.events([{"id": 3, "x": 1}])] == ["second"]


@pytest.mark.parametrize("limits", [{"service": {"max_memory_bytes": 1 << 20}}, {"max_rows": 10}], ids=str)
def test_the_events_of_a_refused_batch_are_answered_and_its_dead_letter_can_be_sent_again(limits):
    feed = Feed(features=[f"f{number}" for number in range(200)])
    feed.worker = OfflineWorker(sources={"s": feed.source}, **limits)
    answers = feed.events(rows(0, 50))
    assert [(each.id, each.prediction) for each in answers] == [(number, None) for number in range(50)]

    (letter,) = feed.worker.dead_letters
    feed.worker = OfflineWorker(feed.worker.state, sources={"s": feed.source})
    feed.commit((letter["key"], letter["value"], letter["content-type"].decode()))
    assert feed.waiting == 50


def test_the_events_of_a_batch_on_which_the_engine_fails_are_answered(monkeypatch):
    feed, faults = Feed(), FaultTracker()
    ((key, value, _),) = feed.messages(rows(0, 3), START)
    monkeypatch.setattr(Stream, "handle", lambda *_: 1 / 0)
    for _ in range(2):
        with pytest.raises(MessageFailed) as failure:
            process(feed.worker.store, [InputRecord(0, 0, key, value)], faults)
        faults.on_message_failed(failure.value)
    process(feed.worker.store, [InputRecord(0, 0, key, value)], faults)

    topics = [each.topic for each in records_of(feed.worker.store.pending.outputs[0])]
    assert topics == ["t.dead-letter"] + ["s.predictions"] * 3


def test_a_batch_is_small_enough_for_the_search_of_a_full_window():
    feed, limit = Feed(), 10**7
    feed.worker = OfflineWorker(sources={"s": feed.source}, max_work=limit)
    feed.events(rows(0, 1000), max_work=limit)
    feed.labels(classes(0, 1000))

    assert accuracy(feed.events(rows(1000, 2000), max_work=limit)) == 1


@pytest.mark.parametrize("repeats", [1, 20], ids=["json", "arrow"])
def test_each_answer_has_its_events_key(repeats):
    feed, keys = Feed(features=["keys"]), [None, b"", b"\xff\0", b"k" * 4096] * repeats
    feed.worker = OfflineWorker(sources={"s": feed.source}, max_columns=1)
    events = [message({"id": at, "keys": 1}, at, key=key) for at, key in enumerate(keys)]
    batcher = Batcher("s", feed.source, ModelSettings(), Limits())
    pending = feed.worker.commit(*batcher.messages(extract(feed.source, events), 0, 1 << 20))

    assert [each.key for each in records_of(pending.outputs[0])] == keys


@pytest.mark.parametrize("last", [[1.0], ["text"], [b"k" * 4097]], ids=["numbers", "text", "too long"])
def test_a_sources_batch_in_arrow_is_refused_unless_it_ends_with_the_keys(last):
    feed, fields = Feed(), {"type": "batch", "stream": "s", "batch": 1, "ids": [1], "source": True}
    value = arrow.encode(json.dumps(fields).encode(), pa.record_batch({"x": [1.0], "keys": last}))
    feed.commit((b"s", value, arrow.CONTENT_TYPE))

    assert [each["detail"][:5] for each in feed.worker.dead_letters] == [b"keys:"]
