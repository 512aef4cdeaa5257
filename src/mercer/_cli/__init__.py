"""The `mercer` command: its entry point, and how it ends when something goes wrong."""

import errno
import os
import sys
from collections.abc import Sequence

from mercer._cli.terminal import as_command, tell

FAILED, MISUSED, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status. Only a fault of ours shows a traceback."""
    arguments = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    try:
        with as_command(arguments[0]):
            status = _run(arguments)
            sys.stdout.flush()
            return status
    except KeyboardInterrupt:
        tell("interrupted", "error")
        return INTERRUPTED
    except OSError as error:
        if _is_closed_pipe(error):  # as in `mercer predict ... | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return PIPE_CLOSED
        where = "" if error.filename is None else f"{error.filename}: "
        tell(f"{where}{error.strerror or error}", "error")
    except MemoryError as error:
        tell(f"out of memory. {error}", "error")
    except (ValueError, ModuleNotFoundError) as error:
        tell(str(error), "error")
    return FAILED


def _is_closed_pipe(error: OSError) -> bool:
    if sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None:
        from mercer._tables.read.source import is_pipe

        return is_pipe(sys.stdout)  # Windows gives only this general code
    return isinstance(error, BrokenPipeError)


def svm_train_script() -> int:
    """`mercer-svm-train`. LIBSVM's grid.py and easy.py take each command as one executable."""
    return main(["svm-train", *sys.argv[1:]])


def svm_predict_script() -> int:
    return main(["svm-predict", *sys.argv[1:]])


def svm_scale_script() -> int:
    return main(["svm-scale", *sys.argv[1:]])


def _run(arguments: list[str]) -> int:
    import typer

    from mercer._cli.app import app

    command = typer.main.get_command(app)
    try:
        # Not command.main(), which would answer Ctrl-C and a closed pipe in its own way.
        with command.make_context("mercer", arguments) as context:
            return int(command.invoke(context) or 0)
    except typer.Exit as ending:
        return ending.exit_code
    except typer.TyperException as error:
        message = error.format_message() if hasattr(error, "format_message") else str(error)
        path = getattr(getattr(error, "ctx", None), "command_path", "mercer")
        sentence = message if message.endswith("?") else f"{message.rstrip('.')}."
        tell(f"{sentence} See '{path} --help'.", "error")
        return MISUSED
