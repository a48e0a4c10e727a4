"""Clients that have failed end without a crash, and leave no threads behind."""

import sys
from pathlib import Path

from confluent_kafka.admin import NewTopic

from tests.service.fenced_producers import PARTITIONS
from tests.support.processes import Process
from tests.support.topics import done

ROOT = Path(__file__).parents[2]


def test_fenced_producers_are_freed_once(admin, bootstrap, prefix):
    done(admin.create_topics([NewTopic(prefix, PARTITIONS)]))
    notice_double_frees = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    command = (sys.executable, "-m", "tests.service.fenced_producers", bootstrap, prefix)
    with Process(*command, env=notice_double_frees, cwd=ROOT) as process:
        assert process.wait(240) == 0, process.log_tail()
