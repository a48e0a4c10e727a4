"""The command line and the Markdown output that all benchmarks share."""

import argparse


def argument_parser(description):
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)


def add_selection(parser, names):
    """Adds the positional argument `names`: any of the given names, and all of them by default."""

    # argparse's own `choices` cannot be combined with a default list before Python 3.12.
    def known(name):
        if name not in names:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(names)}")
        return name

    parser.add_argument(
        "names",
        nargs="*",
        type=known,
        default=list(names),
        metavar="NAME",
        help=f"what to run (default: all): {', '.join(names)}",
    )


def print_table(title, header, rows):
    print(f"### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)
