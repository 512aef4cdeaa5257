"""What the rows outside the sample say of the functions that were fitted to it."""

import numpy as np
from sklearn.metrics import r2_score

from mercer._arrays import Floats, Indices, spans
from mercer._basis.solving import BasisFit
from mercer._formulations.base import Formulation, Solution
from mercer._formulations.layout import Layout
from mercer._model.probability import Calibration
from mercer._training.calibration import Calibrator
from mercer._training.trainer import HELD_OUT_VALUES


class HeldOut:
    def __init__(self, formulation: Formulation, layout: Layout, rows: Indices) -> None:
        self.formulation, self.layout, self.rows = formulation, layout, rows

    def score(self, functions: BasisFit) -> float:
        """Return the accuracy or R^2."""
        output, targets = self.formulation.output(self.layout), self.layout.targets
        parts = spans(self.rows.size, HELD_OUT_VALUES // len(functions.weights) + 1)
        values = (self._values(functions, slice(None), self.rows[part]) for part in parts)
        predicted = np.concatenate([output.decide(each) for each in values])
        y, weights = targets.y[self.rows], targets.weights[self.rows]
        if targets.classes.size:
            return float(np.average(predicted == y, weights=weights))
        return float(r2_score(y, predicted, sample_weight=weights))

    def calibration(self, functions: BasisFit) -> Calibration:
        """These rows are unseen as they are, so they need no folds."""
        targets, weights = self.layout.targets, np.zeros(self.layout.y.size)
        weights[self.rows] = targets.weights[self.rows]
        layout = self.formulation.layout(targets._replace(weights=weights))
        calibrator = Calibrator(layout, 0)

        def observe(ids: Indices) -> Floats:
            rows = layout.members(ids)[1]
            values = self._values(functions, ids, rows)
            unseen = Solution(
                functions.reports, rows, np.full(values.shape, ids[0]), values, values
            )
            return calibrator.observe(ids, unseen, lambda fold, tol: values)

        return calibrator.calibration([(ids, observe(ids)) for ids in np.argwhere(layout.sizes)])

    def _values(self, functions: BasisFit, ids: Indices | slice, rows: Indices) -> Floats:
        intercepts = self.formulation.intercepts(self.layout, functions.reports)[ids, None]
        coef = functions.basis.coef(functions.weights[ids, :-1])
        return functions.basis.stream.values(rows, coef) + intercepts
