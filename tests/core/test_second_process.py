"""A second process compiles beside the first, only when that helps, and never outlives an error."""

import os
import subprocess
import sys

import pytest

KERNELS = """
import os, pathlib, time
from driftknn.core.jit import kernel

@kernel
def ours():
    return 1

@kernel
def theirs():
    return 2

def call_theirs():
    pathlib.Path("started").touch()
    theirs()

def hang():
    time.sleep(600)

def fail():
    raise SystemExit("a message that nobody should see")
"""
PROGRAM = """
import os
import kernels
from driftknn.core.jit.second_process import second_process

with open("imports", "a") as file:  # it has no guard for __main__, as many users' programs have none
    file.write("main")
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)

    def run(text):
        (tmp_path / "program.py").write_text(PROGRAM + text)
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "program.py"]
        return subprocess.check_output(
            command, cwd=tmp_path, env=environment, stderr=subprocess.STDOUT, text=True
        )

    return run


def test_it_fills_the_cache_once_and_does_not_import_the_main_module(run, tmp_path):
    program = """
with second_process(kernels.call_theirs):
    kernels.ours()
print(kernels.theirs(), len(kernels.theirs.stats.cache_hits))
"""
    assert run(program) == "2 1\n"
    assert (tmp_path / "imports").read_text() == "main"
    (tmp_path / "started").unlink()
    assert run(program) == "2 1\n"
    assert not (tmp_path / "started").exists()


def test_its_failure_is_silent_and_ctrl_c_ends_it(run):
    program = """
with second_process(kernels.fail):
    print(kernels.ours())
try:
    with second_process(kernels.hang):
        kernels.theirs()
        print(os.waitpid(-1, os.WNOHANG))
        raise KeyboardInterrupt
except KeyboardInterrupt:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        print("no child")
"""
    assert run(program) == "1\n(0, 0)\nno child\n"
