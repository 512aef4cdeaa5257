"""Approximate a model on a given number of points, and measure the result on held-out rows.

Adding z lowers |f - g|^2 by (f(z) - g(z))^2 / (the part of K(z, z) that is outside the span).

They come from a pool, which orthogonal matching pursuit chooses in the kernel's own space.
"""

from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from mercer._compression.least_squares import moved, ranked
from mercer._compression.original import MOST_VALUES, Approximation, Original, RowValues
from mercer._evaluators.tiling import dense_dual_coef
from mercer._model.expansion import Expansion
from mercer._model.model import Model
from mercer._model.output import Regression
from mercer._utils.arrays import EPSILON, Array, Floats, Indices, Mask, Samples, spans, sums_by
from mercer._utils.linalg import pivoted_cholesky
from mercer._utils.samples import count, take, weighted_order

# A round picks a batch from a shortlist, so that all candidates are updated by one matrix product.
BATCH, SHORTLIST, STRETCH = 32, 256, 2048
DEPENDENT = 1e-10  # of K(z, z): a point with less than this outside the span is in it
MOST_CANDIDATES = 2**15
FEWEST_FITTED, MOST_FITTED, ROWS_PER_POINT = 16_000, 54_000, 24
MOST_ROWS = 60_000  # of a sample: those that are fitted, and a tenth held out
RARE_HELD_OUT = 200  # rows of a class, which can show an agreement of 0.995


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


class SizeTrial(NamedTuple):
    size: int
    agreement: float
    approximation: Approximation


def _rows_for(size: int) -> int:
    return min(max(ROWS_PER_POINT * size, FEWEST_FITTED), MOST_FITTED)


def _ranks_within(classes: Indices) -> Indices:
    """Number the rows of each class from 0."""
    order, counts = np.argsort(classes, kind="stable"), np.bincount(classes)
    ranks = np.empty(classes.size, np.intp)
    ranks[order] = np.arange(classes.size) - np.repeat(np.cumsum(counts) - counts, counts)
    return ranks


def _held_out(classes: Indices, most: int) -> Mask:
    """Hold out a tenth of each class, or a fifth of few rows, and more of a rare class."""
    counts, share = np.bincount(classes), min(max(1000 / classes.size, 1 / 10), 1 / 5)
    wanted = share * counts
    if counts.size > 1:
        wanted = np.maximum(wanted, np.minimum(counts / 3, RARE_HELD_OUT))
    wanted[counts.argmax()] = max(wanted.max(), 1)
    return np.asarray(_ranks_within(classes) < np.minimum(wanted.astype(np.intp), most)[classes])


def _rare_first(classes: Indices) -> Indices:
    """Order the rows so that any first part has as many of each class as there are."""
    return np.argsort(_ranks_within(classes), kind="stable")


def _least_share(same: Mask, labels: Array) -> float:
    classes = np.unique(labels, return_inverse=True)[1]
    return float((np.bincount(classes, same) / np.bincount(classes)).min())


class Reduction:
    def __init__(self, original: Original, X: Samples | None, at_least: int, at_most: int) -> None:
        """Prepare for a range of sizes. Without X the sample is the points themselves."""
        self.original = original
        rows_at = original.own_rows if X is None else partial(take, X)
        size = original.size if X is None else count(X)
        order = np.random.default_rng(0).permutation(size)
        self._rows, self._has_rows = rows_at(order), X is not None
        self._expected = original.model.on("cpu").predict(self._rows, original.threads.count)
        classes = np.zeros(size, np.intp)
        if self._has_rows and not isinstance(original.model.output, Regression):
            classes = np.unique(self._expected, return_inverse=True)[1]
        self._held = _held_out(classes, most=size if self._has_rows else size - at_least)
        self.held_out = int(self._held.sum())
        held_points = np.zeros(0, np.intp) if self._has_rows else order[self._held]
        self._candidates = PoolCandidates(original, held_points)
        self.largest = min(self._candidates.positions.size, original.size - 1, at_most)
        most = min(_rows_for(self.largest), MOST_VALUES // original.functions)
        fitted = order[~self._held][_rare_first(classes[~self._held])]
        self._sample = original.sample(rows_at(fitted[:most]))

    def trials(self, size: int, halvings: bool) -> list[SizeTrial]:
        """Return the model of this size, after those on half its points, a quarter and so on."""
        original = self.original
        pool = self._candidates.pool(max(size + min(size, 2048), min(4 * size, 1024), 64))
        if not pool.size:  # every K(z, z) is 0, so any point does as well as all
            pool = self._candidates.positions[:1]
        sample = self._sample.subset(slice(_rows_for(size)))
        ranking = ranked(original, pool, sample, size)
        size = ranking.positions.size
        sizes = [size >> shift for shift in range(size.bit_length() if halvings else 1)]
        *smaller, last = (self._trial(ranking.solution(original, each)) for each in sizes[::-1])
        if (further := moved(original, last.approximation, sample)) is not None:
            last = max(self._trial(further), last, key=lambda trial: trial.agreement)
        return [*smaller, last]

    def model(self, small: Approximation) -> Model:
        model, dual_coef = self.original.model, dense_dual_coef(small.coef)
        intercepts = model.expansion.intercepts + small.shifts
        expansion = Expansion(self.original.kernel, small.points, dual_coef, intercepts)
        return replace(model, expansion=expansion, training=None)

    def _trial(self, small: Approximation) -> SizeTrial:
        """The agreement is the least share of equal predictions in a class, or for a regressor R^2."""
        model, held, threads = self.model(small), self._held, self.original.threads.count
        if not isinstance(model.output, Regression):
            expected, predicted = self._expected, model.predict(self._rows, threads)
            same = predicted == expected
            shares = [_least_share(same[held], expected[held])]
            if self._has_rows:  # a rare class has few held-out rows, and must not gain rows either
                shares += [_least_share(same, expected), _least_share(same, predicted)]
            return SizeTrial(len(small.coef), min(shares), small)
        expected = self._expected[held]
        predicted = model.predict(take(self._rows, np.flatnonzero(held)), threads)
        unit = np.abs(expected).max() or 1.0  # keeps the squares finite
        spread = max(np.var(expected / unit), EPSILON)  # so that a constant can be matched
        unexplained = np.mean(((predicted - expected) / unit) ** 2) / spread
        return SizeTrial(len(small.coef), float(1 - unexplained), small)
