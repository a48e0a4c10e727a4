"""What `driftknn attach` makes of topics of several shapes."""

import datetime
import random
import tomllib
import uuid
from pathlib import Path

import pytest
from confluent_kafka import Message

from driftknn import InputError
from driftknn.service.sources.config import parse_sources
from driftknn.service.sources.decoders import Decoders
from driftknn_cli.attaching.proposal import Choices, propose
from driftknn_cli.attaching.samples import Sample, Sampler


def attach(events, labels=None, *, keys=None, same_topic=False, **choices):
    """The file's text, its source as a worker reads it, and its stream's table."""
    first = Sample("events", {"format": "json"}, events, keys or [None] * len(events))
    second = (
        first
        if same_topic
        else labels and Sample("disputes", {"format": "json"}, labels, [None] * len(labels))
    )
    chosen = Choices(**{"name": "s", "id": None, "label": None, "value": None} | choices)
    text = "\n".join(propose(first, second, chosen).lines)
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
    assert stream == {"label_timeout": "7d", "default_label": "other", "positive": "disputes"}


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


def subscriptions(*kinds, repeat=()):
    """Signups. One in five is followed by a record of one of the kinds, which repeats the named fields."""
    rng, records = random.Random(1), []
    for n in range(500):
        signup = {"kind": "signup", "sub": f"s{n}", "plan": rng.choice("ab"), "usage": rng.random()}
        records.append(signup | {"seats": rng.randrange(1, 30)})
        if kinds and n % 5 == 0:
            later = {"kind": kinds[n // 5 % len(kinds)], "sub": f"s{n}"}
            records.append(later | {name: records[-1][name] for name in repeat})
    return records


def without(name, records):
    return [{key: value for key, value in record.items() if key != name} for record in records]


def conditions(text):
    """The events' `when` and the labels', as they are written."""
    source = tomllib.loads(text)["sources"]["s"]
    return source.get("when"), source["labels"].get("when")


@pytest.mark.parametrize("repeat", [(), ("plan",), ("plan", "usage", "seats")])
@pytest.mark.parametrize("kind", ["cancel", 7, 'a"\n}\x1b'])
def test_labels_by_presence_on_the_events_topic_are_selected_by_their_kind(kind, repeat):
    records = subscriptions(kind, repeat=repeat)
    keys = [record["sub"].encode() for record in records]
    text, source, _ = attach(records, keys=keys, same_topic=True, value="gone")

    assert conditions(text) == (None, {"kind": kind})
    assert (source.id, source.labels.id, source.features) == ("sub", "sub", ("plan", "usage", "seats"))
    assert "100 of 100 sampled labels match a sampled event" in text
    assert "\x1b" not in text


@pytest.mark.parametrize("records", [subscriptions(), without("kind", subscriptions("cancel"))])
def test_labels_by_presence_that_nothing_marks_are_refused(records):
    with pytest.raises(InputError, match="every event would be its own label"):
        attach(records, same_topic=True, value="gone")


def test_labels_by_presence_may_be_marked_by_an_id_field_of_their_own():
    records = without("kind", subscriptions()) + [
        {"ends": f"s{n}", "plan": "a", "why": "xy"[n % 2]} for n in range(50)
    ]
    text, source, _ = attach(records, same_topic=True, value="gone")

    assert conditions(text) == (None, None)
    assert (source.id, source.labels.id, source.features) == ("sub", "ends", ("usage", "seats"))


def test_labels_by_presence_may_be_marked_by_a_flag_that_events_lack():
    records = without("kind", subscriptions()) + [{"sub": f"s{n}", "cancelled": True} for n in range(50)]

    assert conditions(attach(records, same_topic=True, value="gone")[0]) == (None, {"cancelled": True})


def test_of_several_later_kinds_the_user_picks_the_labels():
    records = subscriptions("cancel", "renew", repeat=("plan",))

    with pytest.raises(InputError, match="'kind' is any of 'cancel', 'renew'"):
        attach(records, same_topic=True, value="gone")
    text, _, _ = attach(records, same_topic=True, value="cancelled")
    assert conditions(text) == ({"kind": "signup"}, {"kind": "cancel"})
    text, _, _ = attach(records, same_topic=True, label="kind")
    assert conditions(text) == (None, {"kind": ["cancel", "renew"]})


def outcomes(repeat=("plan",)):
    records = subscriptions("outcome", repeat=repeat)
    return [r | {"churned": n % 4 == 1} if r["kind"] == "outcome" else r for n, r in enumerate(records)]


@pytest.mark.parametrize("label", [None, "churned"])
def test_outcomes_on_the_events_topic_are_not_events(label):
    text, source, _ = attach(outcomes(), same_topic=True, label=label)
    assert conditions(text) == (None, {"kind": "outcome"})
    assert (source.labels.label, source.features) == ("churned", ("plan", "usage", "seats"))

    text, source, _ = attach(without("kind", outcomes()), same_topic=True, label=label)
    assert conditions(text) == (None, None)
    assert (source.labels.label, source.features) == ("churned", ("usage", "seats"))
    assert "# left out plan: labels have it too" in text


def test_events_that_bring_their_label_stay_events():
    records = [
        r | ({"kind": "checked", "label": n % 2} if n % 3 else {}) for n, r in enumerate(subscriptions())
    ]
    text, source, _ = attach(records, same_topic=True)

    assert conditions(text) == (None, None)
    assert {"plan", "usage", "seats"} <= set(source.features)


def test_when_the_class_is_unclear_its_candidates_are_listed():
    records = [r | {"upgraded": not r["churned"]} if "churned" in r else r for r in outcomes()]

    with pytest.raises(InputError, match="The class could be in 'churned', 'upgraded'"):
        attach(records, same_topic=True)


@pytest.mark.parametrize(
    "odd", [[1], {"a": 1}, 1.5, 0, "007", "", True, None, "a b " * 900, b"x"], ids=lambda odd: repr(odd)[:8]
)
def test_one_odd_record_changes_nothing(odd):
    events = [event | {"t": 1_700_000_000 + n * 7919 % 400} for n, event in enumerate(payments())]
    labels = [{"of": f"pay-{n}", "fraud": n % 3 == 0, "by": "abc"[n % 3]} for n in range(300)]
    expected = attach(events, labels)[1]
    events[7] = dict.fromkeys(events[7], odd) | {
        "merchant": dict.fromkeys(("mcc", "segment"), odd),
        "version": 1,
    }
    events[7]["debug"], labels[7] = "boom", dict.fromkeys([*labels[7], "result"], odd)
    text, source, _ = attach(events, labels)

    assert source == expected
    assert "# left out debug: very rare: in 1 of 400 sampled events" in text


def test_one_record_with_no_key_does_not_rule_out_the_key():
    keys = [None, *(f"k{n}".encode() for n in range(199))]

    assert attach([{"x": n * 7 % 10} for n in range(200)], keys=keys)[1].id == "@key"


def test_a_guessed_class_is_flagged_with_the_other_reading():
    reports = [{"of": f"pay-{n * 7}", "tech": "abc"[n % 3]} for n in range(60)]
    text, _, _ = attach(payments(), reports)

    assert "58 of 60 sampled labels match a sampled event" in text
    assert "'tech' is a guess" in text
    assert "Only 58 of 400 sampled events have a label" in text
    assert "guess" not in attach(payments(), reports, label="tech")[0]


@pytest.mark.parametrize(("prefix", "warnings"), [("pay", 0), ("order", 1)])
def test_labels_that_match_no_event_are_warned_of(prefix, warnings):
    events = Sample("events", {}, payments(), [None] * 400)
    labels = Sample("labels", {}, [{"of": f"{prefix}-{n}"} for n in range(30)], [None] * 30)

    assert len(propose(events, labels, Choices("s", None, None, None)).warnings) == warnings


@pytest.mark.parametrize(("unit", "scale"), [("s", 1), ("ms", 10**3), ("us", 10**6), ("ns", 10**9)])
def test_an_epoch_is_a_time_in_any_unit(unit, scale):
    _, source, _ = attach([{"id": n, "seen": (1_700_000_000 + n) * scale, "x": n % 7} for n in range(50)])

    assert (source.time, source.time_format, source.features) == ("seen", unit, ("x",))


def test_with_no_time_chosen_the_candidates_are_named():
    events = [{"id": n, "opened": 1.7e9 + n, "closed": 1.7e9 + 2 * n, "x": n % 7} for n in range(50)]
    text, source, _ = attach(events)

    assert source.time is None
    assert "its record's Kafka timestamp" in text
    assert "set time to one of 'opened', 'closed'" in text


def test_the_number_of_an_account_is_an_id_or_a_code():
    rng = random.Random(2)
    names = ["acct", "customerNo", "account_age", "num_accounts", "spend_per_customer"]
    events = [
        {"id": n, "account": {"number": rng.randrange(400)}, "store_num": rng.randrange(5)}
        | {name: rng.randrange(10_000, 10_400) for name in names}
        for n in range(500)
    ]
    _, source, _ = attach(events)

    assert source.features == ("store_num", "account_age", "num_accounts", "spend_per_customer")
    assert source.categorical == ("store_num",)


def test_records_with_a_schema_ask_for_the_registrys_option(monkeypatch):
    monkeypatch.setattr("driftknn_cli.attaching.samples.sample", lambda *_: [Message(value=b"\0\0\0\0\1abc")])

    with pytest.raises(InputError, match="give --registry-url"):
        Sampler(None, Decoders({}), 10, 1.0, None, has_registry=False).read("events", None)


def test_a_default_label_comes_with_a_word_on_null_predictions():
    text, _, _ = attach(payments(), [{"of": f"pay-{n}"} for n in range(30)])

    assert "Predictions are null until the first label_timeout has ended, in the events' time" in text


def test_in_a_change_log_the_inserts_are_the_events_and_the_updates_their_labels():
    def order(number, status):
        rng = random.Random(number)
        return {"order_id": number, "total": rng.random(), "land": rng.choice("ABC"), "status": status}

    changes = []
    for number in range(300):
        changes += [{"op": "c", "before": None, "after": order(number, "new")}]
        if (earlier := number - 10) >= 0:
            after = order(earlier, "kept" if earlier % 4 else "returned")
            changes += [{"op": "u", "before": order(earlier, "new"), "after": after}]
    _, source, stream = attach(changes, same_topic=True, label="after.status")

    assert (source.id, source.features) == ("after.order_id", ("after.total", "after.land"))
    assert sorted(source.labels.when["after.status"]) == ["kept", "returned"]
    assert stream is None


def test_records_that_were_delivered_twice_are_sampled_once(monkeypatch):
    records = [Message(value=b'{"order_no": %d}' % number) for number in (1, 2, 1, 3, 3)]
    monkeypatch.setattr("driftknn_cli.attaching.samples.sample", lambda *_: records)

    found = Sampler(None, Decoders({}), 10, 1.0, None, has_registry=False).read("events", None)
    assert found.column("order_no") == [1, 2, 3]


def test_a_time_may_come_in_several_formats():
    events = payments()
    for number, event in enumerate(events[::2]):
        event["created"] = 1_700_000_000 + 120 * number
    _, source, _ = attach(events)

    assert (source.time, source.time_format) == ("created", None)


def test_a_version_is_a_category_even_if_it_spells_a_number():
    events = [each | {"fw": ["1.2", "1.10", "2.0"][n % 3]} for n, each in enumerate(payments())]
    assert "fw" in attach(events)[1].categorical


def test_the_user_chooses_among_several_class_fields_if_most_events_have_a_label():
    labels = [{"payment": f"pay-{n}", "finding": "abc"[n % 3], "by": "xy"[n % 2]} for n in range(300)]

    with pytest.raises(InputError, match="could be in 'finding', 'by'"):
        attach(payments(), labels)
    assert attach(payments(), labels, label="finding")[1].labels.label == "finding"


def test_a_kind_of_record_that_would_be_passed_over_is_named():
    records = [each | {"what": "SHIPPED"} for each in payments()]
    records += [{"what": "SCANNED", "event_id": f"pay-{n}", "hub": "ABC"[n % 3]} for n in range(200)]
    records += [{"what": "DAMAGED", "event_id": f"pay-{n}", "claim": n / 7} for n in range(0, 400, 20)]

    assert "records with 'DAMAGED' at 'what' would be passed over" in attach(records, same_topic=True)[0]
