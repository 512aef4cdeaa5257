"""The rows of an ARFF file, with the kinds of column that it declares."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

# liac-arff, in the copy that scikit-learn maintains. SciPy's reader has no strings or sparse rows.
from sklearn.externals import _arff as liac

from mercer._messages import DataError, quoted
from mercer._tables.cells.names import as_table
from mercer._tables.read.grid import MAX_COLUMNS, chunk_rows

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_CODE = re.compile(rf"""(?:{_QUOTED}|[^%])*""")  # a line, up to its comment
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{.*\}}|\w+)\s*(.*)")
_GAP = re.compile(rf"({_QUOTED})|\s*,\s*|\s+")  # Weka parts values at commas, tabs and spaces
_DEFAULT_DATE = "yyyy-MM-dd'T'HH:mm:ss"
_DATE_FIELD = re.compile(r"'[^']*'|([a-zA-Z])\1*|%")
# From the patterns of Java's SimpleDateFormat to strptime's. A lone letter stands for any count.
_DIRECTIVES = {
    "yy": "%y", "y": "%Y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d", "D": "%j",
    "EEEE": "%A", "E": "%a", "H": "%H", "h": "%I", "a": "%p", "m": "%M", "s": "%S", "SSS": "%f",
    "Z": "%z", "X": "%z", "%": "%%",
}  # fmt: skip
_FAULTS = {
    liac.BadDataFormat: "the row does not have one value for each attribute. Spaces need quotes",
    liac.BadNominalValue: "a value is not among those that its attribute declares",
    liac.BadNumericalValue: "a numeric attribute has a value that is not a number",
}


class Attribute(NamedTuple):
    name: str
    kind: str  # "number", "category" or "date"
    date_format: str = ""


def is_comment(line: str) -> bool:
    return line.lstrip()[:1] in ("%", "")


def looks_like_arff(head: list[str]) -> bool:
    first = next((line for line in head if not is_comment(line)), "")
    return bool(re.match(r"(?i)\s*@relation\s", first))


class Arff:
    has_header = True

    def __init__(self, name: str, lines: Iterable[str], first: int) -> None:
        """`first` is the number of the first line."""
        self._name, self._number, self._line = name, first, ""
        self._attributes: list[Attribute] = []
        with self._faults_reported():
            self._rows = liac.load(self._supply(lines, first), return_type=liac.DENSE_GEN)["data"]
        names = [attribute.name for attribute in self._attributes]
        self.names = list(as_table(pd.DataFrame(columns=names)).columns)

    def tables(self) -> Iterator[Any]:
        size = chunk_rows(len(self.names))
        while True:
            with self._faults_reported():
                batch = [(self._number, row) for row in islice(self._rows, size)]
            if not batch:
                return
            index = pd.Index([number for number, _ in batch], name="line")
            cells = np.array([row for _, row in batch], object).T
            columns = map(self._column, self._attributes, cells, [index] * len(cells))
            yield pd.DataFrame(dict(zip(self.names, columns, strict=True)), index)

    def _supply(self, lines: Iterable[str], first: int) -> Iterator[str]:
        """Yield the lines in the part of Weka's syntax that the library takes."""
        in_header = True
        for self._number, self._line in enumerate(lines, first):
            line = self._line.strip()
            if "%" in line and (code := _CODE.match(line)):
                line = code[0].rstrip()
            if in_header and line.lower().startswith("@attribute"):
                line = self._declare(line)
            elif in_header and line.lower().startswith("@relation"):
                line = "@relation data"
            elif not in_header and not line.startswith("{"):
                if " " in line or "\t" in line:
                    line = _GAP.sub(lambda match: match[1] or ",", line)
                while line.endswith(",") and _GAP.findall(line).count("") >= len(self._attributes):
                    line = line[:-1]
            in_header = in_header and not line.lower().startswith("@data")
            yield line

    def _declare(self, line: str) -> str:
        """Record an attribute. The library has no dates, and would cut 1.5 to an integer."""
        if not (match := _ATTRIBUTE.fullmatch(line)):
            raise self._fault("an attribute needs a name and a type")
        if len(self._attributes) == MAX_COLUMNS:
            raise self._fault(f"the limit is {MAX_COLUMNS:,} columns. LIBSVM text holds wider data")
        name, declared, rest = _unquoted(match[1]), match[2], match[3]
        if declared.lower() in ("numeric", "real", "integer"):
            attribute, declared = Attribute(name, "number"), "numeric"
        elif declared.lower() == "date":
            pattern = _DATE_FIELD.sub(self._directive, _unquoted(rest) or _DEFAULT_DATE)
            attribute, declared = Attribute(name, "date", pattern), "string"
        elif declared.lower() == "string" or declared.startswith("{"):
            attribute = Attribute(name, "category")
        else:
            raise self._fault("the types that can be read are numeric, nominal, string and date")
        self._attributes.append(attribute)
        return f"@attribute {len(self._attributes)} {declared}"

    def _directive(self, field: re.Match[str]) -> str:
        if field[0].startswith("'"):
            return field[0][1:-1].replace("%", "%%") or "'"
        if directive := _DIRECTIVES.get(field[0]) or _DIRECTIVES.get(field[0][0]):
            return directive
        raise self._fault(f"{field[0]!r} is not supported in a date format. Declare it a string")

    def _column(self, attribute: Attribute, cells: Any, index: Any) -> Any:
        if attribute.kind == "number":
            return cells.astype(np.float64)
        if attribute.kind == "category":
            return pd.Categorical(cells)
        stamps = np.full(len(cells), np.datetime64("NaT", "us"))
        for at in np.flatnonzero(pd.notna(cells)):
            try:
                stamp = datetime.strptime(cells[at], attribute.date_format)
                stamps[at] = (stamp.astimezone(UTC) if stamp.tzinfo else stamp).replace(tzinfo=None)
            except (ValueError, OverflowError, re.error):
                raise DataError(
                    f"{self._name}, line {index[at]}, column {attribute.name!r}: "
                    f"{quoted(cells[at])} is not a date in the declared format."
                ) from None
        return stamps

    @contextmanager
    def _faults_reported(self) -> Iterator[None]:
        try:
            yield
        except DataError:
            raise
        # The library lets a bad escape and an empty list of values through as built-in errors.
        except (liac.ArffException, ValueError, IndexError, csv.Error) as error:
            raise self._fault(_FAULTS.get(type(error), "this is not valid ARFF")) from error

    def _fault(self, cause: str) -> DataError:
        return DataError(
            f"{self._name}, line {self._number}, {quoted(self._line.strip())}: {cause}."
        )


def _unquoted(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if re.fullmatch(_QUOTED, text) else text
