"""What `train` and `inspect` say of a model, as plain values."""

from dataclasses import asdict
from typing import Any

from sklearn.base import is_classifier, is_regressor

from mercer._estimators.base import BaseSVM
from mercer._estimators.wrappers import unwrap
from mercer._search.base import BaseSearch
from mercer._tables.preprocess.model import TableModel, preprocessing_of

_SHOWN = ("C", "nu", "quantile", "epsilon", "multi_class", "class_weight", "probability", "tol")
AnyModel = TableModel | BaseSearch | BaseSVM  # what a model file holds


def inner(model: AnyModel) -> BaseSearch | BaseSVM:
    """Return the estimator or the search inside a table model."""
    return model.estimator_ if isinstance(model, TableModel) else model


def has_target(model: AnyModel) -> bool:
    return bool(is_classifier(model) or is_regressor(model))


def task_of(model: AnyModel) -> str:
    if is_classifier(model):
        return "classification"
    return "regression" if is_regressor(model) else "one-class"


def describe(model: AnyModel) -> dict[str, Any]:
    table, _, estimator = unwrap(model)
    parameters = estimator.get_params(deep=False)
    names = getattr(estimator, "feature_names_in_", ())
    columns = [{"name": name, "kind": "number"} for name in names]
    if table:
        columns = preprocessing_of(table).record()["columns"]
    return {
        "task": task_of(estimator),
        "target": (table.target_.name or None) if table else None,
        "classes": estimator.classes_.tolist() if is_classifier(estimator) else None,
        "columns": columns,
        "ignored": table.ignored_ if table else {},
        "features": getattr(estimator, "n_features_in_", None),
        "estimator": type(estimator).__name__,
        "parameters": {name: parameters[name] for name in _SHOWN if name in parameters},
        "kernel": repr(estimator.kernel_),
        "kernel_parameters": {
            name: value
            for name, value in estimator.kernel_.get_params().items()
            if not callable(value)
        },
        "support_vectors": len(estimator.support_),
        "search": _search(inner(model)),
        "certificate": asdict(estimator.certificate_),
    }


def _search(search: AnyModel) -> dict[str, Any] | None:
    if not isinstance(search, BaseSearch):
        return None
    return {
        "best_params": search.best_params_,
        "best_score": search.best_score_,
        "candidates": len(search.cv_results_["params"]),
    }
