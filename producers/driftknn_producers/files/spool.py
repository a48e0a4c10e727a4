"""Blocks kept in a temporary file, so that memory does not grow with the data."""

import os
import tempfile
import weakref
from collections.abc import Iterator
from itertools import pairwise

import pyarrow as pa

from driftknn.core.errors import InputError

_OPTIONS = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


class Spool:
    """Blocks may differ in schema. The file has no name on disk, so it disappears when the process ends."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._offsets = [0]
        weakref.finalize(self, self._file.close)

    def append(self, block: pa.RecordBatch) -> None:
        packed = pa.BufferOutputStream()
        with pa.ipc.new_stream(packed, block.schema, options=_OPTIONS) as writer:
            writer.write_batch(block)
        try:
            self._offsets.append(self._offsets[-1] + self._file.write(packed.getvalue()))
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"its rows cannot be kept in {tempfile.gettempdir()} ({error.strerror}). "
                "Set TMPDIR to a folder with room."
            ) from error

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        # pread uses no shared file position, so threads and forked processes can read at once.
        for start, end in pairwise(self._offsets):
            packed = os.pread(self._file.fileno(), end - start, start)
            options = pa.ipc.IpcReadOptions(use_threads=False)
            yield pa.ipc.open_stream(packed, options=options).read_next_batch()
