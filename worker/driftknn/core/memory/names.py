"""A column of row ids or batch ids with a hash index, held in arrays so that a name costs few bytes.

A name is held as its JSON text, which tells 1 from "1". A UUID is held as a tag and its 16 bytes.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import orjson
from numpy.typing import NDArray

from driftknn.core.jit import compiled, kernel
from driftknn.core.memory.resizing import resize
from driftknn.core.types import NONE, Bytes, Ints, Name

Index: TypeAlias = tuple[Bytes, NDArray[Any], NDArray[np.int32], NDArray[np.int32]]
"""The text, where each slot's name starts in it, each slot's predecessor in its bucket, and the buckets."""

BYTES_PER_SLOT = 10
"""An offset, a link and half a bucket."""

_QUOTE, _COMMA, _BACKSLASH, _DASH, _OPEN, _CLOSE = b'",\\-[]'
_NULL = tuple(b"null")
_LOWER_UUID, _UPPER_UUID = 0xFF, 0xFE
"""UTF-8 has no such bytes, so no other name starts with one."""
_UUID_TEXT, _UUID_PACKED = 38, 17


class NameColumn:
    """A slot may have no name. Slots with the same name are found from the latest back."""

    def __init__(self) -> None:
        self._text: Bytes = np.zeros(0, np.uint8)
        self._starts: NDArray[Any] = np.zeros(1, np.int32)
        self._links, self._buckets = np.zeros(0, np.int32), np.full(1, NONE, np.int32)

    @property
    def index(self) -> Index:
        """For kernels, which pass it to the public functions of this module."""
        return self._text, self._starts, self._links, self._buckets

    def prepare(self, start: int, names: Sequence[Name | None]) -> bytes:
        """Make room for the names from this slot on. Returns them as `append_json` takes them."""
        if not names:
            return b"[]"
        json = _dumps(names)
        if (size := self._starts.item(start) + len(json)) > len(self._text):
            self._resize_text(size)
        return json

    def find(self, names: Sequence[Name]) -> Ints:
        """The latest slot with each name, or NONE."""
        return _find(self.index, _dumps(names), len(names))

    def slots_named(self, name: Name) -> Ints:
        """Every slot with this name, oldest first."""
        return _all_like(self.index, self.find([name]).item())[::-1]

    def at(self, slots: Ints) -> list[Any]:
        """The names, with None where a slot has none."""
        names: list[Any] = orjson.loads(_to_json(self.index, slots).data)
        return names

    def json_at(self, slots: Ints) -> orjson.Fragment:
        """The same for a caller that only writes them as JSON, which is several times faster."""
        return orjson.Fragment(_to_json(self.index, slots).tobytes())

    def sizes(self, start: int, stop: int) -> NDArray[Any]:
        sizes: NDArray[Any] = self._starts[start + 1 : stop + 1] - self._starts[start:stop]
        return sizes

    def has_name(self, slot: int) -> bool:
        return bool(self._starts.item(slot + 1) > self._starts.item(slot))

    def keep(self, sources: Ints, count: int) -> None:
        """Give each slot the name of its source, or none for NONE. The sources rise, up to `count`."""
        if not self._starts.item(count):  # no slot has a name
            return
        _keep(self.index, sources, np.empty(count + 1, np.int32))
        if 4 * len(self._text) > 5 * (size := self._starts.item(len(sources))) + 65536:
            self._resize_text(size)

    def resize(self, capacity: int, count: int) -> None:
        resize(self, "_starts", capacity + 1)
        resize(self, "_links", capacity)
        if not capacity // 3 <= len(self._buckets) <= capacity:
            self._buckets = np.empty(capacity // 2 + 1, np.int32)
            _link_all(self.index, count)

    def _resize_text(self, size: int) -> None:
        resize(self, "_text", size + size // 16 + 64)
        if len(self._text) >= 2**31:
            self._starts = self._starts.astype(np.int64, copy=False)


def _dumps(names: Sequence[Name | None]) -> bytes:
    return orjson.dumps(names, option=orjson.OPT_SERIALIZE_NUMPY)


@kernel
def _pack_uuid(json: bytes, at: int, text: Bytes, end: int) -> bool:
    """If a UUID with letters of one case starts at `at`, write it from `end` on."""
    if at + _UUID_TEXT > len(json) or json[at] != _QUOTE or json[at + _UUID_TEXT - 1] != _QUOTE:
        return False
    digits, lower, upper = 0, False, False
    for place in range(1, _UUID_TEXT - 1):
        letter = json[at + place]
        if place in (9, 14, 19, 24):
            if letter != _DASH:
                return False
            continue
        is_lower, is_upper = 97 <= letter <= 102, 65 <= letter <= 70
        if not (is_lower or is_upper or 48 <= letter <= 57):
            return False
        lower, upper, byte = lower or is_lower, upper or is_upper, end + 1 + digits // 2
        digit = (letter & 15) + 9 * (letter > 57)
        text[byte] = text[byte] | digit if digits % 2 else digit << 4
        digits += 1
    text[end] = _UPPER_UUID if upper else _LOWER_UUID
    return not (lower and upper)


@kernel
def _pack(json: bytes, at: int, text: Bytes, end: int) -> tuple[int, int]:
    """Write the name at `at` of a JSON list from `end` on. Returns where the next name is in each."""
    if json[at] == _NULL[0]:
        return at + len(_NULL) + 1, end
    if _pack_uuid(json, at, text, end):
        return at + _UUID_TEXT + 1, end + _UUID_PACKED
    in_string = escaped = False
    while in_string or (json[at] != _COMMA and json[at] != _CLOSE):
        letter = text[end] = json[at]
        in_string ^= letter == _QUOTE and not escaped
        escaped = letter == _BACKSLASH and not escaped
        at, end = at + 1, end + 1
    return at + 1, end


@kernel
def _bucket(name: Bytes, buckets: int) -> int:
    """By the FNV-1a hash."""
    digest = np.uint64(0xCBF29CE484222325)
    for byte in name:
        digest = (digest ^ np.uint64(byte)) * np.uint64(0x100000001B3)
    return int(np.int64(digest % np.uint64(buckets)))


@kernel
def _link(index: Index, slot: int) -> None:
    text, starts, links, buckets = index
    bucket = _bucket(text[starts[slot] : starts[slot + 1]], len(buckets))
    links[slot], buckets[bucket] = buckets[bucket], slot


@kernel
def _link_all(index: Index, count: int) -> None:
    starts = index[1]
    index[3][:] = NONE
    for slot in range(count):
        if starts[slot + 1] > starts[slot]:  # a call for each slot would cost more than all the rest
            _link(index, slot)


@kernel
def append_json(index: Index, start: int, stop: int, json: bytes) -> None:
    """Fill these slots, which follow the last one in use. Those beyond the names in `json` get none."""
    text, starts, at = index[0], index[1], 1
    slot = start
    while slot < stop and at < len(json) - 1:
        end = int(np.int64(starts[slot]))
        at, starts[slot + 1] = _pack(json, at, text, end)
        if starts[slot + 1] > end:
            _link(index, slot)
        slot += 1
    last, unnamed = starts[slot], starts[slot + 1 : stop + 1]
    for place in range(len(unnamed)):
        unnamed[place] = last


@kernel
def _first_match(index: Index, name: Bytes, slot: int) -> int:
    """The first slot with this name in the chain of links from `slot`."""
    text, starts, links, _ = index
    while slot != NONE:
        start, same = starts[slot], 0
        if starts[slot + 1] - start == len(name):
            while same < len(name) and text[start + same] == name[same]:
                same += 1
            if same == len(name):
                break
        slot = links[slot]
    return slot


@kernel
def _latest(index: Index, name: Bytes) -> int:
    return _first_match(index, name, int(np.int64(index[3][_bucket(name, len(index[3]))])))


@kernel
def latest_like(index: Index, slot: int) -> int:
    """The latest slot that has the same name as `slot`."""
    return _latest(index, index[0][index[1][slot] : index[1][slot + 1]])


@kernel
def earlier_like(index: Index, slot: int) -> int:
    """The latest slot before `slot` that has the same name, or NONE."""
    return _first_match(index, index[0][index[1][slot] : index[1][slot + 1]], int(np.int64(index[2][slot])))


@compiled
def _find(index: Index, json: bytes, count: int) -> Ints:
    slots, name, at = np.empty(count, np.int64), np.empty(len(json), np.uint8), 1
    for place in range(count):
        at, size = _pack(json, at, name, 0)
        slots[place] = _latest(index, name[:size])
    return slots


@compiled
def _all_like(index: Index, latest: int) -> Ints:
    count, slot = 0, latest
    while slot != NONE:
        count, slot = count + 1, earlier_like(index, slot)
    slots, slot = np.empty(count, np.int64), latest
    for place in range(count):
        slots[place], slot = slot, earlier_like(index, slot)
    return slots


@kernel
def _keep(index: Index, sources: Ints, scratch: NDArray[np.int32]) -> None:
    _move_links(index, sources, scratch)
    text, starts, end = index[0], index[1], 0
    for slot in range(len(sources)):
        source = sources[slot]
        start, stop = (starts[source], starts[source + 1]) if source != NONE else (0, 0)
        starts[slot] = end
        for at in range(start, stop):
            text[end] = text[at]
            end += 1
    starts[len(sources)] = end


@kernel
def _move_links(index: Index, sources: Ints, moved: NDArray[np.int32]) -> None:
    """Lead the chains to the names' new slots, which is faster than hashing each name again.

    For each former slot, `moved` gets the new slot of the first name that stays in the chain from there.
    It has one entry more, so that NONE leads to NONE.
    """
    _, starts, links, buckets = index
    slot, moved[-1] = 0, NONE
    for former in range(len(moved) - 1):
        if starts[former + 1] > starts[former]:
            moved[former] = moved[links[former]]
            while slot < len(sources) and sources[slot] < former:
                slot += 1
            if slot < len(sources) and sources[slot] == former:
                links[slot], moved[former] = moved[former], slot
    for bucket in range(len(buckets)):
        buckets[bucket] = moved[buckets[bucket]]


@compiled
def _to_json(index: Index, slots: Ints) -> Bytes:
    text, starts, size = index[0], index[1], 2
    for slot in slots:
        size += max(starts[slot + 1] - starts[slot], _UUID_TEXT) + 1
    json, end = np.empty(size, np.uint8), 1
    json[0] = _OPEN
    for slot in slots:
        start, stop = starts[slot], starts[slot + 1]
        if start == stop:
            for letter in _NULL:
                json[end], end = letter, end + 1
        elif text[start] >= _UPPER_UUID:
            json[end], end = _QUOTE, end + 1
            for place in range(32):
                if place in (8, 12, 16, 20):
                    json[end], end = _DASH, end + 1
                digit = text[start + 1 + place // 2] >> (0 if place % 2 else 4) & 15
                json[end] = digit + (48 if digit < 10 else 87 if text[start] == _LOWER_UUID else 55)
                end += 1
            json[end], end = _QUOTE, end + 1
        else:
            for at in range(start, stop):
                json[end], end = text[at], end + 1
        json[end], end = _COMMA, end + 1
    end = max(end, 2)
    json[end - 1] = _CLOSE
    return json[:end]
