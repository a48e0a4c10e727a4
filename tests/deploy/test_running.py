"""The image is built once, and the Compose file and the chart run from it against real Kafka."""

import base64
import json
import math
import random
import re
import shlex
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.deploy import oidc, stack
from tests.deploy.files import (
    DASHBOARDS,
    OIDC,
    ROOT,
    TOKEN_PROVIDER,
    compose_services,
    interpolate,
    panels,
    render,
    run,
)
from tests.deploy.image import Container, Image
from tests.support import events, topics
from tests.support.kafka import Cluster
from tests.support.processes import HOST, http_get, wait_until

REPLAYED = {
    "readings",
    "sea-f1.auto",
    *(
        f"sea-f1.{each}.{policy}"
        for each in ("canberra", "euclidean")
        for policy in ("none", "previous", "full")
    ),
}


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return Image(tmp_path_factory.mktemp("image"))


def replay_own_file(container, path):
    """The line of docs/deploy.md, with a positive class. Half-way, the range of `load` grows tenfold."""
    line = re.search(r"docker compose exec -T replay (.*) <", (ROOT / "docs/deploy.md").read_text())
    draw = random.Random(0).random
    rows = [(draw(), draw(), 1 if row < 10_000 else 10) for row in range(20_000)]
    path.write_text("heat,load,state\n" + "".join(f"{a},{b * scale},{a > b}\n" for a, b, scale in rows))
    with path.open() as file:
        done = container.exec(*shlex.split(line[1]), "--positive=true", stdin=file)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def up(image, tmp_path_factory):
    """The replays begin on one worker, a second joins, and the replays end. Prometheus has seen it all."""
    services, tmp = compose_services(), tmp_path_factory.mktemp("compose")
    with ExitStack() as running:
        kafka = running.enter_context(stack.broker(services["kafka"]))
        prometheus = running.enter_context(stack.Prometheus(services["prometheus"], tmp / "prometheus"))

        def start(name, folder):
            started = stack.container(image, services[name], kafka.bootstrap, tmp / folder)
            running.enter_context(started)
            running.callback(lambda: print(started.log_tail()))  # pytest shows it after a failure
            return started

        def wait_for_streams(query, count):
            wait_until(lambda: len(prometheus.by("stream", query)) >= count, 120, query)

        workers = [start("worker", "first")]
        prometheus.scrape(*workers)
        workers[0].wait_for_path("/readyz")
        replays = [start(name, name) for name in services if name.startswith("replay")]
        prometheus.wait_until(lambda: http_get(prometheus.port, "/-/ready")[0] == 200)
        wait_for_streams("driftknn_rows_scored_total > 0", len(REPLAYED))
        began = time.time()
        workers.append(start("worker", "second"))
        prometheus.scrape(*workers)
        wait_for_streams("count by (stream) (driftknn_rows_scored_total > 0) > 1", 1)
        replay_own_file(replays[0], tmp / "mine.csv")
        junk = "with no key\nsea-f1.auto:for a stream that has long been scraped\n"
        run("kcat", "-P", "-b", kafka.bootstrap, "-t", "driftknn.input", "-K:", text=junk)
        assert [each.terminate() for each in replays] == [0, 0, 0]
        events.wait_until_read(kafka.bootstrap, "driftknn", "readings", "readings.events", "readings.labels")
        topics.wait_until_handled(kafka.bootstrap, "driftknn")
        idle = time.time() + 0.5
        wait_until(lambda: len(prometheus.by("instance", f"up == 1 and timestamp(up) > {idle}")) == 2)
        yield SimpleNamespace(
            services=services,
            kafka=kafka,
            prometheus=prometheus,
            workers=workers,
            replays=replays,
            period={"start": began, "end": time.time(), "step": 1},
        )


def test_every_query_of_every_panel_returns_data_with_distinct_legends(up):
    variables = {"job": "driftknn", "stream": ".+", "span": "recent", "signals": "batch"}
    variables |= {"__interval": "2s", "__rate_interval": "8s", "__range": "5m"}
    for others in ({}, {"span": "lifetime", "signals": "peak", "stream": r"(mine|sea-f1\\.auto)"}):
        for panel in (panel for dashboard in DASHBOARDS.values() for panel in panels(dashboard)):
            for target in panel["targets"]:
                query = interpolate(target["expr"], variables | others)
                if target.get("instant"):
                    found = up.prometheus.api("query", query=query)["result"]
                    values = [each["value"] for each in found]
                else:
                    found = up.prometheus.api("query_range", query=query, **up.period)["result"]
                    values = [value for each in found for value in each["values"]]
                assert any(math.isfinite(float(value)) for _, value in values), query
                shown = re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))
                shown += ["stream"] * (target.get("format") == "table")
                legends = [[each["metric"][label] for label in shown] for each in found]
                assert all(legends.count(legend) == 1 for legend in legends), query


