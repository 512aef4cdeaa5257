"""Solve a set of problems: the small ones in one compiled call, the rest by decomposition."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.callback import StoredEvaluator
from mercer._evaluators.tiling import fill_symmetric
from mercer._loops.batch import FINISHED_EXACTLY, Batch, KeptRows, RowSource, solve_batch
from mercer._loops.joint import JointVariables
from mercer._loops.optimality import GAP, INTERCEPT, OUTCOME, STEPS, Variables, objectives
from mercer._solver.decomposition import decompose, first_estimate
from mercer._solver.dual import BoxDual, Dual, JointDual
from mercer._solver.gram.cache import Gram, Workspace
from mercer._solver.gram.scores import Scores
from mercer._solver.local import LocalIterate
from mercer._solver.options import SolverOptions
from mercer._solver.problem import AnyProblems, JointProblem, Outcome, Reports, Request, Solutions
from mercer._solver.spatial import SpatialIterate
from mercer._utils.arrays import PADDING, Floats, Indices, Mask, padded, spans
from mercer._utils.threads import OutOfTimeError, Threads

SAMPLE = 2048  # variables, from whose scores the intercept is estimated
OVERTIME = 0.3  # of the grace, which that may take
LARGEST_SMALL = 5120  # variables; beyond, an SMO step over all of them costs more than a round
PANEL_BYTES = 2**22  # a row made alone reads every point, so they must stay in the CPU's cache
LARGEST_STORED = FINISHED_EXACTLY  # variables, whatever their Gram matrix costs
STORED_WORK = 1e7  # nanoseconds: a Gram matrix that costs about as much as some rounds' overhead
SHARED_WIDTH = 128  # columns, beyond which many problems had better share their kernel values


def sampled_scores(gram: Gram, samples: Indices, coef: Floats, options: SolverOptions) -> Floats:
    """Return coef @ K for a random sample of the variables, and NaN for the rest."""
    scores = np.full(coef.shape, np.nan)
    chosen = np.random.default_rng(0).choice(samples.size, min(samples.size, SAMPLE), replace=False)
    with Threads(1) as threads, suppress(OutOfTimeError):
        threads.seconds_left = lambda: options.seconds_to_cutoff() + OVERTIME * options.grace
        alone = Gram(gram.exact, threads, gram.memory)
        for part in spans(chosen.size, PADDING):
            threads.check()
            rows = samples[chosen[part]]
            scores[:, chosen[part]] = alone.product(gram.exact, rows, samples, coef)
    return scores


def is_stopped(outcomes: Floats, groups: int) -> Mask:
    """With two groups, a limit on the steps may be only one stage of the formulation's plan."""
    return np.asarray(
        (outcomes == Outcome.MAX_TIME) | ((outcomes == Outcome.MAX_ITER) & (groups == 1))
    )


def best_intercepts(
    variables: Variables, groups: int, linear: Floats, scores: Floats, report: Floats
) -> None:
    """Far from the optimum, the KKT conditions leave the intercepts open. Choose them by the loss."""
    for group in range(groups):
        report[INTERCEPT + group] = primal_intercept(variables, group, linear, scores)
    if report[GAP] < np.inf:
        objectives(variables, linear, linear - scores, report)


def primal_intercept(variables: Variables, group: int, linear: Floats, scores: Floats) -> float:
    """Return the intercept that minimises the primal objective over the rows whose scores are known.

    There the variables, each at the bound that its slope favours, add up to the group's total. That
    makes it a weighted quantile of the gradient.
    """
    coef, lower, upper, groups, epsilon = variables
    member = groups == group
    room = (upper - lower)[member].sum()
    known = member & (upper > lower) & ~np.isnan(scores)
    if not known.any():
        known, scores = member & (upper > lower), np.zeros(scores.size)
    if not known.any():
        return 0.0
    gradient = linear[known] - scores[known]
    kinks = np.concatenate([gradient - epsilon, gradient + epsilon])
    weights = np.concatenate([upper[known], -lower[known]])
    share = np.clip((upper - coef)[member].sum() / room, 0, 1)
    return float(np.quantile(kinks, share, weights=weights, method="inverted_cdf"))


