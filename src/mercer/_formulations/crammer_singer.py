"""The joint multiclass problem of Crammer and Singer (2002). `mercer._loops.joint` states it."""

from collections.abc import Iterator

import numpy as np

from mercer._arrays import Floats, Indices, Mask, sums_by
from mercer._formulations.base import InitialCoef, Run, Solution
from mercer._formulations.classification import NEVER, ClassifierFormulation
from mercer._formulations.layout import ByClass, Layout, Targets
from mercer._loops.batch import FINISHED_EXACTLY
from mercer._solver.problem import JointProblem, Outcome, Reports, Request


class CrammerSingerFormulation(ClassifierFormulation):
    starts_at_zero = False

    def layout(self, targets: Targets) -> ByClass:
        return ByClass(targets, self._class_weights(targets))

    def state(self, layout: Layout, ids: Indices) -> JointProblem:
        live, rows = _has_weight(layout), layout.rows
        labels = np.maximum(np.cumsum(live) - 1, 0)[layout.y[rows]]
        return JointProblem(rows, np.flatnonzero(live), labels, self.C * layout.weights[rows])

    def start(self, run: Run, initial: InitialCoef) -> Floats:
        return initial(run.layout.rows, _functions(run.layout))[_has_weight(run.layout)]

    def requests(self, run: Run) -> Iterator[Request]:
        """A small problem is finished to rounding error, as the usual ones are."""
        yield Request()
        reports, size = run.solutions.reports, run.layout.rows.size
        if size <= FINISHED_EXACTLY and run.options.exact and not reports.outcome[0]:
            gap, before = reports.gap[0], [array.copy() for array in run.solutions]
            yield Request(1e-10 / run.options.tol, None, reports.steps + 5000 + 200 * size)
            if reports.gap[0] >= gap:
                for array, earlier in zip(run.solutions, before, strict=True):
                    array[:] = earlier
            reports.outcome[0] = Outcome.CONVERGED

    def finish(self, run: Run) -> Solution:
        functions, live = _functions(run.layout), _has_weight(run.layout)
        coef, values = np.zeros(functions.shape), np.full(functions.shape, NEVER)
        coef[live], values[live] = run.solutions.coef, run.solutions.scores
        return Solution(run.solutions.reports, run.layout.rows, functions, coef, values)

    def intercepts(self, layout: Layout, reports: Reports) -> Floats:
        return np.where(_has_weight(layout), 0.0, NEVER)


def _has_weight(layout: Layout) -> Mask:
    """A class without weight takes no part, as if its rows were not there."""
    return sums_by(layout.y, layout.weights, layout.targets.classes.size) > 0


def _functions(layout: Layout) -> Indices:
    classes = layout.targets.classes.size
    return np.broadcast_to(np.arange(classes)[:, None], (classes, layout.rows.size))
