"""Find where a table starts: below any title, and with or without a header."""

import math
import re
from collections import Counter
from collections.abc import Collection
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from mercer._tables.cells.dates import as_iso
from mercer._tables.cells.names import loose
from mercer._tables.cells.numbers import read_number
from mercer._tables.cells.reader import MISSING, NO_VALUE, TRUTH
from mercer._utils.arrays import Floats
from mercer._utils.messages import quoted

_TITLE_ROWS, _HEADER_ROWS = 40, 4  # at most
_UNIT = re.compile(r"[(\[].*|.*[/°%$€£].*|[kcmµ]?[gmlsVW][23²³]?|[A-Z]{3}|h|min|days|years")
_JUDGED_ROWS, _JUDGED_COLUMNS = 40, 60  # these decide what a row of data looks like
_FEWEST_ROWS = 5  # that can show a first row to be unusual


class Expected(NamedTuple):
    """What the caller knows of the data, which settles what the file leaves open."""

    names: Collection[str] = ()  # of columns; they help to find the header
    words: Collection[str] = ()  # categories and classes
    libsvm: bool = False  # then a line of one number is a label
    header: Collection[str] = ()  # all the columns of the training file; names may be numbers


def are_made_up(names: Collection[str]) -> bool:
    """Whether these are the names that columns get from a file with no header."""
    return bool(names) and all(re.fullmatch("column[0-9]+", name) for name in names)


def written(names: Collection[str]) -> list[str]:
    return [name for name in names if not are_made_up([name])]


def is_value(cell: str) -> bool:
    return not math.isnan(_number(cell)) or cell.lower() in TRUTH or any(as_iso(cell))


def is_word(cell: str) -> bool:
    return bool(cell) and cell not in MISSING and not (NO_VALUE.fullmatch(cell) or is_value(cell))


