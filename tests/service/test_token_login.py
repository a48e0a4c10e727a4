"""OAUTHBEARER on a broker that makes its clients log in again every two seconds."""

import base64
import json
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from driftknn import Client, InputError
from driftknn.core.warmup import LOADING
from driftknn.kafka.connection import Connection
from driftknn.kafka.settings import KafkaSettings
from tests.support import events, token_provider, topics
from tests.support.kafka import Cluster
from tests.support.processes import HOST, run_driftknn, start_driftknn
from tests.support.security import ADMIN, unsigned_token

PROVIDER = "tests.support.token_provider:token"
DEBUG = ("-X", "debug=conf,security,broker")
SECRET = "the-client-secret"


@pytest.fixture(scope="module")
def cluster():
    with Cluster(sasl="OAUTHBEARER", properties={"connections.max.reauth.ms": 2000}) as running:
        yield running


@pytest.fixture
def trust(cluster):
    return {"ssl.ca.location": cluster.client_properties()["ssl.ca.location"]}


def test_every_command_outlasts_its_tokens_and_an_outage_of_their_provider(
    cluster, trust, prefix, start_worker, tmp_path
):
    env = {
        "PYTHONPATH": Path(__file__).parents[2],
        "DRIFTKNN_KAFKA_SSL_CA_LOCATION": trust["ssl.ca.location"],
    }
    place, options = ("--bootstrap", cluster.bootstrap, "--prefix", prefix), {"cwd": tmp_path, "env": env}
    (tmp_path / "driftknn.toml").write_text(f'token_provider = "{PROVIDER}"')
    source = {"topic": f"{prefix}-events", "id": "id", "features": ["x"], "output": f"{prefix}-output"}
    login = Connection(KafkaSettings(bootstrap=cluster.bootstrap), trust, lambda: unsigned_token(ADMIN, 600))
    with login.open(AdminClient) as admin:
        topics.done(admin.create_topics([NewTopic(source["topic"], 1)]))
    worker = start_worker(
        *("--token-provider", PROVIDER, "--log-level", "debug", *DEBUG),
        *events.config_file(tmp_path / "sources.toml", sources={"events": source}),
        **{"bootstrap": cluster.bootstrap, "ready": False, **options},
    )
    worker.wait_for_log(LOADING)  # it has made the topics
    client = Client(
        cluster.bootstrap, prefix, kafka=trust, token_provider=partial(token_provider.token, tmp_path)
    )
    follow = ("tail", "predictions", "--stream", "s", "--count", 2, "--json", "--config", "driftknn.toml")
    with client, start_driftknn(*follow, *place, **options) as tail:
        variables = env | {"DRIFTKNN_TOKEN_PROVIDER": PROVIDER}
        replay = run_driftknn("replay", "sea", "--limit", 2000, *place, cwd=tmp_path, env=variables)
        assert replay.returncode == 0, replay.stderr
        client.send_batch("s", 0, [[1]], labels=["a"])
        client.send_batch("s", 1, [[1]])
        client.flush()
        tail.wait_for_log('"predictions":["a"]')

        (tmp_path / "down").touch()
        worker.wait_for_log("cannot renew the token: the token provider raised ConnectionError")
        worker.wait_until(lambda: worker.status("/readyz") == 503)
        client.send_batch("s", 2, [[1]])
        (tmp_path / "down").unlink()
        client.flush()
        assert tail.wait() == 0
        records = [json.loads(line) for line in tail.log().splitlines() if line.startswith("{")]
        assert [(each["batch"], each["predictions"]) for each in records] == [(1, ["a"]), (2, ["a"])]
        producer = login.open(Producer)
        producer.produce(source["topic"], b'{"id": 1, "x": 1}')
        assert producer.flush(30) == 0
        worker.wait_until(lambda: worker.metric("driftknn_rows_received_total", stream="events") == 1, 120)
        shown = worker.log() + tail.log() + replay.stderr
    assert worker.terminate() == 0
    assert "REAUTH" in shown
    assert "no successor for ***" in shown
    assert not [token for token in (tmp_path / "issued").read_text().split() if token in shown]


def test_a_token_that_kafka_refuses_is_reported_at_once(cluster, trust, prefix):
    client = Client(cluster.bootstrap, prefix, kafka=trust, token_provider=lambda: ("not-a-token", 4e9))
    with pytest.raises(InputError, match="refused the connection"):
        client.reset("s")


class TokenEndpoint(BaseHTTPRequestHandler):
    """OAuth's client credentials flow, for one client."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        known = base64.b64decode(self.headers["Authorization"].split()[1]).decode() == f"driftknn:{SECRET}"
        self.server.issued.append(unsigned_token(ADMIN, 60)[0])
        body = {"access_token": self.server.issued[-1]} if known else {"error": "invalid_client"}
        self.send_response(200 if known else 401)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint():
    with HTTPServer((HOST, 0), TokenEndpoint) as server:
        server.issued = []
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.shutdown()


def test_oidc_logs_in_and_shows_no_secret(cluster, trust, prefix, endpoint, caplog):
    properties = trust | {
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "OAUTHBEARER",
        "sasl.oauthbearer.method": "oidc",
        "sasl.oauthbearer.token.endpoint.url": f"http://{HOST}:{endpoint.server_port}/token",
        "sasl.oauthbearer.client.id": "driftknn",
        "sasl.oauthbearer.client.secret": SECRET,
        "debug": "all",
    }
    caplog.set_level("DEBUG", "driftknn")
    with Client(cluster.bootstrap, prefix, kafka=properties) as client:
        client.reset("s")
    wrong = properties | {"sasl.oauthbearer.client.secret": "a-wrong-secret"}
    with pytest.raises(InputError, match="invalid_client") as refusal:
        Client(cluster.bootstrap, prefix, kafka=wrong).reset("s")
    assert "sasl.oauthbearer.client.secret" in caplog.text
    for secret in (SECRET, "a-wrong-secret", *endpoint.issued):
        assert secret not in caplog.text + str(refusal.value)
