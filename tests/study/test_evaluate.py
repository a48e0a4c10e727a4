"""`driftknn evaluate`: its figures, its ranking, its advice and its files."""

import csv
import gzip
import tomllib

import numpy as np
import pytest
from sklearn import metrics
from sklearn.neighbors import KNeighborsClassifier

from driftknn.core.settings import ModelSettings
from driftknn_cli.grid import effective
from driftknn_cli.options import unused_option_notes
from tests.support.processes import run_driftknn

SMALL = ("sea-f1", "--limit", 3000, "--batch-size", 500)


def save(path, header, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def load(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def deployed(out):
    return tomllib.loads(out[out.index("[streams.") :])["streams"]


def test_predictions_and_figures_are_those_of_scikit_learn(driftknn, tmp_path):
    random = np.random.default_rng(0)
    values = random.random((1030, 3))
    labels = np.where(values[:, 0] + 0.3 * random.random(1030) > 0.8, "up", "down")
    save(tmp_path / "a.csv", "abcy", ([*row, label] for row, label in zip(values, labels, strict=True)))
    options = ("--distance", "manhattan", "--batch-size", 200, "--window", 200)
    (record,) = driftknn("evaluate", "a.csv", *options, "--predictions", "p.csv", "--json").records

    peer, expected = KNeighborsClassifier(3, metric="manhattan"), []
    for start in range(200, 1030, 200):
        peer.fit(values[start - 200 : start], labels[start - 200 : start])
        expected += peer.predict(values[start : start + 200]).tolist()
    truth = labels[200:]
    assert load(tmp_path / "p.csv") == [
        ["row", "prediction", "label"],
        *([str(row), *pair] for row, pair in enumerate(zip(expected, truth, strict=True), 200)),
    ]
    assert (record["distance"], record["normalization"]) == ("manhattan", "none")
    assert (record["rows"], record["correct"]) == (830, (truth == expected).sum())
    assert record["accuracy"] == record["correct"] / 830
    lifetime = record["quality"]["lifetime"]
    assert lifetime["kappa"] == pytest.approx(metrics.cohen_kappa_score(truth, expected), abs=1e-6)
    assert lifetime["macro_f1"] == pytest.approx(metrics.f1_score(truth, expected, average="macro"), abs=1e-6)
    assert lifetime["majority"] == pytest.approx((truth == "down").mean(), abs=1e-6)
    latest = labels[199::200].repeat(200)[:830]
    assert lifetime["no_change"] == pytest.approx((truth == latest).mean(), abs=1e-6)


def test_a_grid_gives_what_each_configuration_gives_alone(driftknn):
    grid = driftknn("evaluate", *SMALL, "--distance", "cosine,minkowski", "--p", "1,3", "--json").records
    assert [(each["distance"], each.get("p")) for each in grid] == [
        ("cosine", None),  # once, as p has no bearing on it
        ("minkowski", 1),
        ("minkowski", 3),
    ]
    (alone,) = driftknn("evaluate", *SMALL, "--distance", "minkowski", "--p", 3, "--json").records
    assert alone["quality"] == grid[2]["quality"] != grid[1]["quality"]


def test_full_is_marked_and_not_recommended_even_when_it_is_best(driftknn):
    ran = driftknn("evaluate", "sea-f3", "--distance", "euclidean", "--normalization", "none,full,first")
    lines = ran.out.splitlines()
    top = next(index for index, line in enumerate(lines) if "rows/s" in line) + 1
    assert lines[top].split()[:5] == ["-", "euclidean", "/", "full", "(leaks)"]
    assert [line.split()[0] for line in lines[top + 1 : top + 5]] == ["1", "2", "majority", "no-change"]
    assert "leaks the future" in ran.out
    assert deployed(ran.out)["sea-f3"]["normalization"] == lines[top + 1].split()[3]
    assert max(map(len, lines)) <= 80


def test_nothing_is_recommended_if_everything_leaks(driftknn, page, tmp_path):
    ran = driftknn("evaluate", *SMALL, "--normalization", "full", "--report", "r.html")
    for text in (ran.out, page(tmp_path / "r.html").text):
        assert "Nothing is recommended" in text
        assert "driftknn worker" not in text
    ran = driftknn("evaluate", *SMALL, "--normalization", "full", "--json")
    assert ran.records[0]["leaks_future"] is True
    assert "leaks the future" in ran.err


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"distance": "minkowski", "p": 3.0, "normalization": "window", "scaler": "robust", "k": 7},
        {"distance": "mahalanobis", "spread": "first", "window": 700, "training": "frozen"},
        {"auto": True},
    ],
    ids=str,
)
def test_the_printed_table_gives_its_stream_the_winner_whatever_the_workers_options(driftknn, settings):
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in settings.items()]
    table = deployed(driftknn("evaluate", *SMALL, *flags).out)["sea-f1"]
    for worker in (ModelSettings(), ModelSettings(auto=True, k=9, window=5, training="frozen")):
        assert effective(worker.updated(table)) == effective(ModelSettings(**settings))


