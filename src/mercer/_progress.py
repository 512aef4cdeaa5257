"""A progress bar on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial


@contextmanager
def rich_bar(title: str, text: str, transient: bool) -> Iterator[Callable[..., None]]:
    """Yield Rich's `update` for one task. `text` is a template, as in Rich's `TextColumn`.

    A transient bar stays below any notices, and leaves no trace. Another shows the time left.
    """
    from rich import console, progress  # noqa: PLC0415 - only a bar that is shown pays for these

    time_left = () if transient else ("left", progress.TimeRemainingColumn())
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.TextColumn(text, markup=False),
        progress.TimeElapsedColumn(),
        *time_left,
        console=console.Console(
            stderr=True, soft_wrap=True, markup=False, emoji=False, highlight=False
        ),
        transient=transient,
        redirect_stdout=False,
        redirect_stderr=transient,
    ) as bar:
        yield partial(bar.update, bar.add_task(title, total=None if transient else 0, status=""))
