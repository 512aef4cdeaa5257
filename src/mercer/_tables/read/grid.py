"""Turn records of text into tables, leaving out, with a notice, what is not a row of data."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, Self

import numpy as np
import pandas as pd

from mercer._messages import DataError, counted, listed, notice, option, quoted
from mercer._tables.cells.reader import text_of
from mercer._tables.read.delimited import Record, usual_width
from mercer._tables.read.header import Expected, are_made_up, find_start, signs_of_header

MAX_COLUMNS = 100_000
CHUNK_CELLS = 400_000
HEAD_CELLS, HEAD_ROWS = 100_000, 300
_CHUNK_CHARACTERS = 2**24
TOTAL = re.compile(r"(?i)((grand|sub) ?)?totals?:?|sum:?|summe:?|gesamt:?|average:?")
_FOOTER_ROWS = 10  # at most


def chunk_rows(columns: int) -> int:
    return max(CHUNK_CELLS // max(columns, 1), 16)


class TypedCell(str):
    """A number from a sheet. Its text helps to find the layout, and its value goes in the table."""

    value: Any

    def __new__(cls, value: Any) -> Self:
        cell = super().__new__(cls, text_of(value))
        cell.value = value
        return cell


def _is_blank(cells: list[str]) -> bool:
    return not (cells and cells[0].strip()) and not any(map(str.strip, cells))


class Grid:
    """The records of a delimited file, whose unit is the line, or of a sheet, whose unit is the row."""

    def __init__(self, records: Iterator[Record], source: str, unit: str, delimiter: str) -> None:
        self._records, self._unit = records, unit
        self._source, self._delimiter = source, delimiter
        self._attrs: dict[str, Any] = {"source": source, "delimiter": delimiter}
        self._skipped: dict[str, tuple[int, int]] = {}  # the first place and the count, by reason

    def start(self, header: bool | None, at_top: bool, all_rows: bool, expected: Expected) -> None:
        """Read far enough to set `names` and `has_header`. `all_rows` keeps units and totals."""
        head, filled, size = list[Record](), list[Record](), 0
        for number, cells in self._records:
            if len(cells) > MAX_COLUMNS:
                raise DataError(
                    f"{self._at(number)} has {len(cells):,} columns, and the limit is "
                    f"{MAX_COLUMNS:,}. LIBSVM text holds wider data."
                )
            if head or not _is_blank(cells):
                head.append((number, cells))
            if not _is_blank(cells):
                filled.append((number, cells))
                size += len(cells)
                if len(filled) >= HEAD_ROWS or (size > HEAD_CELLS and len(filled) > 10):
                    break
        if not filled:
            raise DataError(f"{self._source} is empty.")
        start = find_start([cells for _, cells in filled], header, at_top, expected)
        if all_rows:
            start = start._replace(data=start.data - start.units, units=False)
        top = start.data if start.header is None else start.header
        if top:
            title = quoted(next(filter(None, map(text_of, filled[0][1])), ""))
            notice(
                f"{self._source}: skipped {counted(top, self._unit)} above the table, from {title} on. "
                f"To keep everything, use {option('skip_lines', 0)}."
            )
        if start.units:
            number, cells = filled[start.data - 1]
            units = listed(filter(None, cells), 4)
            notice(f"{self._at(number)}: skipped a row of units, {units}. {_how_to_keep()}")
        self.has_header = start.header is not None
        self._header = filled[top][1] if self.has_header else None
        body = [cells for _, cells in filled[start.data :]]
        self.names = self._names(body)
        if header is None and not self.has_header and not are_made_up(expected.names):
            self._question_first_row(filled[top][0], body)
        # A total needs rows to add up, and a word that those rows do not use.
        words = {cell.strip() for cells in body[:-1] for cell in cells[:3]}
        self._ordinary, self._all_rows = words if len(body) > 2 else None, all_rows
        last = filled[start.data - 1][0] if start.data else 0
        self._records = chain((record for record in head if record[0] > last), self._records)

    def tables(self) -> Iterator[Any]:
        """Yield the rows a few thousand at a time, as text, indexed by their place in the file."""
        rows, size, most = self._rows(), 16, chunk_rows(len(self.names))
        batch = list(islice(rows, size))
        while batch:
            sample = batch[:: len(batch) // 16 + 1]
            length = sum(len(cell) for _, cells in sample for cell in cells) / len(sample)
            size = int(min(most, max(_CHUNK_CHARACTERS / (length + 1), 16)))
            batch += islice(rows, max(size - len(batch), 0))
            index = pd.Index([number for number, _ in batch], name=self._unit)
            values = [cells for _, cells in batch]
            if self._unit == "row":
                values = [[getattr(cell, "value", cell) for cell in cells] for cells in values]
            table = pd.DataFrame(np.array(values, object), index, self.names, dtype=object)
            table.attrs = self._attrs
            yield table
            batch = list(islice(rows, size))
        for reason, (first, count) in self._skipped.items():
            more = f", and {count - 1:,} more" if count > 1 else ""
            notice(f"{self._at(first)}: skipped {reason}{more}.")

    def _question_first_row(self, number: int, rows: list[list[str]]) -> None:
        """Names that are numbers, such as wavelengths, cannot be told from data for certain."""
        self._attrs["presumed_data"] = number  # for the error, if one of its cells cannot be read
        signs, use = signs_of_header(rows), option("header", True)
        if len(signs) > 1:
            raise DataError(
                f"{self._at(number)} may be a header: {', and '.join(signs[:2])}. "
                f"Say {use} if it names the columns, or {option('header', False)} if it is data."
            )
        if signs:
            notice(
                f"{self._at(number)} is read as data, though {signs[0]}. "
                f"If it names the columns, use {use}."
            )

    def _names(self, body: list[list[str]]) -> list[str]:
        given = [text_of(cell) for cell in self._header or ()]
        usual = usual_width(body)[0]
        used = max((_last_filled(cells) for cells in body if len(cells) <= usual), default=0)
        if self._unit == "row":
            used = max(map(_last_filled, body), default=0)
        elif given and used == len(given) + 1 and given[-1] and len(body) > 1:
            firsts = [cells[0] for cells in body]
            if len(set(firsts)) == len(firsts) and all(len(cells) == used for cells in body):
                given.insert(0, "")  # R writes no name above the row names
                notice(
                    f"{self._source}: the header is one name short, so the first column has none."
                )
        if given and self._unit == "line":
            used = min(used, len(given))
        if given and len(given[0]) > 2:
            given[0] = given[0].removeprefix("# ")  # as numpy.savetxt writes a header
        width = max(used, _last_filled(given), 1)
        # Every line may end in delimiters, after which only a few lines have anything.
        self._padded_width = min(usual, len(given) or usual) if self._unit == "line" else width
        names: dict[str, None] = {}
        for at, name in enumerate((given + [""] * width)[:width], 1):
            if name in names:
                notice(f"{self._source}: a second column {name!r} is renamed '{name}.{at}'.")
            name = name or f"column{at}"
            while name in names:
                name = f"{name}.{at}"
            names[name] = None
        return list(names)

    def _rows(self) -> Iterator[Record]:
        """Yield the rows of data. Those that could be a footer wait until another row follows."""
        width, waiting, gap = len(self.names), list[Record](), list[int]()
        for number, cells in self._records:
            if _is_blank(cells) and not (width == len(cells) == 1):
                if len(cells) > 1 and self._unit == "line":
                    self._skip("an empty row", number)
                else:
                    gap = [gap[0], gap[1] + 1] if gap else [number, 1]
                continue
            if gap and (self.has_header or number > gap[0] > 1):
                self._skip("an empty row", *gap)
            gap = []
            if cells == self._header and width > 1:
                self._skip("a repeat of the header", number)
            elif len(cells) < width and cells[0].startswith(("#", "```")) and self._unit == "line":
                self._skip("a comment", number)
            elif len(waiting) < _FOOTER_ROWS and self._footer(cells):
                waiting.append((number, cells))
            else:
                if waiting:
                    yield from (self._fitted(*record) for record in waiting)
                    waiting = []
                yield (number, cells) if len(cells) == width else self._fitted(number, cells)
        words = [_first_word(cells) for _, cells in waiting]
        for (number, cells), word in zip(waiting, words, strict=True):
            if words.count(word) > 1 and len(cells) == width:  # a category, in a sorted file
                yield number, cells
            else:
                notice(
                    f"{self._at(number)}: skipped {quoted(word)}, as a total or a note below the "
                    f"table. {_how_to_keep()}"
                )

    def _footer(self, cells: list[str]) -> bool:
        if len(self.names) == 1 or self._all_rows:
            return False
        if TOTAL.fullmatch(word := cells[0].strip() or _first_word(cells)):
            return self._ordinary is not None and word not in self._ordinary
        return len(cells) == 1 and " " in word

    def _fitted(self, number: int, cells: list[str]) -> Record:
        width = len(self.names)
        if _last_filled(cells) > width and len(cells) == self._padded_width:
            self._skip(f"text beyond column {width}, where the first rows have none", number)
        elif _last_filled(cells) > width or (len(cells) < width and self._unit == "line"):
            advice = ""
            if self._delimiter == "\t" and len(" ".join(cells).split()) == width:
                use = option("delimiter", "space")
                advice = f" If spaces and tabs both part the cells, use {use}."
            elif self._unit == "line" and len(cells) > width:
                advice = f" A cell that holds {self._delimiter!r} needs quotation marks around it."
            raise DataError(
                f"{self._at(number)}, column {min(len(cells), width) + 1}: found "
                f"{counted(len(cells), 'cell')}, but the table has {counted(width, 'column')}.{advice}"
            )
        return number, (cells + [""] * width)[:width]

    def _skip(self, reason: str, number: int, count: int = 1) -> None:
        first, before = self._skipped.get(reason, (number, 0))
        self._skipped[reason] = min(first, number), before + count

    def _at(self, number: int) -> str:
        return f"{self._source}, {self._unit} {number}"


def _how_to_keep() -> str:
    return f"If it is data, use {option('all_rows', True)}."


def _first_word(cells: list[str]) -> str:
    return next(filter(None, map(str.strip, cells)))


def _last_filled(cells: list[str]) -> int:
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)
