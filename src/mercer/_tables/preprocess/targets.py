"""Read the targets of a table as its estimator takes them, and tell classes from quantities."""

import re
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import column_or_1d

from mercer._tables.cells.kinds import FEW, kind_of, texts_identify
from mercer._tables.cells.names import check_empty_labels, merge_spellings
from mercer._tables.cells.reader import TRUTH, CellReader, are_whole, is_numeric, text_of
from mercer._utils.arrays import Array, Floats, Mask
from mercer._utils.messages import DataError, counted, notice, quoted
from mercer._utils.samples import as_pandas

MAX_CLASSES = 2000
_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9]{0,14})(\.0*)?")  # not 007, which must come back as it is


def read_targets(
    y: Any, size: int, reader: CellReader, numbers: bool, several: bool
) -> tuple[list[str], list[Array]]:
    """Return the name and the values of each target."""
    columns = [(name_of(y), y)]
    if several:
        columns = [(text_of(name), column) for name, column in output_columns(y)]
    values = [read_target(as_column(column, size), reader, numbers) for _, column in columns]
    return [name for name, _ in columns], values


def read_target(column: Any, reader: CellReader, numbers: bool) -> Array:
    values: Array
    if numbers:
        empty = np.isnan(values := reader.numbers(column))
    elif is_numeric(column := pd.Series(np.asarray(column), column.index, name=column.name)):
        empty = pd.isna(values := column.to_numpy())
    else:
        empty = (values := reader.texts(column).astype(str)) == ""
    if empty.any():
        raise DataError(
            f"{reader.place(column, int(empty.argmax()))}: the target is empty. Drop such rows, or "
            "pass missing=[] if that is a label."
        )
    return values


def output_columns(y: Any) -> list[tuple[Any, Any]]:
    """Return each output's name or number, and its values."""
    if y is None:
        raise ValueError("MultiOutput requires y to be passed, but the target y is None.")
    y = y.toarray() if sparse.issparse(y) else as_pandas(y)
    y = y if hasattr(y, "iloc") else np.asarray(y)
    if y.ndim != 2 or not y.shape[1]:
        raise ValueError(f"y must have a column for each output. Got the shape {y.shape}.")
    return list(y.items() if hasattr(y, "iloc") else enumerate(y.T))


def check_class_count(classes: int) -> None:
    if classes > MAX_CLASSES:
        raise DataError(f"The target has {classes:,} classes, and the limit is {MAX_CLASSES:,}.")


def name_of(y: Any) -> str:
    return "" if getattr(y, "name", None) is None else text_of(y.name)


def target_columns(y: Any, size: int) -> list[Any]:
    """Return a Series for each target, as it was given."""
    if y is None:
        return []
    columns = [column for _, column in output_columns(y)] if np.ndim(y) == 2 else [y]
    return [as_column(column, size) for column in columns]


def copies_of(targets: list[Any], table: Any) -> list[str]:
    """Return the names of the columns that are a target itself."""
    named = ((name_of(y), y) for y in targets if name_of(y) in table)
    return [name for name, y in named if np.array_equal(table[name].astype(str), y.astype(str))]


def as_column(y: Any, size: int) -> Any:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    y = as_pandas(y)
    column = y if isinstance(y, pd.Series) else pd.Series(column_or_1d(y, warn=True))
    if len(column) != size:
        raise ValueError(f"X has {size} rows, and y has {len(column)}.")
    return column.rename("y") if column.name is None else column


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
