"""Messages on standard error, with the user's text shown as it was typed."""

import io
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mercer._utils.messages import Audience, DataWarning, addressing, visible


def tell(message: str, level: str = "note") -> None:
    line = visible(re.sub(r"\s*\n\s*", " ", message).strip())
    print(f"{level}: {line}", file=sys.stderr, flush=True)


@contextmanager
def as_command(name: str) -> Iterator[None]:
    """Name options as flags, and show each distinct warning once, as one line."""
    seen = set()

    def show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            level = "note" if issubclass(category, DataWarning) else "warning"
            tell(str(message), level)

    if isinstance(sys.stdout, io.TextIOWrapper):
        # Windows would translate line ends, even those inside a CSV cell.
        sys.stdout.reconfigure(errors="backslashreplace", newline="\n")
    audience = Audience.LIBSVM if name.startswith("svm-") else Audience.COMMAND
    with addressing(audience), warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = show
        yield


def on_terminal() -> bool:
    return sys.stderr.isatty()
