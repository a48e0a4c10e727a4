"""A text file as numbered lines, a block at a time."""

import io
import re
from collections.abc import Iterator
from typing import IO

from driftknn.core.errors import InputError
from driftknn_producers.files.raw import Block

BLOCK_CHARS = 1 << 21
"""Large enough that Python's overhead per block is negligible, and small enough to bound the memory used."""
MAX_LINE_CHARS = 1 << 22
SAMPLE_LINES = 200

_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


class Lines:
    """Reads lines, each ending in "\\n" whatever the file uses. `number` is that of the last line read."""

    def __init__(self, text: IO[str], charset: str, limit: int | None) -> None:
        self.number = 0
        self._charset = charset
        self._rows_left = limit
        self._buffered: list[str] = []
        self._text = text

    def peek(self) -> list[str]:
        """The next lines, without consuming them: a sample large enough to detect the file's format."""
        self._buffered = self._fill_buffer(SAMPLE_LINES, MAX_LINE_CHARS)
        self._check(self._buffered[: self._rows_left])
        return list(self._buffered)

    def __iter__(self) -> Iterator[str]:
        while taken := self._take(1):
            yield taken[0]

    def blocks(self) -> Iterator[tuple[int, list[str]]]:
        """Yield blocks of lines, each with the number of its first line."""
        while taken := self._take(self._rows_left):
            yield self.number - len(taken) + 1, taken

    def count(self, block: Block) -> Block:
        """Count a block's rows towards --limit, so that lines past the limit cannot cause an error."""
        if self._rows_left is not None:
            self._rows_left -= len(block.line_numbers)
        return block

    def _take(self, max_lines: int | None) -> list[str]:
        lines = self._fill_buffer(max_lines, BLOCK_CHARS)
        taken = lines[:max_lines]
        self._buffered = lines[len(taken) :]
        self._check(taken)
        self.number += len(taken)
        return taken

    def _fill_buffer(self, count: int | None, chars: int) -> list[str]:
        """The buffered lines, and more from the file until there are `count` lines or `chars` characters."""
        lines = self._buffered
        size = sum(map(len, lines))
        try:
            if count is None and size < chars:  # one large read is twice as fast as reading line by line
                text = self._text.read(chars - size) + self._text.readline(MAX_LINE_CHARS)
                return lines + io.StringIO(text).readlines()
            while (
                size < chars and len(lines) < (count or 0) and (line := self._text.readline(MAX_LINE_CHARS))
            ):
                lines.append(line)
                size += len(line)
        except UnicodeError as error:
            raise self._not_text("it") from error
        return lines

    def _check(self, lines: list[str]) -> None:
        text = "".join(lines)
        if ("\0" in text or not text.isascii()) and (bad := _NOT_TEXT.search(text)):
            line = self.number + 1 + text.count("\n", 0, bad.start())
            raise self._not_text(f"line {line} holds a NUL, so it" if bad[0] == "\0" else f"line {line}")
        if lines and len(lines[-1]) >= MAX_LINE_CHARS:
            line = self.number + len(lines)
            raise InputError(f"line {line} is longer than the limit of {MAX_LINE_CHARS:,} characters.")

    def _not_text(self, where: str) -> InputError:
        return InputError(
            f"{where} is not {self._charset} text. Name the file's encoding with --charset: Excel writes "
            'cp1252 for "CSV" and utf-16 for "Unicode Text".'
        )
