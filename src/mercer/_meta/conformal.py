"""Conformal prediction round any of mercer's estimators."""

import copy
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import is_classifier, is_outlier_detector, is_regressor
from sklearn.utils import indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mercer._arrays import Array, Floats, Indices, Mask, Samples
from mercer._checks import is_number, refuse
from mercer._docstrings import documented
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import model_of
from mercer._estimators.inputs import checked_column, checked_targets, checked_weights
from mercer._estimators.wrappers import fitted_attribute, unwrap, with_estimator
from mercer._messages import listed
from mercer._meta.base import Wrapper, if_inner_has, last_step
from mercer._meta.calibration import ErrorModel, intervals_for, ranks_for, sets_for
from mercer._meta.held_out import Rows, features_of, out_of_fold, scores_at
from mercer._model.conformal import Intervals, Ranks, Rule, Sets, rule_from, rule_record
from mercer._pickles import pop_record, with_record
from mercer._samples import count, take
from mercer._search.base import BaseSearch
from mercer._search.task import quick_split


class Calibration(NamedTuple):
    rule: Rule
    coverage: float
    rows: int  # that were held out
    error_model: ErrorModel | None = None  # of the logarithm of a regression's errors

    def record(self) -> dict[str, Any]:
        return self._asdict() | {"rule": rule_record(self.rule)}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(**record)._replace(rule=rule_from(**record["rule"]))

    def intervals(self, predicted: Floats, features: Samples) -> Floats:
        assert isinstance(self.rule, Intervals)
        if self.error_model is None:
            return self.rule.around(predicted, np.zeros(predicted.size))
        return self.rule.around(predicted, self.error_model.predict(features))


def _only_for(is_kind: Callable[[Any], bool], kind: str) -> Any:
    def check(wrapper: "Conformal") -> bool:
        if not is_kind(wrapper.estimator):
            raise AttributeError(f"Only a Conformal round {kind} has this method.")
        return True

    return available_if(check)


@documented
class Conformal(Wrapper):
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
    __metadata_request__fit: ClassVar = {"groups": True}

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
        check_parameters(self)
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

    @_only_for(is_regressor, "a regressor")  # type: ignore[untyped-decorator]
    @documented
    def predict_interval(self, X: Samples) -> Floats:
        """Return an interval for each row's target. Only for a regressor.

        Returns
        -------
        array of shape (n_samples, 2)
            The lower and upper ends, which are further apart where the errors are larger.
        """
        calibration, estimator, features = self._query(X)
        predicted = model_of(estimator).predict(features, estimator.n_jobs)
        return calibration.intervals(predicted, features)

    @_only_for(is_classifier, "a classifier")  # type: ignore[untyped-decorator]
    @documented
    def predict_set(self, X: Samples) -> Mask:
        """Return a set of classes for each row. Only for a classifier.

        The coverage holds within each class. A set always includes the predicted class.

        Returns
        -------
        boolean array of shape (n_samples, n_classes)
            Whether each of `classes_` is in the row's set.
        """
        calibration, estimator, features = self._query(X)
        assert isinstance(calibration.rule, Sets)
        rule = partial(calibration.rule.members, (model := model_of(estimator)).output)  # type: ignore[arg-type]
        return model.expansion.values(features, estimator.n_jobs, rule)

    @_only_for(is_outlier_detector, "a one-class model")  # type: ignore[untyped-decorator]
    @documented
    def p_values(self, X: Samples) -> Floats:
        """Return a p-value for each row. Only for a one-class model.

        Returns
        -------
        array of shape (n_samples,)
            The share of normal rows that are at least as unusual.
        """
        calibration, estimator, features = self._query(X)
        assert isinstance(calibration.rule, Ranks)
        values = model_of(estimator).decision_function(features, estimator.n_jobs)
        return calibration.rule.p_values(values)

    @documented
    def predict(self, X: Samples) -> Array:
        """Predict with the fitted estimator.

        Returns
        -------
        array of shape (n_samples,)
            Each row's label or number. A one-class model gives -1 for an outlier, and otherwise 1.
        """
        return self._fitted().predict(X)  # type: ignore[no-any-return]

    @if_inner_has("decision_function")  # type: ignore[untyped-decorator]
    @documented
    def decision_function(self, X: Samples) -> Any:
        """Return the estimator's decision values.

        Returns
        -------
        array of shape (n_samples,) or (n_samples, n_columns)
            One value a row, or with more than two classes a column for each class or pair.
        """
        return self._fitted().decision_function(X)

    @if_inner_has("predict_proba")  # type: ignore[untyped-decorator]
    @documented
    def predict_proba(self, X: Samples) -> Any:
        """Return the estimator's probabilities. It needs `probability=True`.

        Returns
        -------
        array of shape (n_samples, n_classes)
            A column for each of `classes_`.
        """
        return self._fitted().predict_proba(X)

    @if_inner_has("predict_log_proba")  # type: ignore[untyped-decorator]
    @documented
    def predict_log_proba(self, X: Samples) -> Any:
        """Return the logarithm of `predict_proba`.

        Returns
        -------
        array of shape (n_samples, n_classes)
            A column for each of `classes_`.
        """
        return self._fitted().predict_log_proba(X)

    @_only_for(is_outlier_detector, "a one-class model")  # type: ignore[untyped-decorator]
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

    @if_inner_has("score_samples")  # type: ignore[untyped-decorator]
    @documented
    def score_samples(self, X: Samples) -> Any:
        """Return a one-class model's decision values before their offset.

        Returns
        -------
        array of shape (n_samples,)
            Lower for a more unusual row.
        """
        return self._fitted().score_samples(X)

    @if_inner_has("score")  # type: ignore[untyped-decorator]
    @documented
    def score(self, X: Samples, y: Any, sample_weight: Any = None) -> float:
        """Return the estimator's score.

        Returns
        -------
        float
            Accuracy or R^2, or for a search the value of its `scoring`.
        """
        given = {} if sample_weight is None else {"sample_weight": sample_weight}
        return float(self._fitted().score(X, y, **given))

    def _fitted(self) -> Any:
        check_is_fitted(self)
        return self.estimator_

    def _query(self, X: Samples) -> tuple[Calibration, BaseSVM, Samples]:
        fitted = copy.copy(self)  # which a refit on another thread leaves alone
        return calibration_of(fitted), *features_of(fitted.estimator_, X)

    def __getattr__(self, name: str) -> Any:
        return fitted_attribute(self, self.__dict__.get("estimator_"), name)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        calibration = state.pop("_calibration", None)
        return state if calibration is None else with_record(state, calibration.record(), 2)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state = dict(state)
        if (record := pop_record(state, newest=2)) is not None:
            set_calibrated(self, self.estimator_, Calibration.from_record(record))


