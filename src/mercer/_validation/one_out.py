"""Exact leave-one-out: fit all rows, then solve again only where leaving a row out can matter."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import formulation_of, is_exact, output_under
from mercer._folds.splits import OneOut
from mercer._model.output import Classification
from mercer._solver.problem import Outcome, Problems
from mercer._solver.solve import Solver
from mercer._training.assembly import Part
from mercer._training.exact.trainer import PreparedData, Trainer, solve
from mercer._training.exact.warm_start import given, rescale_for_C, zeros
from mercer._training.executor import Executor
from mercer._training.formulations.base import Formulation, Solution
from mercer._training.formulations.layout import Layout
from mercer._utils.arrays import Floats, Indices, Mask, spans
from mercer._validation.results import NO_ROWS, FoldValues, Trial
from mercer._validation.scoring import ROW_SCORES
from mercer._validation.task import Task
from mercer.kernels import RBF

ROWS_PER_TASK = 128


def has_shortcut(task: Task, estimator: BaseSVM) -> bool:
    """Whether every fold is the full problem less one row, and is scored by that row's value."""
    # The totals of a nu formulation, and balanced weights, depend on the number of rows.
    counts_rows = hasattr(estimator, "nu") or getattr(estimator, "class_weight", None) == "balanced"
    same_problem = not (task.kernel_varies(estimator) or counts_rows or not is_exact(estimator))
    by_row = task.scoring is not None and task.scoring.direct in ROW_SCORES
    return isinstance(task.splits, OneOut) and by_row and same_problem


class OneOutPath:
    def __init__(self, task: Task, data: PreparedData, on: Executor) -> None:
        self.task, self.data, self.executor = task, data, on
        self._last: dict[int, tuple[float, Floats]] = {}  # by problem: C, coef

    def run(self, trials: Sequence[Trial], folds: Sequence[int]) -> None:
        for trial in trials:
            began = time.perf_counter()
            try:
                if not trial.is_dropped(self.executor.options.seconds_left()):
                    self._score(trial)
            except ValueError as error:
                trial.error = error
            trial.fit_times[:] = (time.perf_counter() - began) / trial.folds

    def _score(self, trial: Trial) -> None:
        task, estimator = self.task, self.task.estimator(trial.params)
        formulation = formulation_of(estimator)
        layout, everyone = formulation.layout(task.targets), np.arange(task.targets.y.size)
        trainer = Trainer(self.data, layout, self.executor, tasks=4)
        output = output_under(estimator, formulation.output(layout))
        problems = list(np.arange(layout.sizes.size)[:, None])

        def solve_whole(ids: Indices, solver: Solver) -> Solution:
            last, C = self._last.get(int(ids[0])), formulation.C
            initial = rescale_for_C(given(last[1]), layout.weights, last[0], C) if last else zeros
            solution = solve(formulation, layout, ids, initial, solver)
            self._last[int(ids[0])] = C, solution.coef
            return solution

        wholes = trainer.schedule.run(solve_whole, problems, trainer.options)
        by_votes = isinstance(output, Classification) and output.in_pairs and not output.break_ties
        by_sign = by_votes and bool(self.data.kernel.is_psd) and not task.needs_values
        parts, work = [], []
        for ids, whole in zip(problems, wholes, strict=True):
            parts.append(Part(ids, whole.reports, whole.terms()))
            rows = whole.samples[_in_doubt(formulation, layout, by_sign, whole, trainer)]
            work += [(ids, whole, rows[part]) for part in spans(rows.size, ROWS_PER_TASK)]
        chunks = trainer.held_out([(formulation, layout, parts)], everyone)
        values = np.hstack([own for (own,) in chunks])

        def solve_without(item: tuple[Indices, Solution, Indices], solver: Solver) -> None:
            ids, whole, rows = item
            for row in rows:
                self.executor.threads.check()
                if trial.is_dropped(solver.options.seconds_left()):
                    return
                others = layout.without(everyone == row)
                fold = solve(formulation, others, ids, given(whole.coef), solver)
                trial.unconverged += bool(fold.reports.outcome[0])
                trial.timed_out |= bool(fold.reports.outcome[0] == Outcome.MAX_TIME)
                own = fold.decision_values[:, whole.samples == row]
                values[whole.functions[:, 0], row] = own[:, 0]
            solver.options.progress.finished(trial.folds / len(work))

        trainer.schedule.run(solve_without, work, replace(trainer.options, held_out_values=True))
        trial.timed_out |= any(part.reports.outcome[0] == Outcome.MAX_TIME for part in parts)
        if trial.must_finish or not trial.timed_out:
            assert task.scoring is not None
            row_score = ROW_SCORES[str(task.scoring.direct)]
            trial.scores[:] = row_score(task.targets.y, output.decide(values))
            if task.keeps and not by_sign:
                trial.held_out[0] = FoldValues(
                    everyone, NO_ROWS, getattr(output, task.keeps)(values)
                )


def _in_doubt(
    formulation: Formulation, layout: Layout, by_sign: bool, whole: Solution, trainer: Trainer
) -> Mask:
    """Mark the rows whose own prediction might change without them."""
    sizes, kernel = np.abs(whole.coef).max(axis=0), trainer.data.kernel
    box, coef = formulation.state(layout, whole.functions[0, :1]), whole.coef[0]
    ridge = 0.0
    if isinstance(box, Problems):
        ridge = box.variables(whole.coef).ridges().max()
        at_bound = (coef == 0) | (coef == box.lower) | (coef == box.upper)
        if at_bound.all():
            return np.ones(sizes.size, bool)  # any row may be what holds the intercept in place
    if not by_sign:
        return np.asarray(sizes > 0)
    # Only the sign counts. A row's margin can only fall without it, so a wrong one stays wrong;
    # and by Joachims (2000) a right one stays right if 2 a R^2 + slack < 1, R^2 >= K_ii - K_ij.
    margins = np.sign(whole.coef[0]) * whole.decision_values[0]
    squared_radius = trainer.evaluator.diagonal.max() * (1 if isinstance(kernel, RBF) else 2)
    squared_radius += ridge
    safety = 10 * trainer.options.tol
    may_turn = (margins > -safety) & (2 * sizes * squared_radius + safety > margins)
    return np.asarray((sizes > 0) & may_turn)
