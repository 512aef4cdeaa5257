"""A Newton step on the free variables of a block, which small steps alone approach only slowly.

With L L' = K + ridge on the free variables and z = L^-1 gradient, the step is L'^-1 z, once z is
orthogonal to L^-1 c for every constraint c'step = 0. The equality constraints come first. When a
variable meets a bound on the way it adds one more, and the step goes on with the same factor.
Where K is singular the ridge makes the step enormous along the null space, and it ends at a bound.
"""

from typing import NamedTuple

import numpy as np

from mercer._arrays import EPSILON, Array, Floats, Indices, Mask
from mercer._loops.jit import allocating, helper
from mercer._loops.lapack import cholesky, solve_triangle
from mercer._loops.optimality import advanced
from mercer._loops.rows import dot

LARGEST_FACE = 3000  # variables; beyond this one factorisation would hold up Ctrl-C


class Face(NamedTuple):
    """The free variables. Two of one channel have the curvature matrix[row, col]; others, none."""

    row: Indices
    col: Indices
    channel: Indices
    group: Indices  # numbered from 0; each group's sum is fixed
    coef: Floats
    floor: Floats
    ceiling: Floats
    slope: Floats


@allocating
def empty_face(size: int) -> Face:
    numbers, values = np.empty((4, size), np.intp), np.empty((4, size))
    return Face(
        numbers[0], numbers[1], numbers[2], numbers[3], values[0], values[1], values[2], values[3]
    )


@helper
def newton_work(size: int, groups: int, width: int) -> float:
    """Estimate the nanoseconds of one step, before any variable meets a bound."""
    return 2000 + size * (size * (size / 150 + 1.5) + width / 4 + groups * (size + groups) / 4)


@allocating
def _factorise(matrix: Array, face: Face, factor: Floats) -> bool:
    size, level = face.row.size, 0.0
    for a in range(size):
        own, first = matrix[face.row[a], face.col[a]], matrix[face.row[0], face.col[a]]
        level += max(abs(own), abs(first)) / size
    level = level if level > 0 else 1.0
    ridge = 2 * np.finfo(matrix.dtype).eps * np.sqrt(size) + 4 * EPSILON * size
    for _ in range(3):
        for a in range(size):
            row, channel, group = matrix[face.row[a]], face.channel[a], face.group[a]
            for b in range(a + 1):
                # A constant within a group changes no feasible step, and makes 1 a safe direction.
                curvature = row[np.uint64(face.col[b])] if face.channel[b] == channel else 0.0
                factor[a, b] = curvature + (level if face.group[b] == group else 0.0)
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
def _balance(group: Indices, moving: Mask, sums: Floats, vector: Floats) -> None:
    """Zero the entries that have stopped, and make the others sum to zero in each group."""
    for g in range(sums.shape[0]):
        sums[g, 0] = sums[g, 1] = 0.0
    for a in range(vector.size):
        if moving[a]:
            sums[group[a], 0] += vector[a]
            sums[group[a], 1] += 1
    for a in range(vector.size):
        vector[a] = vector[a] - sums[group[a], 0] / sums[group[a], 1] if moving[a] else 0.0


@helper
def _walk(face: Face, direction: Floats, coef: Floats) -> tuple[float, int]:
    """Move along the direction until a variable stops. Return the share walked and which, or -1."""
    share, stopped = 1.0, -1
    for a in range(coef.size):
        stop = face.ceiling[a] if direction[a] > 0 else face.floor[a]
        if direction[a] != 0 and (stop - coef[a]) / direction[a] < share:
            share, stopped = (stop - coef[a]) / direction[a], a
    for a in range(coef.size):
        stop = face.ceiling[a] if direction[a] > 0 else face.floor[a]
        coef[a] = advanced(coef[a], share * direction[a], stop)
    return share, stopped


@helper
def _accept_if_better(matrix: Array, face: Face, coef: Floats, change: Floats) -> None:
    gain = 0.0
    for a in range(coef.size):
        row, channel, pull = matrix[face.row[a]], face.channel[a], 0.0
        change[a] = coef[a] - face.coef[a]
        for b in range(a):
            pull += row[np.uint64(face.col[b])] * change[b] if face.channel[b] == channel else 0.0
        gain += change[a] * (face.slope[a] - pull - row[face.col[a]] * change[a] / 2)
    for a in range(coef.size if gain > 0 else 0):
        face.coef[a] = coef[a]


@allocating
def newton_step(matrix: Array, face: Face, groups: int, allowance: float) -> float:
    """Improve face.coef, spending at most the allowance on bounds. Return the extra work done."""
    size = face.row.size
    factor, basis = np.empty((size, size)), np.empty((size + groups, size))
    if not _factorise(matrix, face, factor):
        return 3 * newton_work(size, groups, 0)
    moving, sums = np.empty(size, np.bool_), np.empty((groups, 2))
    coef, target, direction = np.empty(size), np.empty(size), np.empty(size)
    for a in range(size):
        moving[a], coef[a] = True, face.coef[a]
    _balance(face.group, moving, sums, face.slope)
    count, work = 0, 0.0
    for group in range(groups):
        for a in range(size):
            basis[count, a], target[a] = face.group[a] == group, face.slope[a]
        count = _constrain(factor, basis, count, 0)
    solve_triangle(factor, target, 0, False)
    while count < size and work < allowance:
        _project_out(basis, count, target)
        for a in range(size):
            direction[a] = target[a]
        solve_triangle(factor, direction, 0, True)
        _balance(face.group, moving, sums, direction)
        share, stopped = _walk(face, direction, coef)
        if stopped < 0:
            break
        moving[stopped] = False
        for a in range(size):
            basis[count, a], target[a] = a == stopped, target[a] * (1 - share)
        count = _constrain(factor, basis, count, stopped)
        work += 300 + size * (15 + size / 8 + count / 2)
    _accept_if_better(matrix, face, coef, direction)
    return work
