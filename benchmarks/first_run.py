"""The first `evaluate` and the first `make demo` after installing, beside the release's.

A first run starts with an empty cache of kernels, and the second run with the cache that the first one left.
The demo is paced, so 5 of its seconds are spent sending rows, however fast the rest is.
"""

import os
import subprocess
import sys
import tempfile
import time

from benchmarks import release
from benchmarks.report import argument_parser, print_table

COMMANDS = ("evaluate sea-f1", "demo sea-f1 --rate 8000")


def checkout(*arguments):
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)


def measure(run, command):
    """The seconds that it takes, and the CPU seconds of all its processes."""
    began, before = time.perf_counter(), os.times()
    run("-m", "driftknn_cli", *command.split())
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return time.perf_counter() - began, cpu


def first_and_second(run, command):
    run("-m", "driftknn_cli", command.split()[0], "--help")  # as pip would, this leaves Python's bytecode
    with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
        runs = measure(run, command), measure(run, command)
    del os.environ["NUMBA_CACHE_DIR"]
    return runs


def main():
    argument_parser(__doc__).parse_args()
    rows = []
    for command in COMMANDS:
        ours, theirs = first_and_second(checkout, command), first_and_second(release.run, command)
        for name, own, peer in zip(("first", "second"), ours, theirs, strict=True):
            cells = [(f"{a:.1f}", f"{b:.1f}", f"{a / b:.2f}") for a, b in zip(own, peer, strict=True)]
            rows.append([f"`{command}`", name, *cells[0], *cells[1]])
    header = ["command", "run", "seconds", "the release's", "ratio", "CPU seconds", "the release's", "ratio"]
    print_table(f"The first run, beside release {release.COMMIT}", header, rows)


if __name__ == "__main__":
    main()
