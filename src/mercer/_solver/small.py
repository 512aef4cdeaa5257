"""Which problems are small enough to be solved whole, and the calls that solve many at a time."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from mercer._evaluators.base import KernelEvaluator
from mercer._loops.batch import FINISHED_EXACTLY, Batch, Memory, solve_batch
from mercer._loops.on_demand import RowSource, stored_source
from mercer._loops.optimality import GAP, OUTCOME, STEPS
from mercer._loops.refinement import Exact, solve_batch_in_float32
from mercer._solver.gram.cache import Gram, Workspace
from mercer._solver.gram.stored import stored_for
from mercer._solver.options import SolverOptions
from mercer._solver.problem import Outcome
from mercer._utils.arrays import Indices, padded

LARGEST_SMALL = 5120  # variables; beyond, an SMO step over all of them costs more than a round
LARGEST_TRIED = 2**16  # variables of a problem that gets a few steps, in case those are enough
TRIED_VALUES = 10**7  # of its rows, which are lost if the steps are not enough
PANEL_BYTES = 2**22  # a row made alone reads every point, so they must stay in the CPU's cache
LARGEST_STORED = FINISHED_EXACTLY  # variables, whatever their Gram matrix costs
STORED_WORK = 1e7  # nanoseconds: a Gram matrix that costs about as much as some rounds' overhead
SHARED_WIDTH = 128  # columns, beyond which tiles are far faster than rows made alone
MANY = 10  # problems
FLOAT32_FROM = 128  # variables; of fewer, most are near the margin and need float64 anyway
FLOAT32_WORK = 1e6  # nanoseconds of kernel values, below which a float32 copy is not worth making


class SizeLimits(NamedTuple):
    """The most variables of a problem that is solved whole, and the precision that it begins in."""

    on_demand: int  # with kernel rows made as they are needed
    stored: int  # failing that, with its Gram matrix computed first
    float32: bool = False
    quantised: bool = False  # for a stored matrix, where a float64 square gives the last digits

    @classmethod
    def of(cls, evaluator: KernelEvaluator, sizes: Indices, memory: int) -> "SizeLimits":
        source, on_demand, typical = evaluator.row_source(), -1, sizes.sum() / sizes.size
        if source is not None:
            points = source.points
            if points.width <= SHARED_WIDTH or (sizes.size < MANY and not points.dense):
                on_demand = min(LARGEST_TRIED, PANEL_BYTES // (8 * points.width + 8))
        # Many pairs of classes share the values within each class, and need a quarter of the rest.
        work = 2 * STORED_WORK * (4 if sizes.size >= MANY else 1)
        cheap = math.sqrt(min(work / evaluator.cost, memory / 16))
        stored = max(LARGEST_STORED, min(int(cheap), LARGEST_SMALL))
        float32 = typical > FLOAT32_FROM and sizes.size * typical**2 * evaluator.cost > FLOAT32_WORK
        return cls(on_demand, stored, float32, typical <= FINISHED_EXACTLY)


class SmallSolver(NamedTuple):
    gram: Gram
    options: SolverOptions
    workspace: Workspace
    limits: SizeLimits

    def solve(self, batch: Batch, chosen: Indices, stored: bool) -> None:
        """Solve with rows made on demand, or from the Gram matrix of all the batch's samples."""
        options = self.options
        largest = int((batch.indptr[chosen + 1] - batch.indptr[chosen]).max())
        batch, loop = self._prepare(batch, largest, stored)
        while chosen.size:
            self.gram.threads.check()
            # SMO takes the outliers first, so a function is of no use until it is past them.
            most = max(100, largest // 5) if options.seconds_left() < 0 else math.inf
            limited = batch._replace(max_steps=(limits := np.minimum(batch.max_steps, most)))
            tried = loop(limited, chosen, options.exact)
            done, chosen = chosen[:tried], chosen[tried:]
            gaps, steps = batch.reports[done, GAP], batch.reports[done, STEPS]
            short = done[(steps >= limits[done]) & (gaps > batch.tols[done]) & (gaps < np.inf)]
            if short.size:
                is_users = limits[short] == batch.max_steps[short]
                batch.reports[short, OUTCOME] = np.where(
                    is_users, Outcome.MAX_ITER, Outcome.MAX_TIME
                )
            options.progress.gap(gaps.max())
            options.checkpointer.tick()

    def _prepare(
        self, batch: Batch, largest: int, stored: bool
    ) -> tuple[Batch, Callable[..., int]]:
        evaluator = exact = self.gram.exact
        if self.limits.float32 and not self.options.held_out_values:
            quantised = exact.quantised if stored and self.limits.quantised else None
            evaluator = quantised or exact.rounded or exact
        if stored:
            found = stored_for(self.gram, evaluator, batch.indptr, batch.samples, self.workspace)
            points, source = found.points, stored_source(found.matrix)
            # A kernel in Python would take long over the diagonal of all rows.
            diagonal = (
                found.matrix.diagonal().copy() if evaluator is exact else exact.diagonal[points]
            )
            batch = batch._replace(samples=found.positions, diagonal=diagonal)
        else:
            points, source = np.arange(exact.size), _source_of(evaluator)
            batch = batch._replace(diagonal=exact.diagonal)
        memory = self._memory(source, widest := padded(max(largest, 1)))
        if evaluator is exact:
            return batch, partial(solve_batch, source, memory)
        scratch = self.workspace.array("square", (1, FINISHED_EXACTLY**2), np.float64)[0]
        in_float64 = Exact.empty(
            _source_of(exact), points, evaluator.error[points], widest, scratch
        )
        return batch, partial(solve_batch_in_float32, source, memory, in_float64)

    def _memory(self, source: RowSource, widest: int) -> Memory:
        last, dtype = self.workspace.kept, source.stored.dtype
        if isinstance(last, Memory) and last.suits(source, widest):
            return last
        # A problem that is finished exactly has room for all its rows.
        room = min(widest**2, max(self.gram.memory // 8, 64 * widest, FINISHED_EXACTLY**2))
        if widest > LARGEST_SMALL:
            room = min(room, TRIED_VALUES)
        scratch = self.workspace.array("rows", (1, room), dtype)[0]
        memory = self.workspace.kept = Memory.empty(source, widest, scratch)
        return memory


def _source_of(evaluator: KernelEvaluator) -> RowSource:
    source = evaluator.row_source()
    assert source is not None
    return source
