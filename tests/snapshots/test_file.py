"""The snapshot file: whatever is wrong with one is refused in words, and a save never spoils the last."""

import copy
import hashlib
import os
import pickle
import struct

import numpy as np
import orjson
import pyarrow as pa
import pytest

from driftknn import InputError, StreamClassifier
from driftknn.wire import snapshot
from tests.snapshots.moving import Worker, assert_predict_alike, file_of, frames, trained
from tests.wire import samples

GOOD = file_of(trained(frames([50])))
FIELDS = struct.Struct("<8sHHQQQ")
"""As docs/state.md has them."""


def with_field(place, value):
    fields = list(FIELDS.unpack_from(GOOD))
    fields[place] = value
    return FIELDS.pack(*fields) + GOOD[FIELDS.size :]


def sealed(document, arrays=b""):
    """A file with a right header and checksum around any content."""
    text = orjson.dumps(document)
    stored = pa.compress(text + arrays, "zstd", asbytes=True)
    fields = FIELDS.pack(b"DRIFTKNN", 1, 2, len(text), len(text + arrays), len(stored))
    return fields + hashlib.sha256(fields + stored).digest() + stored


BAD = {
    "empty": (b"", "the file is empty"),
    "a table": (b"a,b\n1,2\n", "not a driftknn snapshot"),
    "a pickle": (pickle.dumps(StreamClassifier()), "not a driftknn snapshot"),
    "half a header": (GOOD[:20], "cut short"),
    "cut short": (GOOD[:-1], f"cut short: it has {len(GOOD) - 1:,} bytes of {len(GOOD):,}"),
    "too long": (GOOD + b"\n", "damaged"),
    "newer": (with_field(1, 2), "format version 2.2, .* use the newer release"),
    "newer state": (with_field(2, 99), "use the newer release"),
    "huge once inflated": (with_field(4, 2**40), "past the limit"),
    "huge": (with_field(5, 2**40), "past the limit"),
    "no model": (sealed({"settings": {}}), "holds no valid model"),
    "an endless run": (sealed({"a": {"$ints": {"from": 0, "count": 10**12}}}), "damaged"),
    "shared bytes": (sealed({name: {"$array": ["u1", [1], 0]} for name in "ab"}, b"x"), "out of place"),
    "objects": (sealed({"a": {"$array": ["O", [1], 0]}}, bytes(8)), "out of place"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_file_is_refused_by_its_name_and_its_fault(case, tmp_path):
    (path := tmp_path / "model").write_bytes(BAD[case][0])
    with pytest.raises(InputError, match=f"model: .*{BAD[case][1]}"):
        StreamClassifier.load(path)


def test_a_huge_file_is_refused_unread(tmp_path):
    (path := tmp_path / "model").write_bytes(GOOD)
    os.truncate(path, 2**38)
    with pytest.raises(InputError, match="past the limit"):
        StreamClassifier.load(path)


def test_every_changed_byte_is_noticed():
    for place in range(len(GOOD)):
        with pytest.raises(InputError):
            snapshot.unpack(GOOD[:place] + bytes([GOOD[place] ^ 1]) + GOOD[place + 1 :])


def test_a_save_that_fails_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "model").write_bytes(GOOD)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"No space left on device: .*model'"):
        StreamClassifier().save(path)

    assert [each.read_bytes() for each in tmp_path.iterdir()] == [GOOD]


def test_a_save_keeps_a_link_and_the_files_permissions(tmp_path):
    (path := tmp_path / "model").touch(0o600)
    (link := tmp_path / "latest").symlink_to(path)
    trained(frames([50])).save(str(link))

    assert (link.is_symlink(), path.stat().st_mode & 0o777, path.read_bytes()) == (True, 0o600, GOOD)
    with pytest.raises(InputError, match="is a folder"):
        StreamClassifier().save(tmp_path)


@pytest.mark.parametrize(
    "path", sorted({samples.SNAPSHOT, *samples.FOLDER.glob("*.driftknn")}), ids=os.path.basename
)
def test_a_stored_file_of_each_version_opens(path):
    model, worker, (rows, labels) = StreamClassifier.load(path), Worker(), next(frames([100]))
    worker.take(path.read_bytes())

    assert model.classes_.tolist() == ["high", "low", "mid"]
    assert worker.stream().learner.history.labelled_rows == 130
    assert np.mean(StreamClassifier.load(path).predict(rows) == labels) > 0.7
    assert_predict_alike(worker, model, frames([60, 60], seed=1))


def _places(holder, path=()):
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder[:2]):
        yield (*path, key)
        if isinstance(value, dict | list):
            yield from _places(value, (*path, key))


def _spoilt(value, random):
    """Some values that no release would write in this one's place."""
    if not isinstance(value, np.ndarray):
        return [None, -7, 0, 2**40, 1.5, "x", [], {}]
    others = [value[:-1], value[..., :1], value[:0], None]
    for field in value.dtype.names or [...]:
        for number in (-9, 30_000) if value.size else ():
            other = value.copy()
            other[field].flat[random.integers(value.size)] = np.array(number).astype(other[field].dtype)
            others.append(other)
    return others


def spoilt_files(saved, random, share):
    for *path, key in _places(saved):
        if path[:1] == ["parts"] and [*path, key][1] != next(iter(saved["parts"])):
            continue
        copied = holder = copy.copy(saved)
        for step in path:
            holder[step] = holder = copy.copy(holder[step])
        for value in _spoilt(holder[key], random):
            if random.random() < share:
                holder[key] = value
                yield (*path, key), snapshot.pack(copied)


def test_wrong_content_under_a_right_checksum_is_refused_or_harmless():
    random, (rows, labels) = np.random.default_rng(0), next(frames([12], seed=1))
    for place, data in spoilt_files(snapshot.unpack(samples.SNAPSHOT.read_bytes()), random, 0.05):
        worker = Worker()
        worker.batch(rows)
        worker.take(data)
        assert {reason for reason, _ in worker.refusals()} <= {"malformed", "settings", "limit", "columns"}, (
            place
        )
        worker.restore()
        assert worker.batch(rows, labels), place