def test_the_selectors_find_the_deployment_and_its_streams(up):
    for dashboard in DASHBOARDS.values():
        found = {}
        for variable in (each for each in dashboard["templating"]["list"] if each["type"] == "query"):
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            match = {"match[]": interpolate(series, {"job": "driftknn"})}
            found[variable["name"]] = set(up.prometheus.api(f"label/{label}/values", **match))
        assert found == {"job": {"driftknn"}, "stream": {*REPLAYED, "mine"}}


def test_promql_gives_the_figures_of_the_scores_topic(up):
    records = [json.loads(message.value()) for message in topics.read(up.kafka.bootstrap, "driftknn.scores")]
    last = {record["stream"]: record for record in records}
    accuracy = {name: record["total"]["correct"] / record["total"]["rows"] for name, record in last.items()}
    counted = "sum by (stream) (driftknn_rows_correct_total) / sum by (stream) (driftknn_rows_scored_total)"

    assert set(accuracy) == {*REPLAYED, "mine"}
    assert up.prometheus.by("stream", counted) == accuracy
    lifetime = up.prometheus.by("stream", 'driftknn_accuracy_ratio{span="lifetime"}')
    assert lifetime == pytest.approx(accuracy, abs=1e-6)
    latest = up.prometheus.by("stream", 'driftknn_accuracy_ratio{span="batch"}')
    assert latest == pytest.approx({name: record["accuracy"] for name, record in last.items()}, abs=1e-6)


def test_a_stream_that_moved_has_its_gauges_on_one_worker(up):
    gauge = 'driftknn_accuracy_ratio{span="lifetime"}'

    assert up.prometheus.by("stream", f"count by (stream) (last_over_time({gauge}[1h])) == 2")
    assert up.prometheus.by("stream", f"count by (stream) ({gauge})") == dict.fromkeys({*REPLAYED, "mine"}, 1)


def test_a_jump_between_two_scrapes_reaches_prometheus_with_its_column(up):
    outside = up.prometheus.by("span", 'driftknn_out_of_range_ratio{stream="mine"}')
    shifted = up.prometheus.by("column", 'driftknn_column_shift_deviations{stream="mine", span="peak"} > 1')

    assert outside["batch"] < 0.02
    assert outside["peak"] == pytest.approx(0.9 / 2, abs=0.02)
    assert list(shifted) == ["load"]


def test_only_the_junk_raises_an_alert(up):
    def firing():
        return [each for each in up.prometheus.api("alerts")["alerts"] if each["state"] == "firing"]

    wait_until(lambda: any(each["labels"]["alertname"] == "DriftknnDeadLetters" for each in firing()))
    assert {each["labels"]["alertname"] for each in firing()} == {"DriftknnDeadLetters"}
    rules = [rule for group in up.prometheus.api("rules")["groups"] for rule in group["rules"]]
    assert {rule["health"] for rule in rules} == {"ok"}


def test_promtool_accepts_each_workers_metrics(up):
    for worker in up.workers:
        assert run("promtool", "check", "metrics", text=http_get(worker.port, "/metrics")[1]) == ""


def test_the_health_checks_pass(up):
    kafka, worker = (up.services[name]["healthcheck"]["test"][1:] for name in ("kafka", "worker"))
    run(*(word.replace(f"{HOST}/19092", up.kafka.bootstrap.replace(":", "/")) for word in kafka))
    done = up.workers[0].exec(*(word.replace(":9464", f":{up.workers[0].port}") for word in worker))

    assert done.returncode == 0, done.stderr


def test_no_container_compiles_a_kernel_or_can_write_to_the_image(up, image):
    assert [each.compiled() for each in (*up.workers, *up.replays)] == [[]] * 5
    assert up.workers[0].exec("touch", image.root / "opt/driftknn/kernels/new").returncode == 1


def test_any_user_may_read_the_image(image):
    assert image.config["USER"] == "10001:10001"
    assert run("find", image.root / "opt", "!", "-type", "l", "!", "-perm", "-o=r") == ""


def test_the_kernels_are_for_a_feature_level_and_survive_a_restart(image, tmp_path):
    show = "import numba; print(*numba.core.registry.cpu_target.target_context.codegen().magic_tuple()[1:])"
    with Container(image, ["--version"], {}, tmp_path / "tmp") as container:
        assert container.wait() == 0
        again = container.exec("entrypoint", "python", "-c", show)

    assert again.stdout.split() in (["x86-64-v3"], ["generic"]), again.stderr


