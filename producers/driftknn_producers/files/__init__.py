"""Read a user's file once: validate it, infer its types, and keep the rows in a temporary file.

`unpack` decompresses the file, the format's reader splits it into blocks of cells, and `inference` decides
each column's type. They raise errors without the file's name, which `load` adds.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from driftknn.core.errors import InputError
from driftknn_producers.files import arff, delimited, jsonl, libsvm, parquet
from driftknn_producers.files.inference import infer_types
from driftknn_producers.files.lines import Lines
from driftknn_producers.files.raw import RawTable
from driftknn_producers.files.unpack import READ_ERRORS, Content, unpack
from driftknn_producers.options import Format, SourceOptions
from driftknn_producers.table import Table

_FORMATS: dict[str, Format] = {
    "arff": "arff",
    "libsvm": "libsvm",
    "svm": "libsvm",
    "svmlight": "libsvm",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "json": "jsonl",
    "parquet": "parquet",
    "pq": "parquet",
}
_EXTENSIONS = re.compile(r"(?<=.)(\.[a-z][a-z0-9]{0,7})?(\.(gz|bz2|xz|zip))*$", re.IGNORECASE)


def bare_name(name: str) -> str:
    """A file's name without the extensions of its format and its compression."""
    return _EXTENSIONS.sub("", name, count=1)


def load(
    path: Path | None, options: SourceOptions, members: Sequence[str] = (), names: Sequence[str] = ()
) -> Table:
    """Read a file, or standard input for None.

    `members` are the files of a zip to read in turn, and `names` the columns of a CSV file without a header.
    """
    shown = "standard input" if path is None else str(path) if str(path).isprintable() else repr(str(path))
    try:
        with unpack(path, members or ([options.member] if options.member else [])) as contents:
            first = _read(next(contents), options, names)
            later = (block for content in contents for block in _read(content, options, names).blocks)
            return infer_types(replace(first, blocks=chain(first.blocks, later)), options)
    except InputError as error:
        raise InputError(f"{shown}: {error}") from error
    except READ_ERRORS as error:
        raise InputError(f"{shown} cannot be read: {getattr(error, 'strerror', None) or error}") from error


def _read(content: Content, options: SourceOptions, names: Sequence[str]) -> RawTable:
    if options.format == "parquet" or (options.format is None and content.start.startswith(b"PAR1")):
        return parquet.read(content.seekable(), options)
    lines = Lines(content.text(options.charset), options.charset, options.limit)
    match options.format or _format(content.name, lines):
        case "arff":
            raw = arff.read(lines, options)
        case "libsvm":
            raw = libsvm.read(lines)
        case "jsonl":
            raw = jsonl.read(lines, options)
        case "parquet":
            raise InputError("it is not a Parquet file. If it is text, name its --format.")
        case form:
            raw = delimited.read(lines, options, names, tabs=form == "tsv")
    return replace(raw, blocks=map(lines.count, raw.blocks))


def _format(name: str, lines: Lines) -> Format:
    """Detect the format. The content outranks the extension, since .data, .dat and .txt can hold anything."""
    extension = name.removeprefix(bare_name(name)).lower().lstrip(".").partition(".")[0]
    if _FORMATS.get(extension) == "parquet":
        return "parquet"
    head = [line.strip() for line in lines.peek() if line.strip()]
    uncommented = [line for line in head if not line.startswith(("%", "#"))]
    if uncommented and uncommented[0].lower().startswith(("@relation", "@attribute")):
        return "arff"
    if uncommented and jsonl.ROW_START.match(uncommented[0]):
        return "jsonl"
    if sum(bool(libsvm.ROW_START.match(line)) for line in uncommented) > len(uncommented) / 2:
        return "libsvm"
    return _FORMATS.get(extension, "csv")
