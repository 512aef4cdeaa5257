"""What the commands say of a model and of its predictions, as plain values."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.base import is_classifier, is_regressor

from mercer._arrays import Array, Floats
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import model_of
from mercer._estimators.wrappers import unwrap
from mercer._samples import count
from mercer._search.base import BaseSearch
from mercer._tables.preprocess.model import TableModel, preprocessing_of

_SHOWN = ("C", "nu", "quantile", "epsilon", "multi_class", "class_weight", "probability", "tol")
AnyModel = TableModel | BaseSearch | BaseSVM  # what a model file holds


def inner(model: AnyModel) -> BaseSearch | BaseSVM:
    """Return the estimator or the search inside a table model."""
    return model.estimator_ if isinstance(model, TableModel) else model


def has_target(model: AnyModel) -> bool:
    return bool(is_classifier(model) or is_regressor(model))


def describe(model: AnyModel) -> dict[str, Any]:
    table, _, estimator = unwrap(model)
    parameters, of_kernel = estimator.get_params(deep=False), estimator.kernel_.get_params()
    task = "regression" if is_regressor(estimator) else "one-class"
    search = None
    if isinstance(tuned := inner(model), BaseSearch):
        search = {"best_params": tuned.best_params_, "best_score": tuned.best_score_}
        search["candidates"] = len(tuned.cv_results_["params"])
    names = getattr(estimator, "feature_names_in_", ())
    columns = [{"name": name, "kind": "number"} for name in names]
    if table:
        columns = preprocessing_of(table).record()["columns"]
    return {
        "task": "classification" if is_classifier(estimator) else task,
        "target": (table.target_.name or None) if table else None,
        "classes": estimator.classes_.tolist() if is_classifier(estimator) else None,
        "columns": columns,
        "ignored": table.ignored_ if table else {},
        "features": getattr(estimator, "n_features_in_", None),
        "estimator": type(estimator).__name__,
        "parameters": {name: parameters[name] for name in _SHOWN if name in parameters},
        "kernel": repr(estimator.kernel_),
        "kernel_parameters": {k: value for k, value in of_kernel.items() if not callable(value)},
        **_size(model, estimator),
        "search": search,
        "certificate": asdict(estimator.certificate_),
    }


def _size(model: AnyModel, estimator: BaseSVM) -> dict[str, Any]:
    if model_of(estimator).training is not None:
        return {"support_vectors": len(estimator.support_)}
    return {
        "support_vectors": None,
        "components": count(estimator.components_),
        "validation_curve": getattr(estimator, "validation_curve_", None),
        "compression": getattr(model, "compression_", None),
    }


def score(model: AnyModel, truth: Array | None, predicted: Array) -> dict[str, Any]:
    """`truth` may be None for a one-class model."""
    estimator = unwrap(model).estimator
    scores: dict[str, Any] = {"rows": len(predicted)}
    if not (is_classifier(estimator) or is_regressor(estimator)):
        scores["outlier_share"] = float(np.mean(predicted < 0))
    if truth is None:
        return scores
    if not is_regressor(estimator):
        labels = estimator.classes_.tolist() if is_classifier(estimator) else [-1, 1]
        return scores | _classification(labels, truth, predicted)
    scores |= _regression(truth, predicted)
    if (quantile := getattr(estimator, "quantile", None)) is not None:
        scores["pinball_loss"] = metrics.mean_pinball_loss(truth, predicted, alpha=quantile)
        scores["share_below"] = float(np.mean(truth < predicted))
    return scores


def _classification(labels: list[Any], truth: Array, predicted: Array) -> dict[str, Any]:
    # By position, since the labels that the model lacks are text even where its own are numbers.
    index = pd.Index(dict.fromkeys(labels + pd.unique(truth).tolist()))
    positions = index.get_indexer(truth), index.get_indexer(predicted)
    counts = metrics.confusion_matrix(*positions, labels=range(len(index)))
    totals = counts.sum(axis=1)
    return {
        "accuracy": float(counts.trace() / totals.sum()),
        "balanced_accuracy": float(np.mean(counts.diagonal()[totals > 0] / totals[totals > 0])),
        "commonest_class_share": float(totals.max() / totals.sum()),
        "confusion_matrix": {"labels": index.tolist(), "counts": counts.tolist()},
    }


def _regression(truth: Floats, predicted: Floats) -> dict[str, Any]:
    residuals = truth - predicted
    size = max(np.abs(truth).max(), np.abs(residuals).max()) or 1.0  # keeps the squares finite
    scaled = truth / size, predicted / size
    quartiles = np.quantile(residuals, [0, 0.25, 0.5, 0.75, 1]).tolist()
    return {
        "r2": metrics.r2_score(*scaled) if np.ptp(truth) > 0 else None,
        "rmse": metrics.root_mean_squared_error(*scaled) * size,
        "mae": metrics.mean_absolute_error(truth, predicted),
        "residuals": dict(zip(("min", "q1", "median", "q3", "max"), quartiles, strict=True)),
    }
