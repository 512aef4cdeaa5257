"""A model in LIBSVM's layout, which scikit-learn shares, and the way between it and a `Model`."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mercer._loops.points import DualCoef
from mercer._model.checks import checked, require
from mercer._model.expansion import Expansion
from mercer._model.model import Model, TrainingInfo, pairs_layout
from mercer._model.output import Classification, DecisionRule, PairwiseSigmoids
from mercer._solver.problem import Outcome, Reports
from mercer._utils.arrays import Array, Floats, Indices, Samples, class_pairs
from mercer._utils.samples import take
from mercer.kernels import Kernel, Precomputed


def pair_numbers(one: Indices, other: Indices, classes: int) -> Indices:
    """Return the place of each pair among (0, 1), (0, 2), ..., (k - 2, k - 1)."""
    first, second = np.minimum(one, other), np.maximum(one, other)
    return np.asarray(first * (2 * classes - first - 1) // 2 + second - first - 1)


def moved_pairs(order: Indices) -> tuple[Indices, Floats]:
    """For classes put in this order, return each pair's old place, and -1 where it turned round."""
    first, second = (order[side] for side in class_pairs(order.size))
    return pair_numbers(first, second, order.size), np.where(first < second, 1.0, -1.0)


@dataclass(frozen=True)
class PairwiseModel:
    """A pair's function is sum coef K(point, x) - rho, and is positive for its first class."""

    kernel: Kernel
    points: Samples
    coef: Floats  # (classes - 1, points): against each class but the point's own; else one row
    rho: Floats
    labels: Array | None = None
    counts: Indices | None = None  # of each class's points
    sigmoids: tuple[Floats, Floats] | None = None  # P(first) = 1 / (1 + exp(A f + B))

    @classmethod
    def of(cls, model: Model) -> Self:
        """Take apart a model that has a function for each pair, or only one."""
        expansion, output, training = model.expansion, model.output, model.training
        parts, rho = (expansion.kernel, expansion.points), -expansion.intercepts
        if not isinstance(output, Classification):
            return cls(*parts, expansion.dual_coef.values[None], rho)
        assert training is not None
        coef, sigmoids = pairs_layout(expansion.dual_coef, training.counts), None
        shift = output.threshold or 0.0  # the format has no threshold but rho
        if isinstance(calibration := output.calibration, PairwiseSigmoids):
            sigmoids = -calibration.slopes, calibration.slopes * shift - calibration.shifts
        return cls(*parts, coef, rho - shift, output.labels, training.counts, sigmoids)

    def owners(self) -> Indices:
        """Return the class of each point."""
        if self.counts is None:
            return np.zeros(self.coef.shape[1], np.intp)
        return np.repeat(np.arange(self.counts.size), self.counts)

    def functions(self) -> Indices:
        """Return the function that each entry of `coef` belongs to."""
        own = self.owners()
        return pair_numbers(own, self._rivals(own), len(self.coef) + 1)

    def _rivals(self, own: Indices) -> Indices:
        rows = np.arange(len(self.coef))[:, None]
        return np.asarray(rows + (rows >= own))

    def reordered(self, order: Indices) -> Self:
        """Return the same classifier with class `order[i]` as its class i."""
        assert self.labels is not None
        assert self.counts is not None
        own = np.argsort(order)[self.owners()]
        moves = np.argsort(own, kind="stable")
        own = own[moves]
        rivals = self._rivals(own)
        old_own, old_rivals = order[own], order[rivals]
        coef = self.coef[old_rivals - (old_rivals > old_own), moves]
        places, signs = moved_pairs(order)
        return replace(
            self,
            points=take(self.points, moves),
            coef=np.where((own < rivals) == (old_own < old_rivals), coef, -coef),
            rho=signs * self.rho[places],
            labels=self.labels[order],
            counts=self.counts[order],
            sigmoids=self.sigmoids and (self.sigmoids[0][places], signs * self.sigmoids[1][places]),
        )

    def model(self, width: int | None, output: DecisionRule, source: Any = None) -> Model:
        """`output` serves where there are no classes. `source` may know of the training set."""
        functions, size = self.functions().T, self.coef.shape[1]
        require(functions.shape == self.coef.T.shape, "its classes and coefficients do not match")
        used = (self.coef.T != 0) | (self.labels is None)  # `dual_coef_` lists those as they stand
        starts = np.concatenate([[0], np.cumsum(used.sum(axis=1))])
        dual_coef = DualCoef(starts, functions[used], self.coef.T[used], self.rho.size)
        reports = Reports.uncertified(self.rho.size, Outcome.STALLED)
        reports.dual[:], reports.steps[:] = np.nan, getattr(source, "n_iter_", 0)
        if self.labels is not None:
            calibration = self.sigmoids and PairwiseSigmoids(-self.sigmoids[0], -self.sigmoids[1])
            class_weights = np.array(getattr(source, "class_weight_", np.ones(self.labels.size)))
            output = Classification(self.labels, class_weights, "ovo", calibration)
        support, shape = np.arange(size), tuple[int, ...]((size, width or 0))
        if source is not None:
            support, shape = source.support_, tuple(map(int, source.shape_fit_))
        elif isinstance(self.kernel, Precomputed):
            support, shape = self.points, (width or 0, width or 0)
        counts = np.array([size]) if self.counts is None else self.counts
        training = TrainingInfo(support, counts, shape, float(getattr(source, "C", 0) or 1))
        expansion = Expansion(self.kernel, self.points, dual_coef, -self.rho)
        names = getattr(source, "feature_names_in_", None)
        convex = bool(self.kernel.is_psd)
        return checked(Model(expansion, output, reports, convex, training, width, names))
