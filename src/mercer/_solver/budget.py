"""What a fit may spend, and whom it tells how far it has come."""

import math
import time
from dataclasses import dataclass, field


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


@dataclass(frozen=True)
class Budget:
    tol: float
    max_steps: float = math.inf  # for each problem
    deadline: float = math.inf  # on the clock of time.monotonic
    shrinking: bool = True
    exact: bool = True  # False where the solution is only a means, and need not be certified
    held_out_values: bool = False  # whether variables with no room must get exact scores too
    listener: Listener = field(default_factory=Listener)

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()
