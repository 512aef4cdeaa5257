"""Read a column's cells as numbers, dates or text, and refuse what is ambiguous."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from mercer._tables.cells.dates import century_together, days_of, in_century, read_dates
from mercer._tables.cells.numbers import FACTORS, is_currency, read_number
from mercer._utils.arrays import Array, Floats, Indices, Mask
from mercer._utils.checks import refuse
from mercer._utils.messages import DataError, how_to_ignore, kind_option, notice, option, quoted

MISSING = frozenset({"?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N"})
# These could be categories, so they stand for an empty cell only among numbers and dates.
NO_VALUE = re.compile(
    r"n[./]?a\.?|na[nt]|null|none|nil|missing|[-–—.?]+|#(n/a|div/0!|value!|ref!|num!|null!|name\?)",
    re.IGNORECASE,
)
_PADDING = re.compile(r"^[\s\0\ufeff\u200b]+|(?<![\s\0\ufeff\u200b])[\s\0\ufeff\u200b]+$")
_PLAIN = re.compile(r"[-+.0-9eE]*")
_PLAIN_WITH_COMMAS = re.compile(r"[-+,0-9]*")
_POINT_IN_DOUBT = re.compile(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}")
_SERIAL = re.compile(r"[1-6][0-9]{4}(\.[0-9]+)?")  # 1927 to 2091
_FULL_YEAR = re.compile(r"$|[^:]*[0-9]{4}")  # or an empty cell
_MARKS, _ORDERS = (".", ","), ("dmy", "mdy")
TRUTH = {"true": 1.0, "false": 0.0}
SHORT_YEARS = "two-digit years"  # what a date column has in place of a unit


@dataclass(frozen=True)
class Percent:
    """A number that a spreadsheet shows as a percentage. The value of 40% is 40."""

    value: float

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        return f"{text_of(self.value)}%"


_FRACTIONAL = (float, np.floating, Decimal, Percent)


def text_of(cell: Any) -> str:
    """Return a cell as trimmed text, so that 12, 12.0 and ' 12 ' from any format agree."""
    if isinstance(cell, bytes):  # some writers of Parquet do not mark their text as such
        cell = cell.decode(errors="backslashreplace")
    if not isinstance(cell, str):
        whole = isinstance(cell, float | np.floating) and float(cell).is_integer()
        return str(int(cell)) if whole and abs(cell) < 1e16 else str(cell)
    text = cell.strip()
    if text.isascii() and "\0" not in text:
        return text
    return unicodedata.normalize("NFC", _PADDING.sub("", text))


class Origin(NamedTuple):
    """What a file says of all its cells. A DataFrame from Python has the defaults."""

    name: str = ""
    delimiter: str | None = None
    epoch: str = "1899-12-30"  # from which a spreadsheet's serial numbers count


class Distinct(NamedTuple):
    """A column as its distinct texts, each of which is read once. An empty cell is ''."""

    texts: list[str]
    codes: Indices
    typed: Mapping[int, float] = {}  # the value of each cell that is a number already, by position

    @property
    def counts(self) -> Indices:
        return np.bincount(self.codes, minlength=len(self.texts))

    @property
    def present(self) -> Mask:
        return np.fromiter(map(bool, self.texts), bool, len(self.texts))

    def first(self, chosen: Mask) -> int:
        """Return the first row that holds one of the chosen texts."""
        return int(chosen[self.codes].argmax())

    def numbers(self) -> "Numbers":
        """A typed number keeps its value under either decimal mark, and so proves neither."""
        found, at = numbers_in(self.texts), list(self.typed)
        found.point[at] = found.comma[at] = list(self.typed.values())
        return found


class Numbers(NamedTuple):
    """Each distinct text's value under either decimal mark."""

    point: Floats
    comma: Floats
    units: list[str]

    @property
    def readable(self) -> Mask:
        return ~(np.isnan(self.point) & np.isnan(self.comma))

    @property
    def in_doubt(self) -> Mask:
        """Which texts have two values, as 1,200 has."""
        return _differ(self.point, self.comma)

    def usual_unit(self, counts: Indices) -> str:
        votes = Counter[str]()
        for unit, count in zip(self.units, counts * self.readable, strict=True):
            votes[unit] += count * (1000 if is_currency(unit) else 1)
        return votes.most_common(1)[0][0] if any(self.units) else ""

    def fitting(self, unit: str) -> Mask:
        """Which texts are numbers in this unit. A currency sign may be left off; '5k' is not 5."""
        if not unit and not any(self.units):
            return self.readable
        allowed = (unit, "") if is_currency(unit) else (unit,)
        return np.array([each in allowed for each in self.units], bool) & self.readable  # type: ignore[no-any-return]


