"""The records of an xlsx sheet."""

import datetime
import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from typing import Any
from xml.etree.ElementTree import iterparse

from mercer._tables.cells.names import loose
from mercer._tables.cells.reader import Origin, Percent, text_of
from mercer._tables.read.delimited import Record
from mercer._tables.read.grid import Grid, TypedCell
from mercer._tables.read.source import Opened, damage_reported
from mercer._utils.checks import require
from mercer._utils.messages import DataError, listed, notice, option

# In a number format, a % does not multiply if it is quoted, escaped, padding, fill or in brackets.
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*]')
# Read from the XML, since openpyxl takes the flag to be set where the file leaves it out.
_RECALCULATES = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")


@dataclass(frozen=True)
class _NoResult:
    """A formula that was never computed. Reading it fails, so an unused column may hold it."""

    place: str

    def __str__(self) -> str:
        raise DataError(
            f"{self.place} has a formula with no stored result. Have a spreadsheet program "
            "recalculate the file and save it, or leave that column out."
        )


def sheet_grid(opened: Opened, asked: str | None, known: Collection[str], skip: int) -> Grid:
    openpyxl = require("openpyxl", "xlsx", "Reading an xlsx file")
    # Its warnings are about styles and extensions, which do not touch the values.
    warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")
    with damage_reported(name := opened.name, "a damaged xlsx file"):
        book = openpyxl.reader.excel.ExcelReader(opened.seekable(), read_only=True, data_only=True)
        if b"purl.oclc.org/ooxml" in (settings := book.archive.read("xl/workbook.xml")):
            raise DataError(f"{name} is Strict Open XML. Save it as plain xlsx or CSV.")
        book.read()
        for each in book.wb.worksheets:
            each.reset_dimensions()  # some writers state them wrongly, which would cut rows off
        sheet = _choose_sheet(name, book.wb.worksheets, asked, known)
        paths = {each.name: part.target for each, part in book.parser.find_sheets()}
        with book.archive.open(paths[sheet.title]) as xml:
            merged, uncomputed = _scan(xml, openpyxl.utils, bool(_RECALCULATES.search(settings)))
    records = islice(_records(name, sheet, merged, uncomputed), skip, None)
    return Grid(records, "row", Origin(name, epoch=book.wb.epoch.date().isoformat()))


def _records(name: str, sheet: Any, merged: Any, uncomputed: Any) -> Iterator[Record]:
    with damage_reported(name, "a damaged xlsx file"):
        spread = dict[int, tuple[int, Any]]()  # by column, a merged cell's last row and its value
        for number, row in enumerate(sheet.iter_rows(), 1):
            cells = [_cell(cell) for cell in row]
            for at in uncomputed.get(number, ()):
                cells[at] = TypedCell("?", _NoResult(f"{name}, cell {row[at].coordinate}"))
            for left, _, right, bottom in merged.get(number, ()):
                if left <= len(cells) and (first := cells[left - 1]):
                    is_heading = type(first) is str and sum(map(bool, cells)) == 1
                    columns = range(left - 1, left if is_heading else right)
                    spread |= dict.fromkeys(columns, (bottom, getattr(first, "value", first)))
            for at, (bottom, value) in spread.items():
                if number <= bottom:
                    cells += [""] * (at + 1 - len(cells))
                    cells[at] = TypedCell(cells[at], value)
            yield number, cells


def _scan(xml: Any, utils: Any, recalculates: bool) -> tuple[Any, Any]:
    """Return, by row, what openpyxl's stream omits: merged ranges, and formulas with no result."""
    merged, uncomputed, number = defaultdict(list), defaultdict(list), 0
    for _, element in iterparse(xml):
        if element.tag.endswith("}mergeCell"):
            bounds = utils.range_boundaries(element.get("ref"))
            merged[bounds[1]].append(bounds)
        elif element.tag.endswith("}row"):
            number = int(element.get("r", number + 1))
            for at, cell in enumerate(element, 1):
                if cell.find("{*}f") is not None and _lacks_result(cell, recalculates):
                    column = utils.coordinate_to_tuple(cell.get("r"))[1] if cell.get("r") else at
                    uncomputed[number].append(column - 1)
            element.clear()
    return merged, uncomputed


def _lacks_result(formula: Any, recalculates: bool) -> bool:
    """Empty text is a result. XlsxWriter stores 0, and asks the next program to recalculate."""
    if result := formula.findtext("{*}v"):
        return recalculates and result == "0"
    return formula.get("t") not in ("str", "inlineStr")


def _choose_sheet(name: str, sheets: list[Any], asked: str | None, known: Collection[str]) -> Any:
    if asked is not None:
        for sheet in sorted(sheets, key=lambda sheet: bool(sheet.title != asked)):
            if loose(sheet.title) == loose(asked):
                return sheet
        raise DataError(f"{name} has no sheet {asked!r}. It has {listed(s.title for s in sheets)}.")
    wanted, headers = {loose(each) for each in known}, dict[Any, set[str]]()
    for sheet in sheets:
        top = sheet.iter_rows(max_row=50, values_only=True)
        rows = [{loose(str(cell)) for cell in row if cell is not None} for row in top]
        if any(rows) and sheet.sheet_state == "visible":
            headers[sheet] = max(rows, key=lambda row: len(wanted & row))
    chosen = max(headers, key=lambda sheet: len(wanted & headers[sheet]), default=sheets[0])
    if others := [sheet for sheet in headers if sheet is not chosen]:
        rival = max(others, key=lambda sheet: len(headers[chosen] & headers[sheet]))
        shared, advice = headers[chosen] & headers[rival], option("sheet", rival.title)
        if len(shared) > 1 and wanted & shared and wanted & headers[chosen] <= shared:
            raise DataError(
                f"{name} has several sheets with these columns. Name one, as in {advice}."
            )
        notice(f"{name}: reading the sheet {chosen.title!r}. Choose another as in {advice}.")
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
    return TypedCell(text_of(value), value)
