"""The snapshot file: a header with a checksum, then a JSON document and its arrays. See docs/state.md."""

import base64
import hashlib
import os
import secrets
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray

from driftknn.core.errors import InputError, Reason, Rejected
from driftknn.core.types import Ints, State
from driftknn.wire.state import packing
from driftknn.wire.state.arrays import ArrayReader, ArrayWriter

VERSION = 1
MAX_BYTES = 4 << 30
"""For the file, and for its body once inflated."""

_LARGEST_PART, _ENVELOPE_BYTES = 500 * 1024, 4096
_COPIES = 5
"""While a stream takes a model, the worker holds about so many copies of it at once."""
_MAGIC = b"DRIFTKNN"
_FIELDS = struct.Struct("<8sHHQQQ")
HEADER_BYTES = _FIELDS.size + hashlib.sha256().digest_size
_ZSTD = pa.Codec("zstd", compression_level=1)


class _Header(NamedTuple):
    magic: bytes
    version: int
    state_version: int
    document_bytes: int
    body_bytes: int
    stored_bytes: int


class _Writer(ArrayWriter):
    def _integers(self, values: Ints) -> object:
        return {"from": 0, "steps": self._array(values)}


class _Reader(ArrayReader):
    """Each array must have bytes of its own, or a small file could ask for any amount of memory."""

    _end = 0

    def array(self, pointer: list[Any]) -> NDArray[Any]:
        dtype, shape, start = pointer
        if start != self._end or np.dtype(dtype).kind not in "biuf" or set(map(type, shape)) != {int}:
            raise ValueError("an array is out of place")
        array = super().array(pointer)
        self._end += array.nbytes
        return array

    def integers(self, stored: Any) -> Ints:
        return self.array(stored["steps"])


def pack(snapshot: State) -> bytes:
    arrays = _Writer()
    try:
        document = orjson.dumps(arrays.document(snapshot), option=orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError as error:
        raise InputError(f"a class or a column's name cannot be saved: {error}") from None
    _check_size(len(document) + sum(map(len, arrays.buffers)))
    body = b"".join([document, *arrays.buffers])
    stored: bytes = _ZSTD.compress(body, asbytes=True)
    fields = _FIELDS.pack(_MAGIC, VERSION, packing.VERSION, len(document), len(body), len(stored))
    return b"".join([fields, _checksum(fields, stored), stored])


def unpack(data: bytes, check_memory: Callable[[int], None] | None = None) -> State:
    """Raises `Rejected`. So may `check_memory`, which is told what a restore needs before any is spent."""
    header, stored = _header(data[:HEADER_BYTES], len(data)), memoryview(data)[HEADER_BYTES:]
    if _checksum(data[: _FIELDS.size], stored) != data[_FIELDS.size : HEADER_BYTES]:
        raise Rejected(Reason.MALFORMED, "the snapshot is damaged: its checksum does not match")
    if check_memory:
        check_memory(_COPIES * header.body_bytes)
    try:
        body = memoryview(_ZSTD.decompress(stored, header.body_bytes, asbytes=True))
        document = orjson.loads(body[: header.document_bytes])
        return dict(_Reader(body[header.document_bytes :]).state(document))
    except MemoryError:  # Arrow's own is an ArrowException too
        raise
    except Exception as error:  # noqa: BLE001 - NumPy raises many kinds for a type that it cannot parse
        raise Rejected(Reason.MALFORMED, f"the snapshot is damaged ({error!r:.200})") from None


@contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Put the file's name in a refusal of what it holds."""
    try:
        yield
    except Rejected as fault:
        raise Rejected(fault.reason, f"{os.fspath(path)}: {fault}") from None


def read(path: Path) -> bytes:
    """The file's bytes. If its header shows a fault, the rest is not read."""
    with path.open("rb") as file:
        start = file.read(HEADER_BYTES)
        size = os.fstat(file.fileno()).st_size if path.is_file() else None  # a pipe has no size
        return start + file.read(_header(start, size).stored_bytes)


def is_other_file(path: Path) -> bool:
    """Whether the path holds something that is not a snapshot, whole or cut short."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return not _MAGIC.startswith(file.read(len(_MAGIC)))


def write(path: Path, data: bytes) -> None:
    """Even after a crash, the path has either what it had or all of `data`."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a device; give a file's name")
    target = path.resolve()
    temporary = target.with_name(f".driftknn-{secrets.token_hex(8)}")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                temporary.chmod(target.stat().st_mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None  # the user's name for it
    finally:
        temporary.unlink(missing_ok=True)


def part_bytes(max_message_bytes: int) -> int:
    """So large that its message, in base64, still fits that limit and Kafka's default one."""
    return min((max_message_bytes - _ENVELOPE_BYTES) // 4 * 3, _LARGEST_PART)


def parts(data: bytes, size: int) -> Iterator[dict[str, object]]:
    """The fields of each `restore` message that carries the file."""
    upload = secrets.token_hex(16)
    for offset in range(0, len(data), size):
        part = base64.b64encode(data[offset : offset + size]).decode()
        yield {"upload": upload, "offset": offset, "size": len(data), "data": part}


def _header(start: bytes, file_bytes: int | None) -> _Header:
    if not start or not _MAGIC.startswith(start[: len(_MAGIC)]):
        raise Rejected(Reason.MALFORMED, "this is not a driftknn snapshot" if start else "the file is empty")
    if len(start) < HEADER_BYTES:
        raise Rejected(Reason.MALFORMED, "the snapshot is cut short within its header")
    header = _Header(*_FIELDS.unpack_from(start))
    if header.version > VERSION or header.state_version > packing.VERSION:
        raise Rejected(
            Reason.VERSION,
            f"the snapshot has format version {header.version}.{header.state_version}, and this release "
            f"reads up to {VERSION}.{packing.VERSION}; use the newer release that wrote it",
        )
    whole = HEADER_BYTES + header.stored_bytes
    _check_size(max(whole, header.body_bytes, file_bytes or 0))
    if file_bytes is not None and file_bytes != whole:
        fault = "cut short" if file_bytes < whole else "damaged"
        raise Rejected(Reason.MALFORMED, f"the snapshot is {fault}: it has {file_bytes:,} bytes of {whole:,}")
    return header


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise Rejected(Reason.LIMIT, f"{size:,} bytes in a snapshot is past the limit of {MAX_BYTES:,}")


def _checksum(fields: bytes, stored: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(fields)
    digest.update(stored)
    return digest.digest()
