"""Protobuf's well-known types and other messages, with no registry."""

import math

import numpy as np
import pytest
from google.protobuf import (
    any_pb2,
    descriptor_pb2,
    descriptor_pool,
    duration_pb2,
    message_factory,
    struct_pb2,
    text_format,
    timestamp_pb2,
)

from driftknn import InputError
from driftknn.service.sources.decoders import Decoders
from tests.events.records import extract, refusals, source_of

IMPORTS = [each.DESCRIPTOR for each in (any_pb2, duration_pb2, struct_pb2, timestamp_pb2)]
PROTO = """
name: "visit.proto" package: "web" syntax: "proto3"
message_type {
  name: "Visit"
  field { name: "id" number: 1 type: TYPE_STRING }
  field { name: "x" number: 2 type: TYPE_DOUBLE }
  field { name: "context" number: 3 type_name: ".google.protobuf.Any" }
  field { name: "at" number: 4 type_name: ".google.protobuf.Timestamp" }
  field { name: "extra" number: 5 type_name: ".google.protobuf.Struct" }
  field { name: "dwell" number: 6 type_name: ".google.protobuf.Duration" }
  field { name: "earlier" number: 7 type_name: ".web.Visit" label: LABEL_REPEATED }
  field { name: "waits" number: 8 type_name: ".web.Visit.WaitsEntry" label: LABEL_REPEATED }
  nested_type {
    name: "WaitsEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_INT32 }
    field { name: "value" number: 2 type_name: ".google.protobuf.Duration" }
  }
}
message_type {
  name: "Note"
  field { name: "id" number: 1 type: TYPE_STRING }
  field { name: "text" number: 2 type: TYPE_STRING }
}
"""
OWN = text_format.Parse(PROTO, descriptor_pb2.FileDescriptorProto(dependency=[each.name for each in IMPORTS]))
FILES = [*(descriptor_pb2.FileDescriptorProto.FromString(each.serialized_pb) for each in IMPORTS), OWN]
CLASSES = message_factory.GetMessages(FILES, descriptor_pool.DescriptorPool())
Visit, Note = CLASSES["web.Visit"], CLASSES["web.Note"]


@pytest.fixture
def read(tmp_path):
    (path := tmp_path / "visit.pb").write_bytes(
        descriptor_pb2.FileDescriptorSet(file=FILES).SerializeToString()
    )

    def records(messages, **table):
        source = source_of(
            **{"format": "protobuf", "descriptor_set": str(path), "message": "web.Visit"} | table
        )
        values = [b"\0\0\0\0\1\0" + each.SerializeToString() for each in messages]
        return extract(source, values, decoder=Decoders({}).for_topic(source))

    return records


def test_a_value_with_no_json_form_costs_its_event_only_if_the_source_uses_it(read):
    unknown = {"type_url": "type.googleapis.com/other.Thing", "value": b"\x08\1"}
    visits = [
        Visit(id="a", x=1, context=unknown),
        Visit(id="b", x=2, at={"seconds": 1_700_000_000_000}),
        Visit(id="c", x=3, earlier=[{"context": unknown}]),
        Visit(id="d", x=4),
    ]
    visits[3].extra["ratio"] = math.nan

    assert read(visits).numbers.tolist() == [[1], [2], [3], [4]]
    assert list(refusals(read(visits, time="at"))) == [1]


def test_durations_are_seconds_and_nested_values_have_paths(read):
    visit = Visit(id="a", dwell={"seconds": 1, "nanos": 500_000_000}, earlier=[{}, {"x": 7}])
    visit.waits[3].seconds = 9
    visit.context.Pack(Note(text="12"))
    features = ["x", "dwell", "earlier.0.x", "earlier.1.x", "waits.3", "context.text"]

    np.testing.assert_array_equal(
        read([visit, Visit(id="b")], features=features).numbers, [[0, 1.5, 0, 7, 9, 12], [0] + [math.nan] * 5]
    )


def test_another_message_is_refused_if_a_type_does_not_fit(read):
    assert refusals(read([Visit(id="a"), Note(id="b", text="hello")])) == {
        1: "the record is not of the message 'web.Visit': its field 'x' has another type"
    }


def test_a_wrong_name_lists_the_users_own_messages(read):
    with pytest.raises(InputError, match=r"it has 'web\.Visit', 'web\.Note'$"):
        read([], message="Visit")
