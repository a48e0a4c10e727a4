"""`make chaos`: a long run against one broker, and one against three."""

import argparse
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.chaos.fleet import FAULTS
from tests.chaos.run import run


def _announced(names):
    for number, name in enumerate(names, 1):
        print(f"{number}/{len(names)}: {name}", file=sys.stderr, flush=True)
        yield FAULTS[name]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200, help="in all")
    parser.add_argument("--replicated", type=int, default=40, help="how many of them meet three brokers")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="the faults that have this in their name")
    options = parser.parse_args()
    # Faults of the brokers take the longest to recover from, so they are drawn less often.
    kinds = [name for name in FAULTS if options.only in name]
    weights = [1 if "broker" in name else 2 for name in kinds]
    names = random.Random(options.seed).choices(kinds, weights, k=options.faults)
    lines = []
    for brokers, share in ((1, names[options.replicated :]), (3, names[: options.replicated])):
        if share:
            folder, began = Path(tempfile.mkdtemp(prefix="driftknn-chaos-")), time.monotonic()
            print(f"{brokers} broker(s); the workers' logs are in {folder}", file=sys.stderr, flush=True)
            verdict = run(_announced(share), folder, seed=options.seed, brokers=brokers)
            if not verdict.exact:
                sys.exit(f"NOT exactly once: {verdict}")
            shutil.rmtree(folder)
            figures = (
                brokers,
                len(share),
                verdict.messages,
                verdict.events,
                verdict.expected,
                verdict.aborted,
            )
            figures += (verdict.lost, verdict.twice, verdict.different, round(time.monotonic() - began))
            lines.append("| " + " | ".join(f"{figure:,}" for figure in figures) + " |")
    print("| brokers | faults | messages | events | outputs | aborted | lost | twice | different | seconds |")
    print("|--:" * 10 + "|", *lines, sep="\n")
    print("\n" + "; ".join(f"{name}: {count}" for name, count in Counter(names).most_common()))


main()
