"""Solve one square block: SMO, with a Newton step whenever SMO has cost twice as much as one.

Work is counted in estimated nanoseconds and never read from a clock, so results repeat.
"""

import numpy as np

from mercer._loops.jit import allocating, entry_no_alloc, inlined, inner_no_alloc, merged
from mercer._loops.lanes import accumulate, lane_count, load
from mercer._loops.newton import LARGEST_FACE, empty_face, newton_step, newton_work
from mercer._loops.optimality import Variables, extremes, is_free, next_stop, ridge
from mercer._loops.signatures import (
    RealMatrix,
)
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
from mercer._utils.arrays import Array, Floats, Indices, aligned_empty

WORK_PER_BLOCK = 3e8  # nanoseconds
VECTORS = 6  # that a block needs: gradient, diagonal, and two slope shifts for each group
PATIENCE = 2  # times its own cost, that a Newton step waits: most solves end sooner without it
SWEEPS = 3  # SMO steps per free variable before a Newton step is considered


@inlined
def block_of(
    variables: Variables, groups: int, matrix: Array, slots: Indices, vectors: Array, tally: Floats
) -> Block:
    """Lay a block out on `vectors`, whose first two rows hold the gradient and the diagonal."""
    up, down = vectors[2 : 2 + groups], vectors[4 : 4 + groups]
    precision = np.float64(np.finfo(matrix.dtype).eps)
    return Block(variables, matrix, slots, vectors[1], vectors[0], up, down, precision, tally)


@inner_no_alloc
def begin(block: Block, gradient: Floats) -> None:
    """Take the gradient, and the diagonal of the rows that are at hand, and clear the tally."""
    variables, size = block.variables, block.slots.size
    for group in range(block.up.shape[0]):
        # No feasible step feels a constant, and near zero float32 holds the differences that count.
        most, least = extremes(variables, gradient, group)
        for i in range(block.gradient.size):
            block.up[group, i], block.down[group, i] = -np.inf, np.inf
        for i in range(size):
            if variables.group[i] == group:
                block.gradient[i] = gradient[i] - (most + least) / 2
                mark(block, i)
    for i in range(size):
        if block.slots[i] >= 0:
            block.diagonal[i] = block.matrix[block.slots[i], i] + ridge(variables, i)
    for i in range(size, block.gradient.size):
        block.diagonal[i] = block.gradient[i] = 0
    for place in range(TALLY_WIDTH):
        block.tally[place] = 0


@inner_no_alloc
def work_done(block: Block) -> float:
    return float(block.tally[TAKEN] * _step_work(block) + block.tally[NEWTON_WORK])


@inner_no_alloc
def _step_work(block: Block) -> float:
    row = block.gradient.size * block.gradient.itemsize  # bytes
    rate = 25 if row * block.slots.size < 2**24 else 15  # a large block leaves the cache
    return 60 + row / rate


@inlined
def _is_on_face(block: Block, i: int) -> bool:
    # At epsilon = 0 a coefficient of zero is free, and may have no kernel row yet.
    return bool(block.slots[i] >= 0) & is_free(block.variables, i)


@allocating
def _newton(block: Block, size: int, allowance: float) -> float:
    variables, matrix, face, a = block.variables, block.matrix, empty_face(size), 0
    for i in range(block.slots.size):
        if _is_on_face(block, i):
            group = variables.group[i]
            face.row[a], face.col[a], face.lowered[a], face.group[a] = block.slots[i], i, -1, group
            face.coef[a], face.slope[a] = variables.coef[i], block.gradient[i] + block.up[group, i]
            face.floor[a], face.ridge[a] = next_stop(variables, i, False), ridge(variables, i)
            face.ceiling[a] = next_stop(variables, i, True)
            a += 1
    work = newton_step(matrix, face, block.up.shape[0], allowance)
    change = np.zeros(matrix.shape[1])
    for a, i in enumerate(face.col):
        for at in range(0, change.size, lane_count(matrix)):
            row = load(matrix, face.row[a] * change.size + at)
            accumulate(change, at, row, face.coef[a] - variables.coef[i])
        variables.coef[i] = face.coef[a]
        mark(block, i)
    for at in range(change.size):
        block.gradient[at] -= change[at]
    return work


@merged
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
            free += _is_on_face(block, i)
        waited = tally[TAKEN] - tally[LAST_NEWTON]
        cost = newton_work(free, block.gradient.size, block.gradient.itemsize)
        due = max(SWEEPS * free, PATIENCE * cost / step_work)
        if 2 <= free <= LARGEST_FACE and (eager or waited >= due):
            allowance = max(due, waited) * step_work
            tally[NEWTON_WORK] += cost + _newton(block, free, allowance)
            tally[TAKEN] += 1
            tally[LAST_NEWTON] = tally[TAKEN]
        tally[NEXT_CHECK] = tally[TAKEN] + (4 if eager else 32) + free // 4


@entry_no_alloc
def _solve_block(
    variables: Variables,
    groups: int,
    gradient: Floats,
    matrix: RealMatrix,
    slots: Indices,
    vectors: RealMatrix,
    tally: Floats,
    limits: tuple[float, float, float],
) -> bool:
    block = block_of(variables, groups, matrix, slots, vectors, tally)
    begin(block, gradient)
    tol, max_steps, max_work = limits
    return advance(block, tol, max_steps, max_work, False) != PAUSED


def solve_block(
    variables: Variables, groups: int, gradient: Floats, matrix: Array, tol: float, max_steps: float
) -> tuple[int, bool]:
    """Improve the coefficients in place. Return the steps taken, and whether the gap is within tol."""
    vectors, tally = aligned_empty((VECTORS, matrix.shape[1]), matrix.dtype), np.empty(TALLY_WIDTH)
    slots, limits = np.arange(gradient.size), (float(tol), float(max_steps), WORK_PER_BLOCK)
    solved = _solve_block(variables, groups, gradient, matrix, slots, vectors, tally, limits)
    return int(tally[TAKEN]), solved
