"""Which rows stand on the two sides of each two-class problem."""

import numpy as np

from mercer._arrays import Floats, Indices, Mask, sums_by
from mercer._model.voting import class_pairs


def by_class(labels: Indices, included: Mask) -> Indices:
    """Return the included rows, grouped by class."""
    rows = np.flatnonzero(included)
    return rows[np.argsort(labels[rows], kind="stable")]


class Pairs:
    """Every pair of classes, each with its first class on the positive side."""

    def __init__(self, labels: Indices, classes: int, rows: Indices) -> None:
        self._rows, self._counts = rows, np.bincount(labels[rows], minlength=classes)
        self._starts = np.cumsum(self._counts) - self._counts
        self.first, self.second = class_pairs(classes)
        self.sizes: Indices = self._counts[self.first] + self._counts[self.second]

    def neighbourhoods(self, rows: int) -> Indices:
        """Cut the classes into runs of about so many rows, and number the pairs of runs."""
        counts = np.minimum(self._counts, rows + 1)
        runs = np.cumsum(counts) // min(rows + 1, 128 * max(int(counts.mean()), 1))
        runs = np.unique(runs, return_inverse=True)[1]
        first, second, last = runs[self.first], runs[self.second], max(runs[-1], 1)
        # The pairs within one run go with those of two, whose matrix has their values anyway.
        first = np.minimum(first, last - 1)
        return np.asarray(first * (last + 1) + np.maximum(second, first + 1))

    def balance(self, weights: Floats) -> Floats:
        """Return each problem's weight on the positive side, less that on the other."""
        classes = np.repeat(np.arange(self._counts.size), self._counts)
        totals = sums_by(classes, weights[self._rows], self._counts.size)
        return np.asarray(totals[self.first] - totals[self.second])

    def members(self, numbers: Indices) -> tuple[Indices, Indices, Floats]:
        """Return these problems' bounds, rows and signs, laid end to end."""
        sides = np.empty(2 * numbers.size, np.intp)
        sides[::2], sides[1::2] = self.first[numbers], self.second[numbers]
        lengths = self._counts[sides]
        ends = np.concatenate([[0], np.cumsum(lengths)])
        places = np.arange(ends[-1]) + np.repeat(self._starts[sides] - ends[:-1], lengths)
        signs = np.repeat(1.0 - 2 * (np.arange(sides.size) & 1), lengths)
        return ends[::2].copy(), self._rows[places], signs


class Rest:
    """Each class, on the positive side, against all the others."""

    def __init__(self, labels: Indices, classes: int, rows: Indices) -> None:
        self.labels, self._rows, self.sizes = labels, rows, np.full(classes, rows.size)

    def neighbourhoods(self, rows: int) -> Indices:
        return np.zeros(self.sizes.size, np.intp)

    def balance(self, weights: Floats) -> Floats:
        totals = sums_by(self.labels, weights, self.sizes.size)
        return np.asarray(2 * totals - totals.sum())

    def members(self, numbers: Indices) -> tuple[Indices, Indices, Floats]:
        signs = np.where(self.labels[self._rows] == numbers[:, None], 1.0, -1.0).ravel()
        return (
            np.arange(numbers.size + 1) * self._rows.size,
            np.tile(self._rows, numbers.size),
            signs,
        )
