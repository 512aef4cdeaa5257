"""Solve a working set whose kernel matrix is block diagonal, with the blocks on separate threads.

Only the equality constraints tie the blocks. So each is first solved for the common intercept, with
a slack variable in place of the others (an augmented Lagrangian). The sums are then put right, and
each block is solved again with the sum that it has got.
"""

from typing import NamedTuple

import numpy as np

from mercer._arrays import Array, Floats, readonly, sums_by
from mercer._evaluators.tiling import dual_coef_of
from mercer._loops.block import solve_block
from mercer._loops.feasibility import make_feasible
from mercer._loops.optimality import REPORT_WIDTH, Variables, certify
from mercer._loops.rows import combine_rows
from mercer._threads import Threads

SLACKS = 2  # variables that a block may add, one for each group


class Square(NamedTuple):
    """One block of the working set."""

    part: slice
    matrix: Array  # its kernel values, then rows and columns of zeros for the slacks
    max_steps: float


def solve_block_diagonal(
    variables: Variables,
    groups: int,
    gradient: Floats,
    squares: list[Square],
    tol: float,
    threads: Threads,
) -> tuple[int, bool]:
    """As `solve_block`, for a matrix that is given by its blocks."""
    start, report = variables.coef.copy(), np.zeros(REPORT_WIDTH)
    certify(variables, groups, np.arange(start.size), gradient, gradient, gradient, report)
    intercepts = report[:groups]

    def solve_for_intercept(square: Square) -> int:
        block, size = variables.take(square.part), len(square.matrix) - SLACKS
        # Without this curvature the two groups of NuSVR could grow together at no cost.
        np.fill_diagonal(square.matrix[size:, size:], square.matrix[0, 0] / size)
        room = np.full(groups, (block.upper - block.lower).sum())
        slacks = room, 0 * room, 2 * room, np.arange(groups, dtype=np.uint8)
        relaxed = Variables._make([*map(np.append, block[:4], slacks), block.epsilon])
        slopes = np.append(gradient[square.part], intercepts + block.epsilon)
        steps, _ = solve_block(relaxed, groups, slopes, square.matrix, tol, square.max_steps)
        block.coef[:] = relaxed.coef[:-groups]
        return steps

    def pull_of(square: Square) -> Floats:
        moved, dual_coef = dual_coef_of(change[None, square.part])
        out = np.zeros((1, len(square.matrix) - SLACKS))
        combine_rows(readonly(square.matrix), moved, 0, dual_coef, out)
        return out

    def solve_for_sum(b: int) -> tuple[int, bool]:
        part, matrix, max_steps = squares[b]
        slopes = gradient[part] - pull[part]
        return solve_block(variables.take(part), groups, slopes, matrix, tol, max_steps - taken[b])

    taken = threads.map(solve_for_intercept, squares)
    totals = sums_by(variables.group, start, groups)
    make_feasible(variables, np.array([0, start.size]), totals[None])
    change = variables.coef - start
    pull = np.hstack(threads.map(pull_of, squares))[0]
    penalty = variables.epsilon * (np.abs(variables.coef) - np.abs(start)).sum()
    slope, curvature = (gradient - intercepts[variables.group]) @ change - penalty, pull @ change
    if slope < curvature / 2:  # the objective would fall, so go only as far as it rises
        share = slope / curvature if slope > 0 else 0.0
        variables.coef[:], pull = start + share * change, share * pull
    steps, solved = zip(*threads.map(solve_for_sum, range(len(squares))), strict=True)
    return sum(taken) + sum(steps), all(solved)
