"""What a source makes of its topics' latest records when its settings are wrong."""

import pytest

from driftknn.service.sources.decoders import Decoder
from driftknn.service.sources.mistakes import Unmatched, sign_of_a_mistake, unmatched
from tests.events.records import LABELS, NOW, extract, message, source_of


def sign(values, topic="events", **table):
    return sign_of_a_mistake(extract(source := source_of(**table), values, topic), source, NOW)


def test_a_mistake_in_the_file_is_told_from_some_junk():
    good, junk = {"id": 1, "x": 1, "user": 1}, b"\0\0\0\0\1\2avro"
    assert sign([good] * 5 + [junk] * 60) is sign([junk] * 19) is None
    assert "only 1 of the latest 200 records" in sign([good] + [junk] * 199)
    labels = {"topic": "events", "id": "user", "value": "gone"}
    assert "its own label" in sign([good] * 30 + [{"user": 1}], labels=labels)


@pytest.mark.parametrize(
    ("cell", "table"), [("acme", {}), ({"a": 1}, {}), ({"a": 1}, {"categorical": ["x"]})]
)
def test_a_feature_that_no_event_can_be_read_with_is_named(cell, table):
    values = [{"id": n, "x": cell if n % 4 else None} for n in range(40)]
    assert sign(values, **table).startswith("no event that has 'x' can be used: 'x' is ")
    assert sign([*values, {"id": 40, "x": 1}], **table) is None


def test_an_id_with_few_values_is_named():
    values = [{"id": n % 3, "x": 1, "class": 1} for n in range(100)]
    assert sign(values) == "id does not tell the latest 100 events apart: it is only 0, 1, 2"
    assert sign(values, "labels", labels=LABELS).startswith("labels.id does not tell the latest 100 labels")
    assert sign([{"id": n // 3, "x": 1} for n in range(100)]) is None


@pytest.mark.parametrize(("given", "true", "scale"), [("ms", "s", 1), ("us", "s", 1), ("ns", "ms", 1000)])
def test_a_unit_of_time_that_is_too_small_is_named(given, true, scale):
    values, time = (
        [{"id": 1, "x": 1, "class": 1, "at": NOW * scale}] * 30,
        {"time": "at", "time_format": given},
    )

    assert sign(values, **time).endswith(f'like time_format = "{true}"')
    assert sign(values, "labels", labels=LABELS | time).endswith(f'like labels.time_format = "{true}"')
    assert sign(values, time="at", time_format=true) is None


def test_times_that_count_from_the_start_of_a_simulation_are_no_mistake():
    assert sign([{"id": n, "x": 1, "at": 5000 * n} for n in range(30)], time="at", time_format="ms") is None


@pytest.mark.parametrize(
    ("when", "reason", "is_misspelt"),
    [
        (
            {"meta.kind": ["Card-Paid"]},
            "'Card-Paid' at 'meta.kind', where they have 'card_paid', 'wire'",
            True,
        ),
        ({"meta.knid": ["wire"]}, "the field 'meta.knid'; is it 'meta.kind'?", True),
        ({"meta.kind": ["refund"]}, "'refund' at 'meta.kind', where they have 'card_paid', 'wire'", False),
        ({"cancelled": [True]}, "a value at 'cancelled'", False),
        ({"note": ["late"]}, "a value at 'note'", False),
        ({"code": [-1]}, "-1 at 'code', where they have '0', '1'", False),
        ({"meta.kind": ["wire"], "code": [0]}, "all of its values at once", False),
    ],
)
def test_a_when_that_picks_out_nothing_says_what_the_records_have(when, reason, is_misspelt):
    kinds = ["card_paid", "wire"]
    messages = [message({"meta": {"kind": kinds[n % 2]}, "code": n % 2, "note": None}) for n in range(30)]

    expected = Unmatched(f"none of the latest 30 records has {reason}", is_misspelt)
    assert unmatched(when, messages, Decoder()) == expected
    assert unmatched(when, messages[:19], Decoder()) is None
    assert unmatched({"meta.kind": ["wire"]}, messages, Decoder()) is None
