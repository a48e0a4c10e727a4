"""Writes a config file's text. Names come from users' data, so each is quoted or escaped."""

import re
from collections.abc import Iterable

from driftknn_cli.text import printable

_WIDTH = 100


def table(*names: str) -> str:
    return (
        "[" + ".".join(name if re.fullmatch(r"[\w-]+", name, re.A) else _value(name) for name in names) + "]"
    )


def setting(key: str, value: object, remark: str = "") -> str:
    line = f"{key} = {_value(value)}"
    if isinstance(value, list | tuple) and len(line) > _WIDTH:
        line = "\n".join([f"{key} = [", *(f"    {_value(item)}," for item in value), "]"])
    return f"{line}  {comment(remark)}" if remark else line


def comment(text: str) -> str:
    return f"# {printable(text)}"


def document(lines: Iterable[str]) -> str:
    return "\n".join(lines) + "\n"


def _value(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, str):
        safe = (c if c.isprintable() and c not in '"\\' else _escaped(c) for c in value)
        return f'"{"".join(safe)}"'
    return str(value).lower()


def _escaped(character: str) -> str:
    return f"\\{character}" if character in '"\\' else f"\\U{ord(character):08X}"
