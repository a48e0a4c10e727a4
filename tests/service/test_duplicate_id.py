"""Two workers with one instance id."""

import itertools

import pytest

from tests.support import topics
from tests.support.workload import mixed_traffic, undisturbed


@pytest.mark.parametrize("busy", [False, True])
def test_the_later_worker_exits_with_a_message_and_the_first_goes_on(bootstrap, prefix, start_worker, busy):
    first, traffic, sent = start_worker(instance_id="same"), mixed_traffic(4), []
    second = start_worker(instance_id="same", ready=False)

    def send(count):
        for record in itertools.islice(traffic, count):
            sender.send(record)
            sent.append(record)
        sender.flush()

    with topics.sender_of(bootstrap, prefix) as sender:
        second.wait_until(lambda: send(3 * busy) or not second.running, 120)
        assert second.wait() == 2
        assert "another worker is running with the instance id same" in second.log().splitlines()[-1]
        send(48)
    topics.wait_until_handled(bootstrap, prefix)
    assert topics.published(bootstrap, prefix) == undisturbed(sent)
    assert first.terminate() == 0
