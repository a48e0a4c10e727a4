"""The deployment files, as the programs that use them read them."""

import json
import re
import subprocess
from pathlib import Path

import yaml

from tests.support.parts import require
from tests.support.processes import HOST

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/helm/driftknn"
DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(CHART.glob("dashboards/*.json"))}
RULES = [
    rule for group in yaml.safe_load((CHART / "rules.yml").read_text())["groups"] for rule in group["rules"]
]

# Values for the chart: every optional object, and the `kafka` section for each OAUTHBEARER login.
EVERYTHING = {
    "kafka": {
        "prefix": "fraud",
        "sasl": {"mechanism": "SCRAM-SHA-256", "secret": "login", "passwordKey": "word"},
        "tls": {"enabled": True, "caSecret": "authority", "clientSecret": "client"},
        "properties": {"client.rack": "a"},
    },
    "options": {"window": 10_000_000, "p": 2.5, "auto": True},
    "streams": {'a.b "c"\n': {"k": 5}},
    "podLabels": {"team": "x"},
    "serviceMonitor": {"enabled": True, "labels": {"release": "watch"}},
    "rules": {
        "enabled": True,
        "disabled": ["DriftknnRowsExpiring"],
        "runbookUrl": "https://example.com/book",
    },
    **{part: {"enabled": True} for part in ("dashboards", "keda", "replay")},
}
KEDA = {"keda": {"enabled": True}}
OIDC = {
    "sasl": {
        "mechanism": "OAUTHBEARER",
        "secret": "login",
        "oidc": {
            "tokenEndpoint": "https://login.example.com/token",
            "scope": "read write",
            "extensions": {"logicalCluster": "lkc-1", "identityPoolId": "pool-2"},
        },
    },
    "tls": {"enabled": True},
}
TOKEN_PROVIDER = {
    "sasl": {"mechanism": "OAUTHBEARER", "tokenProvider": "msk_login:token", "awsRegion": "eu-west-1"},
    "tls": {"enabled": True},
}


def run(program, *args, text=None):
    """What the program prints. A failure raises RuntimeError with that."""
    done = subprocess.run([require(program), *args], input=text, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout


def write_certificate(certificate, key):
    """A self-signed one for loopback."""
    run(
        *(
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-days",
            "7",
            "-subj",
            "/CN=deploy-test",
        ),
        *("-addext", f"subjectAltName=IP:{HOST}", "-keyout", key, "-out", certificate),
    )


def compose_services():
    return json.loads(run("docker-compose", "-f", "docker-compose.yml", "config", "--format=json"))[
        "services"
    ]


def mounted(service, path):
    """The checkout's file that a Compose service sees at `path`."""
    volume = next(each for each in service["volumes"] if Path(path).is_relative_to(each["target"]))
    return Path(volume["source"], Path(path).relative_to(volume["target"]))


def render(values=None, release="prod"):
    """The chart's objects, by kind and name."""
    text = run(
        "helm", "template", release, CHART, "--namespace=ml", "--values=-", text=json.dumps(values or {})
    )
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each}


def panels(dashboard):
    return [panel for panel in dashboard["panels"] if panel["type"] != "row"]


def interpolate(text, variables):
    """Grafana's $name. An unknown one raises KeyError."""
    return re.sub(r"\$(\w+)", lambda match: variables[match[1]], text)
