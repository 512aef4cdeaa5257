"""Exact leave-one-out: fit all rows, then solve again only where leaving a row out can matter."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mercer._arrays import Floats, Indices, Mask, spans
from mercer._embedding.tiling import product
from mercer._estimators.base import Machine
from mercer._loops.optimality import OUTCOME
from mercer._search.path import predictions
from mercer._search.results import Trial
from mercer._search.scoring import ROW_SCORES
from mercer._search.task import OneOut, Task
from mercer._solver.problem import Outcome
from mercer._solver.solve import Solver
from mercer._training.formulations.base import Formulation, Guess, Solved, cold, guessing
from mercer._training.trainer import Part, Trainer
from mercer._training.warm_start import stretched
from mercer.kernels import RBF

ROWS_PER_TASK = 128


def has_shortcut(task: Task, machine: Machine) -> bool:
    """Whether every fold is the full problem less one row, and is scored by that row's value."""
    same_problem = (
        not task.kernel_varies(machine) and getattr(machine, "class_weight", None) != "balanced"
    )
    return isinstance(task.splits, OneOut) and task.scoring.direct in ROW_SCORES and same_problem


class OneOutPath:
    def __init__(self, task: Task, trainer: Trainer) -> None:
        self.task, self.trainer = task, trainer
        self._last: dict[int, tuple[float, Floats]] = {}  # by problem: C, coef

    def run(self, trials: Sequence[Trial], folds: Sequence[int], protected: Trial | None) -> None:
        for trial in trials:
            began = time.perf_counter()
            trial.late = self.trainer.budget.seconds_left() < 0 and trial is not protected
            try:
                if not trial.late:
                    self._score(trial, trial is protected)
            except ValueError as error:
                trial.error = error
            trial.fit_times[:] = (time.perf_counter() - began) / trial.folds

    def _score(self, trial: Trial, protected: bool) -> None:
        task, trainer, machine = self.task, self.trainer, self.task.machine(trial.params)
        formulation = machine._formulation(task.y, task.weights, task.variables)
        schedule, embedding = trainer.schedule(formulation, tasks=4), trainer.embedding
        problems = list(np.arange(formulation.sizes.size)[:, None])

        def solve_whole(number: Indices, solver: Solver) -> Solved:
            guess: Guess = cold
            if last := self._last.get(int(number[0])):
                guess = stretched(guessing(last[1]), formulation.weights, last[0], machine._C)
            solved = formulation.solve(number, guess, solver)
            self._last[int(number[0])] = machine._C, solved.coef
            return solved

        wholes = schedule.run(solve_whole, problems, trainer.budget)
        parts = [Part.of(*pair) for pair in zip(problems, wholes, strict=True)]
        support, weights, offsets = trainer.stack([(formulation, parts)])
        everyone = np.arange(task.y.size)
        values = product(embedding, everyone, embedding, support, weights, trainer.threads)
        values += offsets[:, None]
        work = [
            (number, whole, rows[part])
            for number, whole in zip(problems, wholes, strict=True)
            for rows in [whole.samples[self._in_doubt(machine, formulation, whole)]]
            for part in spans(rows.size, ROWS_PER_TASK)
        ]

        def solve_without(item: tuple[Indices, Solved, Indices], solver: Solver) -> None:
            (number, whole, rows), functions = item, item[1].functions[:, 0]
            for row in rows:
                trainer.threads.check()
                trial.late |= solver.budget.seconds_left() < 0
                if trial.late and not protected:
                    return
                fold = formulation.without(everyone == row)
                solved = fold.solve(number, guessing(whole.coef), solver)
                trial.unconverged += bool(solved.reports[0, OUTCOME])
                values[functions, row] = solved.values[:, whole.samples == row][:, 0]
            solver.budget.listener.finished(trial.folds / len(work))

        schedule.run(solve_without, work, replace(trainer.budget, held_out_values=True))
        trial.late |= any(whole.reports[0, OUTCOME] == Outcome.MAX_TIME for whole in wholes)
        if protected or not trial.late:
            trial.scores[:] = ROW_SCORES[str(task.scoring.direct)](
                task.y, predictions(machine, values)
            )

    def _in_doubt(self, machine: Machine, formulation: Formulation, whole: Solved) -> Mask:
        """Mark the rows whose own prediction might change without them."""
        sizes = np.abs(whole.coef).max(axis=0)
        bounds = machine._C * formulation.weights[whole.samples]
        if len(whole.coef) == 1 and not np.any((sizes > 0) & (sizes < bounds)):
            return np.ones(sizes.size, bool)  # any row may be what holds the offset in place
        votes = getattr(machine, "_in_pairs", False) and not machine.break_ties
        if not (votes and self.trainer.kernel.is_psd):
            return np.asarray(sizes > 0)
        # Only the sign counts. A row's margin can only fall without it, so a wrong one stays wrong;
        # and by Joachims (2000) a right one stays right if 2 a R^2 + slack < 1, R^2 >= K_ii - K_ij.
        margins = np.sign(whole.coef[0]) * whole.values[0]
        diagonal = self.trainer.embedding.diagonal
        reach = diagonal.max() * (1 if isinstance(self.trainer.kernel, RBF) else 2)
        safety = 10 * self.trainer.budget.tol
        return np.asarray(
            (sizes > 0) & (margins > -safety) & (2 * sizes * reach + safety > margins)
        )
