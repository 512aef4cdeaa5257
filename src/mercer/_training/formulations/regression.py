"""Regression: a tube of given width, a quantile, or a given share of the rows outside the tube."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import make_scorer, mean_pinball_loss

from mercer._model.output import Regression
from mercer._solver.problem import Problems
from mercer._training.formulations.base import Formulation, InitialCoef, Run, Solution
from mercer._training.formulations.layout import Layout
from mercer._utils.arrays import Floats, Indices


class RegressorFormulation(Formulation):
    def output(self, layout: Layout) -> Regression:
        return Regression()


@dataclass(frozen=True, kw_only=True)
class EpsilonSVRFormulation(RegressorFormulation):
    """Maximise y.b - epsilon |b| - b.K.b / 2 with |b| <= C weight and sum(b) = 0.

    The squared loss has no bounds, and 1 / (2 C weight) on the diagonal of K.
    """

    epsilon: float
    squared: bool = False
    path = ("epsilon", "C")
    infeasible = (
        "C=inf asks for every row within epsilon={0.epsilon:g} of the function, which this kernel "
        "cannot do in float64. Use a finite C or a larger epsilon."
    )

    def state(self, layout: Layout, ids: Indices) -> Problems:
        indptr, rows, y = layout.members(ids)
        costs = self.C * layout.weights[rows]
        box = Problems.in_box(indptr, rows, y, -costs, costs, epsilon=self.epsilon)
        return box.squared() if self.squared else box


@dataclass(frozen=True, kw_only=True)
class QuantileFormulation(RegressorFormulation):
    """Maximise y.b - b.K.b / 2 with C (quantile - 1) <= b / weight <= C quantile and sum(b) = 0."""

    quantile: float

    def state(self, layout: Layout, ids: Indices) -> Problems:
        indptr, rows, y = layout.members(ids)
        costs = self.C * layout.weights[rows]
        return Problems.in_box(indptr, rows, y, (self.quantile - 1) * costs, self.quantile * costs)

    def constants(self, layout: Layout) -> Floats:
        return np.quantile(layout.y, [self.quantile], weights=layout.weights, method="inverted_cdf")

    def scorer(self) -> Any:
        return make_scorer(mean_pinball_loss, alpha=self.quantile, greater_is_better=False)


@dataclass(frozen=True, kw_only=True)
class NuSVRFormulation(RegressorFormulation):
    """Maximise y.b - b.K.b / 2 for b = p - q, with 0 <= p, q <= C weight, each summing to C nu W / 2.

    W is the total weight. The two sums' multipliers are the edges of the tube.
    """

    nu: float
    path, starts_at_zero = ("nu", "C"), False

    def state(self, layout: Layout, ids: Indices) -> Problems:
        indptr, rows, y = layout.members(ids)
        costs, zeros = self.C * layout.weights[rows], np.zeros(rows.size)
        lower, upper = np.concatenate([zeros, -costs]), np.concatenate([costs, zeros])
        group = np.repeat(np.arange(2, dtype=np.uint8), rows.size)
        totals = np.array([[1, -1]]) * (self.nu * costs.sum() / 2)
        return Problems(2 * indptr, np.tile(rows, 2), np.tile(y, 2), lower, upper, group, totals)

    def start(self, run: Run, initial: InitialCoef) -> Floats:
        return np.tile(initial(run.layout.rows, np.zeros((1, run.layout.rows.size), np.intp)), 2)

    def finish(self, run: Run) -> Solution:
        reports, rows = run.solutions.reports, run.layout.rows
        reports.intercept[:] = (reports.intercept + reports.second_intercept) / 2
        coef = np.add(*np.hsplit(run.solutions.coef, 2))
        values = run.solutions.scores[:, : rows.size] + reports.intercept[0]
        return Solution(reports, rows, np.zeros(coef.shape, np.intp), coef, values)
