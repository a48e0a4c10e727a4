"""Installed as users install it: away from the checkout, beside old releases, and on other platforms."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from driftknn_cli.main import COMMANDS
from tests.sources.test_excel_and_avro import TABLE, avro, workbook
from tests.support.lower_bounds import lower_bounds
from tests.support.processes import clean_environment

ROOT = Path(__file__).parents[2]
PROJECT = ("pyproject.toml", "README.md", "LICENSE", ".gitignore", "worker", "producers", "cli")
CONSTRAINTS = ROOT / "constraints.txt"
UV_PIP = (sys.executable, "-m", "uv", "pip")
INTEL_MAC = "x86_64-apple-darwin"
PLATFORMS = (INTEL_MAC, "aarch64-apple-darwin", "x86_64-manylinux_2_28", "aarch64-manylinux_2_28")


def run(*command, cwd):
    environment = {name: value for name, value in clean_environment().items() if name != "PYTHONPATH"}
    result = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def installed_files(venv):
    """The content of each file in our packages, by its path."""
    files = venv.glob("lib/*/site-packages/driftknn*/**/*")
    ours = [path for path in files if ".dist-info" not in str(path) and "__pycache__" not in path.parts]
    return {path: path.read_bytes() for path in ours if path.is_file()}


def check_the_command(driftknn, folder):
    for command in ([], *([name] for name in COMMANDS)):
        assert "Usage:" in run(driftknn, *command, "--help", cwd=folder)

    for words in (["demo", "--metrics-port", 0], ["evaluate", "sea", "--auto"]):
        line = json.loads(run(driftknn, *words, "--limit", 3000, "--json", cwd=folder))
        assert line["rows"] == 2000
        assert line["accuracy"] > 0.9

    # The tests' own pyarrow writes the file, and the oldest one reads it.
    x = np.random.default_rng(0).random((3000, 2))
    pyarrow.parquet.write_table(pa.table({"x": x.tolist(), "class": x[:, 0] > 0.5}), folder / "rows.parquet")
    run(driftknn, "evaluate", "rows.parquet", "--report", "report.html", cwd=folder)
    assert "<html" in (folder / "report.html").read_text()
    for content in (workbook(orders=TABLE), avro("snappy")):
        (folder / "orders").write_bytes(content)
        assert json.loads(run(driftknn, "evaluate", "orders", "--json", cwd=folder))["target"] == "status"


def test_a_git_url_and_a_wheel_install_the_same_files_which_run_on_the_lower_bounds(require, tmp_path):
    source, programs = tmp_path / "source", tmp_path / "venv" / "bin"
    source.mkdir()
    for name in PROJECT:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    git = (require("git"), "-c", "user.name=test", "-c", "user.email=test@example.org")
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        run(*git, *words, cwd=source)
    run(sys.executable, "-m", "build", "--outdir", tmp_path, cwd=source)  # the wheel is built from the sdist
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    # Both sets of versions are for Python 3.11. Other Pythons take the newest releases.
    pins, lowest = (["-c", CONSTRAINTS], lower_bounds()) if sys.version_info[:2] == (3, 11) else ([], [])
    install = (programs / "pip", "install", "--no-compile")

    run(*install, *pins, f"git+{source.as_uri()}", cwd=tmp_path)
    run(programs / "driftknn", "--version", cwd=tmp_path)
    from_git = installed_files(tmp_path / "venv")
    run(programs / "pip", "uninstall", "--yes", "driftknn", cwd=tmp_path)

    if lowest:  # uv replaces the packages faster than pip does
        run(*UV_PIP, "install", "--python", programs / "python", *lowest, cwd=tmp_path)
    run(*install, *lowest, next(tmp_path.glob("*.whl")), cwd=tmp_path)
    assert installed_files(tmp_path / "venv") == from_git != {}
    check_the_command(programs / "driftknn", tmp_path)


def resolve(platform, constraints, *options):
    """What Python 3.11 would install there. Unlike pip, uv applies another platform's markers."""
    target = ("--python", sys.executable, "--python-version", "3.11", "--python-platform", platform)
    plain = ("--no-header", "--no-annotate")
    return run(*UV_PIP, "compile", "pyproject.toml", "-c", constraints, *target, *plain, *options, cwd=ROOT)


@pytest.mark.parametrize("platform", PLATFORMS)
def test_every_pin_has_a_wheel(platform):
    assert "numba==" in resolve(platform, CONSTRAINTS, "--only-binary", ":all:")


def test_an_intel_mac_gets_wheels_without_its_own_pins(tmp_path):
    """pip takes the newest release that pyproject.toml allows, even one that it would have to build."""
    shared = tmp_path / "shared.txt"
    shared.write_text("\n".join(line for line in CONSTRAINTS.read_text().splitlines() if ";" not in line))
    assert resolve(INTEL_MAC, shared) == resolve(INTEL_MAC, shared, "--only-binary", ":all:")
