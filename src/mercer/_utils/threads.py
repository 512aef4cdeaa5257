"""The threads of one fit or prediction. They start when first needed and end with the call."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, Generic, TypeVar

import joblib
import threadpoolctl

from mercer._utils.interrupts import interrupts_noted

Item = TypeVar("Item")
Result = TypeVar("Result")

JOIN_TIMEOUT = 0.3  # seconds that an interrupted call waits for a thread, which may be compiling


class _CancelledError(BaseException):
    """Another thread has failed, or the user has interrupted."""


class OutOfTimeError(Exception):
    """The call's time limit has passed. The pool stays usable, to put a result together."""


class _Job(Generic[Item, Result]):
    def __init__(self, function: Callable[[Item], Result], items: Sequence[Item], limit: int):
        self.function, self.items = function, items
        self.results: list[Any] = [None] * len(items)
        self.waiting = deque(range(len(items)))
        self.unfinished, self.vacancies = len(items), limit
        self.timed_out = False


class Threads:
    """A pool whose `map` may be nested: a thread that would wait takes on a nested job's items.

    That keeps every core busy on the last class pair, which the standard executors cannot do.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self.share_of_machine = 1.0  # less in one of joblib's workers, whose BLAS it limits
        self.seconds_left: Callable[[], float] = lambda: math.inf
        self._changed = threading.Condition()
        self._jobs: list[_Job[Any, Any]] = []
        self._workers: list[threading.Thread] = []
        self._failure: BaseException | None = None
        self._closed = False

    def __enter__(self) -> "Threads":
        self._outer, self._opener = current_threads(), threading.get_ident()
        _CURRENT.set(self)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        _CURRENT.set(self._outer)
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for worker in self._workers:
            worker.join(JOIN_TIMEOUT / len(self._workers) if failure else None)

    def check(self) -> None:
        """Raise if the call has been given up or is out of time. Long work calls this often."""
        self._check_open()
        if self.seconds_left() < 0:
            raise OutOfTimeError

    def interrupt(self) -> None:
        """Make the next check raise KeyboardInterrupt."""
        self._failure = KeyboardInterrupt()

    def interruptibly(self, function: Callable[[], Result]) -> Result:
        """Run a long step that releases the GIL on a thread of its own, which can be left behind."""
        future: Future[Result] = Future()

        def run() -> None:
            try:
                future.set_result(function())
            except BaseException as failure:  # noqa: BLE001 - the caller raises it
                future.set_exception(failure)

        threading.Thread(target=copy_context().run, args=[run], name="mercer", daemon=True).start()
        while not wait([future], timeout=0.05).done:
            self.check()
        return future.result()

    def innermost_open(self) -> "Threads":
        """Pass over a pool that closed before one that was opened inside it."""
        closed_out_of_turn = self._closed and self._opener == threading.get_ident()
        return self._outer.innermost_open() if closed_out_of_turn else self

    def _check_open(self) -> None:
        if self._failure is not None:
            raise self._failure
        if self._closed:
            raise _CancelledError

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], limit: int | None = None
    ) -> list[Result]:
        """Apply the function to each item, on at most `limit` threads at a time."""
        limit = min(self.count, len(items), limit or self.count)
        if limit <= 1:
            results = []
            for item in items:
                self._check_open()
                results.append(function(item))
            return results
        job = _Job(function, items, limit)
        with self._changed:
            self._jobs.append(job)
            while len(self._workers) < self.count - 1:
                worker = threading.Thread(target=self._serve, name="mercer", daemon=True)
                worker.start()
                self._workers.append(worker)
            self._changed.notify_all()
        self._work(job)
        if job.timed_out:
            raise OutOfTimeError
        return job.results

    def _serve(self) -> None:
        _CURRENT.set(self)
        try:
            self._work(None)
        except BaseException as failure:  # noqa: BLE001 - the caller of map raises it
            with self._changed:
                self._failure = self._failure or failure
                self._changed.notify_all()

    def _work(self, own: _Job[Any, Any] | None) -> None:
        while True:
            with self._changed:
                while (job := self._next_job(own)) is None:
                    if own is not None and own.unfinished == 0:
                        self._jobs.remove(own)
                        return
                    self._changed.wait(0.2)  # on Windows an endless wait would ignore Ctrl-C
                position = job.waiting.popleft()
                job.vacancies -= 1
            try:
                job.results[position] = job.function(job.items[position])
            except OutOfTimeError:
                job.timed_out = True
            with self._changed:
                if job.timed_out:
                    job.unfinished -= len(job.waiting)
                    job.waiting.clear()
                job.unfinished -= 1
                job.vacancies += 1
                if job.unfinished == 0:
                    self._changed.notify_all()

    def _next_job(self, own: _Job[Any, Any] | None) -> _Job[Any, Any] | None:
        self._check_open()
        jobs = self._jobs
        if own is not None:
            # Only the outermost caller helps: any other would hold up the work it stands inside.
            jobs = jobs if jobs[0] is own and own.unfinished else [own]
        return next((job for job in jobs if job.waiting and job.vacancies), None)


ALONE = Threads(1)  # for work too small to be worth a pool
_CURRENT = ContextVar("threads", default=ALONE)


def current_threads() -> Threads:
    """Return the pool of the running call, for kernels whose own steps can be long."""
    return _CURRENT.get().innermost_open()


@cache
def _blas() -> Any:
    """Find the loaded BLAS libraries once, since that costs more than a small fit."""
    import scipy.linalg  # noqa: F401, PLC0415 - it loads a library of its own

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


@cache
def _cores() -> int:
    return int(joblib.cpu_count())


class _BlasLimit:
    """Holds BLAS to one thread from the first call's start to the last call's end."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.original: list[int] = []

    def acquire(self) -> int:
        """Return the threads that BLAS was allowed before."""
        with self.lock:
            if self.holders == 0:
                self.original = [library.num_threads for library in _blas().lib_controllers]
                self._set([1] * len(self.original))
            self.holders += 1
            # Apple's BLAS has no limit to read, but joblib also sets OpenMP's in its workers.
            limit = os.environ.get("OMP_NUM_THREADS", "")
            return min(self.original, default=int(limit) if limit.isdigit() else _cores())

    def release(self) -> None:
        with self.lock:
            self.holders = max(self.holders - 1, 0)
            if self.holders == 0:
                self._set(self.original)

    def reset_after_fork(self) -> None:
        self.lock = threading.Lock()
        if self.holders:
            self.holders = 0
            self._set(self.original)

    @staticmethod
    def _set(counts: list[int]) -> None:
        for library, count in zip(_blas().lib_controllers, counts, strict=True):
            library.set_num_threads(count)


_BLAS_LIMIT = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_BLAS_LIMIT.reset_after_fork)


@contextmanager
def threads_for(n_jobs: int | None) -> Iterator[Threads]:
    """Open a pool, with BLAS on one thread so that results do not depend on the pool's size.

    `None` means every core that joblib and threadpoolctl allow; both speak through BLAS's limit.
    """
    allowed = _BLAS_LIMIT.acquire()
    try:
        if n_jobs is None:
            count = min(allowed, _cores())
        else:
            count = n_jobs if n_jobs > 0 else max(_cores() + 1 + n_jobs, 1)
        with Threads(count) as threads, interrupts_noted(threads.interrupt):
            threads.share_of_machine = min(allowed / _cores(), 1)
            yield threads
    finally:
        _BLAS_LIMIT.release()
