"""Logs what an operator should know of the work that was just committed."""

import logging
from collections import Counter
from collections.abc import Collection

from driftknn.kafka.connection import Connection
from driftknn.service.monitoring.commit_stats import CommitStats, StreamStats
from driftknn.service.monitoring.metrics import Metrics

log = logging.getLogger("driftknn.worker")

_DROPPED = (
    "the stream {!r} gave up {:,} rows, and keeps an even sample of the rest; raise --max-waiting-bytes "
    "and --max-memory-bytes, or have rows wait less long (label_timeout)"
)
_ENOUGH_UNMATCHED = 100


class CommitLog:
    def __init__(self, connection: Connection, metrics: Metrics) -> None:
        self._connection, self._metrics = connection, metrics
        self._unmatched = Counter[str]()
        self._judged: set[str] = set()
        """The sources that have had a label that matched, or the warning that none has."""

    def write(self, stats: CommitStats, sources: Collection[str]) -> None:
        for stream, reason, origin, detail in stats.dead_letters:
            whose = f" of the stream {stream!r}" if stream else ""
            if self._metrics.has_label(stream):  # each such stream is throttled apart, and they are not many
                self._connection.warn_throttled(f"dead letter{whose} ({reason})", f"{origin}: {detail!r}")
            else:
                self._connection.warn_throttled(f"dead letter ({reason})", f"{origin}{whose}: {detail!r}")
        for name, each in stats.streams.items():
            self._write_losses(name, each)
            if name in sources and name not in self._judged:
                self._judge_ids(name, each)

    def _write_losses(self, name: str, stats: StreamStats) -> None:
        if rows := stats.counts.get("rows_dropped"):
            self._connection.warn_throttled("waiting rows expired at a limit", _DROPPED.format(name, rows))
        if rows := stats.counts.get("rows_reset"):
            log.warning("the stream %r was reset, and lost the %d rows that waited for labels", name, rows)
        if stats.counts.get("models_restored"):
            log.warning("the model of the stream %r was replaced by a snapshot's", name)
        if rows := stats.counts.get("rows_unlearned"):
            log.warning(
                "the stream %r gave up %d labelled rows, since its new settings keep fewer", name, rows
            )

    def _judge_ids(self, name: str, stats: StreamStats) -> None:
        """Labels with a wrong id are held for their rows, so nothing else would show that mistake soon."""
        counts = stats.counts
        self._unmatched[name] += counts.get("labels_early", 0)
        if self._unmatched[name]:  # a wrong id with few values makes most labels repeat those that are held
            self._unmatched[name] += counts.get("labels_repeated", 0) + counts.get("labels_corrected", 0)
        if counts.get("labels_used"):
            self._judged.add(name)
        elif self._unmatched[name] >= _ENOUGH_UNMATCHED and stats.stream.learner.waiting.rows:
            self._judged.add(name)
            log.warning(
                "none of the latest %d labels of the source %s has matched an event. Unless they are for "
                "events that it has not read, check `id` in [sources.%s] and in its labels table",
                *(self._unmatched[name], name, name),
            )
