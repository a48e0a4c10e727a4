"""Peak memory and CPU time of reading a file of Covertype's size, and one 10 times as long.

The rows are generated, in Covertype's shape, and pandas is the peer. Each measurement opens the file and
reads every batch, in a process of its own. The files take about 300 MB in the temporary folder.
"""

import gzip
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.report import argument_parser, print_table

ROWS = 581_012
TIMES = 10


def write_files(folder):
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    random = np.random.default_rng(0)
    wilderness, soil = random.integers(4, size=ROWS), random.integers(40, size=ROWS)
    columns = [
        random.integers(high, size=ROWS) for high in (4000, 360, 60, 1400, 600, 7000, *[255] * 3, 7000)
    ]
    columns += [(wilderness == kind).astype(np.int8) for kind in range(4)]
    columns += [(soil == kind).astype(np.int8) for kind in range(40)]
    columns.append(random.integers(1, 8, size=ROWS))
    made = pa.table(columns, names=[f"c{index}" for index in range(1, 56)])
    text = pa.BufferOutputStream()
    pyarrow.csv.write_csv(made, text, pyarrow.csv.WriteOptions(include_header=False))
    packed = gzip.compress(text.getvalue(), compresslevel=3)
    for times in (1, TIMES):
        (folder / f"{times}.csv.gz").write_bytes(packed * times)
        pyarrow.parquet.write_table(pa.concat_tables([made] * times), folder / f"{times}.parquet")


def with_driftknn(path):
    from driftknn_producers.options import SourceOptions
    from driftknn_producers.sources import open_source

    return sum(len(chunk.labels) for chunk in open_source(str(path), SourceOptions()).chunks())


def with_pandas(path):
    import pandas as pd

    return len(pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path, header=None))


def measure(reader, path):
    """Rows, CPU seconds and peak MB. Both readers' libraries are loaded before the clock starts."""
    import pandas  # noqa: F401

    import driftknn_producers.sources  # noqa: F401

    start = time.process_time()
    rows = reader(path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return rows, time.process_time() - start, peak / 1e6


def in_new_process(function, *args):
    """A child inherits its parent's peak memory, so the parent must not import or hold anything large."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main():
    argument_parser(__doc__).parse_args()
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        in_new_process(write_files, Path(folder))
        for form in ("csv.gz", "parquet"):
            peaks = []
            for reader, times in ((with_driftknn, 1), (with_driftknn, TIMES), (with_pandas, 1)):
                rows, seconds, peak = in_new_process(measure, reader, Path(folder, f"{times}.{form}"))
                assert rows == ROWS * times
                peaks.append(peak)
                name = reader.__name__.removeprefix("with_")
                lines.append(
                    [form, name, f"{rows:,}", f"{seconds:.1f}", f"{peak:.0f}", f"{peak / peaks[0]:.2f}"]
                )

    header = ["format", "reader", "rows", "CPU s", "peak MB", "peak / driftknn's on the short file"]
    print_table("Reading a file", header, lines)


if __name__ == "__main__":
    main()
