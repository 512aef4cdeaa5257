"""Model files, which hold numbers and names and never code."""

import json
import os
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mercer._estimators.base import BaseSVM
from mercer._estimators.wrapper import check_parameters
from mercer._messages import DataError, warn
from mercer._meta import conformal, multi_output
from mercer._meta.table_model import preprocessing_of, set_fitted
from mercer._model.checks import floats, require
from mercer._model.record import format_of
from mercer._names import IN_IO, IN_ROOT, by_name, resolve
from mercer._search.base import BaseSearch, template_of
from mercer._tables.preprocess.columns import table_format
from mercer.io._native.container import read_arrays, write_arrays
from mercer.io._native.estimators import (
    check_same_input,
    checked_calibration,
    checked_preprocessing,
    fitted_record,
    restore_fitted,
)
from mercer.io._native.objects import (
    KernelNeededError,
    ObjectReader,
    ObjectWriter,
    code_in,
    name_of,
)
from mercer.io._native.values import Node, UnstorableError
from mercer.io._replacing import MODEL, check_replaceable

_CLASSES = {
    name: path
    for name, path in by_name(IN_ROOT + IN_IO).items()
    if path.startswith(("_estimators.", "_search.", "_meta."))
}
# A file with only these classes is written in format 1, so that the first release can read it.
_IN_FORMAT_1 = {"SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "SVCCV", "SVRCV", "TableModel"}
_SEARCH_FIELDS = {
    "best_params": dict,
    "best_score": float,
    "best_index": int,
    "n_splits": int,
    "refit_time": float,
    "cv_results": dict,
}
# How Python meets a field that is absent or of the wrong kind.
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a file. If that fails, any earlier file there stays whole.

    The file holds no code, and opens in every later release. It discloses the training rows that are
    support vectors. A kernel that is Python code is left out, with a warning, and `load` must be
    given it.

    Parameters
    ----------
    model : estimator
        A fitted mercer estimator or search, or a Conformal, MultiOutput or TableModel around one. For a
        Pipeline or a subclass, use pickle.
    path : str or path-like
        The file to write. One that exists and is not a model raises FileExistsError.

    Examples
    --------
    >>> from mercer import SVC
    >>> model = SVC().fit([[0.0], [2.0]], [0, 1])
    >>> save(model, "model.mercer")
    """
    if not _is_ours(model) and isinstance(model, str | os.PathLike):
        raise TypeError("save takes the model first, and then the path.")
    check_replaceable(path, MODEL)
    writer = ObjectWriter()
    record = _estimator_record(model, writer, fitted=True)
    text = json.dumps(record, separators=(",", ":"), allow_nan=False)
    arrays = writer.arrays | {"model": np.frombuffer(text.encode(), np.uint8)}
    if code := list(writer.left_out.values()):
        _check_opens(text, ObjectReader(arrays, code))
    write_arrays(arrays, path, max(_format_of(record), 1 + writer.needs_format_2))
    if code:
        warn(
            f"A model file cannot hold the Python code {name_of(code[0])!r} in this model's kernel. "
            f"To open it, give the kernel again: mercer.load({os.fspath(path)!r}, kernel=...)."
        )


def load(path: str | os.PathLike[str], *, kernel: Any = None) -> Any:
    """Read a model that `save` or `mercer train` wrote. Nothing in the file is run or imported.

    Parameters
    ----------
    path : str or path-like
        The file to read.
    kernel : Kernel or callable, default=None
        Only for a model whose kernel has Python code in it: the one that it was trained with.

    Returns
    -------
    estimator
        The fitted model. `mercer train` writes a `mercer.io.TableModel`.

    Raises
    ------
    mercer.io.DataError
        If the file is damaged, from a newer release, or not a model file.

    Examples
    --------
    >>> from mercer import SVC
    >>> model = SVC().fit([[0.0], [2.0]], [0, 1])
    >>> save(model, "model.mercer")
    >>> load("model.mercer").predict([[1.5]])
    array([1])
    """
    arrays, name = read_arrays(path), os.fspath(path)
    reader = ObjectReader(arrays, code_in(kernel))
    try:
        model = _estimator(json.loads(arrays["model"].tobytes(), object_hook=reader.node), True)
    except KernelNeededError as error:
        raise DataError(f"{name}: {error}") from None
    except _MALFORMED as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
        raise DataError(f"{name} does not hold a valid model: {cause.rstrip('.')}.") from error
    if kernel is not None and not reader.used_code:
        raise ValueError(f"{name} holds its whole kernel, so load takes none. Leave out kernel=.")
    return model


def _check_opens(text: str, reader: ObjectReader) -> None:
    """A user's code may need what a file does not keep of the samples, such as a column's dtype."""
    try:
        _estimator(json.loads(text, object_hook=reader.node), fitted=True)
    except (KernelNeededError, *_MALFORMED) as error:
        raise UnstorableError(
            "This model's kernel does not give the same values on its support vectors as a model "
            "file would hold them, so the file would not open. Use pickle or joblib."
        ) from error


def _format_of(record: Node) -> int:
    inner = filter(None, [record.get("fitted"), record["parameters"].get("estimator")])
    own = format_of(record["machine"]) if "machine" in record else 1
    table = table_format(record["table"]) if "table" in record else 1
    return max([own if record["class"] in _IN_FORMAT_1 else 2, table, *map(_format_of, inner)])


def _is_ours(model: Any) -> bool:
    name = type(model).__name__
    return name in _CLASSES and type(model) is resolve(_CLASSES[name])


def _estimator_record(model: Any, writer: ObjectWriter, fitted: bool) -> Node:
    if not _is_ours(model):
        kind = type(model)
        foreign = kind.__module__.startswith("sklearn.svm") and kind.__name__ in _CLASSES
        advice = "mercer.io.from_sklearn converts it." if foreign else "Use pickle or joblib."
        raise TypeError(
            f"A model file holds mercer's own estimators, not {kind.__module__}.{kind.__name__}. "
            f"{advice}"
        )
    check_parameters(model)  # or the file would not open
    writers = {
        "estimator": lambda inner: _estimator_record(inner, writer, fitted=False),
        "kernel": writer.kernel,
        "cv": writer.optional,
        "scoring": writer.optional,
    }
    given = writer.parameters_of(model).items()
    parameters = {name: writers.get(name, writer.value)(value) for name, value in given}
    record = {"class": type(model).__name__, "parameters": parameters}
    if not fitted:
        return record
    check_is_fitted(model)
    if isinstance(model, BaseSVM):
        return record | {"machine": writer.value(fitted_record(model))}
    if isinstance(model, BaseSearch):
        found = {key: getattr(model, f"{key}_") for key in _SEARCH_FIELDS}
        if hasattr(model, "out_of_fold_values_"):
            found["out_of_fold_values"] = model.out_of_fold_values_
        record["search"] = writer.value(found)
        return record | {"fitted": _estimator_record(model.best_estimator_, writer, fitted=True)}
    if isinstance(model, multi_output.MultiOutput):
        return record | {"outputs": [_estimator_record(e, writer, True) for e in model.estimators_]}
    if isinstance(model, conformal.Conformal):
        calibration = conformal.calibration_of(model).record()
        if (error_model := calibration.pop("error_model")) is not None:
            record["error_model"] = _estimator_record(error_model, writer, fitted=True)
        record["calibration"] = writer.value(calibration)
    else:
        record["table"] = writer.value(preprocessing_of(model).record())
    return record | {"fitted": _estimator_record(model.estimator_, writer, fitted=True)}


def _estimator(record: Node, fitted: bool) -> Any:
    name, parameters = record["class"], record["parameters"]
    require(name in _CLASSES, f"it has the unknown estimator {name!r:.40}")
    if "estimator" in parameters:
        parameters["estimator"] = _estimator(parameters["estimator"], fitted=False)
    model = resolve(_CLASSES[name])(**parameters)
    check_parameters(model)
    if not fitted:
        return model
    if isinstance(model, BaseSVM):
        restore_fitted(model, record["machine"])
        return model
    if isinstance(model, multi_output.MultiOutput):
        model.estimators_ = [_estimator(each, fitted=True) for each in record["outputs"]]
        require(model.estimators_, "it has no outputs")
        for each in model.estimators_:
            _check_inner(model, each, type(model.estimator))
            check_same_input(model.estimators_[0], each)
        return model
    inner = _estimator(record["fitted"], fitted=True)
    if isinstance(model, BaseSearch):
        _check_inner(model, inner, type(template_of(model)))
        model.best_estimator_ = inner
        for key, kind in _SEARCH_FIELDS.items():
            require(type(record["search"][key]) is kind, f"its {key} must be a {kind.__name__}")
            setattr(model, f"{key}_", record["search"][key])
        if (values := record["search"].get("out_of_fold_values")) is not None:
            floats(values.ravel(), "the out-of-fold values", finite=False)
            model.out_of_fold_values_ = values
    elif isinstance(model, conformal.Conformal):
        _check_inner(model, inner, type(model.estimator))
        error_model = _estimator(record["error_model"], True) if "error_model" in record else None
        calibration = checked_calibration(record["calibration"], inner, error_model)
        conformal.set_calibrated(model, inner, calibration)
    else:
        set_fitted(model, checked_preprocessing(record["table"], inner), inner)
    return model


def _check_inner(model: Any, inner: Any, expected: type) -> None:
    require(type(inner) is expected, f"its {type(model).__name__} holds a {type(inner).__name__}")
