"""Steady events and labels on a user's own topics, and the verdict on what a source made of them."""

import itertools
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import orjson

from tests.support import events, topics

NAME, EVENTS, LABELS, OUTPUT = "orders", "orders", "outcomes", "orders.predictions"
SOURCE = {"topic": EVENTS, "id": "id", "features": ["x", "shop.kind"], "categorical": ["shop.kind"]}
SOURCE |= {"output": OUTPUT, "labels": {"topic": LABELS, "id": "of", "label": "class"}}
_EVENTS_A_ROUND, _ROUNDS_A_SECOND, _LABEL_DELAY_ROUNDS = 20, 4, 3
_KNOWN = range(-20, 0)
"""These rows are learned before any fault, so every later event has a prediction to be scored."""


def _event(number):
    value = {"id": number, "x": random.Random(number).random(), "shop": {"kind": f"kind {number % 3}"}}
    return {"key": b"customer %d" % (number % 17), "value": value}


def _label(number):
    return {"value": {"of": number, "class": _class_of(number)}}


def _class_of(number):
    return "high" if random.Random(number).random() > 0.5 else "low"


class SourceTraffic:
    def __init__(self, bootstrap, prefix):
        self._place, self._bootstrap = (bootstrap, prefix), bootstrap
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._sent = self._labelled = 0
        self._junk = []
        for topic, record in ((EVENTS, _event), (LABELS, _label)):
            events.produce(bootstrap, topic, map(record, _KNOWN))
            self.wait_until_read()
        pool = ThreadPoolExecutor(1)
        self.feeding = pool.submit(self._feed)
        pool.shutdown(wait=False)

    def finish(self):
        self._stop.set()
        self.feeding.result()
        events.produce(self._bootstrap, LABELS, map(_label, range(self._labelled, self._sent)))

    @contextmanager
    def paused(self):
        with self._lock:
            yield

    def wait_until_read(self, meanwhile=lambda: None):
        events.wait_until_read(*self._place, NAME, EVENTS, LABELS, timeout=300, meanwhile=meanwhile)

    def take_faults(self, published):
        """Counts what is lost, twice or different, and removes the source's records from `published`."""
        keyed = [(orjson.loads(m.value())["id"], m.key()) for m in topics.read(self._bootstrap, OUTPUT)]
        scores = map(orjson.loads, published.pop(("scores", NAME.encode()), []))
        scored = [pair for each in scores for pair in zip(each["ids"], each["labels"], strict=True)]
        published.pop(("predictions", NAME.encode()), None)
        numbers, faults = range(self._sent), Counter()
        for due, came in [
            ([(number, _event(number)["key"]) for number in (*_KNOWN, *numbers)], keyed),
            ([(number, _class_of(number)) for number in numbers], [p for p in scored if p[0] not in _KNOWN]),
            (self._junk, published.pop(("dead-letter", b"junk"), [])),
        ]:
            wanted, found = Counter(due), Counter(came)
            faults["lost"] += (wanted - found).total()
            for value, count in (found - wanted).items():
                faults["twice" if value in wanted else "different"] += count
        faults["events"] = self._sent
        return faults

    def _feed(self):
        """Each round has a new producer, which a restarted broker cannot have left cut off."""
        for round_number in itertools.count():
            if self._stop.wait(1 / _ROUNDS_A_SECOND):
                return
            with self._lock:
                numbers = range(self._sent, self._sent + _EVENTS_A_ROUND)
                self._junk.append(b"junk %d" % round_number)
                junk = {"key": b"junk", "value": self._junk[-1]}
                events.produce(self._bootstrap, EVENTS, [*map(_event, numbers), junk])
                self._sent = numbers.stop
                due = range(self._labelled, max(self._sent - _LABEL_DELAY_ROUNDS * _EVENTS_A_ROUND, 0))
                events.produce(self._bootstrap, LABELS, map(_label, due))
                self._labelled = due.stop
