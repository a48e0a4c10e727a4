"""`make bench`: every benchmark, or those named, each in a process of its own. The output is Markdown."""

import argparse
import subprocess
import sys

NAMES = ("kernel", "service", "latency", "backlog", "failover", "memory", "accuracy", "study", "reading")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
failed = []
for name in parser.parse_args().names or NAMES:
    print(f"\n## {name}\n", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
        failed.append(name)
sys.exit(f"These benchmarks failed: {', '.join(failed)}" if failed else 0)
