"""The values that a fitted model would give its own rows, had it not seen them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_outlier_detector, is_regressor

from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import running, solver_options
from mercer._estimators.inputs import checked_data
from mercer._estimators.kernel_choice import learns_kernel
from mercer._estimators.predictor import Enclosing, predictor_of
from mercer._folds.splits import Split
from mercer._loops.compile_clock import clock
from mercer._model.output import Novelty
from mercer._solver.problem import Outcome
from mercer._utils.arrays import Floats, Indices, Samples
from mercer._utils.samples import count, take
from mercer._validation.results import (
    NO_ROWS,
    FoldValues,
    gathered,
    reference_rows,
    rows_to_score,
)
from mercer._validation.rows import Rows
from mercer._validation.runner import CrossValidation, Runner
from mercer._validation.steps import ending_in
from mercer._validation.task import Task

# With more rows than this, the choice of a few numbers such as C and gamma does not show in a
# held-out error, and each fold keeps the search's choice. With fewer, each fold searches again.
NESTED_ROWS = 300


def values_at(fitted: Any, X: Samples, rule: str) -> Floats:
    """Apply a method of the `DecisionRule`. A one-class model's values lack their intercept."""
    (one,) = predictor_of(fitted).outputs
    expansion, output = one.model.expansion, one.model.output
    if isinstance(output, Novelty):  # beside which the sums of far rows would be rounded away
        expansion = replace(expansion, intercepts=np.zeros(1))
    return expansion.values(one.features(X), one.estimator.n_jobs, getattr(output, rule))


def cross_validate(
    estimator: Any,
    fitted: Any,
    rows: Rows,
    splits: Sequence[Split],
    rule: str,
    fit: Callable[[Any, Indices], Any],
) -> Floats | None:
    """Return `values_at` each row from the fold that held it out, or NaN if none did.

    `fitted` is the estimator on all rows, and `fit` gives it on some. Whatever is learnt from the
    labels is learnt again in each fold. Return None if `max_time` stops a fit, since the folds'
    models then say little of the final one.
    """
    (one,) = predictor_of(fitted).outputs
    if _ran_out_of_time(fitted):
        return None
    reference = NO_ROWS if is_regressor(fitted) else reference_rows(rows.weights, len(splits))
    classes = one.model.output.labels if is_classifier(fitted) else None

    def held_out(estimator: Any) -> list[FoldValues] | None:
        if isinstance(estimator, BaseSVM) and not is_outlier_detector(estimator):
            return _along_a_path(one.estimator, rows, splits, rule)
        return _by_refits(estimator, rows.X, splits, rule, fit, reference, classes)

    if not isinstance(one.search, Enclosing) or getattr(one.search, "per_column", True):
        folds = held_out(estimator)
    else:
        chosen = ending_in(estimator, vars(one.search)["best_estimator_"])
        # The sums of one-class models with different widths do not compare, even by their ranks.
        if count(rows.X) > NESTED_ROWS or is_outlier_detector(fitted):
            folds = held_out(chosen)
        else:
            try:
                folds = held_out(estimator)
            except ValueError:  # a fold has too few rows or groups for a search of its own
                folds = held_out(chosen)
    if folds is None:
        return None
    final = values_at(fitted, take(rows.X, reference), rule) if reference.size else None
    return gathered(count(rows.X), folds, final)


def _ran_out_of_time(fitted: Any) -> bool:
    return Outcome.MAX_TIME in predictor_of(fitted).outputs[0].model.reports.outcome


def _by_refits(
    estimator: Any,
    X: Samples,
    splits: Sequence[Split],
    rule: str,
    fit: Callable[[Any, Indices], Any],
    reference: Indices,
    classes: Any,
) -> list[FoldValues] | None:
    found = []
    for train, test in splits:
        if _ran_out_of_time(fold := fit(estimator, train)):
            return None
        scored, seen = rows_to_score(train, test, reference)
        values = values_at(fold, take(X, scored), rule)
        if classes is not None:  # of which the fold may lack some
            known, values = values, np.full((scored.size, classes.size), -np.inf)
            values[:, np.searchsorted(classes, fold.classes_)] = known
        found.append(FoldValues(test, seen, values))
    return found


def _along_a_path(
    fitted: BaseSVM, rows: Rows, splits: Sequence[Split], rule: str
) -> list[FoldValues] | None:
    """Unless it was learnt, the folds share the fitted kernel, and each starts from the last."""
    if not learns_kernel(template := clone(fitted)):
        template.set_params(kernel=fitted.kernel_, gamma="scale", degree=3, coef0=0.0)
    given = rows.X, rows.y, rows.sample_weight, rows.groups
    X, targets, columns = checked_data(template, fitted.kernel_, *given)
    task = Task(template, X, targets, columns, splits, keeps=rule, needs_values=True)
    with running(template, targets.y.size, solver_options(template, clock()), template) as executor:
        (trial,) = Runner(executor).evaluate(CrossValidation(task), [{}])
    if trial.error is not None:
        raise trial.error
    return None if trial.timed_out else [trial.held_out[fold] for fold in sorted(trial.held_out)]
