"""`driftknn reproduce`: what it runs, prints and writes."""

import csv
import signal
import subprocess

import numpy as np
import psutil
import pytest

from driftknn_cli.study import paper
from tests.support.processes import DRIFTKNN, clean_environment, wait_until


@pytest.fixture
def poker(tmp_path):
    """A small file of Poker's shape."""
    cards = np.random.default_rng(0).integers(1, [5, 14] * 5, (2500, 10))
    np.savetxt(tmp_path / "my hands.csv", np.column_stack([cards, cards[:, 1] > 6]), "%d", ",")
    return "poker=my hands.csv"


def test_missing_datasets_are_named_and_the_rest_run(driftknn, page, poker, tmp_path):
    ran = driftknn("reproduce", "--tables", "v", "--file", poker, "--jobs", 2, "--out", "a/b", "--json")
    records, out = ran.records, tmp_path / "a/b"
    cells = [paper.Cell(*(record[name] for name in paper.Cell._fields)) for record in records]
    assert cells == paper.cells("V", "poker")
    assert [record["paper"] for record in records] == [paper.published()[cell] for cell in cells]
    assert [record["leaks_future"] for record in records] == [False, False, False, True] * 8
    assert "Missing, and not run: electricity, airlines, covertype, gas." in ran.err
    assert "2,500 rows from the copy my hands.csv; the paper has 1,025,010 rows" in ran.err

    options = ("--distance", "seuclidean", "--normalization", "full", "--spread", "first,window", "--json")
    frozen, refitted = driftknn("evaluate", "my hands.csv", *options).records
    cell = records[cells.index(("V", "poker", "seuclidean", "full"))]
    assert (cell["accuracy"], cell["refitted"]) == pytest.approx(
        (frozen["accuracy"], refitted["accuracy"]), abs=1e-6
    )

    assert {path.name for path in out.iterdir()} == {
        *("cells.csv", "batches.csv", "table-VI.csv", "table-VII.csv", "table-VIII.csv"),
        *("figure-5.png", "report.html"),
    }
    with (out / "cells.csv").open() as file:
        assert [float(row["accuracy"]) for row in csv.DictReader(file)] == [r["accuracy"] for r in records]
    report, first = page(out / "report.html"), records[0]
    assert "Missing, and not run: electricity, airlines, covertype, gas." in report.text
    assert report.tables["poker  (own copy, 2,500 rows)"][1][:2] == [
        "euclidean",
        f"{first['accuracy']:.3f} 0.504 +{first['accuracy'] - 0.504:.3f}",
    ]
    assert any(text.startswith("poker: rank") for text in report.charts[0])


def test_a_sea_cell_is_the_mean_of_its_seeds(driftknn, page, tmp_path):
    ran = driftknn("reproduce", "--tables", "III", "--datasets", "sea-f3", "--trials", 2, "--jobs", 2)
    options = ("--distance", "chebyshev", "--training", "frozen", "--json")
    mean = np.mean(
        [driftknn("evaluate", "sea-f3", *options, "--seed", s).records[0]["accuracy"] for s in (0, 1)]
    )
    row = next(line for line in ran.out.splitlines() if line.startswith("chebyshev")).split()
    assert [float(word.rstrip("*")) for word in row[1:4]] == pytest.approx(
        [mean, 0.714, mean - 0.714], abs=5e-4
    )
    assert max(map(len, ran.out.splitlines())) <= 80

    with (tmp_path / "reproduction/batches.csv").open() as file:
        curve = [
            r for r in csv.DictReader(file) if (r["distance"], r["normalization"]) == ("chebyshev", "none")
        ]
    assert [int(point["batch"]) for point in curve] == list(range(1, 40))
    assert np.mean([float(point["accuracy"]) for point in curve]) == pytest.approx(mean)
    (figure,) = page(tmp_path / "reproduction/report.html").charts
    assert {"(a) trained once, not scaled", *paper.DISTANCES} <= set(figure)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("--tables", "III", "--datasets", "poker"), "no cell in common"),
        (("--datasets", "gas"), "--file gas=PATH"),
        (("--file", "my hands.csv"), "is not NAME=PATH"),
        (("--file", "poker=absent.csv"), "absent.csv"),
        (("--file", "poker=a", "--file", "poker=b"), "two copies"),
        (("--file", "gas=my hands.csv"), "has 10 features, and gas has 128"),
        (("--file", "poker=short.csv"), "nothing to score"),
        (("--out", "short.csv/inside"), "--out: cannot write"),
        (("--trials", 0), "--trials"),
    ],
)
def test_a_mistake_is_named_before_any_work(driftknn, poker, tmp_path, args, message):
    (tmp_path / "short.csv").write_text("1,2,1,2,1,2,1,2,1,2,0\n" * 1000)
    ran = driftknn("reproduce", *args)
    assert (ran.code, ran.out) == (2, "")
    assert message in ran.err
    assert not (tmp_path / "reproduction").exists()


def test_copies_can_be_named_in_the_config_file_and_the_environment(driftknn, poker, tmp_path, monkeypatch):
    (tmp_path / "c.toml").write_text(f'file = ["{poker}", "gas=my hands.csv"]')
    assert "gas has 128" in driftknn("reproduce", "--config", "c.toml").err
    monkeypatch.setenv("DRIFTKNN_FILE", f"{poker},airlines=my hands.csv")
    assert "airlines has 7" in driftknn("reproduce").err


def test_a_run_that_is_stopped_leaves_nothing_behind(tmp_path):
    command = [DRIFTKNN, "reproduce", "--datasets", "sea", "--trials", "2", "--jobs", "1", "--json"]
    environment = clean_environment({"TMPDIR": tmp_path})
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        helpers = psutil.Process(process.pid).children()
        process.send_signal(signal.SIGTERM)
        process.stdout.read()
    assert helpers
    assert process.returncode == 1
    wait_until(
        lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in helpers)
    )
    assert not list(tmp_path.iterdir())


def test_a_second_run_removes_the_first_ones_files_and_no_others(driftknn, poker, tmp_path):
    out, common = tmp_path / "reproduction", ("reproduce", "--trials", 1, "--jobs", 1)
    assert driftknn(*common, "--datasets", "poker", "--file", poker).code == 0
    (out / "figure-4.png").write_text("mine")
    ran = driftknn(*common, "--tables", "III", "--datasets", "sea-f1", "--datasets", "gas")
    assert "Skipped datasets that are in none of the chosen --tables: gas." in ran.err
    assert {path.name for path in out.glob("[ft]*")} == {"figure-3.png", "figure-4.png"}
    assert (out / "figure-4.png").read_text() == "mine"
