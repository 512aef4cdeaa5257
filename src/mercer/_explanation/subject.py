"""A model taken out of its wrappers, and its input's columns in groups that each get one value."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from mercer._estimators.predictor import NamedStep, Output, predictor_of
from mercer._model.expansion import Expansion
from mercer._model.output import Classification, Novelty
from mercer._model.shared import are_equal
from mercer._tables.cells.dates import stamps_of
from mercer._tables.cells.names import as_table, find_columns
from mercer._tables.preprocess.columns import (
    CategoryColumn,
    DateColumn,
    NumberColumn,
    Preprocessing,
    TextColumn,
    width_of,
)
from mercer._tables.preprocess.encoding import TableStep
from mercer._utils.arrays import Array, Floats, Indices, Samples
from mercer._utils.samples import as_pandas, count, dense
from mercer.kernels._cells import as_cells

REFUSAL = "cannot be explained. Pass a mercer estimator, or a search or a wrapper around one."


class Functions(NamedTuple):
    """`mixing` times the expansion's functions, plus `shifts`."""

    expansion: Expansion
    mixing: Any  # sparse
    shifts: Floats
    names: list[str]

    @classmethod
    def of(cls, one: Output, is_multi_output: bool) -> "Functions":
        expansion, output = one.model.expansion, one.model.output
        mixing = sparse.eye_array(expansion.intercepts.size, format="csr") * one.target.scale
        if not isinstance(output, Classification):
            names = ["inlier" if isinstance(output, Novelty) else one.target.name or "prediction"]
        elif output.labels.size == 2:
            mixing = sparse.csr_array(output.decision_values(mixing.toarray())[None])
            names = [f"{output.labels[1]} against {output.labels[0]}"]
        elif output.in_pairs:
            names = [f"{a} against {b}" for a, b in combinations(output.labels.tolist(), 2)]
        else:
            names = [*map(str, output.labels.tolist())]
        if is_multi_output:
            target = one.target.name
            names = [target] if len(names) == 1 else [f"{target}: {name}" for name in names]
        return cls(expansion, mixing, np.full(len(names), float(one.target.mean)), names)

    @classmethod
    def on(cls, expansion: Expansion, parts: list["Functions"]) -> "Functions":
        """Join those of several outputs, whose functions this expansion has in turn."""
        mixing = sparse.block_diag([part.mixing for part in parts], "csr")
        shifts = np.concatenate([part.shifts for part in parts])
        return cls(expansion, mixing, shifts, [name for part in parts for name in part.names])

    @property
    def coef(self) -> Any:
        """The sparse (functions, points) coefficients."""
        return sparse.csr_array(self.mixing @ self.expansion.matrix())

    def at(self, X: Samples, n_jobs: int | None) -> Floats:
        """Return the (rows, functions) values."""
        return self.expansion.values(X, n_jobs, lambda own: (self.mixing @ own).T + self.shifts)


