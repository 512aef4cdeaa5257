"""Plan which grid points a search tries, try them, and say what went wrong with any."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning

from mercer._loops.compile_clock import clock
from mercer._training.exact.subsamples import LOCAL_POWER
from mercer._training.executor import Executor
from mercer._utils.arrays import Array
from mercer._utils.checks import refuse
from mercer._utils.messages import for_reader, option, parameter, warn
from mercer._utils.samples import take
from mercer._validation.results import Trial, best_of, is_clearly_better
from mercer._validation.runner import CrossValidation, Runner
from mercer._validation.search.grid import (
    AUTOMATIC,
    GridAxis,
    Point,
    automatic_axis,
    kernel_axis,
    local_search,
    tunable,
)
from mercer._validation.search.per_column import kernel_of, learnt_widths
from mercer._validation.steps import Params
from mercer._validation.task import Task

Grid = Sequence[Any] | Array | int | None  # values, or how many to choose, or None to search
Grids = dict[str, tuple[str, Grid]]  # by parameter: the argument that gives its grid, and that grid
SUBSAMPLE = 4000  # rows for the early rounds of an automatic search on over twice as many
KERNEL_SAMPLE = 100  # rows, on which a kernel's widths get their starts


class Plan(NamedTuple):
    axes: list[GridAxis]  # that are chosen from the data
    given: dict[str, Sequence[Any]]

    @classmethod
    def of(cls, search: Any, grids: Grids, task: Task) -> "Plan":
        axes, given, first = list[GridAxis](), dict[str, Sequence[Any]](), Params()
        kernel, rows = task.template.kernel, np.flatnonzero(task.targets.weights)
        listed = {
            name: _listed(search, *grid)
            for name, grid in grids.items()
            if not _is_open(name, grid[1], kernel)
        }
        if len(listed) < len(grids):  # the ranges suit the features at the steps' first setting
            task = task.on_features({name: values[0] for name, values in listed.items()}, 0)
        # C's axis depends on the kernel's size.
        for name, (argument, values) in sorted(grids.items(), key=lambda item: item[0] == "C"):
            if name in listed:
                given[name] = listed[name]
            elif values is None and name not in AUTOMATIC:
                sample = take(task.X, rows[:: rows.size // KERNEL_SAMPLE + 1])
                axes.append(kernel_axis(name, kernel, sample))
            elif values is None:
                axes.append(automatic_axis(name, task, first))
            elif isinstance(values, bool) or values < 1:  # type: ignore[operator]
                raise refuse(search, argument, "an integer >= 1", values)
            else:
                given[name] = automatic_axis(name, task, first).spread(int(values))  # type: ignore[arg-type]
            first = {axis.name: axis.value(axis.start[-1]) for axis in axes}
        return cls(
            sorted(axes, key=lambda axis: axis.name),
            {name: given[name] for name in grids if name in given},
        )

    def candidates(self) -> list[Params]:
        """Return the given grid's points, in the order of `GridSearchCV`."""
        return [
            dict(zip(self.given, values, strict=True)) for values in product(*self.given.values())
        ]

    def point_of(self, params: Params) -> Point:
        return tuple(axis.exponent(params[axis.name]) for axis in self.axes)


def _is_open(name: str, values: Grid, kernel: Any) -> bool:
    """Whether the values are to be chosen from the data."""
    if name in AUTOMATIC:
        return values is None or isinstance(values, Integral)
    return values is None and name in tunable(kernel)


def _listed(search: Any, argument: str, values: Grid) -> list[Any]:
    found = list(values) if isinstance(values, Iterable) else []
    if isinstance(values, str | Mapping) or not found:
        raise refuse(search, argument, "a list of at least one value", values)
    return found


class Explored(NamedTuple):
    trials: list[Trial]
    best: int

    @property
    def trial(self) -> Trial:
        return self.trials[self.best]


