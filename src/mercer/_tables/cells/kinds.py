"""Tell what each column holds, such as numbers, dates or only identifiers, and read it as that."""

import functools
import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from mercer._tables.cells.dates import read_dates, stamps_of
from mercer._tables.cells.names import find_columns
from mercer._tables.cells.numbers import read_number
from mercer._tables.cells.reader import (
    MISSING,
    TRUTH,
    CellReader,
    Distinct,
    is_numeric,
    numbers_in,
    text_of,
)
from mercer._utils.arrays import Array, Floats, Indices, Mask, spans
from mercer._utils.checks import refuse
from mercer._utils.messages import kind_option, notice

KINDS = ("number", "category", "date", "text", "ignore")
FEW = 20  # distinct values
_SAMPLE = 300  # distinct values that decide whether a column is worth reading as numbers or dates
_LEVEL = re.compile(r"(?i)([<>≤≥]=?|over|under) ?\d+|\d+ ?(\+|(or )?(more|less))")  # open-ended
_NUMBERED = (
    "row|obs|record|sample|case|subject|patient|user|customer|account|order|invoice|phone|serial"
)
ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uid|idx|key|no|nr|row|ref|serial)\.?$|^unnamed|^(#|index)$"
    rf"|^({_NUMBERED})[\W_]*(id|index|number|num|names|code)?$)|[a-z0-9](Id|ID)$"
)
_BLOCK_CELLS = 2**15


@dataclass(frozen=True)
class TypedTable:
    cells: Any  # the DataFrame that was read, which says where a cell is
    kinds: Mapping[str, str]  # in the order of the columns
    numbers: Mapping[str, Floats]  # NaN where empty; a date counts the days since 1970
    texts: Mapping[str, Distinct]  # of categories and text. An ignored column is in neither
    given: Collection[str] = ()  # the columns whose kind the user chose

    def __len__(self) -> int:
        return len(self.cells)

    def take(self, rows: Indices) -> "TypedTable":
        """Return these rows, given in ascending order, with only the texts that they hold."""
        if rows.size == len(self):
            return self
        texts = {}
        for name, column in self.texts.items():
            codes, held = pd.factorize(column.codes[rows])
            texts[name] = Distinct([column.texts[at] for at in held], codes)
        numbers = {name: values[rows] for name, values in self.numbers.items()}
        return TypedTable(self.cells.iloc[rows], self.kinds, numbers, texts, self.given)

    def strings(self, name: str) -> Any:
        """Return each row's text, which is "" for an empty cell."""
        return np.array(self.texts[name].texts, object)[self.texts[name].codes]

    def present(self, name: str) -> Any:
        """Return the numbers or the texts of the cells that are not empty."""
        if name in self.numbers:
            return self.numbers[name][~np.isnan(self.numbers[name])]
        return (strings := self.strings(name))[strings != ""]


