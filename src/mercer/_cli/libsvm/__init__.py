"""`svm-train`, `svm-predict` and `svm-scale`, with LIBSVM's flags."""

import sys
from collections.abc import Sequence
from importlib import import_module

from mercer._cli.libsvm.flags import LibsvmCommand, UsageError
from mercer._cli.terminal import tell


def run(command: LibsvmCommand, argv: Sequence[str]) -> int:
    """Return the exit status. Misuse ends with 1, as in LIBSVM; other errors are left to `main`."""
    if not argv or "--help" in argv:
        sys.stdout.write(command.usage())
        return 0 if argv else 1
    try:
        arguments = command.parse(argv)
        import_module(f"{__name__}.{command.name.removeprefix('svm-')}").run(arguments)
    except UsageError as error:
        tell(f"{error} See 'mercer {command.name} --help'.", "error")
        return 1
    return 0
