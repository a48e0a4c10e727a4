"""Avro, JSON Schema and Protobuf, through a real schema registry."""

import base64
import datetime
import decimal
import http.server
import math
import threading
import tomllib
import uuid

import numpy as np
import pytest
from confluent_kafka.schema_registry import Schema

from driftknn import InputError
from driftknn.service.sources.decoders import Decoders
from driftknn.service.sources.errors import RegistryUnavailable
from tests.events import schemas
from tests.events.records import extract, message, refusals, source_of
from tests.support import events, topics
from tests.support.processes import HOST, free_port, run_driftknn
from tests.support.registry import SchemaRegistry

FORMATS = ("avro", "json-schema", "protobuf")
FIELDS = {"features": ["amount", "shop.mcc", "added"], "categorical": ["shop.mcc"]}
PAYMENT = {"id": "a", "amount": 0.0, "shop": {"mcc": 5411}}


@pytest.fixture(scope="module")
def registry():
    with SchemaRegistry() as running:
        yield running.wait_ready()


def read(source, values, url, **properties):
    return extract(source, values, decoder=Decoders({"url": url, **properties}).for_topic(source))


@pytest.mark.parametrize("kind", FORMATS)
def test_writers_schemas_may_evolve_and_a_damaged_record_costs_only_itself(kind, registry, prefix, tmp_path):
    old, new = (schemas.writer(kind, registry, prefix, evolved) for evolved in (False, True))
    values = [old(PAYMENT), b'{"id": "json"}', new({"id": "b", "amount": 2.5, "added": 7}), old(PAYMENT)[:-1]]
    records = read(source_of(**FIELDS, **schemas.reading(kind, tmp_path)), values, registry.url)

    assert records.ids[records.is_event].tolist() == ["a", "b"]
    before_it_was_added = 0 if kind == "protobuf" else math.nan  # Protobuf does not tell absent from 0
    np.testing.assert_array_equal(records.numbers[records.is_event], [[0, before_it_was_added], [2.5, 7]])
    assert records.categories[records.is_event].tolist() == [["5411"], [None]]
    assert 'looks like the format "json"' in refusals(records)[1]
    assert f'not of the format "{kind}"' in refusals(records)[3]


def test_avros_logical_types_and_a_schema_id_in_a_header(registry, prefix):
    types = {
        "id": {"type": "string", "logicalType": "uuid"},
        "x": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        "at": {"type": "long", "logicalType": "timestamp-millis"},
    }
    write = schemas.avro_writer(
        registry, prefix, [{"name": name, "type": each} for name, each in types.items()]
    )
    at = datetime.datetime.fromtimestamp(1_700_000_000, datetime.UTC)
    value = write({"id": uuid.UUID(int=1), "x": decimal.Decimal("12.50"), "at": at})
    values = [value, message(value[5:], 1, headers=[("__value_schema_id", value[:5])])]
    records = read(source_of(format="avro", time="at"), values, registry.url)

    assert records.ids.tolist() == [str(uuid.UUID(int=1))] * 2
    assert (records.numbers.tolist(), records.times.tolist()) == ([[12.5]] * 2, [1_700_000_000] * 2)


@pytest.mark.parametrize("kind", ["avro", "json-schema"])
def test_an_unknown_schema_is_a_refusal_and_a_registry_that_is_not_there_is_none(kind, registry, prefix):
    source, value = source_of(format=kind), schemas.writer(kind, registry, prefix)(PAYMENT)
    unknown = b"\0" + (999_999).to_bytes(4) + value[5:]
    assert refusals(read(source, [value, unknown], registry.url)) == {
        1: "the registry does not have the schema 999999"
    }
    junk = [b"\0\x80\0\0\0junk", b"\0\xff\xff\xff\xffjunk", b"\0" * 9, b"\1" + b"sixteen bytes of junk"]
    assert list(refusals(read(source, [value, *junk], registry.url))) == [1, 2, 3, 4]

    for url in (f"http://me:hunter2@{HOST}:{free_port()}", f"http://me:hunter2@{HOST}:{registry.port}/wrong"):
        with pytest.raises(RegistryUnavailable, match=r"registry at http://\*\*\*@") as caught:
            read(source, [value], url)
        assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("status", "login", "words"),
    [
        (401, "", "needs a login .* DRIFTKNN_REGISTRY_BASIC_AUTH_USER_INFO"),
        (401, "me:hunter2@", "refused the login"),
        (403, "me:hunter2@", "does not allow this user"),
        (404, "", "check the url's path"),
    ],
)
def test_a_proxys_refusal_is_explained(status, login, words):
    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

    with http.server.HTTPServer((HOST, 0), Refusing) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        try:
            with pytest.raises(RegistryUnavailable, match=words) as caught:
                read(
                    source_of(format="avro"), [b"\0\0\0\0\1abc"], f"http://{login}{HOST}:{proxy.server_port}"
                )
        finally:
            proxy.shutdown()
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("as_text", [False, True])
def test_the_registry_tells_another_protobuf_message_that_has_the_same_types(
    as_text, registry, prefix, tmp_path
):
    """Java's serializer registers text, and Python's a descriptor. The writer's file has another order."""
    file = schemas.descriptor_set().file[0]
    file.message_type.insert(0, type(file.message_type[0])(name="Fee"))
    text = """syntax = "proto3"; package shop; // message Old {
        option java_package = "message Odd {"; enum Kind { CARD = 0; }
        message Fee { message Part { string id = 1; } string id = 1; } /* message Gone { */
        message Payment{ string id = 1; double amount = 2; }"""
    schema = Schema(text if as_text else base64.b64encode(file.SerializeToString()).decode(), "PROTOBUF")
    start = b"\0" + registry.client().register_schema(prefix, schema).to_bytes(4)
    fee, payment, unregistered = start + b"\0", start + b"\2\2", b"\0" + (999_999).to_bytes(4) + b"\0"
    source = source_of(features=["amount"], **schemas.reading("protobuf", tmp_path))
    records = read(source, [each + b"\n\1a" for each in (fee, payment, unregistered)], registry.url)

    assert refusals(records) == {0: "the record is of the message 'Fee', not 'shop.Payment'"}


