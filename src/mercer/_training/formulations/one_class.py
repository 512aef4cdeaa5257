"""The one-class problem."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mercer._model.output import Novelty
from mercer._solver.problem import Problems, Request
from mercer._training.formulations.base import Formulation, Run, Solution
from mercer._training.formulations.layout import Layout
from mercer._utils.arrays import Indices

ROUNDING = 1e-11  # relative; above the error of any kernel's formula, so prediction agrees


@dataclass(frozen=True, kw_only=True)
class OneClassFormulation(Formulation):
    """Maximise -a.K.a / 2 with 0 <= a <= weight and sum(a) = nu W, where W is the total weight."""

    nu: float
    path, starts_at_zero = ("nu",), False
    subsampled = False  # its threshold would reject far more than a share nu of the other rows

    def state(self, layout: Layout, ids: Indices) -> Problems:
        indptr, rows, _ = layout.members(ids)
        upper, zeros = layout.weights[rows], np.zeros(rows.size)
        return Problems.in_box(indptr, rows, zeros, zeros, upper, total=self.nu * upper.sum())

    def output(self, layout: Layout) -> Novelty:
        return Novelty()

    def requests(self, run: Run) -> Iterator[Request]:
        yield Request(min(run.box.totals[0, 0], 1.0))  # the scores shrink with the total

    def finish(self, run: Run) -> Solution:
        reports, upper, total = run.solutions.reports, run.box.upper, run.box.totals[0, 0]
        if reports.gap[0] == np.inf:  # out of time, with an intercept from a sample
            return super().finish(run)
        # Only rows at their bound may be rejected, and those hold at most a share nu of the weight.
        coef, scores = run.solutions.coef[0], run.solutions.scores[0]
        inliers = scores[coef < upper]
        threshold = inliers.min() if inliers.size else scores.max()
        size = coef @ np.sqrt(np.abs(run.diagonal()[run.layout.rows]))
        threshold -= ROUNDING * (abs(threshold) + size * (size / total))
        shortfall = threshold - scores
        reports.intercept[0] = -threshold
        reports.gap[0] /= min(total, 1.0)
        reports.duality_gap[0] = upper @ np.maximum(shortfall, 0) - coef @ shortfall
        return super().finish(run)
