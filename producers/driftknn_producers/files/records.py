"""JSON Lines and Avro, where a row is a record. Nested values become columns such as `sensor.x` and `x.1`."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import IO

import fastavro
import pyarrow as pa

from driftknn.core.errors import InputError
from driftknn.core.rows import category_text
from driftknn_producers.files.lines import Lines
from driftknn_producers.files.raw import BLOCK_CELLS, Block, RawTable, check_width
from driftknn_producers.options import SourceOptions
from driftknn_producers.table import quoted

JSON_ROW_START = re.compile(r"""\{\s*(["']|$)|\[\s*([-\d{"\[].*\],?)?$""")

_DOCUMENT = re.compile(r"\s*(\[\s*[{\[]|[{\[]\s*$)")
_AVRO_BLOCK_ROWS = 4096

# Numbers stay as written, so that one set of rules types the columns of every format. Unlike faster
# parsers, this one also takes the NaN that Python's own writer gives for a missing number.
_decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode
Record = dict[str, str | None]


def read_json_lines(lines: Lines, options: SourceOptions) -> RawTable:
    parts = (
        {number: _json_record(line, number) for number, line in enumerate(taken, first) if line.strip()}
        for first, taken in lines.blocks()
    )
    return RawTable(_blocks(parts, "line", options.target is None), has_nulls=True, columns_can_grow=True)


def read_avro(stream: IO[bytes], options: SourceOptions) -> RawTable:
    def parts() -> Iterator[dict[int, Record]]:
        try:
            rows = zip(count(1), islice(fastavro.reader(stream), options.limit))
            while part := {row: dict(_flatten(value, "")) for row, value in islice(rows, _AVRO_BLOCK_ROWS)}:
                yield part
        except Exception as error:  # fastavro and its codecs raise errors of many types for damaged bytes
            raise InputError(f"it is not a whole Avro file: {quoted(str(error))}.") from error

    return RawTable(_blocks(parts(), "row", options.target is None), has_nulls=True, columns_can_grow=True)


def _blocks(parts: Iterable[dict[int, Record]], unit: str, last_is_target: bool) -> Iterator[Block]:
    """`parts` map the numbers of lines or rows to their records."""
    keys: dict[str, None] = {}
    last = None
    for part in filter(None, parts):
        if last is None:  # take the keys from the row with the most, since the first may lack its label
            fullest: Record = max(part.values(), key=len)
            keys = dict.fromkeys(fullest)
            last = next(reversed(keys), None)
        for number, record in part.items():
            end = next(reversed(record), last)
            if last_is_target and end != last and (last in record or end not in keys):
                raise InputError(
                    f"{unit} {number} ends with the key {quoted(str(end))}, and others with "
                    f"{quoted(str(last))}, so there is no last column to take the classes from. "
                    "Name it with --target."
                )
            if not record.keys() <= keys.keys():
                keys |= dict.fromkeys(record)
            check_width(len(keys), f"{unit} {number}")
        names, numbers = sorted(keys, key=lambda key: key == last), list(part)
        row_type, step = pa.struct([(name, pa.string()) for name in names]), BLOCK_CELLS // max(1, len(names))
        for here in (numbers[start : start + step] for start in range(0, len(part) if names else 0, step)):
            columns = pa.array([part[number] for number in here], row_type).flatten()
            yield Block(dict(zip(names, columns, strict=True)), here, unit)


def _json_record(line: str, number: int) -> Record:
    if _DOCUMENT.match(line):
        raise InputError(
            f"line {number} starts a JSON document, but JSON Lines has one object on each line. "
            "`jq -c '.[]'` turns an array of objects into that."
        )
    try:
        value = _decode(line.removeprefix("\ufeff"))
        if isinstance(value, list):
            value = {f"c{index}": item for index, item in enumerate(value, 1)}
        if not isinstance(value, dict):
            raise InputError(f"line {number} is not one row. JSON Lines has one object on each line.")
        if "\\u" in line:
            json.dumps(value, ensure_ascii=False).encode()
        return dict(_flatten(value, ""))
    except json.JSONDecodeError as error:
        raise InputError(
            f"line {number}, character {min(error.pos + 1, len(line))}: {error.msg.removesuffix(' at')}. "
            "JSON Lines has one whole object on each line."
        ) from error
    except UnicodeError as error:
        raise InputError(f"line {number} holds half of a \\u escape pair, which is not text.") from error
    except RecursionError as error:
        raise InputError(f"line {number} is nested too deeply.") from error


def _flatten(value: object, name: str) -> Iterator[tuple[str, str | None]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value, 1):
            yield from _flatten(item, f"{name}.{key}" if name else str(key))
    else:
        yield name, value if isinstance(value, str) else category_text(value)
