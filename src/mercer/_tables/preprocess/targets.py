"""Read the targets of training, telling classes from quantities, and the true values of new rows."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import column_or_1d

from mercer._tables.cells.kinds import FEW, kind_of, texts_identify
from mercer._tables.cells.names import Lookup, check_empty_labels, merge_spellings
from mercer._tables.cells.reader import TRUTH, CellReader, are_whole, is_numeric, text_of
from mercer._utils.arrays import Array, Floats, Indices, Mask
from mercer._utils.messages import (
    DataError,
    counted,
    for_reader,
    kind_option,
    listed,
    notice,
    quoted,
)
from mercer._utils.samples import as_pandas

MAX_CLASSES = 2000
_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9]{0,14})(\.0*)?")  # not 007, which must come back as it is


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


def read_partly(column: Any, reader: CellReader, numbers: bool) -> Array:
    """As `read_target`, for one of several targets, whose empty cells are missing labels."""
    known = ~np.isnan(reader.numbers(column)) if numbers else reader.texts(column) != ""
    return with_gaps(read_target(column[known].infer_objects(), reader, numbers), known)


def with_gaps(values: Array, known: Mask) -> Array:
    """Spread the values over the known rows. The others get NaN, or None beside what is no float."""
    if known.all():
        return values
    spread = np.full(known.size, np.nan if values.dtype.kind == "f" else None)
    spread[known] = values
    return spread


def labelled(y: Any) -> tuple[Indices, Array]:
    """The way back: return the rows that have a label, and those labels in their own type."""
    if (rows := np.flatnonzero(~pd.isna(y))).size == len(y):
        return rows, np.asarray(y)
    return rows, np.array(pd.Series(y).iloc[rows].tolist())


def output_columns(y: Any) -> list[tuple[Any, Any]]:
    """Return each output's name or number, and its values."""
    if y is None:
        raise ValueError("MultiOutput requires y to be passed, but the target y is None.")
    y = y.toarray() if sparse.issparse(y) else as_pandas(y)
    if np.ma.is_masked(y):
        y = np.where(y.mask, None, y.data)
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
    """Return whether the targets hold classes, their values, and which rows have any.

    `given` has the kinds that the user chose, and `classes` is None if the task is open.
    """
    kinds, choice = [_given_kind(column, X, given, reader) for column in columns], ""
    if classes is None:
        classes, choice = hold_classes(columns, kinds, reader)
    read = [
        read_cells(c, reader, classes, kind == "category")
        for c, kind in zip(columns, kinds, strict=True)
    ]
    kept = np.any([known for _, known in read], axis=0)
    ys = []
    for column, (values, known) in zip(columns, read, strict=True):
        if not known.any():
            raise DataError(f"The target {quoted(column.name)} is empty in every row.")
        own = with_gaps(values[known], known[kept])
        ys.append(pd.Series(own, column.index[kept], name=column.name))
    if not kept.all():
        mention_unlabelled(columns[0][~kept], int((~kept).sum()), reader)
    if classes:
        for y in ys:
            check_class_count(count := y.nunique())
            if count < 2:
                raise DataError(
                    f"The target {y.name!r} is {str(y.dropna().iloc[0])!r} in every row: nothing to learn."
                )
    if choice:
        notice(choice)
    return classes, ys, kept


def hold_classes(
    columns: list[Any], kinds: Sequence[str | None], reader: CellReader
) -> tuple[bool, str]:
    """Return whether the targets call for classification, and a notice that says why."""
    guesses = [_holds_classes(c, reader, kind) for c, kind in zip(columns, kinds, strict=True)]
    names = {guess: c.name for c, (guess, _) in zip(columns, guesses, strict=True)}
    if len(names) > 1:
        raise DataError(
            f"The target {quoted(names[True])} looks like classes, and {quoted(names[False])} like "
            f"numbers. Say which all are with {_as_task(names[False], True)} or "
            f"{_as_task(names[True], False)}, or train a model for each."
        )
    return guesses[0]


