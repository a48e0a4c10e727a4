from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from driftknn.core.errors import InputError
from driftknn.core.settings import ModelSettings, pinned_after
from driftknn.core.unused_options import without_effect
from driftknn_cli.column_list import parse_columns, refuse_slips
from driftknn_cli.connecting import connect, kafka_options, start_log, timeout_option
from driftknn_cli.options import CommaList, config_option, flag, given, options_of
from driftknn_cli.text import note, printable

if TYPE_CHECKING:
    from driftknn.operating.state import StoredStream

_NAMES = [name.replace("_", "-") for name in ModelSettings.model_fields]
_MOST_CLASSES = 10


class _OptionName(click.Choice[str]):
    """Takes the spelling of the flag, and that of the config file and of `driftknn streams`."""

    def normalize_choice(self, choice: object, ctx: click.Context | None) -> str:
        return super().normalize_choice(choice, ctx).replace("_", "-")


@click.command()
@click.argument("name")
@kafka_options
@options_of(ModelSettings, pinning=True)
@flag(
    "--unpin",
    type=CommaList(_OptionName(_NAMES, case_sensitive=False)),
    metavar="OPTION,...",
    help="Let these options follow the worker's again, or `all`.",
)
@flag(
    "--columns",
    "column_list",
    metavar="COLUMN,...",
    help="Every column that the stream is to have. It drops the others, and keeps its model.",
)
@flag("--create", is_flag=True, help="Start the stream if it does not exist yet.")
@timeout_option
@config_option
def configure(
    name: str, unpin: tuple[str, ...] | None, column_list: str | None, create: bool, **values: Any
) -> None:
    """Pin model options for the stream NAME, or change its columns, and wait until its worker has done so.

    The stream keeps its rows, except those that a smaller window has no room for. Only options on the
    command line are pinned, not those from variables or the config file, which are the workers' defaults.
    """
    changes = _changes(values, unpin or ())
    columns = None if column_list is None else parse_columns(column_list)
    if not (changes or columns):
        raise InputError(
            "give an option to pin, such as --k 5, --unpin or --columns; `driftknn streams NAME` shows them"
        )
    connection = connect(values)

    from driftknn.kafka.scanning import Scanner
    from driftknn.operating.control import apply
    from driftknn.operating.state import NoSuchStream, read_stream
    from driftknn.wire.encoding import encode_message

    start_log()
    message = encode_message("configure", name, settings=changes, columns=columns)
    with Scanner(connection, values["timeout"]) as scanner:
        try:
            stored = None if scanner.is_embedded else read_stream(scanner, name)
        except NoSuchStream as error:
            if not create:
                raise InputError(f"{error}. To configure it before its first message, add --create") from None
            stored = None
        if columns:
            refuse_slips(_columns_of(stored), columns)
        apply(scanner, name, [message], stored.partition if stored else None)
    said = [f"{key} is unpinned" if value is None else f"{key} = {value}" for key, value in changes.items()]
    said += _column_changes(_columns_of(stored) or columns, columns) if columns else []
    click.echo(printable(f"A worker has configured {name}: {', '.join(said)}."))
    if stored:
        pinned = pinned_after(stored.entry("profile")["config"]["pinned"], changes)
        note(*without_effect(changes.keys() & pinned.keys(), [stored.defaults.updated(pinned)]))
        note(*_unknown_positive(stored, changes.get("positive")))


def _unknown_positive(stored: "StoredStream", positive: object) -> Iterator[str]:
    from driftknn.core.quality.positive import find_class
    from driftknn.core.types import NONE

    names = stored.entry("profile")["classes"]
    if names and isinstance(positive, int | str) and find_class(positive, names) == NONE:
        shown = ", ".join(map(repr, names[:_MOST_CLASSES])) + ", ..." * (len(names) > _MOST_CLASSES)
        yield f"No label has been {positive!r} yet, so every probability is 0. The classes are {shown}."


def _columns_of(stored: "StoredStream | None") -> tuple[str, ...]:
    from driftknn.core.rows import Schema

    saved = stored and stored.entry("profile")["schema"]
    return Schema.restore(saved).names if saved else ()


def _column_changes(old: tuple[str, ...], columns: tuple[str, ...]) -> list[str]:
    from driftknn.core.rows import counted, listed

    changes = {
        "added": [each for each in columns if each not in old],
        "dropped": [each for each in old if each not in columns],
    }
    return [
        counted(len(columns), "column"),
        *(f"{how} {listed(names)}" for how, names in changes.items() if names),
    ]


def _changes(values: dict[str, Any], unpin: tuple[str, ...]) -> dict[str, object]:
    source = click.get_current_context().get_parameter_source
    typed = given(ModelSettings, values)
    pins = {key: value for key, value in typed.items() if source(key) == ParameterSource.COMMANDLINE}
    freed = dict.fromkeys(each.replace("-", "_") for each in unpin)
    if len(freed) < len(_NAMES) and (both := sorted(pins.keys() & freed.keys())):
        raise InputError(f"--{both[0].replace('_', '-')} cannot be both pinned and unpinned")
    # The stream may have a label_timeout already, which its worker will check.
    ModelSettings(label_timeout="1s").updated(pins)
    return freed | pins
