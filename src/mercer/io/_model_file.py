"""Model files, which hold numbers and names and never code."""

import copy
import json
import os
import warnings
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

import mercer
from mercer._estimators.base import Machine
from mercer._search.base import Search
from mercer._tabular.messages import DataError
from mercer.io._container import read_arrays, write_arrays
from mercer.io._fitted import MACHINES, require
from mercer.io._stored_machines import machine_record, restore_machine
from mercer.io._stored_objects import KernelNeededError, ObjectReader, ObjectWriter
from mercer.io._stored_tables import restore_table, table_record
from mercer.io._stored_values import Node

_ESTIMATORS = (*MACHINES, "SVCCV", "SVRCV", "TableModel")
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

    A kernel that is Python code is left out, with a warning, and `load` must be given it.

    >>> from mercer import SVC
    >>> model = SVC().fit([[0.0], [2.0]], [0, 1])
    >>> save(model, "model.mercer")
    """
    if not _is_ours(model) and isinstance(model, str | os.PathLike):
        raise TypeError("save takes the model first, and then the path.")
    writer = ObjectWriter()
    record = _estimator_record(model, writer, fitted=True)
    text = json.dumps(record, separators=(",", ":"), allow_nan=False)
    write_arrays(writer.arrays | {"model": np.frombuffer(text.encode(), np.uint8)}, path)
    if code := writer.left_out:
        warnings.warn(
            f"A model file cannot hold the Python code {code[0]!r} in this model's kernel. "
            f"To open it, give the kernel again: mercer.load({os.fspath(path)!r}, kernel=...).",
            stacklevel=2,
        )


def load(path: str | os.PathLike[str], *, kernel: Any = None) -> Any:
    """Read a model that `save` or `mercer train` wrote. Nothing in the file is run or imported.

    Parameters
    ----------
    path : str or path
    kernel : kernel or function, optional
        Only for a model whose kernel has Python code in it: the one that it was trained with.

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
    reader = ObjectReader(arrays, kernel)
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


def _class_named(name: str) -> Any:
    return getattr(mercer.io if name == "TableModel" else mercer, name)


def _is_ours(model: Any) -> bool:
    name = type(model).__name__
    return name in _ESTIMATORS and type(model) is _class_named(name)


def _check_parameters(model: Any) -> None:
    (model._template() if isinstance(model, Search) else copy.copy(model))._check_parameters()


def _estimator_record(model: Any, writer: ObjectWriter, fitted: bool) -> Node:
    if not _is_ours(model):
        kind = type(model)
        foreign = kind.__module__.startswith("sklearn.svm") and kind.__name__ in MACHINES
        advice = "mercer.io.from_sklearn converts it." if foreign else "Use pickle or joblib."
        raise TypeError(
            f"A model file holds mercer's own estimators, not {kind.__module__}.{kind.__name__}. "
            f"{advice}"
        )
    _check_parameters(model)  # or the file would not open
    writers = {
        "estimator": lambda inner: _estimator_record(inner, writer, fitted=False),
        "kernel": writer.kernel,
        "cv": writer.optional,
        "scoring": writer.optional,
    }
    given = model.get_params(deep=False).items()
    parameters = {name: writers.get(name, writer.value)(value) for name, value in given}
    record = {"class": type(model).__name__, "parameters": parameters}
    if not fitted:
        return record
    check_is_fitted(model)
    if isinstance(model, Machine):
        return record | {"machine": writer.value(machine_record(model))}
    if isinstance(model, Search):
        record["search"] = writer.value({key: getattr(model, f"{key}_") for key in _SEARCH_FIELDS})
        return record | {"fitted": _estimator_record(model.best_estimator_, writer, fitted=True)}
    record["table"] = writer.value(table_record(model))
    return record | {"fitted": _estimator_record(model.estimator_, writer, fitted=True)}


def _estimator(record: Node, fitted: bool) -> Any:
    name, parameters = record["class"], record["parameters"]
    require(name in _ESTIMATORS, f"it has the unknown estimator {name!r:.40}")
    if "estimator" in parameters:
        parameters["estimator"] = _estimator(parameters["estimator"], fitted=False)
    model = _class_named(name)(**parameters)
    _check_parameters(model)
    if not fitted:
        return model
    if isinstance(model, Machine):
        restore_machine(model, record["machine"])
        return model
    inner = _estimator(record["fitted"], fitted=True)
    if isinstance(model, Search):
        require(type(inner) is model._machine, f"its {name} holds a {type(inner).__name__}")
        model.best_estimator_ = inner
        for key, kind in _SEARCH_FIELDS.items():
            require(type(record["search"][key]) is kind, f"its {key} must be a {kind.__name__}")
            setattr(model, f"{key}_", record["search"][key])
    else:
        model.estimator_ = inner
        restore_table(model, record["table"])
    return model