def calibration_of(model: Conformal) -> Calibration:
    check_is_fitted(model)
    return vars(model)["_calibration"]  # type: ignore[no-any-return]


def set_calibrated(model: Conformal, estimator: Any, calibration: Calibration) -> None:
    """Make the model a fitted one, in one step, so that other threads see it whole."""
    model.__dict__ = vars(model) | {"estimator_": estimator, "_calibration": calibration}


def check_parameters(model: Conformal) -> None:
    if not isinstance(last := last_step(model.estimator)[0], BaseSVM | BaseSearch):
        name, allowed = (
            type(last).__name__,
            "one of mercer's, a search, or a Pipeline ending in one",
        )
        if name in ("TableModel", "MultiOutput"):
            allowed += f". Put the {name} outside, as in {name}(Conformal(SVR()))"
        raise refuse(model, "estimator", allowed, model.estimator)
    if not (is_number(model.coverage) and 0 < model.coverage < 1):
        raise refuse(model, "coverage", "a share above 0 and below 1, such as 0.9", model.coverage)
    if isinstance(model.cv, str) and model.cv != "prefit":
        raise refuse(model, "cv", "a number of folds, a splitter, 'prefit' or None", model.cv)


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
) -> tuple[Any, Calibration]:
    """Return the estimator to keep, a copy that the caller cannot refit, and its calibration."""
    estimator, weights, error_model = unwrap(fitted, pipelines=True).estimator, rows.weights, None
    rule: Rule
    if is_regressor(estimator):
        given = replace(rows, X=features_of(fitted, rows.X)[1])
        rule, error_model = intervals_for(estimator, given, held, rows.y - scores, coverage)
    elif is_classifier(estimator):
        labels = _positions(estimator.classes_, rows.y[held])
        rule = sets_for(estimator, labels, scores[held], weights[held], coverage)
    else:
        rule, estimator = ranks_for(estimator, scores[held], weights[held], coverage)
    calibration = Calibration(rule, coverage, held.size, error_model)
    return with_estimator(fitted, copy.copy(estimator)), calibration


def _positions(classes: Array, y: Array) -> Indices:
    known = {label: position for position, label in enumerate(classes.tolist())}
    if unknown := [label for label in y.tolist() if label not in known]:
        raise ValueError(
            f"The held-out rows have the class {unknown[0]!r}, which the estimator was not "
            "fitted on, so no set could cover it."
        )
    return np.array([known[label] for label in y.tolist()], np.intp)
