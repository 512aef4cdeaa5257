"""One fit's use of a Dask client: its tasks, its data, and its recovery from a lost worker."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any, Self, TypeVar

from mercer._extras import require
from mercer._solver.budget import Listener

dask = require("dask", "dask", "mercer.distributed")
distributed = require("distributed", "dask", "mercer.distributed")

Result = TypeVar("Result")

ATTEMPTS = 8
WORKER_WAIT = 60  # seconds that a cluster without workers gets to bring one up


def is_collection(data: Any) -> bool:
    return bool(dask.is_dask_collection(data))


class Cluster:
    """Holds every future that it makes, so that leaving it takes them all off the cluster."""

    def __init__(self, client: Any) -> None:
        if not isinstance(client, distributed.Client):
            raise TypeError(
                f"client must be a dask.distributed.Client, got {type(client).__name__}."
            )
        self.client, self._held = client, list[Any]()

    def __enter__(self) -> Self:
        self._current = self.client.as_current()  # for the parts of Dask that take no client
        self._current.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self.release(list(self._held))
        self._current.__exit__(None, None, None)

    def workers(self) -> list[str]:
        if not (addresses := sorted(self.client.nthreads())):
            self.client.wait_for_workers(1, timeout=WORKER_WAIT)
            addresses = sorted(self.client.nthreads())
        return addresses

    def hold(self, futures: Sequence[Any]) -> Any:
        self._held += futures
        return futures

    def release(self, futures: Sequence[Any]) -> None:
        gone = set(map(id, futures))
        self._held = [future for future in self._held if id(future) not in gone]
        for future in futures:
            future.release()

    def submit(self, function: Callable[..., Any], *args: Any, near: str | None = None) -> Any:
        place = {} if near is None else {"workers": [near], "allow_other_workers": True}
        return self.hold([self.client.submit(function, *args, pure=False, **place)])[0]

    def broadcast(self, thing: Any) -> Any:
        """Send an object to every worker, once."""
        self.workers()
        return self.hold(self.client.scatter([thing], broadcast=True, hash=False))[0]

    def gather(self, futures: Sequence[Any]) -> list[Any]:
        """Return the results, and let go of the futures."""
        results = dict(self._completed(futures))
        return [results[place] for place in range(len(futures))]

    def each(
        self, function: Callable[..., Result], shared: "Shared", items: Sequence[Any]
    ) -> Iterator[tuple[int, Result]]:
        """Yield the place and result of function(shared, item) for each item, as they finish."""
        waiting = dict(enumerate(items))
        for _ in self.attempts():
            places = list(waiting)
            try:
                futures = [
                    self.submit(function, shared.on(self), waiting[place]) for place in places
                ]
                for done, result in self._completed(futures):
                    del waiting[places[done]]
                    yield places[done], result
                return
            except LOST:
                continue

    def attempts(self) -> Iterator[int]:
        for attempt in range(ATTEMPTS):
            time.sleep(0.2 * attempt)
            yield attempt
        raise RuntimeError(
            f"The cluster lost this fit's data or workers {ATTEMPTS} times in a row."
        )

    def _completed(self, futures: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        places = {future.key: place for place, future in enumerate(futures)}
        try:
            while pending := [future for future in futures if future.key in places]:
                try:
                    done = distributed.wait(pending, 1, "FIRST_COMPLETED").done
                except TimeoutError:
                    self.workers()  # raises rather than wait for ever on an empty cluster
                    continue
                for future, result in zip(
                    done := list(done), self.client.gather(done), strict=True
                ):
                    yield places.pop(future.key), result
        finally:
            self.release(futures)


# What the death of a worker looks like, when it takes scattered data or a connection with it.
LOST = (CancelledError, distributed.comm.CommClosedError, ConnectionError)


class Shared:
    """An object that the workers get once, and again only if they have all lost it."""

    def __init__(self, thing: Any) -> None:
        self.thing, self.future = thing, None

    def on(self, cluster: Cluster) -> Any:
        if self.future is None or self.future.status != "finished":
            self.future = cluster.broadcast(self.thing)
        return self.future


class StopIfCancelled(Listener):
    """On a worker: ends a long task soon after the client has let go of it."""

    def __init__(self) -> None:
        worker = distributed.get_worker()
        self._task = worker.state.tasks[worker.get_current_task()]

    def gap(self, gap: float) -> None:
        if self._task.state == "cancelled":
            raise InterruptedError("The fit was given up.")
