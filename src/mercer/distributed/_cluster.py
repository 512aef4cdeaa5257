"""One fit's use of a Dask client: its tasks and its data.

No other module uses Dask's private parts: the scheduler's `ncores_running`, and a worker's `state`.
"""

import asyncio
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from functools import partial
from typing import Any, Self

from mercer._loops.compile_clock import clock
from mercer._solver.options import ProgressCallback
from mercer._utils.checks import require
from mercer._utils.messages import parameter, warn

dask = require("dask", "dask", "mercer.distributed")
distributed = require("distributed", "dask", "mercer.distributed")
is_collection = dask.is_dask_collection

WORKER_WAIT = 60  # seconds, after which a paused worker is given up, or an empty cluster reported
SCHEDULER_WAIT = 10  # seconds that a scheduler may take to answer, once `max_time` has passed
POLL = 0.5  # seconds between looks at a cluster that has sent no result
EXPECTED_THREADS = 8  # of a cluster that has no workers yet, and may scale with its tasks
LOST = "The connection to the Dask scheduler was lost."


class WorkerLostError(RuntimeError):
    """What a worker held cannot be made again."""


class Cluster:
    """Holds every future that it makes, so that leaving its context takes them off the cluster.

    Dask's blocking calls may never return once a worker or the scheduler is lost. So each runs on the
    client's event loop, while this thread watches the cluster.
    """

    def __init__(self, client: Any, max_time: float | None) -> None:
        if not isinstance(client, distributed.Client):
            raise TypeError(
                f"client must be a dask.distributed.Client, got {type(client).__name__}."
            )
        self.client, self._held = client, dict[int, Any]()
        self._began, self._max_time = clock(), max_time or math.inf
        self._stuck: set[str | None] = set()  # workers that stayed paused

    def __enter__(self) -> Self:
        self._check_connected()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.release(list(self._held.values()))
        if isinstance(error, Exception):  # Dask has many errors for a scheduler that is gone
            self._check_connected()
        if isinstance(error, distributed.comm.CommClosedError):  # before the client has noticed
            raise ConnectionError(LOST) from None
        if isinstance(error, CancelledError):
            raise ConnectionError(
                "The Dask scheduler dropped the fit's tasks: it was restarted, the connection to it "
                "broke, or a worker died with scattered data, which cannot be computed again."
            ) from None

    def slots(self) -> list[str | None]:
        """Return each thread's worker. Waiting for one would keep an adaptive cluster empty."""
        threads = sorted(self._ask(self.client.nthreads).items())
        slots = [worker for worker, own in threads if worker not in self._stuck for _ in range(own)]
        return slots or [None] * EXPECTED_THREADS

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
        return self.submit(partial(unpacked, thing))  # in which Dask does not search for tasks

    def move(self, future: Any, worker: str | None) -> Any:
        """Return a future of the same result under a new key, and so with only one copy.

        Where there are two, Dask's memory manager may drop the one that is in use.
        """
        moved = self.submit(unpacked, future, near=worker)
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
        pending = {self._start(future.result): at for at, future in enumerate(futures)}
        try:
            while pending:
                needed = {workers[at] if workers else None for at in pending.values()}
                if not (done := self._next(set(pending), needed)):
                    return
                for fetch in done:
                    yield pending.pop(fetch), fetch.result()
        finally:
            # That ends their fetches. Cancelling one would also cancel those that Dask joined to it.
            self.release(futures)
            wait(pending, POLL)

    def _next(self, fetches: set[Future[Any]], needed: set[str | None]) -> set[Future[Any]]:
        """Return the fetches that finish next, or none if all the workers needed are lost.

        None stands for any worker. They may queue for hours, so only `max_time` ends that wait.
        """
        idle = 0.0
        while not (done := wait(fetches, POLL, FIRST_COMPLETED).done):
            running = self._ask(self.client.scheduler.ncores_running)  # not paused or closing
            can_go_on = running if None in needed else needed & running.keys()
            if can_go_on:
                idle = 0.0
                continue
            idle += POLL
            if None not in needed:
                if needed.isdisjoint(self._ask(self.client.nthreads)):
                    break
                if idle >= WORKER_WAIT or self._is_late():
                    self._stuck |= needed
                    break
            elif self._is_late():
                raise TimeoutError(
                    f"The fit reached {parameter('max_time')} while the cluster had no workers, or "
                    "only paused ones."
                )
            elif idle == WORKER_WAIT:
                warn(
                    f"The cluster has had no workers for {idle:g} s, or only paused ones. The fit "
                    "waits for one."
                )
        return done

    def _ask(self, question: Callable[[], Any]) -> Any:
        """Return the scheduler's answer."""
        answer, waited = self._start(question), 0.0
        try:
            while not wait([answer], POLL).done:
                self._check_connected()
                waited += POLL
                if waited >= SCHEDULER_WAIT and self._is_late():
                    raise TimeoutError(
                        f"The fit reached {parameter('max_time')} while the Dask scheduler did not "
                        "answer."
                    )
            if isinstance(answer.exception(), OSError):
                raise ConnectionError(LOST)
            return answer.result()
        finally:
            answer.cancel()

    def _start(self, call: Callable[[], Any]) -> Future[Any]:
        async def awaited() -> Any:
            return await call()  # on its own loop, a client's methods do not block

        self._check_connected()
        return asyncio.run_coroutine_threadsafe(awaited(), self.client.loop.asyncio_loop)

    def _check_connected(self) -> None:
        if self.client.status != "running":
            raise ConnectionError(LOST) from None

    def _is_late(self) -> bool:
        return clock() - self._began >= self._max_time


def unpacked(thing: Any) -> Any:
    return thing


def task_record(key: str) -> Any:
    """On a worker: return an object that lives for as long as it keeps this task or its result."""
    return distributed.get_worker().state.tasks[key]


class StopIfCancelled(ProgressCallback):
    """On a worker: ends a long task soon after the client has let go of it."""

    def __init__(self) -> None:
        self._task = task_record(distributed.get_worker().get_current_task())

    def gap(self, gap: float) -> None:
        if self._task.state == "cancelled":
            raise InterruptedError("The fit was given up.")
