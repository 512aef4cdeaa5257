"""The Crammer-Singer problem of `mercer._loops.joint`, as the decomposition sees it."""

import numpy as np

from mercer._arrays import Array, Floats, Indices, aligned_empty
from mercer._gram.scores import Scores
from mercer._loops import optimality
from mercer._loops.block import WORK_PER_BLOCK
from mercer._loops.joint import JointVariables, row_violations, solve_rows
from mercer._loops.optimality import DUAL, DUALITY_GAP, GAP
from mercer._solver.blocks import SLACKS, Square
from mercer._solver.dual import Step, Violations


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
