"""Limits refuse an event whole, waiting rows expire, and memory neither grows nor passes what is claimed."""

import gc
import sys

import numpy as np
import pytest

from driftknn.core.errors import Reason, Rejected
from driftknn.core.events import Configure, NewLabels, Predicted
from driftknn.core.settings import Limits, ModelSettings
from driftknn.core.stream import Stream
from driftknn.wire.tables import to_rows
from tests.core.driving import batch, refusal, stream_with


def assert_limit(error, flag):
    assert (error.reason, f"(--{flag})" in str(error)) == (Reason.LIMIT, True)


@pytest.mark.parametrize(
    ("limit", "fits", "too_large"),
    [
        ({"max_rows": 3}, (3, 9), (4, 1)),
        ({"max_columns": 3}, (9, 3), (1, 4)),
        ({"max_decoded_bytes": 48}, (2, 3), (7, 1)),
    ],
)
@pytest.mark.parametrize(
    "form", [np.asarray, np.ndarray.tolist, lambda rows: {str(n): x for n, x in enumerate(rows.T)}]
)
def test_the_shape_of_a_batch(limit, fits, too_large, form):
    assert to_rows(form(np.ones(fits)), Limits(**limit)).values.shape == fits
    with pytest.raises(Rejected) as caught:
        to_rows(form(np.ones(too_large)), Limits(**limit))
    assert_limit(caught.value, next(iter(limit)).replace("_", "-"))


def test_classes():
    stream = stream_with({"max_classes": 3})
    stream.handle(batch(0, np.ones((5, 1)), ["a", "b", "a", None, "b"]))
    stream.handle(batch(1, np.ones((2, 1)), ids=[1, 2]))
    for event in (
        NewLabels(["c", "d"], 1),
        NewLabels(["c", "d"], ids=[1, 2]),
        batch(2, [[1], [1]], ["c", "d"]),
    ):
        assert_limit(refusal(stream, event), "max-classes")
    assert stream.handle(NewLabels(["c", "a"], 1))[0].rows == 2


def test_the_window():
    stream = stream_with({"max_window_bytes": 16_000})
    assert_limit(refusal(stream, batch(0, [[1, 2, 3]])), "max-window-bytes")
    stream.handle(batch(0, [[1, 2]]))
    assert_limit(refusal(stream, Configure({"window": 1001})), "max-window-bytes")


@pytest.mark.parametrize(
    "dearer", [{"k": 50}, {"explain": True}, {"distance": "minkowski", "p": 3}, {"distance": "mahalanobis"}]
)
def test_work(dearer):
    stream, rows = stream_with({"max_work": 3_000_000}), np.ones((100, 80))
    stream.handle(batch(0, rows, [0] * 100))
    assert len(stream.handle(batch(1, rows))) == 1
    assert_limit(refusal(stream, batch(2, np.ones((200, 80)))), "max-work")
    stream.handle(Configure(dearer))
    assert_limit(refusal(stream, batch(2, rows)), "max-work")


def test_a_cold_start_predicts_no_more_at_a_time_than_one_message_may_ask_for():
    stream = stream_with({"max_work": 110_000})
    for number, rows in enumerate([10, 10, 30, 10]):
        stream.handle(batch(number, np.ones((rows, 2))))
    steps = [stream.handle(batch("first", [[1, 1]], ["a"])) for _ in range(4)]
    assert [[result.batch for result in step] for step in steps] == [[0], [1], [3], []]
    assert stream.counts["rows_dropped"] == 30  # that batch alone is past the limit


def test_growth_that_the_host_refuses():
    granted = []

    def check(size):
        if sum(granted) + size > 1_000_000:
            raise Rejected(Reason.MEMORY, "no room")
        granted.append(size)

    stream = Stream(ModelSettings(), Limits(), check)
    stream.handle(batch(0, np.ones((100, 8)), [0] * 100))
    assert sum(granted) == stream.reservation.bytes
    for event in batch(1, np.ones((9000, 8))), Configure({"window": 100_000}):
        assert refusal(stream, event).reason == Reason.MEMORY


def test_the_newest_batch_waits_whatever_its_size():
    stream = stream_with({"max_waiting_bytes": 1})
    stream.handle(batch(0, [[1]], ["a"]))
    assert list(map(type, stream.handle(batch(1, [[1]])))) == [Predicted]
    assert stream.handle(NewLabels(["a"], 1))[0].correct == 1


def size_of(stream):
    """The bytes of every object that the stream can reach, but for code."""
    sizes, queue = {}, [stream]
    while queue:
        item = queue.pop()
        if id(item) not in sizes and not callable(item):
            sizes[id(item)] = sys.getsizeof(item)
            queue += [item.base] if isinstance(item, np.ndarray) else gc.get_referents(item)
    return sum(sizes.values())


def held_bytes(stream, size, marks, label, ids=False):
    """The most memory in use at each of `marks` batches. `label(number, ids)` gives the events after one."""
    random, sizes = np.random.default_rng(0), []
    for number in range(marks[-1]):
        names = [f"row-{number}-{row}" for row in range(size)] if ids else None
        seen = []
        for event in batch(number, random.random((size, 8)), ids=names), *label(number, names):
            stream.handle(event)
            seen += [size_of(stream)] if number + 1 in marks else []
        sizes += [max(seen)] if seen else []
    return sizes


@pytest.mark.parametrize(
    ("size", "marks", "options"),
    [
        (1000, (5, 30), {}),
        (1000, (5, 30), {"normalization": "previous"}),
        (100, (30, 150), {"normalization": "first"}),
        (100, (30, 150), {"training": "frozen"}),
        (10, (250, 600), {"normalization": "current"}),
        (1, (1400, 2800), {}),
    ],
)
def test_memory_is_flat_and_about_what_is_counted(size, marks, options):
    stream = stream_with(**options)
    early, late = held_bytes(stream, size, marks, lambda number, _: [NewLabels([number % 2] * size, number)])
    assert late < 1.05 * early
    counted, _ = stream.memory_bytes()
    assert counted / 2 < late < 1.25 * counted


@pytest.mark.parametrize(("size", "marks"), [(1, (8000, 14_000)), (500, (20, 50))])
@pytest.mark.parametrize("ids", [False, True])
def test_memory_is_bounded_when_labels_never_come(size, marks, ids):
    def only_the_first(number, names):
        return [] if number else [NewLabels([0] * size, 0, names)]

    stream = stream_with({"max_waiting_bytes": 1_000_000})
    early, late = held_bytes(stream, size, marks, only_the_first, ids)
    assert late < 1.1 * early
    assert late < 1.25 * stream.memory_bytes()[0] < 2_000_000


def test_a_shorter_window_gives_its_claim_back():
    stream, short = stream_with(window=3000), stream_with(window=1000)
    for number in range(300):
        event = batch(number, np.ones((10, 2)), [0] * 10, ids=list(range(10)))
        stream.handle(event)
        short.handle(event)
    stream.handle(Configure({"window": 1000}))
    assert stream.reservation.bytes == short.reservation.bytes


def test_one_labelled_row_does_not_keep_its_whole_batch():
    stream = stream_with()
    (late,) = held_bytes(stream, 1000, (60,), lambda number, _: [NewLabels([0] + [None] * 999, number)])
    assert len(stream.learner.history.window) == 60
    assert late < 800_000
