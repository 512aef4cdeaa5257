"""Machine code on disk: a file for each loop and signature, found by content and never by time."""

import gzip
import hashlib
import os
import pickle
import stat
import tempfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES
from itertools import product
from pathlib import Path
from typing import Any

import llvmlite
import numba
from platformdirs import user_cache_path

from mercer import __version__
from mercer._loops.target import LEVEL, TARGET
from mercer._utils import arrays
from mercer._utils.atomic import atomic_write
from mercer._utils.interrupts import interrupts_deferred


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


_HERE = Path(__file__).parent
_SOURCES = [Path(arrays.__file__), *sorted(_HERE.glob("*.py"))]
SOURCE = _digest(__version__, *(file.read_bytes() for file in _SOURCES))
_COMPILER = _digest(
    EXTENSION_SUFFIXES[0],  # names Python's version and ABI, the processor's family and the system
    *(numba.__version__, llvmlite.__version__, numba.config.BOUNDSCHECK, int(numba.config.OPT)),
)
IN_PACKAGE = _HERE / "machine_code"
# Those that are safe are read, in this order, and the first that allows it is written.
FOLDERS = [IN_PACKAGE, user_cache_path("mercer", appauthor=False)]
if numba.config.CACHE_DIR:
    FOLDERS.insert(0, Path(numba.config.CACHE_DIR, "mercer"))


def is_safe(folder: Path, inside: Path) -> bool:
    """Whether only this user and root could have put a file there. Loading one runs its code."""
    if folder == IN_PACKAGE:  # whoever can write here can change the source too
        return True
    if not folder.is_absolute():
        return False
    if not hasattr(os, "geteuid"):  # Windows, whose user folders are private
        return True
    folder = folder.resolve()
    for place in (folder / inside, *(folder / inside).parents):
        with suppress(FileNotFoundError):
            found = place.stat()
            private_group = found.st_gid == found.st_uid
            open_to = stat.S_IWOTH if private_group else stat.S_IWOTH | stat.S_IWGRP
            # In a folder such as /tmp, others can add entries but cannot replace ours.
            sticky = found.st_mode & stat.S_ISVTX and place in folder.parents
            if found.st_uid not in (0, os.geteuid()) or (found.st_mode & open_to and not sticky):
                return False
    return True


class Store:
    """One loop's files, in the place of Numba's cache.

    Numba's index of signatures would let two processes that write at once cross their files.
    Loading and saving use Numba's private parts. If those fail, the loop is compiled as usual.
    """

    cache_path = None

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"

    def find(self, signature: Sequence[Any], targets: Sequence[str]) -> tuple[Path, bytes] | None:
        """Return the first file that is whole, by its CRC, and its contents."""
        for target, folder in product(targets, FOLDERS):
            path = folder / (place := self._place(signature, target))
            with suppress(OSError, EOFError, zlib.error):
                if (contents := gzip.decompress(path.read_bytes())) and is_safe(folder, place):
                    return path, contents
        return None

    def load_overload(self, signature: Sequence[Any], context: Any) -> Any:
        if (found := self.find(signature, [LEVEL, TARGET])) is None:
            return None
        # An interrupt inside llvmlite can free an object twice.
        with interrupts_deferred(), suppress(Exception):
            # Numba would first import all that it can compile, which takes longer than the loading.
            import_module("numba.core.runtime").rtsys.initialize(context)
            result = import_module("numba.core.compiler").CompileResult
            return result._rebuild(context, *pickle.loads(found[1]))  # noqa: SLF001
        return None

    def save_overload(self, signature: Sequence[Any], result: Any) -> None:
        with suppress(Exception):  # nor must a full disk fail the fit
            # The last part has the callees' environments. Only Python objects need them, which no
            # loop handles, and unpickling them would import much of the compiler.
            parts = (*result._reduce()[:-1], ())  # noqa: SLF001
            pickled = import_module("numba.core.serialize").dumps(parts)
            path = writable_folder() / self._place(signature, TARGET)
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(path) as file:
                file.write(gzip.compress(pickled, mtime=0))

    def flush(self) -> None:
        """Numba calls this to recompile. A file is named by its source, so none goes stale."""

    def _place(self, signature: Sequence[Any], target: str) -> Path:
        name = f"{self.name}-{_digest(*map(str, signature))}.gz"
        return Path(SOURCE, f"{target}-{_COMPILER}", name)


def writable_folder() -> Path:
    for folder in FOLDERS:
        with suppress(OSError):
            if not is_safe(folder, Path(SOURCE)):
                continue
            (folder / SOURCE).mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder / SOURCE).close()
            return folder
    raise PermissionError(
        f"There is nowhere to keep compiled loops: cannot write to {' or '.join(map(str, FOLDERS))}. "
        "Set NUMBA_CACHE_DIR to the full path of a folder that only you can write."
    )
