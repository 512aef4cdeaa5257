"""Say why the first fit is waiting."""

import sys
from typing import Any

from numba.core import event

MESSAGE = (
    "mercer: compiling its loops for this processor. That takes some seconds, and is done once."
)


class _Notice(event.Listener):  # type: ignore[misc]
    given = False

    def on_start(self, compilation: Any) -> None:
        ours = str(compilation.data["dispatcher"].py_func.__module__).startswith("mercer.")
        if ours and not self.given and sys.stderr is not None and sys.stderr.isatty():
            self.given = True
            print(MESSAGE, file=sys.stderr, flush=True)

    def on_end(self, compilation: Any) -> None:
        pass


def announce_compilation() -> None:
    event.register("numba:compile", _Notice())
