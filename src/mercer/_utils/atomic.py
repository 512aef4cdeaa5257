"""Write a file so that a crash or a full disk leaves the old one whole."""

import os
import re
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Literal

if sys.platform != "win32":
    import fcntl

_ENDING = re.compile(r"[0-9a-f]{8}\.(tmp|lock)")
_PAUSES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)  # seconds


@contextmanager
def atomic_write(
    path: str | os.PathLike[str], mode: Literal["wb", "w"] = "wb"
) -> Iterator[IO[Any]]:
    """Yield a file that takes the place of `path` if the block ends without an error.

    Text is written as UTF-8, with its line ends as they are. The temporary files of earlier
    writers that were killed are removed.
    """
    text: dict[str, Any] = {"encoding": "utf-8", "newline": ""} if mode == "w" else {}
    if os.path.exists(path) and not os.path.isfile(path):
        # A pipe or a device, such as /dev/stdout, must not be replaced.
        with open(path, mode, **text) as file:
            yield file
        return
    target = Path(os.path.realpath(path))  # a link stays a link
    prefix = f".{target.name[:50]}."
    _remove_abandoned(target.parent, prefix)
    try:
        with _reserved(target.parent, prefix) as draft:
            with open(draft, mode.replace("w", "x"), **text) as file:
                # Windows has only a read-only flag, with which the draft could not be removed.
                if sys.platform != "win32" and target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            _replace(draft, target)
    except OSError as error:
        is_ours = error.filename is None or _is_temporary(Path(str(error.filename)).name, prefix)
        if error.errno is not None and is_ours:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise


def _replace(draft: Path, target: Path) -> None:
    """Windows refuses while a reader, another writer or a virus scanner has either file open."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            return os.replace(draft, target)
        time.sleep(pause)
    return os.replace(draft, target)


def _is_temporary(name: str, prefix: str) -> bool:
    return name.startswith(prefix) and bool(_ENDING.fullmatch(name, len(prefix)))


@contextmanager
def _reserved(folder: Path, prefix: str) -> Iterator[Path]:
    """Yield a name for a draft, and hold a lock file beside it to show that its writer is alive.

    The draft cannot be its own lock, since Windows renames only closed files.
    """
    while True:
        lock = folder / f"{prefix}{secrets.token_hex(4)}.lock"
        draft = lock.with_suffix(".tmp")
        held = open(lock, "xb")  # noqa: SIM115 - closed before it is removed, for Windows
        try:
            if sys.platform != "win32":
                with suppress(OSError):  # where the file system has no locks, nothing is swept
                    fcntl.flock(held, fcntl.LOCK_EX)
            if lock.exists():  # or another writer took it for abandoned before it was locked
                yield draft
                return
        finally:
            held.close()
            for leftover in (draft, lock):
                with suppress(OSError):  # gone, or held open on Windows and left to the next writer
                    leftover.unlink()


def _remove_abandoned(folder: Path, prefix: str) -> None:
    """Remove what killed writers left. A file that is in use, or not ours to remove, stays."""
    with suppress(OSError):
        for name in os.listdir(folder):
            if _is_temporary(name, prefix):
                with suppress(OSError):
                    _remove_lock((folder / name).with_suffix(".lock"))
                    (folder / name).with_suffix(".tmp").unlink()


def _remove_lock(lock: Path) -> None:
    """Raise OSError if its writer is alive. The system drops the locks of a process that dies."""
    with suppress(FileNotFoundError):
        if sys.platform == "win32":
            lock.unlink()  # refused while any process has it open
        else:
            with open(lock, "r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                lock.unlink()
