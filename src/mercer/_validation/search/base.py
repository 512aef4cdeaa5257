"""One search over any estimator's parameters. The public searches only say what is searched."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.metrics import check_scoring
from sklearn.model_selection import LeaveOneOut
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags, indexable

from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import formulation_of, model_of, running, solver_options, with_model
from mercer._estimators.inputs import checked_data, checked_targets, checked_weights, with_units
from mercer._estimators.kernel_choice import given_kernel
from mercer._estimators.predictor import Output, Predictor, last_step, predictor_of, with_outputs
from mercer._estimators.wrapper import Wrapper
from mercer._folds.splits import folds_for, is_count, quick_split
from mercer._folds.units import units_of
from mercer._loops.compile_clock import clock
from mercer._training.formulations.layout import Targets
from mercer._utils.arrays import Floats, Samples
from mercer._utils.checks import check_flag
from mercer._utils.docstrings import documented
from mercer._utils.messages import option, parameter
from mercer._utils.samples import is_table, mean_and_deviation, take
from mercer._validation.cross_validate import values_at
from mercer._validation.results import Trial, table_of
from mercer._validation.rows import Rows
from mercer._validation.scoring import (
    OF_A_CLASS,
    declines_weights,
    make_scoring,
    metric_of,
    score_with,
)
from mercer._validation.search.exploring import Explorer, Grids, Plan
from mercer._validation.search.grid import exponent_of
from mercer._validation.search.per_column import MOST_COLUMNS
from mercer._validation.steps import FoldSteps, ending_in, public_params
from mercer._validation.task import Task
from mercer._validation.threshold import (
    Threshold,
    ThresholdRule,
    not_two_classes,
    position_of,
    usual_positive,
    weights_against_ties,
)

ROUNDING = 1e-9  # of a decision value, where the solver's own error is less
KEPT_VALUES = 2**20  # rows times classes, beyond which a search keeps no out-of-fold values
SEARCH_SHARE = 0.75  # of max_time. The refit costs less than the five folds of one grid point.


class BaseSearch(Wrapper):
    """What the searches share.

    Parameters
    ----------
    cv : int, splitter, iterable of splits or None
        A number of folds, which are stratified for classes and not shuffled; one of scikit-learn's
        splitters; or pairs of training and test rows. None is five folds that keep copies of a row
        together, and are shuffled with a fixed seed if the search chooses the values of C (or nu).
    scoring : str, callable or None
        The name of a scikit-learn metric, or a function of (estimator, X, y) that is larger for a
        better model. None is accuracy for classes, or average precision with a `threshold`. For
        numbers it is R^2, or the negated squared error under `cv=LeaveOneOut()`.
    per_column : bool
        Whether to learn a gamma for each column of the "rbf" kernel. They are kept, in
        `kernel_.gamma`, only if they clearly improve the score.
    threshold : str or None
        For two classes, how to move the cut on `decision_function` away from zero: "f1" for the
        best F1, "recall=0.8" or "precision=0.9" to reach that value, "cost=5" where a miss costs
        five false alarms, or "score=-0.4" for that cut. It is chosen out of fold, and then taken
        from the intercept, so that the new cut is at zero.
    pos_label : label or None
        The class that `threshold` and scores such as "f1" look for. None is 1, True, "yes" or
        "positive" beside its opposite, and otherwise the clearly rarer class, or else the second.
    verbose : bool or int
        Whether to show a progress bar on standard error, with the best score so far.

    Attributes
    ----------
    best_estimator_ : estimator
        The fit on all rows at the best grid point. Its fitted attributes are also the search's.
    best_params_ : dict
        The searched parameters at that point. Of equal scores the first wins.
    best_score_ : float
        The mean score of that point over the folds.
    best_index_ : int
        Its position in `cv_results_`.
    cv_results_ : dict
        A table for `pandas.DataFrame`, with a row for each grid point: "params", "mean_test_score",
        "rank_test_score", each fold's score, the times, and the "n_samples" that it was tried on.
    out_of_fold_values_ : array of shape (n_samples,) or (n_samples, n_columns)
        Each row's decision values, or prediction, from the fold that held it out at the best point;
        NaN if none did. It is absent where more than two classes would make it over 2^20 values,
        and for a classifier's leave-one-out without a threshold.
    scorer_ : callable
        The scorer that `score` applies.
    n_splits_ : int
        The number of folds.
    refit_time_ : float
        The seconds that the fit on all rows took.
    """

    cv: Any
    scoring: Any
    threshold: str | None = None
    pos_label: Any = None
    per_column: bool = False
    _fitted_name = "best_estimator_"

    @documented
    def fit(self, X: Samples, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Cross-validate the grid, then fit its best point on all rows.

        Parameters
        ----------
        sample_weight : array of shape (n_samples,) or None
            Each row's weight, in both the fits and the scores.
        groups : array of shape (n_samples,) or None
            Each row's group. A number of folds or None keeps the groups whole, and a splitter is
            given them.

        Returns
        -------
        self
            The fitted search.
        """
        began, template, rows = clock(), self._template(), Rows(X, y, sample_weight, groups)
        score_weight = sample_weight
        if declines_weights(last_step(template)[0], "fit"):
            rows = replace(rows, sample_weight=None)
        if declines_weights(self.scoring or last_step(template)[0], "score"):
            score_weight = None
        task, positive = self._task(template, rows, score_weight)
        found, threshold = self._search(template, rows, task, positive, began)
        if threshold.is_in_tie:
            for weights in weights_against_ties(task.template.class_weight, task.targets):
                task.template.class_weight = weights
                found, threshold = self._search(template, rows, task, positive, began)
                if not threshold.is_in_tie:
                    break
        if threshold.refusal:
            raise ValueError(threshold.refusal)
        self.__dict__ = {k: v for k, v in vars(self).items() if k != "out_of_fold_values_"} | found
        return self

    def _search(
        self, template: Any, rows: Rows, task: Task, positive: int | None, began: float
    ) -> tuple[dict[str, Any], Threshold]:
        """Return the fitted attributes, and the threshold that they already include."""
        options, max_time = solver_options(task.template, began), task.template.max_time
        deadline = began + SEARCH_SHARE * (max_time or math.inf)
        options = replace(options, deadline=deadline, grace=options.grace / 2)
        with running(task.template, task.targets.y.size, options, self) as executor:
            plan = Plan.of(self, self._grid(), task)
            explorer = Explorer(type(self).__name__, task, plan, executor)
            trials, index = (
                explorer.per_column(explorer.plain()) if self.per_column else explorer.plain()
            )
        params, searched = [public_params(trial.params, template) for trial in trials], clock()
        estimator = clone(ending_in(template, task.template))
        svm = last_step(estimator)[0]
        if self.per_column and "kernel" in params[index]:  # an object, which takes none of these
            svm.set_params(gamma="scale", degree=3, coef0=0.0)
        estimator.set_params(**clone(params[index], safe=False))
        if max_time is not None:
            svm.max_time = max(round(max_time - (searched - began), 3), 1e-9)
        fitted, values = _refit(estimator, rows, task, trials[index])
        (svm := last_step(fitted)[0]).max_time, threshold = max_time, Threshold(0)
        if positive is not None:
            with_model(svm, model_of(svm).with_output(positive=positive))
        if positive is not None and self.threshold is not None and values is not None:
            precision = max(min(svm.certificate_.kkt_gap, svm.tol), ROUNDING)
            rule = ThresholdRule.of(self.threshold)
            threshold = rule.choose(values, task.targets, positive, precision)
            with_model(svm, model_of(svm).with_zero_at(threshold.value))
            values = values - threshold.value
        found = {
            "best_estimator_": fitted,
            "best_index_": index,
            "best_params_": params[index],
            "best_score_": trials[index].mean,
            "cv_results_": table_of(trials, params),
            "n_splits_": len(task.splits),
            "refit_time_": clock() - searched,
        }
        return found if values is None else found | {"out_of_fold_values_": values}, threshold

    @property
    def scorer_(self) -> Any:
        """The scorer that `score` applies."""
        svm = last_step(self.best_estimator_)[0]
        metric = metric_of(self, svm, one_out=False, positive=getattr(svm, "pos_label_", None))
        return check_scoring(self.best_estimator_, metric)

    def _check_offers(self, method: str) -> None:
        if method != "score":  # which is by `scoring`
            super()._check_offers(method)

    def _score(self, X: Samples, y: Any, sample_weight: Any) -> Any:
        return score_with(self.scorer_, self.best_estimator_, X, y, sample_weight)

    def _predictor(self) -> Predictor:
        return predictor_of(self.best_estimator_).replaced(search=self)

    def _with_outputs(self, outputs: Sequence[Output]) -> Any:
        if outputs[0].search is None:
            return with_outputs(self.best_estimator_, outputs)
        search = super()._with_outputs(outputs)
        if outputs[0].model.compression is not None:  # they were the original's, and are large
            search.__dict__.pop("out_of_fold_values_", None)
        return search

    @abstractmethod
    def _template(self) -> Any:
        """Return a new SVM with the parameters that are not searched, or a pipeline ending in one."""

    @abstractmethod
    def _grid(self) -> Grids:
        """Return, for each searched parameter, the argument that gives its grid, and that grid."""

    def _task(self, template: Any, rows: Rows, score_weight: Any) -> tuple[Task, int | None]:
        """Also return the position of the positive class, if there is to be one."""
        formulation_of(svm := clone(last_step(template)[0]))
        X, y, steps, columns = rows.X, rows.y, None, dict[str, Any]()
        if isinstance(template, Pipeline):
            X, y = indexable(X, y)
            targets = with_units(svm, X, checked_targets(svm, y, rows.weights), rows.groups)
            samples, steps = X, FoldSteps(template, y)
        else:
            given = X, y, rows.sample_weight, rows.groups
            samples, targets, columns = checked_data(svm, given_kernel(svm.kernel), *given)
        self._check_kernel(template, samples)
        positive = self._positive(targets)
        label = None if positive is None else targets.classes[positive]
        metric = metric_of(self, svm, type(self.cv) is LeaveOneOut, label)
        spread, used = 1.0, targets.weights > 0
        if is_classifier(svm):
            y = targets.classes[targets.y]
        elif is_regressor(svm):
            y, spread = targets.y, mean_and_deviation(targets.y[used], targets.weights[used])[1]
        # Beside a small target, a tol in its units would pass the zero function as the optimum.
        svm.tol *= min(2.0 ** exponent_of(spread), 1.0)
        # A number of folds alone are GridSearchCV's, which do not look for copies.
        units = None
        if rows.groups is not None or self.cv is None or self.threshold is not None:
            units = targets.units or units_of(samples, targets.y, is_classifier(svm), rows.groups)
            targets = targets._replace(units=units)
        splits = folds_for(self.cv, units, samples, y, targets.labels, rows.groups, self._seed(svm))
        if units is not None and is_count(self.cv):  # whole groups may have no weight
            splits = [each for each in splits if all(used[side].any() for side in each)] or splits
        weights = None if score_weight is None else checked_weights(score_weight, used.size)
        scoring = make_scoring(svm, metric, X if is_table(X) else samples, y, weights)
        width = max(classes := targets.classes.size, 1)
        if getattr(svm, "decision_function_shape", None) == "ovo":
            width = math.comb(classes, 2)
        keeps = "decision_values" if width <= 2 or used.size * width <= KEPT_VALUES else None
        task = Task(svm, samples, targets, columns, splits, scoring, spread, keeps, steps=steps)
        return replace(task, needs_values=self.threshold is not None), positive

    def _seed(self, svm: BaseSVM) -> Any:
        """Shuffle by default where the grid is ours too: a file in order must not mislead it."""
        _, values = self._grid().get(formulation_of(svm).path[-1], ("", ()))
        if self.cv is not None or values is not None:
            return None
        return getattr(svm, "random_state", None) or 0

    def _check_kernel(self, template: Any, X: Samples) -> None:
        check_flag(self, "per_column")
        if isinstance(template, Pipeline):
            if self.per_column or get_tags(last_step(template)[0]).input_tags.pairwise:
                raise ValueError(
                    "With per_column or a precomputed kernel, put the Pipeline outside."
                )
            return
        suits = template.kernel == "rbf" and self._grid().keys() & {"gamma", "kernel"} == {"gamma"}
        if self.per_column and not (suits and (is_classifier(self) or is_regressor(self))):
            raise ValueError(
                f"{parameter('per_column')} is for a classifier or a regressor with "
                f"{option('kernel', 'rbf')}, whose gamma is searched."
            )
        if self.per_column and np.asarray(self._grid()["gamma"][1]).dtype.kind == "U":
            raise ValueError(f"{parameter('per_column')} needs numbers for gamma, and not names.")
        if self.per_column and X.shape[1] > MOST_COLUMNS:
            raise ValueError(
                f"{parameter('per_column')} takes up to {MOST_COLUMNS:,} columns. Got {X.shape[1]:,}."
            )

    def _positive(self, targets: Targets) -> int | None:
        if self.threshold is not None:
            ThresholdRule.of(self.threshold)
            if targets.classes.size != 2:
                raise not_two_classes("threshold", targets.classes.size)
        if self.pos_label is not None:
            return position_of(self.pos_label, targets.classes)
        # scikit-learn's own scorers take the label 1 as positive, and fail without it.
        unnamed = targets.classes.size == 2 and 1 not in targets.classes.tolist()
        if self.threshold is not None or (unnamed and self.scoring in [*OF_A_CLASS]):
            return usual_positive(targets.classes, np.bincount(targets.y))
        return None


def _refit(estimator: Any, rows: Rows, task: Task, best: Trial) -> tuple[Any, Floats | None]:
    """Return the final fit, and the values that stand for its own at held-out rows."""
    if task.needs_values and (best.timed_out or not best.held_out):
        # There was no time for the folds, so one model is kept together with rows it never saw.
        train, test = quick_split(task.splits, task.targets.y.size)
        fitted, values = rows.weighing(train).fit(estimator), np.full(task.targets.y.size, np.nan)
        values[test] = values_at(fitted, take(rows.X, test), "decision_values")
        return fitted, values
    fitted, final = rows.fit(estimator), None
    if task.keeps and task.reference.size:
        final = values_at(fitted, take(rows.X, task.reference), task.keeps)
    return fitted, best.out_of_fold(final)
