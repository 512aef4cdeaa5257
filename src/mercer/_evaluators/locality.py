"""Products that skip the tiles in which a kernel that decays with distance is negligible.

Such a product takes every value below 2^floor as zero, whether its tile is skipped or not. So the
result does not depend on which points share a tile, and each value is within 2^floor of the formula.
"""

import threading
from typing import NamedTuple

import numpy as np
from scipy.spatial import distance

from mercer._loops.boxes import Boxes, BoxVectors, Neighbours, bound_cells, count_near, split_cells
from mercer._loops.formulas import MATERN, Formula
from mercer._loops.points import NO_COEF, DualCoef, Points, as_matrix, reordered
from mercer._loops.target import LANE_BYTES
from mercer._loops.tiles import NOT_TRANSPOSED, Transposed, evaluate
from mercer._utils.arrays import (
    EPSILON32,
    PADDING,
    Array,
    Floats,
    Indices,
    aligned_empty,
    in_vectors,
)

FLOOR32, FLOOR64 = -22.0, -56.0  # below the rounding error of a kernel value near 1
FEWEST_POINTS = 2048
MOST_COLUMNS = 128  # beyond, boxes seldom lie apart, and cost as much to test as values
LARGEST_SHARE = 0.5  # of the values that must still be computed, for skipping the rest to pay
LEAF = 16  # points
GROUP = LANE_BYTES // 4


