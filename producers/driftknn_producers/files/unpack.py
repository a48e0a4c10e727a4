"""Open a path or standard input, and remove any layers of gzip, bzip2, xz and zip."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from driftknn.core.errors import InputError
from driftknn_producers.table import listed, quoted

READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_MAX_LAYERS = 4
_NOT_DATA = re.compile(r"(^|/)(\.|__MACOSX/|readme|licen[cs]e)|(/|\.(md|names|info|pdf))$", re.IGNORECASE)
_PARTS_OF_WORKBOOKS = {"[Content_Types].xml", "META-INF/manifest.xml"}


class Content:
    """An open stream of bytes, with its name and first bytes, from which its format is detected."""

    def __init__(self, name: str, stream: Any, stack: ExitStack, on_disk: bool = False) -> None:
        self.name = name
        self.stream: IO[bytes] = stream
        self.start: bytes = stream.peek(8)[:8]
        self._stack = stack
        self._on_disk = on_disk

    def text(self, charset: str) -> IO[str]:
        """The stream as text. Undecodable bytes become surrogates, so that an error can name their line."""
        try:
            encoding = "utf-8-sig" if codecs.lookup(charset).name == "utf-8" else charset
            return self._stack.enter_context(io.TextIOWrapper(self.stream, encoding, "surrogateescape"))
        except (LookupError, ValueError) as error:
            raise InputError(f"--charset {quoted(charset)} is not a text encoding.") from error

    def seekable(self) -> IO[bytes]:
        """The same bytes from their start, for the formats that keep their index at the end."""
        if not self._on_disk:
            copy = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(self.stream, copy)
            self.stream, self._on_disk = copy, True
        self.stream.seek(0)
        return self.stream


@contextmanager
def unpack(path: Path | None, members: Sequence[str]) -> Iterator[Iterator[Content]]:
    """Yield the unpacked file (None is standard input): one Content, or one for each of a zip's `members`."""
    with ExitStack() as stack:
        if path is not None:
            outer = Content(path.name, stack.enter_context(path.open("rb")), stack, path.is_file())
        elif sys.stdin is None or sys.stdin.isatty():
            raise InputError("nothing is piped in.")
        else:
            piped = io.BufferedReader(sys.stdin.buffer)  # type: ignore[type-var]
            outer = Content("", stack.enter_context(piped), stack)
        yield _layers(outer, members, stack, _MAX_LAYERS)


def _layers(content: Content, members: Sequence[str], stack: ExitStack, left: int) -> Iterator[Content]:
    if left < 0:
        raise InputError(f"it is packed more than {_MAX_LAYERS} times over.")
    if content.start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        archive = stack.enter_context(zipfile.ZipFile(content.seekable()))
        if _PARTS_OF_WORKBOOKS.intersection(archive.namelist()):
            yield content
            return
        for name in _choose(archive.namelist(), members):
            try:
                member = stack.enter_context(archive.open(name))
            except RuntimeError as error:  # the member is encrypted, or zipfile lacks its compression method
                raise InputError(f"{quoted(name)} cannot be unpacked: {error}") from error
            yield from _layers(Content(PurePosixPath(name).name, member, stack), (), stack, left - 1)
        return
    for magic, decompress in _DECOMPRESSORS.items():
        if content.start.startswith(magic):
            inner = Content(content.name, stack.enter_context(decompress(content.stream)), stack)
            yield from _layers(inner, members, stack, left - 1)
            return
    yield content


def _choose(names: list[str], members: Sequence[str]) -> list[str]:
    data = [name for name in names if not _NOT_DATA.search(name)]
    if not members and len(data) != 1:
        found = f"{listed(data)}. Choose one with --member" if data else "no data file"
        raise InputError(f"the zip holds {found}.")
    chosen = []
    for member in members:
        alike = [member] if member in names else [name for name in data if name.endswith(f"/{member}")]
        if len(alike) != 1:
            raise InputError(f"--member {quoted(member)} is not one of the zip's files: {listed(data)}.")
        chosen += alike
    return chosen or data
