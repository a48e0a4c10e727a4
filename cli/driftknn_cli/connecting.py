"""What the commands that talk to Kafka share: their options, their log, and stopping on a signal."""

import logging
import os
import pkgutil
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

from driftknn.core.errors import InputError
from driftknn.kafka.settings import KafkaSettings
from driftknn.kafka.tokens import TokenProvider
from driftknn_cli.options import F, Values, build, config_table, option, options_of
from driftknn_cli.text import printable
from driftknn_cli.variables import is_set_by_kubernetes

if TYPE_CHECKING:
    from driftknn.kafka.connection import Connection


def kafka_options(command: F) -> F:
    command = option(
        "--token-provider",
        metavar="MODULE:FUNCTION",
        help="Log in with OAUTHBEARER, using a Python function that returns (token, expiry).",
    )(command)
    command = option(
        "--kafka",
        "-X",
        multiple=True,
        metavar="KEY=VALUE",
        help="A librdkafka property. Give secrets as DRIFTKNN_KAFKA_SASL_PASSWORD or in a [kafka] table.",
    )(command)
    return options_of(KafkaSettings)(command)


def timeout_option(command: F) -> F:
    return option(
        "--timeout",
        type=click.FloatRange(0, 86_400, min_open=True),
        default=30.0,
        help="Seconds to wait for Kafka before failing. [default: 30]",
    )(command)


def connect(values: Values) -> "Connection":
    from driftknn.kafka.connection import Connection

    properties = client_properties("kafka")
    for pair in values["kafka"]:
        key, equals, value = pair.partition("=")
        if not equals:  # the message leaves out the argument, which may be a secret
            raise InputError("--kafka takes KEY=VALUE, such as security.protocol=SASL_SSL")
        properties[key.strip()] = value
    provider = _import_provider(values["token_provider"]) if values["token_provider"] else None
    return Connection(build(KafkaSettings, values), properties, provider)


def client_properties(table: str) -> dict[str, Any]:
    """The [kafka] or [registry] table, under its variables: DRIFTKNN_REGISTRY_URL sets `url`."""
    properties, prefix = dict(_flattened(config_table(table))), f"DRIFTKNN_{table.upper()}_"
    for name, value in os.environ.items():
        if name.startswith(prefix) and not is_set_by_kubernetes(name, value):
            properties[name.removeprefix(prefix).lower().replace("_", ".")] = value
    return properties


def _import_provider(name: str) -> TokenProvider:
    if name.partition(":")[0].endswith(".py") or not re.fullmatch(r"[\w.]+:[\w.]+", name):
        raise InputError(
            "--token-provider takes MODULE:FUNCTION, such as login:token for token() in login.py"
        )
    sys.path.append(os.getcwd())  # appended last, so that a local file cannot shadow an installed module
    try:
        provider: TokenProvider = pkgutil.resolve_name(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"--token-provider {name}: {error}. Put that module in the current directory or on PYTHONPATH, "
            f"or install it for {sys.executable}"
        ) from None
    except Exception as error:  # noqa: BLE001 - importing runs the user's code, which may raise anything
        raise InputError(f"--token-provider {name}: {type(error).__name__}: {error}") from None
    return provider


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Join nested keys with dots, because TOML reads an unquoted sasl.password as a nested table."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def start_log(level: str = "warning", *, timestamps: bool = False) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine("%(asctime)s %(levelname)s %(message)s" if timestamps else "%(message)s"))
    logger = logging.getLogger("driftknn")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(level.upper())


def on_signal(stop: Callable[[], None] | None) -> None:
    """On SIGTERM or Ctrl-C, call `stop`, or exit cleanly if it is None. A second signal kills the process."""

    def handle(number: int, frame: object) -> None:
        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, signal.SIG_DFL)
        if stop is None:
            sys.exit()
        threading.Thread(target=stop).start()  # in a thread: `stop` may need a lock that this one holds

    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, handle)
