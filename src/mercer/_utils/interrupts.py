"""Ctrl-C around libraries that an exception at the wrong moment would crash, or that clear it."""

import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any


@contextmanager
def _intercepted(handle: Callable[[Callable[[], Any]], None]) -> Iterator[None]:
    """At each Ctrl-C, give `handle` the call that would have answered it."""
    with ExitStack() as stack:
        if callable(usual := signal.getsignal(signal.SIGINT)):
            with suppress(ValueError):  # not the main thread, which alone receives signals
                signal.signal(signal.SIGINT, lambda *args: handle(partial(usual, *args)))
                stack.callback(signal.signal, signal.SIGINT, usual)
        yield


@contextmanager
def interrupts_deferred() -> Iterator[None]:
    """Answer Ctrl-C only at the end of a short step."""
    waiting: list[Callable[[], Any]] = []
    try:
        with _intercepted(waiting.append):
            yield
    finally:
        if waiting:
            waiting[0]()


@contextmanager
def interrupts_noted(note: Callable[[], None]) -> Iterator[None]:
    """Call `note` at Ctrl-C, and raise again at the end if NumPy or a finalizer cleared the exception."""
    raised = False

    def handle(answer: Callable[[], Any]) -> None:
        nonlocal raised
        try:
            answer()
        except KeyboardInterrupt:
            raised = True
            note()
            raise

    with _intercepted(handle):
        yield
    if raised:
        raise KeyboardInterrupt
