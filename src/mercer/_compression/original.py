"""The model that is to be compressed, as kernel values and function values at given rows."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.tiling import block_of
from mercer._model.expansion import finite
from mercer._model.model import Model
from mercer._model.output import Novelty
from mercer._model.sums import Sums
from mercer._utils.arrays import Floats, Indices, Samples, spans
from mercer._utils.linalg import is_symmetric, negative_eigenvalue
from mercer._utils.samples import count, evenly_spaced, take
from mercer._utils.threads import Threads
from mercer.kernels import Precomputed
from mercer.kernels._base import evaluator_for

CHUNK = 1024  # rows at a time
MOST_VALUES = 2**25  # in one matrix that has a side as long as the data
EXAMINED = 1024  # points, on which a kernel that nobody has vouched for must be semidefinite
ROUNDING = 1e-10  # relative: a negative eigenvalue or an asymmetry this small shows nothing


class RowValues(NamedTuple):
    rows: Samples
    sums: Floats  # (functions, rows): the original's values without their intercepts

    def subset(self, rows: Indices | slice) -> "RowValues":
        return RowValues(take(self.rows, rows), self.sums[:, rows])


class Approximation(NamedTuple):
    points: Samples
    rows: Samples  # the points as samples, which differ only for a precomputed kernel
    coef: Floats  # (points, functions)
    shifts: Floats  # of the intercepts


class Original:
    def __init__(self, model: Model, X: Samples | None, threads: Threads) -> None:
        self.model, self.threads = model, threads
        self._X: Samples = X
        self.kernel, self.points = model.expansion.kernel, model.expansion.points
        self.size, self.functions = count(self.points), model.expansion.intercepts.size
        self.evaluator = evaluator_for(self.kernel, self.points)
        self._sums = Sums(self.evaluator, model.expansion.dual_coef)
        # Far from the data only the intercept is left, and a one-class model must go on rejecting.
        self.refits_intercepts = not isinstance(model.output, Novelty)

    def own_rows(self, positions: Indices) -> Samples:
        """Return these points as samples. A precomputed kernel's are rows of its training matrix."""
        points = take(self.points, positions)
        return take(self._X, points) if isinstance(self.kernel, Precomputed) else points

    def centre(self, values: Floats) -> Floats:
        """Return each row's mean, which a refitted intercept absorbs, or zeros if there is none."""
        return values.mean(axis=1) if self.refits_intercepts else np.zeros(len(values))

    def query(self, rows: Samples) -> KernelEvaluator:
        self.threads.check()
        return self.evaluator.for_queries(rows)

    def sample(self, rows: Samples) -> RowValues:
        sums, zeros = np.empty((self.functions, count(rows))), np.zeros(self.functions)
        for part in spans(count(rows), 4 * CHUNK):
            query = self.query(take(rows, part))
            sums[:, part] = self._sums.exact(query, np.arange(query.size), zeros, self.threads)
        return RowValues(rows, finite(sums, self.kernel))

    def block(
        self, query: KernelEvaluator, positions: Indices, among: Indices | None = None
    ) -> Floats:
        """Return the kernel's (points, rows) values, at all of the query's rows or `among` them."""
        rows = np.arange(query.size) if among is None else among
        return finite(block_of(query, rows, self.evaluator, positions, self.threads), self.kernel)

    @cached_property
    def diagonal(self) -> Floats:
        """K(z, z) for each point, where `is_semidefinite`."""
        if isinstance(self.kernel, Precomputed):
            return np.asarray(np.asarray(self._X)[self.points, self.points], np.float64)
        return self.evaluator.diagonal

    @cached_property
    def is_semidefinite(self) -> bool:
        """Whether the kernel is known to be, or is seen to be on a sample of the points.

        A convex fit is not enough, since that needs only a conditionally semidefinite kernel.
        """
        if self.kernel.is_psd is not None:
            return bool(self.kernel.is_psd)
        if isinstance(self.kernel, Precomputed) and count(self._X) != self.model.n_features:
            return False
        some = evenly_spaced(np.arange(self.size), EXAMINED)
        square = self.block(self.query(self.own_rows(some)), some)
        # This also tells a precomputed kernel's training matrix from as many other rows.
        if not self.model.convex or not is_symmetric(square, ROUNDING):
            return False
        return self.threads.interruptibly(lambda: negative_eigenvalue(square, ROUNDING)) is None
