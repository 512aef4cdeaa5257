"""What a fit has learnt, as a record in a model file, and the checks of one that is read back."""

import dataclasses
import math
from functools import singledispatch
from typing import Any, get_args

import numpy as np
from sklearn.base import is_classifier, is_regressor

from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import model_of, with_model
from mercer._estimators.predictor import ConformalCalibration, innermost, predictor_of
from mercer._model.checks import checked, floats, require
from mercer._model.expansion import Expansion
from mercer._model.record import model_from, record_of
from mercer._tables.preprocess.columns import Column, Preprocessing, SparseColumns, Target
from mercer._utils.arrays import Floats
from mercer._utils.samples import as_pandas, count, take
from mercer._validation.search.base import BaseSearch
from mercer._wrappers.calibration import ErrorModel
from mercer._wrappers.conformal import Conformal, set_calibrated
from mercer._wrappers.multi_output import MultiOutput
from mercer._wrappers.table_model import TableModel, preprocessing_of
from mercer._wrappers.table_training import set_fitted
from mercer.io._native.values import KernelNeededError, Node, code_in

_SEARCH_FIELDS = {
    "best_params": dict,
    "best_score": float,
    "best_index": int,
    "n_splits": int,
    "refit_time": float,
    "cv_results": dict,
}
_PROBED = 4  # support vectors, on which a kernel given to `load` must repeat its values


@singledispatch
def learnt(estimator: BaseSVM) -> Node:
    """Return the fields that a fit adds to the record, with any estimators in them as they are."""
    model = model_of(estimator)
    record = record_of(model)
    record["points"] = as_pandas(record["points"])
    if code_in(model.expansion.kernel):
        record |= _probe(model.expansion)
    return {"machine": record}


@singledispatch
def restore(estimator: BaseSVM, fields: Node) -> None:
    """Check what `learnt` returned, and make the estimator a fitted one."""
    record = fields["machine"]
    has_classes = record.get("classes") is not None
    require(is_classifier(estimator) == has_classes, "only a classifier has classes")
    model = checked(model_from(record, is_regressor(estimator)))
    if code_in(model.expansion.kernel):
        _check_code(model.expansion, record)
    with_model(estimator, model)


@learnt.register
def _learnt_by_search(search: BaseSearch) -> Node:
    found = {key: getattr(search, f"{key}_") for key in _SEARCH_FIELDS}
    if hasattr(search, "out_of_fold_values_"):
        found["out_of_fold_values"] = search.out_of_fold_values_
    return {"search": found, "fitted": search.best_estimator_}


@restore.register
def _restore_search(search: BaseSearch, fields: Node) -> None:
    _check_inner(search, fields["fitted"], innermost(search)[0])
    search.best_estimator_, found = fields["fitted"], fields["search"]
    for key, kind in _SEARCH_FIELDS.items():
        require(type(found[key]) is kind, f"its {key} must be a {kind.__name__}")
        setattr(search, f"{key}_", found[key])
    if (values := found.get("out_of_fold_values")) is not None:
        floats(values.ravel(), "the out-of-fold values", finite=False)
        search.out_of_fold_values_ = values


@learnt.register
def _learnt_by_outputs(model: MultiOutput) -> Node:
    return {"outputs": model.estimators_}


@restore.register
def _restore_outputs(model: MultiOutput, fields: Node) -> None:
    require(outputs := fields["outputs"], "it has no outputs")
    for each in outputs:
        _check_inner(model, each, model.estimator)
        _check_same_input(outputs[0], each)
    model.estimators_ = outputs


@learnt.register
def _learnt_by_conformal(model: Conformal) -> Node:
    calibration = predictor_of(model).outputs[0].conformal
    assert calibration is not None
    record = calibration.record()
    error_model = record.pop("error_model")
    fields = {"calibration": record, "fitted": model.estimator_}
    return fields if error_model is None else {"error_model": error_model} | fields


@restore.register
def _restore_conformal(model: Conformal, fields: Node) -> None:
    _check_inner(model, inner := fields["fitted"], model.estimator)
    error_model = fields.get("error_model")
    found = ConformalCalibration.from_record(fields["calibration"] | {"error_model": error_model})
    for part in filter(None, (found.rule, found.held_out, found.domain)):
        part.check(predictor_of(inner).outputs[0].model.output)
    require(type(found.coverage) is float and 0 < found.coverage < 1, "its coverage is no share")
    require(type(found.rows) is int, "its number of held-out rows must be whole")
    if error_model is not None:
        require(type(error_model) in get_args(ErrorModel), "its model of the errors must be an SVR")
        _check_same_input(inner, error_model)
    set_calibrated(model, inner, found)


@learnt.register
def _learnt_by_table(model: TableModel) -> Node:
    return {"table": preprocessing_of(model).record(), "fitted": model.estimator_}


@restore.register
def _restore_table(model: TableModel, fields: Node) -> None:
    found, inner = Preprocessing.from_record(fields["table"]), fields["fitted"]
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
    set_fitted(model, found, inner)


def _check_inner(model: Any, inner: Any, template: Any) -> None:
    fault = f"its {type(model).__name__} holds a {type(inner).__name__}"
    require(type(inner) is type(template), fault)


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


def _check_same_input(first: Any, other: Any) -> None:
    """One check of the samples serves both, and the compiled loops check no bounds."""
    models = [predictor_of(each).outputs[0].model for each in (first, other)]
    inputs = [
        (m.n_features, m.expansion.kernel.input_kind, m.output.labels is None) for m in models
    ]
    require(inputs[0] == inputs[1], "its parts must take the same samples, for the same task")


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
