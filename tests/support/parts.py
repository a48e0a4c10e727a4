"""Finds what the tests need from outside Python: programs, real data and Kafka's jars."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

POM = Path(__file__).with_name("pom.xml")
REGISTRY_VERSION = "2.3.1.Final"


class MissingPart(unittest.SkipTest):
    """Under pytest this skips the test, with its message as the reason. In a script it is an error."""


def require(program):
    """The program's full path."""
    path = shutil.which(program)
    if path is None:
        raise MissingPart(f"{program} is not on PATH")
    return path


def real_data():
    """The folder of real datasets."""
    folder = os.environ.get("DRIFTKNN_DATA_DIR")
    if not folder:
        raise MissingPart("DRIFTKNN_DATA_DIR does not name a folder of real datasets")
    return Path(folder).resolve(strict=True)


def run_tool(*command):
    """Runs a program to its end. A failure carries what it printed."""
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} exited with {done.returncode}:\n{done.stdout}{done.stderr}")


def kafka_jars():
    """The folder of the broker's jars, which Maven fills once for each version of the pom."""

    def fetch(scratch):
        pom = shutil.copy(POM, scratch)  # Maven writes beside the pom
        _maven("--file", pom, "dependency:copy-dependencies", f"-DoutputDirectory={scratch / 'part'}")

    return cached("kafka", hashlib.sha256(POM.read_bytes()).hexdigest()[:12], fetch)


def registry_jar():
    """Apicurio's schema registry, which Maven fetches once."""

    def fetch(scratch):
        artifact = f"io.apicurio:apicurio-registry-app:{REGISTRY_VERSION}:tar.gz:all"
        pom = shutil.copy(POM, scratch)  # for the version of the plugin
        _maven(
            "--file", pom, "dependency:unpack", f"-Dartifact={artifact}", f"-DoutputDirectory={scratch}/part"
        )

    return next(cached("registry", REGISTRY_VERSION, fetch).glob("*-runner.jar"))


def _maven(*arguments):
    run_tool(require("mvn"), "--batch-mode", "--quiet", *arguments)


def cached(name, version, fetch):
    """`fetch(scratch)` puts the part in the folder `part` of a scratch folder."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "driftknn-dev"
    folder = cache / f"{name}-{version}"
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # pytest's workers arrive here together
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                fetch(Path(scratch))
                Path(scratch, "part").rename(folder)  # an interrupted download leaves no folder to trust
    return folder
