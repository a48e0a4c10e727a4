"""Records and sources for the tests that need no broker."""

from pathlib import Path

import orjson
from confluent_kafka import Message

from driftknn.service.sources.config import parse_sources
from driftknn.service.sources.decoders import Decoder
from driftknn.service.sources.extraction import Extractor

NOW = 1_800_000_000.0
LABELS = {"topic": "labels", "id": "id", "label": "class"}


def source_of(**table):
    table = {"topic": "events", "id": "id", "features": ["x"], **table}
    return parse_sources({"s": table}, Path())["s"]


def message(value, offset=0, *, key=None, seconds=NOW, topic="events", headers=None):
    value = orjson.dumps(value) if isinstance(value, dict | list) else value
    return Message(topic, 0, offset, key, value, headers, timestamp=(1, int(seconds * 1000)))


def extract(source, values, topic="events", decoder=None):
    messages = [v if isinstance(v, Message) else message(v, at, topic=topic) for at, v in enumerate(values)]
    return Extractor(source, topic, decoder or Decoder()).extract(messages, NOW)


def refusals(records):
    return {at: str(each.rejection) for at, each in enumerate(records.refusals) if each is not None}
