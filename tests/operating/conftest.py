import uuid

import pytest

from driftknn import Client
from tests.support import topics
from tests.support.processes import WorkerProcess

CONFIG = """
window = 50
[streams.tabled]
k = 7
label_timeout = "1d"
default_label = "none"
"""


class Service:
    def __init__(self, bootstrap, prefix, worker=None):
        self.bootstrap, self.prefix, self.worker = bootstrap, prefix, worker
        self.place = ("--bootstrap", bootstrap, "--prefix", prefix)

    def client(self, **options):
        return Client(self.bootstrap, self.prefix, **options)

    def settle(self):
        topics.wait_until_handled(self.bootstrap, self.prefix)


@pytest.fixture(scope="session")
def service(bootstrap, tmp_path_factory):
    """One worker for all these tests, which use streams of their own."""
    config, prefix = tmp_path_factory.mktemp("config") / "worker.toml", f"test-{uuid.uuid4().hex[:12]}"
    config.write_text(CONFIG)
    with WorkerProcess(bootstrap, prefix, "--partitions", 3, "--config", config) as worker:
        yield Service(bootstrap, prefix, worker.wait_ready())
