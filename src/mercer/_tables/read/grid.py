"""Turn records of text into tables, leaving out, with a notice, what is not a row of data."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, Self

import numpy as np
import pandas as pd

from mercer._tables.cells.reader import Origin, text_of
from mercer._tables.read.delimited import Record, usual_width
from mercer._tables.read.header import (
    Expected,
    are_made_up,
    find_start,
    is_word,
    numbers_of,
    sign_of_header,
    valued_columns,
)
from mercer._utils.messages import DataError, counted, listed, notice, option, quoted

_TOTAL = re.compile(r"(?i)(((grand|sub)[- ]?)?totals?|(zwischen)?summe|sum|gesamt|average):?")
_SUBTOTAL = re.compile(r"(?i)\s*(sub[- ]?totals?|zwischensumme):?\s*")
_LABELS = 3  # the first cells of a row, among which a total has its label
MAX_COLUMNS = 100_000
CHUNK_CELLS = 400_000
HEAD_CELLS, HEAD_ROWS = 100_000, 300
_CHUNK_CHARACTERS = 2**24
_FOOTER_ROWS = 10  # at most


class Totals:
    def __init__(self, head: list[list[str]], places: list[int]) -> None:
        """`head` is the table's first rows, and `places` their numbers in the file."""
        self._places, self._valued = places, valued_columns(head)
        self._sums = np.nancumsum(numbers_of(head, self._valued), axis=0)
        self._counts = Counter(cell for cells in head for cell in cells[:_LABELS])

    def is_footer(self, number: int, cells: list[str], needs_proof: bool) -> bool:
        """Whether a last row is no data. Without proof, it is enough that its only word is a total's."""
        if " " in cells[0] and not any(cells[1:]):  # a note, unless it could be a row's first cell
            return len(cells) == 1 or (0 in self._valued and is_word(cells[0].strip()))
        if not _TOTAL.search("".join(cells[:_LABELS])[:80]):
            return False
        words = {at: cell.strip() for at, cell in enumerate(cells) if is_word(cell.strip())}
        at, word = next(iter(words.items()), (0, ""))
        is_likely = len(words) == 1 and self._counts[word] <= 1 and len(self._places) >= 3
        is_no_data = at in self._valued or (is_likely and not needs_proof)
        return bool(is_no_data and _TOTAL.fullmatch(word)) or self.is_subtotal(number, cells)

    def is_subtotal(self, number: int, cells: list[str]) -> bool:
        """Whether it says so, or most of its numbers are the sums of the rows above."""
        if any(map(_SUBTOTAL.fullmatch, cells[:_LABELS])):
            return True
        above = bisect_left(self._places, number)
        own, sums = numbers_of([cells], self._valued)[0], self._sums[above - 1]
        agree = np.isclose(own, sums, rtol=0.002, atol=0) & (own != 0)
        if above == len(self._places):  # then rows beyond the head have been added too
            agree |= (own > sums) & (sums > 0)
        return above > 2 and bool(agree.sum() > np.isfinite(own).sum() / 2)


