"""Train an exact model on rows in shards, one function after another."""

import math

import numpy as np

from mercer._arrays import Floats, Indices
from mercer._folds.splits import FOLDS
from mercer._formulations.base import Formulation
from mercer._formulations.crammer_singer import CrammerSingerFormulation
from mercer._formulations.layout import Layout
from mercer._model.model import Model
from mercer._solver.options import Checkpointer
from mercer._solver.solve import work_shares
from mercer._training.assembly import Part, assemble
from mercer._training.calibration import FOLD_SHARE, Calibrator
from mercer._training.executor import Executor
from mercer._training.kernel_checks import looks_convex
from mercer._training.problem import EarlierTerms, Problem
from mercer.distributed._nystroem import ShardedRows
from mercer.distributed._one_problem import OneProblem
from mercer.distributed._partitions import Shards
from mercer.distributed._placement import place_rows
from mercer.kernels import Kernel, Precomputed
from mercer.kernels._base import evaluator_for


def obstacle(formulation: Formulation, kernel: Kernel | None) -> str | None:
    """Name what keeps a problem from being split by rows."""
    if math.isinf(formulation.C):
        return "C=inf"
    if isinstance(formulation, CrammerSingerFormulation):
        return "multi_class='crammer_singer'"
    return "a precomputed kernel" if isinstance(kernel, Precomputed) else None


def train_on_shards(
    rows: ShardedRows,
    problem: Problem,
    earlier: EarlierTerms | None,
    calibrator: Calibrator | None,
    on: Executor,
) -> Model:
    def solve(ids: Indices, on: Executor) -> Part:
        with on.part(1 - FOLDS * FOLD_SHARE if calibrator else 1) as own:
            solution = OneProblem(rows, problem, ids).solve(earlier, own, all_rows=bool(calibrator))
        terms = solution.terms()

        def solve_fold(fold: Layout, tol: float) -> Floats:
            if on.options.seconds_left() < 0:  # so the rows keep the values of the full fit
                return np.full_like(solution.decision_values, np.nan)
            with on.part(FOLD_SHARE, tol=tol, exact=False, checkpointer=Checkpointer()) as own:
                unseen = OneProblem(rows, problem, ids, fold).solve(terms[:3], own, all_rows=True)
            return unseen.decision_values

        found = None
        if calibrator and solution.samples.size:
            found = calibrator.observe(ids, solution, solve_fold)
        return Part(ids, solution.reports, terms, found)

    on.threads.seconds_left = lambda: math.inf  # a round is never given up half way
    place_rows(rows.shards, problem.kernel)
    on.options.progress.expect(problem.layout.sizes.size)
    parts = []
    for function, share in enumerate(work_shares(problem.layout.sizes)):
        with on.part(share) as own:
            parts.append(solve(np.array([function]), own))
        on.options.checkpointer.finished(*parts[-1].terms[:3])
        on.options.progress.finished(1)
    model = _model(rows.shards, problem, parts, on)
    if calibrator is None:
        return model
    found = [(p.ids, p.calibration_data) for p in parts if p.calibration_data is not None]
    return model.with_output(calibration=calibrator.calibration(found))


def _model(shards: Shards, problem: Problem, parts: list[Part], on: Executor) -> Model:
    """Assemble the model as one trained on its support vectors alone, and then renumber them."""
    kernel, formulation = problem.kernel, problem.formulation
    rows = np.unique(np.concatenate([part.terms.samples for part in parts]))
    X = shards.points(rows)
    layout = formulation.layout(problem.layout.targets.of_rows(*shards.targets(rows)))
    local = [
        p._replace(terms=p.terms._replace(samples=np.searchsorted(rows, p.terms.samples)))
        for p in parts
    ]
    if (convex := kernel.is_psd) is None and rows.size:
        convex = looks_convex(evaluator_for(kernel, X), np.arange(rows.size), kernel, on.threads)
    model = assemble(formulation, layout, local, kernel, X, convex is None or convex)
    assert model.training is not None
    return model.renumbered(rows[model.training.support], shards.rows)
