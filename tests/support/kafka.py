"""Real Apache Kafka in KRaft mode, on loopback. `python -m tests.support.kafka` runs a broker by hand."""

import argparse
import base64
import os
import signal
import sys
import tempfile
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.support.parts import MissingPart, kafka_jars, require, run_tool
from tests.support.processes import HOST, Process, free_port
from tests.support.proxy import Proxy
from tests.support.security import ADMIN, Security

# A test's broker lives for minutes and shares its cores: the optimizing compiler would never pay back.
LIGHT_JVM = ["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
FULL_JVM = ["-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20"]
START_TIMEOUT = 180


def _default_properties(node, controller_ports):
    """Message sizes stay at Kafka's defaults, so that tests meet the limits that users do."""
    replicas = min(len(controller_ports), 3)
    in_sync = replicas // 2 + 1
    voters = ",".join(f"{voter}@{HOST}:{port}" for voter, port in enumerate(controller_ports))
    return {
        "node.id": node,
        "process.roles": "broker,controller",
        "controller.quorum.voters": voters,
        "controller.listener.names": "CONTROLLER",
        "inter.broker.listener.name": "INTERNAL",
        "listener.security.protocol.map": "CLIENT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "auto.create.topics.enable": "false",
        "default.replication.factor": replicas,
        "min.insync.replicas": in_sync,
        "offsets.topic.replication.factor": replicas,
        "transaction.state.log.replication.factor": replicas,
        "transaction.state.log.min.isr": in_sync,
        # The rest shortens waits and saves memory.
        "offsets.topic.num.partitions": replicas,
        "transaction.state.log.num.partitions": replicas,
        "group.initial.rebalance.delay.ms": 0,
        "group.min.session.timeout.ms": 1000,
        "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
        "broker.heartbeat.interval.ms": 500,
        "broker.session.timeout.ms": 4000,  # a killed broker is replaced, or let back in, only after this
        "log.cleaner.dedupe.buffer.size": 8 << 20,
    }


def _listeners(ports):
    return ",".join(f"{name}://{HOST}:{port}" for name, port in ports.items())


def _listener_names(listeners):
    return [listener.split("://")[0].strip() for listener in listeners.split(",")]


def _on_loopback(properties, port):
    """A lone broker's properties with every address moved to loopback; clients get `port`."""
    ports = {name: free_port() for name in _listener_names(properties["listeners"])}
    controller = _listener_names(properties["controller.listener.names"])[0]
    advertised = _listener_names(properties.get("advertised.listeners", properties["listeners"]))
    ports[next(name for name in advertised if name != controller)] = port
    return properties | {
        "listeners": _listeners(ports),
        "advertised.listeners": _listeners({name: ports[name] for name in advertised}),
        "controller.quorum.voters": f"{properties['node.id']}@{HOST}:{ports[controller]}",
    }


class Cluster:
    """Brokers numbered from 0, each also a controller. Three of them replicate everything three times.

    `bootstrap` is known from construction, and nothing runs until `start` or a `with` block. Ports and
    data last until `close`.

    properties: broker properties, laid over the defaults.
    defaults:   False runs one broker on `properties` alone, changing only its addresses and `log.dirs`.
    sasl:       "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512" or "OAUTHBEARER": clients need SASL_SSL, and ACLs
                are enforced.
    full_jit:   for benchmarks: the JVM as it runs in production, at a higher cost to start.
    port:       the first broker's port, if not a free one.
    proxied:    clients reach the one broker through `proxy`, a `Proxy`.
    plugins:    Java source files whose classes `properties` may name.
    """

    def __init__(
        self,
        brokers=1,
        properties=None,
        *,
        defaults=True,
        sasl=None,
        full_jit=False,
        port=None,
        proxied=False,
        plugins=(),
    ):
        if not defaults and (brokers != 1 or sasl):
            raise ValueError("defaults=False runs one broker on the given properties alone")
        self._scratch = tempfile.TemporaryDirectory(prefix="driftknn-kafka-")
        self.folder = Path(self._scratch.name)
        classes = f"{kafka_jars() / '*'}{os.pathsep}{self.folder / 'plugins'}"
        if plugins:
            run_tool(require("javac"), "-proc:none", "-cp", classes, "-d", self.folder / "plugins", *plugins)
        self._java = [
            *(require("java"), "-cp", classes, *(FULL_JVM if full_jit else LIGHT_JVM)),
            f"-Dlog4j2.configurationFile={Path(__file__).with_name('log4j2.properties')}",
            "-Djava.net.preferIPv4Stack=true",
            "-XX:-UsePerfData",  # a killed JVM would leave its counters' file behind
        ]
        self._security = Security(sasl, self.folder) if sasl else None
        self._id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        self._formatted = False
        self._processes = {}
        self.nodes = range(brokers)

        ports = [port or free_port(), *(free_port() for _ in self.nodes[1:])]
        controller_ports = [free_port() for _ in self.nodes]
        self.proxy = Proxy(ports[0]) if proxied else None
        self.bootstrap = ",".join(f"{HOST}:{port}" for port in ([self.proxy.port] if proxied else ports))
        for node in self.nodes:
            if defaults:
                own = {"CLIENT": ports[node], "INTERNAL": free_port(), "CONTROLLER": controller_ports[node]}
                settings = _default_properties(node, controller_ports) | {"listeners": _listeners(own)}
                if proxied:
                    advertised = {"CLIENT": self.proxy.port, "INTERNAL": own["INTERNAL"]}
                    settings["advertised.listeners"] = _listeners(advertised)
                settings |= self._security.broker_properties() if self._security else {}
                settings |= properties or {}
            else:
                settings = _on_loopback(properties, ports[node])
            settings["log.dirs"] = self.folder / f"data-{node}"
            self._config(node).write_text("".join(f"{key}={value}\n" for key, value in settings.items()))

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    def client_properties(self, user=ADMIN):
        """librdkafka properties that reach the cluster; under SASL, as "admin" or as "user"."""
        login = self._security.client_properties(user) if self._security else {}
        return {"bootstrap.servers": self.bootstrap, **login}

    def start(self, *nodes, wait=True):
        """Starts these brokers, or all, unless they run. None serves until most of the cluster is up."""
        if not self._formatted:
            self._format()
        for node in nodes or self.nodes:
            if node in self._processes:
                if self._processes[node].running:
                    continue
                self._processes[node].close()
            self._processes[node] = Process(*self._java, "kafka.Kafka", self._config(node))
            self._processes[node].name = f"broker {node}"
        if wait:
            for process in self._started(nodes):
                process.wait_for_log("Kafka Server started", START_TIMEOUT)
        return self

    def stop(self, *nodes):
        """Shuts these brokers, or all, down gracefully. They need most of the cluster up to agree to it."""
        processes = self._started(nodes)
        for process in processes:
            process.send_signal(signal.SIGTERM)
        for process in processes:
            process.wait(START_TIMEOUT)

    def kill(self, *nodes):
        """kill -9 for these brokers, or all."""
        for process in self._started(nodes):
            process.kill()

    def process(self, node=0):
        """The broker's latest `Process`, for its log, its pid, `pause` and `resume`."""
        return self._processes[node]

    def close(self):
        while self._processes:
            self._processes.popitem()[1].close()
        if self.proxy:
            self.proxy.close()
        self._scratch.cleanup()

    def _config(self, node):
        return self.folder / f"broker-{node}.properties"

    def _started(self, nodes):
        return [self._processes[node] for node in nodes or self._processes]

    def _format(self):
        command = [*self._java, "kafka.tools.StorageTool", "format", f"--cluster-id={self._id}"]
        command += self._security.format_arguments() if self._security else []
        with ExitStack() as stack:
            tools = [stack.enter_context(Process(*command, "--config", self._config(n))) for n in self.nodes]
            for tool in tools:
                if tool.wait(START_TIMEOUT):
                    raise RuntimeError(f"Kafka could not format its storage\n{tool.log_tail()}")
        self._formatted = True


def main():
    parser = argparse.ArgumentParser(description="Run Apache Kafka until Ctrl-C. Its data is then removed.")
    parser.add_argument("--port", type=int, default=9092)
    port = parser.parse_args().port
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("Starting Apache Kafka; the first run downloads its jars.", flush=True)
    try:
        with suppress(KeyboardInterrupt), Cluster(port=port, full_jit=True) as cluster:
            print(f"Listening on {cluster.bootstrap}; Ctrl-C stops it.", flush=True)
            print(f"Log: {cluster.process().log_path}", flush=True)
            cluster.process().wait(float("inf"))
            sys.exit(f"The broker ended by itself.\n{cluster.process().log_tail()}")
    except (MissingPart, ChildProcessError) as error:
        sys.exit("\n".join([str(error), *getattr(error, "__notes__", [])]))


if __name__ == "__main__":
    main()
