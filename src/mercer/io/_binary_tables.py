"""The records of an xlsx sheet, and the batches of a Parquet file."""

import datetime
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

import pandas as pd

from mercer._extras import require
from mercer._tabular.cells import POINT_IN_DOUBT, text_of
from mercer._tabular.messages import DataError, listed, notice, option
from mercer._tabular.names import as_table, loose
from mercer.io._delimited import Record
from mercer.io._grid import CHUNK_CELLS
from mercer.io._source import Opened

_LITERAL = re.compile(r'"[^"]*"|\\.')  # in a number format; a % there does not multiply


@contextmanager
def _readable(opened: Opened) -> Iterator[None]:
    try:
        yield
    except (DataError, Warning, MemoryError):
        raise
    except Exception as error:  # on a damaged file these libraries raise almost anything
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise DataError(f"{opened.name} is a damaged {opened.format} file: {cause}") from error


def sheet_records(opened: Opened, sheet: str | None, known: Collection[str]) -> Iterator[Record]:
    openpyxl = require("openpyxl", "xlsx", "Reading an xlsx file")
    # Its warnings are about styles and extensions, which do not touch the values.
    warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")
    with _readable(opened):
        book = openpyxl.load_workbook(opened.seekable(), read_only=True, data_only=True)
        try:
            for each in book.worksheets:
                each.reset_dimensions()  # some writers state them wrongly, which would cut rows off
            chosen = _choose_sheet(opened.name, book.worksheets, sheet, known)
            for number, row in enumerate(chosen.iter_rows(), 1):
                yield number, [_text(cell) for cell in row]
        finally:
            book.close()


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


def _text(stored: Any) -> str:
    if (cell := stored.value) is None:
        return ""
    unit = ""
    if type(cell) in (int, float) and "%" in _LITERAL.sub("", stored.number_format):
        cell, unit = float(Decimal(repr(cell)) * 100), "%"  # as it is shown, and saved as CSV
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    text = text_of(cell)
    # A stored number has one meaning, and a fourth decimal keeps its text from having two.
    in_doubt = isinstance(cell, float) and POINT_IN_DOUBT.fullmatch(text)
    return f"{text}0{unit}" if in_doubt else text + unit


class Parquet:
    has_header = True

    def __init__(self, opened: Opened) -> None:
        parquet = require("pyarrow.parquet", "parquet", "Reading a Parquet file")
        self._opened = opened
        with _readable(opened):
            self._file = parquet.ParquetFile(opened.seekable(), pre_buffer=False)
            self._stored = [
                name
                for name in self._file.schema_arrow.names
                if not name.startswith("__index_level_")
            ]
        self.names = list(as_table(pd.DataFrame(columns=self._stored)).columns)

    def tables(self) -> Iterator[Any]:
        first, size = 1, max(CHUNK_CELLS // max(len(self.names), 1), 16)
        with _readable(self._opened):
            for batch in self._file.iter_batches(size, columns=self._stored, use_threads=False):
                table = batch.to_pandas(ignore_metadata=True).set_axis(self.names, axis="columns")
                table.index = pd.RangeIndex(first, first + len(table), name="row")
                table.attrs = {"source": self._opened.name}
                first += len(table)
                yield table
