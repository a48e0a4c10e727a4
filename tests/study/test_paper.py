"""The study against the paper. The figures here are typed from its tables, apart from the product's copy."""

from statistics import fmean

import numpy as np
import pytest

from driftknn_cli.study import paper, prepare, summary
from driftknn_cli.study.paper import Cell
from driftknn_cli.study.run import trial
from driftknn_cli.study.summary import accuracy_of
from driftknn_producers.options import SourceOptions

SEA = {
    Cell("III", "sea-f1", "euclidean", "none"): 0.756,
    Cell("III", "sea-f1", "manhattan", "previous"): 0.938,
    Cell("III", "sea-f3", "canberra", "none"): 0.967,
    Cell("III", "sea-f3", "cosine", "first"): 0.441,
    Cell("IV", "sea-f1", "canberra", "none"): 0.923,
    Cell("IV", "sea-f1", "mahalanobis", "none"): 0.866,
    Cell("IV", "sea-f1", "minkowski", "previous"): 0.939,
    Cell("IV", "sea-f3", "chebyshev", "full"): 0.968,
    Cell("IV", "sea-f3", "seuclidean", "first"): 0.825,
}
ELECTRICITY = {
    Cell("V", "electricity", "canberra", "none"): 0.742,
    Cell("V", "electricity", "canberra", "first"): 0.744,
    Cell("V", "electricity", "manhattan", "none"): 0.741,
    Cell("V", "electricity", "euclidean", "full"): 0.682,
    Cell("V", "electricity", "cosine", "previous"): 0.658,
    Cell("V", "electricity", "minkowski", "none"): 0.739,
}


def mean_accuracy(dataset, settings):
    return fmean(accuracy_of(trial(stored, settings)) for stored in dataset.trials)


@pytest.fixture(scope="module")
def sea(tmp_path_factory):
    return {name: prepare.synthetic(name, 3, tmp_path_factory.mktemp(name)) for name in paper.SYNTHETIC}


@pytest.fixture(scope="module")
def electricity(tmp_path_factory, data_dir):
    options = SourceOptions(data_dir=data_dir, offline=True)
    return prepare.real("electricity", None, options, tmp_path_factory.mktemp("electricity"))


@pytest.mark.parametrize("cell", SEA, ids="-".join)
def test_sea_cells_are_the_published_ones(sea, cell):
    assert paper.published()[cell] == SEA[cell]
    assert mean_accuracy(sea[cell.dataset], cell.settings()) == pytest.approx(SEA[cell], abs=0.02)


@pytest.mark.parametrize("cell", ELECTRICITY, ids="-".join)
def test_electricity_cells_are_the_published_ones(electricity, cell):
    assert paper.published()[cell] == ELECTRICITY[cell]
    assert mean_accuracy(electricity, cell.settings()) == pytest.approx(ELECTRICITY[cell], abs=0.003)


@pytest.mark.parametrize("distance", ["mahalanobis", "seuclidean"])
def test_a_refitted_spread_makes_the_policy_irrelevant(electricity, distance):
    refitted = Cell("V", "electricity", distance, "first").refitted()
    accuracies = [mean_accuracy(electricity, refitted.updated({"normalization": p})) for p in paper.POLICIES]
    assert np.ptp(accuracies) < 0.0005


def test_tables_vi_to_viii_follow_from_the_published_table_v():
    published = paper.published()
    assert len(published) == 288
    assert summary.policy_victories(published, paper.REAL) == {"none": 3, "first": 2}
    assert summary.distance_victories(published, paper.REAL) == {
        "manhattan": 4,
        "cosine": 1,
        "chebyshev": 2,
        "mahalanobis": 1,
        "minkowski": 2,
        "canberra": 7,
    }
    means = [summary.distance_mean(published, name, "canberra") for name in paper.REAL]
    assert means == pytest.approx([0.724, 0.601, 0.485, 0.897, 0.599], abs=0.0005)


def test_a_gap_takes_the_whole_columns_mean_and_a_category_keeps_its_gap(tmp_path):
    lines = [
        f"{n % 3},{'' if n < 1000 else n % 2 * 900},1,1,1,1,{'xy'[n % 2] * (n < 1000)},{n % 2}"
        for n in range(2000)
    ]
    (tmp_path / "a.csv").write_text("\n".join(["a,b,c,d,e,f,g,class", *lines]))
    dataset = prepare.real("airlines", tmp_path / "a.csv", SourceOptions(), tmp_path)
    first, second = (batch.rows.values for batch in dataset.trials[0].batches())
    assert (first[:, 1] == 450).all()
    assert np.isnan(second[:, 6]).all()
    assert (dataset.widest.name, [part.std() for part in dataset.widest.parts]) == ("b", [0] * 5 + [450] * 5)
