"""A Newton step on the free variables of a block, which small steps alone approach only slowly.

With L L' = K + ridge on the free variables and z = L^-1 gradient, the step is L'^-1 z, once z is
orthogonal to L^-1 c for every constraint c'step = 0. The equality constraints come first. When a
variable meets a bound on the way it adds one more, and the step goes on with the same factor.
Where K is singular the ridge makes the step enormous along the null space, and it ends at a bound.
"""

from typing import NamedTuple

import numpy as np

from mercer._loops.jit import allocating, inlined, inner_no_alloc
from mercer._loops.lapack import cholesky, solve_triangle
from mercer._loops.optimality import advanced
from mercer._loops.points import dot
from mercer._utils.arrays import EPSILON, Array, Floats, Indices, Mask

LARGEST_FACE = 3000  # variables; beyond this one factorisation would hold up Ctrl-C


class Face(NamedTuple):
    """The free variables. Each raises one channel of its row, and may lower another by as much."""

    row: Indices  # of the matrix
    col: Indices
    raised: Indices
    lowered: Indices  # or -1
    group: Indices  # numbered from 0; each group's sum is fixed, if there are any groups
    coef: Floats
    floor: Floats
    ceiling: Floats
    slope: Floats
    ridge: Floats  # the problem's own


@allocating
def empty_face(size: int) -> Face:
    i, x = np.empty((5, size), np.intp), np.zeros((5, size))
    return Face(i[0], i[1], i[2], i[3], i[4], x[0], x[1], x[2], x[3], x[4])


@inner_no_alloc
def newton_work(size: int, width: int, itemsize: int) -> float:
    """Estimate the nanoseconds of one step, before any variable meets a bound."""
    return 2000 + size * (size * (size * itemsize / 1200 + 1.5) + width / 4)


@inlined
def _curvature(matrix: Array, face: Face, a: int, b: int) -> float:
    value, up, down = matrix[face.row[a], np.uint64(face.col[b])], face.raised[a], face.lowered[a]
    if down < 0:
        return float(np.float64(value) + (face.ridge[a] if a == b else 0.0))
    alike = (up == face.raised[b]) + (down == face.lowered[b])
    opposed = (up == face.lowered[b]) + (down == face.raised[b])
    return float(np.float64(value) * (alike - opposed))


@allocating
def _factorise(matrix: Array, face: Face, groups: int, factor: Array) -> bool:
    size, level = face.row.size, 0.0
    for a in range(size):
        own, first = matrix[face.row[a], face.col[a]], matrix[face.row[0], face.col[a]]
        level += max(abs(own), abs(first)) / size
    level = level if level > 0 else 1.0
    ridge = 2 * np.finfo(matrix.dtype).eps * np.sqrt(size) + 4 * EPSILON * size
    for _ in range(3):
        for a in range(size):
            for b in range(a + 1):
                # A constant within a group changes no feasible step, and makes 1 a safe direction.
                together = groups > 0 and face.group[a] == face.group[b]
                factor[a, b] = _curvature(matrix, face, a, b) + (level if together else 0.0)
            factor[a, a] += ridge * max(factor[a, a], level)
        if cholesky(factor):
            return True
        ridge *= 30
    return False


@inner_no_alloc
def _project_out(basis: Floats, count: int, vector: Floats) -> float:
    """Make the vector orthogonal to the first rows of the basis, and return its length."""
    for row in range(count):
        along = dot(basis[row], vector)
        for a in range(vector.size):
            vector[a] -= along * basis[row, a]
    return float(np.sqrt(dot(vector, vector)))


@allocating
def _constrain(factor: Array, basis: Floats, count: int, first: int) -> int:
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


@inner_no_alloc
def _balance(group: Indices, moving: Mask, sums: Floats, vector: Floats) -> None:
    """Zero the entries that have stopped, and make the others sum to zero in each group."""
    for g in range(sums.shape[0]):
        sums[g, 0] = sums[g, 1] = 0.0
    for a in range(vector.size):
        vector[a] *= moving[a]
        if moving[a] and sums.size:
            sums[group[a], 0] += vector[a]
            sums[group[a], 1] += 1
    for a in range(vector.size):
        if moving[a] and sums.size:
            vector[a] -= sums[group[a], 0] / sums[group[a], 1]


@inner_no_alloc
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


@inner_no_alloc
def _accept_if_better(matrix: Array, face: Face, coef: Floats, change: Floats) -> None:
    gain = 0.0
    for a in range(coef.size):
        change[a], pull = coef[a] - face.coef[a], 0.0
        for b in range(a):
            pull += _curvature(matrix, face, a, b) * change[b]
        gain += change[a] * (face.slope[a] - pull - _curvature(matrix, face, a, a) * change[a] / 2)
    for a in range(coef.size if gain > 0 else 0):
        face.coef[a] = coef[a]


@allocating
def newton_step(matrix: Array, face: Face, groups: int, allowance: float) -> float:
    """Improve face.coef, spending at most the allowance on bounds. Return the extra work done."""
    size = face.row.size
    factor, basis = np.empty((size, size), matrix.dtype), np.empty((size + groups, size))
    if not _factorise(matrix, face, groups, factor):
        return 3 * newton_work(size, 0, matrix.itemsize)
    moving, sums = np.empty(size, np.bool_), np.empty((groups, 2))
    coef, target, direction = np.empty(size), np.empty(size), np.empty(size)
    for a in range(size):
        moving[a], coef[a] = True, face.coef[a]
    _balance(face.group, moving, sums, face.slope)
    count, work = 0, 0.0
    for a in range(size):
        target[a] = face.slope[a]
    for group in range(groups):
        for a in range(size):
            basis[count, a] = face.group[a] == group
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
