"""Turn settings models into flags, DRIFTKNN_* variables and TOML keys, in that order of precedence."""

import difflib
import itertools
import json
import os
import tomllib
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin

import click
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from driftknn.core.errors import InputError
from driftknn.core.settings import CLASS_OPTIONS, LABEL_OPTIONS, ModelSettings, first_fault
from driftknn.core.unused_options import without_effect
from driftknn_cli.text import note
from driftknn_cli.variables import is_set_by_kubernetes, near_misses

F = TypeVar("F", bound=Callable[..., Any])
M = TypeVar("M", bound=BaseModel)
Values = Mapping[str, Any]

TABLES = ("kafka", "registry", "sources", "streams")
"""The tables of a config file. Its other keys are options."""

_CLICK_TYPES: dict[object, click.ParamType[Any]] = {
    str: click.STRING,
    int: click.INT,
    float: click.FLOAT,
    Path: click.Path(path_type=Path),
}


class CommaList(click.ParamType[tuple[Any, ...]]):
    """A comma-separated list, or an array in the config file."""

    name = "list"
    envvar_list_splitter = ","

    def __init__(self, item: click.ParamType[Any]) -> None:
        self._item = item

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return f"{self._item.get_metavar(param, ctx) or self._item.name.upper()},..."

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[Any, ...]:
        items = value if isinstance(value, list | tuple) else str(value).split(",")
        if isinstance(self._item, click.Choice) and list(items) == ["all"]:
            return tuple(self._item.choices)
        return tuple(dict.fromkeys(self._item.convert(str(item).strip(), param, ctx) for item in items))


class _Class(click.ParamType[int | str]):
    """A whole number is an integer, as it is in a file. Within double quotes it is a string."""

    name = "class"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int | str:
        with suppress(ValueError):
            if type(parsed := json.loads(value)) in (int, str):
                return cast(int | str, parsed)
        return str(value)


class _Option(click.Option):
    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        value = super().resolve_envvar_value(ctx)
        return None if value and is_set_by_kubernetes(str(self.envvar), value) else value

    def get_help_extra(self, ctx: click.Context) -> click.types.OptionHelpExtra:
        return {}  # hide click's default, which may be a secret from the config file; the help text has ours


def _join_lists(
    ctx: click.Context, param: click.Parameter, lists: tuple[tuple[Any, ...], ...]
) -> tuple[Any, ...] | None:
    return tuple(dict.fromkeys(itertools.chain(*lists))) or None


def flag(name: str, *more: str, **attributes: Any) -> Callable[[F], F]:
    """An option of the command line alone, for what must be asked for each time, such as --yes.

    Repeating a list flag extends the list.
    """
    if isinstance(attributes.get("type"), CommaList):
        attributes |= {"multiple": True, "callback": _join_lists}
    return click.option(name, *more, cls=_Option, **attributes)


def option(name: str, *more: str, **attributes: Any) -> Callable[[F], F]:
    """A `flag` that is also a DRIFTKNN_* variable and a key of the config file."""
    variable = "DRIFTKNN_" + name.split("/")[0].removeprefix("--").replace("-", "_").upper()
    return flag(name, *more, envvar=variable, **attributes)


