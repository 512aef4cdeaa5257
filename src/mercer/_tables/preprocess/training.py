"""Turn a table that has been read into an estimator's features and targets, for one fit or many."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor

from mercer._arrays import Array, Floats, Indices, Samples
from mercer._estimators.wrappers import is_conformal, is_multi_output
from mercer._samples import count
from mercer._tables.cells.kinds import TypedTable
from mercer._tables.cells.reader import CellReader
from mercer._tables.preprocess.columns import Preprocessing, Target
from mercer._tables.preprocess.encoding import Encoder
from mercer._tables.preprocess.learning import centre_and_scale, with_statistics
from mercer._tables.preprocess.targets import as_column, check_class_count, name_of, read_targets

if TYPE_CHECKING:
    from mercer._tables.preprocess.model import TableModel


class TrainingTable:
    """Rows that have been read and have their columns `chosen`, for any number of fits."""

    def __init__(
        self, model: "TableModel", chosen: Preprocessing, X: Samples, y: Any, reader: CellReader
    ) -> None:
        """`X` is a TypedTable or a sparse matrix."""
        self._model, self.X = model, X
        self._chosen, self._several = chosen, is_multi_output(model.estimator)
        self._names, self.targets = [name_of(y)], list[Array]()
        if is_classifier(model) or is_regressor(model):
            self._names, self.targets = read_targets(model.estimator, y, count(X), reader)
        elif y is not None and is_conformal(model.estimator):
            self.targets = [np.asarray(as_column(y, count(X)))]  # where -1 marks an anomaly
        for values in self.targets if is_classifier(model) else ():
            check_class_count(len(pd.unique(values)))

    def learn(
        self, rows: Indices, weights: Floats | None = None
    ) -> tuple[Preprocessing, Samples, Any]:
        """Learn the medians, means and scales from these rows, and apply them to all rows."""
        model, learnt, X, ys = self._model, self._chosen, self.X, list(self.targets)
        weights = np.ones(rows.size) if weights is None else weights
        if isinstance(X, TypedTable):
            columns = with_statistics(learnt.columns, X, rows, weights, model)
            X = Encoder(columns, input_kind_of(model), reader_of(model)).features(X, seen=rows)
            learnt = replace(learnt, columns=columns)
        targets = [Target(name) for name in self._names]
        for at, y in enumerate(ys if is_regressor(model) and model.scale else ()):
            mean, scale = map(float, centre_and_scale(y[rows], weights))
            targets[at] = Target(self._names[at], mean, scale)
            ys[at] = targets[at].scaled(y)
        if not self._several:
            return replace(learnt, target=targets[0]), X, ys[0] if ys else None
        frame = pd.DataFrame(dict(enumerate(ys))).set_axis(self._names, axis="columns")
        return replace(learnt, targets=tuple(targets)), X, frame


def reader_of(model: "TableModel") -> CellReader:
    return CellReader(model.decimal, model.date_order, model.missing)


def input_kind_of(model: "TableModel") -> str:
    return getattr(getattr(model.estimator, "kernel", None), "input_kind", "numbers")
