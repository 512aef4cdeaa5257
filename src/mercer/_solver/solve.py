"""Solve a set of problems: the small ones in one compiled call, the rest by decomposition."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mercer._arrays import Floats, Indices, Mask, padded
from mercer._gram.scores import Scores
from mercer._gram.source import Gram, Workspace
from mercer._loops.batch import Batch, KeptRows, RowSource, solve_batch
from mercer._loops.optimality import GAP, OUTCOME, STEPS
from mercer._solver.budget import Budget
from mercer._solver.decomposition import decompose
from mercer._solver.dual import BoxDual, Dual
from mercer._solver.local import LocalIterate
from mercer._solver.problem import Outcome, Problems, Solutions

LARGEST_SMALL = 2560  # variables; beyond, an SMO step over all of them costs more than a round
PANEL_BYTES = 2**22  # a row made alone reads every point, so they must stay in the CPU's cache


def is_small(sizes: Indices, source: RowSource | None) -> Mask:
    if source is None:
        return np.zeros(sizes.size, bool)
    return sizes <= min(LARGEST_SMALL, PANEL_BYTES // (8 * source.points.width + 8))


def _steps_when_late(size: int) -> int:
    """SMO takes the outliers first, so a function is of no use until it has got past them."""
    return max(100, size // 5)


@dataclass(frozen=True)
class Solver:
    """Solves one problem after another. Those on the same samples share their kernel rows."""

    gram: Gram
    budget: Budget
    workspace: Workspace

    def spending(self, **changes: Any) -> "Solver":
        return replace(self, budget=replace(self.budget, **changes))

    def solve(
        self,
        problems: Problems,
        solutions: Solutions,
        strictness: Floats | float = 1.0,
        chosen: Indices | None = None,
    ) -> None:
        """Improve the chosen solutions until each gap is within its strictness times tol."""
        chosen = np.arange(len(problems)) if chosen is None else chosen
        tols, reports = np.full(len(problems), self.budget.tol * strictness), solutions.reports
        reports[chosen, GAP], reports[chosen, OUTCOME] = np.inf, Outcome.CONVERGED
        source = self.gram.exact.row_source()
        small = chosen[is_small(np.diff(problems.bounds)[chosen], source)]
        if source is not None and small.size:
            self._solve_small(problems, solutions, tols, small, source)
        # What the quick way left unfinished goes on here, where every kind of trouble is handled.
        unfinished = (reports[:, GAP] > tols) & (reports[:, OUTCOME] == Outcome.CONVERGED)
        for problem in chosen[unfinished[chosen]].tolist():
            span, groups = problems.span(problem), problems.totals.shape[1]
            dual = BoxDual(problems.variables(solutions.coef, span), groups, problems.linear[span])
            solutions.scores[:, span] = self.spending(tol=tols[problem]).solve_large(
                dual, problems.samples[span], solutions.coef[:, span], reports[problem]
            )

    def solve_large(self, dual: Dual, samples: Indices, coef: Floats, report: Floats) -> Floats:
        """Improve the coefficients in place, fill in the report, and return their scores."""
        scores = Scores(self.gram, samples, coef, self.workspace)
        decompose(LocalIterate(dual, scores, self.budget.held_out_values), self.budget, report)
        return scores.values

    def _solve_small(
        self,
        problems: Problems,
        solutions: Solutions,
        tols: Floats,
        chosen: Indices,
        source: RowSource,
    ) -> None:
        batch = Batch(
            problems.variables(solutions.coef),
            problems.totals.shape[1],
            problems.bounds,
            problems.samples,
            problems.linear,
            tols,
            solutions.scores[0],
            solutions.reports,
        )
        largest = int(np.diff(problems.bounds)[chosen].max())
        kept, budget = self._kept_rows(source, largest), self.budget
        while chosen.size:
            self.gram.threads.check()
            late = budget.seconds_left() < 0
            max_steps = float(
                min(budget.max_steps, _steps_when_late(largest) if late else math.inf)
            )
            tried = solve_batch(source, batch, chosen, max_steps, budget.exact, kept)
            done, chosen = chosen[:tried], chosen[tried:]
            gaps, steps = solutions.reports[done, GAP], solutions.reports[done, STEPS]
            cut_short = (steps >= max_steps) & (gaps > tols[done]) & (gaps < np.inf)
            cause = Outcome.MAX_ITER if max_steps == budget.max_steps else Outcome.MAX_TIME
            solutions.reports[done[cut_short], OUTCOME] = cause
            budget.listener.gap(gaps.max())
            budget.recorder.tick()

    def _kept_rows(self, source: RowSource, size: int) -> KeptRows:
        kept, widest = self.workspace.kept, padded(max(size, 1))
        if not isinstance(kept, KeptRows) or kept.slots.size < widest:
            room = max(min(widest * widest, self.gram.memory // 8), 64 * widest)
            scratch = self.workspace.array("rows", (1, room), np.float64)[0]
            kept = self.workspace.kept = KeptRows.empty(source, widest, scratch)
        return kept
