"""Evaluate grid points: group them by kernel, and share the memory and threads among the groups."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mercer._arrays import spans
from mercer._search.one_out import OneOutPath, has_shortcut
from mercer._search.path import Path
from mercer._search.results import Trial, best_of
from mercer._search.task import PATH_NAMES, Params, Task
from mercer._solver.budget import Budget, Listener
from mercer._threads import OutOfTimeError, Threads
from mercer._training.schedule import SHARES
from mercer._training.trainer import Trainer
from mercer.kernels._base import same_value

CASES_AT_ONCE = 64  # grid points times folds, whose coefficients are held until they are scored


class _Counter(Listener):
    """Passes on only the count of finished fits: one fold's gap says nothing of a search."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def finished(self, problems: float) -> None:
        self._listener.finished(problems)


class Runner:
    def __init__(self, budget: Budget, memory: int, threads: Threads) -> None:
        self.listener, self.memory, self.threads = budget.listener, memory, threads
        self.budget = replace(budget, listener=_Counter(budget.listener))
        self.trials: list[Trial] = []
        self.cut_short = False

    def evaluate(self, task: Task, candidates: Sequence[Params]) -> list[Trial]:
        """Return a trial for each candidate, in order; or none, once the deadline has passed."""
        self.cut_short |= bool(self.trials) and self.budget.seconds_left() < 0
        if self.cut_short:
            return []
        size, folds = int(np.count_nonzero(task.included)), len(task.splits)
        trials, lines = [Trial(params, size, folds) for params in candidates], list[list[Trial]]()
        for trial in trials:
            try:
                task.machine(trial.params)
            except ValueError as error:
                trial.error = error
                continue
            line = next((line for line in lines if _same_kernel(line[0], trial)), None)
            if line is None:
                lines.append(line := [])
            line.append(trial)
        self.listener.expect(sum(map(len, lines)) * folds)
        first_round = not self.trials
        self.trials += trials
        for line in lines:
            line.sort(key=lambda trial: (-trial.params.get("epsilon", 0), trial.params["C"]))
        protected = lines[0][0] if lines and first_round else None  # so that there is an answer
        if lines:
            self.run_lines(task, lines, protected)
        self.cut_short = any(trial.late for trial in trials)
        return trials

    def run_lines(self, task: Task, lines: list[list[Trial]], protected: Trial | None) -> None:
        """Fill in the trials. Those of a line have one kernel, and are in the order of their path."""
        side_by_side = self._is_one_cheap_problem(task, lines[0][0])
        work = [
            (line, group)
            for line in lines
            for group in self.fold_groups(task, line[0], side_by_side)
        ]
        at_once = min(len(work), SHARES) if side_by_side else 1
        memory = self.memory // at_once
        self.threads.map(lambda item: self.run_line(task, *item, memory, protected), work, at_once)

    def _is_one_cheap_problem(self, task: Task, trial: Trial) -> bool:
        """Whether a fit leaves threads idle, and has no costly kernel rows to share among folds."""
        machine = task.machine(trial.params)
        if has_shortcut(task, machine):
            return False
        try:
            formulation = machine._formulation(task.y, task.weights, task.variables)
            trainer = Trainer(
                task.kernel(machine, 0),
                task.X,
                self.budget,
                self.memory,
                self.threads,
                machine.device,
            )
            return formulation.sizes.size == 1 and not trainer.caches_rows(formulation)
        except (ValueError, OutOfTimeError):  # the trial itself will meet this again, and record it
            return False

    def fold_groups(self, task: Task, trial: Trial, side_by_side: bool) -> list[range]:
        folds = range(len(task.splits))
        if has_shortcut(task, task.machine(trial.params)):
            return [folds]
        apart = task.kernel_varies(task.machine(trial.params))
        # Under a deadline, whole grid points are worth more than one fold of many.
        apart |= side_by_side and len(folds) <= 10 and self.budget.deadline == np.inf
        return [folds[part] for part in spans(len(folds), 1 if apart else len(folds))]

    def run_line(
        self, task: Task, line: list[Trial], folds: range, memory: int, protected: Trial | None
    ) -> None:
        machine = task.machine(line[0].params)
        try:
            self.threads.check()
            trainer = Trainer(
                task.kernel(machine, folds[0]),
                task.X,
                self.budget,
                memory,
                self.threads,
                machine.device,
            )
            path: Path | OneOutPath
            if has_shortcut(task, machine):
                path, fold_step, step = OneOutPath(task, trainer), len(folds), 1
            else:
                path, fold_step = Path(task, trainer), min(len(folds), CASES_AT_ONCE)
                step = 1 if self.budget.deadline < np.inf else CASES_AT_ONCE // fold_step
            for points in spans(len(line), step):
                for part in spans(len(folds), fold_step):
                    path.run(line[points], folds[part], protected)
                self.show_best()
        except ValueError as error:  # the kernel fails on this data
            for trial in line:
                trial.error = trial.error or error
        except OutOfTimeError:
            for trial in line:
                trial.late |= bool(np.isnan(trial.scores[folds]).any())

    def show_best(self) -> None:
        if not np.isnan((best := self.trials[best_of(self.trials)]).mean):
            self.listener.status(f"best {best.mean:.4g}")


def _same_kernel(left: Trial, right: Trial) -> bool:
    names = left.params.keys() - set(PATH_NAMES)
    return all(same_value(left.params[name], right.params[name]) for name in names)
