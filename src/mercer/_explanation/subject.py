"""A model taken out of its wrappers, and its input's columns in groups that each get one value."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mercer._arrays import Array, Indices, Samples
from mercer._estimators.inputs import checked_samples
from mercer._estimators.predictor import Output
from mercer._estimators.wrappers import steps_of
from mercer._explanation.functions import Functions
from mercer._meta.outputs import parts_of
from mercer._meta.table_model import preprocessing_of
from mercer._samples import as_pandas, count, dense
from mercer._tables.cells.dates import stamps_of
from mercer._tables.cells.names import as_table, find_columns
from mercer._tables.preprocess.columns import CategoryColumn, DateColumn, TextColumn, width_of

REFUSAL = "cannot be explained. Pass a mercer estimator, or a search or a wrapper around one."


class Subject:
    def __init__(self, model: Any, earlier_steps: Sequence[Any] = ()) -> None:
        steps, last = steps_of(model)
        self.steps = [*earlier_steps, *(step for _, step in steps)]
        self.last = copy.copy(last)  # so that a refit does not change an explanation
        self.table, self.outputs, self.is_multi_output = parts_of(self.last, REFUSAL)
        self.functions = [Functions.of(one) for one in self.outputs]
        self.estimator = self.outputs[0].estimator
        by_column = self.table is not None and preprocessing_of(self.table).names
        self._columns = self.table.columns_ if self.table is not None and by_column else ()

    def features(self, X: Samples) -> Samples:
        """Return the rows as the kernel takes them."""
        for step in self.steps:
            X = step.transform(X)
        X = X if self.table is None else self.table.preprocess(X)
        X = as_pandas(checked_samples(self.estimator, self.estimator.kernel_, X, fitting=False))
        if self.estimator.kernel_.input_kind == "numbers":
            return X.astype(np.float64, copy=False)
        return X

    @property
    def knows_names(self) -> bool:
        """Whether the model was fitted on named columns, and so checks or matches them."""
        return hasattr(self.steps[0] if self.steps else self.last, "feature_names_in_")

    @property
    def width(self) -> int | None:
        """The number of the features' columns, or None for samples that have none."""
        points = self.functions[0].expansion.points
        return self.outputs[0].model.n_features if not isinstance(points, list) else None

    def feature_names(self) -> list[str]:
        """Name the columns of the features."""
        if self.table is not None:
            return list(self.table.get_feature_names_out())
        names = getattr(self.estimator, "feature_names_in_", None)
        if names is None and self.steps:
            names = _names_after(self.steps)
        if names is None or len(names) != self.width:
            return [f"x{at}" for at in range(self.width)] if self.width else ["sample"]
        return [*map(str, names)]

    def function_names(self, one: Output, functions: Functions) -> list[str]:
        if not self.is_multi_output:
            return functions.names
        names = functions.names
        return [f"{one.target.name}: {name}" for name in names] if names[1:] else [one.target.name]

    def groups(self) -> tuple[Indices, list[str]]:
        """Return the group of each of the features' columns, and the groups' names."""
        if not self._columns:
            return np.arange(len(names := self.feature_names())), names
        widths = [width_of(column) for column in self._columns]
        return np.repeat(np.arange(len(widths)), widths), [each.name for each in self._columns]

    def shown(self, X: Samples, features: Samples, names: list[str]) -> Any:
        """Return each group's value in each row, as the user gave it where that can be told."""
        if self._columns and not self.steps and self.table is not None:
            table = as_table(X, preprocessing_of(self.table).names)
            return table[list(find_columns(names, table).values())].set_axis(names, axis=1)
        named = self.steps and (
            _names_after(self.steps) is not None or hasattr(self.estimator, "feature_names_in_")
        )
        if named and _input_names(self.steps[0]) == names:
            return _frame(X, names)
        return self.decoded(features, names)

    def decoded(self, features: Samples, names: list[str]) -> Any:
        """Return features as a table, in the columns and units of a table model."""
        if not self._columns or self.width is None:
            return _frame(features, names)
        cells, start = dict[str, Any](), 0
        for column in self._columns:
            own = dense_columns(features, np.arange(start, start := start + width_of(column)))
            if isinstance(column, CategoryColumn):
                cells[column.name] = np.array(column.categories, object)[own.argmax(axis=1)]
            elif isinstance(column, TextColumn):
                cells[column.name] = own[:, 0]
            else:  # to twelve digits, which undoes the rounding of the scaling
                size = 10.0 ** (12 - np.ceil(np.log10(abs(column.mean) + column.scale)))
                values = np.round((own[:, 0] * column.scale + column.mean) * size) / size
                cells[column.name] = stamps_of(values) if isinstance(column, DateColumn) else values
        return pd.DataFrame(cells)


def dense_columns(X: Samples, columns: Indices) -> Array:
    """Return these columns as a dense matrix. Samples that have no columns count as one."""
    if hasattr(X, "iloc") and X.ndim == 2:
        return np.asarray(X.iloc[:, columns])
    if len(getattr(X, "shape", ())) != 2:
        return np.fromiter(X, object, count(X))[:, None][:, columns]
    return np.asarray(dense(X[:, columns]))


def _frame(X: Samples, names: list[str]) -> Any:
    if hasattr(X := as_pandas(X), "columns"):
        return X.set_axis(names, axis=1)
    X = np.asarray(X) if isinstance(X, list) and len(names) > 1 else X
    return pd.DataFrame(dense_columns(X, np.arange(len(names))), columns=names)


def _input_names(step: Any) -> list[str]:
    numbered = [f"x{at}" for at in range(getattr(step, "n_features_in_", 0))]
    return list(getattr(step, "feature_names_in_", numbered))


def _names_after(steps: list[Any]) -> Any:
    names = _input_names(steps[0]) or None
    for step in steps:
        if not hasattr(step, "get_feature_names_out"):
            return None
        names = step.get_feature_names_out(getattr(step, "feature_names_in_", names))
    return names
