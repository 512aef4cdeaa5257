"""Read the target, and tell classes from quantities."""

import re
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor

from mercer._arrays import Array, Mask
from mercer._cli.files import Dataset
from mercer._estimators.base import BaseSVM
from mercer._messages import DataError, counted, listed, notice, place, quoted
from mercer._samples import take
from mercer._tables.cells.kinds import FEW, kind_of, texts_identify
from mercer._tables.cells.labels import merge_spellings
from mercer._tables.cells.reader import TRUTH, CellReader, are_whole, is_numeric, text_of
from mercer._tables.preprocess.encoding import Lookup
from mercer._tables.preprocess.model import MAX_CLASSES, check_class_count

_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9]{0,14})(\.0*)?")  # not 007, which must come back as it is


def training_target(data: Dataset, reader: CellReader, classes: bool | None) -> tuple[bool, Any]:
    """Return whether the target holds classes, which None leaves open, and its values.

    The rows that have no target are dropped from `data`.
    """
    if (column := data.y) is None:
        raise DataError(f"Say which column to predict with --target: {listed(data.X.columns, 30)}.")
    given, choice = data.given.pop(column.name, None), ""
    if given not in (None, "number", "category"):
        raise DataError(f"The target {column.name!r} cannot also be given to --{given}.")
    if not is_numeric(column) and reader.distinct(column, valued=True).numbers().in_doubt.any():
        for name in data.X.columns[:50]:  # they may show what a target of 1.200 means
            reader.survey(data.X[name], data.given.get(name) or kind_of(data.X[name], reader))
    if classes is None:
        classes, choice = _holds_classes(column, reader, given)
    values, known = _read(column, reader, classes, exact=given == "category")
    if not known.any():
        raise DataError(f"The target {quoted(column.name)} is empty in every row.")
    if not known.all():
        _mention_unlabelled(column[~known], int((~known).sum()))
        data.X = take(data.X, np.flatnonzero(known))
    y = pd.Series(values[known], column.index[known], name=column.name)
    if classes:
        check_class_count(count := y.nunique())
        if count < 2:
            raise DataError(
                f"The target {y.name!r} is {str(y.iloc[0])!r} in every row: nothing to learn."
            )
    if choice:
        notice(choice)
    return classes, y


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
    column.attrs = column.attrs | {"kind_is_guessed": given is None}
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


def _mention_unlabelled(column: Any, count: int) -> None:
    """`column` starts with the first of these rows."""
    cell = "" if pd.isna(column.iloc[0]) else text_of(column.iloc[0])
    advice = f" If {cell!r} is a label, use --missing ''." if cell else ""
    notice(f"{place(column, 0)}: left out {counted(count, 'row')} with no target.{advice}")


class TrueLabels:
    """Gathers the true values, with labels spelled as the model spells them."""

    def __init__(self, estimator: BaseSVM, reader: CellReader, trained_mark: str | None) -> None:
        self._reader, self._mark = reader, trained_mark
        self._parts: list[Array] = []
        self._classes = None
        if not is_regressor(estimator):
            self._classes = getattr(estimator, "classes_", np.array([-1, 1])).tolist()
        self._lookup = Lookup([text_of(label) for label in self._classes or ()])
        self._unknown: dict[str, None] = {}
        self._first_empty: Any = None
        self._empty = 0

    def add(self, column: Any) -> Mask:
        """Return which of these rows have an answer."""
        if self._classes is None:
            known = ~np.isnan(values := self._reader.numbers(column, trained_mark=self._mark))
        else:
            cells = self._reader.distinct(column)
            values = np.array([self._label(text) for text in cells.texts], object)[cells.codes]
            known = cells.present[cells.codes]
        if len(self._unknown) > MAX_CLASSES:
            raise DataError(f"Column {quoted(column.name)} does not hold the model's classes.")
        if not known.all() and self._first_empty is None:
            self._first_empty = column[~known].iloc[:1]
        self._empty += int((~known).sum())
        self._parts.append(values[known])
        return known

    def all(self) -> Array:
        values = np.concatenate(self._parts)
        if self._empty:
            _mention_unlabelled(self._first_empty, self._empty)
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
