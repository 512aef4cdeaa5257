"""Train an exact model on rows in shards, one function after another.

The rows are dealt out by place, so that each shard's tiles are as compact as one machine's.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from mercer._evaluators.locality import FEWEST_POINTS, LARGEST_SHARE
from mercer._folds.splits import FOLDS
from mercer._loops.optimality import GAP, OUTCOME
from mercer._model.model import Model
from mercer._solver.decomposition import decompose
from mercer._solver.options import Checkpointer
from mercer._solver.problem import Outcome, Problems, Solutions
from mercer._solver.solve import best_intercepts, is_stopped, work_shares
from mercer._training.assembly import Part, assemble
from mercer._training.calibration import FOLD_SHARE, Calibrator
from mercer._training.exact.warm_start import looked_up, zeros
from mercer._training.executor import EarlierTerms, Executor, Problem
from mercer._training.formulations.base import Formulation, InitialCoef, Run, Solution
from mercer._training.formulations.classification import CrammerSingerFormulation
from mercer._training.formulations.layout import Layout
from mercer._training.kernel_checks import looks_convex
from mercer._utils.arrays import Floats, Indices, Samples, spans
from mercer._utils.samples import take
from mercer._utils.threads import OutOfTimeError
from mercer.distributed._iterate import ShardedIterate
from mercer.distributed._nystroem import ShardedRows
from mercer.distributed._partitions import Shards
from mercer.distributed._shard import Candidates, Shard, ShardedProblem
from mercer.kernels import Kernel, Precomputed
from mercer.kernels._base import evaluator_for

CELL, MOST_CELLS = 512, 8192  # rows round each centre; a shard has many cells, to even out the work
CHUNK = 2**15  # rows


class OneProblem:
    """`layout` has all the weight of each class, whether in all rows or in a few that stand in."""

    def __init__(
        self, rows: ShardedRows, problem: Problem, ids: Indices, fold: Layout | None = None
    ) -> None:
        self.shards, self.layout, self.ids = rows.shards, fold or problem.layout, ids
        self.formulation, self.kernel = problem.formulation, problem.kernel
        whole, targets = self.formulation.state(self.layout, ids), self.layout.targets
        assert isinstance(whole, Problems)
        self._whole = whole
        self._stated = ShardedProblem(
            formulation=self.formulation,
            targets=targets.of_rows(targets.classes[:0], targets.weights[:0]),
            ids=ids,
            totals=whole.totals,
            penalty=(whole.epsilon, whole.smoothing),
            kernel=self.kernel,
            device=rows.device,
            held_out=None if fold is None else np.packbits(fold.weights == 0),
        )

    def solve(self, earlier: EarlierTerms | None, on: Executor, all_rows: bool) -> Solution:
        """Return the solution at all rows, or at the support vectors and a few more."""
        whole = self._whole
        is_level = self.layout.targets.classes.size or not whole.linear.any()
        intercept = 0.0 if is_level else float(self.layout.mean_targets()[0])
        iterate = ShardedIterate(self.shards, self._stated, self._start(earlier, on), intercept, on)
        solutions, options = Solutions.empty((0,), 1), on.options
        report = solutions.table[0]
        for request in self.formulation.requests(
            Run(self.layout, self.ids, whole, solutions, options, lambda: np.zeros(0))
        ):
            tol = options.tol * np.min(request.strictness)
            max_steps = min(options.max_steps, np.min(request.max_steps))
            report[GAP], report[OUTCOME] = np.inf, Outcome.CONVERGED
            decompose(iterate, replace(options, tol=tol, max_steps=max_steps), report)
        stopped = is_stopped(report[OUTCOME], whole.totals.shape[1])
        found = iterate.ask("all")[0] if all_rows or stopped else iterate.certified
        return self._finish(found, solutions.table, on)

    def _run_on(self, rows: Indices, on: Executor) -> tuple[Run, Indices]:
        """Return the problem on these rows alone, and its variables' ids."""

        def diagonal() -> Floats:
            return self.kernel.diag(self.shards.points(rows))

        layout, box, ids = self._stated.on(rows, *self.shards.targets(rows))
        solutions = Solutions.empty((1, ids.size), 1)
        return Run(layout, self.ids, box, solutions, on.options, diagonal), ids

    def _start(self, earlier: EarlierTerms | None, on: Executor) -> tuple[Candidates, Samples]:
        """Return feasible support vectors, near a checkpoint's or an earlier fit's."""
        whole, rows = self._whole, [np.zeros(0, np.intp)]
        initial: InitialCoef = zeros
        if earlier is not None:
            own = (earlier[1] == self.ids[0]) & (earlier[0] < self.shards.rows)
            rows, initial = [earlier[0][own]], looked_up(*earlier)
        if whole.totals.any():
            shares = whole.totals / np.where(whole.totals, whole.capacities(), 1)
            rows += self.shards.call(Shard.rows_to_start, self._stated, shares)
        chosen = np.unique(np.concatenate(rows))
        run, ids = self._run_on(chosen, on)
        box, coef = run.box, run.solutions.coef
        if ids.size:
            coef[:] = self.formulation.start(run, _among(initial, chosen))
        box.make_feasible(coef)
        used = np.flatnonzero(coef[0])
        support = Candidates(ids, box.linear, box.lower, box.upper, coef[0], box.linear)
        support = support.take(used[np.argsort(ids[used])])
        return support, self.shards.points(support.ids // 2)

    def _finish(self, found: Candidates, reports: Floats, on: Executor) -> Solution:
        # A row's two variables have one score, which is exact where the coefficient is not zero.
        found = found.take(np.argsort(found.coef == 0, kind="stable"))
        rows, firsts = np.unique(found.ids // 2, return_index=True)
        run, ids = self._run_on(rows, on)
        coef, scores, table = run.solutions
        _, here, there = np.intersect1d(ids, found.ids, True, return_indices=True)
        coef[0, here], table[:] = found.coef[there], reports
        scores[0] = (found.linear - found.gradient)[firsts][run.box.samples]
        if is_stopped(table[0, OUTCOME], groups := run.box.totals.shape[1]):
            best_intercepts(run.box.variables(coef), groups, run.box.linear, scores[0], table[0])
        solution: Solution = self.formulation.finish(run)
        return solution._replace(samples=rows[solution.samples])


def _among(initial: InitialCoef, rows: Indices) -> InitialCoef:
    return lambda samples, functions: initial(rows[samples], functions)


def place_rows(shards: Shards, kernel: Kernel) -> None:
    """Give each of the cluster's threads some Voronoi cells, if the kernel is narrow."""
    slots = shards.cluster.slots()
    if shards.count == 1 or shards.rows < FEWEST_POINTS * len(slots):
        return
    cells = int(np.clip(shards.rows // CELL, 16 * len(slots), max(MOST_CELLS, len(slots))))
    centres = shards.points(np.random.default_rng(0).choice(shards.rows, cells, replace=False))
    local = evaluator_for(kernel, centres).locality
    if local is not None and local.space.sampled_share(local.floor) <= LARGEST_SHARE:
        shards.regroup(partial(_split, kernel, centres, len(slots)), slots)


def _split(kernel: Kernel, centres: Samples, parts: int, shard: Shard) -> list[Shard]:
    evaluator, nearest = evaluator_for(kernel, centres), []
    for span in spans(shard.rows.size, CHUNK):
        own, other = evaluator.for_queries(take(shard.X, span)).locality, evaluator.locality
        assert own is not None
        assert other is not None
        nearest.append(pairwise_distances_argmin(own.space.scaled(), other.space.scaled()))
    homes = np.concatenate(nearest) % parts
    return [shard.part(np.flatnonzero(homes == part)) for part in range(parts)]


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
            if on.options.seconds_left() < 0:
                raise OutOfTimeError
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
    found = [part.observed for part in parts if part.observed]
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