@dataclass
class Explorer:
    name: str  # of the search, for messages
    task: Task
    plan: Plan
    executor: Executor

    def plain(self) -> Explored:
        runner, origin = Runner(self.executor), None
        if self._smaller and (self.plan.axes or self.executor.options.deadline < math.inf):
            began, origin = clock(), self._search(runner, self._smaller, None, [2])
            growth = (self.task.targets.y.size / self._smaller.targets.y.size) ** LOCAL_POWER
            least_seconds = (clock() - began) / len(runner.trials) * growth  # for one grid point
            if least_seconds > self.executor.options.seconds_left():
                runner.cut_short = True  # which leaves the time to the refit
            elif not self.plan.axes:
                runner = Runner(self.executor)
        self._search(runner, self.task, origin, [2, 1] if origin is None else [1])
        trials = self._finished(runner)
        return Explored(trials, best_of(trials))

    def per_column(self, plain: Explored) -> Explored:
        """Return the search with a gamma for each column, if that scores clearly better."""
        runners = list[Runner]()

        def explore(task: Task, start: Params, steps: list[int]) -> Trial | None:
            runners.append(runner := Runner(self.executor))
            self._search(runner, task, self.plan.point_of(start), steps)
            done = [
                trial for trial in runner.trials if not (trial.timed_out or np.isnan(trial.mean))
            ]
            return done[best_of(done)] if done else None

        rough = replace(self._smaller or self.task, keeps=None)
        seconds_left = self.executor.options.seconds_left
        learnt = learnt_widths(rough, plain.trial, partial(explore, steps=[2]), seconds_left)
        if learnt is None or seconds_left() < 0:
            message = f"{self.name} had no time left to learn a gamma for each column."
            warn(message, ConvergenceWarning)
            return plain
        trial = explore(replace(self.task, widths=learnt.widths), learnt.trial.params, [1])
        if trial is None or not is_clearly_better(trial, plain.trial):
            return plain
        for each in (trials := self._finished(runners[-1])):
            each.params = kernel_of(each.params, learnt.widths[-1])
        return Explored(trials, best_of(trials))

    @cached_property
    def _smaller(self) -> Task | None:
        large = np.count_nonzero(self.task.targets.weights) > 2 * SUBSAMPLE
        return self.task.subsample(SUBSAMPLE, np.random.default_rng(0)) if large else None

    def _search(
        self, runner: Runner, task: Task, origin: Point | None, steps: list[int]
    ) -> Point | None:
        evaluate = partial(runner.evaluate, CrossValidation(task))
        if self.plan.axes:
            return local_search(*self.plan, evaluate, origin, steps)
        evaluate(self.plan.candidates())
        return None

    def _finished(self, runner: Runner) -> list[Trial]:
        """Return the trials to be reported, after saying what went wrong with any."""
        trials, name, max_time = runner.trials, self.name, self.task.template.max_time
        kept = [trial for trial in trials if not trial.timed_out]
        if all(np.isnan(trial.mean) for trial in kept):  # then a rough score is better than none
            kept += [trial for trial in trials if trial.timed_out and not np.isnan(trial.mean)]
        if not kept:
            message = (
                f"{name} reached {option('max_time', max_time)} before any grid point was scored, and "
                f"took the first, {trials[0].params}. Raise {parameter('max_time')}, or tune on fewer rows."
            )
            warn(message, ConvergenceWarning)
            return trials[:1]
        failed = [trial for trial in kept if np.isnan(trial.mean)]
        if failed:
            cause = f"At {failed[0].params}: {failed[0].error or 'the score is NaN.'}"
            if len(failed) == len(kept):
                raise ValueError(f"Every grid point of {name} failed. {cause}") from failed[0].error
            message = f"{len(failed)} of {len(kept)} grid points failed, and score NaN. {cause}"
            warn(message, FitFailedWarning)
        if runner.cut_short:
            limit = option("max_time", max_time)
            message = f"{name} reached {limit}, and chose among the {len(kept)} grid points done."
            warn(message, ConvergenceWarning)
        elif short := [trial for trial in kept if trial.unconverged]:
            message = (
                f"At {len(short)} grid points, such as {short[0].params}, a fold's fit stopped short "
                f"of tol. Raise {for_reader('max_iter or tol', '--tol')}, or scale the data."
            )
            warn(message, ConvergenceWarning)
        return sorted(kept, key=lambda trial: (trial.samples, self.plan.point_of(trial.params)))
