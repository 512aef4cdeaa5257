"""Conformal prediction round any of mercer's estimators."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, is_classifier, is_outlier_detector
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags, indexable
from sklearn.utils.metaestimators import available_if

from mercer._estimators.base import BaseSVM
from mercer._estimators.inputs import checked_column, checked_targets, checked_weights
from mercer._estimators.predictor import (
    ConformalCalibration,
    Output,
    Predictor,
    innermost,
    last_step,
    predictor_of,
    with_outputs,
)
from mercer._estimators.wrapper import CALIBRATED, Wrapper
from mercer._folds.splits import Split, folds_for, folds_of, is_count, quick_split
from mercer._folds.units import each_row, units_of
from mercer._model.conformal import A_SHARE
from mercer._model.record import format_of
from mercer._pickles import pop_record, with_record
from mercer._training.formulations.layout import Targets
from mercer._utils.arrays import Array, Floats, Mask, Samples
from mercer._utils.checks import is_number, refuse
from mercer._utils.docstrings import documented
from mercer._utils.samples import count, take
from mercer._validation.cross_validate import cross_validate, values_at
from mercer._validation.rows import Rows
from mercer._wrappers.anomalies import anomalies_in, fit_on_normal
from mercer._wrappers.calibration import calibrated, check_new_rows

DOMAIN_FOLDS = 20  # which cost no fits, and leave each row nearly all of the points to meet


@documented
class Conformal(MetaEstimatorMixin, Wrapper):  # type: ignore[misc]
    """Prediction intervals, prediction sets or p-values that hold the truth as often as asked.

    It measures the estimator's errors on held-out rows. A regressor then has `predict_interval`, a
    classifier `predict_set`, and a one-class model `p_values`. The first two take another coverage
    with no new fit, and come with `domain_p_values`, which flags rows unlike the training data.

    The guarantee assumes that new rows are exchangeable with the held-out ones, as independent
    rows from one population are. It then holds on average over rows, for any data and any model:
    exactly with one split or "prefit", and approximately with several folds. Drift breaks it.

    Parameters
    ----------
    estimator : estimator
        One of mercer's, or a `Pipeline` or a search round one, also scikit-learn's. A
        `FrozenEstimator` is taken as with `cv="prefit"`.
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
            The coverage then holds for a new group, and needs as many groups as it would rows.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_parameters()
        X, groups = indexable(X, groups)
        svm, anomalies = innermost(self.estimator)[0], np.zeros(size := count(X), bool)
        if not is_outlier_detector(svm):
            y = checked_column(svm, y, size)
        elif y is not None:
            anomalies, y = anomalies_in(np.ravel(indexable(X, y)[1])), None
        weights = checked_weights(sample_weight, size)
        rows = Rows(X, y, None if sample_weight is None else weights, groups)
        targets = checked_targets(svm, y, weights * ~anomalies)
        targets = targets._replace(units=units_of(X, targets.y, is_classifier(svm), groups))
        fitted, scores, folds = self._held_out_scores(rows, targets, anomalies)
        (one,) = predictor_of(fitted).outputs
        one = calibrated(one, rows, targets, scores, folds, float(self.coverage))
        set_calibrated(self, with_outputs(fitted, [one]), one.conformal)
        return self

    def _held_out_scores(
        self, rows: Rows, targets: Targets, anomalies: Mask
    ) -> tuple[Any, Floats, Sequence[Split]]:
        """Return the fitted estimator, and what it makes of each row as a new one, or NaN.

        If it has seen those rows, also return folds, which say which other rows each may meet.
        """
        rule = "margins" if is_classifier(self) else "decision_values"
        fit, held = partial(fit_on_normal, rows, anomalies), np.flatnonzero(targets.weights)
        if self._is_prefit:
            fitted = self.estimator
            check_new_rows(predictor_of(fitted).outputs[0], take(rows.X, held))
        else:
            splits = folds_for(self.cv, targets.units, rows.X, rows.y, targets.labels, rows.groups)
            if anomalies.any():
                splits = [Split(*(side[~anomalies[side]] for side in split)) for split in splits]
            if len(splits) > 1:
                normal = np.flatnonzero(~anomalies)
                fitted = rows.numbered(fit(self.estimator, normal), normal)
                scores = cross_validate(self.estimator, fitted, rows, splits, rule, fit)
                if scores is not None:
                    return fitted, scores, self._finer(splits, targets)
                splits = [quick_split(splits, anomalies.size)]  # for lack of time
            if not (held := np.intersect1d(held, splits[0].test)).size:
                raise ValueError(
                    "The split holds out no row that has weight and is not an anomaly."
                )
            fitted = rows.numbered(fit(self.estimator, splits[0].train), splits[0].train)
        found = values_at(fitted, take(rows.X, held), rule)
        scores = np.full((anomalies.size, *found.shape[1:]), np.nan)
        scores[held] = found
        return fitted, scores, []

    def _finer(self, splits: Sequence[Split], targets: Targets) -> Sequence[Split]:
        units = targets.units or each_row(targets.y.size)
        if not is_count(self.cv) or units.kind == "time":
            return splits
        return folds_of(units, DOMAIN_FOLDS, None, 0)

    @property
    def _is_prefit(self) -> bool:
        return isinstance(self.cv, str) or isinstance(self.estimator, FrozenEstimator)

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
        # A table that is not fitted yet chooses the folds, so it belongs outside.
        last, belongs_outside = last_step(self.estimator)[0], False
        if isinstance(last, Wrapper):
            reads_table = (tags := get_tags(last)).input_tags.categorical and not self._is_prefit
            belongs_outside = reads_table or not tags.target_tags.single_output
        if belongs_outside or not isinstance(innermost(self.estimator, Conformal)[0], BaseSVM):
            allowed = "one of mercer's, or a search or a Pipeline round one"
            name = type(last).__name__
            if belongs_outside:
                allowed += f". Put the {name} outside, as in {name}(Conformal(SVR()))"
            raise refuse(self, "estimator", allowed, self.estimator)
        if not (is_number(self.coverage) and 0 < self.coverage < 1):
            raise refuse(self, "coverage", A_SHARE, self.coverage)
        if isinstance(self.cv, str) and self.cv != "prefit":
            raise refuse(self, "cv", "a number of folds, a splitter, 'prefit' or None", self.cv)
        super()._check_parameters()

    def _check_offers(self, method: str) -> None:
        if method not in CALIBRATED:
            super()._check_offers(method)
        elif get_tags(self).estimator_type not in CALIBRATED[method]:
            kinds = " or a ".join(CALIBRATED[method]).replace("outlier_detector", "one-class model")
            raise AttributeError(f"Only a Conformal round a {kinds} has this method.")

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
        if calibration is None:
            return state
        return with_record(state, record := calibration.record(), format_of(record))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state = dict(state)
        if (record := pop_record(state, newest=3)) is not None:
            set_calibrated(self, self.estimator_, ConformalCalibration.from_record(record))


def set_calibrated(
    model: Conformal, estimator: Any, calibration: ConformalCalibration | None
) -> None:
    """Make the model a fitted one, in one step, so that other threads see it whole."""
    model.__dict__ = vars(model) | {"estimator_": estimator, "_calibration": calibration}
