"""What SVCCV and SVRCV share."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.metrics import check_scoring
from sklearn.model_selection import KFold, LeaveOneOut, ParameterGrid, StratifiedKFold
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from mercer._arrays import Array, Samples
from mercer._checks import ParameterError, check_integer, refuse
from mercer._estimators.base import Machine
from mercer._estimators.kernel_choice import given_kernel
from mercer._estimators.progress import progress_bar
from mercer._loops.notice import clock
from mercer._samples import mean_and_deviation
from mercer._search.grid import Axis, automatic_axis, climb, exponent_of
from mercer._search.results import Trial, best_of, table_of
from mercer._search.runner import Runner
from mercer._search.scoring import make_scoring, metric_of, score_with
from mercer._search.task import Params, Task, make_splits
from mercer._solver.budget import Budget
from mercer._threads import Threads, threads_for
from mercer.kernels import Kernel

SUBSAMPLE = 4000  # rows for the early rounds of an automatic search on over twice as many
SEARCH_SHARE = 0.75  # of max_time. The refit costs less than the five folds of one grid point.


def machine_of(model: Any) -> Any:
    """Return the fitted machine itself, from inside a search, a table model, or both."""
    for name in ("estimator_", "best_estimator_"):
        if hasattr(model, name):
            return machine_of(getattr(model, name))
    return model


class Search(BaseEstimator):  # type: ignore[misc]
    _machine: ClassVar[type[Machine]]
    _grids: ClassVar[dict[str, str]]  # each searched parameter, and the argument with its values
    kernel: Any
    kernel_grid: Mapping[str, Sequence[Any]] | None
    cv: Any
    scoring: Any
    __metadata_request__fit: ClassVar = {"groups": True}  # as a group splitter asks for them

    def fit(self, X: Samples, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Cross-validate the grid, then fit its best point on all rows.

        `sample_weight` goes to both the fits and the scores, and `groups` to the splitter.
        """
        self._fit(X, y, sample_weight, groups, Runner, self._machine.fit)
        return self

    def _fit(
        self,
        X: Samples,
        y: Any,
        sample_weight: Any,
        groups: Any,
        make_runner: Callable[[Budget, int, Threads], Runner],
        refit: Callable[..., object],
    ) -> None:
        began, task = clock(), self._task(X, y, sample_weight, groups)
        with (
            threads_for(self.n_jobs) as threads,
            progress_bar(type(self).__name__, bool(self.verbose), "fits") as listener,
        ):
            budget = task.template._budget(began, listener)
            budget = replace(
                budget,
                deadline=began + SEARCH_SHARE * (self.max_time or math.inf),
                grace=budget.grace / 2,
            )
            threads.seconds_left = budget.seconds_to_cutoff
            axes, given = self._plan(task)
            runner = make_runner(budget, int(self.cache_size * 2**20), threads)
            self._explore(task, axes, given, runner)
        trials = self._finished_trials(runner, axes)
        index = best_of(trials)
        best = trials[index]
        model = clone(task.template).set_params(**clone(best.params, safe=False))
        searched = clock()
        if self.max_time is not None:
            model.max_time = max(round(self.max_time - (searched - began), 3), 1e-9)
        refit(model, X, y, sample_weight=sample_weight)
        model.max_time = self.max_time
        self.refit_time_, self.best_estimator_ = clock() - searched, model
        self.best_index_ = index
        self.best_params_ = best.params
        self.best_score_ = best.mean
        self.cv_results_, self.n_splits_ = table_of(trials), len(task.splits)

    def predict(self, X: Samples) -> Array:
        """Predict with the best estimator."""
        check_is_fitted(self)
        return self.best_estimator_.predict(X)  # type: ignore[no-any-return]

    def score(self, X: Samples, y: Any, sample_weight: Any = None) -> float:
        """Score the best estimator by `scoring`, which by default is accuracy or R^2."""
        check_is_fitted(self)
        return score_with(self.scorer_, self.best_estimator_, X, y, sample_weight)

    @property
    def scorer_(self) -> Any:
        """The scorer that `score` applies."""
        return check_scoring(self.best_estimator_, metric_of(self, one_out=False))

    def __getattr__(self, name: str) -> Any:
        """Offer the best estimator's fitted attributes, such as `certificate_`, as one's own."""
        best = self.__dict__.get("best_estimator_")
        if name.endswith("_") and not name.startswith("_") and hasattr(best, name):
            return getattr(best, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = self._template().__sklearn_tags__().input_tags
        return tags

    def _template(self) -> Machine:
        own = {"cv", "scoring", "kernel_grid", "verbose", *self._grids.values()}
        shared = self._machine().get_params().keys() - own
        return self._machine(
            **{k: v for k, v in self.get_params(deep=False).items() if k in shared}
        )

    def _splitter(self) -> Any:
        """Shuffle by default where the grid is ours too: a file in order must not mislead it."""
        if self.cv is not None or self.Cs is not None:
            return self.cv
        seed = getattr(self, "random_state", None)
        return (StratifiedKFold if is_classifier(self) else KFold)(
            5, shuffle=True, random_state=0 if seed is None else seed
        )

    def _task(self, X: Samples, y: Any, sample_weight: Any, groups: Any) -> Task:
        machine = self._template()
        machine._check_parameters()
        kernel = given_kernel(self.kernel)
        samples, targets, weights = machine._checked_data(kernel, X, y, sample_weight)
        y = machine.classes_[targets] if hasattr(machine, "classes_") else targets
        used = weights > 0
        spread = 1.0 if is_classifier(self) else mean_and_deviation(y[used], weights[used])[1]
        # Beside a small target, a tol in its units would pass the zero function as the optimum.
        machine.tol *= min(2.0 ** exponent_of(spread), 1.0)
        splits = make_splits(self._splitter(), machine, samples, y, groups, targets)
        metric = metric_of(self, type(self.cv) is LeaveOneOut)
        X = X if hasattr(X, "columns") else samples
        scoring = make_scoring(machine, metric, X, y, None if sample_weight is None else weights)
        return Task(
            machine, samples, targets, weights, spread, splits, scoring, np.ones(weights.size, bool)
        )

    def _plan(self, task: Task) -> tuple[list[Axis], dict[str, Sequence[Any]]]:
        """Return the axes to be chosen from the data, and the values that were given."""
        given, axes = self._kernel_values(), list[Axis]()
        first: Params = {}
        for name, argument in self._grids.items():
            values = getattr(self, argument)
            if name == "gamma" and self.kernel not in ("rbf", "poly", "sigmoid"):
                if values is not None:
                    raise ParameterError(
                        f"gammas would have no effect with kernel={self.kernel!r}. For a kernel "
                        "object use kernel_grid={'kernel__gamma': [...]}."
                    )
            elif values is None:
                axes.append(automatic_axis(name, task, first))
                first[name] = 2.0 ** axes[-1].start[-1]
            elif isinstance(values, Integral):
                check_integer(self, argument, at_least=1)
                given[name] = automatic_axis(name, task, first).spread(int(values))
            else:
                given[name] = self._listed(argument, values)
        return sorted(axes, key=lambda axis: axis.name), given

    def _kernel_values(self) -> dict[str, Sequence[Any]]:
        if not isinstance(grid := self.kernel_grid or {}, Mapping):
            raise refuse(self, "kernel_grid", "a dict from parameter names to lists", grid)
        prefix = ""
        known = {"poly": ["degree", "coef0"], "sigmoid": ["coef0"]}.get(str(self.kernel), [])
        if isinstance(self.kernel, Kernel):
            prefix, known = "kernel__", [f"kernel__{name}" for name in self.kernel.get_params()]
        named = {
            name if name in known else f"{prefix}{name}": values for name, values in grid.items()
        }
        if unknown := named.keys() - set(known):
            raise ParameterError(
                f"kernel_grid names {sorted(unknown)}, but with kernel={self.kernel!r} it can tune {known}."
            )
        return {name: self._listed("kernel_grid", values) for name, values in named.items()}

    def _listed(self, argument: str, values: Any) -> list[Any]:
        if (
            isinstance(values, str)
            or not isinstance(values, Iterable)
            or not (listed := list(values))
        ):
            raise refuse(self, argument, "a list of at least one value", values)
        return listed

    def _explore(
        self, task: Task, axes: list[Axis], given: dict[str, Sequence[Any]], runner: Runner
    ) -> None:
        if not axes:
            runner.evaluate(task, list(ParameterGrid(given)))
            return

        origin = None
        large = np.count_nonzero(task.variables) > 2 * SUBSAMPLE
        if large and (smaller := task.subsample(SUBSAMPLE, np.random.default_rng(0))):
            origin = climb(axes, given, partial(runner.evaluate, smaller), None, [2])
        climb(
            axes, given, partial(runner.evaluate, task), origin, [2, 1] if origin is None else [1]
        )

    def _finished_trials(self, runner: Runner, axes: list[Axis]) -> list[Trial]:
        """Return the trials to be reported, after saying what went wrong with any."""
        name, trials = type(self).__name__, runner.trials
        kept = [trial for trial in trials if not trial.late]
        if all(np.isnan(trial.mean) for trial in kept):  # then a rough score is better than none
            kept += [trial for trial in trials if trial.late and not np.isnan(trial.mean)]
        if not kept:
            message = (
                f"{name} reached max_time={self.max_time} before any grid point was scored, and "
                f"took the first, {trials[0].params}. Raise max_time, or tune on fewer rows."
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
            message = (
                f"{name} reached max_time={self.max_time}, and chose among the "
                f"{len(kept)} grid points done."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        elif short := [trial for trial in kept if trial.unconverged]:
            message = (
                f"At {len(short)} grid points, such as {short[0].params}, a fold's fit stopped short "
                "of tol. Raise max_iter or tol, or scale the data."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return sorted(
            kept, key=lambda trial: [trial.samples, *(trial.params[a.name] for a in axes)]
        )
