"""Fixtures for real parts, and the rule that a missing part skips a test but fails it in CI."""

import logging
import os
import signal
import sys
import uuid
from contextlib import ExitStack
from types import SimpleNamespace

import hypothesis
import pytest

from driftknn_cli.main import main
from tests.support import parts, topics
from tests.support.kafka import Cluster
from tests.support.processes import WorkerProcess

# The same examples on every run. Nothing is timed, since a first call may compile a kernel.
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


def _fail_skip_in_ci(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        _, _, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"No test may skip when CI=true. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield))


def pytest_collection_modifyitems(items):
    """Folders of long tests go first, so that the other processes have work while those end."""
    items.sort(key=lambda item: item.path.parent.name not in ("chaos", "cli", "deploy", "events", "service"))


@pytest.fixture(scope="session")
def bootstrap():
    """The address of a real broker that tests share. A test that stops one makes its own `Cluster`."""
    if address := os.environ.get("DRIFTKNN_TEST_BOOTSTRAP"):
        yield address
    else:
        with Cluster() as cluster:
            yield cluster.bootstrap


@pytest.fixture
def admin(bootstrap):
    return topics.admin_of(bootstrap)


@pytest.fixture
def prefix():
    """A prefix for topics and the group that no other test has."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def start_worker(request, prefix):
    """`start_worker(*args)` gives a ready worker on `bootstrap` and `prefix`, killed when the test ends.

    `bootstrap=` and `prefix=` point it elsewhere, `ready=False` returns without waiting, and other
    keywords go to `WorkerProcess`.
    """
    with ExitStack() as stack:

        def start(*args, bootstrap=None, prefix=prefix, ready=True, **options):
            address = bootstrap or request.getfixturevalue("bootstrap")
            worker = stack.enter_context(WorkerProcess(address, prefix, *args, **options))
            stack.callback(lambda: print(worker.log_tail()))  # pytest shows it if the test failed
            return worker.wait_ready() if ready else worker

        yield start


@pytest.fixture
def cli(monkeypatch, capfd):
    """`cli(*args)` is the command in this process, which saves the seconds that its imports take."""
    monkeypatch.setattr(
        "driftknn_cli.connecting.signal", SimpleNamespace(**vars(signal) | {"signal": lambda *_: None})
    )
    logger = logging.getLogger("driftknn")
    for name in ("handlers", "propagate", "level"):  # a command sets these, and later tests read the log
        monkeypatch.setattr(logger, name, getattr(logger, name))

    def cli(*args):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["driftknn", *map(str, args)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capfd.readouterr()
        return SimpleNamespace(code=ended.value.code, out=out, err=err)

    return cli


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real datasets. Child processes do not inherit it: pass `--data-dir`."""
    return parts.real_data()


@pytest.fixture(scope="session")
def require():
    """`require("kcat")` is the program's path, or skips the test."""
    return parts.require
