"""One fit's use of a Dask client: its tasks, its data, and the executor that shares out its work."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from mercer._extras import require
from mercer._loops.compile_clock import clock
from mercer._solver.options import Checkpointer, ProgressCallback, SolverOptions
from mercer._threads import threads_for
from mercer._training.executor import Executor, Item, Job, Result

dask = require("dask", "dask", "mercer.distributed")
distributed = require("distributed", "dask", "mercer.distributed")
is_collection = dask.is_dask_collection

WORKER_WAIT = 60  # seconds, after which a paused worker is given up, or an empty cluster reported
TASKS_PER_THREAD = 8
EXPECTED_THREADS = 8  # of a cluster that has no workers yet, and may scale with its tasks


class Cluster:
    """Holds every future that it makes, so that closing it takes them all off the cluster."""

    def __init__(self, client: Any) -> None:
        if not isinstance(client, distributed.Client):
            raise TypeError(
                f"client must be a dask.distributed.Client, got {type(client).__name__}."
            )
        self.client, self._held = client, dict[int, Any]()
        self._stuck: set[str | None] = set()  # workers that stayed paused

    def close(self) -> None:
        self.release(list(self._held.values()))

    def slots(self) -> list[str | None]:
        """Return each thread's worker. Waiting for one would keep an adaptive cluster empty."""
        threads = sorted(
            each for each in self.client.nthreads().items() if each[0] not in self._stuck
        )
        return [worker for worker, own in threads for _ in range(own)] or [None] * EXPECTED_THREADS

    def hold(self, futures: Sequence[Any]) -> Any:
        self._held.update({id(future): future for future in futures})
        return futures

    def release(self, futures: Sequence[Any]) -> None:
        for future in futures:
            self._held.pop(id(future), None)
            future.release()

    def submit(self, function: Callable[..., Any], *args: Any, near: str | None = None) -> Any:
        place = {} if near is None else {"workers": [near], "allow_other_workers": True}
        return self.hold([self.client.submit(function, *args, pure=False, **place)])[0]

    def share(self, thing: Any) -> Any:
        """Return a future of the object, which each worker fetches once.

        It is a task and not scattered data, so that the scheduler can make it again if a worker dies.
        """
        return self.submit(partial(_unpacked, thing))  # in which Dask does not search for tasks

    def move(self, future: Any, worker: str | None) -> Any:
        """Return a future of the same result under a new key, and so with only one copy.

        Where there are two, Dask's memory manager may drop the one that is in use.
        """
        moved = self.submit(_unpacked, future, near=worker)
        self.release([future])
        return moved

    def run_on(self, workers: Sequence[str | None], tasks: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Return each task's result from its worker, or None if that worker was lost."""
        futures = [
            self.client.submit(*task, pure=False, workers=worker)
            for worker, task in zip(workers, tasks, strict=True)
        ]
        return self.gather(self.hold(futures), workers)

    def gather(self, futures: Sequence[Any], workers: Sequence[str | None] = ()) -> list[Any]:
        """Return the results, and let go of the futures."""
        results = dict(self.completed(futures, workers))
        return [results.get(i) for i in range(len(futures))]

    def completed(
        self, futures: Sequence[Any], workers: Sequence[str | None] = ()
    ) -> Iterator[tuple[int, Any]]:
        """Yield each future's position and result as it finishes, and let go of them all.

        Futures that are restricted to these workers are left out if theirs is lost.
        """
        positions = {future.key: i for i, future in enumerate(futures)}
        needs = {future.key: w for future, w in zip(futures, workers, strict=False) if w}
        finished = SimpleQueue[Any]()
        try:
            # Each call of `distributed.wait` that times out would leave an asyncio task behind.
            for future in futures:
                future.add_done_callback(finished.put)
            while positions and (done := self._next(finished, {*map(needs.get, positions)})):
                for future, result in zip(done, self.client.gather(done), strict=True):
                    yield positions.pop(future.key), result
        finally:
            self.release(futures)

    def _next(self, finished: SimpleQueue[Any], needed: set[str | None]) -> list[Any]:
        """Return the futures that finish next, or none if all the workers needed are lost.

        None stands for any worker. They may queue for hours, so that wait has no end.
        """
        client, idle = self.client, 0
        while True:
            with suppress(Empty):
                return [finished.get(timeout=1), *(finished.get() for _ in range(finished.qsize()))]
            running = client.sync(client.scheduler.ncores_running)  # not paused or closing
            if None in needed:
                if (idle := 0 if running else idle + 1) == WORKER_WAIT:
                    warnings.warn(
                        f"The cluster has had no workers for {idle} s, or only paused ones. The fit "
                        "waits for one, until it is interrupted.",
                        stacklevel=2,
                    )
            elif needed.isdisjoint(client.nthreads()):
                return []
            elif (idle := idle + 1 if needed.isdisjoint(running) else 0) == WORKER_WAIT:
                self._stuck |= needed
                return []


def _unpacked(thing: Any) -> Any:
    return thing


class StopIfCancelled(ProgressCallback):
    """On a worker: ends a long task soon after the client has let go of it."""

    def __init__(self) -> None:
        worker = distributed.get_worker()
        self._task = worker.state.tasks[worker.get_current_task()]

    def gap(self, gap: float) -> None:
        if self._task.state == "cancelled":
            raise InterruptedError("The fit was given up.")


@dataclass(frozen=True)
class DaskExecutor(Executor):
    cluster: Cluster
    workers_device: str
    shared: dict[int, tuple[Any, Any]] = field(default_factory=dict)  # by id: a job and its future
    is_local = False

    @classmethod
    def of(cls, cluster: Cluster, device: str, here: Executor) -> "DaskExecutor":
        return cls(here.options, here.threads, here.memory, "cpu", cluster, device)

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
