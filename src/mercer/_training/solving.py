"""Bring a formulation and a solver together."""

import math
from dataclasses import replace

import numpy as np

from mercer._arrays import EPSILON, Indices
from mercer._formulations.base import Formulation, InitialCoef, Run, Solution
from mercer._formulations.layout import Layout
from mercer._loops.batch import FINISHED_EXACTLY
from mercer._solver.problem import Outcome, Solutions
from mercer._solver.solve import Solver
from mercer._training.repeats import Merged
from mercer._training.warm_start import given


def solve(
    formulation: Formulation, layout: Layout, ids: Indices, initial: InitialCoef, solver: Solver
) -> Solution:
    """Solve these problems of the layout, starting near the initial coefficients."""
    method = _run_hard_margin if math.isinf(formulation.C) else _run
    return formulation.finish(method(formulation, layout, ids, initial, solver))


def _run(
    formulation: Formulation, layout: Layout, ids: Indices, initial: InitialCoef, solver: Solver
) -> Run:
    problems, options = formulation.state(layout, ids), solver.options
    functions = problems.functions(ids)
    solutions = Solutions.empty(functions.shape, ids.size)
    run = Run(layout, ids, problems, solutions, options, lambda: solver.gram.exact.diagonal)
    solutions.coef[:] = formulation.start(run, initial)
    alike, large = solver.gram.first_alike, layout.sizes[ids].max() > FINISHED_EXACTLY
    # A held-out row would lose its float64 score inside a variable that has weight.
    if alike is None or not large or options.held_out_values:
        problems.make_feasible(solutions.coef)
        options.checkpointer.watch(problems.samples, functions, solutions.coef.copy)
        for request in formulation.requests(run):
            solver.solve(problems, solutions, request)
        return run
    merged = Merged.of(problems, solutions, alike)
    options.checkpointer.watch(problems.samples, functions, merged.stated_coef)
    for request in formulation.requests(run):
        solver.solve(merged.problems, merged.solutions, request)
        merged.write_to(solutions)
    return run


def _run_hard_margin(
    formulation: Formulation, layout: Layout, ids: Indices, initial: InitialCoef, solver: Solver
) -> Run:
    """Solve with a finite C, and raise it until no coefficient comes near it."""
    layout = layout.with_weights(np.sign(layout.weights))
    target_size = (
        1.0 if layout.targets.classes.size else float(np.ptp(layout.y[layout.rows])) or 1.0
    )
    kernel_size = float(np.abs(solver.gram.exact.diagonal).max()) or 1.0
    cap, steps = 100 * target_size / kernel_size, np.zeros(1)
    while True:
        limited = solver.with_options(max_steps=solver.options.max_steps - steps.max())
        run = _run(replace(formulation, C=cap), layout, ids, initial, limited)
        coef, reports = run.solutions.coef, run.solutions.reports
        steps = reports.steps[:] = steps + reports.steps
        if np.abs(coef).max(initial=0) <= cap / 2:
            return run
        if (cut_short := np.isin(reports.outcome, (Outcome.MAX_ITER, Outcome.MAX_TIME))).any():
            reports.outcome[:] = reports.outcome[cut_short][0]  # the others may be at the cap too
            return run
        # Along this solution's ray the objective reaches L^2 / (2 |w|^2) for the linear term L, so
        # the optimum's coefficients sum to at least L^2 / (|w|^2 target_size).
        linear = run.problems.linear_terms(coef)
        squared_norm = np.maximum(2 * (linear - reports.dual), 0)
        hopeless = EPSILON * kernel_size * linear**2 > 1e-3 * target_size**2 * squared_norm
        if hopeless.any() or EPSILON * kernel_size * cap > target_size:
            raise ValueError(formulation.infeasible.format(formulation))
        cap, initial = 100 * cap, given(formulation.finish(run).coef)
