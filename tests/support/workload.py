"""Seeded traffic that uses every kind of message, and what an undisturbed engine makes of it."""

import itertools
from collections import defaultdict

import numpy as np

from driftknn.core.errors import Rejected
from driftknn.core.events import Predicted, Unused
from driftknn.core.settings import Limits, ModelSettings
from driftknn.core.snapshots import saving
from driftknn.core.stream import Stream
from driftknn.wire import snapshot
from driftknn.wire.encoding import Encoded, encode_batch, encode_message
from driftknn.wire.messages import decode
from driftknn.wire.publishing import encode_labels, encode_result
from driftknn_producers.sources import delayed

WIDTH = 4

# A stream's settings, and the quirks of its traffic.
STREAMS = {
    "plain": ({}, ""),
    "first": ({"normalization": "first", "distance": "seuclidean", "spread": "first"}, "gaps"),
    "previous": ({"normalization": "previous", "distance": "euclidean", "window": 250}, "json"),
    "full": ({"normalization": "full", "distance": "manhattan"}, ""),
    "current": ({"normalization": "current", "scaler": "robust", "distance": "cosine"}, "gaps repeats"),
    "window": ({"normalization": "window", "scaler": "zscore", "distance": "mahalanobis"}, "ids"),
    "frozen": ({"normalization": "previous", "training": "frozen", "window": 300}, "junk"),
    "auto": ({"auto": True}, "gaps"),
    "auto/ids, text": ({"auto": True, "positive": 2, "threshold": 0.3}, "ids text"),
    "rows": ({"normalization": "previous", "window": 40, "distance": "chebyshev"}, "single ids json"),
    "explained": ({"explain": True, "k": 2, "window": 90, "distance": "minkowski"}, "ids text json"),
    "restless": ({"window": 500}, "changes junk"),
    "untidy": ({"window": 200, "normalization": "current", "positive": "yes"}, "untidy"),
    "expiring": ({"label_timeout": "330m", "auto": True}, "untidy"),
    "default label": (
        {"label_timeout": "330m", "default_label": "no", "window": 60, "positive": "Yes"},
        "untidy single",
    ),
    "rolled back": ({"window": 300, "normalization": "previous"}, "ids restores"),
}


def _chunks(rng, quirks):
    """Rows whose range and whose concept both drift."""
    for number in itertools.count():
        size = 1 if "single" in quirks else int(rng.choice([7, 60, 120, 150]))
        values = rng.random((size, WIDTH)).round(3)
        labels = (values[:, 0] + values[:, 1] + np.sin(number / 9) / 3 > 1) + (values[:, 2] > 0.9) * 1
        values[:, 0] *= 1 + number // 15 % 3 * 9
        rows = values.tolist()
        for row in rows:
            if "gaps" in quirks and rng.random() < 0.1:
                row[rng.integers(WIDTH)] = None
            if "text" in quirks:
                row[-1] = f"kind {rng.integers(2 + number // 10 % 6)}"
        yield rows, [f"{number}.{row}" for row in range(size)], [["no", "yes", 2][each] for each in labels]


