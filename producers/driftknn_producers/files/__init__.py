"""Read a user's file once: validate it, infer its types, and keep the rows in a temporary file.

`unpack` decompresses the file, the format's reader splits it into blocks of cells, and `inference` decides
each column's type. They raise errors without the file's name, which `load` adds.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from python_calamine import CalamineError

from driftknn.core.errors import InputError
from driftknn_producers.files import arff, delimited, excel, libsvm, parquet, records
from driftknn_producers.files.inference import infer_types
from driftknn_producers.files.lines import Lines
from driftknn_producers.files.raw import Faults, RawTable
from driftknn_producers.files.unpack import READ_ERRORS, Content, unpack
from driftknn_producers.options import Format, SourceOptions
from driftknn_producers.table import Table

_FORMATS: dict[str, Format] = {"arff": "arff"}
_FORMATS |= dict.fromkeys(("libsvm", "svm", "svmlight"), "libsvm")
_FORMATS |= dict.fromkeys(("jsonl", "ndjson", "json"), "jsonl")
_MAGIC: dict[bytes, Format] = {
    b"PAR1": "parquet",
    b"Obj\x01": "avro",
    excel.OLD_OR_ENCRYPTED: "excel",
    b"PK\x03\x04": "excel",  # any other zip has been unpacked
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
    faults, members = Faults(), members or ([options.member] if options.member else [])
    try:
        with unpack(path, members) as contents:
            table = infer_types(_read(contents, options, names, faults), options, faults)
    except InputError as error:
        faults.append(str(error))
    except (*READ_ERRORS, CalamineError) as error:
        raise InputError(f"{shown} cannot be read: {getattr(error, 'strerror', None) or error}") from error
    if faults:
        raise InputError(f"{shown}: " + "\nAlso, ".join(faults))
    return table


def _read(
    contents: Iterator[Content], options: SourceOptions, names: Sequence[str], faults: Faults
) -> RawTable:
    content = next(contents)
    form, notes = options.format or _MAGIC.get(content.start[:4]), list[str]()
    if form == "parquet":
        return parquet.read(content.seekable(), options)
    if form == "avro":
        return records.read_avro(content.stream, options)
    if form == "excel":
        text, notes = excel.as_csv(content.seekable(), options)
        options = options.model_copy(update={"delimiter": ","})
    else:
        text = content.text(options.charset)
    texts = chain([text], (later.text(options.charset) for later in contents))
    lines = Lines(texts, options.charset, options.limit, faults)
    match form or _format(content.name, lines):
        case "arff":
            raw = arff.read(lines, options)
        case "libsvm":
            raw = libsvm.read(lines)
        case "jsonl":
            raw = records.read_json_lines(lines, options)
        case form:
            raw = delimited.read(lines, options, names, tabs=form == "tsv")
    return replace(raw, blocks=map(lines.count, raw.blocks), notes=notes + raw.notes)


def _format(name: str, lines: Lines) -> Format:
    """Detect the format. The content outranks the extension, since .data, .dat and .txt can hold anything."""
    extension = name.removeprefix(bare_name(name)).lower().lstrip(".").partition(".")[0]
    head = [line.strip() for line in lines.peek() if line.strip()]
    uncommented = [line for line in head if not line.startswith(("%", "#"))]
    if uncommented and uncommented[0].lower().startswith(("@relation", "@attribute")):
        return "arff"
    if uncommented and records.JSON_ROW_START.match(uncommented[0]):
        return "jsonl"
    if sum(bool(libsvm.ROW_START.match(line)) for line in uncommented) > len(uncommented) / 2:
        return "libsvm"
    return _FORMATS.get(extension, "csv")
