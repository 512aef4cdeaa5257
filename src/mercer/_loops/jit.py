"""The decorators that compile a loop, and the width of the vectors that it is compiled for."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding
from numba.core.caching import FunctionCache

from mercer._loops.compile_clock import watch_compilations

if numba.config.DISABLE_JIT:
    raise ImportError(
        "mercer cannot run with NUMBA_DISABLE_JIT set: its loops are written in vector "
        "instructions, which exist only compiled. Unset the variable."
    )
watch_compilations()

Function = TypeVar("Function", bound=Callable[..., Any])


def _lane_bytes() -> int:
    """Return the width of four registers, whose sums are independent and so overlap in time."""
    features = numba.config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    return 256 if "+avx512f" in features else 128


LANE_BYTES = _lane_bytes()


def _fingerprint() -> str:
    digest = hashlib.sha256(f"{LANE_BYTES} {numba.config.BOUNDSCHECK}".encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:12]


_FINGERPRINT = _fingerprint()
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, except that a damaged file is compiled again."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # noqa: BLE001 - unpickling damaged bytes can raise anything
            with suppress(OSError):
                self.flush()  # an empty index
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError, EOFError, UnpicklingError):  # a full disk must not fail the fit
            super().save_overload(signature, result)


def _entry(function: Function, **options: Any) -> Function:
    # Numba names cache files after the function and watches only its own file. With all of this
    # package in the name, editing a callee elsewhere cannot leave stale code running.
    function.__qualname__ += f"_{_FINGERPRINT}"
    dispatcher = numba.njit(**_OPTIONS, **options)(function)
    with suppress(RuntimeError):  # no writable cache folder
        dispatcher._cache = _Cache(function)  # noqa: SLF001 - Numba has no public way to set it
    return cast(Function, dispatcher)


def compiled(function: Function) -> Function:
    """Compile a loop that Python calls, and keep its machine code on disk where that is allowed."""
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
    operations that cost several times the arithmetic of a sparse tile.
    """
    return _inner(function, _nrt=False)


def inlined(function: Function) -> Function:
    """Compile a helper into each caller, so that its vectors stay in registers."""
    return _inner(function, _nrt=False, forceinline=True)
