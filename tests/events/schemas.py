"""One payment in each format that has a schema, as confluent-kafka's own serializers write it."""

import json

from confluent_kafka.schema_registry import topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory, text_format

_BY_TOPIC = {"subject.name.strategy": topic_subject_name_strategy}
_SHOP = {"type": "record", "name": "Shop", "fields": [{"name": "mcc", "type": "int"}]}
AVRO_FIELDS = [
    {"name": "id", "type": "string"},
    {"name": "amount", "type": "double"},
    {"name": "shop", "type": ["null", _SHOP], "default": None},
]
_PROTO = """
name: "payment.proto" package: "shop" syntax: "proto3"
message_type {
  name: "Payment"
  field { name: "id" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL }
  field { name: "amount" number: 2 type: TYPE_DOUBLE label: LABEL_OPTIONAL }
  field { name: "shop" number: 3 type: TYPE_MESSAGE type_name: ".shop.Shop" label: LABEL_OPTIONAL }
  %s
}
message_type { name: "Shop" field { name: "mcc" number: 1 type: TYPE_INT64 label: LABEL_OPTIONAL } }
"""
_PROTO_ADDED = 'field { name: "added" number: 4 type: TYPE_DOUBLE label: LABEL_OPTIONAL }'


def descriptor_set(evolved=False):
    file = text_format.Parse(_PROTO % (_PROTO_ADDED * evolved), descriptor_pb2.FileDescriptorProto())
    return descriptor_pb2.FileDescriptorSet(file=[file])


def avro_writer(registry, topic, fields):
    schema = json.dumps({"type": "record", "name": "Payment", "fields": fields})
    return _on_topic(AvroSerializer(registry.client(), schema, conf=_BY_TOPIC), topic)


def writer(kind, registry, topic, evolved=False):
    """A function from a payment to its bytes. An evolved schema has one more field, `added`."""
    if kind == "avro":
        added = [{"name": "added", "type": "double", "default": 0}] * evolved
        return avro_writer(registry, topic, added + AVRO_FIELDS)
    if kind == "json-schema":
        properties = {"id": {"type": "string"}} | ({"added": {"type": "number"}} if evolved else {})
        schema = json.dumps({"title": "Payment", "type": "object", "properties": properties})
        return _on_topic(JSONSerializer(schema, registry.client(), conf=_BY_TOPIC), topic)
    payment = message_factory.GetMessages(descriptor_set(evolved).file, descriptor_pool.DescriptorPool())
    write = _on_topic(ProtobufSerializer(payment["shop.Payment"], registry.client(), _BY_TOPIC), topic)
    return lambda value: write(json_format.ParseDict(value, payment["shop.Payment"]()))


def reading(kind, folder):
    """The keys with which a source reads this format."""
    if kind != "protobuf":
        return {"format": kind}
    (folder / "payment.pb").write_bytes(descriptor_set(evolved=True).SerializeToString())
    return {"format": kind, "descriptor_set": str(folder / "payment.pb"), "message": "shop.Payment"}


def _on_topic(serializer, topic):
    return lambda value: serializer(value, SerializationContext(topic, MessageField.VALUE))