def _as_task(name: Any, classes: bool) -> str:
    """Say how to take this target as classes, or as numbers."""
    estimator = "SVC(kernel='learned', loss='squared_hinge')"
    if not classes:
        estimator = "SVR(kernel='learned', loss='squared_epsilon_insensitive', epsilon=0)"
    return for_reader(estimator, kind_option(str(name), "category" if classes else "number"))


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
    as_classes = _as_task(column.name, True)
    if kind == "date":
        raise DataError(
            f"The target {name} holds dates. To take them as classes, use {as_classes}."
        )
    texts = reader.texts(column)
    texts = texts[texts != ""]
    if kind != "number" or {text.lower() for text in set(texts)} <= TRUTH.keys():
        if len(texts) > 2 * FEW and texts_identify(texts) and given is None:
            raise DataError(
                f"The target {name} has {len(set(texts)):,} different values in {len(texts):,} rows, "
                f"such as {quoted(texts[0])}. If they really are classes, use {as_classes}."
            )
        return True, f"Chose classification, since {name} holds labels."
    values = reader.numbers(column)
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    whole = are_whole(levels)
    few = levels.size <= 2 or (whole and levels.size <= min(FEW, counts.sum() / 2))
    # Classes numbered from 0 or 1 and of like sizes, as with letters; counts and ages tail off.
    numbered = whole and not few and levels[0] in (0, 1) and levels[-1] - levels[0] < levels.size
    even = numbered and counts.min() >= max(5, counts.mean() / 3)
    why = f"since {name} has {counted(levels.size, 'different number')}. For the other task, use"
    classes = given is None and bool(few or even)
    task = "classification" if classes else "regression"
    return classes, f"Chose {task}, {why} {_as_task(column.name, not classes)}."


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


def named_class(text: str, classes: Array) -> Any:
    """Return the class that --positive names."""
    if (at := Lookup([text_of(label) for label in classes.tolist()]).find(text)) < 0:
        raise DataError(f"--positive {text} is not one of the classes {listed(classes.tolist())}.")
    return classes.tolist()[at]


class Answers:
    """Gathers the true values of each output, from the rows that have any."""

    def __init__(self, outputs: list["TrueLabels"], reader: CellReader) -> None:
        self._outputs, self._parts, self._reader = outputs, list[list[Array]](), reader
        self._first_empty: Any = None
        self._empty = 0

    def add(self, columns: list[Any]) -> Mask:
        """Return which of these rows have an answer."""
        read = [each.read(column) for each, column in zip(self._outputs, columns, strict=True)]
        kept: Mask = np.any([known for _, known in read], axis=0)
        self._parts.append([with_gaps(values[known], known[kept]) for values, known in read])
        if not kept.all() and self._first_empty is None:
            self._first_empty = columns[0][~kept].iloc[:1]
        self._empty += int((~kept).sum())
        return kept

    def all(self) -> list[Array]:
        if self._empty:
            mention_unlabelled(self._first_empty, self._empty, self._reader)
        columns = map(np.concatenate, zip(*self._parts, strict=True))
        return [each.checked(values) for each, values in zip(self._outputs, columns, strict=True)]


class TrueLabels:
    """Reads one output's true values. `anomaly` is the label that a one-class model is to flag."""

    def __init__(
        self,
        labels: Array | None,
        reader: CellReader,
        trained_mark: str | None,
        anomaly: str | None,
    ) -> None:
        self._reader, self._mark, self._anomaly = reader, trained_mark, anomaly
        self._classes = None if labels is None else labels.tolist()
        self._lookup = Lookup([text_of(label) for label in self._classes or ()])
        self._unknown: dict[str, None] = {}
        self._normal = set[str]()

    def read(self, column: Any) -> tuple[Array, Mask]:
        """Return the values, and which rows have one."""
        if self._anomaly is not None:  # as in training, a row with no label counts as normal
            cells, lookup = self._reader.distinct(column), Lookup([self._anomaly])
            self._normal.update(filter(None, cells.texts[:FEW]))
            marks = np.array([-1 if lookup.find(text) == 0 else 1 for text in cells.texts])
            return marks[cells.codes], np.ones(len(column), bool)
        if self._classes is None:
            known = ~np.isnan(values := self._reader.numbers(column, trained_mark=self._mark))
        else:
            cells = self._reader.distinct(column)
            values = np.array([self._label(text) for text in cells.texts], object)[cells.codes]
            known = cells.present[cells.codes]
        if len(self._unknown) > MAX_CLASSES:
            raise DataError(f"Column {quoted(column.name)} does not hold the model's classes.")
        return values, known

    def checked(self, values: Array) -> Array:
        """Return all the values, after saying what was wrong with any."""
        if self._anomaly is not None and len(self._normal) > 1 and not (values < 0).any():
            raise DataError(
                f"No row has the label {quoted(self._anomaly)}. Say with --positive which of "
                f"{listed(sorted(self._normal))} marks an anomaly, or remove the labels."
            )
        if self._unknown and not pd.Index(values).isin(self._classes).any():
            raise DataError(
                f"The labels are {listed(self._unknown)}, but the model's are "
                f"{listed(self._classes or ())}."
            )
        if self._unknown:
            notice(
                f"The model never saw the labels {listed(self._unknown)}, so those rows are wrong."
            )
        return values

    def _label(self, text: str) -> Any:
        if (at := self._lookup.find(text)) >= 0 and self._classes is not None:
            return self._classes[at]
        if text:
            self._unknown[text] = None
        return text
