"""What /metrics says after given messages. The worker's own StreamStore handles them, with no broker."""

import json

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from driftknn.core.errors import Reason
from driftknn.service.monitoring.health import Health
from driftknn.service.monitoring.metrics import Metrics
from driftknn.service.monitoring.stream_metrics import MAX_UNKNOWN_STREAMS, PEAK_SECONDS, StreamMetrics
from driftknn.service.records import InputRecord
from driftknn.service.settings import ServiceSettings, WorkerSettings
from driftknn.service.stream_store import StreamStore
from driftknn.wire.state.partition import Placement
from driftknn_producers.options import SourceOptions
from driftknn_producers.sources import open_source
from tests.deploy.files import run
from tests.support.offline_worker import TOPICS, handle, layout_of
from tests.support.processes import run_driftknn


class Rig:
    def __init__(self, **options):
        settings = WorkerSettings(ServiceSettings(**options))
        self.store = StreamStore(settings, layout_of(1 << 24), Placement(1))
        self.store.start_at(0, 0)
        self.health = Health()
        self.health.phase = None
        self.metrics = Metrics(settings, TOPICS, self.health)

    def send(self, kind, stream="s", time=0.0, **fields):
        value = json.dumps({"type": kind, "stream": stream, **fields}).encode()
        handle(self.store, [InputRecord(0, self.store.offsets[0], stream.encode(), value, None, time)])

    def teach(self, stream="s", labels=("a", "b"), **fields):
        """Two labelled batches, of which the second is scored."""
        for batch in range(2):
            rows = [[row + batch / 10] for row in range(len(labels))]
            self.send("batch", stream, batch=batch, features=rows, labels=labels, **fields)

    def commit(self):
        """The records published, by topic."""
        outputs = self.store.pending.outputs[0]
        self.store.state_records()
        self.metrics.committed(self.store.committed(), 0.01)
        return {
            topic: [json.loads(each.value) for each in outputs if each.topic == topic]
            for topic in (TOPICS.predictions, TOPICS.scores)
        }

    def text(self):
        return generate_latest(self.metrics.registry).decode()

    def by(self, label, name, **labels):
        samples = [each for family in text_string_to_metric_families(self.text()) for each in family.samples]
        found = [s for s in samples if s.name == f"driftknn_{name}" and labels.items() <= s.labels.items()]
        values = {sample.labels.get(label): sample.value for sample in found}
        assert len(values) == len(found)
        return values


def batches(name):
    for number, chunk in enumerate(open_source(name, SourceOptions()).chunks()):
        columns = chunk.features.to_pydict()
        rows = list(zip(*columns.values(), strict=True))
        yield {"batch": number, "features": rows, "columns": list(columns), "labels": list(chunk.labels)}


def test_quality_gauges_equal_the_score_record_and_evaluate():
    rig = Rig()
    for batch in list(batches("sea-f1"))[:12]:
        rig.send("batch", **batch)
    score = rig.commit()[TOPICS.scores][-1]
    offline = json.loads(run_driftknn("evaluate", "sea-f1", "--limit=12000", "--json").stdout)

    assert score["quality"] == offline["quality"]
    assert rig.by("span", "accuracy_ratio")["batch"] == score["accuracy"]
    assert rig.by("stream", "rows_scored_total") == {"s": 11_000}
    assert rig.by("stream", "rows_correct_total") == {"s": score["total"]["correct"]}
    for span, figures in score["quality"].items():
        assert rig.by("span", "accuracy_ratio")[span] == figures["accuracy"]
        assert rig.by("span", "macro_f1_ratio")[span] == figures["macro_f1"]
        baselines = {name: figures[name] for name in ("majority", "no_change")}
        assert rig.by("baseline", "baseline_accuracy_ratio", span=span) == baselines
        kappas = {"chance": figures["kappa"], "majority": figures["kappa_m"], "no_change": figures["kappa_t"]}
        assert rig.by("baseline", "kappa", span=span) == kappas
        recalls = {str(each["label"]): each["recall"] for each in figures["recall"]}
        assert rig.by("class", "class_recall_ratio", span=span) == recalls
        precisions = {str(each["label"]): each["precision"] for each in figures["precision"]}
        assert rig.by("class", "class_precision_ratio", span=span) == precisions
        assert rig.by("span", "balanced_accuracy_ratio")[span] == figures["balanced_accuracy"]
        for kind in ("labelled", "predicted"):
            rows = {str(each["label"]): each[kind] for each in figures["support"]}
            assert rig.by("class", f"class_{kind}_rows", span=span) == rows


def test_the_mix_of_predictions_and_the_expected_accuracy_need_no_labels():
    rig = Rig()
    rig.send("configure", settings={"k": 1})
    rig.send("batch", batch=0, features=[[1], [9]], labels=["a", "b"])
    rig.send("batch", batch=1, features=[[1], [1], [1], [9]])
    (record,) = rig.commit()[TOPICS.predictions]

    assert rig.by("class", "class_prediction_ratio", span="recent") == {"a": 0.75, "b": 0.25}
    assert rig.by("stream", "expected_accuracy_ratio") == {"s": record["expected_accuracy"]}


