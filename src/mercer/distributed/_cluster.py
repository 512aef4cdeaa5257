"""One fit's use of a Dask client: its tasks and its data."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from mercer._extras import require
from mercer._solver.options import ProgressCallback

dask = require("dask", "dask", "mercer.distributed")
distributed = require("distributed", "dask", "mercer.distributed")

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

    def share(self, thing: Any) -> Any:
        """Return a future of the object, which each worker fetches once.

        It is a task and not scattered data, so that the scheduler can make it again if a worker dies.
        """
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
            return self.submit(_Parcel(thing))

    def gather(self, futures: Sequence[Any]) -> list[Any]:
        """Return the results, and let go of the futures."""
        results = dict(self.completed(futures))
        return [results[i] for i in range(len(futures))]

    def completed(self, futures: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        """Yield each future's position and result as it finishes, and let go of them all."""
        positions = {future.key: i for i, future in enumerate(futures)}
        try:
            while pending := [future for future in futures if future.key in positions]:
                try:
                    done = list(distributed.wait(pending, 1, "FIRST_COMPLETED").done)
                except TimeoutError:
                    self.workers()  # raises rather than wait for ever on an empty cluster
                    continue
                for future, result in zip(done, self.client.gather(done), strict=True):
                    yield positions.pop(future.key), result
        finally:
            self.release(futures)


class _Parcel:
    """Opaque to Dask, which would otherwise search its contents for tasks."""

    def __init__(self, thing: Any) -> None:
        self.thing = thing

    def __call__(self) -> Any:
        return self.thing


class StopIfCancelled(ProgressCallback):
    """On a worker: ends a long task soon after the client has let go of it."""

    def __init__(self) -> None:
        worker = distributed.get_worker()
        self._task = worker.state.tasks[worker.get_current_task()]

    def gap(self, gap: float) -> None:
        if self._task.state == "cancelled":
            raise InterruptedError("The fit was given up.")
