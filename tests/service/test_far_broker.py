"""A broker on the other side of the world. The test is mostly waiting, so it has a file of its own."""

from driftknn import Client
from tests.support.kafka import Cluster


def test_a_worker_starts_and_restores_over_sasl_ssl_at_half_a_second(prefix, start_worker):
    with Cluster(sasl="SCRAM-SHA-512", proxied=True) as cluster:
        login = cluster.client_properties()
        bootstrap = login.pop("bootstrap.servers")
        options = [word for name, value in login.items() for word in ("-X", f"{name}={value}")]
        near = start_worker(*options, bootstrap=bootstrap)
        with Client(bootstrap, prefix, kafka=login) as client:
            client.send_batch("s", 0, [[1], [9]], labels=["low", "high"])
            client.configure("s", k=1)
        near.wait_until(lambda: near.metric("driftknn_input_messages_total") == 2)
        assert near.terminate() == 0

        cluster.proxy.round_trip = 0.5
        far = start_worker(*options, bootstrap=bootstrap, ready=False)
        with Client(bootstrap, prefix, kafka=login) as client:
            client.send_batch("s", 1, [[8]])
            client.flush()
            with client.predictions("s", timeout=180) as records:
                assert next(records)["predictions"] == ["high"]
        far.wait_ready()
        assert "restored 1 streams" in far.log()
        assert far.metric("driftknn_aborts_total") == 0
