"""SASL_SSL, with exactly the ACLs that docs/security.md lists."""

import json
import re
from pathlib import Path

import pytest
from confluent_kafka import murmur2
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)

from driftknn import Client, InputError
from driftknn.wire.encoding import encode_batch
from tests.support import events, topics
from tests.support.kafka import Cluster
from tests.support.processes import run_driftknn, wait_until

DOCUMENT = Path(__file__).parents[2] / "docs" / "security.md"


@pytest.fixture(scope="module")
def cluster():
    with Cluster(sasl="SCRAM-SHA-512") as running:
        yield running


def login(cluster, **changes):
    properties = cluster.client_properties("user") | changes
    del properties["bootstrap.servers"]
    return properties


def variables(properties):
    return {f"DRIFTKNN_KAFKA_{name.upper().replace('.', '_')}": value for name, value in properties.items()}


def grant(cluster, role, prefix):
    admin = AdminClient(cluster.client_properties("admin"))
    rows = re.findall(rf"^\| {role} \| (.+) \| `(.*?)(\*?)` \| (.+) \|$", DOCUMENT.read_text(), re.M)
    bindings = [
        AclBinding(
            ResourceType[kind.upper().replace(" ", "_")],
            name.replace("driftknn", prefix) if name.islower() else f"own-{prefix}-{name}",
            ResourcePatternType.PREFIXED if star else ResourcePatternType.LITERAL,
            *("User:user", "*"),
            AclOperation[re.sub(r"(?<=[a-z])(?=[A-Z])", "_", operation).upper()],
            AclPermissionType.ALLOW,
        )
        for kind, name, star, operations in rows
        for operation in operations.split(", ")
    ]
    assert bindings
    for future in admin.create_acls(bindings).values():
        future.result()


def pass_on_a_message_and_mend_the_state_topic(cluster, prefix, worker, admin_login):
    """These need Write on the input, and Alter and AlterConfigs on the state topic."""
    admin, state = AdminClient(cluster.client_properties("admin")), f"{prefix}.state"
    elsewhere = (murmur2(b"s", 6) + 1) % 6
    topics.produce(
        cluster.bootstrap, f"{prefix}.input", [encode_batch("s", 2, [[1]])], elsewhere, **admin_login
    )
    with Client(cluster.bootstrap, prefix, kafka=admin_login).predictions("s", timeout=60) as predictions:
        assert [next(predictions)["batch"] for _ in range(2)] == [1, 2]
    worker.wait_until(lambda: worker.metric("driftknn_forwarded_messages_total") == 1)

    worker.pause()
    topics.delete(admin, state)
    topics.done(admin.create_topics([NewTopic(state, 1)]))
    worker.resume()
    worker.wait_until(lambda: worker.metric("driftknn_topics_replaced_total") == 1)
    assert "cleanup.policy=compact, which is now set" in worker.log()
    assert len(topics.ends(admin, state)) == 6


def operate_with_one_role_after_another(cluster, prefix, config, cli):
    """The user is a sender and a reader so far, and the stream `s` has one column."""
    place = ("--bootstrap", cluster.bootstrap, "--prefix", prefix, "--config", config)

    def once_granted(role, *command, code=0):
        grant(cluster, role, prefix)
        wait_until(lambda: cli(*command, *place).code == code, 20, f"{command} to work as {role}")

    blind = cli("replay", "sea", "--limit", 10, "--stream", "other", *place)
    assert (blind.code, "Only the refusals so far are known" in blind.err) == (0, True)
    assert "may not see it" in cli("streams", *place).err
    once_granted("inspector", "streams", "s")
    assert cli("snapshot", "s", model := config.with_name("s.model"), *place).code == 0
    assert "docs/security.md" in cli("configure", "s", "--k", 1, *place).err
    once_granted("operator", "configure", "s", "--k", 1)
    assert cli("restore", "copy", model, *place).code == 0
    assert "refused 2 messages" in cli("replay", "sea", "--limit", 10, "--stream", "s", *place).err
    assert cli("reset", "s", "--yes", *place).code == 0
    assert "docs/security.md" in cli("redrive", *place).err
    once_granted("redriver", "redrive")
    assert "2 had been sent before" in cli("redrive", *place).out