def numbers_in(texts: list[str]) -> Numbers:
    joined = "".join(texts)
    if "," in joined and _PLAIN_WITH_COMMAS.fullmatch(joined):  # the two marks are symmetric
        comma, point, units = numbers_in([text.replace(",", ".") for text in texts])
        return Numbers(point, comma, units)
    if _PLAIN.fullmatch(joined):
        with suppress(ValueError):  # as for 12-, which is left to the full grammar
            point = np.array([float(text) if text else math.nan for text in texts])
            comma = point.copy()
            comma[["." in text for text in texts]] = math.nan
            for at in np.flatnonzero([text[-4:-3] == "." for text in texts]):
                if _POINT_IN_DOUBT.fullmatch(texts[at]):
                    comma[at] = float(texts[at].replace(".", ""))
            return Numbers(point, comma, [""] * len(texts))
    if "B" in joined and re.fullmatch(r"[0-9B]*", joined) and any(map(str.isdigit, texts)):
        texts = [text.replace("B", " B") for text in texts]  # beside house 12, 12B is no billions
    points, commas, each_unit = zip(*map(read_number, texts), strict=True)
    return Numbers(np.array(points), np.array(commas), list(each_unit))


class CellReader:
    """Reads the columns of one file or table, and remembers the notation that each has shown.

    1,200 and 01/02/2024 have two readings. An option settles that; failing one, the column's other
    cells do, then the other columns.
    """

    def __init__(
        self,
        decimal: str | None = None,
        date_order: str | None = None,
        missing: Collection[str] | None = None,
    ) -> None:
        if decimal not in (None, *_MARKS):
            raise refuse("a table", "decimal", "'.' or ','", decimal)
        if date_order not in (None, *_ORDERS):
            raise refuse("a table", "date_order", "'dmy' or 'mdy'", date_order)
        if isinstance(missing, str) or not isinstance(missing, Collection | None):
            raise refuse("a table", "missing", "a list of strings", missing)
        self.decimal, self.date_order = decimal, date_order
        self.missing = None if missing is None else frozenset(map(text_of, missing))
        self.origin = Origin()  # whoever opens a file sets it
        self.guessed: set[str] = set()  # the columns whose kind the user did not give
        self.marks: dict[str, str] = {}
        self.orders: dict[str, str] = {}
        self.units: dict[str, str] = {}
        self._met = set(self.missing or ())  # the spellings of an empty cell that advice must keep
        self._has_typed_fractions = False

    def distinct(self, column: Any, valued: bool = False) -> Distinct:
        """`valued` says that the cells are meant as numbers or dates."""
        try:
            codes, cells = pd.factorize(column)
        except TypeError:
            raise DataError(
                f"Column {str(column.name)!r} holds lists or other structures, not single values."
                f"{how_to_ignore(str(column.name))}"
            ) from None
        texts = [*map(text_of, cells := cells.tolist())]
        missing = MISSING if self.missing is None else self.missing
        self._met |= missing.intersection(texts)
        texts = ["" if text in missing else text for text in texts]
        if valued and _PLAIN.fullmatch("".join(texts)):
            texts = [text if text.strip("-.") else "" for text in texts]
        elif valued:
            texts = ["" if text in MISSING or NO_VALUE.fullmatch(text) else text for text in texts]
        typed = {
            at: float(cell)
            for at, cell in enumerate(cells if valued else ())
            if isinstance(cell, _FRACTIONAL) and texts[at]
        }
        self._has_typed_fractions |= any(value % 1 for value in typed.values())
        return Distinct([*texts, ""], np.where(codes < 0, len(texts), codes), typed)

    def texts(self, column: Any) -> Array:
        cells = self.distinct(column)
        return np.array(cells.texts, object)[cells.codes]

    def place(self, column: Any, row: int) -> str:
        """Say where a cell is. A table from a file is indexed by the file's own lines."""
        unit = "line" if column.index.name == "line" else "row"
        where = f"{unit} {column.index[row]}, column {str(column.name)!r}"
        return f"{self.origin.name}, {where}" if self.origin.name else where

    def cite(self, column: Any, row: int) -> str:
        return f"{self.place(column, row)}: {quoted(text_of(column.iloc[row]))}"

    def advice_if_empty(self, cell: str) -> str:
        """The option replaces the usual spellings, so it has to repeat those that the table uses."""
        return option("missing", sorted(self._met | {cell}))

    def mark(self, name: str) -> str | None:
        """Return a column's decimal mark, if the option or any cell so far has shown it."""
        return self.decimal or _settled(self.marks, name)

    def survey(self, column: Any, kind: str) -> None:
        """Note the notation that a column proves, before a column in doubt needs it."""
        name = str(column.name)
        is_stored = is_numeric(column) or types.is_datetime64_any_dtype(column)
        if kind == "number" and not (is_stored or name in self.marks):
            cells = self.distinct(column, valued=True)
            _vote(self.marks, name, _MARKS, cells.numbers()[:2], cells)
        elif kind == "date" and not (is_stored or name in self.orders):
            cells = self.distinct(column, valued=True)
            _vote(self.orders, name, _ORDERS, read_dates(cells.texts), cells)

    def numbers(
        self, column: Any, unit: str | None = None, trained_mark: str | None = None
    ) -> Floats:
        """Return the values, NaN where empty. The unit and the mark are training's, if known."""
        if is_numeric(column):
            values = column.to_numpy(np.float64, na_value=np.nan, copy=True)
        else:
            cells = self.distinct(column, valued=True)
            values = self._numbers(column, cells, unit, trained_mark)[cells.codes]
        if np.isinf(values := self.without_markers(values)).any():
            raise self._refusal(column, int(np.isinf(values).argmax()), "a finite number")
        return values

    def without_markers(self, values: Floats) -> Floats:
        for marker in self.missing or ():  # -999 stands for -999.0 too
            values = np.where(values == read_number(marker).point, np.nan, values)
        return values

    def dates(
        self, column: Any, trained_order: str | None = None, first_year: int | None = None
    ) -> Floats:
        """Return the days since 1970, NaN where empty. The last arguments are training's."""
        if types.is_datetime64_any_dtype(column):
            return days_of(column)
        name, cells = str(column.name), self.distinct(column, valued=True)
        if cells.present.any() and all(_SERIAL.fullmatch(text) for text in cells.texts if text):
            notice(f"Column {name!r} holds numbers, which are read as a spreadsheet's dates.")
            return (cells.numbers().point + days_of([self.origin.epoch]))[cells.codes]
        dmy, mdy = read_dates(cells.texts)
        _vote(self.orders, name, _ORDERS, (dmy, mdy), cells)
        order = self.date_order or _settled(self.orders, name)
        if order is None and (doubt := _differ(dmy, mdy)).any():
            if trained_order is None:
                raise DataError(
                    f"{self.cite(column, cells.first(doubt))} may have the day or the month first. "
                    f"Say {option('date_order', 'dmy')} or {option('date_order', 'mdy')}."
                )
            order = self.orders[name] = trained_order
            notice(
                f"Column {name!r} does not show whether the day or the month comes first, so it is "
                f"read as in training: {option('date_order', order)}."
            )
        values: Floats = mdy if order == "mdy" else dmy
        if (bad := np.isnan(values) & cells.present).any():
            row = cells.first(bad)
            swapped = not np.isnan((dmy if order == "mdy" else mdy)[cells.codes[row]])
            wanted = f"a date in the order {order}" if swapped else "a date, such as 2024-01-31"
            raise self._refusal(column, row, wanted)
        if (short := np.array([not _FULL_YEAR.match(text) for text in cells.texts])).any():
            present = cells.present
            first_year = first_year or century_together(values[present], short[present])
            values = np.where(short, in_century(values, first_year), values)
            self.units[name] = SHORT_YEARS if short[present].all() else ""
        return values[cells.codes]

    def _numbers(
        self, column: Any, cells: Distinct, unit: str | None, trained_mark: str | None
    ) -> Floats:
        if all(text.lower() in TRUTH for text in cells.texts if text):
            return np.array([TRUTH.get(text.lower(), math.nan) for text in cells.texts])
        if unit in FACTORS:  # it was a unit in training, as in 300 K
            spaced = [re.sub(rf" ?{unit}$", f" {unit}", text) for text in cells.texts]
            cells = cells._replace(texts=spaced)
        name, found = str(column.name), cells.numbers()
        usual = self.units.get(name) or found.usual_unit(cells.counts)
        may_differ = unit is None or not usual or (unit == "" and is_currency(usual))
        if not may_differ:
            # 12 lb, or the typo 1O, is then refused even if it is the only row.
            usual = unit or ""
        if (bad := cells.present & ~found.fitting(usual)).any():
            wanted = f"a number in {usual}" if usual else "a number"
            raise self._refusal(column, cells.first(bad), wanted)
        self.units[name] = usual
        _vote(self.marks, name, _MARKS, found[:2], cells)
        mark = self.mark(name)
        if mark is None and found.in_doubt.any():
            mark = self.marks[name] = self._likely_mark(column, cells, found, trained_mark)
        values = found.comma if mark == "," else found.point
        if (bad := np.isnan(values) & cells.present).any():
            wanted = f"a number with a decimal {'comma' if mark == ',' else 'point'}"
            raise self._refusal(column, cells.first(bad), wanted)
        return values

    def _likely_mark(
        self, column: Any, cells: Distinct, found: Numbers, trained: str | None
    ) -> str:
        """Nothing proves the mark. Semicolons part fields where commas may be decimal."""
        code = cells.codes[row := cells.first(found.in_doubt)]
        cell, delimiter = self.cite(column, row), self.origin.delimiter
        point, comma = f"{found.point[code]:g}", f"{found.comma[code]:g}"
        use_point, use_comma = option("decimal", "."), option("decimal", ",")
        if trained == ",":
            why = "with a decimal comma as in training"
            notice(f"{cell} is read as {comma}, {why}. If it means {point}, use {use_point}.")
            return ","
        if "." in cells.texts[code] and delimiter != ";":
            return "."
        if delimiter == "," or self._has_typed_fractions:
            notice(f"{cell} is read as {point}. If it means {comma}, use {use_comma}.")
            return "."
        raise DataError(f"{cell} may be {point} or {comma}. Say {use_point} or {use_comma}.")

    def _refusal(self, column: Any, row: int, wanted: str) -> DataError:
        cell, name = text_of(column.iloc[row]), str(column.name)
        advice = "Correct it"
        if len(cell) <= 40:
            advice += f", or use {self.advice_if_empty(cell)} if it stands for no value"
        if name in self.guessed:
            advice += f", or {kind_option(name, 'category')} if the column holds categories"
        return DataError(f"{self.cite(column, row)} is not {wanted}. {advice}.")


def is_numeric(column: Any) -> bool:
    return bool(types.is_numeric_dtype(column) and not types.is_complex_dtype(column))


def are_whole(values: Any) -> bool:
    return bool(((values % 1 == 0) & (np.abs(values) < 2**53)).all())


def _differ(first: Floats, second: Floats) -> Mask:
    return (first < second) | (first > second)  # false where either is NaN


def _vote(shown: dict[str, str], name: str, ways: Any, readings: Any, cells: Distinct) -> None:
    """Record the way of reading that more of the cells allow, if there is one."""
    first, second = (cells.counts @ ~np.isnan(values) for values in readings)
    if (np.isnan(readings[0]) != np.isnan(readings[1])).any():
        shown.setdefault(name, ways[0] if first >= second else ways[1])


def _settled(shown: dict[str, str], name: str) -> str | None:
    """Return the way that a column has shown, or else the one on which the others agree."""
    ways = {shown[name]} if name in shown else set(shown.values())
    return ways.pop() if len(ways) == 1 else None