class Space:
    """Points as coordinates in which K falls as 2^-(distance^power).

    `squared` says that the distance is Euclidean, and is compared by its square.
    """

    def __init__(self, points: Points, rate: float, squared: bool, power: int) -> None:
        self._points, self.squared, self._power = points, squared, power
        self._scale = rate**0.5 if squared else rate
        self._lock = threading.Lock()
        self._arranged: tuple[Array, Indices, float] | None = None

    @property
    def coordinates(self) -> Array:
        return self._arrange()[0]

    def order(self, points: Indices) -> Indices:
        """Return the positions of these points, with neighbours together."""
        return np.argsort(self._arrange()[1][points])

    def limit(self, floor: float) -> float:
        """Return the distance, or its square, beyond which the tiles give less than 2^floor."""
        # The coordinates are rounded, and so is the tiles' exponent.
        rounding, reach = 4 * EPSILON32 * self._arrange()[2], 1.001 * (0.1 - floor)
        return float((reach ** (1 / self._power) + rounding) ** (1 + self.squared))

    def boxes(self, points: Indices, ends: Indices) -> Boxes:
        boxes = Boxes(*np.empty((2, ends.size, self._points.width), np.float32))
        bound_cells(self.coordinates, points, ends, boxes)
        return boxes

    def sampled_share(self, floor: float) -> float:
        """Estimate the share of the kernel's values that are above 2^floor."""
        size = self._points.bias.size
        sample = self.scaled(np.arange(0, size, size // 96 + 1))
        metric = "euclidean" if self.squared else "cityblock"
        return float(np.mean(~(distance.pdist(sample, metric) ** self._power > -floor)))

    def scaled(self, rows: Indices | slice = slice(None)) -> Array:
        """Return the coordinates of these points, without arranging them."""
        X, dense = as_matrix(self._points)[rows], self._points.dense
        with np.errstate(over="ignore"):
            X = (X * self._scale).astype(np.float32)
        scaled: Array = X if dense else X.toarray()
        return np.clip(scaled, -1e15, 1e15, out=scaled)  # which brings no two points further apart

    def _arrange(self) -> tuple[Array, Indices, float]:
        """Return the coordinates, each point's place in a k-d tree, and a bound on their lengths."""
        with self._lock:
            if self._arranged is None:
                points = np.arange(self._points.bias.size)
                coordinates = np.pad(self.scaled(), [(0, PADDING), (0, 0)])
                split_cells(coordinates, points, points.copy(), LEAF, np.zeros(1))
                rank = np.empty_like(points)
                rank[points] = np.arange(points.size)
                largest = max(coordinates.max(initial=0), -coordinates.min(initial=0))
                self._arranged = coordinates, rank, float(largest) * self._points.width
            return self._arranged


class OrderedRows(NamedTuple):
    """Points in spatial order, with the box of each panel."""

    order: Indices
    points: Indices
    panels: Boxes


class OrderedColumns(NamedTuple):
    """Points in spatial order, with their coefficients."""

    points: Indices
    dual_coef: DualCoef
    groups: BoxVectors
    coordinates: Array
    first: int = 0  # those before it are left out


class Locality:
    """Points under a kernel that decays with distance, in one precision."""

    def __init__(self, space: Space, formula: Formula, points: Points, cost: float) -> None:
        self.space, self.points, self.cost = space, points, cost
        self.lanes = LANE_BYTES // points.values.itemsize
        self.floor = FLOOR32 if points.values.itemsize == 4 else FLOOR64
        # At the floor, a Matern kernel's polynomial is below 2^(5 degree) in float32, and 2^(6 degree).
        spare = (5 if self.floor == FLOOR32 else 6) * formula.degree * (formula.link == MATERN)
        self.formula = formula._replace(floor=self.floor - spare)
        self._share: float | None = None

    @property
    def share(self) -> float:
        """Estimate the share of all values that a product computes: 1 where skipping does not pay."""
        if self._share is None:
            self._share = share if (share := self._measure_share()) <= LARGEST_SHARE else 1.0
        return self._share

    def _measure_share(self) -> float:
        size = self.points.bias.size
        if size < FEWEST_POINTS or self.space.sampled_share(self.formula.floor) > LARGEST_SHARE:
            return 1.0
        # In many dimensions, points may be far apart while their boxes are not.
        some = np.arange(0, size, size // 1024 + 1)
        counts = self.near_counts(self.rows(np.arange(size)), self.columns(some, NO_COEF), 128)
        return float(counts.mean() / some.size)

    def rows(self, points: Indices) -> OrderedRows:
        order = self.space.order(points)
        return OrderedRows(
            order, points[order], self.space.boxes(points[order], _ends(order.size, self.lanes))
        )

    def columns(self, points: Indices, dual_coef: DualCoef) -> OrderedColumns:
        order = self.space.order(points)
        points = points[order]
        dual_coef = reordered(dual_coef, order) if dual_coef.total else dual_coef
        groups = self.space.boxes(points, _ends(points.size, GROUP))
        coordinates = _in_vectors(self.space.coordinates[points])
        return OrderedColumns(points, dual_coef, BoxVectors(*map(_in_vectors, groups)), coordinates)

    def near_counts(self, rows: OrderedRows, columns: OrderedColumns, most: int) -> Indices:
        """Count the columns that are near each of up to `most` evenly spaced panels."""
        step = len(rows.panels.lower) // most + 1
        panels = Boxes(*(np.ascontiguousarray(side[::step]) for side in rows.panels))
        counts = np.empty(len(panels.lower), np.intp)
        positions = np.empty(columns.points.size + 1, np.uint64)
        scratch = aligned_empty((2 * GROUP,), np.float32)
        count_near(self._neighbours(panels, columns), scratch, positions, counts)
        return counts

    def apply(
        self,
        left: "Locality",
        rows: OrderedRows,
        panels: slice,
        columns: OrderedColumns,
        transposed: Transposed = NOT_TRANSPOSED,
    ) -> Floats:
        """Return the (functions, rows) values at these panels of the left's points."""
        members = rows.points[panels.start * self.lanes : panels.stop * self.lanes]
        near = self._neighbours(Boxes(*(side[panels] for side in rows.panels)), columns)
        out, points = np.zeros((columns.dual_coef.total, members.size)), left.points
        lines = np.zeros(0 if points.dense else points.width, np.uint32)
        no_block = np.empty((0, 0), points.values.dtype)
        tiles = self.formula, points, members, self.points, columns.points, near, lines
        evaluate(*tiles, no_block, 0, columns.dual_coef, out, transposed)
        return out

    def _neighbours(self, panels: Boxes, columns: OrderedColumns) -> Neighbours:
        limit = self.space.limit(self.formula.floor)
        return Neighbours(
            panels,
            columns.groups,
            columns.coordinates,
            columns.first,
            columns.points.size,
            limit,
            self.space.squared,
        )


def _ends(size: int, step: int) -> Indices:
    return np.minimum(np.arange(step, size + step, step), size)


def _in_vectors(rows: Array) -> Array:
    return in_vectors(rows, GROUP, len(rows))
