"""Solve problems on one basis, the small ones in the dual, and grow it by forward selection.

At the optimum on a basis, the objective's gradient in the whole RKHS is f - sum_i coef_i K(x_i, .),
which is orthogonal to that basis. Adding z gains about its value there, squared, over the part of
K(z, z) that lies outside the span.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mercer._folds.splits import FOLDS
from mercer._loops.batch import FINISHED_EXACTLY
from mercer._loops.smoothed import loss_and_slackness
from mercer._solver.gram.cache import Gram, Workspace
from mercer._solver.options import SolverOptions
from mercer._solver.problem import Outcome, Problems, Reports, Request, Solutions
from mercer._solver.solve import LARGEST_SMALL, SizeLimits, Solver
from mercer._training.calibration import FOLD_SHARE, Calibrator
from mercer._training.exact.schedule import SHARES
from mercer._training.executor import Executor
from mercer._training.formulations.base import Formulation, Solution
from mercer._training.formulations.layout import Layout
from mercer._training.nystroem.features import DEPENDENT, Basis, Design, stream_and_gram
from mercer._training.nystroem.newton import Minimum, Start, losses_of, minimise
from mercer._utils.arrays import Floats, Indices
from mercer._utils.linalg import pivoted_cholesky
from mercer._utils.samples import weighted_order
from mercer._utils.threads import OutOfTimeError
from mercer.kernels import Kernel, Linear
from mercer.kernels._base import evaluator_for, support_of

POOL, LEAN_POOL = 6, 3  # candidates for each new point; the fewer, where the pool would exceed MANY
FEW, MANY = 1000, 3000  # candidates in all
STORED_ROWS = 4  # for each point: a problem with no more, or a small one, keeps its features
LEAST_MEMORY = 2**23  # bytes of kernel rows for the dual solver
FLOAT32_TOL = 1e-4  # below, float32 would only delay the finish
ROUGH_TOL = 0.02  # of the objective, for a fit that needs no certificate


def better_rows(
    kernel: Kernel,
    basis: Basis,
    rows: Indices,
    coef: Floats,
    count: int,
    random: np.random.Generator,
    on: Executor,
) -> Indices:
    """Return up to `count` of the rows, given their (functions, rows) dual coefficients."""
    mass = np.abs(coef).sum(axis=0)
    mass += mass.mean() / 100 or 1  # a row that is no support vector is a last resort
    candidates = max(FEW, min(POOL * count, MANY), LEAN_POOL * count)
    pool = rows[weighted_order(mass, random)[:candidates]]
    X = basis.stream.X
    stream, gram = stream_and_gram(kernel, support_of(kernel, X, pool), X, on)
    features, used = basis.features(pool), np.flatnonzero(coef.any(axis=0))
    inside = basis.stream.sums(rows[used], coef[:, used], basis.allows_float32)
    gradient = stream.sums(rows[used], coef[:, used], basis.allows_float32)
    gradient -= (features @ basis.whitened(inside.T)).T
    floors = 10 * DEPENDENT * gram.diagonal()
    gram -= features @ features.T
    return pool[pivoted_cholesky(gram, gradient.T, count, floors, on.threads).order]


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
