"""Read a file of data in any format, whole or a few thousand rows at a time."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd

from mercer._tables.cells.kinds import given_kinds, typed
from mercer._tables.cells.names import find_columns, loose
from mercer._tables.cells.reader import CellReader, Origin, are_whole
from mercer._tables.read.arff import Arff
from mercer._tables.read.delimited import Splitter, delimiter_named, measure, question_tabs, sniff
from mercer._tables.read.grid import HEAD_ROWS, Grid
from mercer._tables.read.header import Expected, are_made_up, is_value
from mercer._tables.read.libsvm import LibsvmRows, looks_like_libsvm, parse_chunks
from mercer._tables.read.parquet import Parquet, ParquetPart, parts_in
from mercer._tables.read.source import Opened, Source, open_source
from mercer._tables.read.xlsx import sheet_grid
from mercer._utils.messages import DataError, does_not_apply, option

ShareRead = Callable[[], float | None]  # of the file, where its size is known

LABEL = "label"  # the name that the target of LIBSVM text gets
_HEAD_CHARACTERS = 2**20
_NO_COMMENT = re.compile(r"\s*[^%\s]")  # ARFF has long preambles
# Each format's name, and the fields of a FileLayout that mean something for it.
_FORMATS = {
    "text": ("delimited text", "delimiter encoding header skip_lines quotes all_rows"),
    "xlsx": ("an xlsx file", "header skip_lines sheet all_rows"),
    "parquet": ("a Parquet file", ""),
    "arff": ("an ARFF file", "encoding skip_lines"),
    "libsvm": ("LIBSVM text", "encoding skip_lines"),
}


@dataclass(frozen=True)
class FileLayout:
    """How a file is laid out. What is None is found from the file."""

    delimiter: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_lines: int | None = None
    sheet: str | None = None
    quotes: bool = True
    all_rows: bool = False

    def check(self, name: str, form: str) -> None:
        """Refuse an option that would have no effect on a file of this format."""
        kind, applying = _FORMATS[form]
        for field in fields(self):
            value = getattr(self, field.name)
            if value != field.default and field.name not in applying.split():
                raise does_not_apply(option(field.name, value), name, kind)


class TableFile:
    """`names` are the columns to learn from, and `own_names` those that the file itself has.

    They differ by `vectors`, which maps a column of vectors to the columns of its elements.
    The chunks have both.
    """

    def __init__(
        self, name: str, form: str, reader: Grid | Parquet | Arff, share_read: ShareRead
    ) -> None:
        self.name, self.names, self.has_header = name, reader.names, reader.has_header
        self.origin = reader.origin if isinstance(reader, Grid) else Origin(name)
        self.own_names = reader.own_names if isinstance(reader, Parquet) else reader.names
        self.vectors = reader.vectors if isinstance(reader, Parquet) else {}
        self.kind, self.takes_header = _FORMATS[form][0], "header" in _FORMATS[form][1].split()
        self.reader, self.chunks, self.share_read = reader, reader.tables, share_read

    def elements(self, name: str) -> list[str]:
        """Return the columns that an option for this one applies to."""
        return self.vectors.get(name, [name])

    def find(self, wanted: Iterable[str]) -> dict[str, str]:
        return find_columns(wanted, [*self.names, *self.vectors], self.name)

    def whole(self, chunks: Iterable[Any]) -> Any:
        if not (parts := list(chunks)):
            raise DataError(f"{self.name} has a header, but no rows of data.")
        table = pd.concat([part[self.names] for part in parts] if self.vectors else parts)
        # pandas drops the categorical type where the parts do not have the same categories.
        for name, dtype in parts[0].dtypes.items():
            if isinstance(dtype, pd.CategoricalDtype):
                table[name] = table[name].astype("category")
        return table


class LibsvmFile:
    kind = _FORMATS["libsvm"][0]

    def __init__(self, opened: Opened, lines: Iterator[str]) -> None:
        self.name, self.share_read, self._lines = opened.name, opened.share_read, lines
        self.origin = Origin(self.name)

    def chunks(self) -> Iterator[LibsvmRows]:
        return parse_chunks(self._lines, self.name)

    def labels(self, rows: LibsvmRows) -> Any:
        return pd.Series(rows.labels, pd.Index(rows.lines, name="line"), name=LABEL)

    def table(self, features: Any, names: list[str], rows: LibsvmRows) -> Any:
        return pd.DataFrame(features.toarray(), pd.Index(rows.lines, name="line"), names)


DataFile = TableFile | LibsvmFile


@contextmanager
def open_data(source: Source, layout: FileLayout, expected: Expected) -> Iterator[DataFile]:
    skip, known = layout.skip_lines or 0, expected.names
    if skip < 0:
        raise ValueError(f"The number of lines to skip cannot be negative. Got {skip}.")
    if isinstance(source, str | os.PathLike) and source != "-" and os.path.isdir(source):
        reader = Parquet(parts_in(folder := os.fspath(source)), known)
        layout.check(folder, "parquet")
        yield TableFile(folder, "parquet", reader, reader.share_read)
        return
    with open_source(source) as opened:
        name, form = opened.name, opened.format
        if form == "text":
            head = _head(lines := islice(opened.lines(layout.encoding), skip, None))
            form = _format_of_text(head, layout, expected)
        layout.check(name, form)
        if form == "parquet":
            reader = Parquet([ParquetPart(name, opened.seekable(), {})], known)
            yield TableFile(name, form, reader, reader.share_read)
        elif form == "arff":
            yield TableFile(name, form, Arff(name, chain(head, lines), 1 + skip), opened.share_read)
        elif form == "libsvm":
            yield LibsvmFile(opened, chain(["\n"] * skip, head, lines))
        else:
            if form == "xlsx":
                grid = sheet_grid(opened, layout.sheet, known, skip)
            else:
                grid = _delimited(name, head, lines, layout, expected)
            grid.start(layout.header, layout.skip_lines is not None, layout.all_rows, expected)
            yield TableFile(name, form, grid, opened.share_read)


def _head(lines: Iterator[str]) -> list[str]:
    head, rows, size = [], 0, 0
    for line in lines:
        head.append(line)
        rows, size = rows + bool(_NO_COMMENT.match(line)), size + len(line)
        if rows == HEAD_ROWS or (size > _HEAD_CHARACTERS and len(head) > 5):
            break
    return head


def _format_of_text(head: list[str], layout: FileLayout, expected: Expected) -> str:
    if layout.delimiter is not None:
        # It insists on a table, unless it would leave every line of LIBSVM text in one piece.
        splits = delimiter_named(layout.delimiter) in "".join(head)
        return "libsvm" if looks_like_libsvm(head) and not splits else "text"
    if re.match(r"(?i)\s*@relation\s", next(filter(_NO_COMMENT.match, head), "")):
        return "arff"
    labels_suffice = expected.libsvm and layout.header is None
    return "libsvm" if looks_like_libsvm(head, labels_suffice) else "text"


def _delimited(
    name: str, head: list[str], lines: Iterator[str], layout: FileLayout, expected: Expected
) -> Grid:
    first = head[0].strip() if head else ""
    if not layout.delimiter and re.match(r'\{\s*("|$)|\[\s*([{\[]|$)|<[?!a-zA-Z][^,;\t]*>', first):
        kind = "HTML or XML" if first[0] == "<" else "JSON"
        raise DataError(f"{name} looks like {kind}. Save it as CSV, xlsx or Parquet.")
    delimiter = None if layout.delimiter is None else delimiter_named(layout.delimiter)
    if hint := re.fullmatch(r'"?sep=([^"])"?[,;]*\r?\n?', head[0] if head else ""):  # for Excel
        delimiter, head = delimiter or hint[1], ["\n", *head[1:]]
    if delimiter is not None:
        width = measure(head, delimiter, layout.quotes)[0]
    else:
        delimiter, width = sniff(head, layout.quotes)
        if delimiter and len(expected.names) == 1 and _is_one_column(head, delimiter, expected):
            delimiter, width = "", 1
        if delimiter == "\t":
            question_tabs(name, head)
    splitter = Splitter(name, delimiter, layout.quotes, width)
    records = splitter.records(chain(head, lines), 1 + (layout.skip_lines or 0))
    return Grid(records, "line", Origin(name, delimiter))


def _is_one_column(head: list[str], delimiter: str, expected: Expected) -> bool:
    """Whether a file that needs only one column has just that, with commas of its own."""
    (name,) = expected.names
    if not are_made_up([name]):
        return loose(name) == loose(head[0]) and head[0].count(delimiter) <= name.count(delimiter)
    # A first or last field of the model's labels, or else of numbers, is a column of its own.
    fits = set(expected.words).__contains__ if expected.words else is_value
    for at in (0, -1):
        if sum(fits(line.split(delimiter)[at].strip()) for line in head) > 0.9 * len(head):
            return False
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
    """Read CSV, TSV, xlsx, ARFF, or a file or folder of Parquet, as the command does.

    The options are needed only where the file is ambiguous. A title, a total or a note that is
    skipped gives a `DataWarning`.

    Parameters
    ----------
    source : str, path-like or binary stream
        The file, or "-" for standard input. It may be compressed by gzip, bzip2, xz or zip. The
        content decides the format. xlsx and Parquet need the extras of those names.
    kinds : dict, default=None
        From a column's name to "number", "category", "date", "text" or "ignore". The kinds of the other
        columns are inferred.
    missing : collection of str, default=None
        What stands for an empty cell, in place of "?", "NA", "NULL" and the like.
    decimal : {".", ","}, default=None
        The decimal mark, for cells such as 1,200. None infers it from the other cells.
    date_order : {"dmy", "mdy"}, default=None
        Whether the day or the month comes first in 01/02/2024. None infers it from the other cells.
    delimiter : str, default=None
        One character, "tab", "space" for any run of spaces and tabs, or "none" for a single column.
        None infers it.
    encoding : str, default=None
        Any that Python knows. None detects it.
    header : bool, default=None
        Whether the first row names the columns. None infers it. Without a header they are `column1`,
        `column2` and so on.
    skip_lines : int, default=None
        The exact number of lines above the table. None skips any titles, with a warning.
    sheet : str, default=None
        The name of an xlsx sheet. None takes the first visible one that has cells, or the one with the
        most of the columns in `kinds`.
    quotes : bool, default=True
        False reads quotation marks as ordinary text.
    all_rows : bool, default=False
        True keeps the rows that look like units, a subtotal, a total or a note.

    Returns
    -------
    DataFrame
        Its columns hold numbers, dates or categories, and its index is each row's line in the file.

    Raises
    ------
    DataError
        If the file cannot be read, or is ambiguous. The message names the option that settles it.

    Examples
    --------
    >>> from io import BytesIO
    >>> read_table(BytesIO(b"price;sold\\n1.200,5;31.01.2024\\n?;01.02.2024\\n")).price.tolist()
    [1200.5, nan]
    """
    reader = CellReader(decimal, date_order, missing)
    layout = FileLayout(delimiter, encoding, header, skip_lines, sheet, quotes, all_rows)
    with open_data(source, layout, Expected(list(kinds or ()))) as file:
        if isinstance(file, LibsvmFile):
            raise DataError(f"{file.name} is LIBSVM text: use read_libsvm, or name a delimiter.")
        cells, reader.origin = file.whole(file.chunks()), file.origin
    named = given_kinds(kinds, [*file.names, *file.vectors], file.name)
    given = {each: kind for name, kind in named.items() for each in file.elements(name)}
    table = typed(cells, reader, given).drop(columns=[n for n in given if given[n] == "ignore"])
    whole = [name for name in table if table[name].dtype == float and are_whole(table[name])]
    return table.astype(dict.fromkeys(whole, np.int64))
