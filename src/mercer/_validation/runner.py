"""Evaluate grid points: group them into paths, and hand those to an executor."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mercer._estimators.fitting import (
    formulation_of,
    is_exact,
    stopping_rule_of,
)
from mercer._estimators.kernel_choice import learns_kernel
from mercer._solver.options import ProgressCallback
from mercer._training.exact.schedule import SHARES
from mercer._training.exact.trainer import PreparedData, Trainer
from mercer._training.executor import Executor
from mercer._utils.arrays import spans
from mercer._utils.threads import OutOfTimeError
from mercer._validation.one_out import OneOutPath, has_shortcut
from mercer._validation.path import Path, RefitPath
from mercer._validation.results import Trial, best_of
from mercer._validation.steps import Params
from mercer._validation.task import Task
from mercer.kernels import Kernel
from mercer.kernels._base import same_value

FITS_AT_ONCE = 64  # grid points times folds, whose coefficients are held until they are scored
KEPT_KERNELS = 2  # each holds a copy of the data


class PathTrials(NamedTuple):
    """Some folds of trials that differ only in the formulation's path, in its order."""

    trials: list[Trial]
    folds: range
    at_once: int = 1  # how many such items share the memory


class CrossValidation:
    """A task as a job. Paths under one kernel share its prepared data."""

    def __init__(self, task: Task) -> None:
        self.task, self._prepared, self._lock = task, list[PreparedData](), threading.Lock()
        self._best = -math.inf

    def __reduce__(self) -> tuple[Any, ...]:
        return CrossValidation, (self.task,)

    def on_features(self, params: Params, fold: int) -> "CrossValidation":
        task = self.task.on_features(params, fold)
        return self if task is self.task else CrossValidation(task)

    def prepared(self, kernel: Kernel) -> PreparedData:
        with self._lock:
            if not (found := [data for data in self._prepared if same_value(data.kernel, kernel)]):
                found = [PreparedData(kernel, self.task.X)]
                self._prepared = (self._prepared + found)[-KEPT_KERNELS:]
            return found[0]

    def run(
        self, items: Sequence[PathTrials], on: Executor, emit: Callable[[PathTrials], None]
    ) -> None:
        on = replace(on, memory=on.memory // items[0].at_once)
        on.threads.map(lambda item: self._run_path(item, on, emit), items, items[0].at_once)

    def _run_path(self, item: PathTrials, on: Executor, emit: Callable[[PathTrials], None]) -> None:
        trials, folds = [replace(trial) for trial in item.trials], item.folds
        task, estimator = self.task, self.task.estimator(trials[0].params)
        on = replace(on, options=replace(on.options, **stopping_rule_of(estimator)))
        one_out = has_shortcut(task, estimator)
        fold_step = len(folds) if one_out else min(len(folds), FITS_AT_ONCE)
        step = 1 if one_out or on.options.deadline < math.inf else FITS_AT_ONCE // fold_step
        try:
            on.threads.check()
            job = self.on_features(trials[0].params, folds[0])
            task, seconds = job.task, on.options.seconds_left()
            data = job.prepared(task.kernel(estimator, folds[0], seconds))
            has_inner_folds = learns_kernel(estimator) and hasattr(estimator, "predict_proba")
            is_shared = is_exact(estimator) and not (has_inner_folds and task.scores_models)
            kind = Path if is_shared else RefitPath
            path = (OneOutPath if one_out else kind)(task, data, on)
            while trials:
                trials[0].to_beat = self._best
                for part in spans(len(folds), fold_step):
                    path.run(trials[:step], folds[part])
                self._best = max([self._best, *(t.mean for t in trials[:step] if not t.timed_out)])
                emit(PathTrials(trials[:step], folds))
                del trials[:step]
        except ValueError as error:  # the kernel fails on this data
            for trial in trials:
                trial.error = trial.error or error
        except OutOfTimeError:
            for trial in trials:
                trial.timed_out |= bool(np.isnan(trial.scores[folds]).any())
        emit(PathTrials(trials, folds))


class _FitCounter(ProgressCallback):
    """Passes on only the count of finished fits: one fold's gap says nothing of a search."""

    def __init__(self, progress: ProgressCallback) -> None:
        self._progress = progress

    def finished(self, problems: float) -> None:
        self._progress.finished(problems)


class Runner:
    def __init__(self, executor: Executor) -> None:
        self._progress, self._lock = executor.options.progress, threading.Lock()
        options = replace(executor.options, progress=_FitCounter(self._progress))
        self._executor = replace(executor, options=options)
        self.trials: list[Trial] = []
        self.cut_short = False

    def evaluate(self, job: CrossValidation, candidates: Sequence[Params]) -> list[Trial]:
        """Return a trial for each candidate, in order; or none, once the deadline has passed."""
        self.cut_short |= bool(self.trials) and self._executor.options.seconds_left() < 0
        if self.cut_short:
            return []
        task, first = job.task, len(self.trials)
        size, folds = task.targets.y.size, len(task.splits)
        trials = [Trial(i, params, size, folds) for i, params in enumerate(candidates, first)]
        self.trials += trials
        if paths := _paths(task, trials):
            paths[0][0].must_finish = first == 0
            self._progress.expect(sum(map(len, paths)) * folds)
            self._executor.run(job, self._items(job, paths), self._merge)
        self.cut_short = any(trial.timed_out for trial in trials)
        return trials

    def _items(self, job: CrossValidation, paths: list[list[Trial]]) -> list[PathTrials]:
        task, on, folds = job.task, self._executor, range(len(job.task.splits))
        in_parallel = not on.is_local or self._is_one_cheap_problem(job, paths[0][0])
        # Under a deadline, whole grid points are worth more than one fold of many.
        by_fold = in_parallel and len(folds) <= 10 and on.options.deadline == math.inf
        work = []
        for trials in paths:
            estimator = task.estimator(trials[0].params)
            apart = (by_fold or task.kernel_varies(estimator)) and not has_shortcut(task, estimator)
            parts = spans(len(folds), 1 if apart else len(folds))
            work += [(trials, folds[part]) for part in parts]
        at_once = min(len(work), SHARES) if in_parallel and on.is_local else 1
        return [PathTrials(*item, at_once) for item in work]

    def _is_one_cheap_problem(self, job: CrossValidation, trial: Trial) -> bool:
        """Whether a fit leaves threads idle, and has no costly kernel rows to share among folds."""
        task, estimator = job.task, job.task.estimator(trial.params)
        if not is_exact(estimator):  # whose steps between the passes run on one thread
            return True
        if learns_kernel(estimator):  # whose folds share no kernel rows
            return False
        try:
            layout = formulation_of(estimator).layout(task.targets)
            if has_shortcut(task, estimator) or layout.sizes.size > 1:
                return False
            job = job.on_features(trial.params, 0)
            data = job.prepared(job.task.kernel(estimator, 0))
            return not Trainer(data, layout, self._executor).schedule.caches_rows
        except (ValueError, OutOfTimeError):  # the trial itself will meet this again, and record it
            return False

    def _merge(self, done: PathTrials) -> None:
        with self._lock:
            for trial in done.trials:
                self.trials[trial.index].take(trial, done.folds)
            if not self._executor.is_local:
                self._progress.finished(len(done.trials) * len(done.folds))
            if not np.isnan((best := self.trials[best_of(self.trials)]).mean):
                self._progress.status(f"best {best.mean:.4g}")
                for trial in self.trials:
                    if trial.mean < best.mean and not best.timed_out:
                        trial.held_out = {}


def _paths(task: Task, trials: list[Trial]) -> list[list[Trial]]:
    """Group the valid trials, each group from the most regularised to the least."""
    paths, order = list[list[Trial]](), dict[int, list[float]]()
    for trial in trials:
        try:
            formulation = formulation_of(task.estimator(trial.params))
        except ValueError as error:
            trial.error = error
            continue
        order[trial.index] = [
            getattr(formulation, n) * (1 if n == "C" else -1) for n in formulation.path
        ]
        fixed = trial.params.keys() - set(formulation.path)
        for path in paths:
            if all(same_value(trial.params[name], path[0].params[name]) for name in fixed):
                path.append(trial)
                break
        else:
            paths.append([trial])
    return [sorted(path, key=lambda trial: order[trial.index]) for path in paths]
