"""A progress bar on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any


@contextmanager
def rich_bar(
    title: str, before: str, after: str = "", transient: bool = False, **fields: Any
) -> Iterator[Callable[..., None]]:
    """Yield Rich's `update` for one task, with a `TextColumn` template on each side of its clock.

    A transient bar stays below any notices, and leaves no trace.
    """
    from rich import console, progress  # noqa: PLC0415 - only a bar that is shown pays for these

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.TextColumn(before, markup=False),
        progress.TimeElapsedColumn(),
        progress.TextColumn(after, markup=False),
        console=console.Console(
            stderr=True, soft_wrap=True, markup=False, emoji=False, highlight=False
        ),
        transient=transient,
        redirect_stdout=False,
        redirect_stderr=transient,
    ) as bar:
        task = bar.add_task(title, total=None if transient else 0, status="", **fields)
        yield partial(bar.update, task)
