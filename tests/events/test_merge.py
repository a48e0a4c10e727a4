"""The order in which a source's partitions reach the stream, and how far they let its clock go."""

import numpy as np
import pytest

from driftknn.service.sources import merge as merging
from driftknn.service.sources.merge import Merge, Partition
from driftknn.service.sources.progress import Place, Progress, event_time, partition_times
from driftknn.service.sources.survey import Survey
from tests.events.records import LABELS, NOW, extract, message, source_of

FIRST, SECOND, OUTCOMES = Place("events", 0), Place("events", 1), Place("labels", 0)


class Worker:
    """One worker's share of three partitions. A record's id is its time."""

    def __init__(self, *own, **table):
        self.source = source_of(labels=LABELS, **table)
        self.partitions = {place: Partition(0, Progress()) for place in own}
        self.merge = Merge(self.source, self.partitions)
        self.survey = Survey({place: Progress() for place in (FIRST, SECOND, OUTCOMES)}, 0.0, {}, set())

    def fetch(self, place, times, more=False, sent=None):
        partition = self.partitions[place]
        values = ({"id": time, "x": 1, "class": "a", "at": time} for time in times)
        messages = [message(v, at, seconds=v["id"]) for at, v in enumerate(values, partition.fetched_to)]
        if messages:
            partition.add(extract(self.source, messages, place.topic), NOW, sent or times[-1])
        partition.more_to_fetch = more

    def surveyed(self, ends, idle=()):
        self.survey = self.survey._replace(ends=ends, idle=set(idle))

    def release(self):
        records, self.watermark = self.merge.release(self.survey, 1000, NOW)
        return [] if records is None else records.times.tolist()


def test_a_backlog_is_released_in_order_of_time_and_only_as_far_as_each_partition_is_fetched():
    worker = Worker(FIRST, SECOND, OUTCOMES)
    worker.fetch(FIRST, [10, 40, 70])
    worker.fetch(SECOND, [20, 50, 80])
    assert worker.release() == []

    worker.fetch(OUTCOMES, [15, 45], more=True)
    assert (worker.release(), worker.watermark) == ([10, 15, 20, 40, 45], 45)

    worker.fetch(OUTCOMES, [60, 90])
    assert (worker.release(), worker.watermark) == ([50, 60, 70, 80, 90], 70)


def test_a_quiet_partition_delays_no_event_and_holds_the_clock_until_it_is_known_to_be_read():
    worker = Worker(FIRST, SECOND, OUTCOMES)
    worker.fetch(FIRST, [10, 20])
    worker.fetch(SECOND, [])
    worker.fetch(OUTCOMES, [])
    assert (worker.release(), worker.watermark) == ([10, 20], 0)

    worker.surveyed({FIRST: 2, SECOND: 0, OUTCOMES: 1}, idle=[SECOND, OUTCOMES])
    assert (worker.release(), worker.watermark) == ([], 0), "a label is unread"

    worker.fetch(OUTCOMES, [12])
    assert (worker.release(), worker.watermark) == ([12], 20)

    worker.fetch(FIRST, [30, 40])
    assert (worker.release(), worker.watermark) == ([30, 40], 20), "a label may have come since the survey"


def test_a_label_producer_that_is_behind_holds_the_clock_while_it_writes():
    worker = Worker(FIRST, SECOND, OUTCOMES)
    for place, times in {FIRST: [500, 510], SECOND: [505, 515], OUTCOMES: [10, 20]}.items():
        worker.fetch(place, times)
    worker.surveyed({FIRST: 2, SECOND: 2, OUTCOMES: 2}, idle=[FIRST, SECOND])

    assert (len(worker.release()), worker.watermark) == (6, 20)


def test_a_worker_gets_only_so_far_ahead_of_another_workers_backlog(monkeypatch):
    monkeypatch.setattr(merging, "MAX_RECORDS_AHEAD", 5)  # two for each partition
    worker = Worker(OUTCOMES)
    worker.survey.progress.update({FIRST: Progress(25), SECOND: Progress(1000, behind=False)})
    worker.fetch(OUTCOMES, [10, 20, 30, 40, 50, 60, 70])
    assert (worker.release(), worker.release(), worker.watermark) == ([10, 20, 30, 40], [], 25)
    assert worker.partitions[OUTCOMES].progress.watermark == 50, "the other worker may go this far"

    worker.survey.progress[FIRST] = Progress(35)
    assert worker.release() == [50]

    worker.survey.progress[FIRST] = Progress(35, behind=False)
    assert (worker.release(), worker.watermark) == ([60, 70], 35)


def test_labels_with_only_a_kafka_timestamp_go_ahead_of_events_that_were_imported():
    worker = Worker(FIRST, OUTCOMES, time="at")
    worker.survey.progress[SECOND] = Progress(behind=False)
    worker.fetch(FIRST, [10, 20], more=True, sent=NOW)
    worker.fetch(OUTCOMES, [NOW, NOW])

    assert worker.release() == [NOW, NOW, 10, 20]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([110, 120, 130], [110, 120, 130]),
        ([110, 9e8, 130, 140], [110, 130, 130, 140]),
        ([110, 120, 9e8], [110, 120, 120]),
        ([9e8], [100]),
        ([9000, 9001], [9000, 9001]),
        ([110, 5, 120, 130], [100, 100, 120, 130]),
        ([-np.inf, 110], [100, 110]),
    ],
)
def test_one_record_from_the_far_future_does_not_move_its_partitions_time(times, expected):
    assert partition_times(np.array(times, float), 100, 100, NOW).tolist() == expected


def test_the_event_time_moves_on_with_the_wall_clock_and_a_jump_needs_a_second_partition():
    steady, jumped = Progress(latest=100, last=100, read_at=NOW), Progress(latest=90, last=9000, read_at=NOW)

    assert event_time([Progress()], NOW) == 0
    assert event_time([steady, jumped], NOW + 7) == 107
    assert event_time([jumped, jumped], NOW) == 9000


@pytest.mark.parametrize("metadata", [None, "", "set by hand", "7", "[]"])
def test_an_offset_that_an_operator_set_has_no_progress(metadata):
    assert Progress.decode(metadata) == Progress()
