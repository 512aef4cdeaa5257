"""What `train` and `inspect` say of a model, as plain values."""

from dataclasses import asdict
from typing import Any

from sklearn.base import is_classifier, is_regressor

from mercer._estimators.wrappers import unwrap
from mercer._tables.preprocess.columns import KIND_OF
from mercer._tables.preprocess.model import TableModel

_SHOWN = ("C", "nu", "quantile", "epsilon", "multi_class", "class_weight", "probability", "tol")


def inner(model: Any) -> Any:
    """Return the estimator inside a table model."""
    return model.estimator_ if isinstance(model, TableModel) else model


def task_of(model: Any) -> str:
    if is_classifier(model):
        return "classification"
    return "regression" if is_regressor(model) else "one-class"


def describe(model: Any) -> dict[str, Any]:
    machine, is_table = unwrap(model).estimator, isinstance(model, TableModel)
    parameters, certificate = machine.get_params(deep=False), machine.certificate_
    names = getattr(machine, "feature_names_in_", ())
    columns = [{"name": name, "kind": "number"} for name in names]
    if is_table:
        columns = [{"kind": KIND_OF[type(column)], **vars(column)} for column in model.columns_]
    return {
        "task": task_of(machine),
        "target": (model.target_.name or None) if is_table else None,
        "classes": machine.classes_.tolist() if is_classifier(machine) else None,
        "columns": columns,
        "ignored": model.ignored_ if is_table else {},
        "features": getattr(machine, "n_features_in_", None),
        "estimator": type(machine).__name__,
        "parameters": {name: parameters[name] for name in _SHOWN if name in parameters},
        "kernel": repr(machine.kernel_),
        "kernel_parameters": {
            name: value
            for name, value in machine.kernel_.get_params().items()
            if not callable(value)
        },
        "support_vectors": len(machine.support_),
        "search": _search(inner(model)),
        "certificate": asdict(certificate),
    }


def _search(search: Any) -> dict[str, Any] | None:
    if not hasattr(search, "cv_results_"):
        return None
    return {
        "best_params": search.best_params_,
        "best_score": search.best_score_,
        "candidates": len(search.cv_results_["params"]),
    }
