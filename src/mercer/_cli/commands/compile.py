"""`mercer compile`: prepare the machine code of every loop."""

from contextlib import nullcontext

from mercer._cli.terminal import on_terminal, tell
from mercer._loops.prepare import prepare
from mercer._loops.target import LEVEL, LEVELS
from mercer._utils.progress import rich_bar


def run(portable: bool) -> None:
    levels = list(LEVELS) if portable else [LEVEL]
    bar = rich_bar("Compiling", "{task.completed} loops", transient=True)
    with bar if on_terminal() else nullcontext() as update:
        files = prepare(levels, update)
    folders = " and ".join(sorted({str(file.parents[2]) for file in files}))
    tell(f"All {len(files) // len(levels)} loops are ready for {', '.join(levels)}, in {folders}.")
