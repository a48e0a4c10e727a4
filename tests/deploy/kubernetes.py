"""A real Kubernetes API server on loopback. It has no controllers and no nodes, so it runs no pods."""

import http.client
import json
import secrets
import ssl
import subprocess
from contextlib import ExitStack, closing, contextmanager

from tests.deploy.files import write_certificate
from tests.support.parts import require
from tests.support.processes import HOST, Process, clean_environment, free_port


@contextmanager
def api_server(folder):
    etcd, kube_apiserver = require("etcd"), require("kube-apiserver")
    api = Api(folder)
    store, peer = (f"http://{HOST}:{free_port()}" for _ in range(2))
    (folder / "tokens.csv").write_text(f"{api.token},admin,1,system:masters\n")
    write_certificate(api.certificate, folder / "key.pem")
    etcd_flags = {
        "data-dir": "etcd",
        "listen-client-urls": store,
        "advertise-client-urls": store,
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": f"default={peer}",
    }
    server_flags = {
        "etcd-servers": store,
        "bind-address": HOST,
        "advertise-address": HOST,
        "secure-port": api.port,
        "tls-cert-file": api.certificate,
        "tls-private-key-file": "key.pem",
        "token-auth-file": "tokens.csv",
        "service-account-issuer": "test",
        "service-account-key-file": "key.pem",
        "service-account-signing-key-file": "key.pem",
        "service-cluster-ip-range": "127.1.0.0/24",
        "endpoint-reconciler-type": "none",
        "disable-admission-plugins": "ServiceAccount",  # no controller makes the default account
    }
    with ExitStack() as running:
        for program, flags in ((etcd, etcd_flags), (kube_apiserver, server_flags)):
            arguments = (f"--{name}={value}" for name, value in flags.items())
            process = running.enter_context(Process(program, *arguments, cwd=folder))
        process.wait_until(api.is_ready, 120, "the API server")
        yield api


class Api:
    """Reaches that server alone, whatever cluster the user's kubeconfig or variables name."""

    def __init__(self, folder):
        self.port, self.token = free_port(), secrets.token_hex(12)
        self.certificate = folder / "certificate.pem"
        self._folder = folder

    def request(self, method, path, body=None):
        """The answer's text. A refusal raises RuntimeError."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        trust = ssl.create_default_context(cafile=self.certificate)
        with closing(http.client.HTTPSConnection(HOST, self.port, timeout=30, context=trust)) as connection:
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode()
        if response.status >= 300:
            raise RuntimeError(f"{method} {path} gave {response.status}: {text}")
        return text

    def get(self, path):
        return json.loads(self.request("GET", path))

    def is_ready(self):
        try:
            return self.request("GET", "/readyz")
        except (OSError, RuntimeError):
            return False

    def helm(self, *args, values=None):
        """What Helm prints. A failure raises RuntimeError with that."""
        env = {name: value for name, value in clean_environment().items() if not name.startswith("HELM_")}
        env |= {
            "KUBECONFIG": str(self._folder / "no-kubeconfig"),
            "KUBECACHEDIR": str(self._folder / "cache"),
            "HELM_KUBEAPISERVER": f"https://{HOST}:{self.port}",
            "HELM_KUBETOKEN": self.token,
            "HELM_KUBECAFILE": str(self.certificate),
        }
        command = [require("helm"), *args, *(["--values=-"] if values else [])]
        done = subprocess.run(command, input=json.dumps(values), env=env, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stdout + done.stderr)
        return done.stdout + done.stderr