def find_start(
    rows: list[list[str]], header: bool | None, at_top: bool, expected: Expected
) -> tuple[int, int]:
    """Return where the table starts, and where its data does. `at_top` says there is no title."""
    candidates = rows[: 1 if at_top else _TITLE_ROWS]
    used = _used_columns(rows[len(rows) // 2 :])
    at = None if header is False else _row_with_names(candidates, expected, len(used))
    if at is None:
        needed = used[1:] or used  # the index of a saved DataFrame has no name
        wide = next((i for i, row in enumerate(candidates) if 2 * _filled(row) > len(used)), 0)
        full = (i for i, row in enumerate(candidates) if all(_cell(row, j) for j in needed))
        presumed = not are_made_up(expected.names)  # a model trained with no header expects none
        found = (i for i in (next(full, wide), wide) if _is_header(rows[i:], presumed))
        at = next(found, wide if header else None)
        if at is None or header is False:
            first = next((i for i in range(wide) if _may_be_data(rows[i], rows[wide])), wide)
            return first, first
    data = at + 1
    while len(rows) > data + 1 and _is_units(rows[data], rows[data + 1 :]):
        data += 1
    # Under a header of several rows, pandas gives the index's name a row of its own.
    named = takewhile(lambda row: is_word(row[0]), rows[data:-1][:_HEADER_ROWS])
    for below, row in enumerate(named, data):
        is_name_alone = _filled(row) == 1 and len(rows[at]) > 1
        if below > 1 and is_name_alone and 0 in valued_columns(rows[below + 1 :]):
            return at, below + 1
    return at, data


def sign_of_header(rows: list[list[str]]) -> str | None:
    """Return how a first row that seems to be data differs from the rows below it, if it does."""
    row, *body = rows
    valued = valued_columns(body)
    columns = [at for at in valued if np.isfinite(_number(_cell(row, at)))]
    for at in [at for at in (0, len(row) - 1) if at not in valued and is_word(row[at])]:
        if row[at] in (labels := {_cell(other, at) for other in body}):
            return None
        if columns and len(body) >= max(4 * len(labels), _FEWEST_ROWS):
            return f"{quoted(row[at])} is not among its column's labels"
    for at in valued:
        if is_word(word := _cell(row, at)) and all(word != _cell(other, at) for other in body):
            return f"{quoted(word)} is not a number or a date, as the cells below it are"
    if len(body) < _FEWEST_ROWS or not columns:
        return None
    steps = np.diff(numbers := numbers_of(rows, columns))
    in_order = np.logical_or((steps > 0).all(axis=1), (steps < 0).all(axis=1))
    even = np.isclose(steps, steps[:, :1]).all(axis=1) & in_order
    # By chance, one row in 360 has six numbers in order.
    for ordered, fewest in ((even, 3), (in_order, 6)):
        if len(columns) >= fewest and ordered[0] and ordered[1:].mean() < 0.1:
            return "its numbers run in order"
    low, high = np.fmin.reduce(numbers[1:]), np.fmax.reduce(numbers[1:])
    if (np.maximum(low - numbers[0], numbers[0] - high) > high - low).mean() > 0.5:
        return "its numbers lie far outside their columns' ranges"
    are_names = len(set(row)) == len(row) and all(row[at].isdecimal() for at in columns)
    has_decimals = (numbers[1:] % 1 > 0).any(axis=1).mean() > 0.98
    return "it has whole numbers above decimals" if are_names and has_decimals else None


def numbers_of(rows: list[list[str]], columns: list[int]) -> Floats:
    return np.array([[_number(_cell(row, at).strip()) for at in columns] for row in rows])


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


def _cell(row: list[str], at: int) -> str:
    return row[at] if at < len(row) else ""


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _may_be_data(row: list[str], below: list[str]) -> bool:
    return len(row) >= len(below) and not (is_word(row[0]) and is_value(below[0]))


def _row_with_names(rows: list[list[str]], expected: Expected, width: int) -> int | None:
    names = sorted(written(expected.header))
    for at, row in enumerate(rows):
        if sorted(filter(None, row)) == names:
            return at
    wanted = {loose(name) for name in expected.names}
    wordy = any(map(is_word, wanted))
    scores = [(len(wanted & {loose(cell) for cell in row}), _filled(row)) for row in rows]
    matches, filled = best = max(scores)
    # A few numbers, such as --target 3, turn up in rows of data by chance.
    complete = matches == len(wanted) and matches >= (2 if filled == matches else 4)
    if not (wordy or complete) or 2 * matches < max(len(wanted), 1):
        return None
    return scores.index(best) if 2 * filled >= width else None


def valued_columns(body: list[list[str]]) -> list[int]:
    sample = body[:: len(body) // _JUDGED_ROWS + 1]
    width = max(map(len, sample), default=0)
    some = sorted({*range(min(width, _JUDGED_COLUMNS)), *range(max(width - 5, 0), width)})
    columns = {at: [_cell(row, at) for row in sample] for at in some}
    return [at for at in some if sum(map(is_value, columns[at])) > sum(map(is_word, columns[at]))]


def _is_header(rows: list[list[str]], presumed: bool) -> bool:
    """Judge the first row. `presumed` is the answer where all is text, and nothing tells."""
    row = rows[0]
    body = [other for other in rows if other != row]  # files joined end to end repeat their header
    if not body:
        return presumed and not any(map(is_value, row))
    valued = valued_columns(body)
    words = sum(is_word(_cell(row, at)) for at in valued)
    values = [_cell(row, at) for at in valued if is_value(_cell(row, at))]
    if words and words >= len(values):
        return True
    others = [at for at in range(min(len(row), _JUDGED_COLUMNS)) if at not in valued and row[at]]
    if any(row[at] == _cell(other, at) for at in others for other in body):
        return False
    if not values:
        return presumed
    # Names that count up, as in 0,1,2,label or country,2019,2020,2021.
    numbers = [int(value) for value in values[:10] if re.fullmatch("[0-9]{1,4}", value)]
    counting = len(numbers) == len(values[:10]) and all(np.diff(numbers) == 1)
    fractions = any("." in _cell(body[0], at) for at in valued)
    return counting and len(numbers) >= (2 if words else 3) and bool(words or others or fractions)


def _is_units(row: list[str], body: list[list[str]]) -> bool:
    valued = valued_columns(body)
    cells = [_cell(row, at) for at in valued]
    rest = [cell for at, cell in enumerate(row[:_JUDGED_COLUMNS]) if at not in valued]
    words = [cell for cell in cells if is_word(cell)]  # one alone may be a typo
    dashes = set(cells) - {""} == {"-"} and not any(rest) and len(row) > 1
    return (
        (dashes or len(words) > 1 or any(map(_UNIT.fullmatch, words)))
        and not any(is_value(cell) or cell[:1].isdigit() or len(cell) > 20 for cell in cells)
        and all(not is_word(cell) or cell[0] in "([" for cell in rest)
    )
