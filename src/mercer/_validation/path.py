"""Cross-validate a path of C, nu or epsilon under one kernel, each fit starting from the last."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import (
    calibrator_of,
    formulation_of,
    output_under,
    trained_on,
    with_model,
)
from mercer._loops.compile_clock import clock
from mercer._solver.options import ProgressCallback
from mercer._solver.problem import Outcome
from mercer._solver.solve import Solver
from mercer._training.assembly import Part
from mercer._training.exact.trainer import Fit, PreparedData, Trainer
from mercer._training.exact.warm_start import given, rescale_for_C, zeros
from mercer._training.executor import Executor, Problem
from mercer._utils.arrays import Array, Floats, Indices
from mercer._utils.samples import take
from mercer._utils.threads import OutOfTimeError
from mercer._validation.results import NO_ROWS, FoldValues, Trial, rows_to_score
from mercer._validation.scoring import score_with
from mercer._validation.steps import ending_in
from mercer._validation.task import Task
from mercer.kernels import Precomputed


@dataclass
class _FoldFit:
    """One grid point on one fold."""

    trial: Trial
    fold: int
    estimator: BaseSVM
    fit: Fit
    parts: list[Part] = field(default_factory=list)


class Path:
    """Some folds under one kernel.

    A batch of problems runs through all folds and grid points on one solver, which keeps its
    kernel rows, since a held-out row only has its bounds set to zero.
    """

    def __init__(self, task: Task, data: PreparedData, on: Executor) -> None:
        self.task, self.data, self.executor = task, data, on
        self._last: dict[tuple[int, int], tuple[float, Floats]] = {}  # by batch and fold: C, coef

    def run(self, trials: Sequence[Trial], folds: Sequence[int]) -> None:
        """Fill in the trials' scores on these folds."""
        fits = [fit for trial in trials for fold in folds if (fit := self._fold_fit(trial, fold))]
        if not fits:
            return
        trainer = Trainer(self.data, layout := fits[0].fit.layout, self.executor)
        batches = trainer.schedule.batches(repeated=True)

        def run_batch(ids: Indices, solver: Solver) -> None:
            for each in fits:
                if not (each.trial.is_dropped(solver.options.seconds_left()) or each.trial.error):
                    self._solve(each, ids, solver)
                solver.options.progress.finished(ids.size / layout.sizes.size)

        trainer.schedule.run(run_batch, batches, trainer.options)
        whole = [each for each in fits if len(each.parts) == len(batches)]
        by_fold = [[each for each in whole if each.fold == fold] for fold in folds]
        self.executor.threads.map(lambda some: self._score(some, trainer), [*filter(None, by_fold)])
        self._last = {key: last for key, last in self._last.items() if key[1] in folds}

    def _fold_fit(self, trial: Trial, fold: int) -> _FoldFit | None:
        self.executor.threads.check()
        task, estimator = self.task, self.task.estimator(trial.params)
        formulation = formulation_of(estimator)
        try:
            layout = formulation.layout(task.targets.reweighted(task.training_weights(fold)))
        except ValueError as error:
            trial.error = error
            return None
        calibrator = calibrator_of(estimator, layout) if task.scores_models else None
        fit = Fit(self.data, formulation, layout, zeros, calibrator)
        return _FoldFit(trial, fold, estimator, fit)

    def _solve(self, each: _FoldFit, ids: Indices, solver: Solver) -> None:
        began, batch, fit, C = time.perf_counter(), int(ids[0]), each.fit, each.fit.formulation.C
        # The same fold at the last grid point is the nearer start; failing that, the fold before.
        if last := self._last.get((batch, each.fold)) or self._last.get((batch, each.fold - 1)):
            initial = rescale_for_C(given(last[1]), fit.layout.weights, last[0], C)
            fit = fit._replace(initial=initial)
        try:
            part, coef = fit.solve(ids, solver)
        except ValueError as error:
            each.trial.error = error
            return
        self._last[batch, each.fold] = C, coef
        each.parts.append(part)
        each.trial.fit_times[each.fold] += time.perf_counter() - began

    def _score(self, fits: list[_FoldFit], trainer: Trainer) -> None:
        """Score the fits of one fold."""
        began, task, test = time.perf_counter(), self.task, self.task.splits[fits[0].fold].test
        predicted = self._held_out(fits, trainer)
        for position, each in enumerate(fits):
            self.executor.threads.check()
            outcomes = np.concatenate([part.reports.outcome for part in each.parts])
            each.trial.timed_out |= bool((outcomes == Outcome.MAX_TIME).any())
            each.trial.unconverged += bool(outcomes.any())
            try:
                if task.scores_models:
                    each.trial.scores[each.fold] = self._score_model(each)
                elif task.scoring is not None:
                    truth, own = task.targets.y[test], predicted[position]
                    each.trial.scores[each.fold] = task.scoring.of_predictions(truth, own, test)
            except OutOfTimeError:
                raise
            except Exception as error:  # noqa: BLE001 - a scorer is the user's code
                each.trial.error = error
        for each in fits:
            each.trial.score_times[each.fold] = (time.perf_counter() - began) / len(fits)

    def _held_out(self, fits: list[_FoldFit], trainer: Trainer) -> Array:
        """Keep each fit's values, and return its predictions if they are what is scored.

        Each kernel value is computed once for all the fits.
        """
        task, predicted, kept = self.task, [], []
        predicts = task.scoring is not None and not task.scores_models
        if not (predicts or task.keeps):
            return NO_ROWS
        outputs = [output_under(f.estimator, f.fit.formulation.output(f.fit.layout)) for f in fits]
        fitted = [(each.fit.formulation, each.fit.layout, each.parts) for each in fits]
        train, test = task.splits[fits[0].fold]
        rows, seen = rows_to_score(train, test, task.reference)
        for values in trainer.held_out(fitted, rows):
            pairs = list(zip(outputs, values, strict=True))
            if predicts:
                predicted.append([output.decide(own) for output, own in pairs])
            if task.keeps:
                kept.append([getattr(output, task.keeps)(own) for output, own in pairs])
        if task.keeps:
            for each, parts in zip(fits, zip(*kept, strict=True), strict=True):
                each.trial.held_out[each.fold] = FoldValues(test, seen, np.concatenate(parts))
        return np.hstack(predicted)[:, : test.size] if predicts else NO_ROWS

    def _score_model(self, each: _FoldFit) -> float:
        """Hand the scorer the estimator that a fit on the fold's training rows would be."""
        task, (train, test) = self.task, self.task.splits[each.fold]
        model = replace(each.fit.model(each.parts), **task.columns)
        assert model.training is not None
        order = np.argsort(train, kind="stable")
        support = order[np.searchsorted(train[order], model.training.support)]
        model = model.renumbered(support, train.size).on(self.executor.device)
        stored = isinstance(self.data.kernel, Precomputed)
        assert task.scoring is not None
        held = task.scoring.on(test)
        X = task.X[np.ix_(test, train)] if stored else held.X
        fitted = ending_in(task.fitted_steps, with_model(each.estimator, model))
        return score_with(held.scorer, fitted, X, held.y, held.weights)


