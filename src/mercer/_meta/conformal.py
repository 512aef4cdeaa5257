"""Conformal prediction round any of mercer's estimators."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, is_classifier, is_outlier_detector, is_regressor
from sklearn.utils import indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mercer._arrays import Array, Floats, Indices, Mask, Samples
from mercer._checks import is_number, refuse
from mercer._docstrings import documented
from mercer._estimators.base import BaseSVM
from mercer._estimators.inputs import checked_column, checked_targets, checked_weights
from mercer._estimators.predictor import (
    ConformalCalibration,
    Output,
    Predictor,
    last_step,
    predictor_of,
    with_outputs,
)
from mercer._estimators.wrapper import Wrapper
from mercer._messages import listed
from mercer._meta.calibration import intervals_for, ranks_for, sets_for
from mercer._meta.held_out import Rows, out_of_fold, scores_at
from mercer._model.conformal import Rule
from mercer._pickles import pop_record, with_record
from mercer._samples import count, take
from mercer._search.base import BaseSearch
from mercer._search.task import quick_split

# The methods that the calibration gives: the name of each one's result, and the models that have it.
_CALIBRATED = {
    "predict_interval": ("interval", is_regressor, "a regressor"),
    "predict_set": ("set", is_classifier, "a classifier"),
    "p_values": ("p_value", is_outlier_detector, "a one-class model"),
}


@documented
class Conformal(MetaEstimatorMixin, Wrapper):  # type: ignore[misc]
    """Prediction intervals, prediction sets or p-values that hold the truth as often as asked.

    It measures the estimator's errors on held-out rows. A regressor then has `predict_interval`, a
    classifier `predict_set`, and a one-class model `p_values`.

    The guarantee assumes that new rows are exchangeable with the held-out ones, as independent
    rows from one population are. It then holds on average over rows, for any data and any model:
    exactly with one split or "prefit", and approximately with several folds. Drift breaks it.

    Parameters
    ----------
    estimator : estimator
        One of mercer's, a search, or a `Pipeline` that ends in either.
    coverage : float
        The share of new rows that are to be inside their interval or their set. For a one-class
        model, 1 - coverage is the false alarm rate. It needs at least coverage / (1 - coverage)
        held-out rows.
    cv : int, splitter, "prefit" or None
        With several folds, it calibrates on out-of-fold errors and keeps the fit on all rows. None
        is five, and a number of folds are shuffled. With one split, such as `ShuffleSplit(1)`, it
        keeps the fit on that split's training rows. With "prefit" the estimator is already fitted,
        and all of X, which it must not have seen, is for calibration.

    Attributes
    ----------
    estimator_ : estimator
        The fitted one. Its fitted attributes are also this model's. A one-class model's threshold
        is moved, so that `predict` gives -1 where the p-value is at most 1 - coverage.
    classes_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> import numpy as np
    >>> from mercer import SVR, Conformal
    >>> X = np.linspace(0, 6, 1000)[:, None]
    >>> y = np.sin(X[:, 0]) + np.random.default_rng(0).normal(0, 0.1 * X[:, 0])
    >>> low, high = Conformal(SVR()).fit(X, y).predict_interval([[1.0], [5.0]]).T
    >>> narrow, wide = (high - low).tolist()
    >>> wide > 3 * narrow
    True
    """

    _role = "conformal"
    _calibration: ConformalCalibration

    def __init__(self, estimator: Any, coverage: float = 0.9, cv: Any = None) -> None:
        self.estimator = estimator
        self.coverage = coverage
        self.cv = cv

    @documented
    def fit(
        self, X: Samples, y: Any = None, sample_weight: Any = None, *, groups: Any = None
    ) -> Self:
        """Fit the estimator, and calibrate it on held-out rows.

        Parameters
        ----------
        y : array of shape (n_samples,) or None
            The labels or targets. A one-class model needs none. It leaves out the rows where y is
            -1, as known anomalies, and a search over one scores by them.
        sample_weight : array of shape (n_samples,) or None
            Each row's weight, in both the fits and the calibration.
        groups : array of shape (n_samples,) or None
            Each row's group. A number of folds keeps the groups whole, and a splitter is given them.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_parameters()
        rows = self._rows(X, y, sample_weight, groups)
        weights, prefit = rows.weights, isinstance(self.cv, str)
        splits = [] if prefit else rows.splits(self.cv, is_classifier(self.estimator))
        held, scores = np.flatnonzero(weights), None
        if len(splits) > 1:
            fitted = rows.fit(self.estimator, np.flatnonzero(~rows.anomalies))
            if (scores := out_of_fold(fitted, rows, splits)) is None:  # for lack of time
                splits = [quick_split(splits, weights.size)]
            else:
                held = held[~np.isnan(scores.reshape(weights.size, -1)[held, 0])]
        if scores is None:
            if splits and not (held := np.intersect1d(held, splits[0].test)).size:
                raise ValueError(
                    "The split holds out no row that has weight and is not an anomaly."
                )
            fitted = self.estimator if prefit else rows.fit(self.estimator, splits[0].train)
            found = scores_at(fitted, take(rows.X, held))
            scores = np.full((weights.size, *found.shape[1:]), np.nan)
            scores[held] = found
        set_calibrated(self, *_calibrated(fitted, rows, held, scores, float(self.coverage)))
        return self

    def _rows(self, X: Samples, y: Any, sample_weight: Any, groups: Any) -> Rows:
        X, groups = indexable(X, groups)
        anomalies = np.zeros(size := count(X), bool)
        if not is_outlier_detector(self.estimator):
            y = checked_column(last := last_step(self.estimator)[0], y, size)
            checked_targets(last, y, np.ones(size))
        elif y is not None:
            anomalies, y = _anomalies(np.ravel(indexable(X, y)[1])), None
        weights = None if sample_weight is None else checked_weights(sample_weight, size)
        return Rows(X, y, weights, groups, anomalies)

    @available_if(is_outlier_detector)  # type: ignore[untyped-decorator]
    @documented
    def fit_predict(self, X: Samples, y: Any = None, **fit_params: Any) -> Array:
        """Fit, and say which of the same rows are outliers. Only for a one-class model.

        Parameters
        ----------
        y : array of shape (n_samples,) or None
            -1 for a known anomaly, which the fit leaves out.
        **fit_params : dict
            `sample_weight` and `groups`, for `fit`.

        Returns
        -------
        array of shape (n_samples,)
            1 for an inlier and -1 for an outlier.
        """
        return self.fit(X, y, **fit_params).predict(X)

    def _check_parameters(self) -> None:
        if not isinstance(last := last_step(self.estimator)[0], BaseSVM | BaseSearch):
            name, allowed = (
                type(last).__name__,
                "one of mercer's, a search, or a Pipeline ending in one",
            )
            if name in ("TableModel", "MultiOutput"):
                allowed += f". Put the {name} outside, as in {name}(Conformal(SVR()))"
            raise refuse(self, "estimator", allowed, self.estimator)
        if not (is_number(self.coverage) and 0 < self.coverage < 1):
            raise refuse(
                self, "coverage", "a share above 0 and below 1, such as 0.9", self.coverage
            )
        if isinstance(self.cv, str) and self.cv != "prefit":
            raise refuse(self, "cv", "a number of folds, a splitter, 'prefit' or None", self.cv)
        super()._check_parameters()

    def _check_offers(self, method: str) -> None:
        if method not in _CALIBRATED:
            super()._check_offers(method)
            return
        _, is_kind, kind = _CALIBRATED[method]
        if not is_kind(self):
            raise AttributeError(f"Only a Conformal round {kind} has this method.")

    def _forward(self, method: str, X: Samples) -> Any:
        if method not in _CALIBRATED:
            return super()._forward(method, X)
        name, _, _ = _CALIBRATED[method]
        return self._predictor().evaluate(X, [name])[0][name]

    def _predictor(self) -> Predictor:
        return super()._predictor().replaced(conformal=self._calibration)

    def _with_outputs(self, outputs: Sequence[Output]) -> Self:
        model, calibration = super()._with_outputs(outputs), outputs[0].conformal
        assert calibration is not None
        set_calibrated(model, model.estimator_, calibration)
        return model

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        calibration = state.pop("_calibration", None)
        return state if calibration is None else with_record(state, calibration.record(), 2)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state = dict(state)
        if (record := pop_record(state, newest=2)) is not None:
            set_calibrated(self, self.estimator_, ConformalCalibration.from_record(record))


