"""Say why the first fit is waiting, and keep that wait off its clock."""

import sys
import time
from typing import Any

from numba.core import event

MESSAGE = (
    "mercer: compiling its loops for this processor. That takes some seconds, and is done once."
)


class _Compilations(event.Listener):  # type: ignore[misc]
    """Numba compiles under one lock, so these calls never overlap."""

    def __init__(self) -> None:
        self.announced, self.depth = False, 0
        self.record: tuple[float, float | None] = 0.0, None  # seconds so far, and the current start

    def on_start(self, compilation: Any) -> None:
        self.depth += 1
        if self.depth == 1:
            self.record = self.record[0], time.monotonic()
        ours = str(compilation.data["dispatcher"].py_func.__module__).startswith("mercer.")
        if ours and not self.announced and sys.stderr is not None and sys.stderr.isatty():
            self.announced = True
            print(MESSAGE, file=sys.stderr, flush=True)

    def on_end(self, compilation: Any) -> None:
        self.depth -= 1
        if self.depth == 0:
            self.record = time.monotonic() - clock(), None


_COMPILATIONS = _Compilations()


def watch_compilations() -> None:
    event.register("numba:compile", _COMPILATIONS)


def clock() -> float:
    """Return seconds on a clock that stands still during compilation, for `max_time`."""
    spent, began = _COMPILATIONS.record
    return (time.monotonic() if began is None else began) - spent
