"""Solve a set of problems: the small ones in one compiled call, the rest by decomposition."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mercer._arrays import Floats, Indices, padded
from mercer._embedding.base import Embedding
from mercer._embedding.stored import StoredEmbedding
from mercer._embedding.tiling import fill_symmetric
from mercer._gram.scores import Scores
from mercer._gram.source import Gram, Workspace
from mercer._loops.batch import FINISHED_EXACTLY, Batch, KeptRows, RowSource, solve_batch
from mercer._loops.optimality import GAP, OFFSET, OUTCOME, STEPS
from mercer._solver.budget import Budget
from mercer._solver.decomposition import decompose
from mercer._solver.dual import BoxDual, Dual
from mercer._solver.local import LocalIterate
from mercer._solver.problem import Outcome, Problems, Solutions
from mercer._solver.unfinished import primal_offset, sampled_scores, uncertified
from mercer._threads import OutOfTimeError

LARGEST_SMALL = 2560  # variables; beyond, an SMO step over all of them costs more than a round
PANEL_BYTES = 2**22  # a row made alone reads every point, so they must stay in the CPU's cache
LARGEST_STORED = FINISHED_EXACTLY  # variables, whatever their Gram matrix costs
STORED_WORK = 1e7  # nanoseconds: a Gram matrix that costs about as much as some rounds' overhead
SHARED_WIDTH = 128  # columns, beyond which many problems had better share their kernel values


class SizeLimits(NamedTuple):
    """The most variables of a problem that is solved whole, in one compiled call."""

    on_demand: int  # with kernel rows made as they are needed
    stored: int  # failing that, with its Gram matrix computed first

    @classmethod
    def of(cls, embedding: Embedding, problems: int, memory: int) -> "SizeLimits":
        source, on_demand = embedding.row_source(), 0
        if source is not None and (problems < 10 or source.points.width <= SHARED_WIDTH):
            on_demand = min(LARGEST_SMALL, PANEL_BYTES // (8 * source.points.width + 8))
        cheap = math.sqrt(min(2 * STORED_WORK / embedding.cost, memory / 16))
        return cls(on_demand, max(LARGEST_STORED, min(int(cheap), LARGEST_SMALL)))


def _steps_when_late(size: int) -> int:
    """SMO takes the outliers first, so a function is of no use until it has got past them."""
    return max(100, size // 5)


@dataclass(frozen=True)
class Solver:
    """Solves one problem after another. Those on the same samples share their kernel rows."""

    gram: Gram
    budget: Budget
    workspace: Workspace
    limits: SizeLimits

    def spending(self, **changes: Any) -> "Solver":
        return replace(self, budget=replace(self.budget, **changes))

    def solve(
        self,
        problems: Problems,
        solutions: Solutions,
        strictness: Floats | float = 1.0,
        chosen: Indices | None = None,
        max_steps: Floats | float = math.inf,
    ) -> None:
        """Improve the chosen solutions until each gap is within its strictness times tol."""
        chosen = np.arange(len(problems)) if chosen is None else chosen
        tols, reports = np.full(len(problems), self.budget.tol * strictness), solutions.reports
        limits = np.full(len(problems), np.minimum(max_steps, self.budget.max_steps))
        reports[chosen, GAP], reports[chosen, OUTCOME] = np.inf, Outcome.CONVERGED
        source, sizes = self.gram.exact.row_source(), np.diff(problems.bounds)
        batch = Batch(
            problems.variables(solutions.coef),
            problems.totals.shape[1],
            problems.bounds,
            problems.samples,
            problems.linear,
            tols,
            limits,
            solutions.scores[0],
            reports,
        )
        small = sizes[chosen] <= self.limits.on_demand
        if source is not None and small.any():
            self._solve_small(batch, chosen[small], source)
        if (stored := chosen[~small & (sizes[chosen] <= self.limits.stored)]).size:
            self._solve_stored(batch, stored)
        # What the quick way left unfinished goes on here, where every kind of trouble is handled.
        unfinished = (reports[:, GAP] > tols) & (reports[:, OUTCOME] == Outcome.CONVERGED)
        for problem in chosen[unfinished[chosen]].tolist():
            span, groups = problems.span(problem), problems.totals.shape[1]
            dual = BoxDual(problems.variables(solutions.coef, span), groups, problems.linear[span])
            solver = self.spending(tol=tols[problem], max_steps=limits[problem])
            solutions.scores[:, span] = solver.solve_large(
                dual, problems.samples[span], solutions.coef[:, span], reports[problem]
            )
            for group in range(groups if reports[problem, GAP] == np.inf else 0):
                reports[problem, OFFSET + group] = primal_offset(
                    dual.variables, group, dual.linear, solutions.scores[0, span]
                )

    def solve_large(self, dual: Dual, samples: Indices, coef: Floats, report: Floats) -> Floats:
        """Improve the coefficients in place, fill in the report, and return their scores.

        Past the cutoff the gap is infinite, and all but a sample of the scores are NaN.
        """
        try:
            scores = Scores(self.gram, samples, coef, self.workspace)
            decompose(LocalIterate(dual, scores, self.budget.held_out_values), self.budget, report)
        except OutOfTimeError:
            self.workspace.kept = None  # it may hold rows that are half computed
            report[:], report[STEPS] = uncertified(1), report[STEPS]
            return sampled_scores(self.gram, samples, coef, self.budget)
        return scores.values

    def _solve_stored(self, batch: Batch, chosen: Indices) -> None:
        """Solve from the Gram matrix of all the batch's samples, which later solves use again."""
        samples, places = np.unique(batch.samples, return_inverse=True)
        workspace = self.workspace
        if workspace.stored is None or not np.array_equal(workspace.stored.columns, samples):
            workspace.stored = workspace.kept = None
            matrix = workspace.array("stored", (samples.size, padded(samples.size)), np.float64)
            fill_symmetric(self.gram.exact, samples, matrix, self.gram.threads)
            workspace.stored = StoredEmbedding(matrix, samples)
        self._solve_small(batch._replace(samples=places), chosen, workspace.stored.row_source())

    def _solve_small(self, batch: Batch, chosen: Indices, source: RowSource) -> None:
        largest = int(np.diff(batch.bounds)[chosen].max())
        kept, budget = self._kept_rows(source, largest), self.budget
        while chosen.size:
            self.gram.threads.check()
            late = budget.seconds_left() < 0
            limits = np.minimum(batch.max_steps, _steps_when_late(largest) if late else math.inf)
            tried = solve_batch(
                source, batch._replace(max_steps=limits), chosen, budget.exact, kept
            )
            done, chosen = chosen[:tried], chosen[tried:]
            gaps, steps = batch.reports[done, GAP], batch.reports[done, STEPS]
            short = done[(steps >= limits[done]) & (gaps > batch.tols[done]) & (gaps < np.inf)]
            batch.reports[short, OUTCOME] = np.where(
                limits[short] == batch.max_steps[short], Outcome.MAX_ITER, Outcome.MAX_TIME
            )
            budget.listener.gap(gaps.max())
            budget.recorder.tick()

    def _kept_rows(self, source: RowSource, size: int) -> KeptRows:
        kept, widest = self.workspace.kept, padded(max(size, 1))
        if not isinstance(kept, KeptRows) or kept.slots.size < widest:
            room = max(min(widest * widest, self.gram.memory // 8), 64 * widest)
            scratch = self.workspace.array("rows", (1, room), np.float64)[0]
            kept = self.workspace.kept = KeptRows.empty(source, widest, scratch)
        return kept
