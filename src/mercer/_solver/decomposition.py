"""The working-set method for a problem of any size, wherever its rows are."""

import math
from typing import NamedTuple, Protocol

from mercer._arrays import Floats, Indices
from mercer._loops.batch import AIM
from mercer._loops.optimality import GAP, OUTCOME, STEPS
from mercer._solver.budget import Budget
from mercer._solver.dual import Step
from mercer._solver.problem import Outcome

LARGEST_BLOCK = 4096
INNER = 0.1  # a block is solved to this share of the gap that it opens with
PATIENCE = 30  # rounds without progress, after which there will be none


def block_limit(memory: int) -> int:
    return int(min(max(math.sqrt(memory / 8), 64), LARGEST_BLOCK))


class Standing(NamedTuple):
    gap: float  # over the variables that are awake
    rounding: float  # float64's own error in it
    noise: float  # float32's, while that is in use


class Iterate(Protocol):
    """The coefficients and scores of one problem: in this process, or in shards on a cluster."""

    @property
    def is_rough(self) -> bool:
        """Whether moves use float32 kernel values."""

    @property
    def is_awake(self) -> bool:
        """Whether every variable's score is up to date."""

    def survey(self) -> Standing: ...

    def shrink(self) -> None:
        """After a survey, put to sleep the variables that are clear of the margin, if that pays."""

    def select(self) -> tuple[Indices, bool]:
        """After a survey, return a block, and whether it holds every variable that is awake."""

    def solve_block(self, block: Indices, tol: float, max_steps: float) -> Step: ...

    def move(self, block: Indices, coef: Floats) -> float:
        """Give the block these coefficients, and return the objective's rise."""

    def wake(self) -> None: ...

    def settle(self) -> None:
        """While awake, make exact every score that can have a say in the certificate."""

    def abandon_float32(self) -> None: ...

    def closing_time(self) -> float | None:
        """Estimate the seconds that waking and settling would take; None before the first move."""

    def certify(self, report: Floats) -> None: ...


def decompose(iterate: Iterate, budget: Budget, report: Floats) -> None:
    """Solve the problem from where the iterate stands, and fill in its report."""
    watch = _Watch(iterate, budget, int(report[STEPS]))
    while not watch.must_stop():
        if watch.gap() <= watch.goal and watch.confirm():
            break
        if budget.shrinking:
            iterate.shrink()
        block, whole = iterate.select()
        step = iterate.solve_block(block, watch.block_tol(block.size, whole), watch.steps_left)
        report[STEPS] += step.steps
        watch.record(step, gain=iterate.move(block, step.coef))
    watch.certify(report)


class _Watch:
    """Decides how far to solve, when to trust the scores, and when to give up."""

    def __init__(self, iterate: Iterate, budget: Budget, steps: int) -> None:
        self.iterate, self.budget, self.steps = iterate, budget, steps
        self.outcome: Outcome | None = None
        self.goal = budget.tol
        self._settled = self._woke_early = False
        self._confirmed_gap = self._best_gap = math.inf
        self._gained = self._best_gain = 0.0
        self._level_rounds = 0
        self._idle_rounds = self._unsolved_blocks = self._failed_confirmations = 0

    @property
    def steps_left(self) -> float:
        return float(self.budget.max_steps - self.steps)

    def must_stop(self) -> bool:
        if self.steps_left <= 0:
            self.outcome = Outcome.MAX_ITER
        elif self.budget.deadline < math.inf:
            closing = self.iterate.closing_time()
            if closing is not None and self.budget.seconds_left() < closing:
                self.outcome = Outcome.MAX_TIME
        return self.outcome is not None

    def gap(self) -> float:
        """Survey the variables, and set the goal: tol, or what precision allows."""
        gap, rounding, noise = self._standing = self.iterate.survey()
        self.goal = max(AIM * (self.budget.tol - rounding), rounding / 10, noise)
        if gap <= 10 * self.goal and not (self._woke_early or self.iterate.is_awake):
            # The last digits are the dearest, so find out first whether a sleeper has a say.
            self._woke_early = True
            self.iterate.wake()
            return self.gap()
        self.budget.listener.gap(gap)
        self.budget.recorder.tick()
        return gap

    def confirm(self) -> bool:
        """Return whether the solve is over, by float64 values for all variables that matter."""
        if not self.iterate.is_awake:
            self.iterate.wake()
            if self.gap() > self.goal:
                return False
        self._settled = True
        if self._within_tol() and not self.budget.exact:
            return True
        self.iterate.settle()
        gap = self.gap()
        if self._within_tol():
            return True
        self._failed_confirmations += gap <= 0 or gap > self._confirmed_gap / 2
        self._confirmed_gap = gap
        if self._failed_confirmations > (0 if self.iterate.is_rough else 3):
            self._out_of_precision()
        return self.outcome is not None

    def block_tol(self, size: int, whole: bool) -> float:
        # A small block is cheap beside its round, and at large C the objective gains by the digits.
        gap, floor = self._standing.gap, AIM * self.goal * (0.1 if size <= 256 else 1)
        return max(min(max(floor, gap * INNER ** (1 + whole)), gap / 2), 0.0)

    def record(self, step: Step, gain: float) -> None:
        self.steps, self._settled = self.steps + step.steps, False
        self._gained, self._idle_rounds = self._gained + gain, self._idle_rounds + 1
        if self._gained > (1 + 1e-12) * self._best_gain:
            self._best_gain, self._idle_rounds = self._gained, 0
        if 0 < self._standing.gap < 0.9 * self._best_gap:
            self._best_gap, self._idle_rounds, self._level_rounds = self._standing.gap, 0, 0
        self._level_rounds += 1
        if self._level_rounds > self.budget.patience:
            self.outcome = Outcome.STALLED
        # Float32 allows Newton only a coarse ridge, and SMO then crawls.
        self._unsolved_blocks += not step.solved and self.iterate.is_rough
        if self._idle_rounds >= PATIENCE or self._unsolved_blocks >= 2:
            self._out_of_precision()

    def certify(self, report: Floats) -> None:
        if not self._settled:
            self.iterate.wake()
            self.iterate.settle()
        self.iterate.certify(report)
        converged = report[GAP] <= self.budget.tol
        report[OUTCOME] = Outcome.CONVERGED if converged else self.outcome or Outcome.STALLED

    def _within_tol(self) -> bool:
        return self._standing.gap + self._standing.rounding <= self.budget.tol

    def _out_of_precision(self) -> None:
        if not self.iterate.is_rough:
            self.outcome = Outcome.STALLED
            return
        self.iterate.abandon_float32()
        self._idle_rounds = self._unsolved_blocks = self._failed_confirmations = 0
        self._settled, self._best_gap, self._best_gain = False, math.inf, self._gained
        self.gap()
