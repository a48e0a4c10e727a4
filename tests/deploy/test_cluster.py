"""Helm installs and upgrades the chart on a real Kubernetes API server. The tests play the autoscaler."""

import itertools
from pathlib import Path

import pytest
import yaml

from tests.deploy.files import CHART, EVERYTHING, KEDA, OIDC, TOKEN_PROVIDER
from tests.deploy.kubernetes import api_server
from tests.support.processes import wait_until

HERE = Path(__file__).parent
RELEASED_CHARTS = sorted(HERE.glob("released/*.tgz"))  # each made by `helm package` at its release
_numbers = itertools.count()


def schema(fields):
    """The OpenAPI schema for an entry of custom_resources.yml."""
    match fields:
        case "labels":
            return {"type": "object", "additionalProperties": {"type": "string"}}
        case str():
            return {"type": fields}
        case [item]:
            return {"type": "array", "items": schema(item)}
    return {"type": "object", "properties": {name: schema(each) for name, each in fields.items()}}


def define_custom_resources(api):
    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    for api_version, kinds in yaml.safe_load((HERE / "custom_resources.yml").read_text()).items():
        group, version = api_version.split("/")
        for kind, fields in kinds.items():
            names = {"kind": kind, "plural": f"{kind.lower()}s"}
            served = {"name": version, "served": True, "storage": True}
            served["schema"] = {"openAPIV3Schema": schema({"spec": fields})}
            spec = {"group": group, "scope": "Namespaced", "names": names, "versions": [served]}
            api.request(
                "POST", definitions, {"metadata": {"name": f"{names['plural']}.{group}"}, "spec": spec}
            )
    wait_until(lambda: all(each["status"]["acceptedNames"]["kind"] for each in api.get(definitions)["items"]))


@pytest.fixture(scope="module")
def api(tmp_path_factory, require):
    require("helm")
    with api_server(tmp_path_factory.mktemp("kubernetes")) as api:
        define_custom_resources(api)
        yield api


class Release:
    """In a namespace of its own, which enforces the `restricted` Pod Security Standard."""

    def __init__(self, api, name="prod"):
        self.api, self.name, self.namespace = api, name, f"test-{next(_numbers)}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        api.request("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace, "labels": labels}})

    def helm(self, *args, values=None):
        return self.api.helm(*args, f"--namespace={self.namespace}", values=values)

    def apply(self, values, *flags, chart=CHART):
        # The server itself refuses unknown fields, so Helm need not spend a second on reading its schemas.
        flags = ("--install", "--disable-openapi-validation", *flags)
        assert "Warning" not in self.helm("upgrade", self.name, chart, *flags, values=values)

    def path(self, api_version, plural):
        root = "/api" if api_version == "v1" else "/apis"
        return f"{root}/{api_version}/namespaces/{self.namespace}/{plural}"

    def objects(self, api_version, plural):
        return self.api.get(self.path(api_version, plural))["items"]

    @property
    def workers(self):
        (workers,) = self.objects("apps/v1", "statefulsets")
        return workers

    @property
    def replicas(self):
        return self.workers["spec"]["replicas"]

    def autoscale(self, replicas):
        """As KEDA's HorizontalPodAutoscaler does, which thereby takes the field from Helm."""
        scale = f"{self.path('apps/v1', 'statefulsets')}/{self.workers['metadata']['name']}/scale"
        self.api.request(
            "PATCH", f"{scale}?fieldManager=kube-controller-manager", {"spec": {"replicas": replicas}}
        )

    def check_pods(self):
        """The server checks a pod more strictly than a pod template."""
        for workload in (self.workers, *self.objects("apps/v1", "deployments")):
            pod = workload["spec"]["template"]
            pod["metadata"]["name"] = f"{workload['metadata']['name']}-0"
            self.api.request("POST", self.path("v1", "pods") + "?dryRun=All", pod)


@pytest.fixture
def release(api):
    return Release(api)


