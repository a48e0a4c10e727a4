"""The report of `driftknn evaluate`, and what is recorded for it."""

import csv
from collections import Counter

import numpy as np
import pytest

from driftknn.core.settings import ModelSettings
from driftknn_cli.evaluation.recording import MAX_STRETCHES, Recording
from driftknn_cli.evaluation.report import MAX_CLASSES, confusion, features_by_drift
from driftknn_cli.evaluation.run import run
from driftknn_cli.report import charts
from driftknn_producers.options import SourceOptions
from driftknn_producers.sources import open_source

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


def test_the_tables_agree_with_the_json(driftknn, page, tmp_path):
    grid = ("--distance", "cosine,manhattan", "--normalization", "full,none,current", "--k", "1,5")
    records = driftknn("evaluate", "sea-f1", "--limit", 12000, *grid, "--report", "r.html", "--json").records
    report = page(tmp_path / "r.html")

    header, *rows = report.tables["Distance and normalization"]
    assert header == ["distance", "none", "current", "full leaks"]
    assert [row[0] for row in rows] == ["manhattan", "cosine"]
    for distance, *cells in rows:
        for policy, cell in zip(("none", "current", "full"), cells, strict=True):
            alike = [r for r in records if (r["distance"], r["normalization"]) == (distance, policy)]
            best = max(alike, key=lambda record: record["correct"])
            assert cell == f"{best['accuracy']:.4f} k={best['k']}"

    ranked = sorted((f"{record['accuracy']:.4f}" for record in records), reverse=True)
    assert [row[2] for row in report.tables["Ranking"][1:-2]] == ranked
    winner = max((r for r in records if not r["leaks_future"]), key=lambda record: record["correct"])
    counts = np.array(
        [[int(n.replace(",", "")) for n in row[1:3]] for row in report.tables["Confusion matrix"][1:]]
    )
    assert (counts.sum(), counts.trace()) == (winner["rows"], winner["correct"])
    assert {"majority baseline", "no-change baseline"} <= set(report.charts[0])
    assert not any("full" in text for text in report.charts[0])
    assert len(report.charts) == 3 + 3


def test_the_leaders_of_auto_are_shown(driftknn, page, tmp_path):
    ran = driftknn("evaluate", "sea-f3", "--limit", 5000, "--auto", "--report", "r.html", "--json")
    report, leaders = page(tmp_path / "r.html"), ran.records[0]["leaders"]
    at_the_end = {name: last for name, _, last in report.tables["The leaders of auto"][1:] if last != "-"}
    assert at_the_end == {leader["name"]: f"{leader['weight']:.3f}" for leader in leaders} != {}
    assert (
        0 < sum(float(row[1]) for row in report.tables["The leaders of auto"][1:] if row[1] != "-") <= 1.005
    )
    assert "weight" in report.charts[1]


def test_names_from_the_data_stay_text(driftknn, page, tmp_path):
    names = ["<script>alert(1)</script>", "$\\frac{$ {{ 7*7 }}", '"><img src=x> 温度', "[red]\x1b[2J"]
    path = tmp_path / "<u>[bold]\x1b[31m.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [[row % 4, row % 3, row % 5, row % 7, names[row % 4] + "!"] for row in range(200)]
        csv.writer(file).writerows([[*names, "class"], *rows])
    ran = driftknn("evaluate", path, "--batch-size", 50, "--report", "r.html")
    assert ran.out.splitlines()[1] == "<u>[bold]\\x1b[31m: 150 rows scored"
    report, shown = page(tmp_path / "r.html"), [name.replace("\x1b", "\\x1b") for name in names]
    assert "u" not in report.tags
    assert "\x1b" not in report.text + ran.out + ran.err
    assert {row[0] for row in report.tables["Confusion matrix"][1:]} == {name + "!" for name in shown}
    assert all(name in report.text.partition("Feature ranges")[2] for name in shown)


def test_a_name_in_a_chart_stays_text(page, tmp_path):
    chart = charts.box_plots({"$\\frac{$ <b> 温度\x00": [np.arange(5.0)]})
    (tmp_path / "r.html").write_text(f'<img src="{charts.data_uri(chart)}">')
    assert "$\\frac{$ <b> 温度\\x00" in page(tmp_path / "r.html").charts[0]


@pytest.mark.parametrize(
    ("row", "charted"),
    [
        (lambda n: f"{(-1) ** n * 1.7e308},{n % 3 * 5e-324},7,,{n % 2}", 3),
        (lambda n: f"{'xy'[n % 2]},u,v,w,{n % 2}", 0),
        (lambda n: f"{n if n > 25 else ''},1,2,3,{'' if 10 <= n < 20 else 'only'}", 4),
    ],
    ids=["extreme, constant and empty", "categories only", "gaps and one class"],
)
def test_odd_data_still_gives_a_report(driftknn, page, tmp_path, row, charted):
    (tmp_path / "a.csv").write_text("a,b,c,d,class\n" + "".join(row(n) + "\n" for n in range(40)))
    ran = driftknn("evaluate", "a.csv", "--batch-size", 10, "--report", "r.html")
    assert ran.code == 0, ran.err
    others = [chart for chart in page(tmp_path / "r.html").charts if "recall" not in chart]
    assert len(others) == 2 + charted


def test_stretches_add_up_to_the_whole_run():
    source = open_source("sea-f1", SourceOptions(limit=20_550, batch_size=100))
    recording = Recording(source, 1)
    (outcome,) = run(source, [ModelSettings()], 3, 10, [recording], lambda rows: None)
    assert len(recording.middles) <= MAX_STRETCHES
    scored = np.diff(recording.edges) - 100 * (recording.edges[:-1] == 0)
    lifetime = outcome.quality["lifetime"]
    assert recording.accuracy(0) @ scored == pytest.approx(outcome.correct)
    assert recording.baselines()["no-change"] @ scored / outcome.rows == pytest.approx(
        lifetime["no_change"], abs=1e-6
    )
    assert recording.high[0, [0, 50, -1]] == pytest.approx([10, 100, 1000], rel=0.05)
    assert features_by_drift(recording)[0] == 0


def test_rare_classes_are_gathered_and_unlabelled_rows_left_out():
    pairs = Counter({(n, n): 100 - n for n in range(20)}) + Counter({(0, 19): 25, (None, 0): 9})
    rows = confusion(pairs)
    assert [row.name for row in rows] == [*range(MAX_CLASSES), None]
    assert (rows[0].counts[-1], rows[0].recall, rows[0].precision) == (25, 0.8, 1)
    assert sum(sum(row.counts) for row in rows) == pairs.total() - 9


def test_lines_that_coincide_have_their_markers_at_different_rows():
    rows, line = np.arange(100.0), np.full(100, 0.5)
    chart = charts.accuracy_over_time(rows, dict.fromkeys("abcd", line), dict.fromkeys("ef", line))
    marks = [each for each in chart.axes[0].lines if each.get_linestyle() == "None"]
    marked = np.concatenate([each.get_xdata() for each in marks])
    assert len(set(marked)) == len(marked)
    assert len({each.get_marker() for each in marks}) == len({each.get_color() for each in marks}) == 6
