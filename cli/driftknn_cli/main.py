"""The entry point. A command's module is imported only when needed, so that `--help` is fast."""

import atexit
import gc
import io
import os
import sys
from importlib import import_module

import click

from driftknn.core.errors import DeliveryError, InputError
from driftknn_cli.text import printable

COMMANDS = {
    "demo": "Stream a dataset through an embedded broker and a worker.",
    "worker": "Serve streams from Kafka, exactly once.",
    "attach": "Print a config file for topics that you already have.",
    "replay": "Send a dataset or a file to Kafka.",
    "tail": "Read predictions, scores or dead letters.",
    "streams": "List the streams, or show one in full.",
    "configure": "Pin a stream's model options, or change its columns.",
    "reset": "Forget a stream.",
    "snapshot": "Save a stream's model in a file.",
    "restore": "Give a stream the model in a file.",
    "redrive": "Send dead letters again.",
    "evaluate": "Compare settings on a dataset or a file, with no broker.",
    "reproduce": "Rebuild the paper's tables and figures.",
    "datasets": "List and fetch the catalogue.",
    "broker": "Run the embedded broker alone.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"driftknn_cli.commands.{cmd_name}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="driftknn")
def cli() -> None:
    """Classify drifting data streams on Kafka with exact k-nearest neighbours.

    Start with `driftknn demo`. An option is also a DRIFTKNN_* variable, and a key in --config FILE.toml.
    """


def main() -> None:
    """Run the command. The exit code is 2 for a user's mistake, and 1 for a failure of Kafka."""
    # Nothing here calls BLAS, whose idle threads would only cost start-up time and memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    atexit.register(gc.freeze)  # or the exit would take up to a second to collect the compiler's objects
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class may have letters that the output's encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        cli(prog_name="driftknn")
    except (InputError, DeliveryError, OSError) as error:
        click.echo("Error: " + "\n".join(map(printable, str(error).split("\n"))), err=True)
        sys.exit(1 if isinstance(error, DeliveryError | ChildProcessError) else 2)
    except UnicodeEncodeError as error:
        if error.encoding != "utf-8":
            raise
        # Python keeps such bytes as surrogates, which UTF-8 cannot encode. They may be part of a secret.
        click.echo("Error: an argument or a variable has bytes that are not UTF-8 text", err=True)
        sys.exit(2)
