"""What the decomposition needs to know of a dual problem, and how each kind solves a working set."""

from typing import NamedTuple, Protocol

import numpy as np

from mercer._evaluators.tiling import dual_coef_of
from mercer._loops import optimality
from mercer._loops.block import WORK_PER_BLOCK, solve_block
from mercer._loops.joint import JointVariables, row_violations, solve_rows
from mercer._loops.optimality import (
    DUAL,
    DUALITY_GAP,
    GAP,
    REPORT_WIDTH,
    Variables,
    certify,
    make_feasible,
)
from mercer._loops.rows import combine_rows
from mercer._solver.gram.scores import Scores
from mercer._utils.arrays import Array, Floats, Indices, Mask, aligned_empty, readonly, sums_by
from mercer._utils.threads import Threads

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
    """As `solve_block`, for a matrix that is given by its blocks.

    Only the equality constraints tie the blocks. So each is first solved for the common intercept,
    with a slack variable in place of the others (an augmented Lagrangian). The sums are then put
    right, and each block is solved again with the sum that it has got.
    """
    start, report = variables.coef.copy(), np.zeros(REPORT_WIDTH)
    certify(variables, groups, gradient, gradient, gradient, report)
    intercepts = report[:groups]

    def solve_for_intercept(square: Square) -> int:
        block, size = variables.take(square.part), len(square.matrix) - SLACKS
        # Without this curvature the two groups of NuSVR could grow together at no cost.
        np.fill_diagonal(square.matrix[size:, size:], square.matrix[0, 0] / size)
        room = np.full(groups, (block.upper - block.lower).sum())
        slacks = (
            room / (block.smoothing or 1),
            0 * room,
            2 * room,
            np.arange(groups, dtype=np.uint8),
        )
        relaxed = Variables._make([*map(np.append, block[:4], slacks), *block[4:]])
        pull = block.epsilon + (relaxed.ridges() * relaxed.coef)[size:]
        slopes = np.append(gradient[square.part], intercepts + pull)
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
    penalty = variables.penalty_rise(start, variables.coef)
    slope, curvature = (gradient - intercepts[variables.group]) @ change - penalty, pull @ change
    if slope < curvature / 2:  # the objective would fall, so go only as far as it rises
        share = slope / curvature if slope > 0 else 0.0
        variables.coef[:], pull = start + share * change, share * pull
    steps, solved = zip(*threads.map(solve_for_sum, range(len(squares))), strict=True)
    return sum(taken) + sum(steps), all(solved)


class Violations(NamedTuple):
    """The state of the active variables."""

    gap: float
    amounts: Floats  # (directions, variables); negative for a variable that is clear of the margin
    free: Mask

    @classmethod
    def of(cls, variables: Variables, groups: int, gradient: Floats) -> "Violations":
        """Each group has two directions of its own, so that it sends its own worst variables."""
        amounts, free = np.empty((2 * groups, gradient.size)), np.empty(gradient.size, bool)
        gap = -np.inf
        for group in range(groups):
            up, down = own = amounts[2 * group : 2 * group + 2]
            optimality.slopes(variables, gradient, group, own, free)
            most, least = optimality.finite_extremes(
                up.max(initial=-np.inf), -down.max(initial=-np.inf)
            )
            up -= min(most, least)
            down += max(most, least)
            gap = max(gap, most - least)
        return cls(gap, amounts, free)


class Step(NamedTuple):
    coef: Floats  # (functions, working set)
    steps: int
    solved: bool


class Dual(Protocol):
    kink: float  # what a working set adds to its gradient, in the precision of its kernel values

    def kkt_violations(self, scores: Scores) -> Violations: ...

    def solve_block(
        self, scores: Scores, working_set: Indices, square: Array, tol: float, max_steps: float
    ) -> Step: ...

    def solve_blocks(
        self, scores: Scores, working_set: Indices, squares: list[Square], tol: float
    ) -> Step:
        """Solve a working set whose kernel matrix is block diagonal, the blocks at the same time."""

    def linear_gain(self, rows: Indices, old: Floats, new: Floats) -> float:
        """Return the rise of the objective, less its quadratic term, as these variables move."""

    def rounding(self, scores: Scores) -> float: ...

    def certify(self, scores: Scores, report: Floats) -> None: ...


