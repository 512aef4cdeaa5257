"""The working-set method for a problem of any size, wherever its rows are."""

import math
from typing import NamedTuple, Protocol

from mercer._loops.batch import AIM
from mercer._loops.compile_clock import clock
from mercer._loops.optimality import GAP, OUTCOME, STEPS
from mercer._solver.dual import Step
from mercer._solver.gram.cache import Gram
from mercer._solver.options import SolverOptions
from mercer._solver.problem import Outcome
from mercer._utils.arrays import Floats, Indices, in_use

LEAST_TAIL, MOST_TAIL = 0.1, 0.8  # of the rounds' time, in the second phase
MOSTLY_FREE = 0.25  # of the support vectors, from which it takes the most
SETBACKS = 0.1  # of the time, for the violators that unshrinking and float64 bring to light
CLOSING = 0.5  # times the closing time, which errs on the safe side for `max_time`
PRODUCTS = 4  # a solve that starts with support vectors takes about this many of its first product
LARGEST_WORKING_SET = 4096
INNER = 0.1  # a working set is solved to this fraction of the KKT gap
SLOW = 5  # steps for each variable; with fewer, a large working set has only run out of time
PATIENCE = 30  # rounds without progress, after which there will be none


def first_estimate(gram: Gram, coef: Floats) -> float:
    """Return the seconds of a whole solve, by the sizes alone; infinite from a start at zero."""
    evaluator = gram.float32 or gram.exact
    share = 1 if evaluator.local is None else evaluator.local.share
    values = 0 if evaluator.is_linear else share * coef.shape[1] * in_use(coef).sum()
    return float(PRODUCTS * values * 1e-9 * evaluator.cost / gram.threads.count) or math.inf


class Counts(NamedTuple):
    support: int
    free: int
    violators: int  # that are at a bound


class Forecast:
    """In a solve's first phase the KKT gap stays level while the violators are used up.

    In the second it falls geometrically, which takes longer the more support vectors are free. The
    constants were fitted to fifteen solves; `benchmarks/waiting.py` measures the result.
    """

    def __init__(self) -> None:
        self._began, self._largest_gap, self._found = clock(), 0.0, 0.0

    def seconds_left(self, counts: Counts, gap: float, goal: float, closing: float | None) -> float:
        support, free, violators = counts
        self._largest_gap = max(self._largest_gap, gap)
        if closing is None or not support:
            return math.inf
        self._found = max(self._found, support / (support + violators))
        fallen = 1.0
        if 0 < goal < gap:
            fallen = math.log(self._largest_gap / gap) / math.log(self._largest_gap / goal)
        tail = LEAST_TAIL + (MOST_TAIL - LEAST_TAIL) * min(free / support / MOSTLY_FREE, 1)
        done = (1 - SETBACKS) * ((1 - tail) * self._found + tail * fallen)
        return (clock() - self._began) * (1 - done) / done + CLOSING * closing


def working_set_limit(memory: int) -> int:
    return int(min(max(math.sqrt(memory / 8), 64), LARGEST_WORKING_SET))


class KKTStatus(NamedTuple):
    gap: float  # over the active variables
    rounding: float  # float64's own error in it
    error_estimate: float  # float32's, while that is in use


class Iterate(Protocol):
    """The coefficients and scores of one problem: in this process, or in shards on a cluster."""

    @property
    def uses_float32(self) -> bool:
        """Whether moves use float32 kernel values."""

    @property
    def all_active(self) -> bool:
        """Whether every variable's score is up to date."""

    def kkt_violations(self) -> KKTStatus: ...

    def counts(self) -> Counts:
        """After `kkt_violations`, count the variables of each kind."""

    def shrink(self) -> None:
        """After `kkt_violations`, drop the variables that are clear of the margin, if that pays."""

    def select(self) -> tuple[Indices, bool]:
        """After `kkt_violations`, return a working set, and whether it is all the active variables."""

    def solve_block(self, working_set: Indices, tol: float, max_steps: float) -> Step: ...

    def move(self, working_set: Indices, coef: Floats) -> float:
        """Give the working set these coefficients, and return the objective's rise."""

    def unshrink(self) -> None: ...

    def refine_float64(self, tol: float) -> bool:
        """With all variables active, recompute the scores that can affect the certificate.

        It may stop, and return False, once it has found that the gap is above `tol`.
        """

    def abandon_float32(self) -> None: ...

    def closing_time(self) -> float | None:
        """Estimate the seconds to unshrink and refine; None before the first move."""

    def certify(self, report: Floats) -> None: ...


def decompose(iterate: Iterate, options: SolverOptions, report: Floats) -> None:
    """Solve the problem from where the iterate stands, and fill in its report."""
    stopping = StoppingRule(iterate, options, int(report[STEPS]))
    while not stopping.must_stop():
        if stopping.gap() <= stopping.goal and stopping.verify_convergence():
            break
        if options.shrinking:
            iterate.shrink()
        working_set, whole = iterate.select()
        tol = stopping.inner_tol(working_set.size, whole)
        step = iterate.solve_block(working_set, tol, stopping.steps_left)
        report[STEPS] += step.steps
        stopping.record(step, gain=iterate.move(working_set, step.coef))
    stopping.certify(report)


