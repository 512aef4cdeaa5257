"""A problem whose rows are all in this process, and the choice of its next working set."""

import numpy as np

from mercer._loops.compile_clock import clock
from mercer._loops.optimality import GAP
from mercer._solver.decomposition import Counts, KKTStatus, working_set_limit
from mercer._solver.dual import Dual, Step, Violations
from mercer._solver.gram.scores import Scores
from mercer._utils.arrays import EPSILON32, Floats, Indices, Mask

FEWEST_NEW, MOST_NEW = 128, 1024
MOSTLY = 0.6  # of the variables: their rows would cost more than a triangle of all


def count_new_variables(free: int, support: int, limit: int, active: int = 0) -> int:
    """A round moves every free variable and scans every active one, so it must bring in enough."""
    fewest = min(max(FEWEST_NEW, active // 60), MOST_NEW)
    most = max(MOST_NEW, active // 40)
    return min(max(fewest, free // 2, support // 4), most, limit // 2)


def select(
    found: Violations,
    support: int,
    limit: int,
    previous: Mask,
    greedy_fraction: float = 0.5,
    cached: Mask | None = None,
) -> Indices:
    """Return at most `limit` positions in order. `previous` marks those of the last working set.

    `greedy_fraction` is the share of the new variables that are chosen as the worst violators.
    Variables whose kernel rows are `cached` are the first to be kept.
    """
    violation, free = found.amounts, found.free
    count = int(np.count_nonzero(free))
    new = count_new_variables(count, support, limit, free.size)
    if free.size <= min(count + new // 2, limit):
        return np.arange(free.size)
    if count + new // 2 <= limit:
        chosen, new = free.copy(), min(new, limit - count)
    else:  # keep half of the last working set, or successive ones undo each other
        chosen, new, greedy_fraction = np.zeros_like(free), limit - limit // 2, 1.0
        kept = np.flatnonzero(free & previous)
        ranks = np.arange(kept.size) % (kept.size // (limit // 2) + 1)
        order = np.argsort(ranks if cached is None else ranks - limit * cached[kept], kind="stable")
        chosen[kept[order[: np.count_nonzero(ranks == 0)]]] = True
    for amounts in violation:
        eligible = true_violators(amounts, free) & ~chosen
        if not eligible.any():  # the other direction's violators need partners that can move far
            eligible = (amounts > 0) & ~chosen
        chosen[choose_violators(amounts, eligible, new // len(violation) - 1, greedy_fraction)] = (
            True
        )
        chosen[amounts.argmax()] = True
    return np.flatnonzero(chosen)


def typical_violation(violation: Floats, free: Mask) -> float:
    """Return that of the free variables, which stand at the intercept."""
    level = violation[free & (violation > -np.inf)]
    return float(max(np.partition(level, level.size // 2)[level.size // 2], 0)) if level.size else 0


def true_violators(violation: Floats, free: Mask) -> Mask:
    return violation > typical_violation(violation, free)


def choose_violators(
    violation: Floats, eligible: Mask, count: int, greedy_fraction: float = 0.5
) -> Indices:
    """Take the worst, and spread the rest evenly: in noisy data the worst are alike, and few move."""
    violators = np.flatnonzero(eligible)
    if violators.size <= count:
        return violators
    values, top = violation[violators], max(int(greedy_fraction * count), 1)
    worst = values > np.partition(values, -top)[-top]
    above, rest = violators[worst], violators[~worst]
    spread = np.arange(count - above.size) * rest.size // (count - above.size)
    return np.concatenate([above, rest[spread]])


class LocalIterate:
    def __init__(self, dual: Dual, scores: Scores, held_out_values: bool) -> None:
        self.dual, self.scores, self._held_out_values = dual, scores, held_out_values
        self.unshrink, self.abandon_float32 = scores.unshrink, scores.abandon_float32
        self._previous = np.zeros(scores.samples.size, bool)
        self._greedy_fraction = 1.0
        self._began, self._work = clock(), 0.0

    @property
    def uses_float32(self) -> bool:
        return self.scores.uses_float32

    @property
    def all_active(self) -> bool:
        return self.scores.all_active

    def kkt_violations(self) -> KKTStatus:
        scores, dual = self.scores, self.dual
        scores.gram.threads.check()
        self._violations = dual.kkt_violations(scores)
        error = 0.0
        if self.uses_float32:
            error = max(scores.error_estimate(self._violations.gap), 4 * EPSILON32 * dual.kink)
        return KKTStatus(self._violations.gap, dual.rounding(scores) + scores.skipped(), error)

    def counts(self) -> Counts:
        _, amounts, free = self._violations
        violators = np.any([true_violators(one_way, free) for one_way in amounts], axis=0) & ~free
        return Counts(*(int(kind.sum()) for kind in (self.scores.support, free, violators)))

    def shrink(self) -> None:
        found, scores = self._violations, self.scores
        if scores.kernel_rows.few_misses or scores.active.size <= 512:
            return
        keep = found.amounts.max(axis=0) >= 0
        if np.count_nonzero(keep) <= 0.75 * keep.size:
            scores.shrink(keep)
            self._violations = Violations(found.gap, found.amounts[:, keep], found.free[keep])

    def select(self) -> tuple[Indices, bool]:
        active, support = self.scores.active, int(np.count_nonzero(self.scores.support))
        if self._is_mostly_free():
            return np.arange(active.size), True
        limit = min(working_set_limit(self.scores.gram.memory), max(self._affordable**0.5, 16))
        previous, held = self._previous[active], self.scores.kernel_rows.held
        working_set = select(
            self._violations, support, int(limit), previous, self._greedy_fraction, held
        )
        self._previous[:] = False
        self._previous[active[working_set]] = True
        if held is not None:  # the order in which the square is cheapest
            working_set = working_set[np.argsort(~held[working_set], kind="stable")]
        return working_set, working_set.size == active.size

    def solve_block(self, working_set: Indices, tol: float, max_steps: float) -> Step:
        whole_rows = working_set.size * self.scores.active.size <= self._affordable
        square = self.scores.kernel_rows.square(working_set, whole_rows)
        return self.dual.solve_block(self.scores, working_set, square, tol, max_steps)

    def _is_mostly_free(self) -> bool:
        """Whether most rows will be needed again and again, so that all had better be one block."""
        size = self.scores.active.size
        if not self.scores.kernel_rows.suits_whole or size**2 > self._affordable:
            return False
        gap, amounts, free = self._violations
        far_out = [one_way > typical_violation(one_way, free) + gap / 8 for one_way in amounts]
        has_settled = 2 * np.count_nonzero(free) > np.count_nonzero(self.scores.support) > size / 20
        return bool(has_settled and np.mean(np.any([free, *far_out], axis=0)) > MOSTLY)

    @property
    def _affordable(self) -> float:
        """The number of kernel values that would take half of the time that is left."""
        seconds = max(self.scores.gram.threads.seconds_left(), 0)
        return 0.5e9 * seconds / self.scores.evaluator.cost

    def move(self, working_set: Indices, coef: Floats) -> float:
        scores, rows = self.scores, self.scores.active[working_set]
        old, before = scores.coef[:, rows], scores.values[:, rows]
        scores.move(working_set, coef)
        moved = (coef != old).any(axis=0)
        entered = moved[~self._violations.free[working_set]]
        if entered.size:  # go on taking the worst violators for as long as they do move
            self._greedy_fraction = 1.0 if entered.mean() > 0.4 else 0.25
        self._work += (rows.size**2 + moved.sum() * scores.active.size) * scores.evaluator.cost
        quadratic = np.vdot(coef - old, before + scores.values[:, rows]) / 2
        return float(self.dual.linear_gain(rows, old, coef) - quadratic)

    def refine_float64(self, tol: float) -> bool:
        """Refine until every score that is left is provably clear of the gap and the intercept."""
        # With several functions, a violation is a difference of two scores.
        scores, terms = self.scores, min(len(self.scores.coef), 2)
        likely_error = 2 * terms * scores.error_estimate()
        self._held_out_values |= likely_error > tol  # or folds would read float32's noise
        scores.refine_support()
        found = self._refine_within(likely_error)
        if found.gap > tol:  # the solve goes on, so a proof for the other scores would be wasted
            return False
        self._refine_within(terms * scores.error_bound())
        return True

    def _refine_within(self, error: Floats | float) -> Violations:
        while True:
            found = self.dual.kkt_violations(self.scores)
            violation = found.amounts.max(axis=0)
            held_out = (violation == -np.inf) & self._held_out_values
            if not self.scores.refine((violation + error >= 0) | held_out):
                return found

    def closing_time(self) -> float | None:
        if not self._work:
            return None
        return (clock() - self._began) / self._work * self.scores.closing_work()

    def certify(self, report: Floats) -> None:
        self.dual.certify(self.scores, report)
        report[GAP] += self.scores.skipped()
