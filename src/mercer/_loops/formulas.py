"""The kernels K(x, z) = link(scale * sum_k term(x_k, z_k) + bias_x + bias_z), on vectors of points.

A *panel* holds one vector's worth of points, transposed so that each feature is one load. A sparse
panel has lines only for the features that occur in it: `lines` maps a feature to its line, and
line 0 is all zeros.
"""

from typing import NamedTuple

import numpy as np

from mercer._loops.elementary import exp2, tanh
from mercer._loops.jit import inlined, inner_no_alloc
from mercer._loops.lanes import (
    Lanes,
    add_pairs,
    filled,
    if_greater,
    lane_count,
    load_like,
    magnitude,
    maximum,
    multiply_add,
    square_root,
    store,
)
from mercer._loops.points import Points, entries
from mercer._loops.rows import turn
from mercer._loops.signatures import Reals, UInt32s
from mercer._utils.arrays import Indices

# PAIRED is the product of dense points that hold two 16-bit integers in each float32.
PRODUCT, SQUARED_DIFFERENCE, ABSOLUTE_DIFFERENCE, CHI_SQUARED, MINIMUM, PAIRED = range(6)
# EXP2 trusts that it cannot overflow, and GROWING_EXP2 checks. RATIO is sum / (biases - sum).
# MATERN is p(a) exp(-a) for a = sqrt(t), with p = 1, 1 + a or 1 + a + a^2 / 3 by the degree.
POWER, EXP2, TANH, GROWING_EXP2, RATIO, MATERN = range(6)
LOG2_E = 1.4426950408889634


class Formula(NamedTuple):
    term: int
    link: int
    scale: float
    degree: int = 1
    floor: float = -np.inf  # a power of two with an exponent below this counts as zero


class Panel(NamedTuple):
    values: Reals
    bias: Reals
    lines: UInt32s  # by feature
    spare: Reals  # zeros, one per line


@inner_no_alloc
def pack(points: Points, rows: Indices, panel: Panel, start: int, height: int) -> int:
    """Transpose the rows into the panel from `start` on, and return the lines now in use."""
    values, lines, lanes = panel.values, panel.lines, lane_count(panel.values)
    for lane in range(0 if points.dense or height > points.width else rows.size):
        # By arithmetic, since no branch could be foreseen.
        for entry in entries(points, rows[lane]):
            line = lines[points.features[entry]]
            lines[points.features[entry]] = line + height * (line == 0)
            height += line == 0
    for line in range(0 if points.dense and rows.size == lanes else height):
        store(values, start + line * lanes, filled(values, 0))
    if points.dense:
        turn(points.values, points.width, rows, range(points.width), values, start, lanes)
        return height
    for lane in range(rows.size):
        for entry in entries(points, rows[lane]):
            position = start + lines[points.features[entry]] * lanes + lane
            values[np.uint64(position)] = points.values[entry]
    return height


@inlined
def add_term(term: int, total: Lanes, x: Lanes, z: float) -> Lanes:
    if term == PRODUCT:
        return multiply_add(x, z, total)
    if term == PAIRED:
        return add_pairs(x, z, total)
    if term == MINIMUM:
        return total + if_greater(x, z, z, x)
    difference = x - z
    if term == ABSOLUTE_DIFFERENCE:
        return total + magnitude(difference)
    if term == CHI_SQUARED:  # the floor makes 0 / 0 zero
        return multiply_add(difference, difference / maximum(x + z, 1e-307), total)
    return multiply_add(difference, difference, total)


@inlined
def sum_terms(
    term: int, panel: Panel, start: int, height: int, points: Points, own: range
) -> Lanes:
    """Return sum_k term(x_k, z_k) for the panel's points x and the point z with these entries."""
    values, lines, spare, lanes = panel.values, panel.lines, panel.spare, lane_count(panel.spare)
    total = filled(spare, 0)
    if points.dense:
        for entry in own:
            total = add_term(term, total, load_like(spare, values, start), points.values[entry])
            start += lanes
    elif term in (PRODUCT, MINIMUM):  # a zero on either side gives zero
        for entry in own:
            x = load_like(spare, values, start + lines[points.features[entry]] * lanes)
            total = add_term(term, total, x, points.values[entry])
    else:  # a zero on one side still counts, so every line is visited
        for entry in own:
            line = lines[points.features[entry]]
            if line == 0:
                total = add_term(term, total, filled(spare, 0), points.values[entry])
            spare[line] = points.values[entry]
        for line in range(1, height):
            total = add_term(
                term, total, load_like(spare, values, start + line * lanes), spare[line]
            )
            spare[line] = 0
    return total


@inlined
def apply_link(formula: Formula, total: Lanes, bias: Lanes) -> Lanes:
    t = multiply_add(total, formula.scale, bias)
    if formula.link == EXP2:
        return exp2(t, formula.floor)
    if formula.link == TANH:
        return tanh(t)
    if formula.link == GROWING_EXP2:
        return if_greater(1023, t, exp2(t, formula.floor), np.inf)
    if formula.link == RATIO:
        return if_greater(bias, total, total / (bias - total), 0)
    if formula.link == MATERN:
        a = square_root(maximum(if_greater(1e30, t, t, 1e30), 0))  # NaN counts as far away
        slope = multiply_add(a, (formula.degree > 1) / 3, formula.degree > 0)
        return multiply_add(slope, a, 1) * exp2(a * -LOG2_E, formula.floor)
    power, degree = if_greater(t, t, 0, 1), formula.degree  # one in every lane
    while degree > 0:
        if degree & 1:
            power = power * t
        t, degree = t * t, degree >> 1
    return power