def test_a_wrong_descriptor_set_or_message_is_named(tmp_path):
    reading = schemas.reading("protobuf", tmp_path)
    (tmp_path / "payment.proto").write_text('syntax = "proto3";')
    for change, words in [
        ({"message": "Payment"}, "has no message 'Payment'; it has 'shop.Payment', 'shop.Shop'"),
        ({"descriptor_set": str(tmp_path / "absent.pb")}, "absent.pb cannot be read"),
        ({"descriptor_set": str(tmp_path / "payment.proto")}, "payment.proto is not from `protoc"),
    ]:
        with pytest.raises(InputError, match=words):
            Decoders({}).for_topic(source_of(**reading | change))


def test_attach_and_a_worker_serve_each_format_and_wait_for_the_registry(
    registry, bootstrap, prefix, start_worker, tmp_path, cli
):
    names, sources = {kind: f"{prefix}-{kind}" for kind in FORMATS}, {}
    events.create(bootstrap, dict.fromkeys(names.values(), 2))
    payments = [{"id": f"p{n}", "amount": n * 7 % 10 / 4, "shop": {"mcc": 5411 + n % 3}} for n in range(30)]
    for kind, topic in names.items():
        write, reading = schemas.writer(kind, registry, topic), schemas.reading(kind, tmp_path)
        events.produce(bootstrap, topic, [{"value": write(each)} for each in payments])
        options = (
            ["--descriptor-set", reading["descriptor_set"], "--message", "shop.Payment"]
            if len(reading) > 1
            else []
        )
        done = run_driftknn(
            "attach", topic, "--bootstrap", bootstrap, "--registry-url", registry.url, *options
        )
        assert done.returncode == 0, done.stderr
        assert tomllib.loads(done.stdout)["registry"] == {"url": registry.url}
        sources |= tomllib.loads(done.stdout)["sources"]
        assert (reading | {"id": "id", "categorical": ["shop.mcc"]}).items() <= sources[topic].items()
    config = events.config_file(
        tmp_path / "c.toml", sources=sources, registry={"url": registry.url, "timeout": 1}
    )
    worker = start_worker(
        *config, "--log-level=debug", env={"DRIFTKNN_REGISTRY_BASIC_AUTH_USER_INFO": "me:hunter2"}
    )
    worker.wait_until(lambda: worker.metric("driftknn_source_events_total") == 90)

    later = {
        kind: schemas.writer(kind, registry, topic, True)({"id": "new", "amount": 1})
        for kind, topic in names.items()
    }
    registry.pause()
    try:
        for kind, topic in names.items():
            events.produce(bootstrap, topic, [{"value": later[kind]}])
        worker.wait_for_log(
            f"the source {names['avro']} is waiting, and has lost nothing: the schema registry"
        )
        assert worker.metric("driftknn_source_ready", source=names["avro"]) == 0
    finally:
        registry.resume()
    worker.wait_until(lambda: worker.metric("driftknn_source_events_total") == 93)
    topics.wait_until_handled(bootstrap, prefix)

    for topic in names.values():
        ids = [each["id"] for each in events.documents(bootstrap, f"{topic}.predictions")]
        assert sorted(ids) == sorted(["new", *(each["id"] for each in payments)])
    assert topics.read(bootstrap, f"{prefix}.dead-letter") == []
    assert "hunter2" not in worker.log()

    for kind, topic in names.items():  # as if earlier settings had refused a record of each format
        value = schemas.writer(kind, registry, topic)(PAYMENT)
        headers = {"reason": "invalid", "origin": f"{topic}/0/0", "source": topic}
        events.produce(bootstrap, f"{prefix}.dead-letter", [{"value": value, "headers": headers}])
    place = ("--bootstrap", bootstrap, "--prefix", prefix)
    assert cli("tail", "dead-letter", "--no-follow", *place).out.count(" of a registry) ") == 3
    without_registry = cli("redrive", *place).out  # Protobuf needs only its descriptors
    assert without_registry.count("give the workers' config file as --config") == 2
    assert "Sent 2 dead letters." in cli("redrive", *place, *config).out
    for topic in names.values():
        assert PAYMENT["id"] in [each["id"] for each in events.documents(bootstrap, f"{topic}.predictions")]
