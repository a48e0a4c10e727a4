"""MOA's classifiers as peers. MOA is under the GPL, so it is fetched when needed, and runs as a process."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from tests.support.parts import cached, require, run_tool

CAPYMOA_VERSION = "0.15.1"
"""The version of the wheel that holds moa.jar."""
_MOST_NOMINAL_VALUES = 300


def _jar():
    def fetch(scratch):
        run_tool(
            sys.executable, "-m", "pip", "download", "--no-deps", f"capymoa=={CAPYMOA_VERSION}", "-d", scratch
        )
        (scratch / "part").mkdir()
        with zipfile.ZipFile(next(scratch.glob("*.whl"))) as wheel:
            (scratch / "part/moa.jar").write_bytes(wheel.read("capymoa/jar/moa.jar"))

    return cached("moa", CAPYMOA_VERSION, fetch) / "moa.jar"


def _write_arff(path, table):
    def nominal(count):
        return "{" + ",".join(map(str, range(count))) + "}"

    kinds = [
        nominal(int(column.max()) + 1) if is_category and column.max() < _MOST_NOMINAL_VALUES else "numeric"
        for column, is_category in zip(table.values.T, table.categorical, strict=True)
    ]
    kinds.append(nominal(table.labels.max() + 1))
    header = "".join(f"@attribute a{place} {kind}\n" for place, kind in enumerate(kinds))
    cells = np.column_stack([np.nan_to_num(table.values), table.labels])
    np.savetxt(path, cells, "%.10g", ",", header=f"@relation stream\n{header}@data", comments="")


def answers(classifier, table, dataset):
    """The predicted class and the share for class 1, of each row after the first `dataset.delay` batches."""
    with tempfile.TemporaryDirectory() as scratch:
        _write_arff(path := Path(scratch, "stream.arff"), table)
        program = require("java"), "-cp", _jar(), Path(__file__).with_name("Prequential.java")
        arguments = classifier, path, str(dataset.batch_size), str(dataset.delay)
        printed = subprocess.run([*program, *arguments], stdout=subprocess.PIPE, text=True, check=True).stdout
    lines = np.loadtxt(printed.splitlines())
    return lines[:, 0].astype(int), lines[:, 1]
