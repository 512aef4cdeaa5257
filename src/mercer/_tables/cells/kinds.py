"""Tell what each column holds, such as numbers, dates or only identifiers, and read it as that."""

import functools
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mercer._arrays import Floats, Indices, Mask
from mercer._checks import refuse
from mercer._messages import kind_option, notice, place, quoted
from mercer._tables.cells.blocks import NumberBlocks
from mercer._tables.cells.dates import read_dates, stamps_of
from mercer._tables.cells.names import find_columns
from mercer._tables.cells.reader import TRUTH, CellReader, Distinct, is_numeric, numbers_in, text_of

KINDS = ("number", "category", "date", "text", "ignore")
FEW = 20  # distinct values
_SAMPLE = 300  # distinct values that decide whether a column is worth reading as numbers or dates
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|key|index|no|nr|row|serial)\.?$|^unnamed|^#$)|[a-z0-9](Id|ID)$"
)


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

    def to_frame(self) -> Any:
        columns: dict[str, Any] = {}
        for name, kind in self.kinds.items():
            if name in self.texts:
                strings = self.strings(name)
                columns[name] = pd.Categorical(np.where(strings == "", None, strings))
            elif name in self.numbers:
                values = self.numbers[name]
                columns[name] = stamps_of(values) if kind == "date" else values
            else:
                columns[name] = self.cells[name].array
        frame = pd.DataFrame(columns, index=self.cells.index)
        frame.attrs = self.cells.attrs
        return frame


def kind_of(column: Any, reader: CellReader) -> str:
    """Return "number", "date" or "category". A few typos do not change the answer."""
    if is_numeric(column):
        return "number"
    if pd.api.types.is_datetime64_any_dtype(column):
        return "date"
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    cells = reader.distinct(column, valued=True)
    if not cells.present.any():
        return "category" if reader.distinct(column).present.any() else "number"
    if all(text.lower() in TRUTH for text in cells.texts if text):
        return "number"
    texts = [text for text in cells.texts if text]
    sample = texts[:: len(texts) // _SAMPLE + 1]
    if numbers_in(sample).readable.mean() > 0.2:
        found = numbers_in(cells.texts)
        unit = found.usual_unit(cells.counts)
        if _mostly(column, cells, found.fitting(unit), "number", lettered=unit.isalpha()):
            return "number"
    if _dates_among(sample).mean() > 0.2 and _mostly(
        column, cells, _dates_among(cells.texts), "date", lettered=False
    ):
        return "date"
    return "category"


def _dates_among(texts: list[str]) -> Mask:
    dmy, mdy = read_dates(texts)
    return ~(np.isnan(dmy) & np.isnan(mdy))


def _mostly(column: Any, cells: Distinct, good: Mask, kind: str, lettered: bool) -> bool:
    """Whether the cells that are not of this kind are mistakes, which reading will then report."""
    bad = cells.present & ~good
    if not bad.any() or not good.any():
        return not bad.any()
    good_cells, bad_cells = int(cells.counts @ good), int(cells.counts @ bad)
    if good.sum() > FEW and bad.sum() <= 3:
        return True  # measurements and a word for "unknown", however common that is
    few = good.sum() + bad.sum() <= FEW
    # Levels such as 2, 3, 4, 5more, or ticket codes of which some happen to be all digits.
    deliberate = bad_cells >= max(5, 0.1 * good_cells) and (few or bad.sum() >= 10)
    if good_cells >= bad_cells and not deliberate and not (lettered and few):
        return True
    if good_cells >= 0.25 * bad_cells and not lettered:
        row = cells.first(bad)
        notice(
            f"{place(column, row)}: {quoted(column.iloc[row])} and {bad_cells - 1:,} more cells "
            f"are not {kind}s, so the column is read as categories. "
            f"{kind_option(str(column.name), kind)} insists on {kind}s."
        )
    return False


def given_kinds(kinds: Mapping[str, str] | None, table: Any) -> dict[str, str]:
    """Check the kinds that a user gave, and return them under the table's own names."""
    kinds = {} if kinds is None else kinds
    if not isinstance(kinds, Mapping) or not all(kind in KINDS for kind in kinds.values()):
        raise refuse("a table", "kinds", f"a dict whose values are among {KINDS}", kinds)
    kinds = {text_of(name): kind for name, kind in kinds.items()}
    return {own: kinds[name] for name, own in find_columns(kinds, table).items()}


def read_columns(table: Any, reader: CellReader, given: Mapping[str, str]) -> TypedTable:
    """Read each column as given, or else as it looks."""
    names = table.columns.tolist()
    blocks = NumberBlocks(table, (n for n in names if given.get(n, "number") == "number"), reader)

    @functools.cache
    def column(name: str) -> Any:
        cells = table[name]
        cells.attrs = table.attrs | {"kind_is_guessed": name not in given}
        return cells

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
    return read_columns(table, reader, given).to_frame()


def numbers_identify(name: str, values: Floats) -> bool:
    """Whether these values, none of them empty, number the rows rather than measure them."""
    size = values.size
    if size < 3 or (values % 1).any() or values.min() < 0 or np.unique(values).size < 0.98 * size:
        return False
    low, high = values.min(), values.max()
    counter = high - low < 2 * size
    unix_time = any(low > 3e8 * unit and high < 2.2e9 * unit for unit in (1, 1e3))
    long_code = low >= 1e7 and len(f"{low:.0f}") == len(f"{high:.0f}") and not unix_time
    in_order = size >= 8 and bool((np.diff(values) == 1).all())
    return in_order or (size >= FEW and (counter or long_code)) or bool(_ID_NAME.search(name))


def texts_identify(texts: Any) -> bool:
    """Whether these texts, none of them empty, seldom repeat."""
    distinct = len(set(texts))
    return distinct == len(texts) >= 8 or distinct > max(FEW, 0.6 * len(texts))


def is_prose(texts: Any) -> bool:
    """Whether these texts are sentences or sequences, rather than names or codes."""
    sample = texts[:: len(texts) // _SAMPLE + 1]
    words, length = np.mean([len(text.split()) for text in sample]), np.mean([*map(len, sample)])
    return bool(words >= 5 or (length >= 20 and all(map(str.isalpha, sample))))
