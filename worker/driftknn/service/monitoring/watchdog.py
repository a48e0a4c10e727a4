"""Logs what a stuck worker is doing: each thread's stack, and the state of each Kafka client."""

import logging
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any

import orjson

from driftknn.service.monitoring.health import Health

log = logging.getLogger("driftknn.worker")

STUCK_AFTER_SECONDS = 60
"""Longer than a failover, or than Kafka takes to replace a broker."""
_REPEAT_SECONDS = 300


def watch(health: Health) -> None:
    """Runs until the worker stops, in a thread of its own."""
    health.mark_progress()
    quiet_until = 0.0
    while not health.stopping.wait(STUCK_AFTER_SECONDS / 12):
        now = time.monotonic()
        if (idle := now - health.progressed_at) < STUCK_AFTER_SECONDS:
            quiet_until = 0.0
        elif now > quiet_until:
            quiet_until = now + _REPEAT_SECONDS
            log.warning("no progress for %.0f s: %s", idle, health.why_unready() or "input is waiting")
            _report(health)


def _report(health: Health) -> None:
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    for ident, frame in sys._current_frames().items():
        if ident != threading.get_ident():
            calls = reversed(traceback.extract_stack(frame))
            stack = " < ".join(f"{call.name} ({Path(call.filename).name}:{call.lineno})" for call in calls)
            log.warning("thread %s: %s", names.get(ident, ident), stack)
    for role, (at, text) in health.statistics.copy().items():
        log.warning("%s client, %.0f s ago: %s", role, time.monotonic() - at, _summary(orjson.loads(text)))


def _summary(statistics: dict[str, Any]) -> str:
    """A client's state in one line. librdkafka's statistics hold no secrets, so nothing is masked."""
    parts = [
        f"broker {broker['nodename'] or broker['name']} is {broker['state']} with "
        f"{broker['outbuf_cnt']} requests unsent and {broker['waitresp_cnt']} unanswered"
        for broker in statistics["brokers"].values()
    ]
    if group := statistics.get("cgrp"):
        parts.append(f"group is {group['state']}, {group['join_state']}, after {group['rebalance_reason']!r}")
    if transactions := statistics.get("eos"):
        parts.append(
            f"producer id is {transactions['idemp_state']}, transaction is {transactions['txn_state']}"
        )
    for topic in statistics["topics"].values() if group else ():
        parts += [
            f"partition {each['partition']} is {each['fetch_state']} at {each['next_offset']} on leader "
            f"{each['leader']}"
            for each in topic["partitions"].values()
            if each["desired"]
        ]
    return "; ".join(parts)
