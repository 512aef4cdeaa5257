"""The scores coef @ K of one problem, kept up to date cheaply and made exact on request."""

import numpy as np

from mercer._arrays import EPSILON, EPSILON32, Array, Floats, Indices, Mask
from mercer._embedding.base import Embedding
from mercer._gram.source import Gram, Workspace
from mercer._gram.views import View, open_view


class Scores:
    """Holds `values = coef @ K`, both (functions, variables).

    Only the `active` variables follow each move, in float32 kernel values where the Gram source has
    them. The others sleep, and catch up on waking. Refining replaces values by float64 ones, and
    `doubt` bounds the error of the rest.
    """

    active: Indices
    view: View

    def __init__(self, gram: Gram, samples: Indices, coef: Floats, workspace: Workspace) -> None:
        self.gram, self.samples, self.coef, self._workspace = gram, samples, coef, workspace
        self.embedding = gram.rough or gram.exact
        self.diagonal = gram.exact.diagonal[samples]
        self.refined = np.zeros(samples.size, bool)
        self._asleep: list[tuple[Indices, Floats]] = []  # variables, and the coefficients they know
        self._anchor = np.zeros_like(coef)  # the coefficients at the last refinement
        self._anchor_values = np.zeros_like(coef)
        self._travel = np.abs(coef).sum(axis=0)  # how far each variable has moved in all
        self._activate_all()
        # Where two variables share each sample, a cold start gives them opposite coefficients.
        cancels = len(coef) == 1 and not np.bincount(samples, coef[0]).any()
        self.values = np.zeros_like(coef) if cancels else self.view.product(self.active, coef)

    @property
    def is_rough(self) -> bool:
        return self.embedding is not self.gram.exact

    @property
    def is_awake(self) -> bool:
        return not self._asleep

    @property
    def support(self) -> Mask:
        return np.asarray(self.coef.any(axis=0))

    def square(self, block: Indices, whole_rows: bool) -> Array:
        """Return the kernel values among these positions in `active`, if so from cached rows."""
        return self.view.square(block) if whole_rows else View.square(self.view, block)

    def move(self, block: Indices, coef: Floats) -> None:
        """Give new coefficients to these positions in `active`."""
        variables = self.active[block]
        change = coef - self.coef[:, variables]
        self.coef[:, variables] = coef
        self.values[:, slice(None) if self.is_awake else self.active] += self.view.product(
            block, change
        )
        self._travel[variables] += np.abs(change).sum(axis=0)

    def shrink(self, keep: Mask) -> None:
        self._asleep.append((self.active[~keep], self.coef.copy()))
        self.active, self.view = self.active[keep], self.view.narrowed(keep)

    def wake(self) -> None:
        if self.is_awake:
            return
        for variables, known in self._asleep:
            self.values[:, variables] += self._product(self.embedding, variables, self.coef - known)
        self._asleep.clear()
        self._activate_all()

    def noise(self) -> float:
        """Estimate the error that float32 has put into a refined value since it was refined."""
        return float(EPSILON32 * np.linalg.norm((self.coef - self._anchor) * self.diagonal))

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

    def doubt(self) -> Floats:
        """Bound the error of each value that has never been refined."""
        drift = 1000 * EPSILON * self._travel.sum() * np.abs(self.diagonal).max()
        if not self.is_rough:
            return np.full(self.samples.size, drift)
        # Where a float32 kernel value is the same each time, its errors cancel as a coefficient
        # returns, and only the coefficients as they now stand count.
        size = np.abs(self.coef).sum(axis=0) if self.gram.exact.repeatable else self._travel
        error = self.embedding.error[self.samples]
        bound: Floats = error * size.sum() + error @ size + drift
        return bound

    def abandon_float32(self) -> None:
        self.embedding = self.gram.exact
        self._asleep.clear()
        self._travel = np.abs(self.coef).sum(axis=0)
        self._activate_all()
        self.values[:] = self.view.product(self.active, self.coef)

    def closing_work(self) -> float:
        """Estimate the nanoseconds that it would take to wake and refine."""
        if self.gram.exact.has_normal:
            return 0.0
        support = np.count_nonzero(self.support)
        asleep = self.samples.size - self.active.size
        return float(support * (support * self.gram.exact.cost + asleep * self.embedding.cost))

    def _activate_all(self) -> None:
        self.active = np.arange(self.samples.size)
        self.view = open_view(self.gram, self.embedding, self.samples, self._workspace)

    def _product(self, embedding: Embedding, variables: Indices, coef: Floats) -> Floats:
        if self.is_awake and embedding is self.embedding:
            used = np.flatnonzero(coef.any(axis=0))
            if self.view.lacks(used) * self.samples.size < used.size * variables.size:
                return self.view.product(self.active, coef)[:, variables]
        return self.gram.product(embedding, self.samples[variables], self.samples, coef)
