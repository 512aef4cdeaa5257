"""Solve the small problems on a basis as exact ones, with a linear kernel on their features."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from mercer._loops.smoothed import loss_and_slackness
from mercer._solver.gram.cache import Gram
from mercer._solver.options import SolverOptions
from mercer._solver.problem import Outcome, Problems, Reports, Request, Solutions
from mercer._solver.solve import Solver
from mercer._training.exact.schedule import Schedule
from mercer._training.executor import Executor
from mercer._training.formulations.layout import Layout
from mercer._training.nystroem.features import Basis
from mercer._training.nystroem.newton import Minimum, Start, losses_of
from mercer._utils.arrays import Floats, Indices, Mask, spans
from mercer.kernels import Linear
from mercer.kernels._base import evaluator_for

# Takes some problems, their start, the options, and dual coefficients to start near.
Method = Callable[[Problems, Start, SolverOptions, Floats | float], Minimum]
LISTED_AT_ONCE = 1024  # problems


def solve_in_dual(
    basis: Basis,
    layout: Layout,
    chosen: Mask,
    on: Executor,
    repeated: bool,
    task: Callable[[Indices, Method], None],
) -> None:
    """Run the task on batches of the chosen problems, with as many features at hand as fit."""

    def run(group: Mask) -> None:
        ids, is_used = np.flatnonzero(group), np.zeros(layout.y.size, bool)
        for some in spans(ids.size, LISTED_AT_ONCE):
            is_used[layout.members(ids[some])[1]] = True
        rows, places = np.flatnonzero(is_used), np.cumsum(is_used) - 1
        features = basis.features(rows)
        gram = Gram(evaluator_for(Linear(), features), on.threads, on.memory)
        schedule = Schedule(gram, layout, 1, rows)
        batches = [own for batch in schedule.batches(repeated) if (own := batch[group[batch]]).size]
        schedule.run(
            lambda ids, solver: task(ids, partial(_solve, features, places, solver)),
            batches,
            on.options,
        )

    groups = layout.neighbourhoods(max(on.memory // (16 * basis.size), 1))
    for number in np.unique(groups[chosen]):
        run(chosen & (groups == number))


def _solve(
    features: Floats,
    places: Indices,
    solver: Solver,
    problems: Problems,
    start: Start,
    options: SolverOptions,
    coef: Floats | float,
) -> Minimum:
    problems, total = replace(problems, samples=places[problems.samples]), len(problems.totals)
    solutions = Solutions.empty((1, problems.samples.size), total)
    solutions.coef[0] = coef
    problems.make_feasible(solutions.coef)
    replace(solver, options=options).solve(problems, solutions, Request())
    reports, used = solutions.reports, np.flatnonzero(solutions.coef[0])
    terms = solutions.coef[0, used], (problems.problem_index[used], problems.samples[used])
    weights = np.column_stack(
        [sparse.csr_array(terms, (total, len(features))) @ features, reports.intercept]
    )
    values = solutions.scores[0] + reports.intercept[problems.problem_index]
    for number in np.flatnonzero(reports.outcome == Outcome.MAX_TIME).tolist():
        span = slice(*problems.indptr[number : number + 2])
        earlier = np.atleast_2d(start.weights)[number]
        own, problem = features[problems.samples[span]], problems.only(number)
        if _objective(problem, own, earlier) < _objective(problem, own, weights[number]):
            solutions.table[number] = np.ravel(Reports.uncertified(1, Outcome.MAX_TIME))
            weights[number], reports.intercept[number] = earlier, earlier[-1]
        values[span] = own @ weights[number, :-1] + weights[number, -1]
    return Minimum(Start(weights), solutions.coef[0], values, reports)


def _objective(problem: Problems, features: Floats, weights: Floats) -> float:
    w, values = weights[:-1], features @ weights[:-1] + weights[-1]
    return float(w @ w / 2 + loss_and_slackness(losses_of(problem), values, values)[0])