@pytest.fixture(scope="module")
def kafka():
    """A SASL_SSL broker that takes SCRAM, and also the tokens of `oidc.token_endpoint`."""
    properties = {"sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER", **oidc.BROKER_PROPERTIES}
    with Cluster(sasl="SCRAM-SHA-512", properties=properties) as cluster:
        yield cluster


def test_the_charts_pods_run_over_sasl_ssl(image, kafka, tmp_path):
    client = kafka.client_properties()
    secrets = {
        "login": {"username": client["sasl.username"], "password": client["sasl.password"]},
        "authority": {"ca.crt": Path(client["ssl.ca.location"]).read_text()},
    }
    access = {
        "bootstrap": kafka.bootstrap,
        "sasl": {"mechanism": "SCRAM-SHA-512", "secret": "login"},
        "tls": {"enabled": True, "caSecret": "authority"},
    }
    settings = {"options": {"window": 2000, "partitions": 2}, "streams": {"sea-f1.euclidean": {"k": 5}}}
    objects = render({"kafka": access, "replay": {"enabled": True}, **settings})
    workers = objects["StatefulSet", "prod-driftknn"]
    replay = objects["Deployment", "prod-driftknn-replay"]
    with stack.pod(image, objects, workers, secrets, tmp_path / "worker") as worker:
        *wait, url = replay["spec"]["template"]["spec"]["initContainers"][0]["command"]
        url = url.replace("prod-driftknn:9464", f"{HOST}:{worker.port}")
        assert url.startswith(f"http://{HOST}:")
        worker.exec(*wait, url, timeout=120, check=True)
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            path = workers["spec"]["template"]["spec"]["containers"][0][probe]["httpGet"]["path"]
            assert http_get(worker.port, path)[0] == 200
        with stack.pod(image, objects, replay, secrets, tmp_path / "replay"):
            scored = r'driftknn_rows_scored_total{stream="sea-f1.euclidean"} [1-9]'
            worker.wait_until(lambda: re.search(scored, http_get(worker.port, "/metrics")[1]))
        metrics = http_get(worker.port, "/metrics")[1]

        assert re.search(r'model_info{.*k="5".*stream="sea-f1.euclidean".*window="2000"', metrics)
        assert "driftknn_partitions 2.0" in metrics
        assert worker.variables["DRIFTKNN_INSTANCE_ID"] == "ml.prod-driftknn-0"
        assert worker.compiled() == []
        assert worker.terminate() == 0
        assert client["sasl.password"] not in worker.log() + json.dumps(list(objects.values()))


def test_the_charts_worker_logs_in_by_oidc(image, kafka, tmp_path):
    client_secret = "for-this-test-only"
    with oidc.token_endpoint("admin", client_secret, tmp_path) as endpoint:
        authorities = [Path(kafka.client_properties()["ssl.ca.location"]), endpoint.certificate]
        secrets = {
            "login": {"username": "admin", "password": client_secret},
            "authority": {"ca.crt": "".join(path.read_text() for path in authorities)},
        }
        access = {
            "bootstrap": kafka.bootstrap,
            "prefix": "oidc",
            "sasl": OIDC["sasl"] | {"oidc": OIDC["sasl"]["oidc"] | {"tokenEndpoint": endpoint.url}},
            "tls": {"enabled": True, "caSecret": "authority"},
            "properties": {"https.ca.location": "/etc/driftknn/ca.crt"},
        }
        objects = render({"kafka": access, "options": {"partitions": 1}})
        workers = objects["StatefulSet", "prod-driftknn"]
        with stack.pod(image, objects, workers, secrets, tmp_path / "worker") as worker:
            worker.wait_for_path("/readyz")

            assert client_secret not in worker.log() + json.dumps(list(objects.values()))


def test_the_image_for_msk_has_a_provider_that_signs_a_token(image, tmp_path):
    """Last in this file, since it adds to the image. Signing needs no network."""
    image.extend(ROOT / "deploy/msk")
    module, function = TOKEN_PROVIDER["sasl"]["tokenProvider"].split(":")
    env = {"AWS_REGION": "eu-west-1", "AWS_ACCESS_KEY_ID": "made-up", "AWS_SECRET_ACCESS_KEY": "made-up"}
    env |= {"AWS_EC2_METADATA_DISABLED": "true", "HOME": tmp_path}
    with Container(image, ["--version"], env, tmp_path / "tmp") as container:
        assert container.wait() == 0
        done = container.exec("python", "-c", f"import {module}; print(*{module}.{function}())")
    assert done.returncode == 0, done.stderr
    token, expiry = done.stdout.split()

    assert b"eu-west-1" in base64.urlsafe_b64decode(token + "==")
    assert int(expiry) / 1000 > time.time()
    assert image.config["USER"] == "10001:10001"
