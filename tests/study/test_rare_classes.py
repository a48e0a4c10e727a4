"""What `evaluate` and `demo` say of a rare class, and whether a winner's lead is more than noise."""

import csv
import io
import re

import numpy as np
import pytest
from rich.console import Console
from scipy import stats
from sklearn import metrics

from driftknn.core.quality.levels import LEVELS, level_of
from driftknn.core.settings import ModelSettings
from driftknn.wire.schema import OUTPUT
from driftknn_cli.demonstration.commentary import Commentary
from driftknn_cli.demonstration.view import View
from driftknn_cli.evaluation.criteria import CRITERIA, Counts
from driftknn_cli.evaluation.curves import Calibration, PrecisionRecall, brier_score
from driftknn_cli.evaluation.significance import paired_test
from driftknn_producers.options import SourceOptions
from driftknn_producers.sources import open_source
from tests.core.driving import batch, published, stream_with
from tests.support.rare import rare_batches

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


def write(path, fraud="fraud", ok="ok", batches=11):
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["a", "b", "c", "kind"])
        for rows, labels in rare_batches(batches, share=0.02):
            writer.writerows(
                [*row, fraud if label == "fraud" else ok] for row, label in zip(rows, labels, strict=True)
            )
    return path


@pytest.fixture
def payments(tmp_path):
    return write(tmp_path / "payments.csv")


def read(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def flowed(ran):
    assert ran.code == 0, ran.err
    return " ".join(ran.out.split())


def test_a_rare_class_is_shown_unasked(driftknn, payments, page, tmp_path):
    ran = driftknn("evaluate", payments, "--predictions", "p.csv", "--report", "r.html")
    rows = read("p.csv")
    assert list(rows[0]) == ["row", "prediction", "label"]
    pair = [row["label"] for row in rows], [row["prediction"] for row in rows]
    recall, precision = (f(*pair, pos_label="fraud") for f in (metrics.recall_score, metrics.precision_score))
    assert f" {recall:.3f} {precision:.3f} " in flowed(ran)
    assert "Recall and precision are for the class 'fraud'" in flowed(ran)
    assert max(map(len, ran.out.splitlines())) <= 80
    report = page(tmp_path / "r.html")
    assert f"recall of fraud{recall:.3f}" in report.text
    assert {"precision", "recall"} <= set(report.charts[1])
    assert "share of the vote" in report.charts[2]
    assert "recall" not in driftknn("evaluate", "sea", "--limit", 3000).out


@pytest.mark.parametrize("positive", [None, "fraud"])
def test_the_demo_shows_it_too(payments, positive):
    stream, settings = stream_with(positive=positive), ModelSettings(positive=positive)
    view = View(open_source(str(payments), SourceOptions()), {"s": settings}, None, paced=False)
    for number, (rows, labels) in enumerate(rare_batches(4, share=0.02)):
        for (value,) in published(stream.handle(batch(number, rows, labels)))[1:]:
            view.add(score := OUTPUT.validate_json(value).model_dump(exclude_unset=True))
    console = Console(file=io.StringIO(), width=80)
    console.print(view._render(console))
    shown, lifetime = console.file.getvalue(), score["quality"]["lifetime"]
    recall, precision = lifetime["recall"][1]["recall"], lifetime["precision"][1]["precision"]
    assert re.search(f"class 'fraud' +recall {recall:.3f}, precision {precision:.3f}", shown)
    assert ("average precision" in shown) == bool(positive)


def test_the_probability_column_gives_the_figures(driftknn, payments, page, tmp_path):
    options = ("--positive", "fraud", "--threshold", 0.3, "--k", 9, "--report", "r.html", "--json")
    (record,) = driftknn("evaluate", payments, *options, "--predictions", "p.csv").records
    rows = read("p.csv")
    assert list(rows[0]) == ["row", "prediction", "label", "probability"]
    assert all((row["prediction"] == "fraud") == (float(row["probability"]) >= 0.3) for row in rows)
    pair = [row["label"] == "fraud" for row in rows], [float(row["probability"]) for row in rows]
    area = record["quality"]["lifetime"]["average_precision"]
    assert area == pytest.approx(metrics.average_precision_score(*pair), abs=1e-6)
    report = page(tmp_path / "r.html")
    assert f"The Brier score is {metrics.brier_score_loss(*pair):.4g}." in report.text
    assert "at the threshold" in report.charts[1]
    assert "probability" in report.charts[2]
    assert len({len(row) for row in report.tables["Ranking"][:2]}) == 1


@pytest.mark.parametrize(
    ("fraud", "ok", "typed"),
    [
        (1, 0, "1"),
        (1, 0, '"1"'),
        ("1", "none", "1"),
        ("true", "false", "1"),
        (True, False, "TRUE"),
        (1.0, 0.0, "1.0"),
    ],
)
def test_the_class_is_found_as_it_is_typed(driftknn, tmp_path, fraud, ok, typed):
    path = write(tmp_path / "typed.csv", fraud, ok, batches=3)
    (record,) = driftknn("evaluate", path, "--positive", typed, "--json").records
    (plain,) = driftknn("evaluate", write(path, batches=3), "--positive", "fraud", "--json").records
    assert (
        0
        < record["quality"]["lifetime"]["average_precision"]
        == plain["quality"]["lifetime"]["average_precision"]
    )


def test_a_config_file_may_name_a_boolean_class(driftknn, tmp_path):
    (tmp_path / "c.toml").write_text("positive = true\nthreshold = 0.2\n")
    path = write(tmp_path / "flags.csv", "true", "false", batches=2)
    (record,) = driftknn("evaluate", path, "--config", "c.toml", "--json").records
    assert (record["positive"], record["threshold"]) == ("true", 0.2)


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("evaluate", ("--positive", "frad"), "The classes are 'ok', 'fraud'; is it 'fraud'?"),
        ("demo", ("--positive", "1"), "no label has been the positive class 1."),
        ("evaluate", ("--rank-by", "average-precision"), "needs --positive"),
        (
            "evaluate",
            ("--positive", "fraud", "--threshold", "50"),
            "--threshold: Input should be less than 1",
        ),
    ],
)
def test_mistakes_are_refused_before_the_run(driftknn, payments, command, options, message):
    ran = driftknn(command, payments, *options)
    assert (ran.code, ran.out) == (2, "")
    assert message in ran.err


