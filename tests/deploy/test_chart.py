"""What the chart renders. test_running.py runs its pods."""

import json
import re
import tomllib
from importlib.metadata import version

import pytest
import yaml

from driftknn.kafka.topics import source_group
from driftknn.service.sources.config import parse_sources
from driftknn_cli.commands.worker import worker
from tests.deploy.files import (
    CHART,
    DASHBOARDS,
    EVERYTHING,
    KEDA,
    OIDC,
    ROOT,
    RULES,
    TOKEN_PROVIDER,
    render,
    run,
)

NAME = "prod-driftknn"


@pytest.fixture(scope="module")
def full():
    return render(EVERYTHING)


def pod_labels(workload):
    return workload["spec"]["template"]["metadata"]["labels"]


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["default", "everything"])
def test_lint(values):
    assert "0 chart(s) failed" in run(
        "helm", "lint", "--strict", CHART, "--values=-", text=json.dumps(values)
    )


def test_the_default_needs_no_operator_and_is_locked_down():
    objects = render()
    workers = objects["StatefulSet", NAME]["spec"]
    pod = workers["template"]["spec"]
    (container,) = pod["containers"]

    assert {kind for kind, _ in objects} == {"ConfigMap", "Service", "StatefulSet", "PodDisruptionBudget"}
    assert workers["replicas"] == 2
    assert container["image"] == f"driftknn:{version('driftknn')}"
    assert pod["enableServiceLinks"] is False
    assert pod["securityContext"]["runAsNonRoot"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert {"name": "tmp", "mountPath": "/tmp"} in container["volumeMounts"]


def test_selectors_find_the_workers_and_not_the_replay(full):
    workers, replay = full["StatefulSet", NAME], full["Deployment", f"{NAME}-replay"]
    for selector in (
        workers["spec"]["selector"]["matchLabels"],
        full["Service", NAME]["spec"]["selector"],
        full["PodDisruptionBudget", NAME]["spec"]["selector"]["matchLabels"],
    ):
        assert selector.items() < pod_labels(workers).items()
        assert not selector.items() <= pod_labels(replay).items()
    assert replay["spec"]["selector"]["matchLabels"].items() < pod_labels(replay).items()
    monitor = full["ServiceMonitor", NAME]
    assert (
        monitor["spec"]["selector"]["matchLabels"].items()
        <= full["Service", NAME]["metadata"]["labels"].items()
    )
    assert monitor["metadata"]["labels"]["release"] == "watch"


def test_values_reach_the_config_file_with_their_types(full):
    config = tomllib.loads(full["ConfigMap", NAME]["data"]["driftknn.toml"])

    assert json.dumps([config[name] for name in ("window", "p", "auto")]) == "[10000000, 2.5, true]"
    assert config["streams"] == EVERYTHING["streams"]
    assert config["kafka"] == {
        "client.rack": "a",
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "SCRAM-SHA-256",
        "ssl.ca.location": "/etc/driftknn/ca.crt",
        "ssl.certificate.location": "/etc/driftknn/tls.crt",
        "ssl.key.location": "/etc/driftknn/tls.key",
    }


def test_the_values_in_the_docs_give_options_that_the_worker_has():
    example, *logins = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/deploy.md").read_text(), re.DOTALL)
    assert all(render(yaml.safe_load(each) | KEDA) for each in logins)
    objects = render(yaml.safe_load(example), release="driftknn")
    config = tomllib.loads(objects["ConfigMap", "driftknn"]["data"]["driftknn.toml"])

    assert {f"--{key}" for key in config.keys() - {"streams"}} <= {param.opts[0] for param in worker.params}


def test_a_changed_option_restarts_the_pods():
    before, after = (render({"options": {"k": k}})["StatefulSet", NAME]["spec"]["template"] for k in (3, 5))

    assert before["metadata"]["annotations"] != after["metadata"]["annotations"]


def test_the_rules_watch_the_job_that_the_monitor_sets(full, tmp_path):
    job = full["ServiceMonitor", NAME]["spec"]["endpoints"][0]["relabelings"][0]["replacement"]
    spec = full["PrometheusRule", NAME]["spec"]
    rules = [rule for group in spec["groups"] for rule in group["rules"]]
    (tmp_path / "rules.yml").write_text(yaml.safe_dump(spec))
    run("promtool", "check", "rules", tmp_path / "rules.yml")

    assert job == f"ml/{NAME}"
    assert [rule["expr"] for rule in rules] == [
        rule["expr"].replace('"driftknn"', f'"{job}"')
        for rule in RULES
        if rule["alert"] != "DriftknnRowsExpiring"
    ]
    assert all(rule["annotations"]["runbook_url"].startswith("https://example.com/book#") for rule in rules)
    assert {rule["labels"]["namespace"] for rule in rules} == {"ml"}


def test_the_dashboards_arrive_whole(full):
    files = full["ConfigMap", f"{NAME}-dashboards"]["data"]

    assert [json.loads(text) for text in files.values()] == list(DASHBOARDS.values())


def test_keda_owns_the_replicas_and_logs_in_as_the_workers_do(full):
    (trigger,) = full["ScaledObject", NAME]["spec"]["triggers"]
    secrets = full["TriggerAuthentication", trigger["authenticationRef"]["name"]]["spec"]["secretTargetRef"]
    expected = {"consumerGroup": "fraud", "topic": "fraud.input", "sasl": "scram_sha256", "tls": "enable"}

    assert "replicas" not in full["StatefulSet", NAME]["spec"]
    assert expected.items() <= trigger["metadata"].items()
    assert all(isinstance(value, str) for value in trigger["metadata"].values())
    assert {each["parameter"]: (each["name"], each["key"]) for each in secrets} == {
        "username": ("login", "username"),
        "password": ("login", "word"),
        "ca": ("authority", "ca.crt"),
        "cert": ("client", "tls.crt"),
        "key": ("client", "tls.key"),
    }
    assert ("TriggerAuthentication", NAME) not in render({"keda": {"enabled": True}})


def test_the_docs_source_reaches_the_worker_with_its_registry_and_keda_watches_its_topics():
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/deploy.md").read_text(), re.DOTALL)
    values = yaml.safe_load(next(block for block in blocks if "sources:" in block))
    values["registry"]["filesConfigMap"] = "descriptors"
    values["sources"]["payments"]["when"] = {"meta.kind": ["card", 7]}
    values["sources"]["payments"]["labels"]["when"] = {"is_final": True}
    objects = render(values | KEDA | {"kafka": EVERYTHING["kafka"]})
    config = tomllib.loads(objects["ConfigMap", NAME]["data"]["driftknn.toml"])
    pod = objects["StatefulSet", NAME]["spec"]["template"]["spec"]
    triggers = objects["ScaledObject", NAME]["spec"]["triggers"]

    assert (config["sources"], config["registry"]) == (values["sources"], {"url": values["registry"]["url"]})
    assert parse_sources(config["sources"], ROOT)["payments"].labels.topic == "chargebacks"
    assert {"configMap": {"name": "descriptors"}} in pod["volumes"][1]["projected"]["sources"]
    login = {"secretKeyRef": {"name": "registry-login", "key": "user-info"}}
    assert {"name": "DRIFTKNN_REGISTRY_BASIC_AUTH_USER_INFO", "valueFrom": login} in pod["containers"][0][
        "env"
    ]
    assert [
        [each["metadata"][key] for key in ("consumerGroup", "topic", "lagThreshold")] for each in triggers
    ] == [
        ["fraud", "fraud.input", "200"],
        [source_group("fraud", "payments"), "payments", "50000"],
        [source_group("fraud", "payments"), "chargebacks", "50000"],
    ]
    assert all(each["authenticationRef"] == {"name": NAME} for each in triggers)


@pytest.mark.parametrize(
    "registry",
    [{"url": "https://me:hunter2@example.com"}, {"properties": {"basic.auth.user.info": "me:hunter2"}}],
)
def test_a_registrys_login_is_kept_out_of_the_config_map(registry):
    with pytest.raises(RuntimeError, match="registry"):
        render({"registry": registry})


def keda_trigger(objects):
    """What KEDA's Kafka scaler is given: the trigger's metadata, and its authentication's parameters."""
    (trigger,) = objects["ScaledObject", NAME]["spec"]["triggers"]
    if "authenticationRef" not in trigger:
        return trigger["metadata"], {}
    spec = objects["TriggerAuthentication", trigger["authenticationRef"]["name"]]["spec"]
    parameters = {each["parameter"]: (each["name"], each["key"]) for each in spec.pop("secretTargetRef", ())}
    for each in spec.pop("configMapTargetRef", ()):
        parameters[each["parameter"]] = objects["ConfigMap", each["name"]]["data"][each["key"]]
    return trigger["metadata"], parameters | spec


def test_by_default_keda_finds_the_broker_and_adds_no_worker_for_one_busy_stream():
    metadata, _ = keda_trigger(render(KEDA))

    assert metadata["bootstrapServers"] == "kafka.ml.svc:9092"
    assert metadata["limitToPartitionsWithLag"] == "true"


def test_keda_gets_each_broker_under_a_name_that_resolves_in_any_namespace():
    changed = {
        "kafka:9092": "kafka.ml.svc:9092",
        " kafka-1:9093": "kafka-1.ml.svc:9093",
        "kafka": "kafka.ml.svc:9092",
        "SASL_SSL://kafka:9094": "kafka.ml.svc:9094",
        "kafka-0.kafka-headless:9092": "kafka-0.kafka-headless.ml.svc:9092",
        "[2001:db8::1]": "[2001:db8::1]:9092",
    }
    kept = ["kafka.data:1", "kafka-0.data:1", "kafka.data.svc.corp:1", "b-1.example.com:1", "kafka.:1"]
    kept += ["192.0.2.1:1", "[2001:db8::1]:1", "localhost:1"]
    given = ",".join([*changed, *kept])
    objects = render(KEDA | {"kafka": {"bootstrap": given}})

    assert keda_trigger(objects)[0]["bootstrapServers"].split(",") == [*changed.values(), *kept]
    assert tomllib.loads(objects["ConfigMap", NAME]["data"]["driftknn.toml"])["bootstrap"] == given


def test_keda_can_have_brokers_of_its_own():
    metadata, _ = keda_trigger(render({"keda": {"enabled": True, "bootstrap": "kafka.example.com:9094"}}))

    assert metadata["bootstrapServers"] == "kafka.example.com:9094"


def test_keda_logs_in_by_oidc_as_the_workers_do():
    metadata, parameters = keda_trigger(render(KEDA | {"kafka": OIDC}))

    assert metadata["sasl"] == "oauthbearer"
    assert parameters == {
        "username": ("login", "username"),
        "password": ("login", "password"),
        "oauthTokenEndpointUri": "https://login.example.com/token",
        "scopes": "read,write",
        "oauthExtensions": "identityPoolId=pool-2,logicalCluster=lkc-1",
    }


def test_keda_finds_a_token_endpoint_in_the_workers_namespace():
    sasl = OIDC["sasl"] | {"oidc": {"tokenEndpoint": "http://keycloak:8080/token?a=b"}}
    _, parameters = keda_trigger(render(KEDA | {"kafka": {"sasl": sasl}}))

    assert parameters["oauthTokenEndpointUri"] == "http://keycloak.ml.svc:8080/token?a=b"


def test_a_token_provider_needs_no_secret_and_keda_logs_in_to_msk_by_itself():
    objects = render(KEDA | {"kafka": TOKEN_PROVIDER})
    config = tomllib.loads(objects["ConfigMap", NAME]["data"]["driftknn.toml"])
    (container,) = objects["StatefulSet", NAME]["spec"]["template"]["spec"]["containers"]
    metadata, parameters = keda_trigger(objects)
    expected = {"sasl": "oauthbearer", "saslTokenProvider": "aws_msk_iam", "awsRegion": "eu-west-1"}

    assert config["token_provider"] == "msk_login:token"
    assert config["kafka"] == {"security.protocol": "SASL_SSL", "sasl.mechanism": "OAUTHBEARER"}
    assert {"name": "AWS_REGION", "value": "eu-west-1"} in container["env"]
    assert "secret" not in json.dumps(list(objects.values())).lower()
    assert expected.items() <= metadata.items()
    assert parameters == {"podIdentity": {"provider": "aws", "identityOwner": "workload"}}


def test_the_longest_release_name_fits():
    assert max(len(name) for kind, name in render(release="r" * 53) if kind == "StatefulSet") <= 52


def login(kafka=None, **changes):
    """Values with nothing but the login of `kafka`, after these changes."""
    return {"kafka": {"sasl": (kafka["sasl"] if kafka else {}) | changes}}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"replicaCount": 3}, "replicaCount"),
        ({"kafka": {"sasl": {"mechanism": "PLAIN"}}}, "kafka.sasl.secret"),
        ({"kafka": {"sasl": {"secret": "login"}}}, "kafka.sasl.mechanism"),
        ({"kafka": {"tls": {"caSecret": "authority"}}}, "kafka.tls.enabled"),
        ({"kafka": {"properties": {"sasl.password": "x"}}}, "readable in a ConfigMap"),
        ({"options": {"instance_id": "same"}}, "set by the chart"),
        ({"options": {"token-provider": "a:b"}}, "set by the chart"),
        ({"env": [{"name": "POD_NAME", "value": "same"}]}, "remove it from env"),
        ({"keda": {"enabled": True, "minReplicas": 7}}, "above keda.maxReplicas"),
        (login(mechanism="OAUTHBEARER", secret="login"), "tokenEndpoint or kafka.sasl.tokenProvider"),
        (login(OIDC, secret=""), "kafka.sasl.secret"),
        (login(OIDC, mechanism="PLAIN"), "to be OAUTHBEARER"),
        (login(OIDC, oidc={"tokenEndpoint": "login.example.com"}), "tokenEndpoint"),
        (login(OIDC, oidc={"tokenEndpoint": "https://a", "extensions": {"b": "c,d"}}), "extensions"),
        (login(OIDC, tokenProvider="a:b"), "replaces kafka.sasl.oidc"),
        (login(tokenProvider="a:b"), "to be OAUTHBEARER"),
        (login(TOKEN_PROVIDER, tokenProvider="msk_login.token"), "tokenProvider"),
        (login(TOKEN_PROVIDER), "kafka.tls.enabled"),
        (login(TOKEN_PROVIDER, awsRegion="") | KEDA, "KEDA cannot call"),
        ({"rules": {"enabled": True, "disabled": ["LagGrowing"]}}, "DriftknnLagGrowing"),
    ],
)
def test_a_mistake_in_the_values_is_named(values, message):
    with pytest.raises(RuntimeError, match=message):
        render(values)