def test_the_target_and_its_classes_are_named_everywhere(driftknn, page, tmp_path):
    rows = [["yes", 910.5, "gold"], ["no", 12.5, "<b>asic"], ["no", 15, "<b>asic"]] * 3
    save(tmp_path / "my plans.csv", ["fraud", "amount", "plan"], rows)
    ran = driftknn("evaluate", "my plans.csv", "--report", "r.html")
    named = "Target 'plan', with 2 classes: '<b>asic', 'gold'"
    assert ran.out.splitlines()[0] == named
    assert named in page(tmp_path / "r.html").text
    assert list(deployed(ran.out)) == ["my plans"]
    (record,) = driftknn("evaluate", "my plans.csv", "--target", "Fraud", "--json").records
    assert (record["target"], record["classes"]) == ("fraud", ["no", "yes"])


@pytest.mark.parametrize(("rows", "size"), [(2, 1), (300, 30), (1000, 100), (1099, 109), (1100, 1000)])
def test_a_short_source_gets_a_smaller_batch(driftknn, tmp_path, rows, size):
    ran = driftknn("evaluate", "sea", "--limit", rows, "--json", "--predictions", "p.csv")
    assert [(record["batch_size"], record["rows"]) for record in ran.records] == [(size, rows - size)]
    assert [int(row[0]) for row in load(tmp_path / "p.csv")[1:]] == list(range(size, rows))
    assert (f"so the batch size is {size}." in ran.err) == (size < 1000)


def test_a_winner_below_a_baseline_comes_with_a_warning(driftknn, tmp_path):
    random = np.random.default_rng(0)
    save(tmp_path / "a.csv", "ay", ([random.random(), int(random.random() < 0.2)] for _ in range(3000)))
    assert "does not beat the majority baseline" in " ".join(driftknn("evaluate", "a.csv").out.split())


def test_labels_that_a_spreadsheet_would_run_stay_text(driftknn, tmp_path):
    names = {"=1+1": "'=1+1", "@SUM(A1)": "'@SUM(A1)", "-2+3": "'-2+3", "-1.5": "-1.5", 'a,"b"': 'a,"b"'}
    save(tmp_path / "a.csv", ["x", "class"], list(enumerate(names)) * 6)
    assert driftknn("evaluate", "a.csv", "--batch-size", 15, "--predictions", "p.csv").code == 0
    assert [row[1:] for row in load(tmp_path / "p.csv")[1:6]] == [[each, each] for each in names.values()]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("sea", "--limit", 800, "--batch-size", 1000), "Try --batch-size 80"),
        (("sea", "--k", "1,3", "--predictions", "old.txt"), "--predictions takes one configuration"),
        (("old.txt", "--report", "./old.txt"), "are the same file"),
        (("absent.csv", "--report", "old.txt"), "neither a file nor a dataset"),
        (("sea", "--report", "absent/r.html"), "--report: cannot write"),
        (("sea", "--predictions", "."), "is a folder"),
    ],
)
def test_a_mistake_is_named_and_costs_no_file(driftknn, tmp_path, args, message):
    (tmp_path / "old.txt").write_text("kept")
    ran = driftknn("evaluate", *args)
    assert (ran.code, ran.out) == (2, "")
    assert message in ran.err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.txt": "kept"}


