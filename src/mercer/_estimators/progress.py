"""The progress bar of `verbose=True`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mercer._progress import rich_bar
from mercer._solver.options import ProgressCallback


class _Bar(ProgressCallback):
    def __init__(self, update: Callable[..., None]) -> None:
        self._update, self._total = update, 0

    def expect(self, problems: int) -> None:
        self._total += problems
        self._update(total=self._total)

    def gap(self, gap: float) -> None:
        self.status(f"gap {max(gap, 0):.1e}")

    def finished(self, problems: float) -> None:
        self._update(advance=problems)

    def status(self, text: str) -> None:
        self._update(status=text)


@contextmanager
def progress_bar(title: str, shown: bool, unit: str = "subproblems") -> Iterator[ProgressCallback]:
    if not shown:
        yield ProgressCallback()
        return
    text = "{task.completed:.0f}/{task.total} " + unit + "  {task.fields[status]}"
    with rich_bar(title, text, transient=False) as update:
        yield _Bar(update)
