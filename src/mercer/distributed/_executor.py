"""Run a job's items on a cluster: a fit's class pairs, or a search's folds and paths."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from mercer._loops.compile_clock import clock
from mercer._solver.options import Checkpointer, ProgressCallback, SolverOptions
from mercer._threads import threads_for
from mercer._training.executor import Executor, Item, Job, Result
from mercer.distributed._cluster import Cluster, StopIfCancelled

TASKS_PER_THREAD = 8


@dataclass(frozen=True)
class DaskExecutor(Executor):
    cluster: Cluster
    workers_device: str
    shared: dict[int, tuple[Any, Any]] = field(default_factory=dict)  # by id: a job and its future
    is_local = False

    @classmethod
    def of(cls, cluster: Cluster, here: Executor) -> "DaskExecutor":
        return cls(here.options, here.threads, here.memory, "cpu", cluster, here.device)

    def run(
        self, job: Job[Item, Result], items: Sequence[Item], emit: Callable[[Result], None]
    ) -> None:
        cluster = self.cluster
        if id(job) not in self.shared:
            self.shared[id(job)] = job, cluster.share(job)
        # The deadline travels on the clock that machines share.
        deadline = time.time() + self.options.seconds_left()
        silent = replace(self.options, progress=ProgressCallback(), checkpointer=Checkpointer())
        options = replace(silent, deadline=deadline)
        tasks = min(len(items), TASKS_PER_THREAD * sum(cluster.client.nthreads().values()) or 1)
        # In a partial, the items are not searched for Dask's own tasks.
        calls = (
            partial(_run, items[task::tasks], options, self.memory, self.workers_device)
            for task in range(tasks)
        )
        futures = [cluster.submit(call, self.shared[id(job)][1]) for call in calls]
        for _, results in cluster.completed(futures):
            for result in results:
                emit(result)


def _run(
    items: Sequence[Item], options: SolverOptions, memory: int, device: str, job: Job[Item, Result]
) -> list[Result]:
    deadline = options.deadline - time.time() + clock()
    options = replace(options, deadline=deadline, progress=StopIfCancelled())
    results: list[Result] = []
    with threads_for(1) as threads:  # Dask gives each of a worker's threads its own task
        threads.seconds_left = options.seconds_to_cutoff
        job.run(items, Executor(options, threads, memory, device), results.append)
    return results
