"""Read the target, and tell classes from quantities."""

import re
from typing import Any

import numpy as np
import pandas as pd

from mercer._arrays import Array, Mask
from mercer._messages import DataError, counted, notice, place, quoted
from mercer._tables.cells.kinds import FEW, kind_of, texts_identify
from mercer._tables.cells.labels import merge_spellings
from mercer._tables.cells.reader import TRUTH, CellReader, are_whole, text_of

_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9]{0,14})(\.0*)?")  # not 007, which must come back as it is


def holds_classes(column: Any, reader: CellReader, given: str | None) -> tuple[bool, str]:
    """Return whether the target calls for classification, and why."""
    name, kind = quoted(column.name), given or kind_of(column, reader)
    if kind == "date":
        raise DataError(f"The target {name} holds dates. To take them as classes, use -e svc.")
    texts = reader.texts(column)
    texts = texts[texts != ""]
    if kind != "number" or {text.lower() for text in set(texts)} <= TRUTH.keys():
        if len(texts) > 2 * FEW and texts_identify(texts) and given is None:
            raise DataError(
                f"The target {name} has {len(set(texts)):,} different values in {len(texts):,} rows, "
                f"such as {quoted(texts[0])}. If they really are classes, use -e svc."
            )
        return True, f"{name} holds labels"
    column.attrs = column.attrs | {"kind_is_guessed": given is None}
    values = reader.numbers(column)
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    whole = are_whole(levels)
    few = levels.size <= 2 or (whole and levels.size <= min(FEW, counts.sum() / 2))
    # Classes numbered from 0 or 1 and of like sizes, as with letters; counts and ages tail off.
    numbered = whole and not few and levels[0] in (0, 1) and levels[-1] - levels[0] < levels.size
    even = numbered and counts.min() >= max(5, counts.mean() / 3)
    if given is None and (few or even):
        return True, f"{name} has {counted(levels.size, 'different number')}"
    return False, f"{name} has {counted(levels.size, 'different number')}"


def _read(column: Any, reader: CellReader, classes: bool, exact: bool) -> tuple[Array, Mask]:
    """Return the values, and which rows have one. Labels are integers if all look like them."""
    if not classes:
        values = reader.numbers(column)
        return values, ~np.isnan(values)
    cells = reader.distinct(column)
    labels: Array = np.array(cells.texts)
    if all(_WHOLE.fullmatch(text) for text in cells.texts if text):
        labels = np.array([int(float(text or 0)) for text in cells.texts], np.int64)
    elif not exact:
        labels = np.array(merge_spellings(str(column.name), cells))
    return labels[cells.codes], cells.present[cells.codes]


def labelled(column: Any, reader: CellReader, classes: bool, exact: bool) -> tuple[Any, Mask]:
    """Return the target of the rows that have one, and those rows."""
    values, known = _read(column, reader, classes, exact)
    if not known.any():
        raise DataError(f"The target {quoted(column.name)} is empty in every row.")
    if not known.all():
        mention_unlabelled(column, int(known.argmin()), int((~known).sum()))
    return pd.Series(values[known], column.index[known], name=column.name), known


def mention_unlabelled(column: Any, first: int, count: int) -> None:
    cell = "" if pd.isna(column.iloc[first]) else text_of(column.iloc[first])
    advice = f" If {cell!r} is a label, use --missing ''." if cell else ""
    notice(f"{place(column, first)}: left out {counted(count, 'row')} with no target.{advice}")
