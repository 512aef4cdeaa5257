"""Fit a `TableModel` on any rows of a table that was read once."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.pipeline import Pipeline

from mercer._estimators.kernel_choice import given_kernel
from mercer._estimators.predictor import innermost, last_step
from mercer._estimators.wrapper import Wrapper
from mercer._tables.cells.kinds import TypedTable
from mercer._tables.cells.reader import CellReader, text_of
from mercer._tables.preprocess.columns import Preprocessing, Target
from mercer._tables.preprocess.encoding import Encoder
from mercer._tables.preprocess.learning import centre_and_scale, with_statistics
from mercer._tables.preprocess.structure import Structure, find_structure
from mercer._tables.preprocess.targets import (
    as_column,
    check_class_count,
    labelled,
    name_of,
    output_columns,
    read_partly,
    read_target,
)
from mercer._utils.arrays import Array, Floats, Indices, Samples
from mercer._utils.messages import DataError
from mercer._utils.samples import count, take
from mercer._wrappers.conformal import Conformal
from mercer._wrappers.multi_output import MultiOutput
from mercer.kernels import MinMax
from mercer.kernels._base import compares_amounts

# Takes an unfitted estimator, the preprocessing, X, y and `fit`'s parameters. Returns a fitted one.
Train = Callable[[Any, Preprocessing, Samples, Any, dict[str, Any]], Any]
_FROM_PREPROCESSING = (
    "columns_",
    "ignored_",
    "target_",
    "n_features_in_",
    "feature_names_in_",
    "_preprocessing",
)


class TrainingTable:
    """Rows that have been read and have their columns `chosen`, for any number of fits."""

    def __init__(
        self,
        model: Wrapper,
        chosen: Preprocessing,
        X: Samples,
        y: Any,
        reader: CellReader,
        weights: Floats | None = None,
    ) -> None:
        """`X` is a TypedTable or a sparse matrix."""
        self.model, self.X, self.weights = model, X, weights
        self._chosen, self._several = chosen, _holds(model, MultiOutput)
        self._names, self.targets = [name_of(y)], list[Array]()
        if is_classifier(model) or is_regressor(model):
            self._names, self.targets = read_targets(model, y, count(X), reader)
        elif y is not None and _holds(model, Conformal):
            self.targets = [np.asarray(as_column(y, count(X)))]  # where -1 marks an anomaly
        self.classes = (
            [np.unique(labelled(y)[1]) for y in self.targets] if is_classifier(model) else []
        )
        for classes in self.classes:
            check_class_count(classes.size)

    @cached_property
    def labels(self) -> Indices | None:
        """Number the rows by their class, or of several targets by their rarest one."""
        if is_regressor(self.model) or not self.targets:
            return None
        codes = np.array([pd.factorize(y)[0] for y in self.targets])
        sizes = [np.where(each < 0, np.inf, np.bincount(each + 1)[each + 1]) for each in codes]
        rarest = np.argmin(sizes, axis=0)
        labels = codes[rarest, np.arange(rarest.size)] * len(codes) + rarest
        return np.asarray(pd.factorize(labels)[0]) if np.ptp(labels) else None

    def structure(self) -> Structure | None:
        """Return the times or the groups that a column shows."""
        return find_structure(self.X, self.labels) if isinstance(self.X, TypedTable) else None

    def fit(self, rows: Indices, params: dict[str, Any], train: Train | None = None) -> Samples:
        """Leave the model fitted on these rows, and return the features of all rows.

        `params` are for the estimator's `fit`, and `train` may take the place of that call.
        """
        preprocessing, features, y = self.learn(rows)
        X, estimator = features, clone(self.model.estimator)
        if rows.size < count(features):
            X, y = take(features, rows), None if y is None else y.take(rows)
        if self.weights is not None:
            params = params | {"sample_weight": self.weights[rows]}
        if train is None:
            estimator.fit(X, y, **_for_last_step(estimator, params))
        else:
            estimator = train(estimator, preprocessing, X, y, params)
        set_fitted(self.model, preprocessing, estimator)
        return features

    def learn(self, rows: Indices) -> tuple[Preprocessing, Samples, Any]:
        """Learn the medians, means and scales from these rows, and apply them to all rows."""
        model, learnt, X, ys = self.model, self._chosen, self.X, list(self.targets)
        weights = np.ones(rows.size) if self.weights is None else self.weights[rows]
        rows, weights = rows[weights > 0], weights[weights > 0]
        if isinstance(X, TypedTable):
            # Kernels that compare amounts need zero to stay zero, and no value to turn negative.
            centre = model.scale and not compares_amounts(model.estimator)
            scaling = model.scale, centre, isinstance(kernel_of(model), MinMax)
            columns = with_statistics(learnt.columns, X, rows, weights, *scaling)
            X = Encoder(columns, input_kind_of(model), reader_of(model)).features(X, seen=rows)
            learnt = replace(learnt, columns=columns)
        targets = [Target(name) for name in self._names]
        if is_regressor(model) and model.scale:
            for at, y in enumerate(ys):
                if not (known := ~np.isnan(y[rows])).any():
                    raise DataError(f"The target {self._names[at]!r} is empty in every row.")
                mean, scale = map(float, centre_and_scale(y[rows[known]], weights[known]))
                targets[at] = Target(self._names[at], mean, scale)
                ys[at] = targets[at].scaled(y)
        if not self._several:
            return replace(learnt, target=targets[0]), X, ys[0] if ys else None
        frame = pd.DataFrame(dict(enumerate(ys))).set_axis(self._names, axis="columns")
        return replace(learnt, targets=tuple(targets)), X, frame


def reader_of(model: Wrapper) -> CellReader:
    return CellReader(model.decimal, model.date_order, model.missing)


def input_kind_of(model: Wrapper) -> str:
    kernel = kernel_of(model)
    return getattr(
        given_kernel(kernel) if isinstance(kernel, str) else kernel, "input_kind", "numbers"
    )


def kernel_of(model: Wrapper) -> Any:
    """Return the kernel that reads the table's features, or None if other steps come first."""
    return getattr(innermost(model, until=Pipeline)[0], "kernel", None)


