"""The Crammer-Singer dual, in which a row's coefficients for all classes move together.

maximise    sum_i coef[y_i, i] - sum_m coef[m].K.coef[m] / 2
subject to  sum_m coef[m, i] = 0,  coef[y_i, i] <= cost_i,  and the others <= 0.
"""

from typing import NamedTuple

import numpy as np

from mercer._loops.jit import allocating, compiled, inlined, inner_no_alloc
from mercer._loops.lanes import accumulate, lane_count, load
from mercer._loops.newton import LARGEST_FACE, empty_face, newton_step, newton_work
from mercer._loops.signatures import (
    Matrix,
    RealMatrix,
)
from mercer._utils.arrays import EPSILON, Array, Floats, Indices, Mask

PART_OF_FACE = 1024  # variables


class JointVariables(NamedTuple):
    coef: Matrix  # (classes, rows)
    labels: Indices
    costs: Floats


@inlined
def _ceiling(rows: JointVariables, m: int, i: int) -> float:
    return float(rows.costs[i]) if m == rows.labels[i] else 0.0


@inner_no_alloc
def _violation(rows: JointVariables, scores: Floats, i: int) -> tuple[float, int]:
    """Return the best slope from one class to another, and how many classes can rise."""
    most, least, runner_up, rising = -np.inf, np.inf, np.inf, 0
    for m in range(scores.shape[0]):
        slope = (m == rows.labels[i]) - scores[m, i]
        if rows.coef[m, i] < _ceiling(rows, m, i):
            most, rising = max(most, slope), rising + 1
        least, runner_up = min(least, slope), min(runner_up, max(least, slope))
    return most - (runner_up if rising == 1 and most == least else least), rising


@compiled
def row_violations(
    rows: JointVariables, scores: Matrix, chosen: Indices, violations: Floats, free: Mask
) -> None:
    for position, i in enumerate(chosen):
        violations[position], rising = _violation(rows, scores, i)
        free[position] = rising > 1


@inner_no_alloc
def _set(rows: JointVariables, scores: Floats, matrix: Array, m: int, i: int, value: float) -> int:
    """Change one coefficient and the block's scores. Return whether it did change."""
    change, width = value - rows.coef[m, i], matrix.shape[1]
    if change == 0:
        return 0
    rows.coef[m, i] = value
    for at in range(0, width, lane_count(matrix)):
        accumulate(scores, m * width + at, load(matrix, i * width + at), change)
    return 1


@inner_no_alloc
def _close_row(rows: JointVariables, scores: Floats, matrix: Array, last: int, i: int) -> int:
    """Give class `last` the coefficient that makes the row sum to zero."""
    total = 0.0
    for m in range(scores.shape[0]):
        total += rows.coef[m, i] if m != last else 0.0
    old, ceiling = rows.coef[last, i], _ceiling(rows, last, i)
    reached = -total >= ceiling - 256 * EPSILON * (ceiling - old)
    return _set(rows, scores, matrix, last, i, ceiling if reached else -total)


@inner_no_alloc
def _step_row(
    rows: JointVariables, scores: Floats, matrix: Array, i: int, gap: float, room: Floats
) -> int:
    """Solve for row i alone, and return how many of its coefficients moved.

    The answer is ceiling - max(room + level, 0), at the level that makes it sum to zero.
    """
    classes, cost = scores.shape[0], rows.costs[i]
    curvature = max(matrix[i, i], 1e-6 * gap / cost)  # a flat row still gets a finite step
    for m in range(classes):
        wish = rows.coef[m, i] + ((m == rows.labels[i]) - scores[m, i]) / curvature
        room[m] = _ceiling(rows, m, i) - wish
    # Each pass drops the classes that stay at their ceilings: the threshold without the sort.
    level, below = np.inf, classes + 1
    while True:
        total, count = 0.0, 0
        for m in range(classes):
            if room[m] + level > 0:
                total, count = total + room[m], count + 1
        if count >= below or count == 0:
            break
        level, below = (cost - total) / count, count
    widest, moved = 0, 0
    for m in range(classes):
        widest = m if room[m] > room[widest] else widest
    for m in range(classes):
        if m != widest:
            slack = room[m] + level
            value = _ceiling(rows, m, i) - (slack if slack > 4 * EPSILON * abs(level) else 0.0)
            moved += _set(rows, scores, matrix, m, i, value)
    return moved + _close_row(rows, scores, matrix, widest, i)


