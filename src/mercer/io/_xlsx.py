"""The records of an xlsx sheet."""

import datetime
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import closing
from decimal import Decimal
from typing import Any

from mercer._extras import require
from mercer._tabular.cells import Percent, text_of
from mercer._tabular.messages import DataError, counted, listed, notice, option
from mercer._tabular.names import loose
from mercer.io._delimited import Record
from mercer.io._grid import TypedCell
from mercer.io._source import Opened, damage_reported

# In a number format, a % does not multiply if it is quoted, escaped, padding, fill or in brackets.
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*]')


def sheet_records(opened: Opened, sheet: str | None, known: Collection[str]) -> Iterator[Record]:
    openpyxl = require("openpyxl", "xlsx", "Reading an xlsx file")
    # Its warnings are about styles and extensions, which do not touch the values.
    warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")

    def load(data_only: bool) -> Any:
        book = openpyxl.load_workbook(opened.seekable(), read_only=True, data_only=data_only)
        for each in book.worksheets:
            each.reset_dimensions()  # some writers state them wrongly, which would cut rows off
        return closing(book)

    with damage_reported(opened.name, "a damaged xlsx file"):
        with load(data_only=True) as book:
            chosen, blanks = _choose_sheet(opened.name, book.worksheets, sheet, known), set[str]()
            for number, row in enumerate(chosen.iter_rows(), 1):
                blanks.update(cell.coordinate for cell in row if _may_lack_result(cell))
                yield number, [_cell(cell) for cell in row]
        if blanks:  # the library gives either the results or the formulas
            with load(data_only=False) as book:
                _mention_formulas(opened.name, book[chosen.title], blanks)


def _may_lack_result(cell: Any) -> bool:
    """Cells that the file leaves out have no coordinate, and a result of "" has the type "str"."""
    return cell.value is None and cell.data_type != "str" and hasattr(cell, "coordinate")


def _mention_formulas(name: str, sheet: Any, blanks: set[str]) -> None:
    formulas = (cell for row in sheet.iter_rows() for cell in row if cell.data_type == "f")
    if lacking := [cell.coordinate for cell in formulas if cell.coordinate in blanks]:
        notice(
            f"{name} has {counted(len(lacking), 'formula')} with no stored result, read as empty: "
            f"{listed(lacking, 3)}. Open the file in a spreadsheet program and save it again."
        )


def _choose_sheet(name: str, sheets: list[Any], asked: str | None, known: Collection[str]) -> Any:
    if asked is not None:
        for sheet in sorted(sheets, key=lambda sheet: bool(sheet.title != asked)):
            if loose(sheet.title) == loose(asked):
                return sheet
        raise DataError(f"{name} has no sheet {asked!r}. It has {listed(s.title for s in sheets)}.")
    wanted, matches = {loose(each) for each in known}, {}
    for sheet in sheets:
        top = {cell for row in sheet.iter_rows(max_row=50, values_only=True) for cell in row}
        if top - {None} and sheet.sheet_state == "visible":
            matches[sheet] = len(wanted & {loose(str(cell)) for cell in top})
    chosen = max(matches, key=matches.__getitem__, default=sheets[0])
    if others := [sheet.title for sheet in matches if sheet is not chosen]:
        notice(
            f"{name}: reading the sheet {chosen.title!r}, and not {listed(others)}. "
            f"Choose another as in {option('sheet', others[0])}."
        )
    return chosen


def _cell(stored: Any) -> str:
    if (value := stored.value) is None:
        return ""
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")  # ISO 8601 has one reading
    if type(value) not in (int, float):
        return text_of(value)
    if "%" in _LITERAL.sub("", stored.number_format):
        value = Percent(float(Decimal(repr(value)) * 100))  # as it is shown, and saved as CSV
    return TypedCell(value)
