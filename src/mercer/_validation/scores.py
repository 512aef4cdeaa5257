"""Score predictions against the truth, with 95% confidence intervals that count each unit once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.base import is_classifier, is_regressor

from mercer._estimators.predictor import Output, Predicted, Predictor
from mercer._folds.units import Units
from mercer._tables.preprocess.targets import labelled
from mercer._utils.arrays import Array, Floats, Indices, Mask, Samples
from mercer._validation.threshold import usual_positive, wilson_interval

Z = 1.959964
RESAMPLES, MOST_UNITS = 1000, 1000
Scores = dict[str, Any]
MOST_RANKED = 100  # classes; with more, scoring keeps no value of each for every row
BLOCKS = 20  # of consecutive times, which a confidence interval takes as independent


def share_interval(holds: Mask, weights: Floats, units: Indices) -> list[float] | None:
    """Return Wilson's interval, for as many independent rows as would give the same variance."""
    totals, hits = np.bincount(units, weights), np.bincount(units, weights * holds)
    if np.count_nonzero(totals) < 2:
        return None
    p, whole = hits.sum() / totals.sum(), totals.sum() ** 2
    variance = np.sum((hits - p * totals) ** 2) / whole
    n = p * (1 - p) / variance if variance > 1e-20 else whole / (totals @ totals)
    n = min(n, whole / (weights @ weights))
    return wilson_interval(p, n, Z).tolist()  # type: ignore[no-any-return]


def r2_interval(
    truth: Floats, predicted: Floats, weights: Floats, units: Indices
) -> list[float] | None:
    """Return the percentile interval of a bootstrap over the units."""
    random, used = np.random.default_rng(0), weights > 0
    truth, errors, weights = truth[used], (truth - predicted)[used], weights[used]
    distinct, units = np.unique(units[used], return_inverse=True)
    if distinct.size < 3:
        return None
    # Sums over random sets of units are as independent as the units are.
    units = random.permutation(distinct.size)[units] % MOST_UNITS
    size = min(distinct.size, MOST_UNITS)
    truth = truth - np.average(truth, weights=weights)
    sums = [np.bincount(units, weights * each, size) for each in (1, truth, truth**2, errors**2)]
    draws = random.multinomial(size, np.full(size, 1 / size), RESAMPLES)
    total, first, second, unexplained = np.array(sums) @ draws.T
    spread = second - first**2 / total
    varies = spread > 1e-12 * second
    return np.quantile(1 - unexplained[varies] / spread[varies], [0.025, 0.975]).tolist()  # type: ignore[no-any-return]


class ScoredRows(NamedTuple):
    """How the scored rows count."""

    weights: Floats
    units: Indices  # rows that are not independent of each other have the same number

    @classmethod
    def of(
        cls, size: int, weights: Floats | None = None, units: Units | None = None
    ) -> "ScoredRows":
        weights = np.ones(size) if weights is None else weights
        if not weights.any():
            raise ValueError("Every row that is to be scored has a weight of zero.")
        codes = np.arange(size)
        if units is not None and units.size > 1:
            codes = units.codes * BLOCKS // units.size if units.kind == "time" else units.codes
        return cls(weights / weights.max(), codes)


class _Tally:
    """Gathers the scores, and the 95% intervals of those that have one."""

    def __init__(self, sample: ScoredRows) -> None:
        self.sample, self.weights = sample, sample.weights
        self.scores: Scores = {"rows": sample.weights.size}
        self.intervals: dict[str, list[float] | None] = {}

    def share(self, name: str, holds: Mask, among: Mask | None = None) -> None:
        weights = self.weights if among is None else self.weights * among
        self.scores[name] = float(np.average(holds, weights=weights)) if weights.any() else None
        self.intervals[name] = share_interval(holds, weights, self.sample.units)


def for_scoring(predictor: Predictor, features: Samples) -> list[Predicted]:
    """Return what each output's scores need, from rows that have been through its steps."""
    wanted = ["prediction", "interval", "set"]
    labels = (one.model.output.labels for one in predictor.outputs)
    if all(each is None or each.size <= MOST_RANKED for each in labels):
        wanted += ["margins", "probabilities"]
    return predictor.replaced(steps=()).evaluate(features, wanted)


def over_classes(found: Predicted, own: Array, classes: Array) -> Predicted:
    """Add a column for each of the sorted `classes` that a fold's model never saw."""
    widened = dict(found)
    for name, absent in ("margins", -1e300), ("probabilities", 0.0), ("set", False):
        if name in found:
            widened[name] = np.full((len(found[name]), classes.size), absent)
            widened[name][:, np.searchsorted(classes, own)] = found[name]
    return widened