def _labels_by_id(name, rng, owed, ids, labels):
    """Most of what is owed, shuffled across batches. A few labels never come."""
    owed += [pair for pair in zip(ids, labels, strict=True) if rng.random() > 0.02]
    rng.shuffle(owed)
    now = [owed.pop() for _ in range((3 * len(owed) + 3) // 4)]
    if now:
        yield encode_message("labels", name, ids=[pair[0] for pair in now], labels=[pair[1] for pair in now])


def _untidy(name, rng, chunks):
    """Labels that are early, late, repeated, wrong at first or missing, and rows that come again.

    Messages are whole hours apart and timeouts end on the half hour, so no pause in a test brings a tick.
    """
    due, upcoming = defaultdict(list), list(itertools.islice(chunks, 2))
    for hour, chunk in enumerate(chunks):
        time = 1_600_000_000 + 3600 * hour + 10**8 * (rng.random() < 0.01)
        for row_id, label in zip(*chunk[1:], strict=True):  # these rows are sent two hours from now
            for _ in range(rng.choice(3, p=[0.1, 0.7, 0.2])):
                due[hour + rng.integers(10)].append((row_id, label if rng.random() < 0.9 else "yes"))
        (rows, ids, _), upcoming = upcoming[0], [upcoming[1], chunk]
        for batch in [hour, *[hour, f"{hour} again"][: rng.choice(3, p=[0.8, 0.1, 0.1])]]:
            yield encode_batch(name, batch, rows, ids=ids, time=time)
        if labels := due.pop(hour, None):
            ids, labels = zip(*labels, strict=True)
            yield encode_message("labels", name, ids=ids, labels=labels, time=1_600_000_000 + 3600 * hour)


def traffic(name, seed):
    """The endless records of one of STREAMS."""
    index = list(STREAMS).index(name)
    (settings, quirks), rng, owed = STREAMS[name], np.random.default_rng([seed, index]), []
    full = {"scaler": "minmax", "center": [0.0] * WIDTH, "scale": [19.0] + [1.0] * (WIDTH - 1)}
    yield encode_message("configure", name, settings=settings, statistics=full if name == "full" else None)
    if "untidy" in quirks:
        yield from _untidy(name, rng, _chunks(rng, quirks))
    restores = _restores(name, rng)
    for kind, number, (rows, ids, labels) in delayed(_chunks(rng, quirks), 1 + index % 5):
        if kind == "batch":
            ids, encoding = ids if "ids" in quirks else None, "json" if "json" in quirks else "arrow"
            record = encode_batch(name, number, rows, ids=ids, encoding=encoding)
            yield from [record] * (2 if "repeats" in quirks and number % 4 == 0 else 1)
        elif "ids" in quirks:
            yield from _labels_by_id(name, rng, owed, ids, labels)
        else:
            yield encode_message("labels", name, batch=number, labels=labels)
        if "junk" in quirks and rng.random() < 0.1:
            yield Encoded(name.encode(), rng.bytes(20))
        if "changes" in quirks and rng.random() < 0.15:
            yield _change(name, rng)
        if "restores" in quirks and rng.random() < 0.7:
            yield next(restores)


def _restores(name, rng):
    """Snapshots in up to three parts, between which other messages are sent, and batches of history."""
    for number, (rows, _, labels) in enumerate(_chunks(rng, "")):
        model = Stream(ModelSettings(auto=number % 2 == 1, k=5), Limits())
        history = encode_batch(name, f"history {number}", rows, labels=labels, learn_only=True)
        model.handle(
            decode(
                history.key, history.value, history.content_type and history.content_type.encode(), Limits()
            )[1]
        )
        data = snapshot.pack(saving.take(model.learner, with_waiting=False))
        for fields in snapshot.parts(data, max(len(data) // 3 + 1, 1024)):
            yield encode_message("restore", name, **fields | {"upload": f"upload {number}"})
        yield history


def _change(name, rng):
    if rng.random() < 0.1:
        return encode_message("reset", name)
    settings = {
        "normalization": str(rng.choice(["none", "first", "previous", "current", "window"])),
        "scaler": str(rng.choice(["minmax", "zscore", "robust"])),
        "window": int(rng.choice([30, 200, 500])),
        "training": "frozen" if rng.random() < 0.2 else None,
        "auto": bool(rng.random() < 0.3),
        "positive": [None, "yes", "yes", 2][rng.integers(4)],
    }
    return encode_message("configure", name, settings=settings)


def mixed_traffic(seed):
    """Every stream's records, in turns."""
    return itertools.chain.from_iterable(zip(*(traffic(name, seed) for name in STREAMS), strict=True))


def undisturbed(records):
    """The values that `records` should give, by (output, key): no Kafka, no saved state, no restore."""
    limits, outputs = Limits(), defaultdict(list)
    streams = defaultdict(lambda: Stream(ModelSettings(), limits))
    for key, value, content_type in records:
        try:
            name, event = decode(key, value, content_type and content_type.encode(), limits)
            results = streams[name].handle(event)
        except Rejected:
            outputs["dead-letter", key].append(value)
            continue
        for result in results:
            if isinstance(result, Unused):
                outputs["dead-letter", key] += encode_labels(name, result.labels, limits.max_message_bytes)
            else:
                kind = "predictions" if isinstance(result, Predicted) else "scores"
                outputs[kind, key] += encode_result(name, result, limits.max_message_bytes)
    return dict(outputs)
