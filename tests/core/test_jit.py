"""Cached machine code is used until the source that it was compiled from changes, in whichever file."""

import ast
import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from driftknn.core import jit
from driftknn.core.jit import disk_cache

PACKAGE = Path(jit.__file__).parents[2]
SOURCES = {
    "__init__.py": "",
    "entry.py": """
from driftknn.core.jit import compiled
from driftknn.parts import (
    callee,
)

@compiled
def entry():
    return callee.double()
""",
    "parts/__init__.py": "",
    "parts/callee.py": """
from driftknn.constants import NUMBER
from driftknn.core.jit import compiled

@compiled
def double():
    return 2 * NUMBER
""",
    "constants.py": "NUMBER = 1",
    "unrelated.py": "NUMBER = 1",
}


def test_an_edit_recompiles_only_the_functions_that_import_the_file(tmp_path):
    package = tmp_path / "driftknn"
    for folder in ("core", "parts"):
        (package / folder).mkdir(parents=True)
    shutil.copytree(PACKAGE / "core/jit", package / "core/jit")
    for name, text in SOURCES.items():
        (package / name).write_text(text)

    def run_after_edit(name, old, new):
        (package / name).write_text((package / name).read_text().replace(old, new))
        program = "from driftknn.entry import entry; print(entry(), len(entry.stats.cache_hits))"
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        printed = subprocess.check_output([sys.executable, "-Bc", program], cwd=tmp_path, env=environment)
        result, hits = map(int, printed.split())
        return result, "cached" if hits else "compiled"

    assert run_after_edit("unrelated.py", "1", "2") == (2, "compiled")
    assert run_after_edit("unrelated.py", "2", "3") == (2, "cached")
    assert run_after_edit("parts/callee.py", "2 *", "3 *") == (3, "compiled")
    assert run_after_edit("constants.py", "1", "5") == (15, "compiled")


@pytest.fixture
def total(tmp_path, monkeypatch):
    """Makes a new kernel of one function, as each process does. They share an empty cache."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def make():
        def total(values):
            return max(values[0], 0) + values[1]

        return jit.kernel(total)

    return make


def test_a_cache_entry_that_another_process_overwrote_for_other_types_is_not_used(total, tmp_path):
    assert (total()(np.array([1, 2])), total()(np.array([0.5, 2]))) == (3, 2.5)
    for_integers, for_floats = sorted(tmp_path.rglob("*.nbc"))
    shutil.copy(for_floats, for_integers)
    assert total()(np.array([1, 2])) == 3


def test_kernels_run_if_the_cache_cannot_be_written(total, tmp_path, monkeypatch):
    made = total()
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").symlink_to("nowhere")
    assert made(np.array([1, 2])) == 3

    def refuse(_):
        raise PermissionError  # as on a read-only system, which a test that runs as root cannot set up

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", refuse)
    assert total()(np.array([1, 2])) == 3


def test_compiling_leaves_numba_and_the_garbage_collector_as_they_were_even_if_it_fails(total):
    def state():
        codegen = numba.core.registry.cpu_target.target_context.codegen()
        return gc.isenabled(), codegen._library_class, numba.types.Function.get_call_type

    before, ours = state(), total()
    with pytest.raises(numba.TypingError):
        ours(1)
    assert ours(np.array([1, 2])) == 3
    assert state() == before
    assert numba.njit(lambda values: max(values[0], 0) + ours(values))(np.array([1, 2])) == 4


def test_indexing_agrees_with_numpy(tmp_path, monkeypatch):
    def shuffle(table, small, out):
        for i in range(-2, 2):
            for j in range(len(small)):
                out[i, np.uint8(j), -1] = table[i, small[j]] + small[-1 - j]
                table[np.int32(i), j] += out.T[1, j, i]

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    given = np.arange(20.0).reshape(4, 5) / 3, np.array([4, -5, 1], np.int8), np.zeros((4, 3, 2), np.int16)
    expected = [each.copy() for each in given]
    shuffle(*expected)
    jit.kernel(shuffle)(*given)
    assert [each.tolist() for each in given] == [each.tolist() for each in expected]


def test_the_checksum_follows_every_import_in_the_core():
    """It finds imports with a regular expression, which is checked here against Python's parser."""
    for path in (PACKAGE / "core").rglob("*.py"):
        modules = []
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import, which the checksum would miss"
                modules += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
            elif isinstance(node, ast.Import):
                modules += [alias.name for alias in node.names]
        bases = [PACKAGE.parent.joinpath(*name.split(".")) for name in modules if name.startswith("driftknn")]
        files = [file for base in bases for file in (base.with_suffix(".py"), base / "__init__.py")]
        assert set(filter(Path.is_file, files)) <= set(disk_cache._imports(path)), path
