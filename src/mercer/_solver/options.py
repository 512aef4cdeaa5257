"""The tolerance and limits of a fit, and its callbacks."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from mercer._loops.compile_clock import clock
from mercer._utils.arrays import Floats, Indices


class ProgressCallback:
    """Called from any thread. This base class ignores the calls."""

    def expect(self, problems: int) -> None:
        """Take the number of problems that are about to be solved."""

    def gap(self, gap: float) -> None:
        """Take the KKT gap of a problem that is being solved."""

    def status(self, text: str) -> None:
        """Take a few words on how things stand."""

    def finished(self, problems: float) -> None:
        """Take the number of problems that have just been finished."""

    def part(self, share: float) -> AbstractContextManager["ProgressCallback"]:
        """Return the callback for this share of the work, which is done when the context ends."""
        return nullcontext(self)

    def forecast(self, seconds_left: Callable[[], float]) -> None:
        """Take a way to estimate the time that this part of the work needs. Call it now or never."""


class Checkpointer:
    """Stores the coefficients of a running fit. This base class stores nothing."""

    found: tuple[Indices, Indices, Floats] | None = None  # stored samples, functions and values

    def watch(self, samples: Indices, functions: Indices, coef: Callable[[], Floats]) -> None:
        """Take a way to read the (channels, variables) coefficients while the solver changes them."""

    def finished(self, samples: Indices, functions: Indices, values: Floats) -> None:
        """Take the coefficients, other than zeros, of functions that are done."""

    def write(self) -> None:
        """Store them now."""

    def tick(self) -> None:
        """Store them if that is due."""


@dataclass(frozen=True)
class SolverOptions:
    tol: float
    max_steps: float = math.inf  # for each problem
    deadline: float = math.inf  # on `clock`
    shrinking: bool = True
    grace: float = math.inf  # seconds after the deadline, at which even a certificate is given up
    exact: bool = True  # False for a fold, which needs no certificate
    held_out_values: bool = False  # whether held-out variables need float64 scores too
    progress: ProgressCallback = field(default_factory=ProgressCallback)
    checkpointer: Checkpointer = field(default_factory=Checkpointer)

    def seconds_left(self) -> float:
        return self.deadline - clock()

    def seconds_to_cutoff(self) -> float:
        return self.seconds_left() + self.grace
