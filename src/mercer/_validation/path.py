"""Cross-validate a path of C, nu or epsilon under one kernel, each fit starting from the last."""

import time
from collections.abc import Callable, Sequence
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
from mercer._training.formulations.layout import Layout, OneVsOne
from mercer._utils.arrays import Array, Floats, Indices
from mercer._utils.samples import take
from mercer._utils.threads import OutOfTimeError
from mercer._validation.results import NO_ROWS, FoldValues, Trial, rows_to_score
from mercer._validation.scoring import score_with
from mercer._validation.steps import ending_in
from mercer._validation.task import Task
from mercer.kernels import Precomputed

MANY_CLASSES = 8
CLEAR = 0.1  # with ten times tol, a margin far beyond the likely error of the solver's scores


@dataclass
class _FoldFit:
    """One grid point on one fold."""

    trial: Trial
    fold: int
    estimator: BaseSVM
    fit: Fit
    parts: list[Part] = field(default_factory=list)
    # Rows that may lose a pair of their class.
    doubtful: list[Indices] = field(default_factory=list)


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
        task, trainer = self.task, Trainer(self.data, layout := fits[0].fit.layout, self.executor)
        batches = trainer.schedule.batches(repeated=True)

        def run_batch(ids: Indices, solver: Solver) -> None:
            for each in fits:
                if not (each.trial.is_dropped(solver.options.seconds_left()) or each.trial.error):
                    self._solve(each, ids, solver)
                solver.options.progress.finished(ids.size / layout.sizes.size)

        def by_fold(step: Callable[..., object], some: list[_FoldFit], keep: bool) -> None:
            groups = [[each for each in some if each.fold == fold] for fold in folds]
            self.executor.threads.map(lambda own: step(own, trainer, keep), [*filter(None, groups)])

        # Only a scorer can see a fold's certificate. Tiny problems get their last digits regardless.
        exact = task.scores_models or not trainer.schedule.uses_float32
        trainer.schedule.run(run_batch, batches, replace(trainer.options, exact=exact))
        whole = [each for each in fits if len(each.parts) == len(batches)]
        # Many classes are scored from few of their values, so only the best point gets them all.
        has_all = len(folds) == len(task.splits) and trainer.options.deadline == np.inf
        later = has_all and self._by_own_pairs(layout)
        by_fold(self._score, whole, bool(task.keeps) and not later)
        if task.keeps and later:
            best = max([trials[0].to_beat, *(trial.mean for trial in trials)])
            by_fold(self._held_out, [each for each in whole if not each.trial.mean < best], True)
        self._last = {key: last for key, last in self._last.items() if key[1] in folds}

    def _by_own_pairs(self, layout: Layout) -> bool:
        """Whether to use that a held-out row has a value in each of its class's pairs already."""
        is_direct = self.task.scoring is not None and not self.task.scores_models
        return is_direct and isinstance(layout, OneVsOne) and layout.totals.size >= MANY_CLASSES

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
            part, solution = fit.solve(ids, solver)
        except ValueError as error:
            each.trial.error = error
            return
        self._last[batch, each.fold] = C, solution.coef
        each.parts.append(part)
        if self._by_own_pairs(fit.layout):
            margins = fit.layout.members(ids)[2] * solution.decision_values[0]
            each.doubtful.append(solution.samples[~(margins > CLEAR + 10 * solver.options.tol)])
        each.trial.fit_times[each.fold] += time.perf_counter() - began

    def _score(self, fits: list[_FoldFit], trainer: Trainer, keep: bool) -> None:
        """Score the fits of one fold."""
        began, task, test = time.perf_counter(), self.task, self.task.splits[fits[0].fold].test
        predicted = self._held_out(fits, trainer, keep)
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

    def _held_out(self, fits: list[_FoldFit], trainer: Trainer, keep: bool) -> Array:
        """Return each fit's predictions if they are what is scored, and `keep` its values.

        Each kernel value is computed once for all the fits.
        """
        task, predicted, kept = self.task, [], []
        predicts = task.scoring is not None and not task.scores_models
        if not (predicts or keep):
            return NO_ROWS
        outputs = [output_under(f.estimator, f.fit.formulation.output(f.fit.layout)) for f in fits]
        fitted = [(each.fit.formulation, each.fit.layout, each.parts) for each in fits]
        train, test = task.splits[fits[0].fold]
        rows, seen = rows_to_score(train, test, task.reference)
        is_open = np.ones(task.targets.y.size, bool)
        if fits[0].doubtful and not keep:  # a row that wins all its pairs is right
            is_open[fits[0].fit.layout.rows] = False
            is_open[
                np.concatenate([test[:1], *(some for each in fits for some in each.doubtful)])
            ] = True
            rows = test[is_open[test]]
        for values in trainer.held_out(fitted, rows):
            pairs = list(zip(outputs, values, strict=True))
            if predicts:
                predicted.append([output.decide(own) for output, own in pairs])
            if keep:
                kept.append([getattr(output, str(task.keeps))(own) for output, own in pairs])
        if keep:
            for each, parts in zip(fits, zip(*kept, strict=True), strict=True):
                each.trial.held_out[each.fold] = FoldValues(test, seen, np.concatenate(parts))
        if not predicts:
            return NO_ROWS
        found = np.tile(task.targets.y[test], (len(fits), 1))
        found[:, is_open[test]] = np.hstack(predicted)[:, : np.count_nonzero(is_open[test])]
        return found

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
