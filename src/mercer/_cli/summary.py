"""What the commands say of a model, as plain values."""

import copy
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from mercer._estimators.predictor import Output, predictor_of
from mercer._explanation.subject import ExplainedModel
from mercer._tables.cells.names import Lookup
from mercer._utils.messages import listed
from mercer._utils.samples import count
from mercer._wrappers.table_model import TableModel, preprocessing_of
from mercer._wrappers.table_training import set_fitted
from mercer.kernels import Learned

_SHOWN = (
    "loss",
    "C",
    "nu",
    "quantile",
    "epsilon",
    "multi_class",
    "class_weight",
    "probability",
    "tol",
)


def has_target(model: Any) -> bool:
    return bool(is_classifier(model) or is_regressor(model))


def one_output(model: Any, target: str | None, taker: str) -> Any:
    """Return a model of one target as it is, and of several the one that --target names."""
    if not (predictor := predictor_of(model)).is_multi_output:
        return model
    names = [one.target.name for one in predictor.outputs]
    if (at := Lookup(names).find(target or "")) < 0:
        raise ValueError(
            f"{taker} is of one output, and this model has {len(names)}. "
            f"Choose one with --target: {listed(names)}."
        )
    if not isinstance(model, TableModel):
        return model.estimators_[at]
    alone = copy.copy(model).set_params(estimator=model.estimator_.estimator)
    preprocessing = replace(
        preprocessing_of(model), target=predictor.outputs[at].target, targets=()
    )
    set_fitted(alone, preprocessing, model.estimator_.estimators_[at])
    return alone


def describe(model: Any) -> dict[str, Any]:
    predictor = predictor_of(model)
    table, outputs = predictor.table, predictor.outputs
    first = outputs[0].estimator
    task = "regression" if is_regressor(first) else "one-class"
    columns = [{"name": name, "kind": "number"} for name in getattr(first, "feature_names_in_", ())]
    shared = {
        "task": "classification" if is_classifier(first) else task,
        "columns": table.preprocessing.record()["columns"] if table else columns,
        "ignored": table.preprocessing.ignored if table else {},
        "features": getattr(first, "n_features_in_", None),
    }
    if not predictor.is_multi_output:
        return shared | _output(outputs[0], model)
    return shared | {
        "target": None,
        "outputs": {one.target.name: _output(one, model) for one in outputs},
    }


def _output(one: Output, model: Any) -> dict[str, Any]:
    estimator, tuned, search, threshold = one.estimator, one.search, None, None
    parameters, of_kernel = estimator.get_params(deep=False), estimator.kernel_.get_params()
    gammas = weights = None
    if isinstance(estimator.kernel_, Learned):
        weights = estimator.kernel_.column_weights().to_dict()
        del of_kernel["columns"]
    if not str(parameters.get("loss")).startswith("squared"):
        parameters.pop("loss", None)
    if np.ndim(gamma := of_kernel.get("gamma")):
        gammas = dict(zip(ExplainedModel(model).feature_names(), map(float, gamma), strict=True))
    if tuned is not None:
        search = {"best_params": tuned.best_params_, "best_score": tuned.best_score_}
        search["candidates"] = len(tuned.cv_results_["params"])
    if hasattr(estimator, "threshold_"):
        threshold = {"value": estimator.threshold_, "rule": tuned and tuned.threshold}
    conformal = one.conformal and {
        "coverage": one.conformal.coverage,
        "rows": one.conformal.rows,
    }
    return {
        "target": one.target.name or None,
        "classes": estimator.classes_.tolist() if is_classifier(estimator) else None,
        "positive": getattr(estimator, "pos_label_", None),
        "threshold": threshold,
        "conformal": conformal,
        "estimator": type(estimator).__name__,
        "parameters": {name: parameters[name] for name in _SHOWN if name in parameters},
        "kernel": repr(estimator.kernel_),
        "kernel_parameters": {k: value for k, value in of_kernel.items() if not callable(value)},
        "gamma_by_feature": gammas,
        "column_weights": weights,
        **_size(one),
        "search": search,
        "certificate": asdict(estimator.certificate_),
    }


def _size(one: Output) -> dict[str, Any]:
    if one.model.training is not None:
        return {"support_vectors": len(one.estimator.support_)}
    if compression := getattr(one.estimator, "compression_", None):
        compression = compression | {"error_bound": compression.error_bound * one.target.scale}
    return {
        "support_vectors": None,
        "components": count(one.estimator.components_),
        "validation_curve": getattr(one.estimator, "validation_curve_", None),
        "compression": compression,
    }
