"""Solve a formulation's problems on one basis: the small ones in the dual, the rest in the primal."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mercer._arrays import Floats, Indices
from mercer._basis.features import Basis, Design
from mercer._basis.newton import Minimum, Start, losses_of, minimise
from mercer._folds.splits import FOLDS
from mercer._formulations.base import Formulation, Solution
from mercer._formulations.layout import Layout
from mercer._gram.source import Gram, Workspace
from mercer._loops.batch import FINISHED_EXACTLY
from mercer._loops.smoothed import loss_and_slackness
from mercer._solver.options import SolverOptions
from mercer._solver.problem import Outcome, Problems, Reports, Request, Solutions
from mercer._solver.solve import LARGEST_SMALL, SizeLimits, Solver
from mercer._threads import OutOfTimeError
from mercer._training.calibration import FOLD_SHARE, Calibrator
from mercer._training.executor import Executor
from mercer._training.schedule import SHARES
from mercer.kernels import Linear
from mercer.kernels._base import evaluator_for

STORED_ROWS = 4  # for each point: a problem with no more, or a small one, keeps its features
LEAST_MEMORY = 2**23  # bytes of kernel rows for the dual solver
FLOAT32_TOL = 1e-4  # below, float32 would only delay the finish
ROUGH_TOL = 0.02  # of the objective, for a fit that needs no certificate


class BasisFit(NamedTuple):
    """A function for each problem, in one basis."""

    basis: Basis
    weights: Floats  # (functions, features and then the intercept)
    reports: Reports
    hessian: Floats | None = None  # where there is only one function

    @classmethod
    def unsolved(cls, basis: Basis, weights: Floats, hessian: Floats | None = None) -> "BasisFit":
        reports = Reports.uncertified(len(weights), Outcome.MAX_TIME)
        reports.intercept[:] = weights[:, -1]
        return cls(basis, weights, reports, hessian)


def is_small(rows: int, components: int, exact: bool) -> bool:
    """Newton steps are faster far sooner, but the dual solver gives the stricter certificate."""
    return rows <= max(STORED_ROWS * components, LARGEST_SMALL if exact else FINISHED_EXACTLY)


def solve_all(
    formulation: Formulation,
    layout: Layout,
    start: BasisFit,
    on: Executor,
    emit: Callable[[int, Indices, Floats], None],
    calibrator: Calibrator | None = None,
) -> tuple[BasisFit, list[tuple[Indices, Floats]]]:
    """Return the functions and what the calibrator observed, and emit each one's dual coefficients.

    A problem that there is no time for keeps its start.
    """
    basis, total = start.basis, layout.sizes.size
    found = BasisFit.unsolved(basis, start.weights.copy())
    observed: list[tuple[Indices, Floats]] = []
    hessian = start.hessian
    shares = (layout.sizes + 1) / (layout.sizes + 1).sum()
    memory = max(8 * STORED_ROWS * basis.size**2, LEAST_MEMORY)
    each = replace(on, memory=min(on.memory // min(total, SHARES), memory))

    def solve(function: int) -> None:
        nonlocal hessian
        on.threads.check()
        ids = np.array([function])
        problem = _stated(formulation, layout, ids)
        solver = _ProblemSolver(basis, problem.samples, each, shared)
        with on.options.progress.part(shares[function]) as progress:
            with progress.part(1 - FOLDS * FOLD_SHARE if calibrator else 1) as own:
                begin = Start(start.weights[function], start.hessian)
                result = solver.solve(problem, begin, replace(on.options, progress=own))
            found.weights[function] = result.reached.weights
            for column, value in zip(found.reports, result.reports, strict=True):
                column[function] = value[0]
            hessian = result.reached.hessian if total == 1 else None

            def solve_fold(fold: Layout, tol: float) -> Floats:
                on.threads.check()
                with progress.part(FOLD_SHARE) as own:
                    options = replace(on.options, tol=tol, exact=False, progress=own)
                    stated = _stated(formulation, fold, ids)
                    return solver.solve(stated, result.reached, options, result.coef).values[None]

            if calibrator and problem.samples.size:
                arrays = problem.functions(ids), result.coef[None], result.values[None]
                full = Solution(result.reports, problem.samples, *arrays)
                observed.append((ids, calibrator.observe(ids, full, solve_fold)))
        emit(function, problem.samples, result.coef)

    with suppress(OutOfTimeError):
        rows = np.sort(layout.rows)
        small = is_small(rows.size, basis.size, on.options.exact)
        shared = (rows, basis.features(rows)) if small else None
        on.threads.map(solve, range(total), SHARES)
    return found._replace(hessian=hessian), observed


def _stated(formulation: Formulation, layout: Layout, ids: Indices) -> Problems:
    problem = formulation.state(layout, ids)
    assert isinstance(problem, Problems)
    return problem


class _ProblemSolver:
    """For one problem and its folds. `shared` has some rows in order, and their features."""

    def __init__(
        self, basis: Basis, rows: Indices, on: Executor, shared: tuple[Indices, Floats] | None
    ) -> None:
        self._basis, self._rows, self._features = basis, rows, None
        if not is_small(rows.size, basis.size, on.options.exact):
            return
        features = shared[1][np.searchsorted(shared[0], rows)] if shared else basis.features(rows)
        evaluator = evaluator_for(Linear(), features)
        gram = Gram(evaluator, on.threads, on.memory)
        limits = SizeLimits.of(evaluator, 1, on.memory)
        self._features, self._dual = features, Solver(gram, on.options, Workspace(), limits)

    def solve(
        self, problem: Problems, start: Start, options: SolverOptions, coef: Floats | float = 0
    ) -> Minimum:
        if (features := self._features) is None:
            float32 = self._basis.allows_float32 and options.tol > FLOAT32_TOL
            return minimise(Design(self._basis, self._rows, float32), problem, start, options)
        solutions = Solutions.empty((1, self._rows.size), 1)
        solutions.coef[0] = coef
        problem = replace(problem, samples=np.arange(self._rows.size))
        problem.make_feasible(solutions.coef)
        replace(self._dual, options=options).solve(problem, solutions, Request())
        weights, reports = np.append(solutions.coef[0] @ features, 0), solutions.reports
        weights[-1] = reports.intercept[0]

        def objective(weights: Floats) -> float:
            w, values = weights[:-1], features @ weights[:-1] + weights[-1]
            return float(w @ w / 2 + loss_and_slackness(losses_of(problem), values, values)[0])

        if reports.outcome[0] == Outcome.MAX_TIME and objective(start.weights) < objective(weights):
            weights, reports = start.weights, Reports.uncertified(1, Outcome.MAX_TIME)
            reports.intercept[:] = weights[-1]
        values = features @ weights[:-1] + weights[-1]
        return Minimum(Start(weights), solutions.coef[0], values, reports)
