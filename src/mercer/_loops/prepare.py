"""Compile every loop ahead of its use, in a process for each core.

The build and `mercer compile` call `prepare`, which runs this file as its workers.
"""

import os
import pkgutil
import shutil
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import joblib

from mercer import _loops
from mercer._loops import compile_clock, jit
from mercer._loops.signatures import signatures_of
from mercer._loops.target import LEVEL, LEVELS

MOST_WORKERS = 8  # with more, the longest loop sets the time and each still takes 300 MB


class Loop(NamedTuple):
    dispatcher: Any
    signature: tuple[Any, ...]

    def file(self, level: str) -> Path | None:
        found = jit.Store(self.dispatcher.py_func).find(self.signature, [level])
        return found and found[0]


def all_loops() -> list[Loop]:
    """Those with the most arguments come first, since they take longest to compile."""
    for module in pkgutil.iter_modules(_loops.__path__):
        import_module(f"{_loops.__name__}.{module.name}")
    loops = [Loop(entry, one) for entry in jit.ENTRIES for one in signatures_of(entry.py_func)]
    return sorted(loops, key=lambda loop: (-len(str(loop.signature)), loop.dispatcher.__name__))


def prepare(
    levels: Sequence[str] = (LEVEL,), progress: Callable[..., None] | None = None
) -> list[Path]:
    """Compile what is missing or damaged for these levels, and return the files of all loops."""
    loops, finished = all_loops(), list[int]()
    missing = {
        level: [n for n, loop in enumerate(loops) if loop.file(level) is None] for level in levels
    }
    if total := sum(map(len, missing.values())):
        jit.writable_folder()  # refuse before the wait, not after it
        _remove_outdated()

    def count(number: int) -> None:
        finished.append(number)
        if progress:
            progress(completed=len(finished), total=total)

    for level, numbers in missing.items():
        if numbers:
            _compile(level, deque(numbers), count)
    files = [loop.file(level) for level in levels for loop in loops]
    if None in files:
        raise OSError(f"The compiled loops could not be written to {jit.writable_folder()}.")
    return [file for file in files if file]


def _remove_outdated() -> None:
    """Code for other sources can never be loaded from this package again."""
    for folder in jit.IN_PACKAGE.glob("*"):
        if folder.name != jit.SOURCE:
            shutil.rmtree(folder, ignore_errors=True)


def _compile(level: str, waiting: deque[int], on_done: Callable[[int], None]) -> None:
    def feed(worker: subprocess.Popen[bytes]) -> None:
        assert worker.stdin
        assert worker.stdout
        with suppress(IndexError):
            while True:
                number = waiting.popleft()
                worker.stdin.write(b"%d\n" % number)
                if not worker.stdout.readline():
                    raise ChildProcessError(f"The compiler ended with status {worker.wait()}.")
                on_done(number)

    # Numba reads its target once, as it is imported, so only a new process can have another.
    environment = os.environ | {"NUMBA_CPU_NAME": level, "NUMBA_CPU_FEATURES": LEVELS[level]}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    size = min(joblib.cpu_count(), len(waiting), MOST_WORKERS)
    with ExitStack() as stack, ThreadPoolExecutor(size) as pool:
        workers = [
            stack.enter_context(
                subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, env=environment)
            )
            for _ in range(size)
        ]
        try:
            list(pool.map(feed, workers))
        finally:
            for worker in workers:
                worker.kill()


def _serve() -> None:
    """Compile the loop that each line of input numbers. The input ends when the parent does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    compile_clock.ANNOUNCER.announced, loops = True, all_loops()
    for line in sys.stdin:
        dispatcher, signature = loops[int(line)]
        dispatcher.compile(signature)
        with suppress(OSError):  # the parent has gone
            os.write(sys.stdout.fileno(), b"\n")


if __name__ == "__main__":
    _serve()