class RefitPath:
    """Each grid point on each fold is a fit of its own, with no weight on the held-out rows.

    That is for a Nystroem estimator, whose components must be chosen without those rows.
    """

    def __init__(self, task: Task, data: PreparedData, on: Executor) -> None:
        self.task, self.kernel, self.progress = task, data.kernel, on.options.progress
        self.executor = replace(on, options=replace(on.options, progress=ProgressCallback()))

    def run(self, trials: Sequence[Trial], folds: Sequence[int]) -> None:
        """Fill in the trials' scores on these folds."""
        for trial in trials:
            for fold in folds:
                self.executor.threads.check()
                try:
                    if not (trial.is_dropped(self.executor.options.seconds_left()) or trial.error):
                        self._fit_and_score(trial, fold)
                except OutOfTimeError:
                    raise
                except Exception as error:  # noqa: BLE001 - a scorer is the user's code
                    trial.error = error
                self.progress.finished(1)

    def _fit_and_score(self, trial: Trial, fold: int) -> None:
        began, task, estimator = time.perf_counter(), self.task, self.task.estimator(trial.params)
        if not task.scores_models and hasattr(estimator, "probability"):
            estimator.probability = False  # which this score does not read
        targets = task.targets.reweighted(task.training_weights(fold))._replace(included=None)
        formulation = formulation_of(estimator)
        layout = formulation.layout(targets)
        problem = Problem(self.kernel, task.X, formulation, layout, task.columns, clock())
        model = trained_on(estimator, problem, self.executor)
        trial.timed_out |= Outcome.MAX_TIME in model.reports.outcome
        trial.unconverged += bool(model.reports.outcome.any())
        fitted, test = time.perf_counter(), task.splits[fold].test
        train, rule = task.splits[fold].train, output_under(estimator, model.output)
        if task.scores_models and task.scoring is not None:
            held = task.scoring.on(test)
            with_model(estimator, model.on(self.executor.device))
            pipeline = ending_in(task.fitted_steps, estimator)
            trial.scores[fold] = score_with(held.scorer, pipeline, held.X, held.y, held.weights)
        elif task.scoring is not None:
            predicted = model.expansion.values(take(task.X, test), estimator.n_jobs, rule.decide)
            trial.scores[fold] = task.scoring.of_predictions(task.targets.y[test], predicted, test)
        if task.keeps:
            rows, seen = rows_to_score(train, test, task.reference)
            finish = getattr(rule, task.keeps)
            values = model.expansion.values(take(task.X, rows), estimator.n_jobs, finish)
            trial.held_out[fold] = FoldValues(test, seen, values)
        trial.fit_times[fold], trial.score_times[fold] = (
            fitted - began,
            time.perf_counter() - fitted,
        )