class StoppingRule:
    """Decides how far to solve, when to trust the scores, and when to give up."""

    def __init__(self, iterate: Iterate, options: SolverOptions, steps: int) -> None:
        self.iterate, self.options, self.steps = iterate, options, steps
        self.outcome: Outcome | None = None
        self.goal, self._forecast = options.tol, Forecast()
        self._refined = self._unshrunk_early = False
        self._verified_gap = self._best_gap = math.inf
        self._gained = self._best_gain = 0.0
        self._idle_rounds = self._unsolved_sets = self._failed_verifications = 0

    @property
    def steps_left(self) -> float:
        return float(self.options.max_steps - self.steps)

    def must_stop(self) -> bool:
        if self.steps_left <= 0:
            self.outcome = Outcome.MAX_ITER
        elif self.options.deadline < math.inf:
            closing = self.iterate.closing_time()
            if closing is not None and self.options.seconds_left() < closing:
                self.outcome = Outcome.MAX_TIME
        return self.outcome is not None

    def gap(self) -> float:
        """Return the KKT gap, and set the goal: tol, or what precision allows."""
        gap, rounding, error_estimate = self._status = self.iterate.kkt_violations()
        self.goal = max(AIM * (self.options.tol - rounding), rounding / 10, error_estimate)
        # Unshrink once before the final iterations, as LIBSVM does. If float32 limits the goal, the
        # verification there will do that.
        nearly_done = gap <= 10 * self.goal and error_estimate <= self.options.tol
        if nearly_done and not (self._unshrunk_early or self.iterate.all_active):
            self._unshrunk_early = True
            self.iterate.unshrink()
            return self.gap()
        self.options.progress.forecast(self._seconds_left)
        self.options.progress.gap(gap)
        self.options.checkpointer.tick()
        return gap

    def verify_convergence(self) -> bool:
        """Return whether the solve is over, by float64 values for all variables that matter."""
        if not self.iterate.all_active:
            self._unshrunk_early = True
            self.iterate.unshrink()
            if self.gap() > self.goal:
                return False
        self._refined = True
        is_reliable = self._status.error_estimate <= self.options.tol
        if self._within_tol() and is_reliable and not self.options.exact:
            return True
        self._refined = self.iterate.refine_float64(self.options.tol)
        gap = self.gap()
        if self._within_tol():
            return True
        self._failed_verifications += gap <= 0 or gap > self._verified_gap / 2
        self._verified_gap = gap
        if self._failed_verifications > (0 if self.iterate.uses_float32 else 3):
            self._out_of_precision()
        return self.outcome is not None

    def inner_tol(self, size: int, whole: bool) -> float:
        # Extra digits cost little in a small working set, and at large C they raise the objective.
        gap, floor = self._status.gap, AIM * self.goal * (0.1 if size <= 256 else 1)
        return max(min(max(floor, gap * INNER ** (1 + whole)), gap / 2), 0.0)

    def record(self, step: Step, gain: float) -> None:
        self.steps, self._refined = self.steps + step.steps, False
        self._idle_rounds += 1
        if self._status.gap > 10 * self._status.rounding:  # or the gain is itself a rounding error
            self._gained += gain
        if self._gained > (1 + 1e-12) * self._best_gain:
            self._best_gain, self._idle_rounds = self._gained, 0
        if 0 < self._status.gap < 0.9 * self._best_gap:
            self._best_gap, self._idle_rounds = self._status.gap, 0
        # In float32 the Newton step needs a large ridge, and SMO alone may be too slow.
        is_stuck = not step.solved and step.steps > SLOW * step.coef.shape[1]
        self._unsolved_sets += is_stuck and self.iterate.uses_float32
        if self._idle_rounds >= PATIENCE or self._unsolved_sets >= 2:
            self._out_of_precision()

    def certify(self, report: Floats) -> None:
        if not self._refined:
            self.iterate.unshrink()
            self.iterate.refine_float64(math.inf)
        self.iterate.certify(report)
        converged = report[GAP] <= self.options.tol
        report[OUTCOME] = Outcome.CONVERGED if converged else self.outcome or Outcome.STALLED

    def _seconds_left(self) -> float:
        counts, closing = self.iterate.counts(), self.iterate.closing_time()
        return self._forecast.seconds_left(counts, self._status.gap, self.goal, closing)

    def _within_tol(self) -> bool:
        return self._status.gap + self._status.rounding <= self.options.tol

    def _out_of_precision(self) -> None:
        if not self.iterate.uses_float32:
            self.outcome = Outcome.STALLED
            return
        self.iterate.abandon_float32()
        self._idle_rounds = self._unsolved_sets = self._failed_verifications = 0
        self._refined, self._best_gap, self._best_gain = False, math.inf, self._gained
        self.gap()