class SizeLimits(NamedTuple):
    """The most variables of a problem that is solved whole, in one compiled call."""

    on_demand: int  # with kernel rows made as they are needed
    stored: int  # failing that, with its Gram matrix computed first

    @classmethod
    def of(cls, evaluator: KernelEvaluator, problems: int, memory: int) -> "SizeLimits":
        source, on_demand = evaluator.row_source(), 0
        if source is not None and (problems < 10 or source.points.width <= SHARED_WIDTH):
            on_demand = min(LARGEST_SMALL, PANEL_BYTES // (8 * source.points.width + 8))
        cheap = math.sqrt(min(2 * STORED_WORK / evaluator.cost, memory / 16))
        return cls(on_demand, max(LARGEST_STORED, min(int(cheap), LARGEST_SMALL)))


def work_shares(sizes: Indices) -> Floats:
    """Estimate each problem's share of the time that they take together."""
    work = (sizes + 1.0) ** 2
    return np.asarray(work / work.sum())


def iterate_for(dual: Dual, scores: Scores, held_out_values: bool) -> LocalIterate:
    if (local := scores.evaluator.local) is None:
        return LocalIterate(dual, scores, held_out_values)
    return SpatialIterate(dual, scores, held_out_values, local)


@dataclass(frozen=True)
class Solver:
    """Solves one problem after another. Those on the same samples share their kernel rows."""

    gram: Gram
    options: SolverOptions
    workspace: Workspace
    limits: SizeLimits

    def with_options(self, **changes: Any) -> "Solver":
        return replace(self, options=replace(self.options, **changes))

    @contextmanager
    def part(self, share: float, **changes: Any) -> Iterator["Solver"]:
        """Yield a solver whose progress counts as this share of the work."""
        with self.options.progress.part(share) as progress:
            yield self.with_options(progress=progress, **changes)

    def solve(self, problems: AnyProblems, solutions: Solutions, request: Request) -> None:
        """Improve the solutions in place, and fill in their reports."""
        reports, size = solutions.table, len(solutions.table)
        chosen = np.arange(size) if request.chosen is None else request.chosen
        tols = np.full(size, self.options.tol * request.strictness)
        limits = np.full(size, np.minimum(request.max_steps, self.options.max_steps))
        reports[chosen, GAP], reports[chosen, OUTCOME] = np.inf, Outcome.CONVERGED
        if isinstance(problems, JointProblem):
            joint = JointDual(JointVariables(solutions.coef, problems.labels, problems.costs))
            solver = self.with_options(tol=tols[0], max_steps=limits[0])
            solutions.scores[:] = solver.decompose(
                joint, problems.samples, solutions.coef, reports[0]
            )
            return
        source, sizes = self.gram.exact.row_source(), np.diff(problems.indptr)
        variables, groups = problems.variables(solutions.coef), problems.totals.shape[1]
        arrays = problems.indptr, problems.samples, problems.linear, tols, limits
        batch = Batch(variables, groups, *arrays, solutions.scores[0], reports)
        small = sizes[chosen] <= self.limits.on_demand
        if source is not None and small.any():
            self._solve_small(batch, chosen[small], source)
        if (stored := chosen[~small & (sizes[chosen] <= self.limits.stored)]).size:
            self._solve_stored(batch, stored)
        # The decomposition takes the large problems, and any that the compiled call left unfinished.
        unfinished = (reports[:, GAP] > tols) & (reports[:, OUTCOME] == Outcome.CONVERGED)
        left = chosen[unfinished[chosen]]
        for problem, share in zip(left.tolist(), work_shares(sizes[left]), strict=True):
            span = slice(*problems.indptr[problem : problem + 2])
            dual = BoxDual(problems.variables(solutions.coef, span), groups, problems.linear[span])
            with self.part(share, tol=tols[problem], max_steps=limits[problem]) as solver:
                solutions.scores[:, span] = solver.decompose(
                    dual, problems.samples[span], solutions.coef[:, span], reports[problem]
                )
        for problem in chosen[is_stopped(reports[chosen, OUTCOME], groups)].tolist():
            span = slice(*problems.indptr[problem : problem + 2])
            variables, scores = problems.variables(solutions.coef, span), solutions.scores[0, span]
            best_intercepts(variables, groups, problems.linear[span], scores, reports[problem])

    def decompose(self, dual: Dual, samples: Indices, coef: Floats, report: Floats) -> Floats:
        """Improve the coefficients in place, fill in the report, and return their scores.

        Past the cutoff the gap is infinite, and all but a sample of the scores are NaN.
        """
        try:
            self.options.progress.forecast(lambda: first_estimate(self.gram, coef))
            scores, self.workspace.scores = self.workspace.scores, None
            if not (isinstance(scores, Scores) and scores.resume(samples, coef)):
                scores = Scores(self.gram, samples, coef, self.workspace)
            decompose(iterate_for(dual, scores, self.options.held_out_values), self.options, report)
        except OutOfTimeError:
            self.workspace.kept = None  # it may hold rows that are half computed
            report[:], report[STEPS] = (
                np.ravel(Reports.uncertified(1, Outcome.MAX_TIME)),
                report[STEPS],
            )
            return sampled_scores(self.gram, samples, coef, self.options)
        scores.keep()
        return scores.values

    def _solve_stored(self, batch: Batch, chosen: Indices) -> None:
        """Solve from the Gram matrix of all the batch's samples, which later solves use again."""
        samples, positions = np.unique(batch.samples, return_inverse=True)
        workspace = self.workspace
        if workspace.stored is None or not np.array_equal(workspace.stored.columns, samples):
            workspace.stored = workspace.kept = None
            matrix = workspace.array("stored", (samples.size, padded(samples.size)), np.float64)
            fill_symmetric(self.gram.exact, samples, matrix, self.gram.threads)
            workspace.stored = StoredEvaluator(matrix, samples)
        self._solve_small(batch._replace(samples=positions), chosen, workspace.stored.row_source())

    def _solve_small(self, batch: Batch, chosen: Indices, source: RowSource) -> None:
        largest = int(np.diff(batch.indptr)[chosen].max())
        kept, options = self._kept_rows(source, largest), self.options
        while chosen.size:
            self.gram.threads.check()
            # SMO takes the outliers first, so a function is of no use until it is past them.
            most = max(100, largest // 5) if options.seconds_left() < 0 else math.inf
            limited = batch._replace(max_steps=(limits := np.minimum(batch.max_steps, most)))
            tried = solve_batch(source, limited, chosen, options.exact, kept)
            done, chosen = chosen[:tried], chosen[tried:]
            gaps, steps = batch.reports[done, GAP], batch.reports[done, STEPS]
            short = done[(steps >= limits[done]) & (gaps > batch.tols[done]) & (gaps < np.inf)]
            batch.reports[short, OUTCOME] = np.where(
                limits[short] == batch.max_steps[short], Outcome.MAX_ITER, Outcome.MAX_TIME
            )
            options.progress.gap(gaps.max())
            options.checkpointer.tick()

    def _kept_rows(self, source: RowSource, size: int) -> KeptRows:
        kept, widest = self.workspace.kept, padded(max(size, 1))
        if not isinstance(kept, KeptRows) or kept.slots.size < widest:
            room = max(min(widest * widest, self.gram.memory // 8), 64 * widest)
            scratch = self.workspace.array("rows", (1, room), np.float64)[0]
            kept = self.workspace.kept = KeptRows.empty(source, widest, scratch)
        return kept
