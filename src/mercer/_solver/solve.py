"""Solve a set of problems: the small ones in one compiled call, the rest by decomposition."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize

from mercer._loops.batch import Batch
from mercer._loops.joint import JointVariables
from mercer._loops.optimality import GAP, INTERCEPT, OUTCOME, STEPS, Variables, objectives
from mercer._loops.smoothed import Losses, best_coef
from mercer._solver.decomposition import decompose, first_estimate
from mercer._solver.dual import BoxDual, Dual, JointDual
from mercer._solver.gram.cache import Gram, Workspace
from mercer._solver.gram.scores import Scores
from mercer._solver.local import LocalIterate
from mercer._solver.options import SolverOptions
from mercer._solver.problem import AnyProblems, JointProblem, Outcome, Reports, Request, Solutions
from mercer._solver.small import SizeLimits, SmallSolver
from mercer._solver.spatial import SpatialIterate
from mercer._utils.arrays import PADDING, Floats, Indices, Mask, spans
from mercer._utils.threads import OutOfTimeError, Threads

SAMPLE = 2048  # variables, from whose scores the intercept is estimated
OVERTIME = 0.3  # of the grace, which that may take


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
    makes it a weighted quantile of the gradient, unless the loss is squared.
    """
    coef, lower, upper, groups, epsilon, smoothing = variables
    member = groups == group
    room = (upper - lower)[member].sum()
    known = member & (upper > lower) & ~np.isnan(scores)
    if not known.any():
        known, scores = member & (upper > lower), np.zeros(scores.size)
    if not known.any():
        return 0.0
    gradient = linear[known] - scores[known]
    kinks = np.concatenate([gradient - epsilon, gradient + epsilon])
    if smoothing:
        out = np.zeros(gradient.size)
        losses = Losses(gradient, lower[known], upper[known], epsilon, smoothing, 0 * out, 0.0)

        def total(intercept: float) -> float:
            best_coef(losses, np.full(out.size, intercept), out)
            return float(out.sum())

        return float(optimize.brentq(total, kinks.min() - 1, kinks.max() + 1))
    weights = np.concatenate([upper[known], -lower[known]])
    share = np.clip((upper - coef)[member].sum() / room, 0, 1)
    return float(np.quantile(kinks, share, weights=weights, method="inverted_cdf"))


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
            is_same = progress is self.options.progress and not changes
            yield self if is_same else self.with_options(progress=progress, **changes)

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
        sizes = problems.sizes
        variables, groups = problems.variables(solutions.coef), problems.totals.shape[1]
        arrays = problems.indptr, problems.samples, problems.linear, tols, limits
        batch = Batch(variables, groups, *arrays, solutions.scores[0], reports, np.zeros(0))
        small = SmallSolver(self.gram, self.options, self.workspace, self.limits)
        on_demand = sizes[chosen] <= self.limits.on_demand
        if on_demand.any():
            small.solve(batch, chosen[on_demand], stored=False)
        if (stored := chosen[~on_demand & (sizes[chosen] <= self.limits.stored)]).size:
            small.solve(batch, stored, stored=True)
        if (reports[:, GAP] <= tols).all():
            return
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