@inner_no_alloc
def _free_rows(
    rows: JointVariables, scores: Floats, first: int, limit: int, out: Indices
) -> tuple[int, int]:
    """List free rows from `first` on, round the end. Return their number, and that of their variables."""
    groups = size = 0
    for offset in range(out.size):
        i = (first + offset) % out.size
        rising = _violation(rows, scores, i)[1]
        if rising > 1 and size + rising - 1 <= limit:
            out[groups], groups, size = i, groups + 1, size + rising - 1
    return groups, size


@allocating
def _newton(
    rows: JointVariables, scores: Floats, matrix: Array, free: Indices, size: int, allowance: float
) -> float:
    """In each row the class with the most room gives what the others take, so the sums need no more."""
    face, reach, a = empty_face(size), np.empty(size), 0
    for i in free:
        giver, room, others = 0, 0.0, _violation(rows, scores, i)[1] - 1
        for m in range(scores.shape[0]):
            if _ceiling(rows, m, i) - rows.coef[m, i] > room:
                giver, room = m, _ceiling(rows, m, i) - rows.coef[m, i]
        for m in range(scores.shape[0]):
            if m != giver and rows.coef[m, i] < _ceiling(rows, m, i):
                face.row[a], face.col[a], face.raised[a], face.lowered[a] = i, i, m, giver
                face.coef[a], face.ceiling[a] = rows.coef[m, i], _ceiling(rows, m, i)
                face.floor[a] = rows.coef[m, i] - room / others
                own = (1.0 if m == rows.labels[i] else 0.0) - (giver == rows.labels[i])
                face.slope[a] = own - (scores[m, i] - scores[giver, i])
                reach[a], a = rows.coef[rows.labels[i], i], a + 1
    work = newton_step(matrix, face, 0, allowance)
    for a in range(size):
        i = face.row[a]
        _set(rows, scores, matrix, face.raised[a], i, face.coef[a])
        if a + 1 == size or face.row[a + 1] != i:
            _close_row(rows, scores, matrix, face.lowered[a], i)
            # Only rounding is left of it.
            if rows.coef[rows.labels[i], i] < 1024 * EPSILON * reach[a]:
                for m in range(scores.shape[0]):
                    _set(rows, scores, matrix, m, i, 0.0)
    return work


@compiled
def solve_rows(
    rows: JointVariables,
    scores: Matrix,
    matrix: RealMatrix,
    tol: float,
    max_steps: float,
    max_work: float,
) -> tuple[int, bool]:
    """Sweep over the rows that violate most. Return the steps taken, and whether all is within tol.

    `scores` is (classes, padded rows). As in the usual block, a Newton step is taken whenever the
    sweeps have cost as much as one.
    """
    (classes, width), free, first = scores.shape, np.empty(rows.labels.size, np.intp), 0
    room, steps, sweeps, work, last_newton, gap = np.empty(classes), 0, 0, 0.0, 0.0, np.inf
    while steps < max_steps and work < max_work:
        threshold, gap = max(tol, gap / 4), 0.0
        for i in range(free.size):
            violation = _violation(rows, scores, i)[0]
            gap = max(gap, violation)
            if violation > threshold and steps < max_steps and work < max_work:
                work += (
                    8 * classes + _step_row(rows, scores, matrix, i, violation, room) * width / 6
                )
                steps += 1
        if gap <= tol:
            return steps, True
        work, sweeps = work + 2 * classes * free.size, sweeps + 1
        if sweeps % 10 or steps >= max_steps:
            continue
        groups, size = _free_rows(rows, scores, first, LARGEST_FACE, free)
        if newton_work(size, width, matrix.itemsize) > max_work / 4:  # take its parts in turn
            groups, size = _free_rows(rows, scores, first, PART_OF_FACE, free)
        cost = newton_work(size, width, matrix.itemsize)
        if size and work - last_newton > cost:
            work += cost + _newton(
                rows, scores, matrix, free[:groups], size, 3 * (work - last_newton)
            )
            steps, last_newton, first = steps + 1, work, free[groups - 1] + 1
    return steps, False
