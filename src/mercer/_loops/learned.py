"""The values of a learnt kernel, and their derivatives by the points' coordinates.

K = rough exp(-D) + smooth exp(-rate D - Q). A point's coordinates are its shapes, its trends, its
levels' weights and then their codes. D sums the differences of the shapes, and both weights where
two codes differ. Q sums the squared differences of the trends.
"""

from typing import Annotated, NamedTuple

import numpy as np

from mercer._loops.elementary import exp2
from mercer._loops.formulas import LOG2_E
from mercer._loops.jit import compiled, inlined, inner_no_alloc
from mercer._loops.lanes import (
    Lanes,
    filled,
    if_greater,
    lane_count,
    lane_sum,
    load,
    magnitude,
    multiply_add,
    store,
)
from mercer._loops.signatures import Float32Matrix, Float32s, RealMatrix, Reals
from mercer._loops.tiles import aligned
from mercer._utils.arrays import Array, Floats, Indices

Panels = Annotated[Reals, 3]  # (vectors of points, coordinates, lanes)
Float32Panels = Annotated[Float32s, 3]
STRIP, RUN = 32, 64  # points and coordinates at a time, so that what they read stays in the cache


class Form(NamedTuple):
    shapes: int
    trends: int
    levels: int
    rough: float
    smooth: float
    rate: float


@inlined
def _if_different(form: Form, panel: Array, point: Array, k: int, then: Lanes) -> Lanes:
    """Return `then` where the codes of the level at k differ, and elsewhere zero."""
    code = k + form.levels
    return if_greater(magnitude(load(panel, code * lane_count(panel)) - point[code]), 0, then, 0)


@inner_no_alloc
def _distances(form: Form, panel: Array, points: Array, cols: Indices, sums: Array) -> None:
    """Write a vector of D and one of Q for each of these points, from a run of the panel at a time."""
    lanes, first_level = lane_count(panel), form.shapes + form.trends
    for at in range(2 * cols.size):
        store(sums, at * lanes, filled(panel, 0))
    for start in range(0, first_level + form.levels, RUN):
        stop = start + RUN
        for c in range(cols.size):
            point = points[cols[c]]
            distance, square = load(sums, 2 * c * lanes), load(sums, (2 * c + 1) * lanes)
            for k in range(start, min(stop, form.shapes)):
                distance = distance + magnitude(load(panel, k * lanes) - point[k])
            for k in range(max(start, form.shapes), min(stop, first_level)):
                difference = load(panel, k * lanes) - point[k]
                square = multiply_add(difference, difference, square)
            for k in range(max(start, first_level), min(stop, first_level + form.levels)):
                both = load(panel, k * lanes) + point[k]
                distance = distance + _if_different(form, panel, point, k, both)
            store(sums, 2 * c * lanes, distance)
            store(sums, (2 * c + 1) * lanes, square)


@inlined
def _terms(form: Form, sums: Array, c: int) -> tuple[Lanes, Lanes]:
    lanes = lane_count(sums)
    distance, square = load(sums, 2 * c * lanes), load(sums, (2 * c + 1) * lanes)
    rough = exp2(distance * -LOG2_E, -np.inf) * form.rough
    return rough, exp2(multiply_add(distance, form.rate, square) * -LOG2_E, -np.inf) * form.smooth


@compiled
def fill_learned(
    form: Form, panels: Panels, points: RealMatrix, cols: Indices, out: RealMatrix, at: int
) -> None:
    """Set out[c, at + r] to the value between the panels' point r and points[cols[c]]."""
    lanes = lane_count(panels)
    sums = aligned(2 * STRIP * lanes, out)
    for vector in range(len(panels)):
        panel = panels[vector]
        for first in range(0, cols.size, STRIP):
            strip = cols[first : first + STRIP]
            _distances(form, panel, points, strip, sums)
            for c in range(strip.size):
                rough, smooth = _terms(form, sums, c)
                store(out, (first + c) * out.shape[1] + at + vector * lanes, rough + smooth)


@inner_no_alloc
def _add_slopes(form: Form, panel: Array, points: Array, slopes: Array, out: Array) -> None:
    """Take a vector of derivatives by D and one by Q for each point, and add those by the panel."""
    lanes, first_level = lane_count(panel), form.shapes + form.trends
    for k in range(first_level + form.levels):
        own, total = load(panel, k * lanes), load(out, k * lanes)
        if k < form.shapes:
            for c in range(len(points)):
                slope, other = load(slopes, 2 * c * lanes), points[c, k]
                total = if_greater(own, other, total + slope, total)
                total = if_greater(other, own, total - slope, total)
        elif k < first_level:
            for c in range(len(points)):
                total = multiply_add(own - points[c, k], load(slopes, (2 * c + 1) * lanes), total)
        else:
            for c in range(len(points)):
                slope = load(slopes, 2 * c * lanes)
                total = total + _if_different(form, panel, points[c], k, slope)
        store(out, k * lanes, total)


@compiled
def pull_back(
    form: Form,
    panels: Float32Panels,
    points: Float32Matrix,
    slopes: Float32Matrix,
    out: Float32Panels,
    by_log: Floats,
) -> None:
    """Differentiate sum(slopes * K) / 2, for symmetric slopes and the same points in both forms.

    It adds to `out` by each coordinate, and to `by_log` by the logarithms of smooth and rate.
    """
    lanes, every = lane_count(panels), np.arange(len(points))
    sums = aligned(2 * STRIP * lanes, slopes)
    for vector in range(len(panels)):
        by_smooth = by_rate = filled(panels, 0)
        for first in range(0, len(points), STRIP):
            strip = every[first : first + STRIP]
            _distances(form, panels[vector], points, strip, sums)
            for c in range(strip.size):
                slope = load(slopes, (first + c) * slopes.shape[1] + vector * lanes)
                rough, smooth = _terms(form, sums, c)
                smooth = smooth * slope
                by_smooth = by_smooth + smooth
                by_rate = multiply_add(smooth, load(sums, 2 * c * lanes), by_rate)
                store(sums, 2 * c * lanes, 0 - multiply_add(smooth, form.rate, rough * slope))
                store(sums, (2 * c + 1) * lanes, smooth * -2)
            _add_slopes(form, panels[vector], points[first : first + STRIP], sums, out[vector])
        by_log[0] += lane_sum(by_smooth) / 2
        by_log[1] -= lane_sum(by_rate) * form.rate / 2