def test_a_packed_pipe_gives_what_the_file_gives(driftknn, tmp_path):
    rows = [[*row, int(row[0] > 0.5)] for row in np.random.default_rng(0).random((2500, 2))]
    (tmp_path / "a.gz").write_bytes(gzip.compress(save(tmp_path / "a.csv", "aby", rows).read_bytes()))
    with (tmp_path / "a.gz").open("rb") as piped:
        done = run_driftknn("evaluate", "-", "--normalization", "full", "--predictions", "p.csv", stdin=piped)
    assert done.returncode == 0, done.stderr
    driftknn("evaluate", "a.csv", "--normalization", "full", "--predictions", "q.csv")
    assert load(tmp_path / "p.csv") == load(tmp_path / "q.csv")


def test_a_class_that_the_output_cannot_encode_is_escaped(tmp_path):
    save(tmp_path / "a.csv", "xy", [[1, "温"], [2, "b"]])
    done = run_driftknn("evaluate", tmp_path / "a.csv", env={"PYTHONIOENCODING": "cp1252"})
    assert done.stdout.startswith("Target 'y', with 2 classes: '\\u6e29', 'b'")


@pytest.mark.parametrize("command", ["evaluate", "reproduce"])
def test_help_loads_neither_numba_nor_matplotlib(command):
    done = run_driftknn(command, "--help", env={"PYTHONPROFILEIMPORTTIME": 1})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "click" in imported
    assert not imported & {"numba", "matplotlib"}


def test_repeated_list_flags_add_up_and_win_over_a_variable(driftknn, monkeypatch, tmp_path):
    (tmp_path / "t.csv").write_text(
        "a,b,x,y\n" + "2024-01-01,9:30,1,p\n2024-01-01,9:30,no data,q\n1/1/24,9:30,-,p\n"
    )
    (tmp_path / "c.toml").write_text('drop = ["a", "b"]')
    monkeypatch.setenv("DRIFTKNN_MISSING", "no data,-")
    monkeypatch.setenv("DRIFTKNN_K", "7")
    for drop in (("--drop", "a", "--drop", "b"), ("--config", "c.toml")):
        ran = driftknn("evaluate", "t.csv", *drop, "--k", "1,2", "--k", "2,3", "--batch-size", 1, "--json")
        assert [record["k"] for record in ran.records] == [1, 2, 3]


@pytest.mark.parametrize(
    ("options", "notes"),
    [
        (("--p", 3), ["--p has no effect unless the distance is minkowski."]),
        (("--scaler", "robust"), ["--scaler has no effect while the normalization is none."]),
        (("--p", 3, "--distance", "cosine,minkowski"), []),
    ],
)
def test_an_option_without_effect_is_noted(driftknn, options, notes):
    lines = driftknn("evaluate", *SMALL, *options).err.splitlines()
    assert [line for line in lines if "no effect" in line] == notes


def test_auto_leaves_other_options_of_a_stream_without_effect():
    notes = unused_option_notes({"auto": True, "k": (5,), "training": ("frozen",)})
    assert notes == ["--k has no effect with auto, which picks its own."]


@pytest.mark.parametrize("flag", ["--predictions", "--report"])
def test_a_dash_makes_no_file(driftknn, flag, tmp_path):
    ran = driftknn("evaluate", *SMALL, flag, "-")
    assert (ran.code, list(tmp_path.iterdir())) == (2, [])
    assert f"{flag} cannot be -" in ran.err
