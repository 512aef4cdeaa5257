"""Solve problems on one basis, the small ones in the dual, and grow it by forward selection.

At the optimum on a basis, the objective's gradient in the whole RKHS is f - sum_i coef_i K(x_i, .),
which is orthogonal to that basis. Adding z gains about its value there, squared, over the part of
K(z, z) that lies outside the span.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mercer._folds.splits import FOLDS
from mercer._loops.batch import FINISHED_EXACTLY
from mercer._solver.options import SolverOptions
from mercer._solver.problem import Outcome, Problems, Reports
from mercer._solver.small import LARGEST_SMALL
from mercer._training.calibration import FOLD_SHARE, Calibrator, Observed
from mercer._training.exact.schedule import SHARES
from mercer._training.executor import Executor
from mercer._training.formulations.base import Formulation, Solution
from mercer._training.formulations.layout import Layout
from mercer._training.nystroem.features import DEPENDENT, Basis, Design, stream_and_gram
from mercer._training.nystroem.in_dual import Method, solve_in_dual
from mercer._training.nystroem.newton import Minimum, Start, minimise
from mercer._utils.arrays import Floats, Indices, Mask
from mercer._utils.linalg import pivoted_cholesky
from mercer._utils.samples import weighted_order
from mercer._utils.threads import OutOfTimeError
from mercer.kernels import Kernel
from mercer.kernels._base import support_of

POOL, LEAN_POOL = 6, 3  # candidates for each new point; the fewer, where the pool would exceed MANY
FEW, MANY = 1000, 3000  # candidates in all
STORED_ROWS = 4  # for each point: a problem with no more, or a small one, keeps its features
MANY_PAIRS = 10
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


def are_small(layout: Layout, components: int, exact: bool) -> Mask:
    """Newton steps are faster far sooner, but the dual solver gives the stricter certificate.

    It also takes many pairs of classes in one call, and shares their kernel values.
    """
    in_pairs = layout.sizes.size >= MANY_PAIRS and not layout.shares_rows
    most = LARGEST_SMALL if exact or in_pairs else FINISHED_EXACTLY
    return layout.sizes <= max(STORED_ROWS * components, most)


def solve_all(
    formulation: Formulation,
    layout: Layout,
    start: BasisFit,
    on: Executor,
    emit: Callable[[int, Indices, Floats], None],
    calibrator: Calibrator | None = None,
) -> tuple[BasisFit, list[Observed]]:
    """Return the functions and what the calibrator observed, and emit each one's dual coefficients.

    A problem that there is no time for keeps its start.
    """
    basis, total = start.basis, layout.sizes.size
    found = BasisFit.unsolved(basis, start.weights.copy())
    observed: list[Observed] = []
    hessian = start.hessian
    shares = (layout.sizes + 1) / (layout.sizes + 1).sum()

    def solve(ids: Indices, method: Method) -> None:
        nonlocal hessian
        on.threads.check()
        problem = _stated(formulation, layout, ids)
        with on.options.progress.part(shares[ids].sum()) as progress:
            with progress.part(1 - FOLDS * FOLD_SHARE if calibrator else 1) as own:
                begin = Start(start.weights[ids if ids.size > 1 else ids[0]], start.hessian)
                result = method(problem, begin, replace(on.options, progress=own), 0.0)
            found.weights[ids] = result.reached.weights
            for column, values in zip(found.reports, result.reports, strict=True):
                column[ids] = values
            hessian = result.reached.hessian if total == 1 else None

            def solve_fold(fold: Layout, tol: float) -> Floats:
                on.threads.check()
                with progress.part(FOLD_SHARE) as own:
                    options = replace(on.options, tol=tol, exact=False, progress=own)
                    stated = _stated(formulation, fold, ids)
                    return method(stated, result.reached, options, result.coef).values[None]

            if calibrator and problem.samples.size:
                arrays = problem.functions(ids), result.coef[None], result.values[None]
                full = Solution(result.reports, problem.samples, *arrays)
                observed.append(calibrator.observe(ids, full, solve_fold))
        for function, (first, last) in zip(ids.tolist(), pairwise(problem.indptr), strict=True):
            emit(function, problem.samples[first:last], result.coef[first:last])

    def by_newton(
        problem: Problems, begin: Start, options: SolverOptions, _: Floats | float
    ) -> Minimum:
        float32 = basis.allows_float32 and options.tol > FLOAT32_TOL
        return minimise(Design(basis, problem.samples, float32), problem, begin, options)

    with suppress(OutOfTimeError):
        small = are_small(layout, basis.size, on.options.exact)
        solve_in_dual(basis, layout, small, on, calibrator is not None, solve)
        on.threads.map(lambda ids: solve(ids, by_newton), list(np.argwhere(~small)), SHARES)
    return found._replace(hessian=hessian), observed


def _stated(formulation: Formulation, layout: Layout, ids: Indices) -> Problems:
    problem = formulation.state(layout, ids)
    assert isinstance(problem, Problems)
    return problem
