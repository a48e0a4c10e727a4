"""The commands of docs/sources.md as they are written, and `replay --as-events`, with nothing but Python."""

import json
import re
import tomllib
from pathlib import Path

import pytest

from driftknn.core.settings import ModelSettings
from driftknn.kafka.embedded import EmbeddedBroker
from driftknn.service.sources.config import LabelSettings, SourceSettings, parse_sources
from tests.cli.test_examples import ROOT, example
from tests.support import events, topics
from tests.support.processes import DRIFTKNN, Process, clean_environment, run_driftknn, start_driftknn

GUIDE = "docs/sources.md"


@pytest.fixture
def broker():
    return EmbeddedBroker()


def test_the_guides_commands_give_predictions(broker, tmp_path):
    bootstrap, path = broker.bootstrap, f"{DRIFTKNN.parent}:{clean_environment()['PATH']}"
    env = {"DRIFTKNN_BOOTSTRAP": bootstrap, "DRIFTKNN_METRICS_PORT": 0, "PATH": path}
    script = example(GUIDE, "--as-events") + "echo done; wait"
    with Process("sh", "-ec", script, env=env, cwd=tmp_path) as shell:
        shell.wait_for_log("\ndone\n", 180)
        events.wait_until_read(bootstrap, "driftknn", "sea", "sea.events", "sea.labels")
        topics.wait_until_handled(bootstrap, "driftknn")
        outputs = events.documents(bootstrap, "sea.predictions")
        assert len(re.findall(r"^sea +", shell.log(), re.M)) == 3

    truth = {each["id"]: each["label"] for each in events.documents(bootstrap, "sea.labels")}
    answered = [each["prediction"] == truth[each["id"]] for each in outputs if each["prediction"] is not None]
    assert sorted(each["id"] for each in outputs) == sorted(truth)
    assert list(outputs[0]) == list(json.loads(example(GUIDE, '"prediction"')))
    assert len(answered) >= 3000
    assert sum(answered) / len(answered) > 0.9


def test_a_replay_larger_than_the_embedded_broker_waits_for_the_worker_that_its_file_starts(
    broker, prefix, start_worker, tmp_path
):
    rows = [f"{n % 10},{'ab'[n % 2] * 250},{'cd'[n % 2] * 250},{n},{n % 10 > 4}" for n in range(36_000)]
    (path := tmp_path / "my data.csv").write_text("\n".join(["a.b,kind,sort,id,class", *rows]))
    place = ("--bootstrap", broker.bootstrap, "--prefix", prefix)
    with start_driftknn("replay", path, "--as-events", "--k=1", "--json", *place) as replay:
        replay.wait_for_log("waiting for a worker to read my-data.events")
        config = next(json.loads(line)["config"] for line in replay.log().splitlines() if line[:1] == "{")
        (tmp_path / "c.toml").write_text(config)
        worker = start_worker("--config", tmp_path / "c.toml", bootstrap=broker.bootstrap)
        assert replay.wait(180) == 0
    worker.wait_until(lambda: worker.metric("driftknn_labels_total", outcome="used") == len(rows), 180)

    worker.wait_until(lambda: worker.metric("driftknn_source_events_total") == len(rows))
    assert worker.metric("driftknn_model_info", k="1") == 1
    assert worker.metric("driftknn_dead_letters_total") == worker.metric("driftknn_source_field_absent") == 0


def test_the_compose_stacks_file_is_the_one_that_its_replay_prints(broker):
    words = ("replay", "sea-f1", "--as-events", "--stream=readings", "--limit=9")
    done = run_driftknn(*words, "--bootstrap", broker.bootstrap)

    assert tomllib.loads(done.stdout) == tomllib.loads((ROOT / "deploy/compose.toml").read_text())


@pytest.mark.parametrize("page", [GUIDE, "README.md"])
def test_the_example_file_is_one_that_a_worker_takes(page):
    document = tomllib.loads(example(page, "[sources."))

    assert parse_sources(document["sources"], Path())["payments"].labels.value == "fraud"
    assert ModelSettings().updated(document["streams"]["payments"]).default_label == "ok"


def test_the_guide_describes_every_key():
    text, keys = (ROOT / GUIDE).read_text(), SourceSettings.model_fields | LabelSettings.model_fields

    assert [key for key in keys if f"`{key}`" not in text] == []