def scores_of(
    predictor: Predictor,
    truths: list[Array],
    parts: Sequence[list[Predicted]],
    sample: ScoredRows,
    positives: Sequence[Any],
    classes: Sequence[Array] = (),
) -> Scores:
    """Score the results of `for_scoring` on some batches of rows.

    Each output has its true values, unless it is one-class, and a positive class or None. Its
    `classes` are the columns of the results, if those are not its estimator's.
    """
    found = [
        {name: np.concatenate([part[name] for part in own]) for name in own[0]}
        for own in zip(*parts, strict=True)
    ]
    each = {}
    for at, one in enumerate(predictor.outputs):
        truth, own = truths[at] if truths else None, classes[at] if classes else None
        rows, truth = (np.arange(sample.units.size), None) if truth is None else labelled(truth)
        some = ScoredRows(sample.weights[rows], sample.units[rows])
        if some.weights.any():
            results = {name: values[rows] for name, values in found[at].items()}
            each[one.target.name] = _of_output(one, truth, results, some, own, positives[at])
        else:  # one of several targets
            each[one.target.name] = {"rows": 0, "confidence_intervals": {}}
    return _overall(each, truths, found, sample) if predictor.is_multi_output else each.popitem()[1]


def _of_output(
    one: Output,
    truth: Array | None,
    found: Predicted,
    sample: ScoredRows,
    classes: Array | None,
    positive: Any,
) -> Scores:
    tally, estimator, predicted = _Tally(sample), one.estimator, found["prediction"]
    if is_regressor(estimator):
        assert truth is not None
        _regression(tally, truth, found, getattr(estimator, "quantile", None))
    elif is_classifier(estimator):
        assert truth is not None
        positive = getattr(estimator, "pos_label_", None) if positive is None else positive
        _classification(
            tally, estimator.classes_ if classes is None else classes, truth, found, positive
        )
    else:
        tally.share("outlier_share", predicted < 0)
        if truth is not None:
            _classification(tally, np.array([-1, 1]), truth, found, -1)
            tally.share("false_alarm_rate", predicted < 0, truth == 1)
    return tally.scores | {"confidence_intervals": tally.intervals}


def _overall(
    each: dict[str, Scores], truths: list[Array], found: list[Predicted], sample: ScoredRows
) -> Scores:
    """Return the scores of several outputs together, and under "outputs" those of each."""
    tally, scored = _Tally(sample), [scores for scores in each.values() if scores["rows"]]
    if "accuracy" in scored[0]:
        pairs = zip(truths, found, strict=True)
        right = [pd.isna(truth) | (truth == own["prediction"]) for truth, own in pairs]
        tally.share("subset_accuracy", np.all(right, axis=0))
    for name in {"r2", "accuracy", "f1"} & scored[0].keys():
        values = [scores[name] for scores in scored]
        tally.scores[name] = None if None in values else float(np.mean(values))
    return dict(sorted(tally.scores.items())) | {
        "confidence_intervals": tally.intervals,
        "outputs": each,
    }


def over_folds(pooled: Scores, folds: list[Scores]) -> Scores:
    """Add each figure's value in each fold, with their mean and standard deviation."""
    found: Scores = {"by_fold": {}, "mean": {}, "std": {}}
    for name in dict.fromkeys(k for fold in folds for k, v in fold.items() if isinstance(v, float)):
        found["by_fold"][name] = values = [fold.get(name) for fold in folds]
        if len(known := [value for value in values if value is not None]) > 1:
            size = np.abs(known).max() or 1.0  # keeps the squares finite
            found["mean"][name] = float(np.mean(known))
            found["std"][name] = float(np.std(np.divide(known, size), ddof=1) * size)
    # The folds' decision values are on different scales, and cannot be ranked together.
    found |= {
        name: found["mean"].get(name) for name in pooled.keys() & {"roc_auc", "average_precision"}
    }
    if "outputs" in pooled:
        each = pooled["outputs"].items()
        found["outputs"] = {
            k: over_folds(v, [fold["outputs"][k] for fold in folds]) for k, v in each
        }
    return pooled | found