def kind_of(column: Any, reader: CellReader) -> str:
    """Return "number", "date" or "category". A few typos do not change the answer."""
    reader.guessed.add(str(column.name))
    if is_numeric(column):
        return "number"
    if pd.api.types.is_datetime64_any_dtype(column):
        return "date"
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    cells = reader.distinct(column, valued=True)
    if not cells.present.any():
        return "category" if reader.distinct(column).present.any() else "number"
    texts = [text for text in cells.texts if text]
    if all(text.lower() in TRUTH for text in texts):
        return "number"
    sample = texts[:: len(texts) // _SAMPLE + 1]
    if numbers_in(sample).readable.mean() > 0.2:
        found = numbers_in(cells.texts)
        # Codes and levels are whole, so odd cells among these are mistakes, however many.
        fractional = (np.abs(np.modf(np.fmin(found.point, found.comma))[0]) > 0).mean() > 0.5
        are_measured = fractional and texts_identify(cells.codes[cells.present[cells.codes]])
        fitting = found.fitting(found.usual_unit(cells.counts))
        if are_measured or _mostly(reader, column, cells, fitting, "number"):
            return "number"
    if _dates_among(sample).mean() <= 0.2:
        return "category"
    is_date = _mostly(reader, column, cells, _dates_among(cells.texts), "date")
    return "date" if is_date else "category"


def _dates_among(texts: list[str]) -> Any:
    return ~np.isnan(read_dates(texts)).all(axis=0)


def _mostly(reader: CellReader, column: Any, cells: Distinct, good: Mask, kind: str) -> bool:
    """Whether the cells that are not of this kind are mistakes, which reading will then report."""
    bad = cells.present & ~good
    if not bad.any() or not good.any():
        return not bad.any()
    good_cells, bad_cells = int(cells.counts @ good), int(cells.counts @ bad)
    if good.sum() > FEW and bad.sum() <= 3:
        return True  # measurements and a word for "unknown", however common that is
    # As in 4K, 8K and HD, or 1st and 2nd.
    lettered = kind == "number" and all(cells.texts[at][-1].isalpha() for at in good.nonzero()[0])
    odd_are_common = bad_cells >= max(5, 0.1 * good_cells)
    if good.sum() + bad.sum() <= FEW:  # levels, such as 2, 3, 4 and 5more
        open_ended = all(_LEVEL.fullmatch(cells.texts[at]) for at in np.flatnonzero(bad))
        deliberate = lettered or odd_are_common or open_ended
    else:  # codes, of which some happen to be all digits
        deliberate = odd_are_common and bad.sum() >= 10
    if good_cells >= bad_cells and not deliberate:
        return True
    if good_cells >= 0.25 * bad_cells and not lettered:
        notice(
            f"{reader.cite(column, cells.first(bad))} and {bad_cells - 1:,} more cells are not "
            f"{kind}s, so the column is read as categories. "
            f"{kind_option(str(column.name), kind)} insists on {kind}s."
        )
    return False


def given_kinds(kinds: Any, names: Iterable[str], source: str = "The table") -> dict[str, str]:
    """Check the kinds that a user gave, and return them under the table's own names."""
    kinds = {} if kinds is None else kinds
    if not isinstance(kinds, Mapping) or not all(kind in KINDS for kind in kinds.values()):
        raise refuse("a table", "kinds", f"a dict whose values are among {KINDS}", kinds)
    kinds = {text_of(name): kind for name, kind in kinds.items()}
    return {own: kinds[name] for name, own in find_columns(kinds, names, source).items()}


def read_columns(table: Any, reader: CellReader, given: Mapping[str, str]) -> TypedTable:
    """Read each column as given, or else as it looks."""
    names = table.columns.tolist()
    blocks = NumberBlocks(table, (n for n in names if given.get(n, "number") == "number"), reader)
    column = functools.cache(lambda name: table[name])
    kinds = {
        name: "number" if name in blocks else given.get(name) or kind_of(column(name), reader)
        for name in names
    }
    for name in names:
        if name not in blocks:
            reader.survey(column(name), kinds[name])
    numbers, texts = {}, {}
    for name, kind in kinds.items():
        if kind == "number":
            values = blocks.numbers(name)
            numbers[name] = reader.numbers(column(name)) if values is None else values
        elif kind == "date":
            numbers[name] = reader.dates(column(name))
        elif kind != "ignore":
            texts[name] = reader.distinct(column(name))
    return TypedTable(table, kinds, numbers, texts, set(given))


def typed(table: Any, reader: CellReader, given: Mapping[str, str]) -> Any:
    """Return a DataFrame of floats, dates and trimmed text, each column as given or as it looks."""
    read, columns = read_columns(table, reader, given), dict[str, Any]()
    for name, kind in read.kinds.items():
        if name in read.texts:
            strings = read.strings(name)
            columns[name] = pd.Categorical(np.where(strings == "", None, strings))
        elif name in read.numbers:
            columns[name] = stamps_of(read.numbers[name]) if kind == "date" else read.numbers[name]
        else:
            columns[name] = table[name].array
    frame = pd.DataFrame(columns, index=table.index)
    # A model checks the units, which the values no longer show. Nothing else can carry them.
    frame.attrs = {"units": {name: unit for name, unit in reader.units.items() if unit}}
    return frame


def numbers_identify(name: str, values: Floats, sorted_by_class: bool) -> bool:
    """Whether these values, none of them empty, number the rows rather than measure them."""
    size = values.size
    if size < 3 or (values % 1).any() or values.min() < 0 or np.unique(values).size < 0.98 * size:
        return False
    if ID_NAME.search(name):
        return True
    steps = np.diff(values) * np.sign(values[-1] - values[0])
    if size < 8 or steps.min() < 0:
        return False
    # Sorted measurements that lie so close together would tie, unless they are a grid.
    has_gaps = steps.min() > 0 and np.ptp(steps) > 0 and steps.mean() < min(size / 10, 20)
    return bool((steps == 1).all() or (size >= FEW and (has_gaps or sorted_by_class)))


def texts_identify(texts: Any) -> bool:
    """Whether these texts, none of them empty, seldom repeat."""
    distinct = len(set(texts))
    return (distinct == len(texts) and distinct >= 8) or distinct > max(FEW, 0.6 * len(texts))


def is_prose(texts: Any) -> bool:
    """Whether these texts are sentences or sequences, rather than names or codes."""
    sample = texts[:: len(texts) // _SAMPLE + 1]
    words, length = np.mean([len(text.split()) for text in sample]), np.mean([*map(len, sample)])
    return bool(words >= 5 or (length >= 20 and all(map(str.isalpha, sample))))


def column_blocks(width: int, height: int) -> list[slice]:
    """Cut a table's columns into groups of a bounded number of cells."""
    return spans(width, max(_BLOCK_CELLS // max(height, 1), 1))


class NumberBlocks:
    """Those of the named columns that hold only finite numbers with no unit, and empty cells.

    Their values, and the decimal marks that the reader notes, are those of `CellReader.survey` and
    `CellReader.numbers`. A column that may need a notice or an error is left to these.
    They are read many at once, since in a wide table pandas' cost per column dominates.
    """

    def __init__(self, table: Any, names: Iterable[str], reader: CellReader) -> None:
        self._reader = reader
        # For each column, its values under each decimal mark that it allows, or under None if the
        # mark makes no difference.
        self._readings: dict[str, dict[str | None, Floats]] = {}
        dtypes = dict(zip(table.columns.tolist(), table.dtypes.tolist(), strict=True))
        names = [name for name in names if not reader.units.get(name)]
        numeric = [name for name in names if is_numeric(dtypes[name])]
        worded = [name for name in names if types.is_string_dtype(dtypes[name])]
        if numeric and len(table):
            values = np.ascontiguousarray(table[numeric].to_numpy(np.float64, na_value=np.nan).T)
            for at in np.flatnonzero(~np.isinf(values).any(axis=1)):
                self._readings[numeric[at]] = {None: values[at]}
        if worded and len(table):
            cells = table[worded].to_numpy(object).T
            likely = [at for at, cell in enumerate(cells[:, 0]) if _may_be_number(cell)]
            for block in column_blocks(len(likely), len(table)):
                self._add_texts([worded[at] for at in likely[block]], cells[likely[block]])

    def __contains__(self, name: str) -> bool:
        return name in self._readings

    def numbers(self, name: str) -> Floats | None:
        """Return a column's values, NaN where empty, or None if the reader has to look at it."""
        readings = self._readings.get(name, {})
        values = readings.get(None if None in readings else self._reader.mark(name))
        return None if values is None else self._reader.without_markers(values)

    def _add_texts(self, names: list[str], block: Array) -> None:
        if types.infer_dtype(block.ravel()) != "string":
            return
        cells = self._reader.distinct(pd.Series(block.ravel(), dtype=object), valued=True)
        found, codes = numbers_in(cells.texts), cells.codes.reshape(block.shape)
        by_mark, present = {".": found.point[codes], ",": found.comma[codes]}, cells.present[codes]
        bare = found.fitting("")[codes]
        fits = {m: ((np.isfinite(v) & bare) == present).all(axis=1) for m, v in by_mark.items()}
        same = ((by_mark["."] == by_mark[","]) == present).all(axis=1)
        for at in np.flatnonzero((fits["."] | fits[","]) & present.any(axis=1)):
            marks = [mark for mark in by_mark if fits[mark][at]]
            if len(marks) == 1:
                self._reader.marks.setdefault(names[at], marks[0])
            self._readings[names[at]] = {None if same[at] else m: by_mark[m][at] for m in marks}


def _may_be_number(cell: Any) -> bool:
    """Judge by the first cell, so that columns of words and dates are not parsed in vain."""
    if not isinstance(cell, str):
        return pd.isna(cell) is True
    point, comma, unit = read_number(text := cell.strip())
    return not text or text in MISSING or not (unit or (math.isnan(point) and math.isnan(comma)))
