"""Make each kind of conformal rule from held-out scores."""

import copy
import math
from dataclasses import replace

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor

from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import model_of, with_model
from mercer._estimators.nystroem import NystroemSVR
from mercer._estimators.predictor import ConformalCalibration, Output
from mercer._estimators.svr import SVR
from mercer._folds.units import check_unseen, each_row
from mercer._model.conformal import Intervals, Ranks, Rule, Sets, rows_needed
from mercer._training.formulations.layout import Targets
from mercer._utils.arrays import Array, Floats, Indices, Samples
from mercer._utils.messages import counted, for_reader, listed, option, warn
from mercer._utils.samples import count, take
from mercer._validation.rows import Rows
from mercer.kernels import Precomputed
from mercer.kernels._base import redacted

# The held-out rows that fit the errors' sizes: half of them, within these limits.
FEWEST_FITTED, MOST_FITTED = 50, 8000
SMALLEST_ERROR = 0.2  # of the median; it is added, or the logarithms of the smallest would rule
STIFF_C = 0.5  # over the mean K(x, x): the logarithm of an error's size is mostly noise
MOST_COMPONENTS = 100

ErrorModel = SVR | NystroemSVR


def check_new_rows(one: Output, X: Samples) -> None:
    """Refuse calibration rows that the model was fitted on, as far as its points show them."""
    features, (kernel, points) = (
        one.features(X),
        (one.estimator.kernel_, one.model.expansion.points),
    )
    if not isinstance(kernel, Precomputed):
        check_unseen(redacted(kernel, points), redacted(kernel, features))
    elif count(features) == features.shape[1] and np.allclose(features, features.T):
        raise ValueError("The calibration rows are the training matrix. Give those of new rows.")


def calibrated(
    one: Output, rows: Rows, targets: Targets, scores: Floats, coverage: float
) -> Output:
    """Return the output with its rule, and a copy of its estimator that the caller cannot refit."""
    held = np.flatnonzero((targets.weights > 0) & ~np.isnan(scores.reshape(len(scores), -1)[:, 0]))
    estimator, error_model = one.estimator, None
    rule: Rule
    if is_regressor(estimator):
        errors = one.target.scaled(targets.y) - scores
        rule, error_model = _intervals(
            estimator, one.features(rows.X), targets, held, errors, coverage
        )
    elif is_classifier(estimator):
        labels = _positions(estimator.classes_, rows.y[held])
        rule = _sets(estimator.classes_, labels, scores[held], targets.take(held), coverage)
    else:
        rule, estimator = _p_values(estimator, scores[held], targets.take(held), coverage)
    conformal = ConformalCalibration(rule, coverage, held.size, error_model)
    return one._replace(estimator=copy.copy(estimator), conformal=conformal)


def _ranks(scores: Floats, held: Targets) -> Ranks:
    """Rows of one group or one original are not independent, so together they count as one."""
    counts_units = held.units is not None and held.units.kind != "time"
    return Ranks.of(scores, held.weights, held.units.codes if held.units and counts_units else None)


