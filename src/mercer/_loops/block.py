"""Solve one square block: SMO, with a Newton step whenever SMO has cost as much as one.

Work is counted in estimated nanoseconds and never read from a clock, so results repeat.
"""

import numpy as np

from mercer._arrays import Array, Floats, Indices
from mercer._loops.jit import allocating, compiled, helper, merged
from mercer._loops.lanes import accumulate, lane_count, load
from mercer._loops.newton import LARGEST_FACE, empty_face, newton_step, newton_work
from mercer._loops.optimality import Variables, extremes, is_free, next_stop
from mercer._loops.smo import (
    LAST_NEWTON,
    NEWTON_WORK,
    NEXT_CHECK,
    PAUSED,
    TAKEN,
    TALLY_WIDTH,
    Block,
    mark,
    run_smo,
)
from mercer._loops.tiles import aligned

SWEEPS = 3  # SMO steps per free variable before a Newton step is considered


@allocating
def open_block(
    variables: Variables,
    groups: int,
    gradient: Floats,
    diagonal: Floats,
    matrix: Array,
    slots: Indices,
) -> Block:
    width = matrix.shape[1]
    block = Block(
        variables,
        matrix,
        slots,
        aligned(width, matrix),
        aligned(width, matrix),
        aligned(groups * width, matrix).reshape(groups, width),
        aligned(groups * width, matrix).reshape(groups, width),
        np.float64(np.finfo(matrix.dtype).eps),
        np.zeros(TALLY_WIDTH),
    )
    for i in range(width):
        block.diagonal[i] = block.gradient[i] = 0
        for group in range(groups):
            block.up[group, i], block.down[group, i] = -np.inf, np.inf
        if i < slots.size:
            block.diagonal[i], block.gradient[i] = diagonal[i], gradient[i]
            mark(block, i)
    return block


@helper
def work_done(block: Block) -> float:
    return float(block.tally[TAKEN] * _step_work(block) + block.tally[NEWTON_WORK])


@helper
def _step_work(block: Block) -> float:
    return 60 + block.gradient.size * block.gradient.itemsize / 20


@merged
def _newton(block: Block, size: int, allowance: float) -> float:
    variables, matrix, face, a = block.variables, block.matrix, empty_face(size), 0
    for i in range(block.slots.size):
        if is_free(variables, i):
            group = variables.group[i]
            face.row[a], face.col[a], face.channel[a], face.group[a] = block.slots[i], i, 0, group
            face.coef[a], face.slope[a] = variables.coef[i], block.gradient[i] + block.up[group, i]
            face.floor[a] = next_stop(variables, i, False)
            face.ceiling[a] = next_stop(variables, i, True)
            a += 1
    work, change = (
        newton_step(matrix, face, block.up.shape[0], allowance),
        np.zeros(matrix.shape[1]),
    )
    for a, i in enumerate(face.col):
        for at in range(0, change.size, lane_count(matrix)):
            row = load(matrix, face.row[a] * change.size + at)
            accumulate(change, at, row, face.coef[a] - variables.coef[i])
        variables.coef[i] = face.coef[a]
        mark(block, i)
    for at in range(change.size):
        block.gradient[at] -= change[at]
    return work


@allocating
def advance(block: Block, tol: float, max_steps: float, max_work: float, eager: bool) -> int:
    """Go on until the block is solved, a limit is reached or a row is missing.

    An `eager` solve takes a Newton step at every check, whatever it costs.
    """
    tally, step_work = block.tally, _step_work(block)
    while True:
        outcome = run_smo(block, tol, min(max_steps, tally[NEXT_CHECK]))
        if outcome != PAUSED or tally[TAKEN] >= max_steps or work_done(block) >= max_work:
            return outcome
        free = 0
        for i in range(block.slots.size):
            free += is_free(block.variables, i)
        waited = tally[TAKEN] - tally[LAST_NEWTON]
        cost = newton_work(free, 1, block.gradient.size)
        due = max(SWEEPS * free, cost / step_work)
        if 2 <= free <= LARGEST_FACE and (eager or waited >= due):
            allowance = 2 * max(due, waited) * step_work
            tally[NEWTON_WORK] += cost + _newton(block, free, allowance)
            tally[TAKEN] += 1
            tally[LAST_NEWTON] = tally[TAKEN]
        tally[NEXT_CHECK] = tally[TAKEN] + (4 if eager else 32) + free // 4


@compiled
def solve_block(
    variables: Variables,
    groups: int,
    gradient: Floats,
    matrix: Array,
    tol: float,
    max_steps: float,
    max_work: float,
) -> tuple[int, bool]:
    """Improve the coefficients in place. Return the steps taken, and whether the gap is within tol."""
    slots, diagonal = np.arange(gradient.size), np.empty(gradient.size)
    for i in range(gradient.size):
        diagonal[i] = matrix[i, i]
    for group in range(groups):
        # No feasible step feels a constant, and near zero float32 holds the differences that count.
        most, least = extremes(variables, gradient, slots, group)
        for i in range(gradient.size):
            gradient[i] -= (most + least) / 2 * (variables.group[i] == group)
    block = open_block(variables, groups, gradient, diagonal, matrix, slots)
    outcome = advance(block, tol, max_steps, max_work, False)
    return int(block.tally[TAKEN]), outcome != PAUSED