def _holds(model: Wrapper, kind: type) -> bool:
    return isinstance(innermost(model, until=kind)[0], kind)


def read_targets(
    model: Wrapper, y: Any, size: int, reader: CellReader
) -> tuple[list[str], list[Array]]:
    """Return the name and the values of each target."""
    columns, numbers, read = [(name_of(y), y)], is_regressor(model), read_target
    if _holds(model, MultiOutput):
        columns, read = [(text_of(name), each) for name, each in output_columns(y)], read_partly
    values = [read(as_column(column, size), reader, numbers) for _, column in columns]
    return [name for name, _ in columns], values


def set_fitted(model: Wrapper, preprocessing: Preprocessing, estimator: Any) -> None:
    """Make the model a fitted one, in one step, so that other threads see it whole."""
    fitted = {
        "_preprocessing": preprocessing,
        "estimator_": estimator,
        "columns_": preprocessing.columns,
        "ignored_": preprocessing.ignored,
        "target_": preprocessing.targets or preprocessing.target,
        "n_features_in_": preprocessing.n_features,
    }
    if preprocessing.names:  # only for show: shap sets it to None, and then passes arrays
        fitted["feature_names_in_"] = np.array(preprocessing.names, object)
    model.__dict__ = without_preprocessing(vars(model)) | fitted


def without_preprocessing(state: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in state.items() if name not in _FROM_PREPROCESSING}


def _for_last_step(estimator: Any, params: dict[str, Any]) -> dict[str, Any]:
    """Without metadata routing, a Pipeline takes only parameters that name a step."""
    prefix = "" if get_config()["enable_metadata_routing"] else last_step(estimator)[1]
    return {name if "__" in name else prefix + name: value for name, value in params.items()}