def _intervals(
    estimator: BaseSVM, X: Samples, targets: Targets, held: Indices, errors: Floats, coverage: float
) -> tuple[Intervals, ErrorModel | None]:
    """Return the rule, and the model of the errors' logarithms."""
    sizes, log_errors = np.abs(errors), np.zeros(errors.size)
    error_model, rule = None, Intervals(1.0, np.zeros(2))
    # Other rows set the width, so the guarantee holds however badly the error model fits.
    units = (targets.units or each_row(errors.size)).take(held)
    order = np.random.default_rng(0).permutation(units.size)
    half = order[np.cumsum(np.bincount(units.codes)[order]) <= min(held.size // 2, MOST_FITTED)]
    is_enough = half.size >= max(FEWEST_FITTED, 2 * rows_needed(coverage))
    if is_enough and units.kind != "time" and sizes[held].any():  # later errors are of another size
        fitted, held = held[np.isin(units.codes, half)], held[~np.isin(units.codes, half)]
        unit = np.median(sizes[fitted]) or sizes[fitted].mean() or 1.0
        logs = np.log(np.nan_to_num(sizes) / unit + SMALLEST_ERROR)
        error_model = _error_model(estimator, X, fitted, logs, targets.weights)
        log_errors[held] = error_model.predict(take(X, held))
        rule = replace(rule, limits=np.array([logs[fitted].min(), logs[fitted].max()]))
    scores = -sizes[held] / rule.half_widths(log_errors[held])
    return replace(rule, width=-_checked_cut(scores, targets.take(held), coverage)), error_model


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


def _sets(classes: Array, labels: Indices, margins: Floats, held: Targets, coverage: float) -> Sets:
    """Each class gets a cut of its own, and those with too few rows for that share one."""
    own = np.maximum(margins[np.arange(labels.size), labels], -1e300)  # a fold lacked the class

    def cut_of(chosen: Indices) -> float:
        rows = np.flatnonzero(np.isin(labels, chosen))
        return _ranks(own[rows], held.take(rows)).cut(coverage) if rows.size else -math.inf

    _checked_cut(own, held, coverage)
    cuts = np.array([cut_of(np.array([label])) for label in range(classes.size)])
    rare = np.flatnonzero(np.isinf(cuts))
    cuts[rare] = cut_of(rare)
    if np.isinf(cuts).any():
        warn(
            f"{option('coverage', coverage)} needs {_needed(held, coverage)} of a class, so every "
            f"set will include {listed(classes[rare].tolist())}."
        )
    return Sets(cuts)


def _positions(classes: Array, y: Array) -> Indices:
    known = {label: position for position, label in enumerate(classes.tolist())}
    if unknown := [label for label in y.tolist() if label not in known]:
        raise ValueError(
            f"The held-out rows have the class {unknown[0]!r}, which the estimator was not "
            "fitted on, so no set could cover it."
        )
    return np.array([known[label] for label in y.tolist()], np.intp)


def _p_values(
    estimator: BaseSVM, scores: Floats, held: Targets, coverage: float
) -> tuple[Ranks, BaseSVM]:
    """Return the ranks of decision values, and a copy whose zero is at p = 1 - coverage."""
    ranks, model, cut = (
        _ranks(scores, held),
        model_of(estimator),
        _checked_cut(scores, held, coverage),
    )
    if (found := model.compression) is not None:
        bound = found.error_bound + np.abs(cut + model.expansion.intercepts)
        model = replace(model, compression=found._replace(error_bound=bound))
    model = replace(model, expansion=replace(model.expansion, intercepts=np.array([-cut])))
    moved = with_model(clone(estimator), model.with_output(density_marks=None))
    return replace(ranks, scores=ranks.scores - cut), moved


def _needed(held: Targets, coverage: float) -> str:
    noun = held.units.noun if held.units and held.units.kind != "time" else "row"
    return counted(rows_needed(coverage), f"held-out {noun}")


def _checked_cut(scores: Floats, held: Targets, coverage: float) -> float:
    if not math.isinf(cut := _ranks(scores, held).cut(coverage)):
        return cut
    in_groups = held.units is not None and held.units.kind in ("group", "copy")
    found = held.units.size if held.units and in_groups else scores.size
    uneven = ", whose weights are too uneven" if found >= rows_needed(coverage) else ""
    shuffle = ""
    if in_groups:
        shuffle = for_reader("", " If new rows will be of the same groups, use --shuffle.")
    elif held.units is not None and held.units.kind == "time":
        shuffle = for_reader("", " If new rows will not be later ones, use --shuffle.")
    raise ValueError(
        f"{option('coverage', coverage)} needs at least {_needed(held, coverage)}, and there are "
        f"{found:,}{uneven}. Lower it, or add rows.{shuffle}"
    )
