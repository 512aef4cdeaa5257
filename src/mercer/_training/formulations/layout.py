"""Which rows have a variable in which of a fit's problems.

A row's weight scales its bound, which is the same as repeating the row. A held-out row keeps its
variable, with both bounds zero, so that folds share their layout and their kernel rows.
"""

import copy
from typing import NamedTuple, Self

import numpy as np

from mercer._folds.units import Units
from mercer._loops.rows import list_pairs
from mercer._utils.arrays import Array, Floats, Indices, Mask, class_pairs, sums_by


class Targets(NamedTuple):
    """Training rows without their features: all of them, a fold or a shard."""

    y: Array  # positions in `classes`, or values
    weights: Floats
    classes: Array  # empty where there are none
    totals: Floats  # each class's weight, over all shards
    included: Mask | None = None  # the rows that get variables, if not just those with weight
    units: Units | None = None  # which any folds inside a fit keep whole

    @classmethod
    def of(cls, y: Array, weights: Floats, classes: Array) -> "Targets":
        totals = sums_by(y, weights, classes.size) if classes.size else np.zeros(0)
        return cls(y, weights, classes, totals)

    def of_rows(self, labels: Array, weights: Floats) -> "Targets":
        """Return those of some rows, which keep the classes and totals of all."""
        y = np.searchsorted(self.classes, labels) if self.classes.size else labels
        return Targets(y, weights, self.classes, self.totals)

    def reweighted(self, weights: Floats) -> "Targets":
        """Return a fold, which keeps a variable for every row that has weight now."""
        return self.of(self.y, weights, self.classes)._replace(
            included=self.weights > 0, units=self.units
        )

    def take(self, rows: Indices) -> "Targets":
        """Return these rows as a training set of their own."""
        taken = self.of(self.y[rows], self.weights[rows], self.classes)
        return taken._replace(units=self.units and self.units.take(rows))

    @property
    def labels(self) -> Indices | None:
        return self.y if self.classes.size else None

    def subsample(self, size: int, random: np.random.Generator) -> Indices:
        """Return about `size` of the rows that have weight, with every class kept."""
        order = random.permutation(np.flatnonzero(self.weights))
        strata = [order[self.y[order] == label] for label in range(self.classes.size)] or [order]
        return np.sort(np.concatenate([s[: max(s.size * size // order.size, 10)] for s in strata]))


class Layout:
    """One problem on all the rows."""

    shares_rows = False  # whether there are several problems on the same rows

    def __init__(self, targets: Targets, scales: Floats | float = 1.0) -> None:
        self.targets, self.y, self.weights = targets, targets.y, targets.weights * scales
        # In the order in which a model lists them.
        self.rows = np.flatnonzero(self.weights if targets.included is None else targets.included)
        self.sizes: Indices = np.array([self.rows.size])  # the rows in each problem

    def members(self, ids: Indices) -> tuple[Indices, Indices, Floats]:
        """Return these problems' indptr, rows and targets, laid end to end."""
        return np.array([0, self.rows.size]), self.rows, self.y[self.rows]

    def neighbourhoods(self, rows: int) -> Indices:
        """Number the problems so that those with one number have about 2 * rows rows in all."""
        return np.zeros(self.sizes.size, np.intp)

    def mean_targets(self) -> Floats:
        """Return each problem's constant function, for when there is no time to solve it."""
        return np.array([np.average(self.y, weights=self.weights)])

    def with_weights(self, weights: Floats) -> Self:
        other = copy.copy(self)
        other.weights = weights
        return other

    def without(self, held_out: Mask) -> Self:
        return self.with_weights(np.where(held_out, 0.0, self.weights))


class ByClass(Layout):
    """One problem on all the rows, which are grouped by class."""

    def __init__(self, targets: Targets, class_weights: Floats) -> None:
        super().__init__(targets, class_weights[targets.y])
        self.class_weights, self.totals = class_weights, targets.totals * class_weights
        self.rows = self.rows[np.argsort(self.y[self.rows], kind="stable")]

    def mean_targets(self) -> Floats:
        return np.zeros(1)


class OneVsOne(ByClass):
    """Every pair of classes, each with its first class on the positive side."""

    def __init__(self, targets: Targets, class_weights: Floats) -> None:
        super().__init__(targets, class_weights)
        self._counts = np.bincount(self.y[self.rows], minlength=class_weights.size)
        self._ends = self._counts.cumsum()
        self._first, self._second = class_pairs(class_weights.size)
        self.sizes = self._counts[self._first] + self._counts[self._second]

    def members(self, ids: Indices) -> tuple[Indices, Indices, Floats]:
        indptr = np.zeros(ids.size + 1, np.intp)
        self.sizes[ids].cumsum(out=indptr[1:])
        rows, signs = np.empty(indptr[-1], np.intp), np.empty(indptr[-1])
        list_pairs(self.rows, self._ends, self._first[ids], self._second[ids], rows, signs)
        return indptr, rows, signs

    def neighbourhoods(self, rows: int) -> Indices:
        """Cut the classes into runs of about so many rows, and number the pairs of runs."""
        counts = np.minimum(self._counts, rows + 1)
        runs = np.cumsum(counts) // min(rows + 1, 128 * max(int(counts.mean()), 1))
        runs = np.unique(runs, return_inverse=True)[1]
        return np.asarray(runs[self._first] * (runs[-1] + 1) + runs[self._second])

    def mean_targets(self) -> Floats:
        surplus = self.totals[self._first] - self.totals[self._second]
        return np.asarray(surplus / self.totals.sum())


class InRowOrder(OneVsOne):
    """Two classes with their variables in the rows' order, which other labels of them can share."""

    def members(self, ids: Indices) -> tuple[Indices, Indices, Floats]:
        rows = np.sort(self.rows)
        return np.array([0, rows.size]), rows, np.where(self.y[rows] == 0, 1.0, -1.0)


class OneVsRest(ByClass):
    """Each class, on the positive side, against all the others."""

    shares_rows = True

    def __init__(self, targets: Targets, class_weights: Floats) -> None:
        super().__init__(targets, class_weights)
        self.sizes = np.full(class_weights.size, self.rows.size)

    def members(self, ids: Indices) -> tuple[Indices, Indices, Floats]:
        signs = np.where(self.y[self.rows] == ids[:, None], 1.0, -1.0).ravel()
        return np.arange(ids.size + 1) * self.rows.size, np.tile(self.rows, ids.size), signs

    def mean_targets(self) -> Floats:
        return np.asarray(2 * self.totals / self.totals.sum() - 1)
