"""What the decomposition needs to know of a dual problem, and the usual problem's answers."""

from typing import NamedTuple, Protocol

import numpy as np

from mercer._arrays import Array, Floats, Indices, Mask
from mercer._gram.scores import Scores
from mercer._loops import optimality
from mercer._loops.block import solve_block
from mercer._loops.optimality import Variables
from mercer._solver.blocks import Square, solve_block_diagonal


class Violations(NamedTuple):
    """The state of the active variables."""

    gap: float
    amounts: Floats  # (directions, variables); negative for a variable that is clear of the margin
    free: Mask

    def by_group(self, group: Array) -> "Violations":
        """Give each of two groups directions of its own, so that it sends its own worst variables."""
        own = [np.where(group == each, self.amounts, -np.inf) for each in range(2)]
        return self._replace(amounts=np.vstack(own))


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
        self.kink = variables.epsilon

    def kkt_violations(self, scores: Scores) -> Violations:
        rows, gradient = scores.active, self.linear - scores.values[0]
        violation, free = np.empty((2, rows.size)), np.empty(rows.size, bool)
        gap = optimality.kkt_violations(
            self.variables, self.groups, gradient, rows, violation, free
        )
        found = Violations(gap, violation, free)
        return found.by_group(self.variables.group[rows]) if self.groups > 1 else found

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
        penalty = self.variables.epsilon * (np.abs(new) - np.abs(old)).sum()
        return float(self.linear[rows] @ (new - old)[0] - penalty)

    def rounding(self, scores: Scores) -> float:
        return optimality.rounding(self.variables.coef, self.linear, scores.diagonal)

    def certify(self, scores: Scores, report: Floats) -> None:
        gradient = self.linear - scores.values[0]
        optimality.certify(
            self.variables,
            self.groups,
            scores.active,
            self.linear,
            gradient,
            scores.diagonal,
            report,
        )
