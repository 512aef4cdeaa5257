"""Make each kind of conformal rule from held-out scores."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.base import clone, is_outlier_detector, is_regressor

from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import model_of, with_model
from mercer._estimators.nystroem import NystroemSVR
from mercer._estimators.predictor import ConformalCalibration, Output
from mercer._estimators.svr import SVR
from mercer._folds.splits import Split
from mercer._folds.units import check_unseen, each_row
from mercer._model.conformal import Domain, HeldOut, Intervals, Ranks, Sets, rows_needed
from mercer._training.formulations.layout import Targets
from mercer._utils.arrays import Array, Floats, Indices, Samples, narrowed
from mercer._utils.samples import count, sample_rows, take
from mercer._validation.rows import Rows
from mercer._wrappers.domain import held_out_familiarity, step_for
from mercer.kernels import Precomputed
from mercer.kernels._base import redacted

# The held-out rows that fit the errors' sizes: half of them, within these limits.
FEWEST_FITTED, MOST_FITTED = 50, 8000
SMALLEST_ERROR = 0.2  # of the median; it is added, or the logarithms of the smallest would rule
STIFF_C = 0.5  # over the mean K(x, x): the logarithm of an error's size is mostly noise
MOST_COMPONENTS = 100
MOST_KEPT, MOST_RANKED = 20_000, 5000  # held-out rows: of each class for the cuts; for the domain

ErrorModel = SVR | NystroemSVR


def check_new_rows(one: Output, X: Samples) -> None:
    """Refuse calibration rows that the model was fitted on, as far as its points show them."""
    features = one.features(X)
    kernel, points = one.estimator.kernel_, one.model.expansion.points
    if not isinstance(kernel, Precomputed):
        check_unseen(redacted(kernel, points), redacted(kernel, features))
    elif count(features) == features.shape[1] and np.allclose(features, features.T):
        raise ValueError("The calibration rows are the training matrix. Give those of new rows.")


def calibrated(
    one: Output,
    rows: Rows,
    targets: Targets,
    scores: Floats,
    folds: Sequence[Split],
    coverage: float,
) -> Output:
    """Return the output with its rule, and a copy of its estimator that the caller cannot refit.

    `folds` are needed if the estimator was fitted on the rows that have scores.
    """
    held = np.flatnonzero((targets.weights > 0) & ~np.isnan(scores.reshape(len(scores), -1)[:, 0]))
    size, estimator, error_model = held.size, one.estimator, None
    rule: Intervals | Sets
    if is_outlier_detector(estimator):
        ranks, estimator = _p_values(estimator, _held_out(scores[held], targets, held), coverage)
        return one._replace(
            estimator=estimator, conformal=ConformalCalibration(ranks, coverage, size)
        )
    X, most = one.features(rows.X), max(MOST_KEPT, 20 * rows_needed(coverage))
    if is_regressor(estimator):
        compared = held = held[sample_rows(size, most + MOST_FITTED)]
    else:
        compared = held[sample_rows(size, MOST_RANKED)]
    familiarity = held_out_familiarity(one, X, compared, folds)
    ranked = sample_rows(compared.size, MOST_RANKED)
    ranks = _held_out(familiarity[ranked], targets, compared[ranked]).ranks()
    domain = Domain(ranks.thinned(), step_for(one))
    if is_regressor(estimator):
        sizes = np.abs(one.target.scaled(targets.y) - scores)
        p_values = np.ones(sizes.size)
        p_values[held] = domain.ranks.p_values(familiarity)
        rule, error_model, held_out = _intervals(
            estimator, X, targets, held, sizes, p_values, coverage
        )
    else:
        labels = _positions(estimator.classes_, rows.y[held])
        own = np.maximum(scores[held, labels], -1e300)  # a fold lacked the class
        by_class = (np.flatnonzero(labels == label) for label in np.unique(labels))
        kept = np.concatenate([each[sample_rows(each.size, most)] for each in by_class])
        rule, held_out = Sets(np.zeros(0)), _held_out(own[kept], targets, held[kept], labels[kept])
    rule = rule.covering(coverage, held_out, one.model.output)
    conformal = ConformalCalibration(rule, coverage, size, error_model, held_out, domain)
    return one._replace(estimator=copy.copy(estimator), conformal=conformal)


def _held_out(
    scores: Floats, targets: Targets, rows: Indices, labels: Indices | None = None
) -> HeldOut:
    """They are sorted by score, so that a stored model does not tell which row had which."""
    order = np.argsort(scores, kind="stable")
    units = (targets.units or each_row(targets.y.size)).take(rows[order])
    codes = narrowed(units.codes) if units.kind in ("group", "copy") else None
    weights = targets.weights[rows[order]]
    labels = None if labels is None else narrowed(labels[order])
    return HeldOut(scores[order], weights if np.ptp(weights) else None, units.kind, codes, labels)


def _intervals(
    estimator: BaseSVM,
    X: Samples,
    targets: Targets,
    held: Indices,
    sizes: Floats,
    p_values: Floats,
    coverage: float,
) -> tuple[Intervals, ErrorModel | None, HeldOut]:
    """Return the rule for a width of 1, the model of the errors' logarithms, and the scores."""
    log_errors, error_model, rule = np.zeros(sizes.size), None, Intervals(1.0, np.zeros(2))
    # Other rows set the width, so the guarantee holds however badly the error model fits.
    units = (targets.units or each_row(sizes.size)).take(held)
    order = np.random.default_rng(0).permutation(units.size)
    half = order[np.cumsum(np.bincount(units.codes)[order]) <= min(held.size // 2, MOST_FITTED)]
    is_enough = half.size >= max(FEWEST_FITTED, 2 * rows_needed(coverage))
    if is_enough and units.kind != "time" and sizes[held].any():  # later errors are of another size
        fitted, held = held[np.isin(units.codes, half)], held[~np.isin(units.codes, half)]
        unit = np.median(sizes[fitted]) or sizes[fitted].mean() or 1.0
        logs = np.log(np.nan_to_num(sizes) / unit + SMALLEST_ERROR)
        widening = _widening(1 - p_values[fitted], logs[fitted], targets.weights[fitted])
        logs -= widening * (1 - p_values)
        error_model = _error_model(estimator, X, fitted, logs, targets.weights)
        log_errors[held] = error_model.predict(take(X, held))
        rule = Intervals(1.0, np.array([logs[fitted].min(), logs[fitted].max()]), widening)
    scores = -sizes[held] / rule.half_widths(log_errors[held], p_values[held])
    return rule, error_model, _held_out(scores, targets, held)


def _widening(strangeness: Floats, logs: Floats, weights: Floats) -> float:
    """Return the slope of the errors' logarithms, or 0 if unfamiliar rows are no worse."""
    (variance, covariance), _ = np.cov(strangeness, logs, aweights=weights, ddof=0)
    return max(float(covariance / (variance + 1e-3)), 0.0)


def _error_model(
    estimator: BaseSVM, X: Samples, rows: Indices, logs: Floats, weights: Floats
) -> ErrorModel:
    kernel = estimator.kernel_
    template: ErrorModel
    if isinstance(kernel, Precomputed) and not (count(X) == X.shape[1] and np.allclose(X, X.T)):
        # These rows have kernel values only against the training rows, which serve as features.
        template = SVR(C=STIFF_C)
    else:
        diagonal = X.diagonal() if isinstance(kernel, Precomputed) else kernel.diag(take(X, rows))
        template = SVR(kernel=kernel, C=STIFF_C / (np.abs(diagonal).mean() or 1))
        if kernel.is_psd and hasattr(estimator, "components_"):  # a small model must stay small
            size = min(count(estimator.components_), MOST_COMPONENTS)
            template = NystroemSVR(n_components=size, kernel=kernel, C=template.C, random_state=0)
    shared = {name: getattr(estimator, name) for name in ("n_jobs", "cache_size", "device")}
    template.set_params(epsilon=0.5, **shared)
    return Rows(X, logs, weights / weights[rows].mean()).fit(template, rows)  # type: ignore[no-any-return]


def _positions(classes: Array, y: Array) -> Indices:
    known = {label: position for position, label in enumerate(classes.tolist())}
    if unknown := [label for label in y.tolist() if label not in known]:
        raise ValueError(
            f"The held-out rows have the class {unknown[0]!r}, which the estimator was not "
            "fitted on, so no set could cover it."
        )
    return np.array([known[label] for label in y.tolist()], np.intp)


def _p_values(estimator: BaseSVM, held_out: HeldOut, coverage: float) -> tuple[Ranks, BaseSVM]:
    """Return the ranks of decision values, and a copy whose zero is at p = 1 - coverage."""
    ranks, model, cut = held_out.ranks(), model_of(estimator), held_out.cut(coverage)
    if (found := model.compression) is not None:
        bound = found.error_bound + np.abs(cut + model.expansion.intercepts)
        model = replace(model, compression=found._replace(error_bound=bound))
    model = replace(model, expansion=replace(model.expansion, intercepts=np.array([-cut])))
    moved = with_model(clone(estimator), model.with_output(density_marks=None))
    return replace(ranks, scores=ranks.scores - cut), moved