def _click_type(annotation: Any) -> click.ParamType[Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return _click_type(next(argument for argument in arguments if argument is not NoneType))
    if origin is Literal:
        return click.Choice(arguments, case_sensitive=False)
    return CommaList(_click_type(arguments[0])) if origin is tuple else _CLICK_TYPES[annotation]


def _declare(name: str, field: FieldInfo, grid: bool, pinning: bool) -> Callable[[F], F]:
    word, text = name.replace("_", "-"), field.description
    if field.annotation is bool:
        names = f"--{word}/--no-{word}" if field.default or pinning else f"--{word}"
        return option(names, is_flag=True, default=None, help=text)
    if not pinning and field.default_factory is None and field.default not in (None, ()):
        default = ",".join(map(str, field.default)) if isinstance(field.default, tuple) else field.default
        text = f"{text} [default: {default}]"
    kind = _Class() if name in CLASS_OPTIONS else _click_type(field.annotation)
    return option(
        f"--{word}",
        type=CommaList(kind) if grid and name not in LABEL_OPTIONS | CLASS_OPTIONS else kind,
        help=text,
    )


def options_of(
    model: type[BaseModel], *, grid: bool = False, pinning: bool = False, without: Collection[str] = ()
) -> Callable[[F], F]:
    """Add an option for each field of `model`; an unset one is None. With `grid`, each takes a list.

    With `pinning`, an unset one leaves a stream as it is, so none has a default and each switch has a --no-.
    """

    def decorate(command: F) -> F:
        for name, field in reversed(model.model_fields.items()):
            if name not in without:
                command = _declare(name, field, grid, pinning)(command)
        return command

    return decorate


def given(model: type[BaseModel], values: Values) -> dict[str, Any]:
    """The model's fields that the user set."""
    return {name: values[name] for name in model.model_fields if values.get(name) is not None}


def build(model: type[M], values: Values) -> M:
    try:
        return model.model_validate(given(model, values))
    except ValidationError as error:
        place, _, fault = first_fault(error).partition(": ")
        raise InputError(f"--{place.replace('_', '-')}: {fault}") from None


def model_grid(values: Values) -> list[ModelSettings]:
    """Every combination of the model options of a command that was declared with `grid=True`."""
    axes = {
        name: value if isinstance(value, tuple) else (value,)
        for name, value in given(ModelSettings, values).items()
    }
    return [
        build(ModelSettings, dict(zip(axes, cell, strict=True))) for cell in itertools.product(*axes.values())
    ]


def unused_option_notes(
    values: Values, grid: Sequence[ModelSettings] = (), has_clock: bool = True
) -> list[str]:
    """A note for each given model option that has no effect in `grid` (default: the grid of `values`)."""
    notes = without_effect(given(ModelSettings, values), grid or model_grid(values), has_clock)
    return [f"--{text.replace('_', '-')}" for text in notes]


def config_table(name: str) -> dict[str, Any]:
    """One of TABLES from the running command's config file."""
    return dict(click.get_current_context().meta.get(f"driftknn.{name}", {}))


def config_folder() -> Path:
    """Where the running command's config file is. Relative paths in its tables start from there."""
    folder: Path = click.get_current_context().meta.get("driftknn.folder", Path())
    return folder


@cache
def _all_config_keys() -> set[str]:
    """The config keys of all commands. They share one file, so a key is an error only if none knows it."""
    from driftknn_cli.main import COMMANDS

    commands = (getattr(import_module(f"driftknn_cli.commands.{name}"), name) for name in COMMANDS)
    return {key for command in commands for key in _keys(command)}


def _keys(command: click.Command) -> dict[str, click.Option]:
    """Map each config key of a command to its option. The key of --batch-size is batch_size."""
    options = (param for param in command.params if isinstance(param, click.Option) and param.envvar)
    return {param.opts[0].removeprefix("--").replace("-", "_"): param for param in options}


def _variables(keys: Collection[str]) -> set[str]:
    return {f"DRIFTKNN_{key.upper()}" for key in keys}


def _load_config(ctx: click.Context, param: click.Parameter, path: Path | None) -> None:
    """This runs before any other option is read, with or without a file."""
    note(*near_misses(os.environ, _variables(_keys(ctx.command)), lambda: _variables(_all_config_keys())))
    if path is None:
        return
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from None
    ctx.meta["driftknn.folder"] = path.parent
    ours, defaults = _keys(ctx.command), dict[str, object]()
    for written, value in document.items():
        key = written.lower().replace("-", "_")
        if key in TABLES:
            if not isinstance(value, dict):
                raise InputError(f"{path}: {key} must be a table, which starts with [{key}]")
            ctx.meta[f"driftknn.{key}"] = value
        elif key in ours and isinstance(ours[key].type, _Class):
            if not isinstance(value, int | str) or (isinstance(value, bool) and key != "positive"):
                raise InputError(f"{path}: {key} must be a class: an integer or a string")
            defaults[key] = json.dumps(value)
        elif key in ours and not isinstance(value, dict):
            # Pass values as text, so that click checks them like flags: k = 2.5 is refused, not truncated.
            texts = list(map(str, value if isinstance(value, list) else [value]))
            defaults[str(ours[key].name)] = texts if ours[key].multiple else ",".join(texts)
        elif key not in (known := _all_config_keys()) or isinstance(value, dict):
            hints = difflib.get_close_matches(key, (known - {key}) | set(TABLES), 1)
            raise InputError(
                f"{path}: unknown key {written!r}" + "".join(f"; is it {hint!r}?" for hint in hints)
            )
    ctx.default_map = defaults


config_option = option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    is_eager=True,
    expose_value=False,
    callback=_load_config,
    help="A TOML file of options.",
)
json_option = option("--json", "as_json", is_flag=True, help="Print JSON Lines and nothing else.")
