"""Compile the loops and keep their machine code on disk. Only this module uses private parts of Numba.

There is a file for each loop and signature, found by its content and never by time.
"""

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
from typing import Any, TypeVar, cast

import llvmlite
import numba
from platformdirs import user_cache_path

from mercer import __version__
from mercer._loops.compile_clock import watch_compilations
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


if numba.config.DISABLE_JIT:
    raise ImportError(
        "mercer cannot run with NUMBA_DISABLE_JIT set: its loops are written in vector "
        "instructions, which exist only compiled. Unset the variable."
    )
watch_compilations()

Function = TypeVar("Function", bound=Callable[..., Any])


ENTRIES: list[Any] = []  # every loop that Python calls
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def _entry(function: Function, **options: Any) -> Function:
    dispatcher = numba.njit(**_OPTIONS, **options)(function)
    dispatcher._cache = Store(function)  # noqa: SLF001 - Numba has no public way to set it
    ENTRIES.append(dispatcher)
    return cast(Function, dispatcher)


def compiled(function: Function) -> Function:
    """Compile a loop that Python calls, ahead of use, for the types that `signatures.py` reads."""
    return _entry(function, _nrt=True)


def entry_no_alloc(function: Function) -> Function:
    """As `compiled`, for a loop that makes no arrays; see `inner_no_alloc`. It also compiles faster."""
    return _entry(function, _nrt=False)


def _inner(function: Function, **options: Any) -> Function:
    dispatcher = numba.njit(no_cpython_wrapper=True, **_OPTIONS, **options)(function)
    # Numba would compile it once more for each constant that a caller passes.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: template(
        tuple(map(numba.types.unliteral, args)), kws
    )
    return cast(Function, dispatcher)


def allocating(function: Function) -> Function:
    """Compile a function that only other loops call, and that makes arrays."""
    return _inner(function, _nrt=True)  # it would otherwise inherit its caller's choice


def inner_no_alloc(function: Function) -> Function:
    """Compile a function that only other loops call, and that makes no arrays.

    Without Numba's runtime it does not count references to the arrays it is given: atomic
    operations that cost several times the arithmetic of a sparse tile. So it must not return an
    array to a function that does count them.
    """
    return _inner(function, _nrt=False)


def inlined(function: Function) -> Function:
    """Compile a helper into each caller, so that its vectors stay in registers."""
    return _inner(function, _nrt=False, forceinline=True)


def merged(function: Function) -> Function:
    """Make a function part of each caller's source.

    LLVM compiles a function again with every caller above it, so that a long chain of calls to a
    large one takes minutes.
    """
    return _inner(function, _nrt=False, inline="always")