def chunk_rows(columns: int) -> int:
    return max(CHUNK_CELLS // max(columns, 1), 16)


class TypedCell(str):
    """A cell of a sheet. Its text helps to find the layout, and its value goes in the table."""

    value: Any

    def __new__(cls, text: str, value: Any) -> Self:
        cell = super().__new__(cls, text)
        cell.value = value
        return cell


class Grid:
    """The records of a delimited file, whose unit is the line, or of a sheet, whose unit is the row."""

    def __init__(self, records: Iterator[Record], unit: str, origin: Origin) -> None:
        self._records, self._unit, self.origin, self._name = records, unit, origin, origin.name
        self.keeps_rows = False  # whether each row of the table's width is wanted, even if empty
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
            head.append((number, cells))
            if _first_word(cells):
                filled.append((number, cells))
                size += len(cells)
                if len(filled) >= HEAD_ROWS or (size > HEAD_CELLS and len(filled) > 10):
                    break
        if not filled:
            raise DataError(f"{self._name} is empty.")
        rows = [[text_of(cell) for cell in cells] for _, cells in filled]
        top, data = find_start(rows, header, at_top, expected)
        self.has_header = data > top
        data = min(data, top + 1) if all_rows else data
        if top:
            notice(
                f"{self._name}: skipped {counted(top, self._unit)} above the table, from "
                f"{quoted(_first_word(filled[0][1]))} on. To keep everything, use "
                f"{option('skip_lines', 0)}."
            )
        for number, cells in filled[top + 1 : data]:
            units = listed(filter(None, cells), 4)
            notice(f"{self._at(number)}: skipped a row of units, {units}. {_to_keep()}")
        self._header = filled[top][1] if self.has_header else None
        self.names = self._names(rows[data:], header is True, expected)
        is_in_doubt = header is None and not self.has_header and not are_made_up(expected.names)
        if is_in_doubt and (sign := sign_of_header(rows[data:])):
            raise DataError(
                f"{self._at(filled[top][0])} may be a header: {sign}. Say "
                f"{option('header', True)} if it names the columns, or "
                f"{option('header', False)} if it is data."
            )
        self._totals = Totals(rows[data:], [number for number, _ in filled[data:]])
        self._most_footers = 0 if all_rows or len(self.names) == 1 else _FOOTER_ROWS
        below = head[head.index(filled[data - 1]) + 1 :] if data else head
        self._records = chain(below, self._records)

    def tables(self) -> Iterator[Any]:
        """Yield the rows a few thousand at a time, as text, indexed by their place in the file."""
        rows = self._rows()
        while batch := list(islice(rows, 16)):
            length = sum(len(cell) for _, cells in batch for cell in cells) // len(batch) + 1
            size = min(chunk_rows(len(self.names)), _CHUNK_CHARACTERS // length)
            batch += islice(rows, max(size - len(batch), 0))
            index = pd.Index([number for number, _ in batch], name=self._unit)
            values = [_values(cells) if self._unit == "row" else cells for _, cells in batch]
            yield pd.DataFrame(np.array(values, object), index, self.names, dtype=object)
        for reason, (first, count) in self._skipped.items():
            more = f", and {count - 1:,} more" if count > 1 else ""
            notice(f"{self._at(first)}: skipped {reason}{more}.")

    def _names(self, body: list[list[str]], is_confirmed: bool, expected: Expected) -> list[str]:
        given = [text_of(cell) for cell in _values(self._header or [])]
        if given and len(given[0]) > 2:
            given[0] = given[0].removeprefix("# ")  # as numpy.savetxt writes a header
        usual, ends = usual_width(body)[0], [_last_filled(cells) for cells in body]
        used = max((end for end in ends if end <= usual or self._unit == "row"), default=0)
        if given and self._unit == "line" and _has_row_names(given, body):
            given.insert(0, "")
            notice(f"{self._name}: the header is one name short, so the first column has none.")
        nameless = sum(end > _last_filled(given) for end in ends)
        is_shifted = any(given[:1]) and nameless > len(body) / 2
        if is_shifted and not is_confirmed and f"column{used}" not in expected.header:
            raise DataError(
                f"{self._name}: column {used} has data and no name, so each name may belong to "
                f"another column. Name every column, or say {option('header', True)} if the names "
                "stand above the right ones."
            )
        if given and self._unit == "line" and not is_shifted:
            used = min(used, len(given))
        width = max(used, _last_filled(given), 1)
        # Every line may end in delimiters, after which only a few lines have anything.
        self._padded_width = min(usual, len(given) or usual) if self._unit == "line" else width
        names: dict[str, None] = {}
        for at, name in enumerate((given + [""] * width)[:width], 1):
            if name in names:
                notice(f"{self._name}: a second column {name!r} is renamed '{name}.{at}'.")
            name = name or f"column{at}"
            while name in names:
                name = f"{name}.{at}"
            names[name] = None
        return list(names)

    def _rows(self) -> Iterator[Record]:
        """Yield the rows of data. Those that could be below the table wait until another follows."""
        width, waiting, footers, keeps = len(self.names), list[Record](), 0, self.keeps_rows
        for number, cells in self._records:
            if not any(map(str.strip, cells)) and not (width == len(cells) == 1):
                waiting.append((number, cells))
            elif cells == self._header and width > 1:
                self._skip("a repeat of the header", number)
            elif len(cells) < width and cells[0].startswith(("#", "```")) and self._unit == "line":
                self._skip("a comment", number)
            elif footers < self._most_footers and self._totals.is_footer(number, cells, keeps):
                waiting.append((number, cells))
                footers += 1
            else:
                if waiting:
                    yield from self._inside(waiting)
                    waiting, footers = [], 0
                yield (number, cells) if len(cells) == width else self._fitted(number, cells)
        yield from self._below(waiting)

    def _inside(self, waiting: list[Record]) -> Iterator[Record]:
        width = len(self.names)
        for number, cells in waiting:
            is_row = len(cells) >= width or width == 1 or self._unit == "row"
            if _first_word(cells):
                if not self.keeps_rows and self._totals.is_subtotal(number, cells):
                    raise DataError(f"{self._at(number)} is a subtotal. Remove it. {_to_keep()}")
                yield self._fitted(number, cells)
            elif self.keeps_rows and is_row:
                yield number, [""] * width
            else:
                self._skip("an empty row", number)

    def _below(self, waiting: list[Record]) -> Iterator[Record]:
        """A word that repeats is a category, and several empty rows are a sheet's cleared cells."""
        width = len(self.names)
        words = Counter(_first_word(cells) for _, cells in waiting if len(cells) >= width > 1)
        for number, cells in waiting:
            if not (word := _first_word(cells)):
                if self.keeps_rows and len(cells) >= width and words[""] == 1:
                    yield number, [""] * width
            elif len(cells) == width and words[word] > 1:
                yield number, cells
            else:
                what = f"{quoted(word)}, as a total or a note below the table"
                notice(f"{self._at(number)}: skipped {what}. {_to_keep()}")

    def _fitted(self, number: int, cells: list[str]) -> Record:
        width = len(self.names)
        if _last_filled(cells) > width and len(cells) == self._padded_width:
            self._skip(f"text beyond column {width}, which the first rows lack", number)
        elif _last_filled(cells) > width or (len(cells) < width and self._unit == "line"):
            advice = ""
            if self.origin.delimiter == "\t" and len(" ".join(cells).split()) == width:
                advice = f" If spaces also part the cells, use {option('delimiter', 'space')}."
            elif self._unit == "line" and len(cells) > width:
                advice = f" A cell that holds {self.origin.delimiter!r} needs quotation marks."
            raise DataError(
                f"{self._at(number)}, column {min(len(cells), width) + 1}: found "
                f"{counted(len(cells), 'cell')}, but the table has {counted(width, 'column')}.{advice}"
            )
        return number, (cells + [""] * width)[:width]

    def _skip(self, reason: str, number: int) -> None:
        first, count = self._skipped.get(reason, (number, 0))
        self._skipped[reason] = first, count + 1

    def _at(self, number: int) -> str:
        return f"{self._name}, {self._unit} {number}"


def _to_keep() -> str:
    return f"If it is data, use {option('all_rows', True)}."


def _first_word(cells: list[str]) -> str:
    return next(filter(None, map(str.strip, cells)), "")


def _values(cells: list[str]) -> list[Any]:
    return [getattr(cell, "value", cell) for cell in cells]


def _has_row_names(header: list[str], body: list[list[str]]) -> bool:
    """R writes no name above the row names, which are distinct words or whole numbers."""
    firsts = {cells[0] for cells in body if len(cells) == len(header) + 1}
    fits = len(firsts) == len(body) > 1 and bool(header[-1]) and any(cells[-1] for cells in body)
    return fits and all(first.isdecimal() or is_word(first) for first in firsts)


def _last_filled(cells: list[str]) -> int:
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)