class BoxDual:
    """One problem of `mercer._solver.problem`."""

    def __init__(self, variables: Variables, groups: int, linear: Floats) -> None:
        self.variables, self.groups, self.linear = variables, groups, linear
        self.kink, self._largest_target = variables.epsilon, np.abs(linear).argmax()

    def kkt_violations(self, scores: Scores) -> Violations:
        rows = scores.active_rows
        gradient = self.linear[rows] - scores.values[0][rows]
        return Violations.of(self.variables.take(rows), self.groups, gradient)

    def solve_block(
        self, scores: Scores, working_set: Indices, square: Array, tol: float, max_steps: float
    ) -> Step:
        rows = scores.active[working_set]
        variables = self.variables.take(rows)
        steps, solved = solve_block(
            variables,
            self.groups,
            self.linear[rows] - scores.values[0, rows],
            square,
            tol,
            max_steps,
        )
        return Step(variables.coef[None], steps, solved)

    def solve_blocks(
        self, scores: Scores, working_set: Indices, squares: list[Square], tol: float
    ) -> Step:
        rows = scores.active[working_set]
        variables, gradient = self.variables.take(rows), self.linear[rows] - scores.values[0, rows]
        steps, solved = solve_block_diagonal(
            variables, self.groups, gradient, squares, tol, scores.gram.threads
        )
        return Step(variables.coef[None], steps, solved)

    def linear_gain(self, rows: Indices, old: Floats, new: Floats) -> float:
        penalty = self.variables.take(rows).penalty_rise(old[0], new[0])
        return float(self.linear[rows] @ (new - old)[0] - penalty)

    def rounding(self, scores: Scores) -> float:
        rows = np.append(scores.support.nonzero()[0], self._largest_target)
        return optimality.rounding(
            self.variables.coef[rows], self.linear[rows], scores.diagonal[rows]
        )

    def certify(self, scores: Scores, report: Floats) -> None:
        gradient = self.linear - scores.values[0]
        optimality.certify(
            self.variables,
            self.groups,
            self.linear,
            gradient,
            scores.diagonal,
            report,
        )


class JointDual:
    kink = 0.0

    def __init__(self, rows: JointVariables) -> None:
        self.rows = rows

    def kkt_violations(self, scores: Scores) -> Violations:
        violations, free = np.empty(scores.active.size), np.empty(scores.active.size, bool)
        row_violations(self.rows, scores.values, scores.active, violations, free)
        gap = float(violations.max(initial=0))
        return Violations(gap, violations[None] + gap, free)  # a row within the gap may yet violate

    def solve_block(
        self, scores: Scores, working_set: Indices, square: Array, tol: float, max_steps: float
    ) -> Step:
        chosen, (coef, labels, costs) = scores.active[working_set], self.rows
        rows = JointVariables(coef.take(chosen, axis=1), labels[chosen], costs[chosen])
        values = aligned_empty((len(coef), square.shape[1]), np.float64)
        values[:, : working_set.size], values[:, working_set.size :] = scores.values[:, chosen], 0
        return Step(rows.coef, *solve_rows(rows, values, square, tol, max_steps, WORK_PER_BLOCK))

    def solve_blocks(
        self, scores: Scores, working_set: Indices, squares: list[Square], tol: float
    ) -> Step:
        def solve(square: Square) -> Step:
            part, matrix, max_steps = square
            return self.solve_block(scores, working_set[part], matrix[:-SLACKS], tol, max_steps)

        coef, steps, solved = zip(*scores.gram.threads.map(solve, squares), strict=True)
        return Step(np.hstack(coef), sum(steps), all(solved))

    def linear_gain(self, rows: Indices, old: Floats, new: Floats) -> float:
        return float((new - old)[self.rows.labels[rows], np.arange(rows.size)].sum())

    def rounding(self, scores: Scores) -> float:
        sizes = self.rows.coef.max(axis=0)
        return optimality.rounding(sizes, np.ones(sizes.size), scores.diagonal)

    def certify(self, scores: Scores, report: Floats) -> None:
        coef, labels, costs = self.rows
        own, gradient = (labels, np.arange(labels.size)), -scores.values
        gradient[own] += 1
        gradient -= gradient.min(axis=0)
        report[GAP] = self.kkt_violations(scores).gap + self.rounding(scores)
        report[DUAL] = coef[own].sum() - np.vdot(coef, scores.values) / 2
        report[DUALITY_GAP] = max(float(costs @ gradient[own] - np.vdot(coef, gradient)), 0)
