"""The rows of each pair of classes."""

import numpy as np

from mercer._arrays import Floats, Indices, Mask
from mercer._model.voting import class_pairs


class Pairs:
    """Every pair of classes, each with its first class on the positive side."""

    def __init__(self, labels: Indices, classes: int, included: Mask) -> None:
        rows = np.flatnonzero(included)
        self.order = rows[np.argsort(labels[rows], kind="stable")]
        self._counts = np.bincount(labels[rows], minlength=classes)
        self._starts = np.cumsum(self._counts) - self._counts
        self.first, self.second = class_pairs(classes)
        self.sizes: Indices = self._counts[self.first] + self._counts[self.second]

    def members(self, pairs: Indices) -> tuple[Indices, Indices, Floats]:
        """Return these pairs' bounds, rows and signs, laid end to end."""
        sides = np.empty(2 * pairs.size, np.intp)
        sides[::2], sides[1::2] = self.first[pairs], self.second[pairs]
        lengths = self._counts[sides]
        ends = np.concatenate([[0], np.cumsum(lengths)])
        places = np.arange(ends[-1]) + np.repeat(self._starts[sides] - ends[:-1], lengths)
        signs = np.repeat(1.0 - 2 * (np.arange(sides.size) & 1), lengths)
        return ends[::2].copy(), self.order[places], signs
