"""The driver's work in a round: the local solver on the candidates, with all other variables fixed."""

import math
from typing import NamedTuple

import numpy as np

from mercer._loops.batch import AIM
from mercer._solver.decomposition import INNER
from mercer._solver.dual import BoxDual, Step
from mercer._solver.gram.cache import Gram, Workspace
from mercer._solver.gram.scores import Scores
from mercer._solver.options import SolverOptions
from mercer._solver.solve import iterate_for
from mercer._utils.arrays import Floats, Indices, Samples
from mercer._utils.samples import stacked_points, take
from mercer.distributed._shard import Candidates, ShardedProblem

PATIENCE = 64  # working sets in which the gap must fall, or the shards are asked again


class PointStore:
    """Points by id, in pieces of falling size, so that a round need not copy them all."""

    def __init__(self, ids: Indices, points: Samples) -> None:
        self._pieces = [(ids, points)]  # each sorted by id

    def add(self, ids: Indices, points: Samples) -> None:
        order = np.argsort(ids)
        self._pieces.append((ids[order], take(points, order)))

    def get(self, ids: Indices) -> Samples:
        missing, positions, parts = np.arange(ids.size), [], []
        for known, points in self._pieces:
            at = np.searchsorted(known, ids[missing])
            found = at < np.searchsorted(known, ids[missing], "right")
            positions.append(missing[found])
            parts.append(take(points, at[found]))
            missing = missing[~found]
        return take(stacked_points(parts), np.argsort(np.concatenate(positions)))

    def tidy(self, needed: Indices) -> None:
        """Merge the last pieces while they are of like size, keeping only these ids of theirs."""
        pieces = self._pieces
        while len(pieces) > 1 and 2 * pieces[-1][0].size >= pieces[-2][0].size:
            ids = np.intersect1d(np.concatenate([pieces[-2][0], pieces[-1][0]]), needed)
            pieces[-2:] = [(ids, self.get(ids))]


class Solved(NamedTuple):
    step: Step
    gain: float  # of the objective
    active: Candidates  # those that were not shrunk, as they now stand


def solve_subproblem(
    members: Candidates,
    problem: ShardedProblem,
    gram: Gram,
    workspace: Workspace,
    options: SolverOptions,
    float32: bool,
) -> Solved:
    # Scores that start at zero follow the change alone, and then the gradient is the linear term.
    coef = np.zeros((1, members.ids.size))
    scores = Scores(gram, np.arange(members.ids.size), coef, workspace)
    if not float32:
        scores.abandon_float32()
    coef[0] = members.coef
    members = members._replace(coef=coef[0])
    dual = BoxDual(members.variables(problem.epsilon), problem.groups, members.gradient)
    iterate, tol = iterate_for(dual, scores, False), options.tol
    steps, gain, solved, least, level = 0, 0.0, True, math.inf, 0
    while (gap := iterate.kkt_violations().gap) > tol and steps < options.max_steps:
        least, level = (gap, 0) if gap < 0.9 * least else (least, level + 1)
        if not solved or level > PATIENCE or (steps and options.seconds_left() < 0):
            break
        if options.shrinking:
            iterate.shrink()
        working_set, whole = iterate.select()
        inner_tol = AIM * tol if whole else max(AIM * tol, INNER * gap)
        step = iterate.solve_block(working_set, inner_tol, options.max_steps - steps)
        steps, solved = steps + step.steps, step.solved
        gain += iterate.move(working_set, step.coef)
        if whole:
            break
    gradient: Floats = members.gradient - scores.values[0]
    active = members._replace(gradient=gradient).take(scores.active)
    return Solved(Step(coef, steps, solved), gain, active)
