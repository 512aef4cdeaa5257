"""Find where a table starts: below any title, and with or without a header."""

import math
import re
from collections import Counter
from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mercer._messages import quoted
from mercer._tables.cells.dates import as_iso
from mercer._tables.cells.names import loose
from mercer._tables.cells.numbers import read_number
from mercer._tables.cells.reader import MISSING, NO_VALUE, TRUTH, text_of

_TITLE_ROWS = 40  # at most
_UNIT = re.compile(r"[(\[].*|.*[/°%$€£].*|[kcmµ]?[gmlsVW][23²³]?|[A-Z]{3}|h|min|days|years")
_JUDGED = 40, 60  # rows and columns that decide what a row of data looks like
_FEWEST_ROWS = 5  # that can show a first row to be unusual


class Expected(NamedTuple):
    """What the caller knows of the data, which settles what the file leaves open."""

    names: Collection[str] = ()  # of columns; they help to find the header
    words: Collection[str] = ()  # categories; with one such as "Average", no row is a total
    libsvm: bool = False  # then a line of one number is a label
    header: Collection[str] = ()  # all the names of the training file, which may be numbers


class Start(NamedTuple):
    """Positions among the records that are not blank."""

    header: int | None
    data: int
    units: bool = False  # whether a row of units lies between the two


def are_made_up(names: Collection[str]) -> bool:
    """Whether these are the names that columns get from a file with no header."""
    return bool(names) and all(re.fullmatch("column[0-9]+", name) for name in names)


def is_value(cell: str) -> bool:
    return not math.isnan(_number(cell)) or cell.lower() in TRUTH or as_iso(cell)[0] is not None


def _is_word(cell: str) -> bool:
    return bool(cell) and cell not in MISSING and not (NO_VALUE.fullmatch(cell) or is_value(cell))


