"""The executor that shares out a fit: by its subproblems or folds, or by its rows."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from mercer._arrays import Samples
from mercer._loops.compile_clock import clock
from mercer._model.model import Model
from mercer._solver.options import Checkpointer, ProgressCallback, SolverOptions
from mercer._threads import threads_for
from mercer._training.calibration import Calibrator
from mercer._training.executor import Executor, Item, Job, Result, working_at
from mercer._training.problem import EarlierTerms, Problem
from mercer.distributed._cluster import Cluster, StopIfCancelled, dask
from mercer.distributed._loading import shards_in_memory
from mercer.distributed._nystroem import ShardedRows
from mercer.distributed._partitions import Shards
from mercer.distributed._sharded import obstacle, train_on_shards

TASKS_PER_THREAD = 8


@contextmanager
def on_workers(client: Any) -> Iterator[None]:
    """Send to the cluster every fit and search that this thread begins."""

    @contextmanager
    def site(here: Executor, device: str, max_time: float | None) -> Iterator[Executor]:
        with Cluster(client, max_time) as cluster:  # what one fit puts there goes when it ends
            yield DaskExecutor(here.options, here.threads, here.memory, "cpu", cluster, device)

    large_tasks = dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"})
    # Some parts of Dask take no client, and use the current one.
    with large_tasks, client.as_current(), working_at(site):
        yield


@dataclass(frozen=True)
class DaskExecutor(Executor):
    cluster: Cluster
    workers_device: str
    shared: dict[int, tuple[Any, Any]] = field(default_factory=dict)  # by id: a job and its future
    is_local = False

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
        tasks = min(len(items), TASKS_PER_THREAD * len(cluster.slots()))
        # In a partial, the items are not searched for Dask's own tasks.
        calls = (
            partial(_run, items[task::tasks], options, self.memory, self.workers_device)
            for task in range(tasks)
        )
        futures = [cluster.submit(call, self.shared[id(job)][1]) for call in calls]
        for _, results in cluster.completed(futures):
            for result in results:
                emit(result)

    def spread(self, problem: Problem) -> Samples:
        if isinstance(problem.X, ShardedRows) or obstacle(problem.formulation, problem.kernel):
            return problem.X
        shards = Shards(self.cluster, shards_in_memory(self.cluster, problem))
        return ShardedRows(shards, problem.columns["n_features"], self.workers_device)

    def train_by_rows(
        self, problem: Problem, earlier: EarlierTerms | None, calibrator: Calibrator | None
    ) -> Model | None:
        """Rows in memory are split only if there are no subproblems to share out instead."""
        rows = self.spread(problem) if problem.layout.sizes.size == 1 else problem.X
        if not isinstance(rows, ShardedRows):
            return None
        return train_on_shards(rows, problem, earlier, calibrator, self)


def _run(
    items: Sequence[Item], options: SolverOptions, memory: int, device: str, job: Job[Item, Result]
) -> list[Result]:
    deadline = options.deadline - time.time() + clock()
    options = replace(options, deadline=deadline, progress=StopIfCancelled())
    results: list[Result] = []
    # Dask gives each of a worker's threads its own task, and the fits within that task stay in it.
    with threads_for(1) as threads, working_at(None):
        threads.seconds_left = options.seconds_to_cutoff
        job.run(items, Executor(options, threads, memory, device), results.append)
    return results
