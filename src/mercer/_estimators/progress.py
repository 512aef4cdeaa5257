"""The progress bar of `verbose=True`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from mercer._solver.options import ProgressCallback

if TYPE_CHECKING:
    from rich.progress import Progress


class _Bar(ProgressCallback):
    def __init__(self, progress: "Progress", title: str) -> None:
        self._progress, self._total = progress, 0
        self._task = progress.add_task(title, total=0, status="")

    def expect(self, problems: int) -> None:
        self._total += problems
        self._progress.update(self._task, total=self._total)

    def gap(self, gap: float) -> None:
        self.status(f"gap {max(gap, 0):.1e}")

    def finished(self, problems: float) -> None:
        self._progress.advance(self._task, problems)

    def status(self, text: str) -> None:
        self._progress.update(self._task, status=text)


@contextmanager
def progress_bar(title: str, shown: bool, unit: str = "subproblems") -> Iterator[ProgressCallback]:
    if not shown:
        yield ProgressCallback()
        return
    from rich import progress  # noqa: PLC0415 - only a verbose fit pays for the import
    from rich.console import Console  # noqa: PLC0415

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.TextColumn("{task.completed:.0f}/{task.total}"),
        progress.TextColumn(unit + "  {task.fields[status]}", markup=False),
        progress.TimeElapsedColumn(),
        progress.TextColumn("left"),
        progress.TimeRemainingColumn(),
    )
    console = Console(stderr=True)
    with progress.Progress(
        *columns, console=console, redirect_stdout=False, redirect_stderr=False
    ) as bar:
        yield _Bar(bar, title)
