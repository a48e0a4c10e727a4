"""Paths, compression and standard input."""

import bz2
import gzip
import io
import lzma
import os
import subprocess
import sys
import threading
import zipfile

import pandas as pd
import pytest

from driftknn.core.errors import InputError
from driftknn_producers.options import SourceOptions
from driftknn_producers.sources import open_source

TEXT = b"x,y\n1,a\n2,b\n3,a\n"


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


PARQUET = pd.read_csv(io.BytesIO(TEXT)).to_parquet()
PACKED = {
    "plain": TEXT,
    "gzip": gzip.compress(TEXT),
    "joined gzip": gzip.compress(TEXT[:6]) + gzip.compress(TEXT[6:]),
    "bzip2": bz2.compress(TEXT),
    "xz": lzma.compress(TEXT),
    "zip from a Mac": zipped({"d/": "", "d/t.csv": TEXT, "__MACOSX/d/._t.csv": "?", "d/README.txt": "hi"}),
    "gzip in a zip": zipped({"t.csv.gz": gzip.compress(TEXT)}),
    "Parquet": PARQUET,
    "Parquet in a zip": zipped({"t.parquet": PARQUET}),
}


@pytest.mark.parametrize("form", PACKED)
def test_the_content_tells_the_packing(read, form):
    table = read(PACKED[form], "download")
    assert (table.features, table.labels) == ({"x": [1, 2, 3]}, ["a", "b", "a"])


@pytest.mark.parametrize("form", PACKED)
def test_standard_input_can_be_read_again_and_by_two_at_once(monkeypatch, form):
    reader, writer = os.pipe()
    os.write(writer, PACKED[form])
    os.close(writer)
    with open(reader) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        source = open_source("-", SourceOptions(batch_size=2))
    both = [(one.labels, two.labels) for one, two in zip(source.chunks(), source.chunks(), strict=True)]
    assert both == [(["a", "b"], ["a", "b"]), (["a"], ["a"])]
    assert source.name == "stdin"


def test_a_limit_ends_an_endless_pipe(monkeypatch, read_all):
    with subprocess.Popen(["yes", "1,5,a"], stdout=subprocess.PIPE, text=True) as endless:
        monkeypatch.setattr(sys, "stdin", endless.stdout)
        try:
            assert read_all("-", limit=5000).labels == ["a"] * 5000
        finally:
            endless.kill()


def test_a_named_pipe(tmp_path, read_all):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[PACKED["gzip in a zip"]], daemon=True).start()
    assert read_all(pipe).labels == ["a", "b", "a"]


def test_a_zip_of_several_files(read, refusal):
    content = zipped({"d/train.csv": TEXT, "d/test.csv": b"x,y\n9,c\n"})
    assert "'d/train.csv', 'd/test.csv'. Choose one with --member" in refusal(content, "t.zip")
    assert "--member 'other.csv' is not" in refusal(content, "t.zip", member="other.csv")
    assert read(content, "t.zip", member="test.csv").labels == ["c"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(TEXT * 9999)[:-20], "cannot be read"),
        (PACKED["gzip in a zip"][:-20], "cannot be read"),
        (zipped({}), "no data file"),
        (zipped({"[Content_Types].xml": "", "xl/workbook.xml": ""}), "cannot be read"),
        (bytes(range(256)), "holds a NUL"),
    ],
    ids=["cut gzip", "cut zip", "empty zip", "no workbook", "binary"],
)
def test_what_cannot_be_unpacked(refusal, content, message):
    assert message in refusal(content)


@pytest.mark.parametrize(
    ("file", "name"), [("sales.CSV.gz", "sales"), ("v1.2.csv", "v1.2"), ("v1.2", "v1.2"), ("plain", "plain")]
)
def test_the_name(tmp_path, file, name):
    (tmp_path / file).write_bytes(TEXT)
    assert open_source(str(tmp_path / file), SourceOptions()).name == name


def test_a_source_outlives_its_file(tmp_path):
    (path := tmp_path / "t.csv").write_bytes(TEXT)
    source = open_source(str(path), SourceOptions())
    path.unlink()
    assert next(source.chunks()).labels == ["a", "b", "a"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("Electricty", "Did you mean electricity"),
        ("no/such.csv", "neither a file nor a dataset. The datasets are sea, "),
        (".", "Is a directory"),
        ("a\0b", "cannot be opened"),
    ],
)
def test_what_is_no_source(read_all, source, message):
    with pytest.raises(InputError, match=message):
        read_all(source)
