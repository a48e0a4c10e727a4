"""A real schema registry on loopback: Apicurio, in memory, through its Confluent-compatible API."""

from confluent_kafka.schema_registry import SchemaRegistryClient

from tests.support.kafka import LIGHT_JVM, START_TIMEOUT
from tests.support.parts import registry_jar, require
from tests.support.processes import HOST, Process, free_port, http_get

_PATH = "/apis/ccompat/v6"


class SchemaRegistry(Process):
    def __init__(self):
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}{_PATH}"
        options = ["-Djava.net.preferIPv4Stack=true", "-XX:-UsePerfData"]
        options += [f"-Dquarkus.http.host={HOST}", f"-Dquarkus.http.port={self.port}"]
        super().__init__(require("java"), *LIGHT_JVM, *options, "-jar", registry_jar())

    def wait_ready(self):
        self.wait_until(
            lambda: http_get(self.port, f"{_PATH}/subjects")[0] == 200, START_TIMEOUT, "the registry"
        )
        return self

    def client(self):
        return SchemaRegistryClient({"url": self.url})
