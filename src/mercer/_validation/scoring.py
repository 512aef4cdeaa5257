"""Score a fold: straight from its held-out values where the metric allows, or by any scorer."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import get_config, metrics
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import check_scoring, make_scorer
from sklearn.utils.metadata_routing import get_routing_for_object

from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import formulation_of
from mercer._utils.arrays import Array, Floats, Indices, Samples
from mercer._utils.checks import refuse
from mercer._utils.samples import take

# The metrics that are a mean over rows, by each row's score.
ROW_SCORES: dict[str, Callable[[Array, Array], Array]] = {
    "accuracy": lambda truth, predicted: truth == predicted,
    "neg_mean_squared_error": lambda truth, predicted: -((truth - predicted) ** 2),
    "neg_mean_absolute_error": lambda truth, predicted: -np.abs(truth - predicted),
}
# The metrics that depend on which of two classes is the positive one, and what they read.
OF_A_CLASS = {
    "precision": ("precision_score", "predict"),
    "recall": ("recall_score", "predict"),
    "f1": ("f1_score", "predict"),
    "jaccard": ("jaccard_score", "predict"),
    "average_precision": ("average_precision_score", "decision_function"),
    "neg_brier_score": ("brier_score_loss", "predict_proba"),
    "d2_brier_score": ("d2_brier_score", "predict_proba"),
}


@dataclass(frozen=True)
class Scoring:
    direct: str | None  # the metric's name, if it is computed here from the held-out values
    scorer: Any
    X: Samples  # as the user gave them, which is how a scorer expects them
    y: Any
    weights: Floats | None

    def on(self, rows: Indices) -> "Scoring":
        y, weights = (None if each is None else take(each, rows) for each in (self.y, self.weights))
        return replace(self, X=None if self.direct else take(self.X, rows), y=y, weights=weights)

    def of_predictions(self, truth: Array, predicted: Array, rows: Indices) -> float:
        weights = None if self.weights is None else self.weights[rows]
        if self.direct in ROW_SCORES:
            return float(np.average(ROW_SCORES[self.direct](truth, predicted), weights=weights))
        error = np.average((truth - predicted) ** 2, weights=weights)
        spread = np.average((truth - np.average(truth, weights=weights)) ** 2, weights=weights)
        if rows.size < 2:
            raise ValueError("R^2 of one row is undefined: use scoring='neg_mean_squared_error'.")
        return float(1 - error / spread if spread else error == 0)


def score_with(scorer: Any, model: Any, X: Samples, y: Any, weights: Any) -> float:
    """Apply a scorer, with the weights if it takes any."""
    accepted = inspect.signature(scorer).parameters.values()
    takes_weights = any(p.name == "sample_weight" or p.kind == p.VAR_KEYWORD for p in accepted)
    if weights is None or not takes_weights or declines_weights(scorer, "score"):
        return float(scorer(model, X, y))
    if hasattr(scorer, "set_score_request") and get_config()["enable_metadata_routing"]:
        scorer = copy.deepcopy(scorer).set_score_request(sample_weight=True)
    return float(scorer(model, X, y, sample_weight=weights))


def declines_weights(consumer: Any, method: str) -> bool:
    """Whether metadata routing is on, and the scorer or estimator has asked for no weights."""
    if not get_config()["enable_metadata_routing"]:
        return False
    request = getattr(get_routing_for_object(consumer), method, None)
    return request is not None and request.requests.get("sample_weight") is False


def metric_of(search: Any, estimator: BaseSVM, one_out: bool, positive: Any = None) -> Any:
    """Return the search's `scoring`, or the estimator's default, for this positive label if any."""
    name = search.scoring
    if name is None and search.threshold is not None and not one_out:
        name = "average_precision"  # accuracy at the threshold of zero would say little
    if positive is not None and isinstance(name, str) and name in OF_A_CLASS:
        metric, method = OF_A_CLASS[name]
        options = {"zero_division": 0} if method == "predict" else {}
        return make_scorer(
            getattr(metrics, metric),
            response_method=method,
            greater_is_better=not name.startswith("neg_"),
            pos_label=positive,
            **options,
        )
    if isinstance(search.scoring, str) or callable(search.scoring):
        return search.scoring
    if search.scoring is not None:
        raise refuse(search, "scoring", "None, the name of a metric or a scorer", search.scoring)
    if is_classifier(estimator):
        return "accuracy"
    if not is_regressor(estimator):
        allowed = f"given for {type(estimator).__name__}, which has no score"
        raise refuse(search, "scoring", allowed, None)
    return formulation_of(estimator).scorer() or ("neg_mean_squared_error" if one_out else "r2")


def make_scoring(
    estimator: BaseSVM, metric: Any, X: Samples, y: Any, weights: Floats | None
) -> Scoring:
    suits = is_classifier if metric == "accuracy" else is_regressor
    direct = metric in ("r2", *ROW_SCORES) and suits(estimator)
    return Scoring(metric if direct else None, check_scoring(estimator, metric), X, y, weights)
