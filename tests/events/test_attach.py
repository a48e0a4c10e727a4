"""What `driftknn attach` makes of topics of several shapes."""

import datetime
import random
import tomllib
import uuid
from pathlib import Path

import pytest

from driftknn import InputError
from driftknn.service.sources.config import parse_sources
from driftknn_cli.attaching.proposal import Choices, propose
from driftknn_cli.attaching.samples import Sample


def attach(events, labels=None, *, keys=None, same_topic=False, **choices):
    """The file's text, its source as a worker reads it, and its stream's table."""
    first = Sample("events", {"format": "json"}, events, keys or [None] * len(events))
    second = (
        first
        if same_topic
        else labels and Sample("disputes", {"format": "json"}, labels, [None] * len(labels))
    )
    text = "\n".join(
        propose(first, second, Choices(**{"name": "s", "id": None, "label": None, "value": None} | choices))
    )
    document = tomllib.loads(text)
    return text, parse_sources(document["sources"], Path())["s"], document.get("streams", {}).get("s")


def payments(count=400):
    rng, words = random.Random(0), ["gift", "for", "my", "aunt", "late", "fee", "rent", "of", "june"]
    return [
        {
            "trace": str(uuid.UUID(int=rng.getrandbits(128))),
            "event_id": f"pay-{number}",
            "created": datetime.datetime.fromtimestamp(1.7e9 + number * 60, datetime.UTC).isoformat(),
            "seq": number,
            "customerId": rng.randrange(150),
            "amount": round(rng.random() * 100, 2),
            "amount_cents": rng.choice([499, 999, 1999]),
            "items": rng.randrange(1, 5),
            "merchant": {
                "mcc": rng.choice([5411, 5812]),
                "segment": rng.choice([3012, 4789, 7995]),
                "note": None,
            },
            "channel": rng.choice(["web", "shop"]),
            "abroad": rng.random() < 0.1,
            "memo": " ".join(rng.choices(words, k=5)),
            "settles": 1_700_000_000_000 + rng.randrange(10**9),
            "tags": ["a"],
            "version": 1,
        }
        for number in range(count)
    ]


def test_ids_times_and_free_text_are_left_out_and_codes_are_categories():
    text, source, _ = attach(payments())

    assert (source.id, source.time, source.time_format) == ("event_id", "created", "iso")
    assert source.categorical == ("merchant.mcc", "merchant.segment", "channel")
    assert set(source.features) == {"amount", "amount_cents", "items", "abroad", *source.categorical}
    reasons = {
        "trace": "an id",
        "seq": "a counter",
        "customerId": "an id",
        "memo": "free text",
        "tags": "a list",
    }
    reasons |= {"settles": "a time", "merchant.note": "always null", "version": "the same in every record"}
    for path, reason in reasons.items():
        assert f"# left out {path}: {reason}" in text


def test_labels_for_one_class_get_a_value_and_a_default_label():
    disputes = [{"id": f"d{n}", "payment": f"pay-{n * 9}", "reason": "ab"[n % 2]} for n in range(30)]
    _, source, stream = attach(payments(), disputes)

    assert (source.labels.id, source.labels.value) == ("payment", "disputes")
    assert stream.keys() == {"label_timeout", "default_label"}


def test_the_id_is_the_field_that_the_labels_quote():
    events = payments()
    _, source, stream = attach(events, [{"of": e["trace"], "r": {"outcome": e["channel"]}} for e in events])

    assert (source.id, source.labels.id, source.labels.label, stream) == ("trace", "of", "r.outcome", None)


def test_a_status_is_the_class_only_if_many_events_have_one():
    checks = [{"of": f"pay-{n}", "by": "abc"[n % 3], "status": ["pass", "fail"][n % 2]} for n in range(200)]

    assert attach(payments(), checks)[1].labels.label == "status"
    assert attach(payments(), checks[:20])[1].labels.value == "disputes"


def test_labels_of_older_events_than_the_samples_are_matched_by_their_look():
    disputes = [{"dispute_id": f"d-{n}", "payment_id": f"pay-{9000 + n}", "fraud": n % 2} for n in range(30)]
    _, source, _ = attach(payments(), disputes)

    assert (source.labels.id, source.labels.label) == ("payment_id", "fraud")


def test_a_label_on_the_events_own_topic_is_no_feature():
    events = [{"x": n * 7 % 10} | ({"label": n % 2} if n % 3 else {}) for n in range(60)]
    _, source, _ = attach(events, keys=[f"k{n}".encode() for n in range(60)], same_topic=True)

    assert (source.id, source.features, source.labels.id, source.labels.label) == (
        "@key",
        ("x",),
        "@key",
        "label",
    )


def test_a_fields_name_cannot_break_out_of_the_file():
    name = 'a"\n[kafka]\x1b😀\\'
    text, source, _ = attach([{"id": n, name: n * 7 % 10, name + "2": None} for n in range(40)])

    assert source.features == (name,)
    assert "\x1b" not in text
    assert tomllib.loads(text).keys() == {"sources"}


def test_what_cannot_be_worked_out_is_asked_for():
    with pytest.raises(InputError, match="name one with --id"):
        attach([{"x": n % 3} for n in range(40)])
    with pytest.raises(InputError, match="--id: events has no field 'nope'; it has 'trace'"):
        attach(payments(), id="nope")
