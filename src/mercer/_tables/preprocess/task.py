"""Read the target, and tell classes from quantities."""

import re
from typing import Any

import numpy as np
import pandas as pd

from mercer._arrays import Array, Floats, Mask
from mercer._messages import DataError, counted, notice, quoted
from mercer._tables.cells.kinds import FEW, kind_of, texts_identify
from mercer._tables.cells.labels import check_empty_labels, merge_spellings
from mercer._tables.cells.reader import TRUTH, CellReader, are_whole, is_numeric, text_of
from mercer._tables.preprocess.targets import check_class_count

_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9]{0,14})(\.0*)?")  # not 007, which must come back as it is


def training_targets(
    columns: list[Any], X: Any, given: dict[str, str], reader: CellReader, classes: bool | None
) -> tuple[bool, list[Any], Mask]:
    """Return whether the targets hold classes, their values, and which rows have them all.

    `given` has the kinds that the user chose, and `classes` is None if the task is open.
    """
    kinds, choice = [_given_kind(column, X, given, reader) for column in columns], ""
    if classes is None:
        guesses = [_holds_classes(c, reader, kind) for c, kind in zip(columns, kinds, strict=True)]
        names = {guess: quoted(c.name) for c, (guess, _) in zip(columns, guesses, strict=True)}
        if len(names) > 1:
            raise DataError(
                f"The target {names[True]} looks like classes, and {names[False]} like numbers. "
                "Say which all are with -e svc or -e svr, or train a model for each."
            )
        classes, choice = guesses[0]
    read = [
        read_cells(c, reader, classes, kind == "category")
        for c, kind in zip(columns, kinds, strict=True)
    ]
    kept = np.ones(len(columns[0]), bool)
    for column, (_, known) in zip(columns, read, strict=True):
        if not (known & kept).any():
            others = " that has the other targets" if known.any() else ""
            raise DataError(f"The target {quoted(column.name)} is empty in every row{others}.")
        if (dropped := kept & ~known).any():
            mention_unlabelled(column[dropped], int(dropped.sum()), reader)
        kept &= known
    ys = [
        pd.Series(values[kept], column.index[kept], name=column.name)
        for column, (values, _) in zip(columns, read, strict=True)
    ]
    if classes:
        for y in ys:
            check_class_count(count := y.nunique())
            if count < 2:
                raise DataError(
                    f"The target {y.name!r} is {str(y.iloc[0])!r} in every row: nothing to learn."
                )
    if choice:
        notice(choice)
    return classes, ys, kept


def _given_kind(column: Any, X: Any, kinds: dict[str, str], reader: CellReader) -> str | None:
    if (given := kinds.get(column.name)) not in (None, "number", "category"):
        raise DataError(f"The target {column.name!r} cannot also be given to --{given}.")
    if not is_numeric(column) and reader.distinct(column, valued=True).numbers().in_doubt.any():
        for name in X.columns[:50]:  # they may show what a target of 1.200 means
            reader.survey(X[name], kinds.get(name) or kind_of(X[name], reader))
    return given


def _holds_classes(column: Any, reader: CellReader, given: str | None) -> tuple[bool, str]:
    """Return whether the target calls for classification, and a notice that says why."""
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
        return True, f"Chose classification, since {name} holds labels."
    values = reader.numbers(column)
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    whole = are_whole(levels)
    few = levels.size <= 2 or (whole and levels.size <= min(FEW, counts.sum() / 2))
    # Classes numbered from 0 or 1 and of like sizes, as with letters; counts and ages tail off.
    numbered = whole and not few and levels[0] in (0, 1) and levels[-1] - levels[0] < levels.size
    even = numbered and counts.min() >= max(5, counts.mean() / 3)
    why = f"since {name} has {counted(levels.size, 'different number')}. For the other task, use -e"
    if given is None and (few or even):
        return True, f"Chose classification, {why} svr."
    return False, f"Chose regression, {why} svc."


def read_cells(column: Any, reader: CellReader, classes: bool, exact: bool) -> tuple[Array, Mask]:
    """Return the values, and which rows have one. Labels are integers if all look like them."""
    if not classes:
        values = reader.numbers(column)
        return values, ~np.isnan(values)
    cells = reader.distinct(column)
    labels: Array = np.array(cells.texts)
    if all(_WHOLE.fullmatch(text) for text in cells.texts if text):
        labels = np.array([int(float(text or 0)) for text in cells.texts], np.int64)
    else:
        check_empty_labels(column, reader)
        if not exact:
            labels = np.array(merge_spellings(str(column.name), cells, classes=True))
    return labels[cells.codes], cells.present[cells.codes]


def mention_unlabelled(column: Any, count: int, reader: CellReader) -> None:
    """`column` starts with the first of these rows."""
    cell = "" if pd.isna(column.iloc[0]) else text_of(column.iloc[0])
    advice = f" If {cell!r} is a label, use --missing ''." if cell else ""
    notice(f"{reader.place(column, 0)}: left out {counted(count, 'row')} with no target.{advice}")


def read_weights(column: Any, reader: CellReader) -> Floats:
    weights = reader.numbers(column)
    require_all(weights >= 0, column, reader, "a weight must be a number of 0 or more")
    return weights


def require_all(sound: Array, column: Any, reader: CellReader, fault: str) -> None:
    if not sound.all():
        raise DataError(f"{reader.place(column, int(sound.argmin()))}: {fault}.")
