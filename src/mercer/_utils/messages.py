"""Errors and notices, and advice that names options as its reader would type them."""

import inspect
import re
import shlex
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import Enum, auto


class Audience(Enum):
    """Who reads the messages: the command's user types `--decimal ,` for Python's `decimal=','`."""

    PYTHON = auto()
    COMMAND = auto()
    LIBSVM = auto()  # svm-train and its kin


# The last one counts. It is no context variable, since a fit's threads raise errors too.
_audiences = [Audience.PYTHON]
_FLAGS = {
    "C": "-C",
    "n_jobs": "--jobs",
    "class_weight": "--balanced",
    "n_components": "--components",
    "pos_label": "--positive",
}
_LIBSVM_FLAGS = {"nu": "-n", "tol": "-e", "cache_size": "-m"}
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


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Attribute the warning to the nearest caller outside mercer."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "mercer":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


def notice(message: str) -> None:
    warn(message, DataWarning)


@contextmanager
def addressing(audience: Audience) -> Iterator[None]:
    _audiences.append(audience)
    try:
        yield
    finally:
        _audiences.remove(audience)


def for_reader(python: str, mercer: str, libsvm: str | None = None) -> str:
    """Choose the words for Python, for `mercer`, or for `svm-train` and its kin if those differ."""
    if _audiences[-1] is Audience.PYTHON:
        return python
    return libsvm if libsvm is not None and _audiences[-1] is Audience.LIBSVM else mercer


def parameter(name: str) -> str:
    """Return, say, `tol`, `--tol` or `-e`."""
    flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
    return for_reader(name, flag, _LIBSVM_FLAGS.get(name))


def option(name: str, value: object) -> str:
    """Return a parameter with its value, such as `tol=0.1` or `--tol 0.1`."""
    flag = parameter(name)
    if isinstance(value, float):
        return f"{flag}{for_reader('=', ' ')}{value:g}"
    if _audiences[-1] is Audience.PYTHON:
        return f"{name}={value!r}"
    if isinstance(value, bool):
        return flag if value else f"--no{flag[1:]}"
    if value in (".", ","):  # quoted, or it would pass for the sentence's own punctuation
        return f"{flag} '{value}'"
    values = value if isinstance(value, list) else [value]
    return " ".join(f"{flag} {shlex.quote(str(each))}" for each in values)


def kind_option(column: str, kind: str) -> str:
    return for_reader(option("kinds", {column: kind}), option(kind, column))


def does_not_apply(given: str, name: str, kind: str) -> DataError:
    return DataError(f"{name} is {kind}, so {given} does not apply.")


def how_to_ignore(column: str) -> str:
    return f" To train without it, use {kind_option(column, 'ignore')}."


def how_to_scale() -> str:
    """Return a remark in brackets. `mercer train` scales unless it is told not to."""
    return for_reader(" (StandardScaler)", " (leave out any --no-scale)", " (mercer svm-scale)")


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
