"""deploy/Dockerfile without Docker: its steps run in a folder, and its entry point as a process."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.deploy.files import ROOT
from tests.support.parts import require, run_tool
from tests.support.processes import HOST, Process, clean_environment, free_port, http_get

_OWN_PATHS = re.compile(r"(?<![\w/])/(?=(opt/driftknn|src|tmp)\b)")


def instructions(dockerfile=ROOT / "deploy/Dockerfile"):
    """(keyword, the rest) for each instruction."""
    lines = dockerfile.read_text().replace("\\\n", " ").splitlines()
    return [tuple(line.split(None, 1)) for line in lines if line and not line.startswith("#")]


def _copy_context(target):
    """.dockerignore leaves out everything, and then names what to keep."""
    for line in (ROOT / ".dockerignore").read_text().splitlines():
        if line.startswith("!"):
            source, copy = ROOT / line[1:], target / line[1:]
            copy.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, copy, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(source, copy)


class Image:
    """Built under `root`. In the end only what the last stage copies is left, and nothing is writable."""

    def __init__(self, root):
        self.root, self.config = root, {}
        base = root / "base"
        base.mkdir()
        (base / "python").symlink_to(Path(sys.executable).resolve())
        (root / "tmp").mkdir()
        self.env = {"PATH": f"{base}:{os.defpath}"}
        folder = None
        for keyword, rest in instructions():
            moved = _OWN_PATHS.sub(f"{root}/", rest)
            if keyword == "ENV":
                self._set(moved)
            elif keyword == "WORKDIR":
                folder = moved
            elif keyword == "COPY" and moved.startswith("--from="):
                for each in root.iterdir():
                    if each != base and not Path(moved.split()[-1]).is_relative_to(each):
                        shutil.rmtree(each)
            elif keyword == "COPY":
                _copy_context(Path(moved.split()[-1]))
            elif keyword == "RUN":
                self._run(moved, folder)
            else:
                self.config[keyword] = rest
        run_tool("chmod", "-R", "a-w", root / "opt")

    def extend(self, context):
        """Runs the steps of a Dockerfile that is FROM this image. They change this image, and not a copy."""
        (self.root / "base/pip").symlink_to(Path(sys.executable).with_name("pip"))  # as the base image has
        run_tool("chmod", "-R", "u+w", self.root / "opt")
        for keyword, rest in instructions(context / "Dockerfile"):
            moved = _OWN_PATHS.sub(f"{self.root}/", rest)
            if keyword == "ENV":
                self._set(moved)
            elif keyword == "COPY":
                source, folder = moved.split()
                Path(folder).mkdir()
                shutil.copy(context / source, folder)
            elif keyword == "RUN":
                assert self.config["USER"] == "root"
                self._run(moved, self.root, PIP_COMPILE="false")  # bytecode would double the time
            else:
                self.config[keyword] = rest
        run_tool("chmod", "-R", "a-w", self.root / "opt")

    def _set(self, variables):
        pairs = shlex.split(variables.replace("$PATH", self.env["PATH"]))
        self.env |= dict(pair.split("=", 1) for pair in pairs)

    def _run(self, script, folder, **variables):
        downloads = {"PIP_CACHE_DIR": Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pip")}
        env = clean_environment(downloads | self.env | variables)
        done = subprocess.run(["sh", "-c", script], cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"


class Container(Process):
    """The image's entry point, with no variables but the image's and `env`, and with `tmp` for /tmp.

    Its port is a free one on loopback. Root gives up its capabilities, so that it cannot write to the image.
    """

    def __init__(self, image, args, env, tmp):
        tmp.mkdir()
        self.port, self.tmp = free_port(), tmp
        own = {name: value.replace(f"{image.root}/tmp", str(tmp)) for name, value in image.env.items()}
        addresses = {"DRIFTKNN_METRICS_HOST": HOST, "DRIFTKNN_METRICS_PORT": self.port, "TMPDIR": tmp}
        self.variables = own | env | addresses
        drop = [require("setpriv"), "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
        self.inside = [*drop, "env", "-i", *(f"{name}={value}" for name, value in self.variables.items())]
        super().__init__(*self.inside, *json.loads(image.config["ENTRYPOINT"]), *args, cwd="/")
        self.name = args[0]

    def exec(self, *command, **options):
        """As `docker exec` does."""
        return subprocess.run([*self.inside, *command], cwd="/", capture_output=True, text=True, **options)

    def wait_for_path(self, path):
        self.wait_until(lambda: http_get(self.port, path)[0] == 200, 120, path)

    def compiled(self):
        """The kernels that it did not find in the image."""
        assert any(self.tmp.rglob("*.nbc"))
        return sorted(path.name for path in self.tmp.rglob("*.nbc") if not path.is_symlink())
