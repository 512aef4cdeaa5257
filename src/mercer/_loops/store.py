"""Machine code on disk: a file for each loop and signature, found by content and never by time."""

import gzip
import hashlib
import pickle
import tempfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES
from itertools import product
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

from mercer import __version__, _arrays
from mercer._atomic import atomic_write
from mercer._interrupts import interrupts_deferred
from mercer._loops.target import LEVEL, TARGET


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


_HERE = Path(__file__).parent
_SOURCES = [Path(_arrays.__file__), *sorted(_HERE.glob("*.py"))]
SOURCE = _digest(__version__, *(file.read_bytes() for file in _SOURCES))
_COMPILER = _digest(
    EXTENSION_SUFFIXES[0],  # names Python's version and ABI, the processor's family and the system
    *(numba.__version__, llvmlite.__version__, numba.config.BOUNDSCHECK, int(numba.config.OPT)),
)
IN_PACKAGE = _HERE / "machine_code"
# All are read, in this order, and the first that allows it is written.
FOLDERS = [IN_PACKAGE, Path(user_cache_dir("mercer", appauthor=False))]
if numba.config.CACHE_DIR:
    FOLDERS.insert(0, Path(numba.config.CACHE_DIR, "mercer"))


class Store(NullCache):  # type: ignore[misc]
    """One loop's files, in the place of Numba's cache.

    Numba's index of signatures would let two processes that write at once cross their files.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"

    def find(self, signature: Sequence[Any], targets: Sequence[str]) -> tuple[Path, bytes] | None:
        """Return the first file that is whole, by its CRC, and its contents."""
        for target, folder in product(targets, FOLDERS):
            path = folder / self._place(signature, target)
            with suppress(OSError, EOFError, zlib.error):
                if contents := gzip.decompress(path.read_bytes()):
                    return path, contents
        return None

    def load_overload(self, signature: Sequence[Any], context: Any) -> Any:
        if (found := self.find(signature, [LEVEL, TARGET])) is None:
            return None
        with interrupts_deferred():  # an exception inside llvmlite can free an object twice
            # Numba would first import all that it can compile, which takes longer than the loading.
            rtsys.initialize(context)
            return CompileResult._rebuild(context, *pickle.loads(found[1]))  # noqa: SLF001

    def save_overload(self, signature: Sequence[Any], result: Any) -> None:
        # The last part has the callees' environments. Only Python objects need them, which no
        # loop handles, and unpickling them would import much of the compiler.
        parts = (*result._reduce()[:-1], ())  # noqa: SLF001
        with suppress(OSError):  # a full disk must not fail the fit
            path = writable_folder() / self._place(signature, TARGET)
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(path) as file:
                file.write(gzip.compress(dumps(parts), mtime=0))

    def _place(self, signature: Sequence[Any], target: str) -> Path:
        name = f"{self.name}-{_digest(*map(str, signature))}.gz"
        return Path(SOURCE, f"{target}-{_COMPILER}", name)


def writable_folder() -> Path:
    for folder in FOLDERS:
        with suppress(OSError):
            (folder / SOURCE).mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder / SOURCE).close()
            return folder
    raise PermissionError(
        f"There is nowhere to keep compiled loops: cannot write to {' or '.join(map(str, FOLDERS))}. "
        "Set NUMBA_CACHE_DIR to a folder that can be written."
    )