def find_start(
    records: list[list[str]], header: bool | None, at_top: bool, expected: Expected
) -> Start:
    """`at_top` says that there is no title."""
    rows = [[text_of(cell) for cell in record] for record in records]
    candidates = rows[: 1 if at_top else _TITLE_ROWS]
    used, at = _used_columns(rows[len(rows) // 2 :]), None
    if header is not False:
        at = _row_with_all(candidates, expected.header)
        at = _row_with_names(candidates, expected.names, len(used)) if at is None else at
    if at is None:
        # Only the first name may be blank, as it is above the index of a saved DataFrame.
        needed = used[1:] or used
        full = (i for i, row in enumerate(candidates) if all(_cell(row, j) for j in needed))
        wide = (i for i, row in enumerate(candidates) if 2 * _filled(row) > len(used))
        first = next(wide, 0)
        at = next(full, first)
        presumed = not are_made_up(expected.names)  # a model trained with no header expects none
        if header is False or not _is_header(rows[at], rows[at + 1 :], presumed):
            at = first
            if header is False or not (header or _is_header(rows[at], rows[at + 1 :], presumed)):
                return Start(None, _first_of_data(rows, at))
    units = len(rows) > at + 2 and _is_units(rows[at + 1], rows[at + 2 :])
    return Start(at, at + 1 + units, units)


def signs_of_header(records: list[list[str]]) -> list[str]:
    """Return how a first row that holds numbers differs from the rows below it."""
    row, *body = ([text_of(cell) for cell in record] for record in records)
    if len(body) < _FEWEST_ROWS or not (valued := _valued_columns(body)):
        return []
    numbers = np.array([[_number(_cell(each, at)) for at in valued] for each in (row, *body)])
    numbers = numbers[:, np.isfinite(numbers[0]) & np.isfinite(numbers[1:]).any(axis=0)]
    if not numbers.size:
        return []
    signs, steps = [], np.diff(numbers)
    in_order = np.logical_or((steps > 0).all(axis=1), (steps < 0).all(axis=1))
    even = np.isclose(steps, steps[:, :1]).all(axis=1) & in_order
    # By chance, one row in 360 has six numbers in order.
    for rows, fewest in ((even, 3), (in_order, 6)):
        if len(numbers[0]) >= fewest and rows[0] and rows[1:].mean() < 0.1:
            signs = ["its numbers run in order"]
    low, high = np.nanmin(numbers[1:], axis=0), np.nanmax(numbers[1:], axis=0)
    beyond = np.maximum(low - numbers[0], numbers[0] - high) > high - low
    if beyond.mean() > 0.5:
        signs.append("its numbers lie far outside their columns' ranges")
    for at in sorted({0, len(row) - 1} - set(valued)):
        labels = {_cell(other, at) for other in body}
        if _is_word(row[at]) and row[at] not in labels and 4 * len(labels) <= len(body):
            return [*signs, f"{quoted(row[at])} is not among its column's labels"]
    return signs


def _number(cell: str) -> float:
    point, comma, _ = read_number(cell)
    return comma if math.isnan(point) else point


def _used_columns(rows: list[list[str]]) -> list[int]:
    """Return the columns that hold data, less any at the end that hold only stray cells."""
    counts = Counter(at for row in rows for at, cell in enumerate(row) if cell)
    used = sorted(counts)
    while len(used) > 2 and 10 * counts[used[-1]] <= len(rows):
        used.pop()
    return used


def _row_with_all(rows: list[list[str]], names: Collection[str]) -> int | None:
    """Return the first row that is wide enough for these names, if it holds just them."""
    at = next((at for at, row in enumerate(rows) if _filled(row) >= len(names)), None)
    return at if at is not None and sorted(filter(None, rows[at])) == sorted(names) else None


def _cell(row: list[str], at: int) -> str:
    return row[at] if at < len(row) else ""


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _first_of_data(rows: list[list[str]], first: int) -> int:
    """Rows with many empty cells are data too, if they hold a value or a later row's word."""
    below = rows[first : first + _JUDGED[0]]
    while first and len(row := rows[first - 1]) >= len(rows[first]):
        repeats = any(c and c == _cell(other, j) for other in below for j, c in enumerate(row))
        if not (repeats or any(map(is_value, row[: _JUDGED[1]]))):
            break
        first -= 1
    return first


def _row_with_names(rows: list[list[str]], known: Collection[str], width: int) -> int | None:
    wanted = {loose(name) for name in known}
    wordy = any(map(_is_word, wanted))
    scores = [(len(wanted & {loose(cell) for cell in row}), _filled(row)) for row in rows]
    matches, filled = best = max(scores)
    # A few numbers, such as --target 3, turn up in rows of data by chance.
    complete = matches == len(wanted) > (1 if filled == matches else 3)
    if not (wordy or complete) or 2 * matches < max(len(wanted), 1):
        return None
    return scores.index(best) if 2 * filled >= width else None


def _valued_columns(body: list[list[str]]) -> list[int]:
    sample = body[:: len(body) // _JUDGED[0] + 1]
    width = max(map(len, sample), default=0)
    some = sorted({*range(min(width, _JUDGED[1])), *range(max(width - 5, 0), width)})
    return [
        at for at in some if sum(is_value(c := _cell(row, at)) - _is_word(c) for row in sample) > 0
    ]


def _is_header(row: list[str], body: list[list[str]], presumed: bool) -> bool:
    """`presumed` is the answer where all is text, and nothing tells."""
    body = [other for other in body if other != row]  # files joined end to end repeat their header
    if not body:
        return presumed and not any(map(is_value, row))
    valued = _valued_columns(body)
    words = sum(_is_word(_cell(row, at)) for at in valued)
    values = [_cell(row, at) for at in valued if is_value(_cell(row, at))]
    if words and words >= len(values):
        return True
    others = [at for at in range(min(len(row), _JUDGED[1])) if at not in valued and row[at]]
    if any(row[at] == _cell(other, at) for at in others for other in body):
        return False
    if not values:
        return presumed
    # Names that count up, as in 0,1,2,label or country,2019,2020,2021.
    numbers = [int(value) if re.fullmatch("[0-9]{1,4}", value) else -9 for value in values[:10]]
    counting = len(numbers) >= 3 - bool(words) and all(b == a + 1 for a, b in pairwise(numbers))
    fractions = any("." in _cell(body[0], at) for at in valued)
    return counting and bool(words or others or fractions)


def _is_units(row: list[str], body: list[list[str]]) -> bool:
    valued = _valued_columns(body)
    cells = [_cell(row, at) for at in valued]
    rest = [cell for at, cell in enumerate(row[: _JUDGED[1]]) if at not in valued]
    dashes = set(cells) <= {"-", ""} and "-" in cells and not any(rest) and len(row) > 1
    words = [cell for cell in cells if _is_word(cell)]  # one alone may be a typo
    return (
        (dashes or len(words) > 1 or any(map(_UNIT.fullmatch, words)))
        and not any(is_value(cell) or cell[:1].isdigit() or len(cell) > 20 for cell in cells)
        and all(not _is_word(cell) or cell[0] in "([" for cell in rest)
    )
