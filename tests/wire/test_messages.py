import itertools
import json
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest

from driftknn import InputError
from driftknn.core.settings import Limits
from driftknn.wire.encoding import encode_batch
from driftknn.wire.messages import decode
from driftknn.wire.schema import OUTPUT, schemas
from tests.support.workload import STREAMS, mixed_traffic, undisturbed

SCHEMAS = Path(__file__).parents[2] / "docs" / "schema"
FRAME = pd.DataFrame(
    {
        "float": [0.1 + 0.2, -1e-300, np.nan],
        "whole": [1, 2**53 - 1, -3],
        "flag": [True, False, True],
        "text": ["é\n", None, "1"],
        "category": pd.Categorical(["b", "a", "b"]),
        "nothing": [None] * 3,
    }
)


def decoded(record):
    return decode(record.key, record.value, record.content_type and record.content_type.encode(), Limits())[1]


@pytest.mark.parametrize(
    "features", [FRAME, FRAME[["float"]].to_numpy(), [[1, "a"], [None, None], [2.5, "b"]]], ids=type
)
def test_json_and_arrow_carry_the_very_same_batch(features):
    fields = {"ids": [1, "1", "r"], "labels": [7, "7", None]}
    one, two = (decoded(encode_batch("s", "b", features, encoding=e, **fields)) for e in ("json", "arrow"))
    np.testing.assert_array_equal(one.rows.values, two.rows.values)
    assert (one.rows.kinds, one.rows.columns) == (two.rows.kinds, two.rows.columns)
    for event in (one, two):
        assert (event.batch, event.ids, list(event.labels)) == ("b", fields["ids"], fields["labels"])


def test_numbers_arrive_to_the_last_bit():
    values = np.random.default_rng(0).standard_normal((50, 3)) * [1e-200, 1, 1e200]
    for encoding in ("json", "arrow"):
        np.testing.assert_array_equal(
            decoded(encode_batch("s", 0, values, encoding=encoding)).rows.values, values
        )


@pytest.mark.parametrize(
    ("arguments", "fields", "word"),
    [
        (("", 0, [[1]]), {}, "stream"),
        (("s", 0.5, [[1]]), {}, "batch"),
        (("s", 0, [1, 2]), {}, "rows"),
        (("s", 0, [[np.inf]]), {}, "infinite"),
        (("s", 0, [[1]]), {"labels": [1, 2]}, "2 labels for 1 row"),
        (("s", 0, [[1]]), {"columns": ["a", "b"]}, "2 column names"),
    ],
)
def test_a_sender_hears_of_its_mistake_at_once(arguments, fields, word):
    with pytest.raises(InputError, match=word):
        encode_batch(*arguments, **fields)


def test_the_schemas_in_the_docs_are_those_of_the_models():
    assert {path.name: path.read_text() for path in SCHEMAS.iterdir()} == schemas()


def test_real_traffic_meets_the_schemas():
    inputs, outputs = (
        jsonschema.Draft202012Validator(json.loads((SCHEMAS / name).read_text()))
        for name in ("input.json", "output.json")
    )
    records = list(itertools.islice(mixed_traffic(0), len(STREAMS) * 12))
    for record in records:
        if record.value.startswith(b'{"type"'):
            inputs.validate(json.loads(record.value))
    results = {place: values for place, values in undisturbed(records).items() if place[0] != "dead-letter"}
    assert len(results) > 20
    for value in (values[-1] for values in results.values()):
        outputs.validate(json.loads(value))
        assert not OUTPUT.validate_json(value).model_extra, "a field is published and not documented"


@pytest.mark.parametrize("usual", [7, "up"])
@pytest.mark.parametrize("odd", [None, 8, "down", True, 7.0, "x" * 257, [7], {}])
def test_a_label_among_many_is_judged_as_it_is_among_few(usual, odd):
    def outcome(count):
        document = {"type": "labels", "stream": "s", "batch": 1, "labels": [usual, odd] + [usual] * count}
        try:
            labels = decode(b"s", json.dumps(document).encode(), None, Limits())[1].labels
        except InputError as error:
            return str(error)
        assert len(labels) == 2 + count
        return repr(labels[:3])

    assert outcome(1000) == outcome(1)
    assert ("must be an integer" in outcome(1)) == (odd not in (None, 8, "down"))
