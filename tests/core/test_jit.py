"""Cached machine code is used until the source that it was compiled from changes, in whichever file."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from driftknn.core import jit

PACKAGE = Path(jit.__file__).parents[1]
SOURCES = {
    "__init__.py": "",
    "entry.py": """
from driftknn.core.jit import {outer}
from driftknn.parts import (
    callee,
)

@{outer}
def entry():
    return callee.double()
""",
    "parts/__init__.py": "",
    "parts/callee.py": """
from driftknn.constants import NUMBER
from driftknn.core.jit import {inner}

@{inner}
def double():
    return 2 * NUMBER
""",
    "constants.py": "NUMBER = 1",
    "unrelated.py": "NUMBER = 1",
}


@pytest.mark.parametrize(("outer", "inner"), [("compiled", "compiled"), ("kernel", "inlined")])
def test_an_edit_recompiles_only_the_functions_that_import_the_file(tmp_path, outer, inner):
    package = tmp_path / "driftknn"
    for folder in ("core", "parts"):
        (package / folder).mkdir(parents=True)
    shutil.copy(jit.__file__, package / "core")
    for name, text in SOURCES.items():
        (package / name).write_text(text.format(outer=outer, inner=inner))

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
        assert set(filter(Path.is_file, files)) <= set(jit._imports(path)), path
