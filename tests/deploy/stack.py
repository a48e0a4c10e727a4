"""The Compose file's services and the chart's pods as processes. Only addresses and paths are changed."""

import json
import re
from urllib.parse import urlencode

import yaml

from tests.deploy.files import mounted
from tests.deploy.image import Container
from tests.support.kafka import Cluster
from tests.support.parts import require
from tests.support.processes import HOST, Process, free_port, http_get


def broker(service):
    """The image makes a property of each KAFKA_* variable that is not for Java."""
    variables = {name: value for name, value in service["environment"].items() if name != "KAFKA_HEAP_OPTS"}
    names = {name: name.removeprefix("KAFKA_").lower().replace("_", ".") for name in variables}
    return Cluster(properties={names[name]: value for name, value in variables.items()}, defaults=False)


def container(image, service, bootstrap, tmp):
    env = service["environment"] | {"DRIFTKNN_BOOTSTRAP": bootstrap}
    if config := env.get("DRIFTKNN_CONFIG"):
        env["DRIFTKNN_CONFIG"] = str(mounted(service, config))
    return Container(image, service["command"], env, tmp)


def pod(image, objects, workload, secrets, folder):
    """The first pod of a StatefulSet or Deployment. `secrets` has each Secret's data by its name."""
    spec = workload["spec"]["template"]["spec"]
    (declared,) = spec["containers"]
    mount = next(each for each in declared["volumeMounts"] if each["name"] == "config")["mountPath"]
    volume = next(each for each in spec["volumes"] if each["name"] == "config")
    folder.mkdir()
    for source in volume["projected"]["sources"]:
        if secret := source.get("secret"):
            files = {item["path"]: secrets[secret["name"]][item["key"]] for item in secret["items"]}
        else:
            files = objects["ConfigMap", source["configMap"]["name"]]["data"]
        for name, text in files.items():
            (folder / name).write_text(text.replace(mount, str(folder)))
    env = {}
    for variable in declared["env"]:
        match variable:
            case {"value": text}:
                value = re.sub(r"\$\((\w+)\)", lambda name: env[name[1]], text).replace(mount, str(folder))
            case {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}:
                value = f"{workload['metadata']['name']}-0"
            case _:
                reference = variable["valueFrom"]["secretKeyRef"]
                value = secrets[reference["name"]][reference["key"]]
        env[variable["name"]] = value
    return Container(image, declared["args"], env, folder / "tmp")


class Prometheus(Process):
    """`scrape` stands in for Docker's DNS."""

    def __init__(self, service, folder):
        folder.mkdir()
        flags = dict(flag.split("=") for flag in service["command"])
        config = yaml.safe_load(mounted(service, flags["--config.file"]).read_text())
        config["rule_files"] = [
            str(mounted(service, f"/etc/prometheus/{name}")) for name in config["rule_files"]
        ]
        self._targets = folder / "targets.json"
        self.scrape()
        for job in config["scrape_configs"]:
            del job["dns_sd_configs"]
            job["file_sd_configs"] = [{"files": [str(self._targets)], "refresh_interval": "1s"}]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        self.port = free_port()
        flags |= {"--config.file": folder / "prometheus.yml", "--storage.tsdb.path": folder / "data"}
        flags["--web.listen-address"] = f"{HOST}:{self.port}"
        super().__init__(require("prometheus"), *(f"{flag}={value}" for flag, value in flags.items()))

    def scrape(self, *workers):
        self._targets.write_text(json.dumps([{"targets": [f"{HOST}:{each.port}" for each in workers]}]))

    def api(self, path, **parameters):
        status, text = http_get(self.port, f"/api/v1/{path}?{urlencode(parameters)}")
        assert status == 200, (parameters, text)
        return json.loads(text)["data"]

    def by(self, label, query):
        """The query's values now, by one of their labels."""
        found = self.api("query", query=query)["result"]
        return {each["metric"].get(label): float(each["value"][1]) for each in found}
