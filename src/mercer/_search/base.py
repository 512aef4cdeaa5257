"""One search over any estimator's parameters. The public searches only say what is searched."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.metrics import check_scoring
from sklearn.model_selection import KFold, LeaveOneOut, ParameterGrid, StratifiedKFold
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mercer._arrays import Array, Floats, Samples
from mercer._checks import refuse
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import (
    Place,
    formulation_of,
    model_of,
    running,
    solver_options,
    with_model,
)
from mercer._estimators.inputs import checked_data
from mercer._estimators.kernel_choice import given_kernel
from mercer._estimators.wrappers import fitted_attribute
from mercer._formulations.layout import Targets
from mercer._loops.compile_clock import clock
from mercer._messages import for_reader, option, parameter
from mercer._pickles import PickledByName
from mercer._samples import is_table, mean_and_deviation
from mercer._search.grid import AUTOMATIC, GridAxis, automatic_axis, exponent_of, local_search
from mercer._search.results import Trial, best_of, table_of
from mercer._search.runner import CrossValidation, Runner
from mercer._search.scoring import OF_A_CLASS, make_scoring, metric_of, score_with
from mercer._search.task import Params, Task, in_groups, make_splits
from mercer._search.threshold import ThresholdRule, not_two_classes, position_of, usual_positive

Grid = Sequence[Any] | Array | int | None  # values, or how many to choose, or None to search
SUBSAMPLE = 4000  # rows for the early rounds of an automatic search on over twice as many
KEPT_VALUES = 2**20  # rows times classes, beyond which a search keeps no out-of-fold values
SEARCH_SHARE = 0.75  # of max_time. The refit costs less than the five folds of one grid point.


def template_of(search: "BaseSearch") -> BaseSVM:
    """Return a new estimator with the parameters that are not searched."""
    return search._template()  # noqa: SLF001 - a hook that subclasses define


def _estimator_has(method: str) -> Any:
    return available_if(lambda search: getattr(template_of(search), method))


class BaseSearch(PickledByName, BaseEstimator, ABC):  # type: ignore[misc]
    cv: Any
    scoring: Any
    threshold: str | None = None
    pos_label: Any = None
    __metadata_request__fit: ClassVar = {"groups": True}  # as a group splitter asks for them

    def fit(self, X: Samples, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Cross-validate the grid, then fit its best point on all rows.

        `sample_weight` goes to both the fits and the scores, and `groups` to the splitter.
        """
        self._fit(X, y, sample_weight, groups, lambda here: here, type(self._template()).fit)
        return self

    def _fit(
        self,
        X: Samples,
        y: Any,
        sample_weight: Any,
        groups: Any,
        place: Place,
        refit: Callable[..., object],
    ) -> None:
        began, (task, positive) = clock(), self._task(X, y, sample_weight, groups)
        options, max_time = solver_options(task.template, began), task.template.max_time
        deadline = began + SEARCH_SHARE * (max_time or math.inf)
        options = replace(options, deadline=deadline, grace=options.grace / 2)
        with running(task.template, options, self) as executor:
            executor.threads.seconds_left = options.seconds_to_cutoff
            axes, given = self._plan(task)
            _explore(task, axes, given, runner := Runner(place(executor)))
        trials = _finished_trials(type(self).__name__, max_time, runner, axes)
        best = trials[index := best_of(trials)]
        model, searched = clone(task.template).set_params(**clone(best.params, safe=False)), clock()
        if max_time is not None:
            model.max_time = max(round(max_time - (searched - began), 3), 1e-9)
        extra = {"groups": groups} if groups is not None and hasattr(model, "predict_proba") else {}
        refit(model, X, y, sample_weight=sample_weight, **extra)
        model.max_time = max_time
        values = best.out_of_fold(task.at_reference(model))
        threshold = self._threshold(task, values, positive)
        if positive is not None:
            with_model(model, model_of(model).with_output(threshold=threshold, positive=positive))
        self.__dict__.pop("out_of_fold_values_", None)
        if values is not None:
            self.out_of_fold_values_ = values
        self.refit_time_, self.best_estimator_ = clock() - searched, model
        self.best_index_, self.best_params_, self.best_score_ = index, best.params, best.mean
        self.cv_results_, self.n_splits_ = table_of(trials), len(task.splits)

    def predict(self, X: Samples) -> Array:
        """Predict with the best estimator."""
        check_is_fitted(self)
        return self.best_estimator_.predict(X)  # type: ignore[no-any-return]

    @_estimator_has("decision_function")  # type: ignore[untyped-decorator]
    def decision_function(self, X: Samples) -> Any:
        """Return the best estimator's decision values."""
        check_is_fitted(self)
        return self.best_estimator_.decision_function(X)

    @_estimator_has("predict_proba")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Samples) -> Any:
        """Return the best estimator's probabilities."""
        check_is_fitted(self)
        return self.best_estimator_.predict_proba(X)

    @_estimator_has("predict_log_proba")  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Samples) -> Any:
        """Return the logarithm of `predict_proba`."""
        check_is_fitted(self)
        return self.best_estimator_.predict_log_proba(X)

    def score(self, X: Samples, y: Any, sample_weight: Any = None) -> float:
        """Score the best estimator by `scoring`, which by default is accuracy or R^2."""
        check_is_fitted(self)
        return score_with(self.scorer_, self.best_estimator_, X, y, sample_weight)

    @property
    def scorer_(self) -> Any:
        """The scorer that `score` applies."""
        positive = getattr(self.best_estimator_, "pos_label_", None)
        metric = metric_of(self, self.best_estimator_, one_out=False, positive=positive)
        return check_scoring(self.best_estimator_, metric)

    def __getattr__(self, name: str) -> Any:
        return fitted_attribute(self, self.__dict__.get("best_estimator_"), name)

    def __sklearn_tags__(self) -> Tags:
        return self._template().__sklearn_tags__()

    @abstractmethod
    def _template(self) -> BaseSVM: ...

    @abstractmethod
    def _grid(self) -> dict[str, tuple[str, Grid]]:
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

    def _task(self, X: Samples, y: Any, sample_weight: Any, groups: Any) -> tuple[Task, int | None]:
        """Also return the position of the positive class, if there is to be one."""
        formulation_of(template := self._template())
        kernel = given_kernel(template.kernel)
        samples, targets, columns = checked_data(template, kernel, X, y, sample_weight, groups)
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
        splits = make_splits(self._splitter(groups), samples, y, groups, targets)
        weights = None if sample_weight is None else targets.weights
        scoring = make_scoring(template, metric, X if is_table(X) else samples, y, weights)
        width = max(classes := targets.classes.size, 1)
        if getattr(template, "decision_function_shape", None) == "ovo":
            width = math.comb(classes, 2)
        keeps = "decision_values" if width <= 2 or used.size * width <= KEPT_VALUES else None
        task = Task(template, samples, targets, columns, spread, splits, scoring, keeps)
        return replace(task, needs_values=self.threshold is not None), positive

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

    def _threshold(self, task: Task, values: Floats | None, positive: int | None) -> float | None:
        if self.threshold is None:
            return None
        if (rule := ThresholdRule.of(self.threshold)).metric == "score":
            return rule.value
        if values is None:
            raise ValueError(
                f"No fold was fitted within {option('max_time', task.template.max_time)}, so "
                "there are no values to choose a threshold on."
            )
        sign, weights = 1 if positive else -1, task.targets.weights
        rows = ~np.isnan(values) & (weights > 0)
        is_positive = task.targets.y[rows] == positive
        return sign * rule.choose(is_positive, sign * values[rows], weights[rows])

    def _plan(self, task: Task) -> tuple[list[GridAxis], dict[str, Sequence[Any]]]:
        """Return the axes to be chosen from the data, and the values that were given."""
        axes, given, first = list[GridAxis](), dict[str, Sequence[Any]](), Params()
        gamma_first = sorted(self._grid().items(), key=lambda item: item[0] != "gamma")
        for name, (argument, values) in gamma_first:
            if name in AUTOMATIC and values is None:
                axes.append(axis := automatic_axis(name, task, first))
                first[name] = axis.value(axis.start[-1])
            elif name in AUTOMATIC and isinstance(values, Integral):
                if isinstance(values, bool) or values < 1:
                    raise refuse(self, argument, "an integer >= 1", values)
                given[name] = automatic_axis(name, task, first).spread(int(values))
            else:
                given[name] = list(values) if isinstance(values, Iterable) else []
                if isinstance(values, str | Mapping) or not given[name]:
                    raise refuse(self, argument, "a list of at least one value", values)
        return sorted(axes, key=lambda axis: axis.name), given


