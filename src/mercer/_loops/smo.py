"""Sequential minimal optimisation on one square block, with second-order pair selection.

The rule for the pair is that of Fan, Chen and Lin (2005).
"""

from typing import NamedTuple

import numpy as np

from mercer._loops.elementary import approximate_reciprocal
from mercer._loops.jit import inlined
from mercer._loops.lanes import (
    Lanes,
    filled,
    if_greater,
    lane_count,
    lane_numbers,
    largest,
    load,
    maximum,
    multiply_add,
    store,
)
from mercer._loops.optimality import Variables, advanced, next_stop, slope_shifts
from mercer._utils.arrays import Array, Floats, Indices

SOLVED, PAUSED = -1, -2  # any other result is the number of a row that the block lacks
# The places in a tally. FIRST and SECOND are one more than a pair's variables, while it lacks a row.
TAKEN, LAST_NEWTON, NEXT_CHECK, NEWTON_WORK, TURN, GROUPS_SOLVED, FIRST, SECOND = range(8)
TALLY_WIDTH = 8
# Over-relaxation: steps a little past the pair's optimum are about an eighth fewer in a long solve.
OVER_RELAXATION, PLAIN_STEPS = 1.25, 128


class Block(NamedTuple):
    """A problem whose kernel rows are at hand. Vectors are padded, in the matrix's precision."""

    variables: Variables
    matrix: Array
    slots: Indices  # each variable's row of the matrix, or -1 while it has none
    diagonal: Array  # with the ridges
    gradient: Array
    up: Array  # (groups, padded): the slope shifts, infinite outside the group
    down: Array
    precision: float
    tally: Floats  # carried from call to call, so that a paused solve goes on where it was


@inlined
def mark(block: Block, i: int) -> None:
    """Bring a variable's slope shifts up to date with its coefficient."""
    group = block.variables.group[i]
    block.up[group, i], block.down[group, i] = slope_shifts(block.variables, i)


@inlined
def _argmax(like: Array, best: Lanes, chunk: Lanes) -> tuple[float, int]:
    top = largest(best)
    return top, int(largest(if_greater(top, best, -1, chunk + lane_numbers(like))))


@inlined
def _move_and_find_first(
    block: Block, group: int, row_i: int, row_j: int, step: float
) -> tuple[float, int]:
    """Subtract step * (K_i - K_j) from the gradient, and return the group's steepest way up."""
    gradient, width = block.gradient, block.gradient.size
    best, chunk = filled(gradient, -np.inf), filled(gradient, 0)
    for at in range(0, width, lane_count(gradient)):
        slope = load(gradient, at)
        if step != 0:
            change = load(block.matrix, row_j + at) - load(block.matrix, row_i + at)
            slope = multiply_add(change, step, slope)
            store(gradient, at, slope)
        slope = slope + load(block.up, group * width + at)
        best, chunk = maximum(slope, best), if_greater(slope, best, at, chunk)
    return _argmax(gradient, best, chunk)


@inlined
def _find_second(block: Block, group: int, i: int, most: float) -> tuple[float, int]:
    """Return the group's gap, and the partner of i that promises the largest gain."""
    gradient, width = block.gradient, block.gradient.size
    row = block.slots[i] * block.matrix.shape[1]
    best = gap = chunk = filled(gradient, 0)
    # A curvature is lost in rounding only where K_jj is near K_ii, so other rows do not matter.
    flat = block.precision * max(abs(block.diagonal[i]), 1e-15)
    for at in range(0, width, lane_count(gradient)):
        drop = maximum(most - (load(gradient, at) + load(block.down, group * width + at)), 0)
        diagonals = load(block.diagonal, at) + block.diagonal[i]
        curvature = maximum(multiply_add(load(block.matrix, row + at), -2, diagonals), flat)
        gain = drop * drop * approximate_reciprocal(curvature)
        best, chunk = maximum(gain, best), if_greater(gain, best, at, chunk)
        gap = maximum(drop, gap)
    top, j = _argmax(gradient, best, chunk)
    return largest(gap) if top > 0 else 0.0, j


@inlined
def _step(block: Block, group: int, i: int, j: int, most: float) -> float:
    """Raise variable i and lower variable j by the same amount, and return it."""
    variables, coef = block.variables, block.variables.coef
    ceiling, floor = next_stop(variables, i, True), next_stop(variables, j, False)
    step = min(ceiling - coef[i], coef[j] - floor)
    between = np.float64(block.matrix[block.slots[i], j])
    curvature = (block.diagonal[i] - between) + (block.diagonal[j] - between)
    if curvature > 0:
        slope = most - (block.gradient[j] + block.down[group, j])
        factor = OVER_RELAXATION if block.tally[TAKEN] >= PLAIN_STEPS else 1.0
        step = min(step, factor * slope / curvature)
    coef[i], coef[j] = advanced(coef[i], step, ceiling), advanced(coef[j], -step, floor)
    mark(block, i)
    mark(block, j)
    return float(step)


@inlined
def run_smo(block: Block, tol: float, until: float) -> int:
    """Take steps, the groups in turn, until the gap is within tol or the tally reaches `until`."""
    groups, stride, tally = block.up.shape[0], block.matrix.shape[1], block.tally
    row_i, row_j, step = 0, 0, 0.0
    while True:
        group, i, j = int(tally[TURN]), int(tally[FIRST]) - 1, int(tally[SECOND]) - 1
        tally[FIRST] = tally[SECOND] = 0
        if i < 0:
            most, i = _move_and_find_first(block, group, row_i, row_j, step)
        else:
            most = block.gradient[i] + block.up[group, i]
        step, gap = 0.0, 0.0 if j < 0 else np.inf
        if most > -np.inf and j < 0:
            if block.slots[i] < 0:
                tally[FIRST] = i + 1
                return i
            gap, j = _find_second(block, group, i, most)
        if gap <= tol:
            tally[GROUPS_SOLVED] += 1
            if tally[GROUPS_SOLVED] >= groups:
                tally[GROUPS_SOLVED] = 0
                return SOLVED
        else:
            tally[GROUPS_SOLVED] = 0
            if tally[TAKEN] >= until:
                return PAUSED
            if block.slots[j] < 0:
                tally[FIRST], tally[SECOND] = i + 1, j + 1
                return j
            step = _step(block, group, i, j, most)
            row_i, row_j = block.slots[i] * stride, block.slots[j] * stride
            tally[TAKEN] += 1
        tally[TURN] = groups - 1 - group
