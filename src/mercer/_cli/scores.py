"""How well predictions match the truth."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.base import is_classifier, is_regressor

from mercer._arrays import Array, Floats
from mercer._cli.summary import AnyModel
from mercer._estimators.wrappers import unwrap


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
