"""How well predictions match the truth."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor

from mercer._arrays import Array, Floats


def score(model: Any, truth: Any, predicted: Array) -> dict[str, Any]:
    """`truth` may be None for a one-class machine."""
    scores: dict[str, Any] = {"rows": len(predicted)}
    if is_regressor(model):
        return scores | _regression(np.asarray(truth), predicted)
    if not is_classifier(model):
        scores["outlier_share"] = float(np.mean(predicted < 0))
    if truth is None:
        return scores
    labels = model.classes_.tolist() if is_classifier(model) else [-1, 1]
    return scores | _classification(labels, np.asarray(truth), predicted)


def _classification(labels: list[Any], truth: Array, predicted: Array) -> dict[str, Any]:
    known = set(labels)
    labels += [label for label in pd.unique(truth).tolist() if label not in known]
    index, size = pd.Index(labels), len(labels)
    cells = index.get_indexer(truth) * size + index.get_indexer(predicted)
    counts = np.bincount(cells, minlength=size**2).reshape(size, size)
    totals = counts.sum(axis=1)
    return {
        "accuracy": float(counts.trace() / totals.sum()),
        "balanced_accuracy": float(np.mean(counts.diagonal()[totals > 0] / totals[totals > 0])),
        "commonest_class_share": float(totals.max() / totals.sum()),
        "confusion_matrix": {"labels": labels, "counts": counts.tolist()},
    }


def _regression(truth: Floats, predicted: Floats) -> dict[str, Any]:
    residuals = truth - predicted
    size = max(np.abs(truth).max(), np.abs(residuals).max()) or 1.0  # keeps the squares finite
    error, spread = np.mean((residuals / size) ** 2), np.var(truth / size)
    quartiles = np.quantile(residuals, [0, 0.25, 0.5, 0.75, 1]).tolist()
    return {
        "r2": float(1 - error / spread) if np.ptp(truth) > 0 else None,
        "rmse": float(np.sqrt(error) * size),
        "mae": float(np.abs(residuals).mean()),
        "residuals": dict(zip(("min", "q1", "median", "q3", "max"), quartiles, strict=True)),
    }