def test_a_misspelt_positive_class_is_logged_once_and_shown(caplog):
    rig = Rig()
    rig.send("configure", settings={"positive": "frad"})
    for _ in range(2):
        rig.teach(labels=["ok", "fraud"])
        rig.commit()
    assert rig.by("class", "positive_labelled") == {"frad": 0}
    assert caplog.text.count("is it 'fraud'?") == 1
    rig.send("configure", settings={"positive": "FRAUD"})
    rig.commit()
    assert rig.by("class", "positive_labelled") == {"fraud": 1}


@pytest.mark.parametrize(("name", "jumps"), [("sea", []), ("sea-f1", [10, 20, 30])])
def test_drift_signals_rise_in_the_batch_of_the_jump_and_name_its_column(name, jumps):
    rig, outside, shifted, far = Rig(), [], [], []
    for batch in batches(name):
        rig.send("batch", **batch)
        rig.commit()
        number, shifts = batch["batch"], rig.by("column", "column_shift_deviations", span="batch")
        outside += [number] * (rig.by("span", "out_of_range_ratio").get("batch", 0) > 0.02)
        far += [number] * (rig.by("span", "neighbour_distance_ratio").get("batch", 0) > 1.5)
        shifted += [(number, column) for column, shift in shifts.items() if shift > 1]

    assert outside == far == jumps
    assert shifted == [(number, "f1") for number in jumps]


def test_a_peak_outlasts_a_scrape_interval_and_then_ends():
    rig, now, registry = Rig(), PEAK_SECONDS - 1, CollectorRegistry()
    streams = StreamMetrics(10, lambda: True, lambda: now)
    registry.register(streams)

    def peak():
        return registry.get_sample_value("driftknn_out_of_range_ratio", {"stream": "s", "span": "peak"})

    for batch in list(batches("sea-f1"))[:14]:
        rig.send("batch", **batch)
        if batch["batch"] >= 11:  # the jump is in the middle of the first commit
            streams.update("s", rig.store.committed().streams["s"])
            assert peak() == pytest.approx(0.3, abs=0.01)
            now += PEAK_SECONDS / 3
    assert peak() == pytest.approx(0.3, abs=0.01)
    now += 1
    assert peak() < 0.02


def test_labels_that_wait_and_come_late():
    rig = Rig()
    rig.teach()
    for batch in (2, 3, 4):
        rig.send("batch", time=100.0 + batch, batch=batch, features=[[0], [1]])
    rig.send("batch", batch=4, features=[[0], [1]])
    rig.send("batch", batch=4, features=[[5], [6]])
    rig.send("labels", time=109.5, batch=2, labels=["a", "b"])
    rig.commit()
    expected = {"rows_waiting": 4, "window_rows": 6, "label_delay_seconds": 7.5, "label_delay_batches": 4}
    expected |= {"batches_repeated_total": 1, "batches_replaced_total": 1, "rows_predicted_total": 10}

    assert {name: rig.by("stream", name)["s"] for name in expected} == expected


def test_what_becomes_of_labels_and_how_few_rows_get_one():
    rig = Rig()
    rig.send("batch", batch=0, features=[[row] for row in range(100)], ids=list(range(100)))
    rig.send("labels", ids=[0, 49, "early"], labels=["fraud"] * 3)
    rig.send("labels", ids=[0, 99], labels=["fraud"] * 2)
    rig.send("labels", batch=9, labels=["fraud"] * 4)
    rig.commit()
    outcomes = {"used": 3, "early": 1, "repeated": 1, "corrected": 0, "defaulted": 0, "unknown": 4}
    assert rig.by("outcome", "labels_total") == outcomes
    expected = {"labels_held": 1, "labelled_classes": 1, "labelled_ratio": pytest.approx(0.03, abs=1e-4)}
    assert {name: rig.by("stream", name)["s"] for name in expected} == expected
    assert rig.by("span", "macro_f1_ratio") == rig.by("stream", "label_timeout_seconds") == {}

    rig.send("labels", ids=[99], labels=["ok"])
    rig.commit()
    assert (rig.by("span", "accuracy_ratio")["lifetime"], rig.by("stream", "rows_scored_total")) == (
        0,
        {"s": 1},
    )
    rig.send("reset")
    rig.commit()
    assert (rig.by("stream", "rows_expired_total"), rig.by("stream", "rows_dropped_total")) == (
        {"s": 97},
        {"s": 0},
    )


def test_the_settings_and_the_leak_flag():
    rig = Rig()
    statistics = {"scaler": "minmax", "center": [0], "scale": [1]}
    rig.send("configure", "leaks", settings={"normalization": "full"}, statistics=statistics)
    rig.send("configure", "fair", settings={"distance": "minkowski", "p": 3})
    rig.teach("leaks")
    rig.commit()

    assert rig.by("stream", "model_info", normalization="full", leaks_future="true") == {"leaks": 1}
    assert rig.by("stream", "model_info", distance="minkowski", p="3.0", k="3") == {"fair": 1}
    rig.send("configure", "leaks", settings={"normalization": "none"})
    rig.commit()
    assert rig.by("stream", "leaks_future") == {"leaks": 1, "fair": 0}  # its totals still rest on the leak