def test_each_role_works_with_its_own_acls_and_no_secret_is_shown(
    cluster, prefix, start_worker, tmp_path, cli
):
    properties, other = login(cluster), f"{prefix}x"
    grant(cluster, "worker", prefix)
    worker = start_worker(
        *("--log-level", "debug", "-X", "debug=conf,security,broker", "-X", "session.timeout.ms=60000"),
        bootstrap=cluster.bootstrap,
        env=variables(properties),
    )
    # The same user plays the other roles under a second prefix, whose worker is the super user.
    admin = cluster.client_properties("admin")
    del admin["bootstrap.servers"]
    start_worker(bootstrap=cluster.bootstrap, prefix=other, env=variables(admin))
    grant(cluster, "sender", other)
    grant(cluster, "reader", other)
    config = tmp_path / "driftknn.toml"
    config.write_text("[kafka]\n" + "".join(f'{name} = "{value}"\n' for name, value in properties.items()))

    shown = []
    for each in (prefix, other):
        place = ("--bootstrap", cluster.bootstrap, "--prefix", each, "--config", config)
        client = Client(cluster.bootstrap, each, kafka=properties)
        if each == prefix:  # a worker may not read its own outputs
            client = Client(cluster.bootstrap, each, kafka=admin)
        else:
            replay = run_driftknn("replay", "sea", "--limit", 2000, *place)
            assert replay.returncode == 0, replay.stderr
            tail = run_driftknn("tail", "scores", "--count", 1, "--json", *place)
            assert json.loads(tail.stdout)["rows"] == 1000
            shown += [replay.stderr, tail.stderr]
        with client:
            client.send_batch("s", 0, [[1]], labels=["a"])
            client.send_batch("s", 1, [[1]])
        with client.predictions("s", timeout=60) as predictions:
            assert next(predictions)["predictions"] == ["a"]
    operate_with_one_role_after_another(cluster, other, config, cli)
    pass_on_a_message_and_mend_the_state_topic(cluster, prefix, worker, admin)
    assert worker.terminate() == 0
    restarted = start_worker(bootstrap=cluster.bootstrap, env=variables(properties))
    wait_until(lambda: "restored 1 streams" in restarted.log())
    assert "sasl.password" in worker.log()
    assert properties["sasl.password"] not in "".join([worker.log(), *shown])


def test_a_source_works_with_its_own_acls_and_names_a_topic_that_it_may_not_read(
    cluster, prefix, start_worker, tmp_path
):
    names = {role: f"own-{prefix}-{role}" for role in ("EVENTS", "LABELS", "OUTPUT")}
    admin, env = AdminClient(cluster.client_properties("admin")), variables(login(cluster))
    topics.done(admin.create_topics([NewTopic(names[role], 1) for role in ("EVENTS", "LABELS")]))
    for role, value in (("EVENTS", {"id": 1, "x": 1}), ("LABELS", {"id": 1, "class": "a"})):
        events.produce(
            cluster.bootstrap, names[role], [{"value": value}], **cluster.client_properties("admin")
        )
    source = {"topic": names["EVENTS"], "id": "id", "features": ["x"], "output": names["OUTPUT"]}
    source["labels"] = {"topic": names["LABELS"], "id": "id", "label": "class"}
    sources = {"s": source, "hidden": source | {"topic": f"own-{prefix}-hidden"}}
    grant(cluster, "worker", prefix)
    grant(cluster, "source", prefix)
    config = events.config_file(tmp_path / "c.toml", sources=sources)
    worker = start_worker(*config, bootstrap=cluster.bootstrap, env=env)

    worker.wait_for_log(f"this user may not read the topic own-{prefix}-hidden")
    worker.wait_until(lambda: worker.metric("driftknn_window_rows") == 1)
    assert worker.metric("driftknn_output_bytes_total", topic=names["OUTPUT"]) > 0
    attach = run_driftknn("attach", names["EVENTS"], "--bootstrap", cluster.bootstrap, env=env)
    assert 'features = ["x"]' in attach.stdout, attach.stderr


def test_a_wrong_password_is_named_and_not_shown(cluster, prefix, start_worker):
    wrong = login(cluster, **{"sasl.password": "not-the-password"})
    worker = start_worker(bootstrap=cluster.bootstrap, env=variables(wrong), ready=False)
    assert worker.wait() == 2
    assert "refused the connection" in worker.log()
    assert "not-the-password" not in worker.log()
    with pytest.raises(InputError, match="uthentication"):
        Client(cluster.bootstrap, prefix, kafka=wrong).reset("s")


def test_an_unknown_certificate_is_named(cluster, prefix):
    properties = login(cluster)
    del properties["ssl.ca.location"]
    with pytest.raises(InputError, match="certificate"):
        Client(cluster.bootstrap, prefix, kafka=properties).reset("s")


def test_a_missing_acl_is_named(cluster, start_worker):
    worker = start_worker(bootstrap=cluster.bootstrap, env=variables(login(cluster)), ready=False)
    assert worker.wait() == 2
    assert "docs/security.md" in worker.log()
