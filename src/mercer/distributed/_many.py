"""Many problems on one data set: class pairs, or a search's folds and grid lines."""

import copy
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from mercer._arrays import Indices, Samples
from mercer._loops.notice import clock
from mercer._search.results import Trial
from mercer._search.runner import Runner
from mercer._search.task import Task
from mercer._solver.budget import Budget, Listener, Recorder
from mercer._threads import Threads, threads_for
from mercer._training.calibration import Calibrator
from mercer._training.formulations.base import Formulation, Guess
from mercer._training.trainer import Part, Trainer
from mercer.distributed._cluster import Cluster, StopIfCancelled
from mercer.kernels import Kernel


def _packed(budget: Budget) -> Budget:
    """Return a budget that can travel, with its deadline on the clock that machines share."""
    deadline = time.time() + budget.seconds_left()
    return replace(budget, deadline=deadline, listener=Listener(), recorder=Recorder())


def _unpacked(budget: Budget) -> Budget:
    deadline = budget.deadline - time.time() + clock()
    return replace(budget, deadline=deadline, listener=StopIfCancelled())


@dataclass
class _Problems:
    """What a worker needs to solve any batch of a fit. It prepares the points once."""

    kernel: Kernel
    X: Samples
    budget: Budget
    memory: int
    device: str
    convex: bool
    plan: tuple[Formulation, Guess, Calibrator | None]

    @cached_property
    def trainer(self) -> Trainer:
        trainer = Trainer(self.kernel, self.X, self.budget, self.memory, Threads(1), self.device)
        trainer.convex, _ = self.convex, trainer.embedding
        return trainer

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "trainer"}


def _solve(problems: _Problems, batches: Sequence[Indices]) -> list[Part]:
    trainer = copy.copy(problems.trainer)  # its points are shared, its threads and schedule not
    with threads_for(1) as trainer.threads:  # Dask gives each of a worker's threads its own task
        trainer.budget = _unpacked(problems.budget)
        trainer.threads.seconds_left = trainer.budget.seconds_to_cutoff
        return trainer.solve_batches(*problems.plan, batches)


class ClusterTrainer(Trainer):
    def __init__(
        self,
        cluster: Cluster,
        kernel: Kernel,
        X: Samples,
        budget: Budget,
        memory: int,
        threads: Threads,
        device: str,
    ) -> None:
        super().__init__(kernel, X, budget, memory, threads)  # the driver needs no device
        self._cluster, self._their_device = cluster, device

    def solve_batches(
        self,
        formulation: Formulation,
        guess: Guess,
        calibrator: Calibrator | None,
        batches: Sequence[Indices],
    ) -> list[Part]:
        plan, budget = (formulation, guess, calibrator), self.budget
        job = _Problems(
            self.kernel,
            self.X,
            _packed(budget),
            self.memory,
            self._their_device,
            bool(self.convex),
            plan,
        )
        if formulation.shares_rows:  # one worker's rows are of no use to another
            batches = [batch[i : i + 1] for batch in batches for i in range(batch.size)]
        tasks = min(len(batches), 8 * sum(self._cluster.client.nthreads().values()) or 1)
        parts: list[Part] = []
        cluster, shared = self._cluster, self._cluster.share(job)
        futures = [cluster.submit(_solve, shared, batches[task::tasks]) for task in range(tasks)]
        for _, done in cluster.completed(futures):
            parts += done
            for part in done:
                self.note(part)
        return sorted(parts, key=lambda part: part.numbers[0])


def _run_line(
    shared: tuple[Task, Budget, int], item: tuple[list[Trial], range, bool]
) -> list[Trial]:
    (task, budget, memory), (line, folds, protected) = shared, item
    with threads_for(1) as threads:
        runner = Runner(_unpacked(budget), memory, threads)
        runner.budget, runner.trials = _unpacked(budget), line
        threads.seconds_left = runner.budget.seconds_to_cutoff
        runner.run_line(task, line, folds, memory, line[0] if protected else None)
    return line


class ClusterRunner(Runner):
    def __init__(self, cluster: Cluster, budget: Budget, memory: int, threads: Threads) -> None:
        super().__init__(budget, memory, threads)
        self._cluster, self._sent = cluster, dict[int, Any]()

    def run_lines(self, task: Task, lines: list[list[Trial]], protected: Trial | None) -> None:
        cluster, rows = self._cluster, int(task.included.sum())  # a subsample, or all
        if rows not in self._sent:
            self._sent[rows] = cluster.share((task, _packed(self.budget), self.memory))
        work = [
            (line, folds, line[0] is protected)
            for line in lines
            for folds in self.fold_groups(task, line[0], side_by_side=True)
        ]
        futures = [
            cluster.submit(_run_line, self._sent[rows], item) for item in copy.deepcopy(work)
        ]
        for place, copies in cluster.completed(futures):
            line, folds, _ = work[place]
            for trial, done in zip(line, copies, strict=True):
                trial.take(done, folds)
            self.listener.finished(len(line) * len(folds))
            self.show_best()