def test_a_class_that_is_never_scored_leaves_the_ranking_to_accuracy(driftknn, page, tmp_path):
    (tmp_path / "once.csv").write_text("x,kind\n9,fraud\n" + "1,ok\n2,ok\n" * 50)
    ran = driftknn("evaluate", "once.csv", "--positive", "fraud", "--k", "1,3", "--report", "r.html")
    assert "The ranking is by accuracy, since average precision needs" in flowed(ran)
    assert "Precision, recall" not in page(tmp_path / "r.html").text


def test_each_figure_ranks_in_its_own_order(driftknn, payments):
    grid, winners = ("--positive", "fraud", "--k", "1,25", "--threshold", "0.05,0.2,0.5"), set()
    for name, criterion in CRITERIA.items():
        records = driftknn("evaluate", payments, *grid, "--rank-by", name, "--json").records
        figures = [record["quality"]["lifetime"][criterion.key] for record in records]
        assert [record["rank"] for record in records] == stats.rankdata(np.negative(figures), "min").tolist()
        for record, figure in zip(records, figures, strict=True):
            if record["rank"] > 1:
                assert record["behind"]["by"] == pytest.approx(max(figures) - figure, abs=2e-6)
        winners.add(np.argmax(figures))
    assert len(winners) > 1
    assert "ranked by average precision" in flowed(driftknn("evaluate", payments, *grid))


def test_the_verdict_on_a_lead(driftknn):
    def verdict(*options):
        return flowed(driftknn("evaluate", "sea", *options))

    assert "lead over canberra / none window=10 is more than noise" in verdict("--window", "10,1000")
    assert "may be noise" in verdict("--window", "999,1000")
    assert "The best two tie" in verdict("--distance", "euclidean,sqeuclidean", "--limit", 8000)
    assert "too little data" in verdict("--window", "10,1000", "--limit", 4000)
    assert "noise" not in verdict("--limit", 8000)
    thresholds = "--positive", 1, "--threshold", "0.3,0.5"
    assert "lead over canberra / none window=10 threshold" in verdict("--window", "10,1000", *thresholds)


def so_far(right, rows=1000):
    """The counts of one class, with so many right in each stretch."""
    totals = zip(np.arange(1, len(right) + 1) * rows, np.cumsum(right), strict=True)
    return [Counts(np.array([[total], [total], [hits]], float), np.zeros((2, 0))) for total, hits in totals]


