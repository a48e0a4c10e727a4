"""A prediction depends on nothing that came after it, and not on whether the stream was restored."""

import numpy as np
import pytest

from driftknn.core.events import Configure, NewLabels, Predicted
from driftknn.wire.state.changelog import Changelog
from driftknn.wire.state.partition import PartitionState
from driftknn_producers.offline import Labelled, events_of
from tests.core.driving import LIVE_POLICIES, batch, drifting, published, saved, stream_with

MODELS = [{"normalization": policy, "distance": "mahalanobis"} for policy in LIVE_POLICIES] + [
    {"normalization": "previous", "scaler": "robust", "training": "frozen"},
    {"auto": True},
]
models = pytest.mark.parametrize("model", MODELS, ids=lambda model: "-".join(map(str, model.values())))


def predictions(batches, labels, delay, model):
    stream = stream_with(window=150, **model)
    labelled = [Labelled(batch(0, rows).rows, known) for rows, known in zip(batches, labels, strict=True)]
    results = [result for event in events_of(labelled, delay) for result in stream.handle(event)]
    return published(result for result in results if isinstance(result, Predicted))


@models
@pytest.mark.parametrize("delay", [1, 3])
@pytest.mark.parametrize("size", [1, 120])
def test_later_rows_and_labels_never_change_an_earlier_prediction(model, delay, size):
    count, last = (9, 5) if size > 1 else (40, 25)
    batches, labels = drifting([size] * count)
    other_batches, other_labels = drifting([size] * count, seed=1)
    unseen = last - delay + 1  # the first batch whose labels come after batch `last`
    before = predictions(batches, labels, delay, model)
    after = predictions(
        batches[: last + 1] + [rows * 1000 for rows in other_batches[last + 1 :]],
        labels[:unseen] + [[label + 2 for label in known] for known in other_labels[unseen:]],
        delay,
        model,
    )
    assert before[:last] == after[:last]  # batch 0 has no prediction
    assert before[last] != after[last]


def restored(stream):
    records, _ = saved(stream)
    changelog = Changelog("s", stream_with(window=60))
    changelog.load(PartitionState(0, records).streams["s"])
    return changelog.stream


@pytest.mark.parametrize("seed", range(6))
def test_caches_never_change_a_result(seed):
    """One stream runs on, and the other is rebuilt from its saved fields before every event."""
    random = np.random.default_rng(seed)
    batches, labels = drifting(random.choice([1, 1, 1, 7, 130, 500], 24), seed=seed)
    live, rebuilt, waiting = stream_with(window=60), None, []

    def send(event):
        nonlocal rebuilt
        rebuilt = restored(rebuilt) if rebuilt else stream_with(window=60)
        assert published(rebuilt.handle(event)) == published(live.handle(event))

    for number, rows in enumerate(batches):
        rows[random.random(rows.shape) < 0.1] = np.nan
        ids = [f"{number}.{row}" for row in range(len(rows))]
        send(batch(number, rows, ids=ids))
        waiting += zip(ids, labels[number], strict=True)
        random.shuffle(waiting)
        cut = random.integers(len(waiting)) * random.integers(2)
        if number % 3:
            chosen, waiting = dict(waiting[cut:]), waiting[:cut]
            send(NewLabels(list(chosen.values()), ids=list(chosen)))
        elif number % 2:
            changes = {
                "normalization": LIVE_POLICIES,
                "scaler": ["minmax", "zscore", "robust"],
                "distance": ["canberra", "seuclidean"],
                "spread": ["window", "first"],
                "window": [20, 200],
            }
            send(Configure({name: random.choice(values).item() for name, values in changes.items()}))
    assert live.learner.scoreboard.rows > 100
