"""Rows that are labelled as anomalies: a one-class model leaves them out, and is tuned by them."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import average_precision_score

from mercer._estimators.predictor import last_step
from mercer._folds.splits import folds_for, is_count
from mercer._folds.units import units_of
from mercer._utils.arrays import Array, Indices, Mask, Samples
from mercer._utils.messages import listed, parameter
from mercer._utils.samples import take
from mercer._validation.rows import Rows
from mercer._validation.search.base import BaseSearch


def anomalies_in(labels: Array) -> Mask:
    """Mark the labels of -1. Refuse others that seem to tell normal rows from anomalies."""
    anomalies: Mask = labels == -1
    if anomalies.all():
        raise ValueError("Every row is labelled -1, an anomaly, so none is left to fit on.")
    counts = Counter(labels.tolist())
    has_usual_label = len(counts) == 2 or labels.size / 2 < max(counts.values()) < labels.size
    if has_usual_label and not anomalies.any():
        raise ValueError(
            f"y has the labels {listed(counts)}, and none is -1, which marks an anomaly. Label the "
            "anomalies -1 and the normal rows 1, or pass no y if all rows are normal."
        )
    return anomalies


def fit_on_normal(rows: Rows, anomalies: Mask, estimator: Any, normal: Indices) -> Any:
    """Fit on these rows. A search scores a fold by how well it ranks the anomalies below its own."""
    if not (anomalies.any() and isinstance(last_step(estimator)[0], BaseSearch)):
        return rows.fit(estimator, normal)
    if not isinstance(estimator, BaseSearch):
        raise ValueError("To search by labelled anomalies, put the Pipeline inside the search.")
    cv, scoring = estimator.cv, estimator.scoring or "roc_auc"
    if isinstance(scoring, str) and scoring not in _SCORES:
        allowed = f"{' or '.join(_SCORES)} with labelled anomalies"
        raise ValueError(f"{parameter('scoring')} must be {allowed}. Got {scoring!r}.")
    among = normal if is_count(cv) else np.arange(anomalies.size)
    X, groups = take(rows.X, among), None if rows.groups is None else take(rows.groups, among)
    units, folds = units_of(X, np.zeros(among.size), False, groups), []
    for split in folds_for(cv, units, X, None, None, groups):
        train, test = (np.intersect1d(among[side], normal) for side in split)
        if train.size and test.size:
            folds.append((train, np.union1d(test, np.flatnonzero(anomalies))))
    search = clone(estimator).set_params(cv=folds, scoring=_SCORES.get(scoring, scoring))
    search.fit(rows.X, np.where(anomalies, -1, 1), rows.sample_weight)
    search.best_estimator_ = replace(rows, groups=None).fit(search.best_estimator_, normal)
    return search.set_params(cv=cv, scoring=scoring)


def _precision_of_anomalies(model: Any, X: Samples, y: Any, sample_weight: Any = None) -> float:
    scores = -model.decision_function(X)
    return float(average_precision_score(y < 0, scores, sample_weight=sample_weight))


_SCORES = {"roc_auc": "roc_auc", "average_precision": _precision_of_anomalies}
