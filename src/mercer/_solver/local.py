"""A problem whose rows are all in this process."""

import math

import numpy as np

from mercer._arrays import EPSILON32, Floats, Indices
from mercer._gram.scores import Scores
from mercer._loops.notice import clock
from mercer._solver.decomposition import Standing, block_limit
from mercer._solver.dual import Dual, Step
from mercer._solver.selection import select


class LocalIterate:
    def __init__(self, dual: Dual, scores: Scores, held_out_values: bool) -> None:
        self.dual, self.scores, self._held_out_values = dual, scores, held_out_values
        self.wake, self.abandon_float32 = scores.wake, scores.abandon_float32
        self._previous = np.zeros(scores.samples.size, bool)
        self._greed = 1.0
        self._began, self._work = clock(), 0.0

    @property
    def is_rough(self) -> bool:
        return self.scores.is_rough

    @property
    def is_awake(self) -> bool:
        return self.scores.is_awake

    def survey(self) -> Standing:
        scores, dual = self.scores, self.dual
        scores.gram.threads.check()
        self._survey = dual.survey(scores)
        noise = max(scores.noise(), 4 * EPSILON32 * dual.kink) if scores.is_rough else 0.0
        return Standing(self._survey.gap, dual.rounding(scores), noise)

    def shrink(self) -> None:
        survey, scores = self._survey, self.scores
        if scores.view.is_roomy or scores.active.size <= 512:
            return
        keep = survey.urge.max(axis=0) >= 0
        if np.count_nonzero(keep) <= 0.75 * keep.size:
            scores.shrink(keep)
            self._survey = survey._replace(urge=survey.urge[:, keep], free=survey.free[keep])

    def select(self) -> tuple[Indices, bool]:
        active, support = self.scores.active, int(np.count_nonzero(self.scores.support))
        limit = int(min(block_limit(self.scores.gram.memory), max(math.sqrt(self._affordable), 16)))
        block = select(self._survey, support, limit, self._previous[active], self._greed)
        self._previous[:] = False
        self._previous[active[block]] = True
        return block, block.size == active.size

    def solve_block(self, block: Indices, tol: float, max_steps: float) -> Step:
        whole_rows = block.size * self.scores.active.size <= self._affordable
        square = self.scores.square(block, whole_rows)
        return self.dual.solve_block(self.scores, block, square, tol, max_steps)

    @property
    def _affordable(self) -> float:
        """The number of kernel values that would take half of the time that is left."""
        seconds = max(self.scores.gram.threads.seconds_left(), 0)
        return 0.5e9 * seconds / self.scores.embedding.cost

    def move(self, block: Indices, coef: Floats) -> float:
        scores, rows = self.scores, self.scores.active[block]
        old, before = scores.coef[:, rows], scores.values[:, rows]
        scores.move(block, coef)
        moved = (coef != old).any(axis=0)
        entered = moved[~self._survey.free[block]]
        if entered.size:  # go on taking the worst violators for as long as they do move
            self._greed = 1.0 if entered.mean() > 0.4 else 0.25
        self._work += (block.size**2 + moved.sum() * scores.active.size) * scores.embedding.cost
        quadratic = np.vdot(coef - old, before + scores.values[:, rows]) / 2
        return float(self.dual.linear_gain(rows, old, coef) - quadratic)

    def settle(self) -> None:
        """Refine until every score that is left is provably clear of the gap and the offset."""
        self.scores.refine_support()
        # A violation is a difference of two scores, each within the doubt.
        doubt = self.scores.doubt() * min(len(self.scores.coef), 2)
        while True:
            urge = self.dual.survey(self.scores).urge.max(axis=0)
            held_out = (urge == -np.inf) & self._held_out_values
            if not self.scores.refine((urge + doubt >= 0) | held_out):
                return

    def closing_time(self) -> float | None:
        if not self._work:
            return None
        return (clock() - self._began) / self._work * self.scores.closing_work()

    def certify(self, report: Floats) -> None:
        self.dual.certify(self.scores, report)