def test_every_part_can_be_added_changed_and_removed(release):
    def operators_objects():
        return [
            len(release.objects(api_version, plural))
            for api_version, plurals in {
                "keda.sh/v1alpha1": ("scaledobjects", "triggerauthentications"),
                "monitoring.coreos.com/v1": ("servicemonitors", "prometheusrules"),
            }.items()
            for plural in plurals
        ]

    changes = {
        "image": {"repository": "example.com/other", "tag": "2", "pullSecrets": [{"name": "pull"}]},
        "podLabels": {"team": "y", "app.kubernetes.io/component": "other"},
        "podAnnotations": {"note": "1"},
        "nodeSelector": {"pool": "a"},
        "tolerations": [{"key": "pool", "operator": "Exists"}],
        "serviceAccountName": "worker",
        "resources": {"limits": {"cpu": 0.5}},
        "disruptionBudget": {"maxUnavailable": "50%"},
    }
    release.apply({})
    first = release.workers["metadata"]["uid"]
    for values in (
        EVERYTHING,
        EVERYTHING | changes | {"kafka": OIDC},
        EVERYTHING | {"kafka": TOKEN_PROVIDER},
    ):
        release.apply(values)
        release.check_pods()
        assert operators_objects() == [1] * 4
    release.apply({"disruptionBudget": {"enabled": False}})

    assert release.workers["metadata"]["uid"] == first
    assert operators_objects() == [0] * 4
    assert len(release.objects("v1", "configmaps")) == 1


@pytest.mark.parametrize("chart", RELEASED_CHARTS, ids=lambda path: path.stem)
def test_an_upgrade_from_a_released_chart_keeps_the_workers(release, chart):
    release.apply(EVERYTHING, chart=chart)
    release.autoscale(4)
    first = release.workers["metadata"]["uid"]
    release.apply({}, "--reuse-values")  # so the values that are new since that release have no defaults
    release.apply(EVERYTHING)

    assert (release.workers["metadata"]["uid"], release.replicas) == (first, 4)


@pytest.mark.parametrize("server_side", ["true", "false"], ids=["as Helm 4 applies", "as Helm 3 applies"])
def test_keda_takes_over_the_running_workers_and_gives_them_back(release, server_side):
    method = f"--server-side={server_side}"
    release.apply({"replicas": 3}, method)
    for window in (1000, 2000):
        release.apply(KEDA | {"options": {"window": window}}, method)
        assert release.replicas == 3
    release.autoscale(5)
    release.apply(KEDA, method)
    assert release.replicas == 5

    # Server-side, Kubernetes lets Helm take back the autoscaler's field only by force.
    release.apply({"replicas": 2}, method, *(["--force-conflicts"] if server_side == "true" else []))
    assert release.replicas == 2
    assert release.objects("keda.sh/v1alpha1", "scaledobjects") == []


def test_a_rollback_leaves_the_autoscalers_count_alone(release):
    release.apply(KEDA)
    release.autoscale(3)
    release.apply(KEDA | {"options": {"k": 5}})
    release.autoscale(5)
    release.helm("rollback", release.name, "2")

    assert release.replicas == 5


def test_keda_gets_the_full_name_of_a_pod_behind_a_service_of_this_namespace(release):
    service = {"metadata": {"name": "brokers"}, "spec": {"clusterIP": "None"}}
    release.api.request("POST", release.path("v1", "services"), service)
    release.apply(KEDA | {"kafka": {"bootstrap": "kafka-0.brokers:9092,kafka-0.elsewhere:9092"}})
    (scaled,) = release.objects("keda.sh/v1alpha1", "scaledobjects")

    assert scaled["spec"]["triggers"][0]["metadata"]["bootstrapServers"] == (
        f"kafka-0.brokers.{release.namespace}.svc:9092,kafka-0.elsewhere:9092"
    )


def test_a_variable_of_the_users_replaces_the_charts(release):
    variable = {"name": "DRIFTKNN_INSTANCE_ID", "value": "east.$(POD_NAME)"}
    release.apply({"env": [variable]})
    env = release.workers["spec"]["template"]["spec"]["containers"][0]["env"]

    assert [each for each in env if each["name"] == variable["name"]] == [variable] == env[-1:]


def test_the_longest_release_name_installs_with_a_leading_digit_and_a_dot(api):
    release = Release(api, "2024.fraud".ljust(53, "x"))
    release.apply(EVERYTHING)
    release.check_pods()
