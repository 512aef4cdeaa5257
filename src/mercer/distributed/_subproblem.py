"""The driver's work in a round: the local solver on the candidates, with all other variables fixed."""

import math
from typing import NamedTuple

import numpy as np

from mercer._arrays import Floats
from mercer._gram.scores import Scores
from mercer._gram.source import Gram, Workspace
from mercer._loops.batch import AIM
from mercer._solver.decomposition import INNER
from mercer._solver.dual import BoxDual, Step
from mercer._solver.options import SolverOptions
from mercer._solver.solve import iterate_for
from mercer.distributed._messages import Candidates, ShardedProblem

PATIENCE = 64  # working sets in which the gap must fall, or the shards are asked again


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
