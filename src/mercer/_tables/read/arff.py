"""The rows of an ARFF file, with the kinds of column that it declares."""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mercer._tables.cells.names import distinct_names
from mercer._tables.read.grid import MAX_COLUMNS, chunk_rows
from mercer._utils.messages import DataError, quoted

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_CODE = re.compile(rf"""(?:{_QUOTED}|[^%])*""")  # a line, up to its comment
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{.*\}}|\w+)\s*(.*)")
_VALUE = re.compile(rf"({_QUOTED}|[^\s,]*)(?:\s*,\s*|\s+)")  # ended by a comma, tabs or spaces
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_DEFAULT_DATE = "yyyy-MM-dd'T'HH:mm:ss"
_DATE_FIELD = re.compile(r"'[^']*'|([a-zA-Z])\1*|%")
# From the patterns of Java's SimpleDateFormat to strptime's. A lone letter stands for any count.
_DIRECTIVES = {
    "yy": "%y", "y": "%Y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d", "D": "%j",
    "EEEE": "%A", "E": "%a", "H": "%H", "h": "%I", "a": "%p", "m": "%M", "s": "%S", "SSS": "%f",
    "Z": "%z", "X": "%z", "%": "%%",
}  # fmt: skip


class Attribute(NamedTuple):
    name: str
    read: Callable[[str], Any]
    column: Callable[[Any], Any]  # from the values that were read, with None for the empty ones
    wanted: str  # what a value must be
    omitted: str = "0"  # the value that a sparse row leaves out


class Arff:
    has_header = True

    def __init__(self, name: str, lines: Iterable[str], first: int) -> None:
        """`first` is the number of the first line."""
        self._name, self._attributes = name, list[Attribute]()
        codes = (_CODE.findall(line)[0] if "%" in line else line for line in lines)
        self._lines = ((n, code) for n, code in enumerate(map(str.strip, codes), first) if code)
        for number, line in islice(self._lines, 1, None):  # after @relation
            if line.lower() == "@data" and self._attributes:
                break
            self._attributes.append(self._parsed(_attribute, number, line))
            if len(self._attributes) > MAX_COLUMNS:
                raise DataError(f"{name}: the limit is {MAX_COLUMNS:,} columns. Use LIBSVM text.")
        self.names = distinct_names(attribute.name for attribute in self._attributes)

    def tables(self) -> Iterator[Any]:
        while batch := dict(islice(self._lines, chunk_rows(len(self.names)))):
            rows = [self._parsed(self._row, number, line) for number, line in batch.items()]
            columns = zip(self.names, self._attributes, zip(*rows, strict=True), strict=True)
            typed = {name: each.column(cells) for name, each, cells in columns}
            yield pd.DataFrame(typed, pd.Index(list(batch), name="line"))

    def _parsed(self, parse: Callable[[str], Any], number: int, line: str) -> Any:
        try:
            return parse(line)
        except ValueError as error:
            raise DataError(f"{self._name}, line {number}, {quoted(line)}: {error}.") from None

    def _row(self, line: str) -> list[Any]:
        width = len(self._attributes)
        if line.startswith("{") and line.endswith("}"):
            words, cells = _values(line[1:-1].strip()), [each.omitted for each in self._attributes]
            for at in range(0, len(words), 2):
                if not (words[at].isdecimal() and int(words[at]) < width and at + 1 < len(words)):
                    raise ValueError("a sparse row needs pairs of an attribute's index and a value")
                cells[int(words[at])] = words[at + 1]
        elif len(cells := _values(line)) < width or any(cells[width:]):
            raise ValueError("the row must have one value for each attribute. Spaces need quotes")
        row = []
        for each, cell in zip(self._attributes, cells, strict=False):
            try:
                row.append(None if cell in ("?", "") else each.read(_unquoted(cell)))
            except (ValueError, KeyError, OverflowError, re.error):
                raise ValueError(f"{quoted(cell)} in {each.name!r} is not {each.wanted}") from None
        return row


def _attribute(line: str) -> Attribute:
    if not (match := _ATTRIBUTE.fullmatch(line)):
        raise ValueError("an @attribute with a name and a type is needed here")
    name, declared = _unquoted(match[1]), match[2].lower()
    if declared in ("numeric", "real", "integer"):
        return Attribute(name, float, partial(np.array, dtype=float), "a number")
    if declared == "string":
        return Attribute(name, str, pd.Categorical, "a string")
    if declared == "date":
        read = partial(_date, _DATE_FIELD.sub(_directive, _unquoted(match[3]) or _DEFAULT_DATE))
        return Attribute(
            name, read, partial(np.array, dtype="M8[us]"), "a date in the declared format"
        )
    if declared.startswith("{") and (words := _values(match[2][1:-1].strip())):
        allowed = {value: value for value in map(_unquoted, words)}
        return Attribute(name, allowed.__getitem__, pd.Categorical, "a declared value", words[0])
    raise ValueError("the types that can be read are numeric, nominal, string and date")


def _directive(field: re.Match[str]) -> str:
    if field[0].startswith("'"):
        return field[0][1:-1].replace("%", "%%") or "'"
    if directive := _DIRECTIVES.get(field[0]) or _DIRECTIVES.get(field[0][0]):
        return directive
    raise ValueError(f"{field[0]!r} is not supported in a date format. Declare it a string")


def _date(pattern: str, text: str) -> datetime:
    stamp = datetime.strptime(text, pattern)
    return (stamp.astimezone(UTC) if stamp.tzinfo else stamp).replace(tzinfo=None)


def _values(text: str) -> list[str]:
    if re.search(r"""['"\s]""", text):
        return _VALUE.findall(text + ",")
    return text.split(",") if text else []


def _unquoted(text: str) -> str:
    if not text.startswith(("'", '"')):
        return text
    if not re.fullmatch(_QUOTED, text):
        raise ValueError("a quotation mark is not closed")
    return re.sub(r"\\(u[0-9a-fA-F]{4}|.)", _unescaped, text[1:-1])


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[1][1:], 16)) if escape[1][1:] else _ESCAPES.get(escape[1], escape[1])
