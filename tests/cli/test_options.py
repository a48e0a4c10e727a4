import json
import subprocess
import sys

import pytest

from driftknn_cli.main import COMMANDS
from tests.support.processes import free_port, run_driftknn, start_driftknn


def test_help_loads_nothing_heavy():
    script = f"""
import sys
from driftknn_cli.main import cli
for command in [[], *([name] for name in {list(COMMANDS)})]:
    cli([*command, "--help"], standalone_mode=False)
print(sorted({{"numba", "numpy", "pyarrow", "matplotlib", "confluent_kafka"}} & set(sys.modules)))
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.count("Usage:") == len(COMMANDS) + 1
    assert output.splitlines()[-1] == "[]"


def test_a_source_whose_labels_have_one_class_and_no_default_is_pointed_out(tmp_path):
    source = 'topic = "t"\nid = "id"\nfeatures = ["x"]\nlabels = {topic = "l", id = "id", value = "fraud"}'
    config = tmp_path / "c.toml"
    config.write_text(f"[sources.payments]\n{source}\n[streams.payment]\nk = 1")
    options = ("--bootstrap", f"127.0.0.1:{free_port()}", "--metrics-port", 0, "--config", config)
    with start_driftknn("worker", *options) as worker:
        worker.wait_for_log("Set label_timeout and default_label under [streams.payments]")
        assert "'payment' do not apply to the source payments" in worker.log()

    config.write_text(config.read_text() + '\nlabel_timeout = "1d"\ndefault_label = 0')
    with start_driftknn("worker", *options) as worker:
        assert worker.wait() == 2
        assert "'payment' do not apply to the source payments" in worker.log()


def test_a_flag_wins_over_a_variable_and_that_over_the_file(tmp_path):
    config = tmp_path / "driftknn.toml"
    text = 'k = 5\r\nwindow = 50\r\nDistance = "Cosine"\r\nbatch-size = 100\r\nmetrics_port = 1\r\n'
    config.write_text(text, encoding="utf-8-sig")
    variables = {"DRIFTKNN_K": 7, "DRIFTKNN_WINDOW": 70}
    result = run_driftknn(
        "evaluate", "sea", "--limit", 300, "--config", config, "--k", 9, "--json", env=variables
    )
    line = json.loads(result.stdout)
    assert (line["k"], line["window"], line["distance"], line["rows"]) == (9, 70, "cosine", 200)


@pytest.mark.parametrize(
    ("flags", "config", "other", "shown"),
    [
        (["--default-label", "No, thanks"], "", "yes", '"No, thanks"'),
        (["--default-label", 0], "", 1, "0"),
        ([], 'default_label = "0"', "yes", '"0"'),
    ],
)
def test_a_default_label_keeps_its_type_and_fills_a_files_missing_labels(
    tmp_path, flags, config, other, shown
):
    (tmp_path / "c.toml").write_text(f'label_timeout = "7D"\n{config}')
    rows = "".join(f"{row % 2},{other if row % 2 else ''}\n" for row in range(40))
    (tmp_path / "data.csv").write_text(f"x,class\n{rows}")
    options = ("--batch-size", 10, "--config", tmp_path / "c.toml", "--auto", *flags)
    output = run_driftknn("evaluate", tmp_path / "data.csv", *options).stdout
    assert "30 rows scored" in output
    assert output.splitlines()[-2:] == ['  label_timeout = "7D"', f"  default_label = {shown}"]


@pytest.mark.parametrize(
    ("args", "config", "cause"),
    [
        (["demo", "no-such-file.csv"], "", "no-such-file.csv"),
        (["demo", "--distance", "far"], "", "canberra"),
        (["demo", "--limit", 500, "--batch-size", 500], "", "--batch-size"),
        (["worker", "--k", 0], "", "--k"),
        (["worker", "--label-timeout", 90], "", "--label-timeout: must be a duration"),
        (["worker", "--label-timeout", "6M"], "", "such as 90s, 10m or 7d"),
        (["worker", "--default-label", "ok"], "", "--default-label: needs label_timeout"),
        (["worker"], '[streams.s]\nlabel_timeout = "1d"\ndefault_label = false', "an integer or a string"),
        (["worker", "--prefix", "a b"], "", "--prefix: must be 1 to 200 of the characters"),
        (["replay", "sea", "--bootstrap", "127.0.0.1:abc"], "", "host:port"),
        (["replay", "sea", "--max-rows", 10], "", "past the limit of 10 (--max-rows)"),
        (["worker", "-X", "hunter2"], "", "KEY=VALUE"),
        (["worker", "-X", "acks=0"], "", "acks"),
        (["worker", "--metrics-port", 0, "-X", "no.such=hunter2"], "", "no.such"),
        (["worker"], "distanse = 1", "is it 'distance'"),
        (["worker"], "k = 2.5", "2.5"),
        (["worker"], "k 3", "not TOML"),
        (["worker"], "[streams.s]\nk = 0", "[streams.s]"),
        (["worker"], "[streams.a.b]\nk = 1", "quote a name"),
        (["replay", "sea", "--rate", 0], "", "--rate"),
        (["tail", "input"], "", "predictions"),
        (["datasets", "fetch", "iris"], "", "electricity"),
    ],
)
def test_a_mistake_exits_with_2_and_names_its_cause(tmp_path, args, config, cause):
    (tmp_path / "c.toml").write_text(config)
    result = run_driftknn(*args, "--config", "c.toml", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
    assert "hunter2" not in result.stderr


def test_a_streams_table_wins_over_the_rest_of_the_file_and_a_flag_over_both(tmp_path):
    config = tmp_path / "driftknn.toml"
    config.write_text('distance = "manhattan"\nwindow = 50\n[streams.s]\ndistance = "cosine"\nk = 5\n')
    source = ("sea", "--limit", 2000, "--stream", "s", "--metrics-port", 0)
    line = json.loads(run_driftknn("demo", *source, "--config", config, "--k", 1, "--json").stdout)
    assert (line["distance"], line["window"], line["k"]) == ("cosine", 50, 1)


def test_the_catalogue_says_what_is_at_hand(tmp_path):
    lines = map(json.loads, run_driftknn("datasets", "--json", "--data-dir", tmp_path).stdout.splitlines())
    at_hand = {line["name"]: line["at_hand"] for line in lines}
    assert (at_hand["sea-f1"], at_hand["covertype"]) == (True, False)
