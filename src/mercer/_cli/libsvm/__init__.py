"""`svm-train`, `svm-predict` and `svm-scale`, with LIBSVM's flags. Each returns an exit status."""

import sys
from collections.abc import Callable, Sequence

from mercer._cli.libsvm.flags import PREDICT, SCALE, TRAIN, Arguments, LibsvmCommand, UsageError
from mercer._cli.terminal import tell


def svm_train(argv: Sequence[str]) -> int:
    def run(arguments: Arguments) -> None:
        from mercer._cli.libsvm.train import train_command

        train_command(arguments)

    return _start(TRAIN, argv, run)


def svm_predict(argv: Sequence[str]) -> int:
    def run(arguments: Arguments) -> None:
        from mercer._cli.libsvm.predict import predict_command

        predict_command(arguments)

    return _start(PREDICT, argv, run)


def svm_scale(argv: Sequence[str]) -> int:
    def run(arguments: Arguments) -> None:
        from mercer._cli.libsvm.scale import scale_command

        scale_command(arguments)

    return _start(SCALE, argv, run)


def _start(command: LibsvmCommand, argv: Sequence[str], run: Callable[[Arguments], None]) -> int:
    """Misuse ends with status 1, as in LIBSVM. Other errors are left to `main`."""
    if not argv or "--help" in argv:
        sys.stdout.write(command.usage())
        return 0 if argv else 1
    try:
        run(command.parse(argv))
    except UsageError as error:
        tell(f"{error} See 'mercer {command.name} --help'.", "error")
        return 1
    return 0
