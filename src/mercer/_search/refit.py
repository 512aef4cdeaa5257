"""Cross-validate a Nystroem estimator, whose components must be chosen without the held-out rows."""

import time
from collections.abc import Sequence
from dataclasses import replace

from mercer._estimators.fitting import formulation_of, output_under, trained_on, with_model
from mercer._loops.compile_clock import clock
from mercer._samples import take
from mercer._search.out_of_fold import FoldValues, rows_to_score
from mercer._search.results import Trial
from mercer._search.scoring import score_with
from mercer._search.steps import ending_in
from mercer._search.task import Task
from mercer._solver.options import ProgressCallback
from mercer._solver.problem import Outcome
from mercer._threads import OutOfTimeError
from mercer._training.executor import Executor
from mercer._training.problem import Problem
from mercer._training.trainer import PreparedData


class RefitPath:
    """Each grid point on each fold is a fit of its own, with no weight on the held-out rows."""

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
