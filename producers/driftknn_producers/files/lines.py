"""A text file as numbered lines, a block at a time."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from io import StringIO
from itertools import chain, islice
from typing import IO

from driftknn.core.errors import InputError
from driftknn_producers.files.raw import Block, Faults

BLOCK_CHARS = 1 << 21
"""Large enough that Python's overhead per block is negligible, and small enough to bound the memory used."""
MAX_LINE_CHARS = 1 << 22
SAMPLE_LINES = 200

_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def _whole_lines(text: IO[str], chars: int) -> str:
    return text.read(chars) + text.readline(MAX_LINE_CHARS)


class Lines:
    """Reads `texts` in turn. Lines end in "\\n" whatever the file uses, and `number` is the last one read."""

    def __init__(self, texts: Iterable[IO[str]], charset: str, limit: int | None, faults: Faults) -> None:
        self.number, self.faults = 0, faults
        self._charset, self._rows_left = charset, limit
        ahead = 0 if limit else 1 << 16  # reading ahead is faster, but could wait on a pipe past the limit
        chunks = (chunk for text in texts for chunk in iter(partial(_whole_lines, text, ahead), ""))
        self._unread = chain.from_iterable(map(StringIO, chunks))

    def peek(self) -> list[str]:
        """The next lines, without consuming them: a sample large enough to detect the file's format."""
        sample = self._read(SAMPLE_LINES, MAX_LINE_CHARS)
        self._unread = chain(sample, self._unread)
        self._check(sample[: self._rows_left])
        return sample

    def __iter__(self) -> Iterator[str]:
        return (taken[0] for taken in iter(partial(self._take, 1), []))

    def skip(self, count: int) -> None:
        deque(islice(self, count), maxlen=0)

    def blocks(self) -> Iterator[tuple[int, list[str]]]:
        """Yield blocks of lines, each with the number of its first line."""
        while taken := self._take(self._rows_left):
            yield self.number - len(taken) + 1, taken

    def count(self, block: Block) -> Block:
        """Count a block's rows towards --limit, so that no line past the limit is read."""
        if self._rows_left is not None:
            self._rows_left -= len(block.line_numbers)
        return block

    def _take(self, max_lines: int | None) -> list[str]:
        self._check(taken := self._read(max_lines, BLOCK_CHARS))
        self.number += len(taken)
        return taken

    def _read(self, max_lines: int | None, chars: int) -> list[str]:
        lines: list[str] = []
        unread = islice(self._unread, max_lines)
        try:  # several lines at a time is faster, but few, since any of them may be very long
            while chars > 0 and (more := list(islice(unread, 1 + min(len(lines), chars >> 16)))):
                lines += more
                chars -= len("".join(more))
        except UnicodeError as error:
            raise self._not_text("it") from error
        return lines

    def _check(self, lines: list[str]) -> None:
        text = "".join(lines)
        if ("\0" in text or not text.isascii()) and (bad := _NOT_TEXT.search(text)):
            line = self.number + 1 + text.count("\n", 0, bad.start())
            raise self._not_text(f"line {line} holds a NUL, so it" if bad[0] == "\0" else f"line {line}")
        if len(text) >= MAX_LINE_CHARS and len(longest := max(lines, key=len)) >= MAX_LINE_CHARS:
            line = self.number + 1 + lines.index(longest)
            raise InputError(f"line {line} is longer than the limit of {MAX_LINE_CHARS:,} characters.")

    def _not_text(self, where: str) -> InputError:
        return InputError(
            f"{where} is not {self._charset} text. Name the file's encoding with --charset: Excel writes "
            'cp1252 for "CSV" and utf-16 for "Unicode Text".'
        )
