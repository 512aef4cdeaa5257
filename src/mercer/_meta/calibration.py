"""Make each kind of conformal rule from held-out scores."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from mercer._arrays import Floats, Indices, Samples
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import model_of, with_model
from mercer._estimators.nystroem import NystroemSVR
from mercer._estimators.svr import SVR
from mercer._messages import counted, listed, option, warn
from mercer._meta.held_out import Rows
from mercer._model.conformal import Intervals, Ranks, Sets, rows_needed
from mercer._samples import count, take
from mercer.kernels import Precomputed

# The held-out rows that fit the errors' sizes: half of them, within these limits.
FEWEST_FITTED, MOST_FITTED = 50, 8000
SMALLEST_ERROR = 0.2  # of the median; it is added, or the logarithms of the smallest would rule
STIFF_C = 0.5  # over the mean K(x, x): the logarithm of an error's size is mostly noise
MOST_COMPONENTS = 100

ErrorModel = SVR | NystroemSVR


def intervals_for(
    estimator: BaseSVM, given: Rows, rows: Indices, errors: Floats, coverage: float
) -> tuple[Intervals, ErrorModel | None]:
    """Return the rule, and the model of the errors' logarithms. `rows` are those held out."""
    X, weights, sizes = given.X, given.weights, np.abs(errors)
    error_model, rule, log_errors = None, Intervals(1.0, np.zeros(2)), np.zeros(errors.size)
    # Other rows set the width, so the guarantee holds however badly the error model fits.
    fitted = _some_whole_groups(rows, given.groups)
    if fitted.size >= max(FEWEST_FITTED, 2 * rows_needed(coverage)) and sizes[rows].any():
        rows = np.setdiff1d(rows, fitted)
        unit = np.median(sizes[fitted]) or sizes[fitted].mean() or 1.0
        logs = np.log(np.nan_to_num(sizes) / unit + SMALLEST_ERROR)
        error_model = _error_model(estimator, X, fitted, logs, weights)
        log_errors[rows] = error_model.predict(take(X, rows))
        rule = replace(rule, limits=np.array([logs[fitted].min(), logs[fitted].max()]))
    scores = -sizes[rows] / rule.half_widths(log_errors[rows])
    width = -_checked_cut(Ranks.of(scores, weights[rows]), coverage)
    return replace(rule, width=width), error_model


def _some_whole_groups(rows: Indices, groups: Any) -> Indices:
    codes = np.unique(rows if groups is None else np.asarray(groups)[rows], return_inverse=True)[1]
    order = np.random.default_rng(0).permutation(codes.max() + 1)
    within = np.cumsum(np.bincount(codes)[order]) <= min(rows.size // 2, MOST_FITTED)
    return rows[np.isin(codes, order[within])]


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
    given = Rows(X, logs, weights / weights[rows].mean(), None, np.zeros(logs.size, bool))
    return given.fit(template, rows)  # type: ignore[no-any-return]


def sets_for(
    estimator: BaseSVM, labels: Indices, margins: Floats, weights: Floats, coverage: float
) -> Sets:
    """Each class gets a cut of its own, and those with too few rows for that share one."""
    classes, own = estimator.classes_, margins[np.arange(labels.size), labels]
    own = np.maximum(own, -1e300)  # a fold that lacked the class gave -inf

    def cut_of(chosen: Indices) -> float:
        rows = np.isin(labels, chosen)
        return Ranks.of(own[rows], weights[rows]).cut(coverage) if rows.any() else -math.inf

    _checked_cut(Ranks.of(own, weights), coverage)
    cuts = np.array([cut_of(np.array([label])) for label in range(classes.size)])
    rare = np.flatnonzero(np.isinf(cuts))
    cuts[rare] = cut_of(rare)
    if np.isinf(cuts).any():
        warn(
            f"{option('coverage', coverage)} needs {rows_needed(coverage)} held-out rows of a "
            f"class, so every set will include {listed(classes[rare].tolist())}."
        )
    return Sets(cuts)


def ranks_for(
    estimator: BaseSVM, scores: Floats, weights: Floats, coverage: float
) -> tuple[Ranks, BaseSVM]:
    """Return the ranks of decision values, and a copy whose zero is at p = 1 - coverage."""
    ranks, model = Ranks.of(scores, weights), model_of(estimator)
    cut = _checked_cut(ranks, coverage)
    if (found := model.compression) is not None:
        bound = found.error_bound + np.abs(cut + model.expansion.intercepts)
        model = replace(model, compression=found._replace(error_bound=bound))
    model = replace(model, expansion=replace(model.expansion, intercepts=np.array([-cut])))
    moved = with_model(clone(estimator), model.with_output(density_marks=None))
    return replace(ranks, scores=ranks.scores - cut), moved


def _checked_cut(ranks: Ranks, coverage: float) -> float:
    if math.isinf(cut := ranks.cut(coverage)):
        found, needed = ranks.scores.size, rows_needed(coverage)
        uneven = ", whose weights are too uneven" if found >= needed else ""
        raise ValueError(
            f"{option('coverage', coverage)} needs at least {counted(needed, 'held-out row')}, "
            f"and there are {found:,}{uneven}. Lower it, or add rows."
        )
    return cut
