"""Errors and notices about data, which name options as their reader would type them."""

import re
import shlex
import warnings
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

# Set by the command, whose user types `--decimal ,` where Python has `decimal=','`.
IN_COMMAND = ContextVar("IN_COMMAND", default=False)
# A cell could otherwise move the cursor, recolour the terminal or reverse the text after it.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class DataError(ValueError):
    """A file or a cell cannot be read, or can be read in two ways.

    For example: `sales.csv, line 92, column 'mass': '12OO' is not a number.`
    """


class DataWarning(UserWarning):
    """Something was left out of the data, or read in one of two possible ways.

    `warnings.simplefilter("error", DataWarning)` makes each such notice an error.
    """


def notice(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=3)


def option(name: str, value: object) -> str:
    if not IN_COMMAND.get():
        return f"{name}={value!r}"
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    if value in (".", ","):  # quoted, or it would pass for the sentence's own punctuation
        return f"--{flag} '{value}'"
    values = value if isinstance(value, list) else [value]
    return " ".join(f"--{flag} {shlex.quote(str(each))}" for each in values)


def kind_option(column: str, kind: str) -> str:
    return option(kind, column) if IN_COMMAND.get() else option("kinds", {column: kind})


def place(column: Any, position: int) -> str:
    """Say where a cell of a Series is. Readers index their tables by the file's own lines."""
    source, unit = column.attrs.get("source"), column.index.name
    unit = unit if source and unit in ("line", "row") else "row"
    where = f"{unit} {column.index[position]}, column {str(column.name)!r}"
    return f"{source}, {where}" if source else where


def visible(text: object) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def quoted(text: object) -> str:
    text = str(text)
    return repr(text if len(text) <= 40 else text[:39] + "…")


def listed(items: Iterable[object], most: int = 8) -> str:
    items = list(items)
    shown = ", ".join(map(quoted, items[:most]))
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"
