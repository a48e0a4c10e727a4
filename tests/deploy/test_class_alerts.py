"""Prometheus's rules on what a worker exports at 1% positives: two streams lose frauds, and one does not."""

import json
from collections import defaultdict

import pytest
import yaml

from tests.deploy.files import CHART, run
from tests.deploy.test_metrics import Rig
from tests.support.rare import rare_batches

BREAK, END = 30, 75
"""In minutes. There is a batch of 1,000 rows and a scrape in each."""
ALERTS = {"DriftknnClassNotFound": "finds", "DriftknnClassNotPredicted": "predicts"}


@pytest.fixture(scope="module")
def scrapes():
    """Each series's value in each minute. From BREAK on, two streams have their frauds labelled ok."""
    rig, series = Rig(), defaultdict(lambda: ["stale"] * END)
    for stream in ("healthy", "broken"):
        rig.send("configure", stream, settings={"positive": "fraud", "threshold": 0.2})
    for minute, (rows, labels) in enumerate(rare_batches(END)):
        for stream in ("healthy", "broken", "plain"):
            given = labels if stream == "healthy" or minute < BREAK else ["ok"] * len(labels)
            rig.send("batch", stream, batch=minute, features=rows.tolist(), labels=given)
        rig.commit()
        for line in rig.text().splitlines():
            if 'stream="' in line:
                name, _, value = line.rpartition(" ")
                series[name.replace("{", '{job="driftknn",')][minute] = value
    return series


def alerts(name, *streams):
    return [
        {
            "exp_labels": {"job": "driftknn", "stream": stream, "class": "fraud", "severity": "warning"},
            "exp_annotations": {
                "summary": f"{stream} {ALERTS[name]} the class fraud under a quarter as often as usual.",
                "runbook_url": f"docs/monitoring.md#{name.lower()}",
            },
        }
        for stream in streams
    ]


def check_rules(folder, rules, interval, series, cases):
    inputs = [{"series": name, "values": " ".join(values)} for name, values in series.items()]
    test = {"interval": interval, "input_series": inputs, "alert_rule_test": cases}
    document = {"rule_files": [str(rules)], "evaluation_interval": interval, "tests": [test]}
    (folder / "test.yml").write_text(json.dumps(document))
    assert "SUCCESS" in run("promtool", "test", "rules", folder / "test.yml")


def test_both_alerts_fire_for_the_streams_that_lose_their_frauds_and_no_other(scrapes, tmp_path):
    cases = [
        {"alertname": name, "eval_time": f"{minute}m"} for name in ALERTS for minute in range(BREAK + 15)
    ]
    cases += [
        {"alertname": name, "eval_time": f"{END - 1}m", "exp_alerts": alerts(name, "broken", "plain")}
        for name in ALERTS
    ]
    check_rules(tmp_path, CHART / "rules.yml", "1m", scrapes, cases)
    paces = [values for name, values in scrapes.items() if "pace" in name and "healthy" in name]
    assert min(float(value) for values in paces for value in values if value != "stale") > 1 / 3


def test_accuracy_rises_but_no_recent_figure_of_the_class_stays_frozen(scrapes):
    def recent(metric, of_class=""):
        return scrapes[f'driftknn_{metric}{{job="driftknn",{of_class}span="recent",stream="broken"}}']

    assert float(recent("accuracy_ratio")[-1]) > float(recent("accuracy_ratio")[BREAK - 1])
    fraud = 'class="fraud",'
    for values in (
        recent("class_recall_ratio", fraud),
        recent("class_precision_ratio", fraud),
        recent("balanced_accuracy_ratio"),
        recent("average_precision_ratio"),
    ):
        assert values[BREAK - 1] != "stale"
        assert set(values[BREAK + 5 :]) == {"stale"}
    for metric in ("class_labelled_rows", "class_predicted_rows", "class_prediction_ratio"):
        values = recent(metric, fraud)
        assert 0 <= float(values[-1]) < float(values[BREAK - 1]) / 100


def test_after_a_week_only_a_positive_class_is_still_missed(tmp_path):
    rules = yaml.safe_load((CHART / "rules.yml").read_text())["groups"][0]["rules"]
    group = {"name": "classes", "rules": [rule for rule in rules if rule["alert"] in ALERTS]}
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [group]}))
    labels = 'job="driftknn", class="fraud", stream='
    series = {f'driftknn_positive_labelled{{{labels}"named"}}': ["1x200"]}
    for stream in ("named", "plain"):
        for event in ("found", "predicted"):
            series[f'driftknn_class_pace_ratio{{{labels}"{stream}", event="{event}"}}'] = ["1 0x200"]
    cases = [
        {"alertname": name, "eval_time": time, "exp_alerts": alerts(name, *streams)}
        for name in ALERTS
        for time, streams in (("6d", ("named", "plain")), ("8d", ("named",)))
    ]
    check_rules(tmp_path, tmp_path / "rules.yml", "1h", series, cases)
