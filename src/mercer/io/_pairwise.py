"""A model in LIBSVM's layout, which scikit-learn shares, and the way from it to an estimator."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mercer._arrays import Array, Floats, Indices, Samples
from mercer._estimators.classifier import _pairs_layout
from mercer._loops.optimality import STEPS
from mercer._loops.points import Weights
from mercer._model.expansion import Expansion
from mercer._model.probability import PairwiseSigmoids
from mercer._model.voting import class_pairs
from mercer._samples import take
from mercer.io._fitted import Classes, Fitted, install, require, unknown_reports
from mercer.kernels import Kernel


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
    def of(cls, machine: Any) -> Self:
        """Take apart a fitted estimator that has a function for each pair, or only one."""
        expansion = machine._expansion
        parts = expansion.kernel, expansion.points
        if not hasattr(machine, "classes_"):
            return cls(*parts, expansion.weights.values[None], -expansion.offsets)
        counts, total = machine.n_support_.astype(np.intp), len(machine.classes_)
        coef = _pairs_layout(expansion.weights, np.repeat(np.arange(total), counts), total)
        sigmoids = (machine.probA_, machine.probB_) if machine.probA_.size else None
        coef = -coef if total == 2 else coef
        return cls(*parts, coef, -expansion.offsets, machine.classes_, counts, sigmoids)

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

    def install(self, machine: Any, width: int | None, source: Any = None) -> None:
        """Put it into an unfitted estimator. `source` may know more about the training set."""
        functions, size = self.functions().T, self.coef.shape[1]
        require(functions.shape == self.coef.T.shape, "its classes and coefficients do not match")
        used = self.coef.T != 0
        if self.labels is None:
            used[:] = True  # `dual_coef_` lists them as they stand
        starts = np.concatenate([[0], np.cumsum(used.sum(axis=1))])
        weights = Weights(starts, functions[used], self.coef.T[used], self.rho.size)
        reports, classes = unknown_reports(self.rho.size), None
        reports[:, STEPS] = getattr(source, "n_iter_", 0)
        if self.labels is not None and self.counts is not None:
            calibration = self.sigmoids and PairwiseSigmoids(-self.sigmoids[0], -self.sigmoids[1])
            class_weights = np.array(getattr(source, "class_weight_", np.ones(self.labels.size)))
            classes = Classes(self.labels, self.counts, class_weights, "ovo", calibration)
        fitted = Fitted(
            Expansion(self.kernel, self.points, weights, -self.rho),
            getattr(source, "support_", np.arange(size)),
            reports,
            bool(self.kernel.is_psd),
            (size, width or 0) if source is None else tuple(map(int, source.shape_fit_)),
            width,
            getattr(source, "feature_names_in_", None),
            classes,
        )
        install(machine, fitted)