def _classification(
    tally: _Tally, classes: Array, truth: Array, found: Predicted, positive: Any
) -> None:
    # By position, since the labels that the model lacks are text even where its own are numbers.
    index = pd.Index(dict.fromkeys(classes.tolist() + pd.unique(truth).tolist()))
    actual, called = index.get_indexer(truth), index.get_indexer(found["prediction"])
    positions, weighted = np.arange(len(index)), {"sample_weight": tally.weights}
    counts = np.bincount(actual * len(index) + called, minlength=len(index) ** 2)
    counts = counts.reshape(len(index), -1)
    precisions, recalls, f1s, totals = metrics.precision_recall_fscore_support(
        actual, called, labels=positions, average=None, zero_division=np.nan, **weighted
    )
    present = np.flatnonzero(totals)
    tally.share("accuracy", actual == called)
    tally.scores |= {
        "balanced_accuracy": float(recalls[present].mean()),
        "commonest_class_share": float(totals.max() / totals.sum()),
        "confusion_matrix": {"labels": index.tolist(), "counts": counts.tolist()},
    }
    if classes.size == 2:
        usual = usual_positive(classes, counts.sum(axis=1))
        at = usual if positive is None else index.get_loc(positive)
        tally.scores["positive"], sought = index.tolist()[at], np.array([at])
        tally.share("precision", actual == at, called == at)
        tally.share("recall", called == at, actual == at)
    else:  # macro averages, in which a class that is never predicted has a precision of 0
        tally.scores["positive"], sought = None, np.flatnonzero(~np.isnan(f1s))
        for name, each in ("precision", precisions), ("recall", recalls):
            tally.scores[name] = float(np.nan_to_num(each[sought]).mean())
    tally.scores["f1"] = None if np.isnan(f1 := f1s[sought].mean()) else float(f1)
    ranked = [at for at in sought if at < classes.size and totals[at] > 0 and present.size > 1]
    for name, metric in (
        ("roc_auc", metrics.roc_auc_score),
        ("average_precision", metrics.average_precision_score),
    ):
        values = [
            metric(actual == at, found["margins"][:, at], **weighted)
            for at in ranked
            if "margins" in found
        ]
        tally.scores[name] = float(np.mean(values)) if values else None
    _of_true_class(tally, np.where(actual < classes.size, actual, -1), called, found)


def _of_true_class(tally: _Tally, actual: Indices, called: Indices, found: Predicted) -> None:
    """`actual` is -1 for a class that the model lacks."""
    rows, known = np.arange(actual.size), actual >= 0
    if (probabilities := found.get("probabilities")) is not None:
        own = (probabilities[rows, actual] * known).clip(0, 1)
        tally.scores["log_loss"] = metrics.log_loss(
            np.ones(rows.size), own, sample_weight=tally.weights, labels=[0, 1]
        )
        tally.scores["less_probable_rows"] = int(less_probable(probabilities, called).sum())
    if (sets := found.get("set")) is not None:
        tally.share("coverage", sets[rows, actual] & known)
        tally.scores["mean_set_size"] = float(np.average(sets.sum(axis=1), weights=tally.weights))


def less_probable(probabilities: Floats, called: Indices) -> Mask:
    """Mark the rows whose predicted class is not the most probable one."""
    return np.asarray(probabilities[np.arange(called.size), called] < probabilities.max(axis=1))


def _regression(tally: _Tally, truth: Floats, found: Predicted, quantile: float | None) -> None:
    predicted, weights = found["prediction"], tally.weights
    residuals, weighted = truth - predicted, {"sample_weight": weights}
    size = max(np.abs(truth).max(), np.abs(residuals).max()) or 1.0  # keeps the squares finite
    scaled, varies = (truth / size, predicted / size), np.ptp(truth[weights > 0]) > 0
    quartiles = np.quantile(residuals[weights > 0], [0, 0.25, 0.5, 0.75, 1]).tolist()
    tally.scores |= {
        "r2": metrics.r2_score(*scaled, **weighted) if varies else None,
        "rmse": metrics.root_mean_squared_error(*scaled, **weighted) * size,
        "mae": metrics.mean_absolute_error(truth, predicted, **weighted),
        "residuals": dict(zip(("min", "q1", "median", "q3", "max"), quartiles, strict=True)),
    }
    tally.intervals["r2"] = r2_interval(*scaled, *tally.sample) if varies else None
    if quantile is not None:
        loss = metrics.mean_pinball_loss(truth, predicted, alpha=quantile, **weighted)
        tally.scores["pinball_loss"] = loss
        tally.share("share_below", truth < predicted)
    if (ends := found.get("interval")) is not None:
        tally.share("coverage", (ends[:, 0] <= truth) & (truth <= ends[:, 1]))
        tally.scores["mean_width"] = float(np.average(ends[:, 1] - ends[:, 0], weights=weights))
