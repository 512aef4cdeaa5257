"""Score a fold: straight from its held-out values where the metric allows, or by any scorer."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring

from mercer._arrays import Array, Floats, Indices, Samples
from mercer._checks import refuse
from mercer._samples import take

# The metrics that are a mean over rows, by each row's score.
ROW_SCORES: dict[str, Callable[[Array, Array], Array]] = {
    "accuracy": lambda truth, predicted: truth == predicted,
    "neg_mean_squared_error": lambda truth, predicted: -((truth - predicted) ** 2),
    "neg_mean_absolute_error": lambda truth, predicted: -np.abs(truth - predicted),
}


@dataclass(frozen=True)
class Scoring:
    direct: str | None  # the metric's name, if it is computed here from the held-out values
    scorer: Any
    X: Samples  # as the user gave them, which is how a scorer expects them
    y: Any
    weights: Floats | None

    def of_predictions(self, truth: Array, predicted: Array, rows: Indices) -> float:
        weights = None if self.weights is None else self.weights[rows]
        if self.direct in ROW_SCORES:
            return float(np.average(ROW_SCORES[self.direct](truth, predicted), weights=weights))
        error = np.average((truth - predicted) ** 2, weights=weights)
        spread = np.average((truth - np.average(truth, weights=weights)) ** 2, weights=weights)
        if rows.size < 2:
            raise ValueError("R^2 of one row is undefined: use scoring='neg_mean_squared_error'.")
        return float(1 - error / spread if spread else error == 0)

    def of_model(self, model: Any, X: Samples, rows: Indices) -> float:
        weights = None if self.weights is None else self.weights[rows]
        return score_with(self.scorer, model, X, take(self.y, rows), weights)


def score_with(scorer: Any, model: Any, X: Samples, y: Any, weights: Any) -> float:
    """Apply a scorer, with the weights if it takes any."""
    accepted = inspect.signature(scorer).parameters.values()
    if weights is None or not any(
        p.name == "sample_weight" or p.kind == p.VAR_KEYWORD for p in accepted
    ):
        return float(scorer(model, X, y))
    if hasattr(scorer, "set_score_request") and get_config()["enable_metadata_routing"]:
        scorer = copy.deepcopy(scorer).set_score_request(sample_weight=True)
    return float(scorer(model, X, y, sample_weight=weights))


def metric_of(search: Any, one_out: bool) -> Any:
    """Return the search's `scoring`, with None settled."""
    if search.scoring is None:
        regression = "neg_mean_squared_error" if one_out else "r2"
        return "accuracy" if is_classifier(search) else regression
    if not (isinstance(search.scoring, str) or callable(search.scoring)):
        raise refuse(search, "scoring", "None, the name of a metric or a scorer", search.scoring)
    return search.scoring


def make_scoring(machine: Any, metric: Any, X: Samples, y: Any, weights: Floats | None) -> Scoring:
    names = {"accuracy"} if is_classifier(machine) else {"r2", *ROW_SCORES} - {"accuracy"}
    direct = metric if isinstance(metric, str) and metric in names else None
    return Scoring(direct, check_scoring(machine, metric), X, y, weights)