class ExplainedModel:
    def __init__(self, model: Any, earlier_steps: Sequence[Any] = ()) -> None:
        self.model, self.earlier_steps = model, list(earlier_steps)
        earlier = [NamedStep("", step) for step in earlier_steps]
        self._predictor = predictor_of(model, REFUSAL).after(earlier)
        self.outputs = self._predictor.outputs
        self.is_multi_output = self._predictor.is_multi_output
        self.functions = [Functions.of(one, self.is_multi_output) for one in self.outputs]
        self.estimator, self._steps = self.outputs[0].estimator, _transformers(self.outputs[0])
        # A table's columns are the groups only where no other step has mixed their features.
        is_table = _named_table(self._steps[-1:]) is not None
        self._columns = self._steps[-1].features if is_table else ()

    def features(self, X: Samples) -> Samples:
        """Return the rows as the kernel takes them."""
        first, *others = self._predictor.features(X)
        if not all(each is first or are_equal(each, first) for each in others):
            raise ValueError(
                "The steps inside this MultiOutput give its outputs different features, so they "
                "have no explanation in common. Explain each of its estimators_ alone."
            )
        if self.estimator.kernel_.input_kind == "cells":
            return as_cells(first)
        if self.estimator.kernel_.input_kind == "numbers":
            return as_pandas(first).astype(np.float64, copy=False)
        return as_pandas(first)

    @property
    def knows_names(self) -> bool:
        """Whether the model was fitted on named columns, and so checks or matches them."""
        first = self._steps[0] if self._steps else self.estimator
        return hasattr(first, "feature_names_in_") or _named_table([first]) is not None

    def feature_names(self, output: int = 0) -> list[str]:
        """Name the columns of this output's features."""
        one = self.outputs[output]
        steps, names = _transformers(one), getattr(one.estimator, "feature_names_in_", None)
        if steps and isinstance(steps[-1], TableStep):
            return list(steps[-1].get_feature_names_out())
        if names is None and steps:
            names = _names_after(steps)
        if names is None or len(names) != _width_of(one):
            return [f"x{at}" for at in range(_width_of(one) or 0)] or ["sample"]
        return [*map(str, names)]

    def groups(self) -> tuple[Indices, list[str]]:
        """Return the group of each of the features' columns, and the groups' names."""
        if not self._columns:
            return np.arange(len(names := self.feature_names())), names
        widths = [width_of(column) for column in self._columns]
        return np.repeat(np.arange(len(widths)), widths), [each.name for each in self._columns]

    def shown(self, X: Samples, features: Samples, names: list[str]) -> Any:
        """Return each group's value in each row, as the user gave it where that can be told."""
        steps, table = self._steps, _named_table(self._steps[:1])
        is_named = hasattr(self.estimator, "feature_names_in_") or _names_after(steps) is not None
        if table is not None and is_named and {*names} <= {each.name for each in table.columns}:
            cells = as_table(X, table.names)
            return cells[list(find_columns(names, cells).values())].set_axis(names, axis=1)
        if steps and is_named and _input_names(steps[0]) == names:
            return _frame(X, names)
        return self.decoded(features, names)

    def decoded(self, features: Samples, names: list[str]) -> Any:
        """Return features as a table, in the columns and units of a table model."""
        if not self._columns or _width_of(self.outputs[0]) is None:
            return _frame(features, names)
        cells, start = dict[str, Any](), 0
        for column in self._columns:
            own = dense_columns(features, np.arange(start, start := start + width_of(column)))
            if isinstance(column, CategoryColumn):
                cells[column.name] = np.array(column.categories, object)[own.argmax(axis=1)]
            elif isinstance(column, TextColumn):
                cells[column.name] = own[:, 0]
            elif isinstance(column, NumberColumn | DateColumn):
                # To twelve digits, which undoes the rounding of the scaling.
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


def _transformers(one: Output) -> list[Any]:
    return [step.transformer for step in one.steps]


def _named_table(steps: list[Any]) -> Preprocessing | None:
    """Return what the one step has learnt, if it reads a table with named columns."""
    if steps and isinstance(steps[0], TableStep) and steps[0].preprocessing.names:
        return steps[0].preprocessing
    return None


def _width_of(one: Output) -> int | None:
    """Count the features' columns, or return None for samples that have none."""
    return None if isinstance(one.model.expansion.points, list) else one.model.n_features


def _frame(X: Samples, names: list[str]) -> Any:
    if hasattr(X := as_pandas(X), "columns"):
        return X.set_axis(names, axis=1)
    X = np.asarray(X) if isinstance(X, list) and len(names) > 1 else X
    return pd.DataFrame(dense_columns(X, np.arange(len(names))), columns=names)


def _input_names(step: Any) -> list[str]:
    numbered = [f"x{at}" for at in range(getattr(step, "n_features_in_", 0))]
    return list(getattr(step, "feature_names_in_", numbered))


def _names_after(steps: list[Any]) -> Any:
    names = (steps and _input_names(steps[0])) or None
    for step in steps:
        if not hasattr(step, "get_feature_names_out"):
            return None
        names = step.get_feature_names_out(getattr(step, "feature_names_in_", names))
    return names
