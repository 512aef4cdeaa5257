"""Choose a pool of the model's points by orthogonal matching pursuit in the kernel's own space.

Adding z lowers |f - g|^2 by (f(z) - g(z))^2 / (the part of K(z, z) that is outside the span).
"""

from functools import cached_property

import numpy as np
from scipy import linalg

from mercer._arrays import Floats, Indices, spans, sums_by
from mercer._compression.original import MOST_VALUES, Original, RowValues
from mercer._linalg import pivoted_cholesky
from mercer._samples import weighted_order

# A round picks a batch from a shortlist, so that all candidates are updated by one matrix product.
BATCH, SHORTLIST, STRETCH = 32, 256, 2048
DEPENDENT = 1e-10  # of K(z, z): a point with less than this outside the span is in it
MOST_CANDIDATES = 2**15


class PoolCandidates:
    def __init__(self, original: Original, excluded: Indices) -> None:
        """They are drawn without replacement, each in proportion to its coefficients."""
        starts, _, values, _ = original.model.expansion.dual_coef
        owners = np.repeat(np.arange(original.size), np.diff(starts))
        mass = sums_by(owners, np.abs(values), original.size)
        order = weighted_order(mass, np.random.default_rng(1))
        most = min(MOST_CANDIDATES, MOST_VALUES // original.functions)
        self._original, self.positions = original, order[~np.isin(order, excluded)][:most]

    @cached_property
    def _sample(self) -> RowValues:
        return self._original.sample(self._original.own_rows(self.positions))

    def pool(self, size: int) -> Indices:
        """Return the positions of up to so many points."""
        if not self._original.is_semidefinite:
            return self.positions[: 2 * size]  # twice as many, since they are only drawn
        sample, positions = self._sample, self.positions
        if (considered := max(MOST_VALUES // size, size + size // 4)) < positions.size:
            kept = self._leaders_first[:considered]
            sample, positions = sample.subset(kept), positions[kept]
        return positions[_pursue(self._original, sample, positions, min(size, positions.size))]

    @cached_property
    def _leaders_first(self) -> Indices:
        """A draw alone would lose isolated points, for which no others can stand in."""
        size = min(MOST_VALUES // self.positions.size, self.positions.size)
        leaders = _pursue(self._original, self._sample, self.positions, size)
        return np.concatenate([leaders, np.setdiff1d(np.arange(self.positions.size), leaders)])


def _pursue(original: Original, sample: RowValues, positions: Indices, size: int) -> Indices:
    """Return places in `positions`."""
    query, rng = original.query(sample.rows), np.random.default_rng(0)
    residuals, left = sample.sums.T.copy(), original.diagonal[positions]
    features, floor, chosen = np.empty((size, positions.size)), DEPENDENT * left, list[int]()
    while (done := len(chosen)) < size and (usable := np.flatnonzero(left > floor)).size:
        gains = np.einsum("ij,ij->i", residuals, residuals)[usable] / left[usable]
        # Drawn by their gains, since the very best are apt to be neighbours.
        listed = usable[weighted_order(gains, rng)[:SHORTLIST]]
        known = features[:done, listed]
        square = original.block(query, positions[listed], listed) - known.T @ known
        square[np.diag_indices(listed.size)] = left[listed]
        most = min(BATCH, size - done)
        batch = pivoted_cholesky(square, residuals[listed], most, floor[listed], original.threads)
        chosen += (new := listed[batch.order]).tolist()
        added = features[done : len(chosen)]
        added[:] = original.block(query, positions[new])
        _orthonormalise(added, features[:done], new, batch.factor, original)
        residuals -= added.T @ batch.weights
        left -= np.einsum("ij,ij->j", added, added)
        left[new] = -np.inf
    return np.array(chosen, np.intp)


def _orthonormalise(
    added: Floats, earlier: Floats, new: Indices, factor: Floats, original: Original
) -> None:
    overlap = earlier[:, new].T

    def update(part: slice) -> None:
        outside = added[:, part] - overlap @ earlier[:, part]
        added[:, part] = linalg.solve_triangular(factor, outside, lower=True, check_finite=False)

    original.threads.map(update, spans(added.shape[1], STRETCH))
