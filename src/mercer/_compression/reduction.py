"""Approximate a model on a given number of points, and measure the result on held-out rows."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mercer._arrays import EPSILON, Indices, Samples
from mercer._compression.elimination import ranked
from mercer._compression.moving import moved
from mercer._compression.original import MOST_VALUES, Approximation, Original
from mercer._compression.pool import Candidates
from mercer._loops.points import DualCoef
from mercer._model.expansion import Expansion
from mercer._model.model import Model
from mercer._model.output import Regression
from mercer._samples import count, take

FEWEST_FITTED, MOST_FITTED, ROWS_PER_POINT = 16_000, 54_000, 24
MOST_ROWS = 60_000  # of a sample: those that are fitted, and a tenth held out


class Trial(NamedTuple):
    size: int
    agreement: float
    approximation: Approximation


def _rows_for(size: int) -> int:
    return min(max(ROWS_PER_POINT * size, FEWEST_FITTED), MOST_FITTED)


class Reduction:
    def __init__(self, original: Original, X: Samples | None, at_least: int, at_most: int) -> None:
        """Prepare for a range of sizes. Without X the sample is the points themselves."""
        self.original = original
        rows_at = original.own_rows if X is None else partial(take, X)
        size = original.size if X is None else count(X)
        order = np.random.default_rng(0).permutation(size)
        self.held_out = max(min(size // 5, 1000), size // 10, 1)
        if X is None:
            self.held_out = min(self.held_out, size - at_least)
        held, fitted = order[: self.held_out], order[self.held_out :]
        self._candidates = Candidates(original, held if X is None else held[:0])
        self.largest = min(self._candidates.positions.size, original.size - 1, at_most)
        self._held = rows_at(held)
        self._expected = original.model.on("cpu").predict(self._held, original.threads.count)
        most = min(_rows_for(self.largest), MOST_VALUES // original.functions)
        self._sample = original.sample(rows_at(fitted[:most]))

    def trials(self, size: int, halvings: bool) -> list[Trial]:
        """Return the model of this size, after those on half its points, a quarter and so on."""
        original = self.original
        pool = self._candidates.pool(max(size + min(size, 2048), min(4 * size, 1024), 64))
        if not pool.size:  # every K(z, z) is 0, so any point does as well as all
            pool = self._candidates.positions[:1]
        sample = self._sample.first(_rows_for(size))
        ranking = ranked(original, pool, sample, size)
        size = ranking.positions.size
        sizes = [size >> shift for shift in range(size.bit_length() if halvings else 1)]
        *smaller, last = (self._trial(ranking.solution(original, each)) for each in sizes[::-1])
        if (further := moved(original, last.approximation, sample)) is not None:
            last = max(self._trial(further), last, key=lambda trial: trial.agreement)
        return [*smaller, last]

    def model(self, small: Approximation) -> Model:
        (size, total), model = small.coef.shape, self.original.model
        starts: Indices = np.arange(size + 1) * total
        dual_coef = DualCoef(starts, np.tile(np.arange(total), size), small.coef.flatten(), total)
        intercepts = model.expansion.intercepts + small.shifts
        expansion = Expansion(self.original.kernel, small.points, dual_coef, intercepts)
        return replace(model, expansion=expansion, training=None)

    def _trial(self, small: Approximation) -> Trial:
        """The agreement is the share of equal predictions, or for a regressor R^2."""
        model, expected = self.model(small), self._expected
        predicted = model.predict(self._held, self.original.threads.count)
        if not isinstance(model.output, Regression):
            return Trial(len(small.coef), float(np.mean(predicted == expected)), small)
        unit = np.abs(expected).max() or 1.0  # keeps the squares finite
        spread = max(np.var(expected / unit), EPSILON)  # so that a constant can be matched
        unexplained = np.mean(((predicted - expected) / unit) ** 2) / spread
        return Trial(len(small.coef), float(1 - unexplained), small)