def calibration_of(model: Conformal) -> ConformalCalibration:
    check_is_fitted(model)
    return model._calibration  # noqa: SLF001


def set_calibrated(model: Conformal, estimator: Any, calibration: ConformalCalibration) -> None:
    """Make the model a fitted one, in one step, so that other threads see it whole."""
    model.__dict__ = vars(model) | {"estimator_": estimator, "_calibration": calibration}


def _anomalies(labels: Array) -> Mask:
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


def _calibrated(
    fitted: Any, rows: Rows, held: Indices, scores: Floats, coverage: float
) -> tuple[Any, ConformalCalibration]:
    """Return the estimator to keep, a copy that the caller cannot refit, and its calibration."""
    (one,), weights, error_model = predictor_of(fitted).outputs, rows.weights, None
    estimator = one.estimator
    rule: Rule
    if is_regressor(estimator):
        given = replace(rows, X=one.features(rows.X))
        rule, error_model = intervals_for(estimator, given, held, rows.y - scores, coverage)
    elif is_classifier(estimator):
        labels = _positions(estimator.classes_, rows.y[held])
        rule = sets_for(estimator, labels, scores[held], weights[held], coverage)
    else:
        rule, estimator = ranks_for(estimator, scores[held], weights[held], coverage)
    calibration = ConformalCalibration(rule, coverage, held.size, error_model)
    return with_outputs(fitted, [one._replace(estimator=copy.copy(estimator))]), calibration


def _positions(classes: Array, y: Array) -> Indices:
    known = {label: position for position, label in enumerate(classes.tolist())}
    if unknown := [label for label in y.tolist() if label not in known]:
        raise ValueError(
            f"The held-out rows have the class {unknown[0]!r}, which the estimator was not "
            "fitted on, so no set could cover it."
        )
    return np.array([known[label] for label in y.tolist()], np.intp)
