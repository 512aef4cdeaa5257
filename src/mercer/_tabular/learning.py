"""Learn each column's preprocessing from the training rows."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from mercer._arrays import Floats
from mercer._samples import mean_and_deviation
from mercer._tabular.cells import CellReader, is_dated, is_numeric
from mercer._tabular.columns import CategoryColumn, Column, DateColumn, NumberColumn, TextColumn
from mercer._tabular.kinds import is_prose, numbers_identify, texts_identify
from mercer._tabular.labels import respelled
from mercer._tabular.messages import DataError, kind_option, listed, notice

MAX_CATEGORIES = 100_000
USED = ("number", "date", "category", "text")
Scaling = Literal["standard", "largest", "none"]

ASKED, EMPTY, CONSTANT = "left out on request", "it is empty", "it has one value"
IDENTIFIER, PROSE = "its values look like identifiers", "it is free text"
NOT_TEXT, TARGET = "the kernel reads only text", "it is the target"


class Learnt(NamedTuple):
    columns: tuple[Column, ...]
    ignored: dict[str, str]  # the reason, by name


def learn_columns(
    table: Any,
    weights: Floats,
    reader: CellReader,
    given: Mapping[str, str],
    input_kind: str,
    scaling: Scaling,
) -> Learnt:
    """Describe the columns of a typed table, for a kernel that takes `input_kind`."""
    verdicts = {name: verdict_on(table[name], reader, given.get(name)) for name in table}
    if input_kind == "strings":
        verdicts = _only_text(table, reader, verdicts, given)
    elif input_kind == "objects":
        verdicts = {name: "text" if v == PROSE else v for name, v in verdicts.items()}
    elif texts := [name for name, verdict in verdicts.items() if verdict == "text"]:
        raise DataError(f"Column {texts[0]!r} is text, which needs a string kernel.")
    if not any(verdict in USED for verdict in verdicts.values()):
        # With nothing else to go by, 1, 2, 3, ... is the x of a curve and not a row number.
        verdicts |= {
            n: "number" for n in table if verdicts[n] == IDENTIFIER and is_numeric(table[n])
        }
    ignored = {name: verdict for name, verdict in verdicts.items() if verdict not in USED}
    if len(ignored) == len(verdicts):
        reasons = "; ".join(f"{name!r}: {why}" for name, why in list(ignored.items())[:8])
        raise DataError(f"No column is left to learn from{reasons and f' ({reasons})'}.")
    columns = tuple(
        _learn_categories(table[name], reader, exact=name in given)
        if verdict == "category"
        else _learn(table[name], verdict, weights, reader, scaling)
        for name, verdict in verdicts.items()
        if name not in ignored
    )
    return Learnt(columns, ignored)


def report_ignored(table: Any, ignored: Mapping[str, str]) -> None:
    for reason in dict.fromkeys(ignored.values()):
        names = [name for name, why in ignored.items() if why == reason]
        kind = (
            "text" if reason == PROSE else "number" if is_numeric(table[names[0]]) else "category"
        )
        advice = (
            f" {kind_option(names[0], kind)} keeps it." if reason in (IDENTIFIER, PROSE) else ""
        )
        if reason != ASKED:
            each = f"Set aside {listed(names)}{',' if len(names) == 1 else ', each'}"
            notice(f"{each} because {reason}.{advice}")


def centre_and_scale(values: Floats, weights: Floats) -> tuple[float, float]:
    """Return what standardises the values. Where nothing varies the scale is 1."""
    mean, deviation = mean_and_deviation(values, weights)
    return float(mean), float(deviation) or 1.0


def verdict_on(column: Any, reader: CellReader, given: str | None) -> str:
    """Return the column's kind, or the reason to set it aside."""
    if given == "ignore":
        return ASKED
    present = column.dropna()
    if present.empty:
        return EMPTY
    if given:
        return given
    if is_numeric(column) or is_dated(column):
        if present.min() == present.max():  # a mark or nothing is a yes or a no
            return CONSTANT if len(present) == len(column) or is_dated(column) else "category"
        if is_dated(column):
            return "date"
        return IDENTIFIER if numbers_identify(column.name, present.to_numpy(float)) else "number"
    texts = reader.texts(present)
    if column.nunique(dropna=False) == 1:
        return CONSTANT
    if texts_identify(texts):
        return PROSE if is_prose(texts) else IDENTIFIER
    return "category"


def _only_text(
    table: Any, reader: CellReader, verdicts: dict[str, str], given: Mapping[str, str]
) -> dict[str, str]:
    worded = [n for n in table if not (is_numeric(table[n]) or is_dated(table[n]) or n in given)]
    choices = (
        [name for name in table if verdicts[name] == "text"]
        or [name for name in worded if verdicts[name] == PROSE]
        or [name for name in worded if verdicts[name] == IDENTIFIER]
        or [name for name in worded if verdicts[name] == "category"]
    )
    if len(choices) != 1:
        found = f"there are {listed(choices)}" if choices else "there is none"
        advice = f" Choose one: {kind_option(choices[0], 'text')}." if choices else ""
        raise DataError(f"A string kernel reads one column of text, and {found}.{advice}")
    return {n: ASKED if v == ASKED else NOT_TEXT for n, v in verdicts.items()} | {
        choices[0]: "text"
    }


def _learn(column: Any, kind: str, weights: Floats, reader: CellReader, scaling: Scaling) -> Column:
    name = str(column.name)
    if kind == "text":
        return TextColumn(name)
    values = reader.dates(column) if kind == "date" else column.to_numpy(float)
    known = ~np.isnan(values)
    fill = float(np.quantile(values[known], 0.5, weights=weights[known], method="inverted_cdf"))
    # Scaling a rare 0-or-1 flag would let it outweigh every other column.
    if scaling == "none" or (kind == "number" and np.isin(values[known], (0, 1)).all()):
        mean, scale = 0.0, 1.0
    elif scaling == "largest":
        mean, scale = 0.0, float(np.abs(values[known]).max()) or 1.0
    else:
        mean, scale = centre_and_scale(np.where(known, values, fill), weights)
    if kind == "date":
        return DateColumn(name, fill, mean, scale, reader.date_order or reader.orders.get(name, ""))
    return NumberColumn(
        name, fill, mean, scale, reader.units.get(name, ""), reader.mark(name) or ""
    )


def _learn_categories(column: Any, reader: CellReader, exact: bool) -> CategoryColumn:
    name, cells = str(column.name), reader.distinct(column)
    if (size := len(cells.texts) - 1) > MAX_CATEGORIES:
        raise DataError(
            f"Column {name!r} has {size:,} categories, and the limit is {MAX_CATEGORIES:,}. "
            f"Leave it out with {kind_option(name, 'ignore')}."
        )
    texts = cells.texts if exact else respelled(name, cells)
    return CategoryColumn(name, tuple(sorted({texts[at] for at in np.flatnonzero(cells.counts)})))
