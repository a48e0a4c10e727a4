"""Seeded traffic that shuffles, repeats, corrects and withholds labels."""

import itertools
import random
import uuid
from collections import Counter

import orjson
import pytest

from tests.labels.twin import LabelTwin
from tests.support.bad_messages import message
from tests.support.offline_worker import OfflineWorker
from tests.support.workload import traffic

SEED = [(0.25, "a"), (0.75, "b")]
RULES = {
    "no timeout": {},
    "timeout": {"label_timeout": "1000s"},
    "default": {"label_timeout": "1000s", "default_label": "a"},
}
rules = pytest.mark.parametrize("rule", RULES)


def untidy(seed):
    """Messages as (time, ids, values or None, labels or None). They have under 1,000 rows in all."""
    rng, time, messages = random.Random(seed), 0, []
    kinds = (int, str, lambda n: str(uuid.UUID(int=n * 977)), lambda n: f'"\\,]é{n}')
    names = [rng.choice(kinds)(1000 + number) for number in range(250)]
    values = {name: rng.random() for name in names}
    for step in range(200):
        time += rng.choice([0, 1, 10, 100, 300])
        near = names[max(step - 12, 0) : step + 4]
        ids = rng.sample(near, rng.randint(1, 4))
        labels = [rng.choice(["a", "a", "b", 3, None]) for _ in ids]
        if rng.random() < 0.5:
            messages.append((time - rng.choice([0, 0, 500]), ids, None, labels))
        else:
            cells = [values[name] if rng.random() < 0.95 else rng.random() for name in ids]
            messages.append((time, ids, cells, labels if rng.random() < 0.15 else None))
    return messages


def play(messages, rule, rng=None):
    """Yields the worker and its new outputs after each message. With `rng`, it is often restored."""
    worker, (values, labels) = OfflineWorker(), zip(*SEED, strict=True)
    worker.commit(
        message("configure", settings={"k": 1, "distance": "manhattan", "window": 20, **RULES[rule]})
    )
    worker.commit(
        message("batch", batch="seed", features=[[value] for value in values], labels=labels, time=0)
    )
    for number, (time, ids, cells, labels) in enumerate(messages):
        worker.published.clear()
        rows = {"batch": number, "features": [[cell] for cell in cells]} if cells else {}
        worker.commit(message("batch" if cells else "labels", ids=ids, labels=labels, time=time, **rows))
        yield worker, [(kind, orjson.loads(value)) for kind, value in worker.published]
        if rng and rng.random() < 0.2:
            worker.restore()


@rules
@pytest.mark.parametrize("seed", range(8))
def test_the_stream_does_what_the_naive_twin_does(rule, seed):
    twin = LabelTwin(SEED, 20, 1000 if RULES[rule] else None, RULES[rule].get("default_label"))
    messages, letters, summed = untidy(seed), [], Counter()
    for (time, ids, cells, labels), (worker, outputs) in zip(
        messages, play(messages, rule, random.Random(seed)), strict=True
    ):
        twin.pass_time(time)
        expected = [twin.batch(ids, cells, labels)] if cells else twin.labels(ids, labels) or []
        assert [record["predictions"] for kind, record in outputs if kind == "predictions"] == expected
        for kind, record in outputs:
            if kind == "dead-letter":
                letters += zip(record["ids"], record["labels"], strict=True)
            elif kind == "scores":  # a reader can keep the totals from the records alone
                before = record.get("previous_labels", [])
                summed["rows"] += record["rows"] - len(before)
                summed["correct"] += record["correct"] - sum(
                    map(lambda a, b: a == b, before, record["predictions"])
                )
                assert record["total"] == summed
        assert (summed["rows"], summed["correct"]) == twin.totals
        assert letters == twin.dead_letters
        assert {what: worker.counts[f"labels_{what}"] for what in twin.counts} == twin.counts
    learner = worker.store.streams[0, "s"].stream.learner
    assert learner.waiting.rows == sum(row.state == "waiting" for row in twin.rows)
    assert worker.counts["rows_expired"] == sum(row.state == "expired" for row in twin.rows)
    assert all(twin.counts[what] for what in ("used", "early", "repeated", "corrected", "unknown"))


@rules
@pytest.mark.parametrize("seed", range(4))
def test_no_label_changes_the_prediction_of_its_own_row(rule, seed):
    """Some rows' labels get a class of their own. No such row may ever be given its own class."""
    messages = [
        (time, ids, cells, labels and [f"only {name!r}" for name in ids])
        for time, ids, cells, labels in untidy(seed)
    ]
    values, answers = {}, 0
    for (_, ids, cells, _), (_, outputs) in zip(messages, play(messages, rule), strict=True):
        for name, cell in zip(ids, cells or (), strict=False):
            values.setdefault(name, set()).add(cell)
        for record in (record for kind, record in outputs if kind == "predictions"):
            for name, predicted in zip(record["ids"], record["predictions"], strict=True):
                answers += 1
                assert predicted != f"only {name!r}" or len(values[name]) > 1  # or it is another row's
    assert answers > 200


@pytest.mark.parametrize("name", ["untidy", "expiring", "default label"])
@pytest.mark.parametrize("limit", [40_000, 1 << 30])
def test_every_row_is_accounted_for_and_restores_change_nothing_when_rows_are_forgotten(name, limit):
    records = list(itertools.islice(traffic(name, 1), 3500 if name == "default label" else 150))
    steady, restored = (
        OfflineWorker(max_waiting_bytes=limit // (20 if name == "default label" else 1)) for _ in "ab"
    )
    steady.commit(*records)
    rng, left = random.Random(0), iter(records)
    while some := list(itertools.islice(left, rng.choice([1, 2, len(records) // 25]))):
        restored.commit(*some)
        restored.restore()
    assert restored.outputs == steady.outputs
    assert +restored.counts == +steady.counts
    assert restored.store.memory.used == steady.store.memory.used
    learner, counts = steady.store.streams[0, name].stream.learner, steady.counts
    assert learner.table.has_forgotten
    ended = learner.scoreboard.label_counts.sum() + counts["rows_expired"] + counts["rows_repeated"]
    assert learner.table.next_seq == ended + learner.waiting.rows
