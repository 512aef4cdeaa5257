"""Read the true values of new rows, with labels spelled as a model spells them."""

from typing import Any

import numpy as np
import pandas as pd

from mercer._tables.cells.kinds import FEW
from mercer._tables.cells.reader import CellReader, text_of
from mercer._tables.preprocess.encoding import Lookup
from mercer._tables.preprocess.targets import MAX_CLASSES, mention_unlabelled
from mercer._utils.arrays import Array, Mask
from mercer._utils.messages import DataError, listed, notice, quoted


def named_class(text: str, classes: Array) -> Any:
    """Return the class that --positive names."""
    if (at := Lookup([text_of(label) for label in classes.tolist()]).find(text)) < 0:
        raise DataError(f"--positive {text} is not one of the classes {listed(classes.tolist())}.")
    return classes.tolist()[at]


class Answers:
    """Gathers the true values of each output, from the rows that have them all."""

    def __init__(self, outputs: list["TrueLabels"]) -> None:
        self._outputs, self._parts = outputs, list[list[Array]]()

    def add(self, columns: list[Any]) -> Mask:
        """Return which of these rows have their answers."""
        read = [each.read(column) for each, column in zip(self._outputs, columns, strict=True)]
        known: Mask = np.all([known for _, known in read], axis=0)
        self._parts.append([values[known] for values, _ in read])
        return known

    def all(self) -> list[Array]:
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
        self._first_empty: Any = None
        self._empty = 0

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
        if not known.all() and self._first_empty is None:
            self._first_empty = column[~known].iloc[:1]
        self._empty += int((~known).sum())
        return values, known

    def checked(self, values: Array) -> Array:
        """Return all the values, after saying what was wrong with any."""
        if self._empty:
            mention_unlabelled(self._first_empty, self._empty, self._reader)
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
