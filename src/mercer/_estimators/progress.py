"""The display behind `verbose=True`."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from mercer._loops.compile_clock import clock
from mercer._solver.options import ProgressCallback
from mercer._utils.progress import rich_bar

ALMOST = 0.96  # of some work, which is the most that a forecast may call done


class _Part(ProgressCallback):
    """Some of the work. It is made of smaller parts, or else has a forecast of its own."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._running: dict[_Part, float] = {}  # with the share of each
        self._ended = 0.0
        self._began: float | None = None
        self._end: float | None = None

    def gap(self, gap: float) -> None:
        self.status(f"gap {max(gap, 0):.1e}")

    def status(self, text: str) -> None:
        self._show(text)

    def forecast(self, seconds_left: Callable[[], float]) -> None:
        if (left := seconds_left()) < math.inf:
            self._end = clock() + left

    @contextmanager
    def part(self, share: float) -> Iterator[ProgressCallback]:
        if self._ended > 1 - 1e-9:  # work that was not planned, such as NuSVC's tighter solves
            yield self
            return
        part = _Part(self._show)
        part._began = clock()
        self._began, self._running[part] = self._began or part._began, share
        try:
            yield part
        finally:
            self._ended += self._running.pop(part)

    def fraction_done(self) -> float:
        if self._began is not None and self._end is not None:
            return min((clock() - self._began) / max(self._end - self._began, 1e-9), ALMOST)
        running = sum(share * part.fraction_done() for part, share in self._running.copy().items())
        return min(self._ended + running, 1)


class Bar(_Part):
    """The whole of a fit or a search. Work that is not in parts is measured by its count."""

    update: Callable[..., None]

    def __init__(self, deadline: float) -> None:
        super().__init__(self._redraw)
        self._opened, self._deadline = clock(), deadline
        self._total, self._finished = 0, 0.0

    def expect(self, problems: int) -> None:
        self._total += problems
        self.update(total=self._total)

    def finished(self, problems: float) -> None:
        self._finished += problems
        self.update(completed=self._total * self.fraction_done())

    def fraction_done(self) -> float:
        counted = self._finished / max(self._total, 1)
        return super().fraction_done() if self._began and counted < 1 else counted

    def seconds_left(self) -> float:
        """Infinite while nothing is known."""
        now, done = clock(), self.fraction_done()
        left = (now - (self._began or self._opened)) * (1 - done) / done if done else math.inf
        return max(min(left, self._deadline - now), 0)

    @property
    def count(self) -> str:
        return f"{self._finished:.0f}/{self._total}"

    @property
    def time_left(self) -> str:
        left = self.seconds_left()
        return str(timedelta(seconds=round(left))) if left < 1e8 else "-:--:--"

    def _redraw(self, status: str) -> None:
        self.update(status=status, completed=self._total * self.fraction_done())


@contextmanager
def progress_bar(title: str, shown: bool, unit: str, deadline: float) -> Iterator[ProgressCallback]:
    if not shown:
        yield ProgressCallback()
        return
    bar, text = Bar(deadline), "{task.fields[bar].count} " + unit + "  {task.fields[status]}"
    with rich_bar(title, text, "elapsed, {task.fields[bar].time_left} left", bar=bar) as bar.update:
        yield bar
