"""JSON Lines: one object or array per line. Nested values become columns such as `sensor.x` and `x.1`."""

import json
import re
from collections.abc import Iterator
from itertools import compress

import pyarrow as pa

from driftknn.core.errors import InputError
from driftknn_producers.files.lines import Lines
from driftknn_producers.files.raw import BLOCK_CELLS, Block, RawTable, check_width
from driftknn_producers.options import SourceOptions
from driftknn_producers.table import quoted

ROW_START = re.compile(r"""\{\s*(["']|$)|\[\s*([-\d{"\[].*\],?)?$""")

_SURROGATE = re.compile("[\ud800-\udfff]")
_DOCUMENT = re.compile(r"\s*(\[\s*[{\[]|[{\[]\s*$)")

# Numbers stay as written, so that one set of rules types the columns of every format. Unlike faster
# parsers, this one also takes the NaN that Python's own writer gives for a missing number.
_decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode
_Record = dict[str, str | None]


def read(lines: Lines, options: SourceOptions) -> RawTable:
    return RawTable(_blocks(lines, last_is_target=options.target is None), columns_can_grow=True)


def _blocks(lines: Lines, last_is_target: bool) -> Iterator[Block]:
    keys: dict[str, None] = {}
    last = None
    for first, taken in lines.blocks():
        line_numbers = [number for number, line in enumerate(taken, first) if line.strip()]
        records = [_record(taken[number - first], number) for number in line_numbers]
        if last is None:  # take the keys from the row with the most, since the first may lack its label
            fullest: _Record = max(records, key=len, default={})
            keys = dict.fromkeys(fullest)
            last = next(reversed(keys), None)
        for number, record in zip(line_numbers, records, strict=True):
            end = next(reversed(record), last)
            if last_is_target and end != last and (last in record or end not in keys):
                raise InputError(
                    f"line {number} ends with the key {quoted(str(end))}, and others with "
                    f"{quoted(str(last))}, so there is no last column to take the classes from. "
                    "Name it with --target."
                )
            if not record.keys() <= keys.keys():
                keys |= dict.fromkeys(record)
                check_width(len(keys), f"line {number}")
        names = sorted(keys, key=lambda key: key == last)
        step = BLOCK_CELLS // max(1, len(names))
        for start in range(0, len(records) if names else 0, step):
            yield _block(records[start : start + step], names, line_numbers[start : start + step])


def _block(records: list[_Record], names: list[str], line_numbers: list[int]) -> Block:
    try:
        rows = pa.array(records, pa.struct([(name, pa.string()) for name in names]))
    except UnicodeError as error:
        bad = (_SURROGATE.search(json.dumps(record, ensure_ascii=False)) for record in records)
        line = next(compress(line_numbers, bad), line_numbers[-1])
        raise InputError(f"line {line} holds half of a \\u escape pair, which is not text.") from error
    return Block(dict(zip(names, rows.flatten(), strict=True)), line_numbers)


def _record(line: str, number: int) -> _Record:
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
        check_width(len(value), f"line {number}")
        return dict(_flatten(value, ""))
    except json.JSONDecodeError as error:
        raise InputError(
            f"line {number}, character {min(error.pos + 1, len(line))}: {error.msg.removesuffix(' at')}. "
            "JSON Lines has one whole object on each line."
        ) from error
    except RecursionError as error:
        raise InputError(f"line {number} is nested too deeply.") from error


def _flatten(value: object, name: str) -> Iterator[tuple[str, str | None]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value, 1):
            yield from _flatten(item, f"{name}.{key}" if name else str(key))
    else:
        yield name, value if value is None or isinstance(value, str) else json.dumps(value)
