"""What a fit has learnt, as a record in a model file, and the checks of one that is read back."""

import dataclasses
import math
from typing import Any, get_args

import numpy as np
from sklearn.base import is_classifier, is_regressor

from mercer._arrays import Floats
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import model_of, with_model
from mercer._estimators.predictor import ConformalCalibration, predictor_of
from mercer._meta.calibration import ErrorModel
from mercer._model.checks import checked, floats, require
from mercer._model.expansion import Expansion
from mercer._model.record import model_from, record_of
from mercer._samples import as_pandas, count, take
from mercer._tables.preprocess.columns import Column, Preprocessing, SparseColumns, Target
from mercer.io._native.objects import KernelNeededError, code_in
from mercer.io._native.values import Node

_PROBED = 4  # support vectors, on which a kernel given to `load` must repeat its values


def fitted_record(estimator: BaseSVM) -> Node:
    model = model_of(estimator)
    record = record_of(model) | {"points": as_pandas(model.expansion.points)}
    if code_in(model.expansion.kernel):
        record |= _probe(model.expansion)
    return record


def restore_fitted(estimator: BaseSVM, record: Node) -> None:
    has_classes = record.get("classes") is not None
    require(is_classifier(estimator) == has_classes, "only a classifier has classes")
    model = checked(model_from(record, is_regressor(estimator)))
    if code_in(model.expansion.kernel):
        _check_code(model.expansion, record)
    with_model(estimator, model)


def _probe(expansion: Expansion) -> dict[str, Floats]:
    """A few points may lie too far apart to tell two kernels, so each also meets all the others."""
    if not (size := count(expansion.points)):
        return {"kernel_values": np.zeros(0)}
    rows = np.linspace(0, size - 1, min(size, _PROBED)).astype(np.intp)
    values = expansion.kernel(take(expansion.points, rows), expansion.points)
    return {"kernel_values": values[:, rows].ravel(), "kernel_sums": np.abs(values).sum(axis=1)}


def _check_code(expansion: Expansion, record: Node) -> None:
    found = _probe(expansion)
    if "kernel_sums" not in record:  # as releases up to 0.2.0 wrote it
        found.pop("kernel_sums", None)
    for name, values in found.items():
        stored = floats(record[name], "the kernel's values", values.size)
        errors = np.abs(values - stored)
        if errors.max(initial=0) > 1e-6 * np.abs(stored).max(initial=0):
            raise KernelNeededError(
                f"the kernel given is not the one it was trained with. On its support vectors it "
                f"gives {values[errors.argmax()]:.9g}, where {stored[errors.argmax()]:.9g} was saved."
            )


def check_same_input(first: Any, other: Any) -> None:
    """One check of the samples serves both, and the compiled loops check no bounds."""
    models = [predictor_of(each).outputs[0].model for each in (first, other)]
    inputs = [
        (m.n_features, m.expansion.kernel.input_kind, m.output.labels is None) for m in models
    ]
    require(inputs[0] == inputs[1], "its parts must take the same samples, for the same task")


def checked_calibration(record: Node, inner: Any, error_model: Any) -> ConformalCalibration:
    found = ConformalCalibration.from_record(record | {"error_model": error_model})
    found.rule.check(predictor_of(inner).outputs[0].model.output)
    require(type(found.coverage) is float and 0 < found.coverage < 1, "its coverage is no share")
    require(type(found.rows) is int, "its number of held-out rows must be whole")
    if error_model is not None:
        require(type(error_model) in get_args(ErrorModel), "its model of the errors must be an SVR")
        check_same_input(inner, error_model)
    return found


def checked_preprocessing(record: Node, inner: Any) -> Preprocessing:
    found = Preprocessing.from_record(record)
    outputs = len(getattr(inner, "estimators_", ()))
    require(len(found.targets) == outputs, f"its table must name {outputs} outputs")
    for column in (*found.columns, found.target, *found.targets):
        _check_fields(column)
    require(found.columns, "its table has no columns")
    if any(isinstance(column, SparseColumns) for column in found.columns):
        alone = len(found.columns) == 1 and not found.names
        require(alone, "a sparse matrix must be its only column")
    else:
        named = found.names and all(isinstance(name, str) for name in found.names)
        require(named, "each column needs a name")
    return found


def _check_fields(column: Column | Target) -> None:
    for field in dataclasses.fields(column):
        value = getattr(column, field.name)
        if field.type is float:
            sound = math.isfinite(value) and (field.name != "scale" or value > 0)
        elif field.type in (str, int):
            sound = type(value) is field.type
        else:
            sound = type(value) is tuple and all(type(item) is str for item in value)
        require(sound, f"the column {column.name!r:.40} has the {field.name} {value!r:.40}")
