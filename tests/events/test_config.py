"""A mistake in a [sources] table gets a message that names it."""

from pathlib import Path

import pytest

from driftknn import InputError
from driftknn.kafka.connection import Topics
from driftknn.service.sources.config import check_topics, parse_sources
from driftknn.service.sources.decoders import Decoders
from tests.events.records import LABELS, source_of


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"feature": ["x"]}, "unknown key 'feature'; is it 'features'?"),
        ({"labels": LABELS | {"lable": "x"}}, "unknown key 'labels.lable'; is it 'label'?"),
        ({"eu": {"topic": "t"}}, "quote a name with a dot"),
        ({"format": "xml"}, "'json', 'avro', 'json-schema' or 'protobuf', not 'xml'"),
        ({"topic": "my topic"}, "topic: must be 1 to 200 of the characters A-Za-z0-9._-, not 'my topic'"),
        ({"features": "x"}, "features must be a list"),
        ({"features": []}, "features: "),
        ({"features": ["x", "x"]}, "features lists 'x' more than once"),
        ({"features": ["$.x"]}, "write 'x' for '$.x'"),
        ({"categorical": ["y"]}, "categorical lists 'y', which features does not"),
        ({"time_format": "ms"}, "time_format needs time"),
        ({"format": "protobuf"}, "needs descriptor_set"),
        ({"labels": {"topic": "labels", "label": "c"}}, "labels.id is missing"),
        ({"labels": {"topic": "labels", "id": "id"}}, "give either label"),
        ({"labels": LABELS | {"value": "fraud"}}, "give either label"),
        ({"labels": {"topic": "labels", "id": "id", "value": 1.5}}, "labels.value must be an integer"),
        ({"labels": {"topic": "events", "id": "id", "value": "a"}}, "every event would be labelled 'a'"),
        ({"labels": {"topic": "events", "id": "id", "label": "x"}}, "'x' is the label"),
    ],
)
def test_a_mistake_is_named(table, words):
    with pytest.raises(InputError, match=r"^\[sources\.s\] in the config file: ") as caught:
        source_of(**table)
    assert words in str(caught.value)


def test_keys_outside_a_named_table_are_explained():
    with pytest.raises(InputError, match=r"under \[sources.NAME\]"):
        parse_sources({"topic": "events"}, Path())


def test_labels_take_the_events_format_and_paths_start_from_the_config_file():
    table = {"topic": "t", "id": "id", "features": ["x"], "format": "protobuf", "message": "Event"}
    table |= {"descriptor_set": "all.pb", "labels": LABELS | {"message": "Label"}}
    source = parse_sources({"s": table}, Path("/etc/driftknn"))["s"]

    assert (source.output, source.labels.format) == ("s.predictions", "protobuf")
    assert source.descriptor_set == source.labels.descriptor_set == Path("/etc/driftknn/all.pb")


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"output": "events"}, "which a source also reads"),
        ({"output": "driftknn.predictions"}, "one of the worker's own topics"),
        ({"topic": "driftknn.dead-letter"}, "one of the worker's own topics"),
    ],
)
def test_a_source_cannot_feed_itself(table, words):
    with pytest.raises(InputError, match=words):
        check_topics({"s": source_of(**table)}, Topics.under("driftknn"))


@pytest.mark.parametrize(
    ("registry", "words"),
    [
        ({}, "need a registry"),
        ({"url": "http://127.0.0.1:1", "usr": "x"}, "Unrecognized properties: usr"),
        ({"url": "ftp://me:hunter2@127.0.0.1"}, "url must be like https://HOST"),
        ({"url": "me:hunter2@127.0.0.1:1"}, "url must be like https://HOST"),
        *(({"url": f"http://me:1{sign}hunter2@127.0.0.1:1"}, "percent-encode") for sign in "/?#,"),
    ],
)
def test_a_mistake_in_the_registrys_table_is_named_without_its_login(registry, words):
    with pytest.raises(InputError) as caught:
        Decoders(registry).for_topic(source_of(format="avro"))
    assert words in str(caught.value)
