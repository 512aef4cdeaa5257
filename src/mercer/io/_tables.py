"""Read a file of data in any format, whole or a few thousand rows at a time."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd

from mercer._tabular.cells import CellReader, are_whole
from mercer._tabular.kinds import given_kinds, typed
from mercer._tabular.messages import DataError
from mercer._tabular.names import loose
from mercer.io._binary_tables import Parquet, sheet_records
from mercer.io._delimited import Splitter, delimiter_named, measure, sniff
from mercer.io._grid import HEAD_ROWS, Grid
from mercer.io._header import are_made_up
from mercer.io._libsvm_text import Rows, looks_like_libsvm, parse_chunks
from mercer.io._source import Opened, Source, open_source

_HEAD_CHARACTERS = 2**20


@dataclass(frozen=True)
class Layout:
    """How a file is laid out. What is None is found from the file."""

    delimiter: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_lines: int | None = None
    sheet: str | None = None
    quotes: bool = True
    all_rows: bool = False


class TableFile:
    def __init__(self, opened: Opened, grid: Grid | Parquet) -> None:
        self.opened, self._grid = opened, grid
        self.name, self.names, self.has_header = opened.name, grid.names, grid.has_header

    def chunks(self) -> Iterator[Any]:
        return self._grid.tables()

    def empty(self) -> Any:
        table = pd.DataFrame(columns=self.names)
        table.attrs = {"source": self.name}
        return table

    def whole(self, chunks: Iterable[Any]) -> Any:
        if not (parts := list(chunks)):
            raise DataError(f"{self.name} has a header, but no rows of data.")
        table = pd.concat(parts)
        table.attrs = parts[0].attrs
        return table


class LibsvmFile:
    def __init__(self, opened: Opened, lines: Iterator[str]) -> None:
        self.opened, self.name, self._lines = opened, opened.name, lines

    def chunks(self) -> Iterator[Rows]:
        return parse_chunks(self._lines, self.name)


@contextmanager
def open_data(
    source: Source, layout: Layout, known: Collection[str] = ()
) -> Iterator[TableFile | LibsvmFile]:
    """`known` has the names of columns that the caller expects, which help to find the header."""
    skip = layout.skip_lines or 0
    if skip < 0:
        raise ValueError(f"The number of lines to skip cannot be negative. Got {skip}.")
    with open_source(source) as opened:
        if layout.sheet is not None and opened.format != "xlsx":
            raise DataError(f"{opened.name} is not an xlsx file, so it has no sheets.")
        if opened.format == "parquet":
            yield TableFile(opened, Parquet(opened))
            return
        if opened.format == "xlsx":
            records = sheet_records(opened, layout.sheet, known)
            grid = Grid(islice(records, skip, None), opened.name, "row", "")
        else:
            lines = islice(opened.lines(layout.encoding), skip, None)
            head = _head(lines)
            if layout.delimiter is None and looks_like_libsvm(head):
                yield LibsvmFile(opened, chain(["\n"] * skip, head, lines))
                return
            grid = _delimited(opened.name, head, lines, layout, known)
        grid.start(layout.header, layout.skip_lines is not None, layout.all_rows, known)
        yield TableFile(opened, grid)


def _head(lines: Iterator[str]) -> list[str]:
    head, size = [], 0
    for line in islice(lines, HEAD_ROWS):
        head.append(line)
        size += len(line)
        if size > _HEAD_CHARACTERS and len(head) > 5:
            break
    return head


def _delimited(
    name: str, head: list[str], lines: Iterator[str], layout: Layout, known: Collection[str]
) -> Grid:
    first = head[0].strip() if head else ""
    if re.match(r'\{\s*("|$)|\[\s*(\{|\[|$)|<[?!a-zA-Z][^,;\t]*>|@(?i:relation)\s', first):
        kind = {"<": "HTML or XML", "@": "ARFF"}.get(first[0], "JSON")
        if layout.delimiter is None:
            raise DataError(f"{name} looks like {kind}. Save it as CSV, xlsx or Parquet.")
    delimiter = None if layout.delimiter is None else delimiter_named(layout.delimiter)
    if hint := re.fullmatch(r'"?sep=([^"])"?[,;]*\r?\n?', head[0] if head else ""):  # for Excel
        delimiter, head = delimiter or hint[1], ["\n", *head[1:]]
    if delimiter is not None:
        width = measure(head, delimiter, layout.quotes)[0]
    else:
        delimiter, width = sniff(head, layout.quotes)
        if delimiter and len(known) == 1 and _is_one_column(head, delimiter, known):
            delimiter, width = "", 1
    splitter = Splitter(name, delimiter, layout.quotes, width)
    records = splitter.records(chain(head, lines), 1 + (layout.skip_lines or 0))
    return Grid(records, name, "line", delimiter)


def _is_one_column(head: list[str], delimiter: str, known: Collection[str]) -> bool:
    """Whether a file that needs only one column has just that, with commas of its own."""
    if not are_made_up(known):
        return [loose(name) for name in known] == [loose(head[0])]
    prose = delimiter == "," and not any(re.search(r",\S", line) for line in head)
    return prose or measure(head, delimiter, quotes=True)[1] < 0.9


def read_table(
    source: Source,
    *,
    kinds: Mapping[str, str] | None = None,
    missing: Collection[str] | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    skip_lines: int | None = None,
    sheet: str | None = None,
    quotes: bool = True,
    all_rows: bool = False,
) -> Any:
    """Read CSV, TSV, xlsx or Parquet, as the command does, and return a DataFrame.

    Its columns hold numbers, dates or categories, and its index is each row's line in the file.
    The options are needed only where the file is ambiguous, and a `DataError` then names the one
    that settles it. docs/tables.md lists them.

    >>> from io import BytesIO
    >>> read_table(BytesIO(b"price;sold\\n1.200,5;31.01.2024\\n?;01.02.2024\\n")).price.tolist()
    [1200.5, nan]
    """
    reader = CellReader(decimal, date_order, missing)
    layout = Layout(delimiter, encoding, header, skip_lines, sheet, quotes, all_rows)
    with open_data(source, layout, list(kinds or ())) as file:
        if isinstance(file, LibsvmFile):
            raise DataError(f"{file.name} is LIBSVM text: use read_libsvm, or name a delimiter.")
        cells = file.whole(file.chunks())
    given = given_kinds(kinds, cells)
    table = typed(cells, reader, given).drop(columns=[n for n in given if given[n] == "ignore"])
    whole = [name for name in table if table[name].dtype == float and are_whole(table[name])]
    return table.astype(dict.fromkeys(whole, np.int64))
