"""Runs the benchmarks, each in a process of its own, and prints their results as Markdown.

`make bench` runs this. `python -m benchmarks.NAME --help` describes one benchmark and its options.
"""

import subprocess
import sys

from benchmarks.report import add_selection, argument_parser

NAMES = (
    "kernel",
    "long_windows",
    "first_run",
    "service",
    "sources",
    "latency",
    "backlog",
    "failover",
    "memory",
    "waiting",
    "accuracy",
    "expectation",
    "reproduce",
    "reading",
)


def main():
    parser = argument_parser(__doc__)
    add_selection(parser, NAMES)
    failed = []
    for name in parser.parse_args().names:
        print(f"\n## {name}\n", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
            failed.append(name)
    sys.exit(f"These benchmarks failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
