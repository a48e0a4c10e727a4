"""Whether the worker is alive and ready, and the HTTP server for those checks and the metrics."""

import logging
import sys
import threading
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from driftknn.core.errors import InputError

log = logging.getLogger("driftknn.worker")

STALLED_SECONDS = 120
"""Longer than compiling the kernels, or the longest search that the default limits allow."""

PartStates = dict[str, tuple[str | None, float]]
"""By a part's name: its phase, and when it was last alive."""


class Stopped(Exception):
    """The worker was asked to stop while it waited for Kafka."""


class Health:
    def __init__(self) -> None:
        self.stopping = threading.Event()
        self.phase: str | None = "starting"
        """What the worker is doing instead of serving, or None while it serves."""
        self.connected = True
        self._parts: dict[str, Health] = {}
        self._alive_at = self.progressed_at = time.monotonic()
        self.statistics: dict[str, tuple[float, str]] = {}
        """The time and the text of librdkafka's latest statistics, by the Kafka client's role."""

    def add_part(self, name: str) -> "Health":
        """The health of another thread. The worker is alive only while each part is, and ready likewise."""
        part = self._parts[name] = Health()
        part.stopping, part.phase = self.stopping, f"starting {name}"
        return part

    def part_states(self) -> PartStates:
        return {name: (part.phase, part._alive_at) for name, part in self._parts.items()}

    def copy_parts(self, states: PartStates) -> None:
        """For parts that run in another process, which has the same monotonic clock."""
        for name, state in states.items():
            self._parts[name].phase, self._parts[name]._alive_at = state

    def mark_progress(self) -> None:
        """Call this when the worker has committed, or has nothing to do."""
        self.progressed_at = time.monotonic()

    def statistics_of(self, role: str) -> dict[str, object]:
        """The properties that make a client report to `statistics` whenever it is polled."""
        return {"statistics.interval.ms": 5000, "stats_cb": partial(self.note_statistics, role)}

    def note_statistics(self, role: str, text: str) -> None:
        self.statistics[role] = time.monotonic(), text

    def mark_alive(self) -> None:
        self._alive_at = time.monotonic()

    def sleep(self, seconds: float) -> None:
        """Wait between attempts, or raise `Stopped`. The worker counts as alive: a restart would not help."""
        self.mark_alive()
        if self.stopping.wait(seconds):
            raise Stopped

    def why_dead(self) -> str | None:
        idle = time.monotonic() - self._alive_at
        if idle > STALLED_SECONDS:
            return f"the loop has not turned for {idle:.0f} s"
        stalled = (f"{name}: {why}" for name, part in self._parts.copy().items() if (why := part.why_dead()))
        return next(stalled, None)

    def is_ready(self) -> bool:
        return self.why_unready() is None

    def why_unready(self) -> str | None:
        if self.stopping.is_set():
            return "stopping"
        phases = (each.phase for each in (self, *self._parts.copy().values()) if each.phase)
        return self.why_dead() or (next(phases, None) if self.connected else "waiting for Kafka")


class StatusServer(ThreadingHTTPServer):
    """Serves /metrics, /healthz and /readyz from a thread of its own until `close`."""

    def __init__(self, host: str, port: int, health: Health, registry: CollectorRegistry) -> None:
        self.health, self.registry = health, registry
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise InputError(
                f"cannot listen on {host}:{port} ({error.strerror}); choose another --metrics-port"
            ) from None
        self.port: int = self.server_address[1]
        threading.Thread(target=self.serve_forever, args=(0.1,), name="status", daemon=True).start()

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's would look up the host's name, which can take seconds

    def handle_error(self, request: object, client_address: object) -> None:
        """Log the error, unless the client merely closed its connection."""
        if not isinstance(sys.exception(), OSError):
            log.exception("could not answer a request for metrics")

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: StatusServer
    timeout = 10

    def do_GET(self) -> None:
        path, health = self.path.partition("?")[0], self.server.health
        if path == "/metrics":
            encode, content_type = choose_encoder(self.headers.get("Accept", ""))
            self._reply(200, encode(self.server.registry), content_type)
        elif path in ("/healthz", "/readyz"):
            problem = health.why_dead() if path == "/healthz" else health.why_unready()
            self._reply(503 if problem else 200, f"{problem or 'ok'}\n".encode())
        else:
            self._reply(404, b"try /metrics, /healthz or /readyz\n")

    def _reply(self, status: int, body: bytes, content_type: str = "text/plain; charset=utf-8") -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass
