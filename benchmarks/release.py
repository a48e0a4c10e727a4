"""The latest release as a peer. Its source comes from git, and runs on this environment's packages."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.parts import cached, run_tool

COMMIT = "2f38bfd"


def place():
    """The folder and the environment variables with which Python runs the release."""

    def fetch(scratch):
        run_tool("git", "-C", Path(__file__).parents[1], "archive", "-o", scratch / "source.tar", COMMIT)
        (scratch / "part").mkdir()
        run_tool("tar", "-xf", scratch / "source.tar", "-C", scratch / "part")

    folder = cached("release", COMMIT, fetch)
    path = os.pathsep.join(str(folder / package) for package in ("worker", "producers", "cli"))
    return folder, {"PYTHONPATH": path}


def run(*arguments):
    """What Python prints, given these arguments in the release's folder."""
    folder, variables = place()
    options = {"cwd": folder, "env": os.environ | variables, "stdout": subprocess.PIPE}
    return subprocess.run([sys.executable, *arguments], text=True, check=True, **options).stdout


def as_worker():
    """The options with which `WorkerProcess` runs the release."""
    folder, variables = place()
    return {"program": [sys.executable, "-m", "driftknn_cli"], "cwd": folder, "env": variables}
