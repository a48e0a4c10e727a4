"""Samples of what users have stored. `python -m tests.wire.samples` adds one for a new format version.

A sample holds input records, the state topic part-way through them, and the outputs. It is never rewritten.
There is also a snapshot file of each version.
"""

import itertools
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from driftknn import StreamClassifier
from driftknn.wire import messages, snapshot
from driftknn.wire.state import packing
from driftknn.wire.state.partition import PartitionState, Placement
from tests.snapshots.moving import file_of, frames
from tests.support.offline_worker import OfflineWorker
from tests.support.workload import STREAMS, mixed_traffic

FOLDER = Path(__file__).with_name("fixtures")
CURRENT = FOLDER / f"messages-{messages.VERSION}-state-{packing.VERSION}.parquet"
SNAPSHOT = FOLDER / f"snapshot-{snapshot.VERSION}-state-{packing.VERSION}.driftknn"
PLACEMENT, OPTIONS = Placement(1, {b"plain": 0}, "input id", (0,), "state id"), {"k": "3"}


def read(path, section):
    """The records of "before", "state", "after", "predictions" or "scores"."""
    rows = pyarrow.parquet.read_table(path, filters=[("section", "=", section)]).to_pylist()
    return [(row["key"], row["value"], row["content_type"]) for row in rows]


def write_snapshot():
    model = StreamClassifier(auto=True, positive="high")
    for rows, labels in frames([100, 30]):
        model.learn(rows, labels)
    with SNAPSHOT.open("xb") as file:
        file.write(file_of(model))


def write():
    traffic, worker = mixed_traffic(0), OfflineWorker()
    sections = {
        name: list(itertools.islice(traffic, len(STREAMS) * count))
        for name, count in (("before", 11), ("after", 4))
    }
    for record in sections["before"]:
        worker.commit(record)
    for entry, document in (("placement", PLACEMENT.document()), ("options", OPTIONS)):
        PartitionState(0, {}).replace(worker.state, entry, document)
    sections["state"] = [(key, value, None) for key, value in worker.state.items()]
    worker.outputs.clear()
    worker.commit(*sections["after"])
    for (kind, key), values in worker.outputs.items():
        sections.setdefault(kind, []).extend((key, value, None) for value in values)
    fields = ("section", "key", "value", "content_type")
    rows = [
        dict(zip(fields, (name, *each), strict=True))
        for name, records in sections.items()
        for each in records
    ]
    with CURRENT.open("xb") as file:
        pyarrow.parquet.write_table(pa.Table.from_pylist(rows), file, compression="zstd")


if __name__ == "__main__":
    for path, make in ((CURRENT, write), (SNAPSHOT, write_snapshot)):
        if not path.exists():
            make()
