"""The catalogue. Downloads come from a server that the test starts, with made-up content."""

import gzip
import hashlib
import io
import socket
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from driftknn_producers import catalogue
from driftknn_producers.catalogue import DATASETS, fetch, is_available
from driftknn_producers.download import DatasetMissing
from driftknn_producers.options import SourceOptions
from driftknn_producers.sources import open_source

ELECTRICITY = b"1,2,3,4,5,?,?,6,UP\n1,2,4,4,5,7,8,6,DOWN\n"
COVERTYPE = b"1," * 54 + b"7\n"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_response(self.server.status)
        self.send_header("Content-Length", len(self.server.content) + self.server.withheld)
        self.end_headers()
        self.wfile.write(self.server.content)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "cache" / "driftknn"


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status, server.withheld = 0, 200, 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def publish(server, monkeypatch):
    """`publish(name, content)` points an entry of the catalogue at the local server, and returns it."""

    def publish(name, content, port=server.server_port, **changes):
        server.content = content
        url = f"http://127.0.0.1:{port}/{DATASETS[name].download.file}"
        download = replace(DATASETS[name].download, url=url, sha256=sha256(content), **changes)
        monkeypatch.setitem(catalogue.DATASETS, name, replace(DATASETS[name], download=download))
        return DATASETS[name]

    return publish


def test_a_download_shows_progress_and_is_made_once(publish, server, read_all, cache, capsys):
    dataset = publish("electricity", ELECTRICITY)
    assert not is_available(dataset)
    table = read_all("electricity", offline=False)
    assert (table.features["vicprice"], table.labels) == ([None, 7], ["UP", "DOWN"])
    printed = capsys.readouterr()
    assert "Downloading electricity" in printed.err
    assert f"{len(ELECTRICITY)}/{len(ELECTRICITY)} bytes" in printed.err
    assert printed.out == ""
    assert is_available(dataset)
    assert fetch(dataset) == cache / "elec2.data"
    assert server.requests == 1


def test_a_download_goes_to_the_data_folder_unless_that_is_read_only(publish, tmp_path, cache):
    dataset = publish("electricity", ELECTRICITY)
    assert fetch(dataset, tmp_path / "new") == tmp_path / "new" / "elec2.data"
    (locked := tmp_path / "locked").mkdir(0o555)
    assert fetch(dataset, locked) == cache / "elec2.data"
    assert list(locked.iterdir()) == []


@pytest.mark.parametrize(
    ("fault", "cause"),
    [({"status": 404}, "404"), ({"content": b"other"}, "checksum differs"), ({"withheld": 9}, "Incomplete")],
)
def test_a_failed_download_leaves_nothing_and_says_what_to_put_where(publish, server, cache, fault, cause):
    dataset = publish("electricity", ELECTRICITY)
    vars(server).update(fault)
    with pytest.raises(DatasetMissing, match=cause) as caught:
        fetch(dataset)
    assert f"Get {dataset.download.url} and put it at {cache / 'elec2.data'}" in str(caught.value)
    assert list(cache.iterdir()) == []


def test_no_connection(publish, capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(DatasetMissing, match=r"\(Connection refused\)"):
            fetch(publish("electricity", ELECTRICITY, port=closed.getsockname()[1]))
    assert capsys.readouterr().err == ""


def test_offline_asks_no_server(publish, server):
    with pytest.raises(DatasetMissing, match="--offline"):
        fetch(publish("electricity", ELECTRICITY), offline=True)
    assert server.requests == 0


def test_a_damaged_cache_is_mended_but_the_users_file_is_left_alone(publish, tmp_path, cache):
    dataset = publish("electricity", ELECTRICITY)
    for folder in (tmp_path, cache):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "elec2.data").write_bytes(ELECTRICITY[:19])
    assert not is_available(dataset, tmp_path)
    with pytest.raises(DatasetMissing, match="is not the published file"):
        fetch(dataset, tmp_path)
    assert fetch(dataset).read_bytes() == ELECTRICITY
    assert (tmp_path / "elec2.data").read_bytes() == ELECTRICITY[:19]


def test_covertype_from_its_zip_or_from_the_file_in_it(publish, read_all, tmp_path):
    content = zipped({"covtype.info": "words", "covtype.data.gz": gzip.compress(COVERTYPE)})
    publish("covertype", content, extracted=("covtype.data.gz", sha256(COVERTYPE)))
    (tmp_path / "covtype.data.gz").write_bytes(gzip.compress(COVERTYPE, 1))
    extracted = read_all("covertype", data_dir=tmp_path)
    assert (len(extracted.features), extracted.labels) == (54, [7])
    assert read_all("covertype", offline=False) == extracted


def test_poker_is_the_training_file_and_then_the_testing_file(publish, read_all):
    hand = "1,2," * 5
    publish(
        "poker", zipped({"poker-hand-testing.data": hand + "0", "poker-hand-training-true.data": hand + "9"})
    )
    assert read_all("poker", offline=False).labels == [9, 0]


def test_gas_is_its_batches_in_number_order(publish, read_all):
    names = sorted(range(1, 11), key=str)
    publish("gas", zipped({f"Dataset/batch{number}.dat": f"1 1:{number} 128:1 \n" for number in names}))
    table = read_all("gas", offline=False)
    assert (len(table.features), table.features["f1"]) == (128, list(range(1, 11)))


def test_airlines_keeps_its_text_as_categories(publish, read_all):
    header = "@relation a\n@attribute Airline {9E,XY}\n@attribute DayOfWeek {1,2,3}\n@attribute Delay {0,1}\n"
    publish("airlines", f"{header}@data\n9E,3,1\nXY,2,0\n".encode())
    table = read_all("airlines", offline=False)
    assert (table.features, table.labels) == ({"Airline": ["9E", "XY"], "DayOfWeek": [3, 2]}, [1, 0])


@pytest.mark.parametrize("name", ["sea", "electricity", "electricity-normalized", "covertype"])
def test_real_datasets_match_their_entries(data_dir, name):
    source = open_source(name, SourceOptions(data_dir=data_dir, offline=True, batch_size=50_000))
    labels = [label for chunk in source.chunks() for label in chunk.labels]
    entry = DATASETS[name]
    assert (len(labels), len(source.columns), len(set(labels))) == (entry.rows, entry.columns, entry.classes)
    assert source.notes == ()


def test_raw_electricity_has_its_date_and_its_gaps(data_dir, read_all):
    features = read_all("electricity", data_dir=data_dir).features
    assert all(isinstance(value, float) for value in features["date"])
    assert features["vicprice"].count(None) == 17_424


@pytest.mark.parametrize(("name", "categories"), [("airlines", 3), ("poker", 0), ("gas", 0)])
def test_the_start_of_a_dataset_opens_by_path_and_never_by_name(
    data_dir, read_all, tmp_path, name, categories
):
    prefixes = list(data_dir.glob(f"{name}-first-*"))
    if not prefixes:
        pytest.skip(f"the data folder has no {name}-first-* file")
    features = read_all(prefixes[0]).features
    assert len(features) == DATASETS[name].columns
    assert sum(isinstance(cells[0], str) for cells in features.values()) == categories
    (tmp_path / prefixes[0].name).symlink_to(prefixes[0])
    assert not is_available(DATASETS[name], tmp_path)
