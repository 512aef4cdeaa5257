"""The records of an xlsx sheet."""

import datetime
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from decimal import Decimal
from typing import Any

from mercer._extras import require
from mercer._messages import DataError, counted, listed, notice, option
from mercer._tables.cells.names import loose
from mercer._tables.cells.reader import Percent, text_of
from mercer._tables.read.delimited import Record
from mercer._tables.read.grid import TypedCell
from mercer._tables.read.source import Opened, damage_reported

# In a number format, a % does not multiply if it is quoted, escaped, padding, fill or in brackets.
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*]')


def sheet_records(opened: Opened, sheet: str | None, known: Collection[str]) -> Iterator[Record]:
    openpyxl = require("openpyxl", "xlsx", "Reading an xlsx file")
    # Its warnings are about styles and extensions, which do not touch the values.
    warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")

    with damage_reported(opened.name, "a damaged xlsx file"), ExitStack() as stack:

        def load(data_only: bool) -> Any:
            book = openpyxl.load_workbook(opened.seekable(), read_only=True, data_only=data_only)
            stack.callback(book.close)
            for each in book.worksheets:
                each.reset_dimensions()  # some writers state them wrongly, which would cut rows off
            return book

        chosen = _choose_sheet(opened.name, load(data_only=True).worksheets, sheet, known)

        # The library gives either results or formulas. These are read only as far as is needed.
        def formula_rows() -> Iterator[Any]:
            yield from enumerate(load(data_only=False)[chosen.title].iter_rows(), 1)

        formulas, count, first = formula_rows(), 0, ""
        for number, row in enumerate(chosen.iter_rows(), 1):
            if blanks := [at for at, cell in enumerate(row) if _may_lack_result(cell)]:
                written = next(cells for other, cells in formulas if other == number)
                if lacking := [written[at] for at in blanks if written[at].data_type == "f"]:
                    count, first = count + len(lacking), first or lacking[0].coordinate
            yield number, [_cell(cell) for cell in row]
    if count:
        notice(
            f"{opened.name} has {counted(count, 'formula')} with no stored result, from cell {first} "
            "on, which are read as empty. Open the file in a spreadsheet program and save it again."
        )


def _may_lack_result(cell: Any) -> bool:
    """Cells that the file leaves out have no coordinate, and empty text is a result."""
    is_text = cell.data_type in ("str", "inlineStr")
    return cell.value is None and not is_text and hasattr(cell, "coordinate")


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