def test_for_accuracy_it_is_the_paired_t_test():
    ahead, behind = np.random.default_rng(0).integers(700, 900, (2, 20))
    lead, expected = (
        paired_test(CRITERIA["accuracy"], so_far(ahead), so_far(behind)),
        stats.ttest_rel(ahead / 1000, behind / 1000),
    )
    assert lead.p_value == pytest.approx(expected.pvalue)
    assert (lead.size - lead.margin, lead.size + lead.margin) == pytest.approx(expected.confidence_interval())


def by_level(outcomes, scores):
    counts = np.zeros((2, len(LEVELS)))
    np.add.at(counts, (outcomes.astype(int), level_of(scores)), 1)
    return counts


def test_equally_good_rankings_of_a_rare_class_are_seldom_told_apart():
    random, clear = np.random.default_rng(0), 0

    def scored(outcomes):
        scores = 1 / (1 + np.exp(4 - random.normal(2.0 * outcomes)))
        totals = np.cumsum([by_level(*pair) for pair in zip(outcomes, scores, strict=True)], axis=0)
        return [Counts(np.zeros((3, 0)), each) for each in totals]

    for _ in range(100):
        outcomes = random.random((20, 300)) < 0.01
        clear += paired_test(CRITERIA["average-precision"], scored(outcomes), scored(outcomes)).is_clear
    assert clear <= 10


def test_the_curves_are_scikit_learns():
    random = np.random.default_rng(0)
    scores = LEVELS[level_of(random.random(5000) ** 4)]
    outcomes = random.random(5000) < scores
    counts = by_level(outcomes, scores)
    precision, recall, thresholds = metrics.precision_recall_curve(outcomes, scores)
    np.testing.assert_allclose(
        PrecisionRecall.of(counts), [thresholds[::-1], recall[-2::-1], precision[-2::-1]]
    )
    assert brier_score(counts) == pytest.approx(metrics.brier_score_loss(outcomes, scores))
    said, observed, rows = Calibration.of(counts)
    assert (said @ rows, observed @ rows, rows.sum()) == pytest.approx((scores.sum(), outcomes.sum(), 5000))
    assert rows.min() >= 20


def test_a_threshold_that_finds_few_rows_is_warned_of(driftknn, payments):
    def shown(threshold):
        return flowed(driftknn("evaluate", payments, "--positive", "fraud", "--threshold", threshold))

    found = re.search(
        r"threshold of 0.99, only \d of the \d+ rows of 'fraud'.* --threshold (\S+)", shown(0.99)
    )
    assert "Warning" not in shown(found[1])


def test_among_many_classes_that_warning_counts_the_positive_one(driftknn, tmp_path):
    lines = write(path := tmp_path / "many.csv").read_text().splitlines()
    path.write_text("\n".join(line.replace(",ok", f",ok{n % 30}") for n, line in enumerate(lines)))

    shown = flowed(driftknn("evaluate", path, "--positive", "fraud", "--threshold", 0.99))

    frauds = int(re.search(r"only \d of the (\d+) rows of 'fraud'", shown)[1])
    assert frauds == sum(line.endswith("fraud") for line in lines[1001:])


def test_a_file_with_labels_for_one_class_is_told_to_name_the_other(driftknn, tmp_path):
    path = write(tmp_path / "only.csv", ok="", batches=4)
    assert "name that with --default-label" in flowed(driftknn("evaluate", path, "--target", "kind"))

    ran = driftknn("evaluate", path, "--target", "kind", "--default-label", "ok", "--label-timeout", "7d")
    assert "name that with" not in flowed(ran)
    assert "the length of --label-timeout has no effect here" in " ".join(ran.err.split())


def test_the_demo_says_why_a_default_label_leaves_rows_unscored_and_keeps_it(payments, capsys):
    source = open_source(str(payments), SourceOptions())
    models = {"s": ModelSettings(label_timeout="7d", default_label="0")}
    View(source, models, None, paced=False).summarize(as_json=False)
    Commentary("f.csv", source, SourceOptions(), models).print()

    shown = capsys.readouterr().out
    assert "rows are scored 7d after they are sent" in shown
    assert """f.csv --label-timeout=7d '--default-label="0"' --auto""" in shown
