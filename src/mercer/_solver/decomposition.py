"""The working-set method for a problem of any size."""

import math
import time

import numpy as np

from mercer._arrays import EPSILON32, Floats, Indices
from mercer._gram.scores import Scores
from mercer._loops.batch import AIM
from mercer._loops.optimality import GAP, OUTCOME, STEPS
from mercer._solver.budget import Budget
from mercer._solver.dual import Dual, Step
from mercer._solver.problem import Outcome
from mercer._solver.selection import select

LARGEST_BLOCK = 4096
INNER = 0.1  # a block is solved to this share of the gap that it opens with
PATIENCE = 30  # rounds without progress, after which there will be none


def decompose(dual: Dual, scores: Scores, budget: Budget, report: Floats) -> None:
    """Solve the problem from where the scores stand, and fill in its report."""
    state = _State(dual, scores, budget, int(report[STEPS]))
    while not state.must_stop():
        if state.gap() <= state.goal and state.confirm():
            break
        state.shrink()
        block = state.select()
        step = state.solve_block(block)
        state.move(block, step)
    state.certify(report)


class _State:
    def __init__(self, dual: Dual, scores: Scores, budget: Budget, steps: int) -> None:
        self.dual, self.scores, self.budget, self.steps = dual, scores, budget, steps
        self.outcome: Outcome | None = None
        self.limit = int(min(max(math.sqrt(scores.gram.memory / 8), 64), LARGEST_BLOCK))
        self.goal = budget.tol
        self._previous = np.zeros(scores.samples.size, bool)
        self._settled = self._woke_early = False
        self._confirmed_gap = self._best_gap = math.inf
        self._gained = self._best_gain = self._work = 0.0
        self._idle_rounds = self._unsolved_blocks = self._failed_confirmations = 0
        self._began = time.monotonic()

    def must_stop(self) -> bool:
        self.scores.gram.threads.check()
        if self.steps >= self.budget.max_steps:
            self.outcome = Outcome.MAX_ITER
        elif self._work and self.budget.deadline < math.inf:  # the first round is always run
            pace = (time.monotonic() - self._began) / self._work
            if self.budget.seconds_left() < pace * self.scores.closing_work():
                self.outcome = Outcome.MAX_TIME
        return self.outcome is not None

    def gap(self) -> float:
        """Survey the active variables, and set the goal: tol, or what precision allows."""
        self.survey = self.dual.survey(self.scores)
        self._rounding = self.dual.rounding(self.scores)
        self.goal = max(AIM * (self.budget.tol - self._rounding), self._rounding / 10)
        if self.scores.is_rough:
            self.goal = max(self.goal, self.scores.noise(), 4 * EPSILON32 * self.dual.kink)
        if self.survey.gap <= 10 * self.goal and not (self._woke_early or self.scores.is_awake):
            # The last digits are the dearest, so find out first whether a sleeper has a say.
            self._woke_early = True
            self.scores.wake()
            return self.gap()
        self.budget.listener.gap(self.survey.gap)
        return self.survey.gap

    def confirm(self) -> bool:
        """Return whether the solve is over, by float64 values for all variables that matter."""
        if not self.scores.is_awake:
            self.scores.wake()
            if self.gap() > self.goal:
                return False
        if not self.budget.exact and self.survey.gap + self._rounding <= self.budget.tol:
            self._settled = True
            return True
        self._settle()
        gap = self.gap()
        if gap + self._rounding <= self.budget.tol:
            return True
        self._failed_confirmations += gap <= 0 or gap > self._confirmed_gap / 2
        self._confirmed_gap = gap
        if self._failed_confirmations > (0 if self.scores.is_rough else 3):
            self._out_of_precision()
        return self.outcome is not None

    def shrink(self) -> None:
        """Put to sleep the variables that are clear of the margin, once they are the most."""
        survey, scores = self.survey, self.scores
        if not self.budget.shrinking or scores.view.is_roomy or scores.active.size <= 512:
            return
        keep = survey.urge.max(axis=0) >= 0
        if np.count_nonzero(keep) <= keep.size // 2:
            scores.shrink(keep)
            self.survey = survey._replace(urge=survey.urge[:, keep], free=survey.free[keep])

    def select(self) -> Indices:
        active, support = self.scores.active, int(np.count_nonzero(self.scores.support))
        block = select(self.survey, support, self.limit, self._previous[active])
        self._previous[:] = False
        self._previous[active[block]] = True
        return block

    def solve_block(self, block: Indices) -> Step:
        gap, whole = self.survey.gap, block.size == self.scores.active.size
        tol = max(min(max(AIM * self.goal, gap * INNER ** (1 + whole)), gap / 2), 0.0)
        square, steps_left = self.scores.square(block), float(self.budget.max_steps - self.steps)
        return self.dual.solve_block(self.scores, block, square, tol, steps_left)

    def move(self, block: Indices, step: Step) -> None:
        rows = self.scores.active[block]
        old, before = self.scores.coef[:, rows], self.scores.values[:, rows]
        self.scores.move(block, step.coef)
        quadratic = np.vdot(step.coef - old, before + self.scores.values[:, rows]) / 2
        self._gained += self.dual.linear_gain(rows, old, step.coef) - quadratic
        self.steps, self._settled = self.steps + step.steps, False
        self._work += block.size * self.scores.active.size * self.scores.embedding.cost
        self._watch_progress(step.solved)

    def certify(self, report: Floats) -> None:
        if not self._settled:
            self.scores.wake()
            self._settle()
        self.dual.certify(self.scores, report)
        converged = report[GAP] <= self.budget.tol
        report[OUTCOME] = Outcome.CONVERGED if converged else self.outcome or Outcome.STALLED
        report[STEPS] = self.steps

    def _settle(self) -> None:
        """Refine until every value that is left is provably clear of the gap and the offset."""
        self.scores.refine_support()
        # A violation is a difference of two values, each within the doubt.
        doubt = self.scores.doubt() * min(len(self.scores.coef), 2)
        while True:
            urge = self.dual.survey(self.scores).urge.max(axis=0)
            held_out = (urge == -np.inf) & self.budget.held_out_values
            if not self.scores.refine((urge + doubt >= 0) | held_out):
                break
        self._settled = True

    def _watch_progress(self, solved: bool) -> None:
        self._idle_rounds += 1
        if self._gained > (1 + 1e-12) * self._best_gain:
            self._best_gain, self._idle_rounds = self._gained, 0
        if self.survey.gap < 0.9 * self._best_gap:
            self._best_gap, self._idle_rounds = self.survey.gap, 0
        # Float32 allows Newton only a coarse ridge, and SMO then crawls.
        self._unsolved_blocks += not solved and self.scores.is_rough
        if self._idle_rounds >= PATIENCE or self._unsolved_blocks >= 2:
            self._out_of_precision()

    def _out_of_precision(self) -> None:
        if not self.scores.is_rough:
            self.outcome = Outcome.STALLED
            return
        self.scores.abandon_float32()
        self._idle_rounds = self._unsolved_blocks = self._failed_confirmations = 0
        self._settled, self._best_gap, self._best_gain = False, math.inf, self._gained
        self.gap()
