"""Split delimited text into records, each with the line on which it starts."""

import copy
import csv
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice, tee

from mercer._tables.cells.numbers import read_number
from mercer._tables.read.header import is_value
from mercer._tables.read.source import MAX_LINE
from mercer._utils.messages import DataError, notice, option, quoted

Record = tuple[int, list[str]]

DELIMITERS = "\t;|,"  # in order of preference: 1,5;2,5 splits evenly at either
_NAMED = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_QUOTED_OR_BLANKS = re.compile(r'((?<!\S)"(?:[^"]|"")*"?)|\s+')
_SPACED_NUMBERS = re.compile(r"(?<![^\t]) *[-+.,\d]+ +[-+.,\d?]+(?!\S)[^\t]*")
_LONGEST_CELL = 10_000  # lines


def delimiter_named(text: str) -> str:
    if text.lower() == "none":
        return ""
    delimiter = _NAMED.get(text.lower(), text)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise DataError(f"The delimiter must be one character, tab, space or none. Got {text!r}.")
    return delimiter


def usual_width(rows: Iterable[list[str]]) -> tuple[int, float]:
    """Return the commonest number of cells, and the share of the rows that have it."""
    widths = Counter(len(row) for row in rows if any(map(str.strip, row)))
    width = max(widths, key=lambda each: (widths[each], each), default=0)
    return width, widths[width] / max(widths.total(), 1)


def sniff(head: list[str], quotes: bool) -> tuple[str, int]:
    """Return the delimiter that splits these lines most evenly, and their width.

    A file of one column has the delimiter "".
    """
    best, evenness = ("", 1), 0.0
    for delimiter in DELIMITERS:
        width, share = measure(head, delimiter, quotes)
        if width > 1 and share > evenness:
            best, evenness = (delimiter, width), share
    first = next((line for line in head if line.strip()), "")
    if evenness >= 0.7 or (best[0] and best[0] in first):
        return best
    width, share = measure(head, " ", quotes)
    words = [word for line in head[-20:] for word in line.split()[:20]]
    numbers = sum(not math.isnan(read_number(word).point) for word in words)
    is_even = width > 1 and share >= 0.9 and len(first.split()) > 1
    return (" ", width) if is_even and numbers >= len(words) / 4 else ("", 1)


def question_tabs(name: str, head: list[str]) -> None:
    """Refuse to choose where a tab seems to be the delimiter, but spaces part numbers in the cells."""
    lines = [line for line in head if line.strip()][-20:]
    found = (cell.strip() for line in lines for cell in _SPACED_NUMBERS.findall(line[:2000]))
    cells = [cell for cell in found if not is_value(cell)]
    if len(cells) >= max(len(lines) - 1, 1) and measure(head, " ", quotes=True)[1] >= 0.9:
        raise DataError(
            f"{name} has tabs between cells, but also spaces between numbers, as in "
            f"{quoted(cells[-1])}. Say {option('delimiter', 'space')} if both part the cells, or "
            f"{option('delimiter', 'tab')} if only tabs do."
        )


def measure(head: list[str], delimiter: str, quotes: bool) -> tuple[int, float]:
    lines = [line for line in head if not line.startswith(("#", "```"))] or head
    splitter = Splitter("", delimiter, quotes, width=None)
    return usual_width(cells for _, cells in splitter.records(lines))


class Splitter:
    """Reads quotes as RFC 4180 does where that fits the table's width, and as text where not.

    Hand-made files have cells such as `"Hi` that would otherwise swallow the rows below them.
    """

    def __init__(self, name: str, delimiter: str, quotes: bool, width: int | None) -> None:
        """With no width, the lines are only being sized up, and nothing is reported."""
        self._name, self._delimiter, self._quotes, self._width = name, delimiter, quotes, width
        cut = delimiter or "\x1f"  # the csv module needs one
        self._reader = partial(csv.reader, delimiter=cut, skipinitialspace=True, strict=True)
        self._padding = re.compile(rf'" +(?={re.escape(cut)}|\r?$)')
        self._told = False
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))

    def records(self, lines: Iterable[str], first: int = 1) -> Iterator[Record]:
        (lines,) = tee(lines, 1)  # a copy of this can read ahead
        numbered = enumerate(lines, first)
        for number, line in numbered:
            if self._quotes and '"' in line:
                cells, further = self._quoted(number, line, lines)
                list(islice(numbered, further))
            else:
                cells = self._plain(line)
            yield number, cells

    def _plain(self, line: str) -> list[str]:
        if self._delimiter == " ":
            return line.split()
        line = line.rstrip("\r\n")
        if not self._delimiter:
            return [line] if line.strip() else []
        return line.split(self._delimiter) if line else []

    def _quoted(self, number: int, line: str, below: Iterator[str]) -> tuple[list[str], int]:
        """Return the cells of the record that starts here, and how many more lines it spans."""
        start = line
        if self._delimiter == " ":  # the csv module takes one delimiter, so tabs become spaces
            start = _QUOTED_OR_BLANKS.sub(lambda match: match[1] or " ", line.strip()) + "\n"
        reader = self._reader(chain([start], islice(copy.copy(below), _LONGEST_CELL)))
        try:
            cells = next(reader)
        except csv.Error:
            return self._mended(line, number), 0
        if not (further := reader.line_num - 1):
            return cells, 0
        width = self._width or len(cells)
        fits = [
            len(self._plain(each)) == width for each in (line, *islice(copy.copy(below), further))
        ]
        if (all(fits) and self._delimiter == "\t") or (fits[0] and len(cells) < width):
            return self._mended(line, number), 0
        if all(fits) and self._width is not None and not self._told:
            self._told = True
            notice(
                f"{self._name}, line {number}: a quoted cell spans {len(fits)} lines that look like "
                f"rows of their own. If they are, use {option('quotes', False)}."
            )
        return cells, further

    def _mended(self, line: str, number: int) -> list[str]:
        for text, escape in ((self._padding.sub('"', line), None), (line, "\\")):
            with suppress(csv.Error):
                return next(self._reader([text], escapechar=escape))
        cells = self._plain(line)
        if self._width is not None and len(cells) > self._width:
            raise DataError(
                f"{self._name}, line {number}: a quotation mark is not closed, or is followed by "
                'more text. Inside a quoted cell it is written "".'
            )
        return cells
