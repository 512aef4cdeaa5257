"""The numbers that are learnt, their prior, and the kernel that they make.

A *weight* is a rise of a shape or a trend between two knots, a level's weight, or one of `OVERALL`.
Its logarithm is its first one plus a sum of parameters: one that it has alone, one for its column,
one for the whole table, and so on. Each parameter has a normal prior about zero.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from mercer._loops.learned import Form
from mercer._utils.arrays import Array, Floats, sums_by
from mercer.kernels._cells import Column, Curves

OVERALL = {"smooth": math.e, "rate": math.exp(-2), "noise": 0.25}  # their first values
FIRST_DISTANCE, FIRST_SQUARE = 0.5, 0.011  # over the number of columns, for each
LEAST_NOISE = 1e-4
# The priors' standard deviations.
OF_TABLE, OF_COLUMN, OF_LEVELS, OF_TREND, OF_ONE = 2.0, 0.85, 1.0, 0.5, 0.7


class Parameters:
    def __init__(self, columns: Sequence[Column]) -> None:
        self.curves = curves = Curves(columns)
        shapes, trends, levels = curves.counts
        ends = curves.starts[: shapes + trends + levels + 1]
        lines = np.repeat(np.arange(ends.size - 1), np.diff(ends))  # of each entry of the table
        self._rising, self._size = int(ends[shapes + trends]), lines.size
        self._origins = ends[lines[: self._rising]]
        is_trend = (shapes <= lines) & (lines < shapes + trends)
        first = curves.table[: lines.size].copy()
        first[: self._rising] = np.diff(first[: self._rising], prepend=0)
        first[ends[: shapes + trends]] = 0
        self.owners = np.array([at for at, _ in curves.curves], np.intp)  # of each coordinate
        used = max(np.unique(self.owners).size, 1)
        first *= np.where(is_trend, math.sqrt(FIRST_SQUARE / used), FIRST_DISTANCE / used)
        self._first = np.append(first, [*OVERALL.values()])
        # For each kind of parameter: which one each weight has, by what factor, and the prior.
        whole, is_level = np.zeros_like(lines), lines >= shapes + trends
        kinds = [
            (whole, ~is_trend, OF_TABLE),
            (whole, is_trend, OF_TABLE),
            (self.owners[lines], np.where(is_trend, 0.5, 1), OF_COLUMN),
            (lines, is_trend, OF_TREND),
            (lines, is_level, OF_LEVELS),
            (np.arange(lines.size), ~is_trend, OF_ONE),
        ]
        blocks = [
            sparse.csr_array(
                (factors * 1.0, (np.arange(lines.size), keys)),
                (lines.size, keys.max(initial=0) + 1),
            )
            for keys, factors, _ in kinds
        ]
        design = sparse.block_diag([sparse.hstack(blocks), np.eye(len(OVERALL))], "csr")
        # The rate undoes the table's scale, so that each term has a scale of its own.
        undoing = sparse.csr_array(([1.0], ([lines.size + 1], [0])), design.shape)
        self._design = sparse.csr_array(design - undoing)
        self._transposed = sparse.csr_array(self._design.T)
        deviations = [*(deviation for *_, deviation in kinds), OF_TABLE]
        sizes = [*(block.shape[1] for block in blocks), len(OVERALL)]
        self._precisions = np.repeat(deviations, sizes) ** -2.0
        self.move_to(np.zeros(self._precisions.size))

    def move_to(self, values: Floats) -> None:
        self.values, self._weights = values, self._first * np.exp(self._design @ values)
        smooth, rate, noise = self._weights[self._size :].tolist()
        shapes, trends, levels = self.curves.counts
        self.form, self.noise = Form(shapes, trends, levels, 1.0, smooth, rate), noise + LEAST_NOISE
        self.table = self.curves.table.copy()
        self.table[: self._size] = self._weights[: self._size]
        heights = self.table[: self._rising].cumsum()
        self.table[: self._rising] = heights - heights[self._origins]

    def by_log_weights(self, places: Floats, by_coordinate: Array, by_overall: Floats) -> Floats:
        """Take derivatives by the coordinates at these places, and by the logarithms of OVERALL."""
        entries, size = places.astype(np.intp).ravel(), self.table.size
        later = (places.ravel() - entries) * by_coordinate.ravel()
        by_entry = sums_by(entries, by_coordinate.ravel() - later, size)
        by_entry[1:] += sums_by(entries, later, size)[:-1]
        # A rise lifts all later knots. Lifting another column's, all together, changes nothing.
        by_entry[: self._rising] = by_entry[: self._rising][::-1].cumsum()[::-1]
        by_overall = by_overall * [1, 1, 1 - LEAST_NOISE / self.noise]
        return np.append(by_entry[: self._size] * self._weights[: self._size], by_overall)

    def gradient(self, by_log_weights: Floats) -> Floats:
        """Return that of the negated log posterior, given that of the negated log likelihood."""
        return np.asarray(self._transposed @ by_log_weights + self._precisions * self.values)

    def columns(self, points: Floats) -> list[dict[str, Any]]:
        """Return the columns as they now stand, weighed by what they add between these points."""
        columns, starts = [dict(column) for column in self.curves.columns], self.curves.starts
        shapes, trends, levels, rough, smooth, rate = self.form
        for line, (at, key) in enumerate(self.curves.curves[: shapes + trends + levels]):
            columns[at][key] = self.table[starts[line] : starts[line + 1]].tolist()
        # To first order, K falls by this much between a row and the next.
        others, first_level = np.roll(points, 1, axis=0), shapes + trends
        falls = np.abs(points - others)
        weights, codes = slice(first_level, first_level + levels), slice(first_level + levels, None)
        falls[:, weights] = (points + others)[:, weights] * (falls[:, codes] > 0)
        falls[:, codes] = 0
        falls[:, shapes:first_level] **= 2
        factors = np.full(points.shape[1], rough + rate * smooth)
        factors[shapes:first_level] = smooth
        totals = sums_by(self.owners, falls.mean(axis=0) * factors, len(columns))
        for column, total in zip(columns, totals / (totals.sum() or 1), strict=True):
            column["weight"] = float(total)
        return columns
