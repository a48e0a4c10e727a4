"""From plain JSON records to events and labels. A bad record costs only itself."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.events.records import LABELS, NOW, extract, message, refusals, source_of

SOURCE = source_of(features=["x", "shop.mcc", "items.0.price"], categorical=["shop.mcc"], time="at")
GOOD = {"id": "a", "x": 1.5, "shop": {"mcc": 5411}, "items": [{"price": 3}], "at": 1_700_000_000}


def test_nested_fields_are_found_and_an_absent_or_null_one_is_a_missing_cell():
    values = [
        GOOD,
        {"id": 7, "x": None, "shop": None, "other": [1]},
        {"id": "c", "x": "2.50", "shop.mcc": 5411.0},
    ]
    records = extract(SOURCE, values)

    assert records.ids.tolist() == ["a", 7, "c"]
    np.testing.assert_array_equal(records.numbers, [[1.5, 3], [math.nan] * 2, [2.5, math.nan]])
    assert records.categories.tolist() == [["5411"], [None], ["5411"]]
    assert records.times.tolist() == [1_700_000_000, NOW, NOW]


def test_a_boolean_may_be_text_and_a_blank_time_is_absent():
    records = extract(SOURCE, [GOOD | {"x": "True", "at": ""}, GOOD | {"x": "false", "at": " "}])
    assert (records.numbers[:, 0].tolist(), records.times.tolist()) == ([1, 0], [NOW, NOW])


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (b"\xff junk", 'not of the format "json"'),
        (b"\0\0\0\0\1\2avro", "the format may be avro"),
        (b"", 'not of the format "json"'),
        (None, "tombstone"),
        ([1], "not an object"),
        ({"x": 1}, "no id at 'id'"),
        (GOOD | {"id": ""}, "'id' is empty"),
        (GOOD | {"id": "i" * 257}, "'id' is longer than 256"),
        (GOOD | {"id": 1.5}, "'id' is a fraction"),
        (GOOD | {"x": "lots"}, "'x' is text, not a number"),
        (GOOD | {"x": "1e999"}, "'x' is infinite"),
        (GOOD | {"x": {"y": 1}}, "'x' is an object"),
        (GOOD | {"shop": {"mcc": [1]}}, "'shop.mcc' is a list"),
        (GOOD | {"at": "yesterday"}, "'at' is not a time"),
        (GOOD | {"at": True}, "'at' is not a time"),
        (GOOD | {"at": "true"}, "'at' is not a time"),
        (GOOD | {"at": NOW + 86400}, "the time in 'at' is 1.00 days ahead"),
        (message({"id": "b"}, 1, seconds=NOW + 7200), "the record's timestamp is 0.08 days ahead"),
        (message(GOOD, 1, key=b"k" * 5000), "the key is longer"),
    ],
)
def test_a_bad_record_is_refused_alone(bad, words):
    records = extract(SOURCE, [GOOD, bad, GOOD])

    assert records.is_event.tolist() == [True, False, True]
    assert words in refusals(records)[1]
    assert records.numbers[2].tolist() == [1.5, 3]


@pytest.mark.parametrize(
    ("time_format", "value"),
    [
        ("iso", "2023-11-14T22:13:20Z"),
        ("iso", "2023-11-14 23:13:20.000+01:00"),
        (None, "2023-11-14T22:13:20"),
        ("s", 1_700_000_000),
        ("ms", 1_700_000_000_000),
        ("ms", "1700000000000"),
        (None, 1_700_000_000_000),
        (None, 1_700_000_000.0),
    ],
)
def test_each_form_of_a_time(time_format, value):
    source = source_of(time="at", **{"time_format": time_format} if time_format else {})
    assert extract(source, [{"id": 1, "at": value}]).times.tolist() == [1_700_000_000]


def test_the_key_can_be_the_id():
    records = extract(source_of(id="@key"), [message({"x": 1}, key="é".encode()), message({"x": 1}, 1)])

    assert records.ids[0] == "é"
    assert refusals(records) == {1: "the record has no key, which is its id"}


def test_every_record_of_a_label_topic_must_be_a_label():
    values = [
        {"id": 1, "class": "a"},
        {"id": 2, "class": True},
        {"id": 3},
        {"class": 0},
        {"id": 5, "class": 0},
    ]
    records = extract(source_of(labels=LABELS), values, "labels")

    assert records.labels[records.is_label].tolist() == ["a", "true", 0]
    assert refusals(records) == {2: "the record has no label at 'class'", 3: "the record has no id at 'id'"}
    assert not records.is_event.any()


def test_on_one_topic_a_record_is_an_event_a_label_or_both():
    source = source_of(labels=LABELS | {"topic": "events"})
    records = extract(source, [{"id": 1, "x": 1}, {"id": 1, "class": "a"}, {"id": 2, "x": 2, "class": "b"}])

    assert records.is_event.tolist() == [True, False, True]
    assert records.is_label.tolist() == [False, True, True]


def test_on_one_topic_a_label_can_be_known_by_its_id_field():
    source = source_of(labels={"topic": "events", "id": "disputes", "value": "fraud"})
    records = extract(source, [{"id": 1, "x": 1}, {"disputes": 1}])

    assert (records.is_event.tolist(), records.is_label.tolist()) == ([True, False], [False, True])
    assert (records.label_ids[1], records.labels[1], refusals(records)) == (1, "fraud", {})


LEAVES = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text(max_size=5)
NAMES = st.sampled_from(["id", "x", "shop", "mcc", "items", "price", "at"])
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner))


@given(st.lists(st.dictionaries(NAMES, VALUES).map(lambda changes: GOOD | changes), min_size=1, max_size=4))
def test_a_record_gives_the_same_among_others_as_alone(values):
    together = extract(SOURCE, values)
    for at, value in enumerate(values):
        alone = extract(SOURCE, [value])
        assert refusals(together).get(at) == refusals(alone).get(0)
        if alone.is_event[0]:
            np.testing.assert_array_equal(together.numbers[at], alone.numbers[0])
            for name in ("ids", "categories", "times"):
                assert getattr(together, name)[at : at + 1].tolist() == getattr(alone, name).tolist()


@pytest.mark.parametrize("name", ['say "x"', "back\\slash", "é", "class", "a b"])
def test_a_field_may_have_any_name(name):
    values = [{"id": 1, name: 2}, b"junk", json.dumps({"id": 2, name: 3}).encode()]
    records = extract(source_of(features=[name]), values)
    assert (records.numbers[[0, 2], 0].tolist(), list(refusals(records))) == ([2, 3], [1])


@pytest.mark.parametrize("among", [[], [b"junk"]], ids=["alone", "beside junk"])
@pytest.mark.parametrize(
    ("value", "is_event"),
    [
        (b'{"id": 1, "x": 1, "other": 1e999}', True),
        (b'{"id": 1, "x": 1, "other": "\xff"}', True),
        (b'{"id": 123456789012345678901234567890, "x": 1}', True),
        (b'{"id": 1, "x": 1e999}', False),
        (b'{"id": 1, "x": NaN}', False),
        (b'{"id": 1, "x": 1%b}' % (b"0" * 400), False),
        (b'{"id": 1%b, "x": 1}' % (b"0" * 5000), False),
        (b'{"id": "\xff", "x": 1}', False),
        (b'{"id": "\\ud800", "x": 1}', False),
        (b'{"id": 1, "x": 1} {"id": 2, "x": 1}', False),
        (b'{"id": 1, "x": 1, "other": [1, }', False),
        (b'{"id": 1, "x": 1, "other": %b}' % (b"[" * 200_000), False),
    ],
    ids=lambda value: str(value)[:40],
)
def test_odd_json_costs_its_record_unless_it_is_only_the_value_of_an_unused_field(value, is_event, among):
    records = extract(source_of(), [{"id": 0, "x": 1}, value, *among])
    assert records.is_event[:2].tolist() == [True, is_event]
    assert (1 in refusals(records)) != is_event


def test_when_picks_out_the_events_and_the_labels_of_one_topic():
    labels = {"topic": "events", "id": "id", "value": "gone", "when": {"meta": {"kind": "cancel"}}}
    source = source_of(when={"meta.kind": ["signup", 7]}, labels=labels, time="at")
    kinds = ["signup", "cancel", "login", "7", None, ["signup"]]
    values = [{"id": "a", "x": 1, "at": 100 + at, "meta": {"kind": kind}} for at, kind in enumerate(kinds)]
    records = extract(source, [*values, {"x": "no number, and no id"}, values[1] | {"x": "text"}, b"junk"])

    assert np.flatnonzero(records.is_event).tolist() == [0, 3]
    assert np.flatnonzero(records.is_label).tolist() == [1, 7]
    assert list(refusals(records)) == [8]
    assert records.times.tolist() == [100, 101, 102, 103, 104, 105, -math.inf, 101, -math.inf]


def test_when_passes_over_the_other_records_of_a_labels_topic():
    source = source_of(labels=LABELS | {"when": {"final": True}})
    values = [{"id": 1, "class": "a", "final": True}, {"final": False}, {"id": 2, "final": True}]
    records = extract(source, values, "labels")
    assert (records.is_label.tolist(), list(refusals(records))) == ([True, False, False], [2])


@pytest.mark.parametrize("unit", [1, 10**3, 10**6, 10**9])
def test_an_epoch_time_shows_its_unit_and_blank_text_is_a_missing_number(unit):
    records = extract(source_of(time="at"), [{"id": 1, "x": " ", "at": 1_700_000_000 * unit}])
    assert (records.times.tolist(), np.isnan(records.numbers).all()) == ([1_700_000_000], True)