def _explore(
    task: Task, axes: list[GridAxis], given: dict[str, Sequence[Any]], runner: Runner
) -> None:
    evaluate, origin = partial(runner.evaluate, CrossValidation(task)), None
    if not axes:
        evaluate(list(ParameterGrid(given)))
        return
    large = np.count_nonzero(task.targets.weights) > 2 * SUBSAMPLE
    if large and (smaller := task.subsample(SUBSAMPLE, np.random.default_rng(0))):
        roughly = partial(runner.evaluate, CrossValidation(smaller))
        origin = local_search(axes, given, roughly, None, [2])
    local_search(axes, given, evaluate, origin, [2, 1] if origin is None else [1])


def _finished_trials(
    name: str, max_time: float | None, runner: Runner, axes: list[GridAxis]
) -> list[Trial]:
    """Return the trials to be reported, after saying what went wrong with any."""
    trials = runner.trials
    kept = [trial for trial in trials if not trial.timed_out]
    if all(np.isnan(trial.mean) for trial in kept):  # then a rough score is better than none
        kept += [trial for trial in trials if trial.timed_out and not np.isnan(trial.mean)]
    if not kept:
        message = (
            f"{name} reached {option('max_time', max_time)} before any grid point was scored, and "
            f"took the first, {trials[0].params}. Raise {parameter('max_time')}, or tune on fewer rows."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return trials[:1]
    failed = [trial for trial in kept if np.isnan(trial.mean)]
    if failed:
        cause = f"At {failed[0].params}: {failed[0].error or 'the score is NaN.'}"
        if len(failed) == len(kept):
            raise ValueError(f"Every grid point of {name} failed. {cause}") from failed[0].error
        message = f"{len(failed)} of {len(kept)} grid points failed, and score NaN. {cause}"
        warnings.warn(message, FitFailedWarning, stacklevel=4)
    if runner.cut_short:
        limit = option("max_time", max_time)
        message = f"{name} reached {limit}, and chose among the {len(kept)} grid points done."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    elif short := [trial for trial in kept if trial.unconverged]:
        message = (
            f"At {len(short)} grid points, such as {short[0].params}, a fold's fit stopped short "
            f"of tol. Raise {for_reader('max_iter or tol', '--tol')}, or scale the data."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    return sorted(kept, key=lambda trial: [trial.samples, *(trial.params[a.name] for a in axes)])
