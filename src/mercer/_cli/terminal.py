"""Messages and progress on standard error, with the user's text shown as it was typed."""

import io
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from mercer._cli.advice import reworded
from mercer._messages import IN_COMMAND, DataWarning, visible


def tell(message: str, level: str = "note") -> None:
    line = visible(re.sub(r"\s*\n\s*", " ", message).strip())
    print(f"{level}: {line}", file=sys.stderr, flush=True)


@contextmanager
def as_command(arguments: Sequence[str]) -> Iterator[None]:
    """Name options as flags, and show each distinct warning once, as one line."""
    seen = set()

    def show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            level = "note" if issubclass(category, DataWarning) else "warning"
            tell(reworded(str(message), arguments), level)

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    token = IN_COMMAND.set(True)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = show
            yield
    finally:
        IN_COMMAND.reset(token)


def on_terminal() -> bool:
    return sys.stderr.isatty()


@contextmanager
def progress(title: str, shown: bool = True) -> Iterator[Callable[[int, float | None], None]]:
    """Yield a function that takes the number of rows done and, if known, their share of all."""
    if not (shown and on_terminal()):
        yield lambda rows, share: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=20),
        bars.TextColumn("{task.fields[rows]}"),
        bars.TimeElapsedColumn(),
    )
    console = Console(stderr=True, soft_wrap=True, markup=False, emoji=False, highlight=False)
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(visible(title), total=None, rows="")
        yield lambda rows, share: bar.update(
            task, rows=f"{rows:,} rows", total=share and 1.0, completed=share
        )
