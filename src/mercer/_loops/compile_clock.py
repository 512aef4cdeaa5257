"""Say why the first fit is waiting, and keep that wait off its clock."""

import sys
import threading
import time
from typing import Any

from numba.core import event

MESSAGE = (
    "mercer: compiling its loops, since none are ready for this processor and version of Numba. "
    "That takes some seconds; `mercer compile` does it ahead of time."
)


class _Announcer(event.Listener):  # type: ignore[misc]
    announced = False

    def on_start(self, compilation: Any) -> None:
        ours = str(compilation.data["dispatcher"].py_func.__module__).startswith("mercer.")
        if ours and not self.announced and sys.stderr is not None:
            self.announced = True
            print(MESSAGE, file=sys.stderr, flush=True)

    def on_end(self, compilation: Any) -> None:
        pass


class _Stopwatch(event.Listener):  # type: ignore[misc]
    """Times the spells in which any thread holds or awaits Numba's lock, to compile or to load."""

    def __init__(self) -> None:
        self.lock, self.depth = threading.Lock(), 0
        self.record: tuple[float, float | None] = 0.0, None  # seconds so far, and the current start

    def on_start(self, _: Any) -> None:
        with self.lock:
            self.depth += 1
            if self.depth == 1:
                self.record = self.record[0], time.perf_counter()

    def on_end(self, _: Any) -> None:
        with self.lock:
            self.depth = max(self.depth - 1, 0)  # the import may be inside another's compilation
            if self.depth == 0:
                self.record = time.perf_counter() - clock(), None


ANNOUNCER, _STOPWATCH = _Announcer(), _Stopwatch()


def watch_compilations() -> None:
    event.register("numba:compile", ANNOUNCER)
    event.register("numba:compiler_lock", _STOPWATCH)


def clock() -> float:
    """Return seconds on a clock that stands still while loops are compiled or loaded, for `max_time`."""
    spent, began = _STOPWATCH.record
    return (time.perf_counter() if began is None else began) - spent
