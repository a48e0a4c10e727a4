"""The Compose file, the rules, the dashboards and their docs agree with each other and with the worker."""

import re
from pathlib import Path

import pytest
import yaml
from prometheus_client import ProcessCollector

from driftknn.core.errors import Reason
from driftknn.service.monitoring.metric_defs import SERVICE_METRICS, SOURCE_METRICS, STREAM_METRICS
from driftknn.service.settings import ServiceSettings
from driftknn_cli.main import COMMANDS
from tests.deploy.files import DASHBOARDS, ROOT, RULES, compose_services, mounted, panels, run
from tests.deploy.image import instructions

MONITORING = (ROOT / "docs/monitoring.md").read_text()
METRICS = {
    f"driftknn_{name}" + "_total" * (metric.kind == "counter"): metric
    for name, metric in (STREAM_METRICS | SERVICE_METRICS | SOURCE_METRICS).items()
}
OF_THE_SOURCES_PROCESS = {
    sample.name
    for family in ProcessCollector("driftknn_sources", registry=None).collect()
    for sample in family.samples
}


@pytest.fixture(scope="module")
def services():
    return compose_services()


def test_compose_pins_images_and_publishes_on_loopback_alone(services):
    pom = (ROOT / "tests/support/pom.xml").read_text()
    assert f">{services['kafka']['image'].removeprefix('apache/kafka:')}<" in pom
    for name, service in services.items():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        assert {port["host_ip"] for port in service.get("ports", ())} <= {"127.0.0.1"}
        assert "healthcheck" in service or name.startswith("replay")
        assert all(
            Path(each["source"]).exists() for each in service.get("volumes", ()) if each["type"] == "bind"
        )


@pytest.mark.parametrize(
    "dockerfile", sorted(ROOT.glob("deploy/**/Dockerfile")), ids=lambda path: path.parent.name
)
def test_a_dockerfile_needs_no_buildkit(dockerfile):
    classic_flags = {"COPY": {"from", "chown"}}
    assert not re.search(r"^#\s*(syntax|check)\s*=", dockerfile.read_text(), re.MULTILINE | re.IGNORECASE)
    assert not dockerfile.with_name("Dockerfile.dockerignore").exists()
    for keyword, rest in instructions(dockerfile):
        flags = re.findall(r"--([\w-]+)\S*", re.match(r"(--\S+\s+)*", rest)[0])
        assert set(flags) <= classic_flags.get(keyword, set()), rest
        assert "<<" not in rest, "only BuildKit reads a here-document"
        assert not re.search(r"\b(BUILD|TARGET)(PLATFORM|OS|ARCH|VARIANT)\b", rest), "only BuildKit sets it"
        assert not re.search(r"\$\{\w+[#%/]", rest) or keyword == "RUN", "only BuildKit matches patterns"


def test_compose_asks_for_no_buildkit_feature(services):
    for service in services.values():
        assert service.get("build", {}).keys() <= {"context", "dockerfile"}


def test_nothing_keeps_the_workers_from_scaling(services):
    assert not services["worker"].keys() & {"ports", "hostname", "container_name"}
    assert "DRIFTKNN_INSTANCE_ID" not in services["worker"]["environment"]


def test_the_addresses_that_the_running_tests_replace_lead_to_the_right_service(services):
    advertised = services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    for service in (each for each in services.values() if "build" in each):
        assert f"NETWORK://{service['environment']['DRIFTKNN_BOOTSTRAP']}" in advertised.split(",")
    assert f"HOST://127.0.0.1:{services['kafka']['ports'][0]['published']}" in advertised.split(",")

    config = yaml.safe_load(mounted(services["prometheus"], "/etc/prometheus/prometheus.yml").read_text())
    (lookup,) = config["scrape_configs"][0]["dns_sd_configs"]
    assert (lookup["names"], lookup["port"]) == (["worker"], ServiceSettings().metrics_port)
    run("promtool", "check", "config", "--syntax-only", "deploy/prometheus/prometheus.yml")

    def provisioned(kind):
        return yaml.safe_load(mounted(grafana, f"/etc/grafana/provisioning/{kind}/driftknn.yml").read_text())

    grafana = services["grafana"]
    (source,) = provisioned("datasources")["datasources"]
    assert source["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"
    assert source["jsonData"]["timeInterval"] == config["global"]["scrape_interval"]
    folder = mounted(grafana, provisioned("dashboards")["providers"][0]["options"]["path"])
    home = mounted(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert home in folder.iterdir()


def test_each_alert_is_seen_firing_and_quiet():
    run("promtool", "test", "rules", "deploy/prometheus/rules.test.yml")
    tests = yaml.safe_load((ROOT / "deploy/prometheus/rules.test.yml").read_text())["tests"]
    seen = {(case["alertname"], "exp_alerts" in case) for test in tests for case in test["alert_rule_test"]}

    assert seen == {(rule["alert"], firing) for rule in RULES for firing in (True, False)}


def test_each_alert_has_its_runbook_entry():
    assert re.findall(r"^### (Driftknn\w+)$", MONITORING, re.MULTILINE) == [rule["alert"] for rule in RULES]
    for rule in RULES:
        assert rule["annotations"]["runbook_url"] == f"docs/monitoring.md#{rule['alert'].lower()}"
    assert all(f"`{reason}`" in MONITORING for reason in Reason)
    for entry in MONITORING.split("\n### Driftknn")[1:]:
        named = re.findall(r"`driftknn (\w+)", entry)
        assert set(named) <= COMMANDS.keys()
        assert named or "`curl " in entry, entry


def test_the_docs_list_every_metric_with_its_type_and_labels():
    rows = re.findall(r"^\| `(driftknn_\w+)` \| (\w+) \|([^|]*)\|", MONITORING, re.MULTILINE)
    listed = {name: (kind, tuple(re.findall(r"`(\w+)`", labels))) for name, kind, labels in rows}

    assert listed == {name: (metric.kind, metric.labels) for name, metric in METRICS.items()}


def test_rules_and_panels_use_only_metrics_that_exist_and_of_one_job():
    queries = [
        target["expr"]
        for each in DASHBOARDS.values()
        for panel in panels(each)
        for target in panel["targets"]
    ]
    for query in (*queries, *(rule["expr"] for rule in RULES)):
        for name, selector in re.findall(r"(driftknn_\w+)(\{job=)?", query):
            assert name.removesuffix("_bucket") in METRICS.keys() | OF_THE_SOURCES_PROCESS
            assert selector, query


@pytest.mark.parametrize("name", ["model", "service"])
def test_each_panel_has_a_description_a_unit_and_a_place_of_its_own(name):
    dashboard, taken = DASHBOARDS[name], []
    for panel in panels(dashboard):
        assert panel["description"]
        assert panel["fieldConfig"]["defaults"]["unit"]
        assert panel["datasource"]["uid"] == "${datasource}"
        for target in panel["targets"]:
            if any(f"driftknn_{each}" in target["expr"] for each in STREAM_METRICS):
                assert 'stream=~"$stream"' in target["expr"]
                assert re.match(r"(sort_desc\()?(sum|max)\b", target["expr"])
    for panel in dashboard["panels"]:
        x, y, w, h = (panel["gridPos"][key] for key in "xywh")
        taken += [(column, row) for column in range(x, x + w) for row in range(y, y + h)]

    assert len(set(taken)) == len(taken)
    assert max(taken)[0] < 24
    assert len({panel["id"] for panel in dashboard["panels"]}) == len(dashboard["panels"])
