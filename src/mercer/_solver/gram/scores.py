"""The scores coef @ K of one problem, kept up to date cheaply and made exact on request."""

import numpy as np

from mercer._evaluators.base import KernelEvaluator
from mercer._loops.tiles import FLOAT32_SUM
from mercer._solver.gram.cache import Gram, KernelRows, Workspace, open_rows
from mercer._utils.arrays import EPSILON, EPSILON32, PADDING, Floats, Indices, Mask, in_use


def summation_error(travel: float, largest_value: float, uses_float32: bool) -> float:
    """Bound the rounding that a score gathers while the coefficients move so far in all."""
    if uses_float32:  # tanh can be larger than its diagonal, but not than 1
        return float(1.01 * FLOAT32_SUM * travel * max(largest_value, 1))
    return float(1000 * EPSILON * travel * largest_value)


class Scores:
    """Holds `values = coef @ K`, both (functions, variables).

    Only the `active` variables follow each move, in float32 kernel values where the Gram source has
    them. The others are shrunk, and catch up on `unshrink`. Refining replaces values by float64 ones, and
    `error_bound` bounds the error of the rest.
    """

    active: Indices
    kernel_rows: KernelRows

    def __init__(self, gram: Gram, samples: Indices, coef: Floats, workspace: Workspace) -> None:
        self.gram, self.samples, self.coef, self._workspace = gram, samples, coef, workspace
        self.evaluator = gram.float32 or gram.exact
        self.diagonal = gram.exact.diagonal[samples]
        self.refined = np.zeros(samples.size, bool)
        self._shrunk: list[tuple[Indices, Floats]] = []  # variables, and the coefficients they know
        self._anchor = np.zeros_like(coef)  # the coefficients at the last refinement
        self._anchor_values = np.zeros_like(coef)
        self._travel = np.abs(coef).sum(axis=0)  # how far each variable has moved in all
        self._error_rate: float | None = None  # once it has been measured
        self._activate_all()
        # Where two variables share each sample, a cold start gives them opposite coefficients.
        cancels = len(coef) == 1 and not (
            self.support.any() and np.bincount(samples, coef[0]).any()
        )
        self.values = self.kernel_rows.product(self.active, 0 * coef if cancels else coef)

    def keep(self) -> None:
        """With all variables active, leave these scores for a further solve, such as a tighter one."""
        self.coef, self._workspace.scores = self.coef.copy(), self

    def resume(self, samples: Indices, coef: Floats) -> bool:
        """After `keep`, take up these coefficients, if the scores are theirs."""
        if same := np.array_equal(self.samples, samples) and np.array_equal(self.coef, coef):
            self.coef = coef
            self._activate_all()
        return same

    @property
    def uses_float32(self) -> bool:
        return self.evaluator is not self.gram.exact

    @property
    def all_active(self) -> bool:
        return not self._shrunk

    @property
    def active_rows(self) -> Indices | slice:
        return slice(None) if self.all_active else self.active

    @property
    def support(self) -> Mask:
        return in_use(self.coef)

    def move(self, working_set: Indices, coef: Floats) -> None:
        """Give new coefficients to these positions in `active`."""
        variables = self.active[working_set]
        change = coef - self.coef[:, variables]
        self.coef[:, variables] = coef
        for values, more in zip(
            self.values, self.kernel_rows.product(working_set, change), strict=True
        ):
            values[self.active_rows] += more
        self._travel[variables] += np.abs(change).sum(axis=0)

    def shrink(self, keep: Mask) -> None:
        self._shrunk.append((self.active[~keep], self.coef.copy()))
        self.active, self.kernel_rows = self.active[keep], self.kernel_rows.shrunk_to(keep)

    def unshrink(self) -> None:
        if self.all_active:
            return
        for variables, known in self._shrunk:
            self.values[:, variables] += self._product(self.evaluator, variables, self.coef - known)
        self._shrunk.clear()
        self._activate_all()

    def skipped(self) -> float:
        """Bound what the skipped kernel values would add to a difference of two scores."""
        local = self.gram.exact.local
        return 0.0 if local is None else float(2 * 2**local.floor * np.abs(self.coef).sum())

    def error_estimate(self, gap: float = np.inf) -> float:
        """Estimate the error that float32 has put into a refined value since it was refined.

        Under a narrow kernel that is far too low, so as the gap nears it a few values are checked.
        """
        change = float(np.linalg.norm((self.coef - self._anchor) * self.diagonal))
        if self._error_rate is None and change and gap < 300 * EPSILON32 * change:
            some = self.active[:: self.active.size // PADDING + 1]
            errors = self._product(self.gram.exact, some, self.coef) - self.values[:, some]
            self._error_rate = max(2 * np.abs(errors).max() / change, EPSILON32)
        return (self._error_rate or EPSILON32) * change

    def refine_support(self) -> None:
        """Make exact the values of the support vectors, and of all that were refined before."""
        change, known = self.coef - self._anchor, np.flatnonzero(self.refined)
        # An update is cheaper than starting again, and as exact while it is the smaller sum.
        if np.abs(change).sum() < np.abs(self.coef).sum():
            update = self._product(self.gram.exact, known, change)
            self.values[:, known] = self._anchor_values[:, known] + update
        else:
            self.values[:, known] = self._product(self.gram.exact, known, self.coef)
        self._anchor, self._anchor_values = self.coef.copy(), self.values.copy()
        self.refine(self.support)

    def refine(self, wanted: Mask) -> bool:
        """After `refine_support`, make more values exact. Return whether any was new."""
        variables = np.flatnonzero(wanted & ~self.refined)
        values = self._product(self.gram.exact, variables, self.coef)
        self.values[:, variables] = self._anchor_values[:, variables] = values
        self.refined[variables] = True
        return variables.size > 0

    def error_bound(self) -> Floats:
        """Bound the error of each value that has never been refined."""
        largest = np.abs(self.diagonal).max()
        drift = summation_error(self._travel.sum(), largest, self.uses_float32) + self.skipped()
        if not self.uses_float32:
            return np.full(self.samples.size, drift)
        # Where a float32 kernel value is the same each time, its errors cancel as a coefficient
        # returns, and only the coefficients as they now stand count.
        size = np.abs(self.coef).sum(axis=0) if self.gram.exact.repeatable else self._travel
        error = self.evaluator.error[self.samples]
        return np.asarray(error * size.sum() + error @ size + drift)

    def abandon_float32(self) -> None:
        self.evaluator = self.gram.exact
        self._shrunk.clear()
        self._travel = np.abs(self.coef).sum(axis=0)
        self._activate_all()
        self.values[:] = self.kernel_rows.product(self.active, self.coef)

    def closing_work(self) -> float:
        """Estimate the nanoseconds that it would take to unshrink and refine."""
        if self.gram.exact.is_linear:
            return 0.0
        support = np.count_nonzero(self.support)
        shrunk = self.samples.size - self.active.size
        return float(support * (support * self.gram.exact.cost + shrunk * self.evaluator.cost))

    def _activate_all(self) -> None:
        self.active = np.arange(self.samples.size)
        self.kernel_rows = open_rows(self.gram, self.evaluator, self.samples, self._workspace)

    def _product(self, evaluator: KernelEvaluator, variables: Indices, coef: Floats) -> Floats:
        if self.all_active and evaluator is self.evaluator:
            used = np.flatnonzero(in_use(coef))
            if self.kernel_rows.count_misses(used) * self.samples.size < used.size * variables.size:
                return self.kernel_rows.product(self.active, coef)[:, variables]
        return self.gram.product(evaluator, self.samples[variables], self.samples, coef)
