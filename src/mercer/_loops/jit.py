"""The decorators that compile a loop."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from mercer._loops.compile_clock import watch_compilations
from mercer._loops.store import Store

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
    operations that cost several times the arithmetic of a sparse tile.
    """
    return _inner(function, _nrt=False)


def inlined(function: Function) -> Function:
    """Compile a helper into each caller, so that its vectors stay in registers."""
    return _inner(function, _nrt=False, forceinline=True)
