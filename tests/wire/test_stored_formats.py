"""Whatever a release stored opens in this one."""

import orjson
import pytest

from driftknn.wire.encoding import encode_message
from driftknn.wire.schema import OUTPUT
from driftknn.wire.state.partition import PartitionState
from tests.support.offline_worker import OfflineWorker
from tests.wire import samples

SAMPLES = sorted(samples.FOLDER.glob("*.parquet"))


def essentials(value):
    """A better `--auto` may answer otherwise, but must still know every row."""
    record = orjson.loads(value)
    exact = not record["stream"].startswith(("auto", "restless", "expiring"))
    fields = ["batch", "ids", "labels", "rows", *["predictions", "confidence", "correct", "total"] * exact]
    return {name: record.get(name) for name in fields}, record.get("total", {}).get("rows")


def assert_goes_on_as_it_did(bench, sample):
    bench.outputs.clear()
    bench.commit(*samples.read(sample, "after"))
    for kind in ("predictions", "scores"):
        stored = [value for _, value, _ in samples.read(sample, kind)]
        found = [value for (topic, _), values in bench.outputs.items() if topic == kind for value in values]
        assert len(stored) > 12
        assert list(map(essentials, found)) == list(map(essentials, stored))
        for value in stored:
            OUTPUT.validate_json(value)


def test_the_current_versions_have_a_sample():
    assert samples.CURRENT in SAMPLES


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_stored_state(sample):
    assert_goes_on_as_it_did(
        OfflineWorker({key: value for key, value, _ in samples.read(sample, "state")}), sample
    )


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_stored_state_is_whole_once_it_is_written_again(sample):
    bench = OfflineWorker({key: value for key, value, _ in samples.read(sample, "state")})
    waiting = {name: stream.learner.waiting.rows for name, stream in bench.store.named_streams()}
    assert waiting["auto"] > 0
    bench.commit(*(encode_message("configure", name, settings={}) for name in waiting))
    assert not [key for key in bench.state if key.startswith((b"batch.", b"lesson."))]
    bench.restore()
    assert {name: stream.learner.waiting.rows for name, stream in bench.store.named_streams()} == waiting
    assert_goes_on_as_it_did(bench, sample)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_stored_records_of_the_partition(sample):
    state = PartitionState(0, {key: value for key, value, _ in samples.read(sample, "state")})
    assert state.checkpoint(0).offset == len(samples.read(sample, "before"))
    expected = (None, None) if sample.stem.endswith("state-1") else (samples.PLACEMENT, samples.OPTIONS)
    assert (state.placement(), state.options()) == expected


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_stored_input(sample):
    bench = OfflineWorker()
    bench.commit(*samples.read(sample, "before"))
    assert_goes_on_as_it_did(bench, sample)