def test_autos_leaders_are_those_of_the_prediction_record():
    rig = Rig()
    rig.send("configure", settings={"auto": True})
    *labelled, last = list(batches("sea-f1"))[:5]
    for batch in (*labelled, last | {"labels": None}):
        rig.send("batch", **batch)
    leaders = rig.commit()[TOPICS.predictions][-1]["model"]["leaders"]

    assert leaders
    assert rig.by("candidate", "auto_weight_ratio") == {each["name"]: each["weight"] for each in leaders}
    assert rig.by("auto", "model_info") == {"true": 1}


def test_nothing_moves_before_the_commit_and_a_restore_seeds_no_counter():
    rig, heir = Rig(), Rig()
    rig.teach()
    assert rig.by("stream", "rows_scored_total") == rig.by("span", "accuracy_ratio") == {}
    rig.commit()
    heir.metrics.restored(rig.store.named_streams(), rig.store.gauges(), 0.5)

    assert heir.by("stream", "rows_scored_total") == {"s": 0}
    assert heir.by("span", "accuracy_ratio")["lifetime"] == rig.by("span", "accuracy_ratio")["lifetime"]
    assert heir.by(None, "state_bytes")[None] > 0


@pytest.mark.parametrize("ending", ["released", "reset", "unready"])
def test_gauges_leave_with_the_stream_and_counters_stay(ending):
    rig = Rig()
    rig.teach()
    rig.commit()
    if ending == "released":
        rig.metrics.released()
    elif ending == "reset":
        rig.send("reset")
        rig.commit()
    else:
        rig.health.connected = False
    left = [line.split("{")[0] for line in rig.text().splitlines() if 'stream="s"' in line]

    assert all(name.endswith("_total") for name in left)
    assert rig.by("stream", "rows_scored_total") == {"s": 2}


def test_a_stream_that_is_reset_and_fed_in_one_commit_shows_nothing_old():
    rig = Rig()
    rig.teach()
    rig.commit()
    rig.send("reset")
    rig.send("batch", batch=0, features=[[1]])
    rig.commit()

    assert rig.by("span", "accuracy_ratio") == rig.by("span", "out_of_range_ratio") == {}
    assert rig.by("stream", "rows_waiting") == {"s": 1}


def test_streams_past_the_cap_are_counted_together_and_places_are_kept():
    rig = Rig(max_metric_streams=2)
    for name in ("_other", "a", "b", "c", "d"):
        rig.teach(name)
    rig.commit()
    assert rig.by("stream", "rows_scored_total") == {"a": 2, "b": 2, "_other": 6}

    rig.metrics.released()
    rig.store.streams = {(0, name): rig.store.streams[0, name] for name in ("c", "d", "b")}
    rig.metrics.restored(rig.store.named_streams(), rig.store.gauges(), 0.5)
    assert rig.by("stream", "rows_scored_total") == {"b": 2, "c": 0, "_other": 6}
    assert set(rig.by("stream", "window_rows")) == {"b", "c"}


def test_recall_is_capped():
    rig = Rig()
    rig.teach(labels=list(range(50)))
    rig.commit()

    assert set(rig.by("class", "class_recall_ratio", span="recent")) == set(map(str, range(20)))


def test_names_from_the_data_stay_text():
    rig, name = Rig(), 'a"} 1\ndriftknn_ready{b="\\é'
    rig.teach(name, labels=[name, 1, "1", ""], columns=[name])
    rig.commit()

    assert rig.by("stream", "rows_scored_total") == {name: 4}
    assert set(rig.by("class", "class_recall_ratio", span="recent")) == {name, "1", ""}
    assert set(rig.by("column", "column_shift_deviations", span="batch")) == {name}
    assert run("promtool", "check", "metrics", text=rig.text()) == ""


def test_every_reason_starts_at_zero_and_a_dead_letter_counts():
    rig = Rig()
    rig.send("labels", batch=9, labels=["a"])
    rig.commit()
    counts = rig.by("reason", "dead_letters_total", stream="s")

    assert counts.pop("unknown_batch") == 1
    assert set(counts.values()) == {0}
    assert rig.by("reason", "dead_letters_total", stream="_other") == dict.fromkeys(Reason, 0)


def test_junk_names_take_a_bounded_number_of_labels_and_none_from_a_stream():
    rig = Rig()
    for number in range(100):
        rig.send("junk", f"name {number}")
    rig.teach("real")
    rig.commit()
    assert rig.by("stream", "dead_letters_total", reason="invalid")["real"] == 0
    rig.send("junk", "real")
    rig.commit()
    counts = rig.by("stream", "dead_letters_total", reason="invalid")

    assert (counts.pop("real"), counts.pop("_other")) == (1, 100 - MAX_UNKNOWN_STREAMS)
    assert list(counts.values()) == [1] * MAX_UNKNOWN_STREAMS
    assert rig.by("stream", "rows_received_total") == {"real": 4}
