import pytest

from driftknn.kafka.embedded import EmbeddedBroker

EVALUATE = ("evaluate", "sea", "--limit", 0)
"""It fails at once, after the variables have been read."""


@pytest.mark.parametrize(
    ("variable", "meant"),
    [
        ("DRIFTKNN_WINDWO", "DRIFTKNN_WINDOW"),
        ("DRIFTKNN_BOOTSTRAP_SERVERS", "DRIFTKNN_BOOTSTRAP"),
        ("DRIFTKNN_NORMALISATION", "DRIFTKNN_NORMALIZATION"),
        ("DRIFTKNN_METRIC_PORT", "DRIFTKNN_METRICS_PORT"),
        ("DRIFTKNN_LABELTIMEOUT", "DRIFTKNN_LABEL_TIMEOUT"),
        ("driftknn_k", "DRIFTKNN_K"),
        ("DRIFTKNN_KAKFA_SASL_PASSWORD", "DRIFTKNN_KAFKA_SASL_PASSWORD"),
    ],
)
def test_a_near_miss_is_named_and_its_value_is_not(cli, monkeypatch, variable, meant):
    monkeypatch.setenv(variable, "a secret")
    said = cli(*EVALUATE).err
    assert f"{variable} is not an option, and is ignored. Did you mean {meant}?" in said
    assert "secret" not in said


def test_other_variables_get_no_warning(cli, monkeypatch):
    others = {
        "DRIFTKNN_INSTANCE_ID": "a",
        "DRIFTKNN_KAFKA_SASL_PASSWORD": "b",
        "DRIFTKNN_TEST_BOOTSTRAP": "c",
    }
    for name, value in (others | {"DRIFTKNN_VERSION": "1", "DRIFTKNN_IMAGE": "d"}).items():
        monkeypatch.setenv(name, value)
    assert "Did you mean" not in cli(*EVALUATE).err


def test_the_variables_of_a_kubernetes_service_set_nothing(cli, monkeypatch):
    for name in ("DRIFTKNN", "DRIFTKNN_METRICS", "DRIFTKNN_KAFKA", "DRIFTKNN_WORKER"):
        links = {"SERVICE_HOST": "127.0.0.1", "SERVICE_PORT": "9464", "SERVICE_PORT_METRICS": "9464"}
        links |= {"PORT": "tcp://127.0.0.1:9464", "PORT_9464_TCP": "tcp://127.0.0.1:9464"}
        links |= {
            "PORT_9464_TCP_PROTO": "tcp",
            "PORT_9464_TCP_PORT": "9464",
            "PORT_9464_TCP_ADDR": "127.0.0.1",
        }
        for suffix, value in links.items():
            monkeypatch.setenv(f"{name}_{suffix}", value)
    broker = EmbeddedBroker()
    result = cli("streams", "--bootstrap", broker.bootstrap)
    assert ("keeps no state" in result.err, "variable" in result.err) == (True, False)  # it did connect
    assert "--k" in cli("worker", "--k", 0).err  # and not --metrics-port
