"""Bounding boxes of points in space, which tell where a kernel that decays with distance is zero.

Coordinates are float32, and scaled so that the distance, or its square, is about -log2 K. Their
array ends with spare rows, so that a whole vector can be loaded from any point.
"""

from typing import Annotated, NamedTuple

import numpy as np

from mercer._loops.jit import compiled, entry_no_alloc, inlined, inner_no_alloc
from mercer._loops.lanes import (
    Lanes,
    filled,
    if_greater,
    lane_count,
    load,
    maximum,
    multiply_add,
    store,
)
from mercer._loops.signatures import (
    Float32Matrix,
    Float32s,
    UInt64s,
)
from mercer._utils.arrays import PADDING, Array, Floats, Indices

STUDIED = 128  # points of a cell, from which its split is chosen


class Boxes(NamedTuple):
    lower: Float32Matrix
    upper: Float32Matrix


class BoxVectors(NamedTuple):
    """Boxes with a last axis of lanes."""

    lower: Annotated[Float32s, 3]
    upper: Annotated[Float32s, 3]


class Neighbours(NamedTuple):
    """What decides which columns are near each panel of rows. A *group* is a vector of columns."""

    panels: Boxes  # (panels, width)
    groups: BoxVectors  # (vectors of groups, width, lanes)
    coordinates: Annotated[Float32s, 3]  # of the columns: (groups, width, lanes)
    first: int  # the first column that counts: the start of a group
    columns: int
    limit: float  # on the distance or its square; infinite where every column is near
    squared: bool


_NONE, _NO_VECTORS = np.zeros((0, 0), np.float32), np.zeros((0, 0, 0), np.float32)
EVERY_COLUMN = Neighbours(
    Boxes(_NONE, _NONE), BoxVectors(_NO_VECTORS, _NO_VECTORS), _NO_VECTORS, 0, 0, np.inf, True
)


@inner_no_alloc
def _bound(coordinates: Array, points: Indices, step: int, ranges: Array) -> None:
    """Write the lowest and the highest coordinates of some points, followed by numbers of no use."""
    width = coordinates.shape[1]
    for k in range(0, width, lane_count(ranges)):
        lower, upper = filled(ranges, np.inf), filled(ranges, -np.inf)
        for i in range(0, points.size, step):
            point = load(coordinates, points[np.uint64(i)] * width + k)
            lower, upper = if_greater(lower, point, point, lower), maximum(point, upper)
        store(ranges, k, lower)
        store(ranges, ranges.shape[1] + k, upper)


@inner_no_alloc
def _choose_split(
    coordinates: Array, cell: Indices, ranges: Array, shift: float
) -> tuple[int, float]:
    """Return the widest column, and a cut near its mean that has points on both sides, if any does."""
    lower, upper, step = ranges[0], ranges[1], cell.size // STUDIED + 1
    _bound(coordinates, cell, step, ranges)
    widest, total, count = 0, 0.0, 0
    for k in range(coordinates.shape[1]):
        if upper[k] - lower[k] > upper[widest] - lower[widest]:
            widest = k
    for i in range(0, cell.size, step):
        total, count = total + coordinates[cell[i], widest], count + 1
    mean = total / count
    return widest, mean + shift * min(mean - lower[widest], upper[widest] - mean)


@compiled
def split_cells(
    coordinates: Float32Matrix, points: Indices, order: Indices, leaf: int, shifts: Floats
) -> Indices:
    """Arrange `points` and `order` alike, as the leaves of a k-d tree. Return where each leaf ends.

    The shifts, each in (-1, 1), move the cuts away from the means in turn.
    """
    ranges = np.empty((2, coordinates.shape[1] + PADDING), np.float32)
    # Of leaves from the left, of waiting cells from the right.
    ends = np.empty(points.size + 1, np.intp)
    start, leaves, top, splits = 0, 0, points.size, 0
    ends[top] = points.size
    while start < points.size:
        end = ends[top]
        if end - start <= leaf:
            ends[leaves], start, leaves, top = end, end, leaves + 1, top + 1
            continue
        column, cut = _choose_split(
            coordinates, points[start:end], ranges, shifts[splits % shifts.size]
        )
        middle = start
        for i in range(start, end):  # without a branch, since none could be foreseen
            below = coordinates[points[i], column] < cut
            points[i], points[middle] = points[middle], points[i]
            order[i], order[middle] = order[middle], order[i]
            middle += below
        top, splits = top - 1, splits + 1
        ends[top] = middle if start < middle < end else (start + end) // 2
    return ends[:leaves]


@compiled
def bound_cells(coordinates: Float32Matrix, points: Indices, ends: Indices, boxes: Boxes) -> None:
    """Write the box of each run of points."""
    ranges = np.empty((2, coordinates.shape[1] + PADDING), np.float32)
    for cell in range(ends.size):
        _bound(coordinates, points[ends[cell - 1] if cell else 0 : ends[cell]], 1, ranges)
        for k in range(coordinates.shape[1]):
            boxes.lower[cell, k], boxes.upper[cell, k] = ranges[0, k], ranges[1, k]


@inlined
def _distances(near: Neighbours, panel: int, lower: Array, upper: Array, vector: int) -> Lanes:
    """Return how far a vector of boxes is from the panel's box."""
    width, total = lower.shape[1], filled(lower, 0)
    for k in range(width):
        at = (vector * width + k) * lane_count(lower)
        above = load(lower, at) - near.panels.upper[panel, k]
        gap = maximum(maximum(above, near.panels.lower[panel, k] - load(upper, at)), 0)
        total = multiply_add(gap, gap, total) if near.squared else total + gap
    return total


@inner_no_alloc
def near_columns(near: Neighbours, panel: int, scratch: Array, positions: Array) -> int:
    """List the columns that may be near the panel, and return how many there are.

    `scratch` has room for two vectors, and `positions` for one more than all the columns.
    """
    lanes, count = lane_count(scratch), 0
    for vector in range(near.first // lanes**2, len(near.groups.lower)):
        store(scratch, 0, _distances(near, panel, near.groups.lower, near.groups.upper, vector))
        for group in range(vector * lanes, min((vector + 1) * lanes, len(near.coordinates))):
            if scratch[group - vector * lanes] > near.limit or group * lanes < near.first:
                continue
            store(
                scratch, lanes, _distances(near, panel, near.coordinates, near.coordinates, group)
            )
            for lane in range(min(lanes, near.columns - group * lanes)):
                positions[np.uint64(count)] = group * lanes + lane
                count += scratch[np.uint64(lanes + lane)] <= near.limit
    return count


@entry_no_alloc
def count_near(near: Neighbours, scratch: Float32s, positions: UInt64s, counts: Indices) -> None:
    for panel in range(counts.size):
        counts[panel] = near_columns(near, panel, scratch, positions)
