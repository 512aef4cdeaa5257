"""Solve a set of problems: the small ones in one compiled call, the rest by decomposition."""

import math

import numpy as np

from mercer._arrays import Floats, Indices, Mask, padded
from mercer._gram.scores import Scores
from mercer._gram.source import Gram
from mercer._loops.batch import RowSource, solve_batch
from mercer._loops.optimality import GAP, OUTCOME, REPORT_WIDTH, STEPS
from mercer._solver.budget import Budget
from mercer._solver.decomposition import decompose
from mercer._solver.dual import BoxDual
from mercer._solver.problem import Outcome, Problems, Solutions

LARGEST_SMALL = 2560  # variables; beyond, an SMO step over all of them costs more than a round
PANEL_BYTES = (
    2**22
)  # a row made alone reads every point, so they must stay in the processor's cache
STEPS_WHEN_LATE = 100  # what a problem gets after the deadline, so that its function is of some use


def solve(problems: Problems, gram: Gram, budget: Budget) -> Solutions:
    coef, reports = problems.start.copy(), np.zeros((len(problems), REPORT_WIDTH))
    reports[:, GAP] = np.inf
    source = gram.exact.row_source()
    small = np.flatnonzero(is_small(np.diff(problems.bounds), source))
    if source is not None and small.size:
        _solve_small(problems, small, source, gram, budget, Solutions(coef, reports))
    # What the quick way left unfinished goes on here, where every kind of trouble is handled.
    for problem in np.flatnonzero(
        (reports[:, GAP] > budget.tol) & (reports[:, OUTCOME] == 0)
    ).tolist():
        span = problems.span(problem)
        variables = problems.variables(coef, span)
        with gram.workspace() as workspace:
            scores = Scores(gram, problems.samples[span], variables.coef[None], workspace)
            dual = BoxDual(variables, problems.groups, problems.linear[span])
            decompose(dual, scores, budget, reports[problem])
        budget.listener.finished(1)
    return Solutions(coef, reports)


def is_small(sizes: Indices, source: RowSource | None) -> Mask:
    if source is None:
        return np.zeros(sizes.size, bool)
    return sizes <= min(LARGEST_SMALL, PANEL_BYTES // (8 * source.points.width + 8))


def _solve_small(
    problems: Problems,
    chosen: Indices,
    source: RowSource,
    gram: Gram,
    budget: Budget,
    solutions: Solutions,
) -> None:
    widest = padded(int(np.diff(problems.bounds)[chosen].max(initial=1)))
    room = max(min(widest * widest, gram.memory // 8), 64 * widest)
    with gram.workspace() as workspace:
        scratch: Floats = workspace.array("rows", (1, room), np.float64)[0]
        while chosen.size:
            gram.threads.check()
            late = budget.seconds_left() < 0
            max_steps = float(min(budget.max_steps, STEPS_WHEN_LATE if late else math.inf))
            tried = solve_batch(
                source,
                problems.variables(solutions.coef),
                problems.groups,
                problems.bounds,
                problems.samples,
                problems.linear,
                chosen,
                budget.tol,
                max_steps,
                scratch,
                solutions.reports,
            )
            done, chosen = chosen[:tried], chosen[tried:]
            gaps, steps = solutions.reports[done, GAP], solutions.reports[done, STEPS]
            cut_short = (steps >= max_steps) & (gaps > budget.tol)
            cause = Outcome.MAX_ITER if max_steps == budget.max_steps else Outcome.MAX_TIME
            solutions.reports[done[cut_short], OUTCOME] = cause
            budget.listener.gap(gaps.max())
            budget.listener.finished(int(np.sum(cut_short | (gaps <= budget.tol))))
