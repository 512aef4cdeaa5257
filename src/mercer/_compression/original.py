"""The model that is to be compressed, as kernel values and function values at chunks of rows."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from mercer._arrays import Floats, Indices, Samples, aligned_empty, padded, spans
from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.tiling import fill_block
from mercer._model.model import Model
from mercer._model.sums import Sums
from mercer._samples import count, take
from mercer._threads import Threads
from mercer.kernels import Precomputed
from mercer.kernels._base import evaluator_for

CHUNK, CHUNK_VALUES = 1024, 2**21  # rows at a time, or fewer where there are many functions
EXAMINED = 1024  # points, on which a kernel that nobody has vouched for must be semidefinite
ROUNDING = 1e-10  # relative: a negative eigenvalue or an asymmetry this small shows nothing

RowsAt = Callable[[Indices], Samples]


class Original:
    def __init__(self, model: Model, X: Samples | None, threads: Threads) -> None:
        self.model, self.threads, self._X = model, threads, X
        self.kernel, self.points = model.expansion.kernel, model.expansion.points
        self.size, self.functions = count(self.points), model.expansion.intercepts.size
        self.evaluator = evaluator_for(self.kernel, self.points)
        self._sums = Sums(self.evaluator, model.expansion.dual_coef)

    def own_rows(self, positions: Indices) -> Samples:
        """Return these points as samples. A precomputed kernel's are rows of its training matrix."""
        points = take(self.points, positions)
        return take(self._X, points) if isinstance(self.kernel, Precomputed) else points

    def chunks(self, size: int) -> list[slice]:
        return spans(size, min(CHUNK, CHUNK_VALUES // self.functions + 1))

    def query(self, rows: Samples) -> KernelEvaluator:
        self.threads.check()
        return self.evaluator.for_queries(rows)

    def sums(self, query: KernelEvaluator) -> Floats:
        """Return the (functions, rows) values without their intercepts."""
        rows, zeros = np.arange(query.size), np.zeros(self.functions)
        return self._finite(self._sums.exact(query, rows, zeros, self.threads))

    def block(self, query: KernelEvaluator, positions: Indices) -> Floats:
        """Return the kernel's (points, rows) values."""
        out = aligned_empty((positions.size, padded(query.size)), np.float64)
        fill_block(query, np.arange(query.size), self.evaluator, positions, out, self.threads)
        return self._finite(out[:, : query.size])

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
        if not self.model.convex:
            return False
        if isinstance(self.kernel, Precomputed) and count(self._X) != self.model.n_features:
            return False
        some = np.arange(0, self.size, self.size // EXAMINED + 1)
        square = self.block(self.query(self.own_rows(some)), some)
        slack = ROUNDING * np.abs(square).max()
        # This also tells a precomputed kernel's training matrix from other rows, equally many.
        if np.abs(square - square.T).max() > slack:
            return False
        return bool(self.threads.interruptibly(lambda: np.linalg.eigvalsh(square))[0] >= -slack)

    def _finite(self, values: Floats) -> Floats:
        if not np.isfinite(values).all():
            raise ValueError(f"{self.kernel} overflows on these samples. Scale them as in training.")
        return values
