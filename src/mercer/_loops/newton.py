"""A Newton step on the free variables of a block, which SMO alone approaches only slowly.

With L L' = K + ridge on the free variables and z = L^-1 gradient, the step is L'^-1 z, once z is
orthogonal to L^-1 c for every constraint c'step = 0. The equality constraints come first. When a
variable meets a bound on the way it adds one more, and the step goes on with the same factor.
Where K is singular the ridge makes the step enormous along the null space, and it ends at a bound.
"""

import numpy as np

from mercer._arrays import EPSILON, Floats, Indices, Mask
from mercer._loops.jit import allocating, helper
from mercer._loops.lanes import accumulate, lane_count, load
from mercer._loops.lapack import cholesky, solve_triangle
from mercer._loops.optimality import Variables, advanced, is_free, next_stop
from mercer._loops.rows import dot
from mercer._loops.smo import Block, mark


@helper
def newton_work(free: int, width: int) -> float:
    """Estimate the nanoseconds of one step, before any variable meets a bound."""
    return 2000 + free * (free * (free / 150 + 1.5) + width / 4)


@allocating
def _factorise(block: Block, free: Indices, factor: Floats) -> bool:
    size, group = free.size, block.variables.group
    level = 0.0
    for i in free:
        level += max(abs(block.diagonal[i]), abs(block.matrix[block.slots[free[0]], i])) / size
    level = level if level > 0 else 1.0
    ridge = 2 * block.precision * np.sqrt(size) + 4 * EPSILON * size
    for _ in range(3):
        for a in range(size):
            row = block.matrix[block.slots[free[a]]]
            for b in range(a + 1):
                # A constant within a group changes no feasible step, and makes 1 a safe direction.
                factor[a, b] = row[free[b]] + level * (group[free[a]] == group[free[b]])
            factor[a, a] *= 1 + ridge
        if cholesky(factor):
            return True
        ridge *= 30
    return False


@helper
def _project_out(basis: Floats, count: int, vector: Floats) -> float:
    """Make the vector orthogonal to the first rows of the basis, and return its length."""
    for row in range(count):
        along = dot(basis[row], vector)
        for a in range(vector.size):
            vector[a] -= along * basis[row, a]
    return float(np.sqrt(dot(vector, vector)))


@allocating
def _constrain(factor: Floats, basis: Floats, count: int, first: int) -> int:
    """Take the constraint in basis[count], zero before `first`, into the orthonormal basis."""
    vector = basis[count]
    solve_triangle(factor, vector, first, False)
    _project_out(basis, count, vector)
    length = _project_out(basis, count, vector)  # once more, for what cancellation left behind
    if not length > 0:
        return count
    for a in range(vector.size):
        vector[a] /= length
    return count + 1


@helper
def _balance(variables: Variables, free: Indices, moving: Mask, vector: Floats) -> None:
    """Zero the entries that have stopped, and make the others sum to zero in each group."""
    for group in range(2):
        total, count = 0.0, 0
        for a in range(free.size):
            if moving[a] and variables.group[free[a]] == group:
                total, count = total + vector[a], count + 1
        for a in range(free.size):
            if variables.group[free[a]] == group:
                vector[a] = vector[a] - total / count if moving[a] else 0.0


@helper
def _walk(
    variables: Variables, free: Indices, direction: Floats, coef: Floats
) -> tuple[float, int]:
    """Move along the direction until a variable stops. Return the share walked and which, or -1."""
    share, stopped = 1.0, -1
    for a in range(free.size):
        if direction[a] != 0:
            room = (next_stop(variables, free[a], direction[a] > 0) - coef[a]) / direction[a]
            if room < share:
                share, stopped = room, a
    for a in range(free.size):
        stop = next_stop(variables, free[a], direction[a] > 0)
        coef[a] = advanced(coef[a], share * direction[a], stop)
    return share, stopped


@allocating
def _accept_if_better(block: Block, free: Indices, slope: Floats, coef: Floats) -> None:
    old, matrix, change = block.variables.coef, block.matrix, np.zeros(block.gradient.size)
    for a, i in enumerate(free):
        for at in range(0, change.size, lane_count(matrix)):
            row = load(matrix, block.slots[i] * matrix.shape[1] + at)
            accumulate(change, at, row, coef[a] - old[i])
    gain = 0.0
    for a, i in enumerate(free):
        gain += (coef[a] - old[i]) * (slope[a] - change[i] / 2)
    if gain > 0:
        for at in range(change.size):
            block.gradient[at] -= change[at]
        for a, i in enumerate(free):
            old[i] = coef[a]
            mark(block, i)


@allocating
def newton_step(block: Block, size: int, allowance: float) -> float:
    """Step on the `size` free variables, and return the work done. Bounds may use the allowance."""
    variables, work = block.variables, newton_work(size, block.gradient.size)
    free, moving = np.empty(size, np.intp), np.empty(size, np.bool_)
    coef, slope, target, direction = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    a = 0
    for i in range(variables.coef.size):
        if is_free(variables, i):
            free[a], moving[a], coef[a] = i, True, variables.coef[i]
            slope[a] = block.gradient[i] + block.up[variables.group[i], i]
            a += 1
    factor, basis, count = np.empty((size, size)), np.empty((size + 2, size)), 0
    if not _factorise(block, free, factor):
        return 4 * work
    _balance(variables, free, moving, slope)
    for group in range(block.up.shape[0]):
        for a in range(size):
            basis[count, a], target[a] = variables.group[free[a]] == group, slope[a]
        count = _constrain(factor, basis, count, 0)
    solve_triangle(factor, target, 0, False)
    limit = work + allowance
    while count < size and work < limit:
        _project_out(basis, count, target)
        for a in range(size):
            direction[a] = target[a]
        solve_triangle(factor, direction, 0, True)
        _balance(variables, free, moving, direction)
        share, stopped = _walk(variables, free, direction, coef)
        if stopped < 0:
            break
        moving[stopped] = False
        for a in range(size):
            basis[count, a], target[a] = a == stopped, target[a] * (1 - share)
        count = _constrain(factor, basis, count, stopped)
        work += 300 + size * (15 + size / 8 + count / 2)
    _accept_if_better(block, free, slope, coef)
    return work
