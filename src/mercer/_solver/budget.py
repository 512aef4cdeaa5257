"""What a fit may spend, and whom it tells how far it has come."""

import math
from dataclasses import dataclass, field

from mercer._arrays import Floats, Indices
from mercer._loops.notice import clock


class Listener:
    """Hears of progress, from any thread. This one does nothing with it."""

    def expect(self, problems: int) -> None:
        """Take the number of problems that are about to be solved."""

    def gap(self, gap: float) -> None:
        """Take the KKT gap of a problem that is being solved."""

    def status(self, text: str) -> None:
        """Take a few words on how things stand."""

    def finished(self, problems: float) -> None:
        """Take the number of problems that have just been finished."""


class Recorder:
    """May store the coefficients of a running fit. This one does not."""

    found: tuple[Indices, Indices, Floats] | None = None  # stored samples, functions and values

    def watch(self, samples: Indices, functions: Indices, coef: Floats) -> None:
        """Take (channels, variables) coefficients that the solver is about to change in place."""

    def finished(self, samples: Indices, functions: Indices, values: Floats) -> None:
        """Take the coefficients, other than zeros, of functions that are done."""

    def write(self) -> None:
        """Store them now."""

    def tick(self) -> None:
        """Take the chance to store them."""


@dataclass(frozen=True)
class Budget:
    tol: float
    max_steps: float = math.inf  # for each problem
    deadline: float = math.inf  # on `clock`
    shrinking: bool = True
    grace: float = math.inf  # seconds after the deadline, at which even a certificate is given up
    patience: float = math.inf  # rounds in which the gap must fall, whatever the objective does
    exact: bool = True  # False where the solution is only a means, and need not be certified
    held_out_values: bool = False  # whether variables with no room must get exact scores too
    listener: Listener = field(default_factory=Listener)
    recorder: Recorder = field(default_factory=Recorder)

    def seconds_left(self) -> float:
        return self.deadline - clock()

    def seconds_to_cutoff(self) -> float:
        return self.seconds_left() + self.grace
