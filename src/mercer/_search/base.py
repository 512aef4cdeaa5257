"""One search over any estimator's parameters. The public searches only say what is searched."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.metrics import check_scoring
from sklearn.model_selection import KFold, LeaveOneOut, StratifiedKFold

from mercer._arrays import Floats, Samples
from mercer._checks import check_flag
from mercer._docstrings import documented
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import (
    formulation_of,
    model_of,
    running,
    solver_options,
    with_model,
)
from mercer._estimators.inputs import checked_data, checked_weights
from mercer._estimators.kernel_choice import given_kernel
from mercer._estimators.predictor import Output, Predictor, predictor_of, with_outputs
from mercer._estimators.wrapper import Wrapper
from mercer._formulations.layout import Targets
from mercer._loops.compile_clock import clock
from mercer._messages import option, parameter, warn
from mercer._samples import is_table, mean_and_deviation
from mercer._search.exploring import Explorer, Found, Grids, Plan
from mercer._search.grid import exponent_of
from mercer._search.per_column import MOST_COLUMNS
from mercer._search.results import table_of
from mercer._search.scoring import OF_A_CLASS, declines_weights, make_scoring, metric_of, score_with
from mercer._search.task import Task, in_groups, is_count, make_splits, quick_split
from mercer._search.threshold import ThresholdRule, not_two_classes, position_of, usual_positive
from mercer._training.executor import Executor

KEPT_VALUES = 2**20  # rows times classes, beyond which a search keeps no out-of-fold values
SEARCH_SHARE = 0.75  # of max_time. The refit costs less than the five folds of one grid point.


def template_of(search: "BaseSearch") -> BaseSVM:
    """Return a new estimator with the parameters that are not searched."""
    return search._template()  # noqa: SLF001 - a hook that subclasses define


class BaseSearch(Wrapper):
    """What the searches share.

    Parameters
    ----------
    cv : int, splitter, iterable of splits or None
        A number of folds, which are stratified for classes and not shuffled; one of scikit-learn's
        splitters; or pairs of training and test rows. None is five folds, which are shuffled with a
        fixed seed if the search chooses the values of C (or without a C, of nu).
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
            Each row's group, for a `cv` that takes groups, such as `GroupKFold()`. With a
            `threshold`, a number of folds or None also keeps the groups whole. Without one, those
            folds ignore the groups, and the search warns.

        Returns
        -------
        self
            The fitted search.
        """
        began, score_weight = clock(), sample_weight
        if declines_weights(self._template(), "fit"):
            sample_weight = None
        if declines_weights(self.scoring or self._template(), "score"):
            score_weight = None
        task, positive = self._task(X, y, sample_weight, score_weight, groups)
        options, max_time = solver_options(task.template, began), task.template.max_time
        deadline = began + SEARCH_SHARE * (max_time or math.inf)
        options = replace(options, deadline=deadline, grace=options.grace / 2)
        with running(task.template, options, self) as executor:
            trials, index, params = self._explore(task, executor)
        best, model, searched = trials[index], clone(task.template), clock()
        if self.per_column and "kernel" in params:  # an object, which takes none of these
            model.set_params(gamma="scale", degree=3, coef0=0.0)
        model.set_params(**clone(params, safe=False))
        if max_time is not None:
            model.max_time = max(round(max_time - (searched - began), 3), 1e-9)
        extra = {"groups": groups} if groups is not None and hasattr(model, "predict_proba") else {}
        if self._chooses_threshold and (best.timed_out or not best.held_out):
            # There was no time for the folds, so one model is kept together with rows it never saw.
            train, test = quick_split(task.splits, task.targets.y.size)
            weights = task.targets.weights * np.bincount(train, minlength=task.targets.y.size)
            model.fit(X, y, sample_weight=weights, **extra)
            values: Floats | None = task.values_at(model, test)
        else:
            model.fit(X, y, sample_weight=sample_weight, **extra)
            values = best.out_of_fold(task.at_reference(model))
        model.max_time = max_time
        if positive is not None:
            with_model(model, model_of(model).with_output(positive=positive))
        if self.threshold is not None:
            threshold = self._threshold(task, values, positive)
            with_model(model, model_of(model).with_zero_at(threshold))
            values = None if values is None else values - threshold
        self.__dict__.pop("out_of_fold_values_", None)
        if values is not None:
            self.out_of_fold_values_ = values
        self.refit_time_, self.best_estimator_ = clock() - searched, model
        self.best_index_, self.best_params_, self.best_score_ = index, params, best.mean
        self.cv_results_, self.n_splits_ = table_of(trials), len(task.splits)
        return self

    def _explore(self, task: Task, on: Executor) -> Found:
        explorer = Explorer(type(self).__name__, task, Plan.of(self, self._grid(), task), on)
        found = explorer.plain()
        return explorer.per_column(found) if self.per_column else found

    @property
    def scorer_(self) -> Any:
        """The scorer that `score` applies."""
        positive = getattr(self.best_estimator_, "pos_label_", None)
        metric = metric_of(self, self.best_estimator_, one_out=False, positive=positive)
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
    def _template(self) -> BaseSVM: ...

    @abstractmethod
    def _grid(self) -> Grids:
        """Return, for each searched parameter, the argument that gives its grid, and that grid."""

    def _splitter(self, groups: Any) -> Any:
        """Shuffle by default where the grid is ours too: a file in order must not mislead it."""
        template, grid = self._template(), self._grid()
        if groups is not None and self.threshold is not None:
            return in_groups(self.cv, is_classifier(self))
        _, values = grid.get(formulation_of(template).path[-1], ("", ()))
        if self.cv is not None or values is not None:
            return self.cv
        seed = getattr(template, "random_state", None)
        splitter = StratifiedKFold if is_classifier(self) else KFold
        return splitter(5, shuffle=True, random_state=0 if seed is None else seed)

    def _groups_for_folds(self, groups: Any) -> Any:
        """Plain folds ignore the groups, as GridSearchCV's do, but its warning names no remedy."""
        if groups is None or self.threshold is not None or not is_count(self.cv):
            return groups
        splitter = "StratifiedGroupKFold" if is_classifier(self) else "GroupKFold"
        warn(
            f"The groups parameter is ignored by the folds of cv={self.cv}, so rows of one group "
            "are both fitted and scored, and the scores may be too high. To keep the groups whole, "
            f"pass cv={splitter}({self.cv or 5}), from sklearn.model_selection."
        )
        return None

    def _task(
        self, X: Samples, y: Any, sample_weight: Any, score_weight: Any, groups: Any
    ) -> tuple[Task, int | None]:
        """Also return the position of the positive class, if there is to be one."""
        formulation_of(template := self._template())
        kernel = given_kernel(template.kernel)
        samples, targets, columns = checked_data(template, kernel, X, y, sample_weight, groups)
        self._check_kernel(template, samples)
        positive = self._positive(targets)
        label = None if positive is None else targets.classes[positive]
        metric = metric_of(self, template, type(self.cv) is LeaveOneOut, label)
        spread, used = 1.0, targets.weights > 0
        if is_classifier(self):
            y = targets.classes[targets.y]
        elif is_regressor(self):
            y, spread = targets.y, mean_and_deviation(targets.y[used], targets.weights[used])[1]
        # Beside a small target, a tol in its units would pass the zero function as the optimum.
        template.tol *= min(2.0 ** exponent_of(spread), 1.0)
        groups = self._groups_for_folds(groups)
        splits = make_splits(self._splitter(groups), samples, y, groups, targets)
        weights = None if score_weight is None else checked_weights(score_weight, used.size)
        scoring = make_scoring(template, metric, X if is_table(X) else samples, y, weights)
        width = max(classes := targets.classes.size, 1)
        if getattr(template, "decision_function_shape", None) == "ovo":
            width = math.comb(classes, 2)
        keeps = "decision_values" if width <= 2 or used.size * width <= KEPT_VALUES else None
        task = Task(template, samples, targets, columns, spread, splits, scoring, keeps)
        return replace(task, needs_values=self.threshold is not None), positive

    def _check_kernel(self, template: BaseSVM, X: Samples) -> None:
        check_flag(self, "per_column")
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

    @property
    def _chooses_threshold(self) -> bool:
        return self.threshold is not None and ThresholdRule.of(self.threshold).metric != "score"

    def _threshold(self, task: Task, values: Floats | None, positive: int | None) -> float:
        if (rule := ThresholdRule.of(self.threshold)).metric == "score":
            return rule.value
        assert values is not None
        sign, weights = 1 if positive else -1, task.targets.weights
        rows = ~np.isnan(values) & (weights > 0)
        is_positive = task.targets.y[rows] == positive
        return sign * rule.choose(is_positive, sign * values[rows], weights[rows])
