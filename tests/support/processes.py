"""Child processes that log to a file and never outlive their parent: any program, `driftknn`, a worker."""

import http.client
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

HOST = "127.0.0.1"
DRIFTKNN = Path(sys.executable).with_name("driftknn")

# Below the range that systems give to outgoing connections, one of which could otherwise take a
# server's port while that server is down.
_PORTS = range(20_000, 32_000)
_ports_given = set()

# Leads the child's process group and kills that group once its input closes, which happens however
# the parent ends, kill -9 included. An orphaned group with a paused member is sent SIGHUP first.
_GUARD = ["/bin/sh", "-c", "trap '' HUP; read -r _; kill -s KILL -- -$$"]


def free_port():
    """A loopback port that nothing holds and that this process has not been given before."""
    for _ in _PORTS:
        port = secrets.choice(_PORTS)  # not `random`, which tests seed alike in every process
        if port in _ports_given:
            continue
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        _ports_given.add(port)
        return port
    raise RuntimeError(f"no free port in {_PORTS}")


def wait_until(condition, timeout=60, what="the condition"):
    """Polls `condition()` and returns its first true value; TimeoutError after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.05)
    return value


def children_of(pid):
    return [
        int(child.name) for child in Path("/proc").glob("[0-9]*") if _status(child.name)[1:2] == [str(pid)]
    ]


def has_ended(pid):
    return _status(pid)[:1] in ([], ["Z"])


def _status(pid):
    """The process's state, its parent's id and so on, or nothing if it is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return []


def http_get(port, path):
    """(status, text) from a loopback port, or (None, "") if nothing answers."""
    try:
        with closing(http.client.HTTPConnection(HOST, port, timeout=5)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
    except (OSError, http.client.HTTPException):
        return None, ""


def clean_environment(extra=None):
    """This process's environment without its DRIFTKNN_* variables, which would set options, plus `extra`."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("DRIFTKNN_")}
    return kept | {name: str(value) for name, value in (extra or {}).items()}


def run_driftknn(*args, env=None, timeout=180, **options):
    """Runs the command to its end, and returns the CompletedProcess with stdout and stderr as text."""
    command = [DRIFTKNN, *map(str, args)]
    return subprocess.run(
        command, env=clean_environment(env), capture_output=True, text=True, timeout=timeout, **options
    )


class Process:
    """A running program. Leaving its `with` block kills it and whatever it started.

    Both output streams go to `log_path`, or else to a temporary file that `close` removes.
    """

    def __init__(self, *command, env=None, cwd=None, log_path=None):
        self.name = Path(command[0]).name
        self._scratch = tempfile.TemporaryDirectory(prefix="driftknn-log-")
        self.log_path = Path(log_path or Path(self._scratch.name, "output.log"))
        self._guard = subprocess.Popen(_GUARD, stdin=subprocess.PIPE, process_group=0)
        with self.log_path.open("wb") as log:
            self._child = subprocess.Popen(
                [str(word) for word in command],
                env=clean_environment(env),
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                process_group=self._guard.pid,
            )
        self.pid = self._child.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def running(self):
        return self._child.poll() is None

    def log(self):
        return self.log_path.read_text(errors="replace")

    def log_tail(self, lines=40):
        return "\n".join([f"--- end of the log of {self.name} ---", *self.log().splitlines()[-lines:]])

    def wait_until(self, condition, timeout=60, what="the condition"):
        """Like `wait_until`, but fails at once if the process ends, and shows the end of the log."""

        def holds():
            code = self._child.poll()  # first, so that the condition sees all that the process did
            value = condition()
            if not value and code is not None:
                raise ChildProcessError(f"{self.name} exited with {code} during the wait for {what}")
            return value

        try:
            return wait_until(holds, timeout, what)
        except (TimeoutError, ChildProcessError) as error:
            error.add_note(self.log_tail())
            raise

    def wait_for_log(self, text, timeout=60):
        self.wait_until(lambda: text in self.log(), timeout, f"{text!r} in the log")

    def wait(self, timeout=60):
        """The exit code; minus the signal's number if one ended the process."""
        self.wait_until(lambda: not self.running, timeout, f"{self.name} to exit")
        return self._child.returncode

    def send_signal(self, number):
        self._child.send_signal(number)

    def terminate(self, timeout=60):
        """Sends SIGTERM and returns the exit code."""
        self.send_signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self):
        self.send_signal(signal.SIGKILL)
        return self._child.wait()

    def pause(self):
        """With the processes that it has started."""
        os.killpg(self._guard.pid, signal.SIGSTOP)
        self._guard.send_signal(signal.SIGCONT)

    def resume(self):
        os.killpg(self._guard.pid, signal.SIGCONT)

    def close(self):
        self.kill()
        self._guard.stdin.close()
        self._guard.wait()
        self._scratch.cleanup()


def start_driftknn(*args, **options):
    """The installed command as a `Process`."""
    return Process(DRIFTKNN, *args, **options)


class WorkerProcess(Process):
    """`driftknn worker`, with its metrics on a loopback port. Reuse `instance_id` to restart one."""

    def __init__(self, bootstrap, prefix, *extra_args, instance_id=None, port=None, program=None, **options):
        self.port = port or free_port()
        self.instance_id = instance_id or f"worker-{self.port}"
        super().__init__(
            *(*(program or [DRIFTKNN]), "worker", "--bootstrap", bootstrap, "--prefix", prefix),
            *("--metrics-host", HOST, "--metrics-port", self.port, "--instance-id", self.instance_id),
            *extra_args,
            **options,
        )
        self.name = self.instance_id

    def status(self, path):
        """The HTTP status of `path`, or None if the worker does not answer."""
        return http_get(self.port, path)[0]

    def wait_ready(self, timeout=120):
        self.wait_until(lambda: self.status("/readyz") == 200, timeout, f"{self.name} to be ready")
        return self

    def metrics(self):
        """Every sample of /metrics, each with `name`, `labels` and `value`."""
        status, text = http_get(self.port, "/metrics")
        if status != 200:
            raise ConnectionError(f"/metrics gave {status or 'no answer'}\n{self.log_tail()}")
        return [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def metric(self, name, /, **labels):
        """The sum of the samples with this name and at least these labels; 0 if there is none."""
        return sum(s.value for s in self.metrics() if s.name == name and labels.items() <= s.labels.items())
