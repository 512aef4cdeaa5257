"""Share the Gram source, the memory and the threads among the problems of one fit."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from mercer._arrays import Indices, Mask, padded
from mercer._embedding.base import Embedding
from mercer._embedding.stored import StoredEmbedding
from mercer._embedding.tiling import whole_block
from mercer._gram.source import Gram
from mercer._gram.views import is_worth_caching
from mercer._loops.batch import FINISHED_EXACTLY
from mercer._solver.budget import Budget
from mercer._solver.solve import Solver, is_small
from mercer._threads import Threads
from mercer._training.formulations.base import Formulation

Item = TypeVar("Item")
Result = TypeVar("Result")

SHARES = 4  # of the memory. A constant, because the model must not depend on the number of threads.
ALONE_VARIABLES = 20_000  # of tiny problems: milliseconds, for which no thread is started
BATCH_VARIABLES = 2**16
BATCH_WORK = 1e6  # squared problem sizes: about a millisecond


def caches_rows(gram: Gram, sizes: Indices) -> bool:
    """Whether problems of these sizes keep costly kernel rows, which others on the same rows can use."""
    large = not is_small(sizes, gram.exact.row_source()).all()
    return large and is_worth_caching(gram, gram.rough or gram.exact, int(sizes.max()))


class Schedule:
    """Cuts a formulation's problems into batches, each of which gets one solver.

    `tasks` is how many solvers may work on one problem at a time.
    """

    def __init__(
        self,
        embedding: Embedding,
        formulation: Formulation,
        memory: int,
        threads: Threads,
        tasks: int = 1,
    ) -> None:
        sizes = self._sizes = formulation.sizes
        self._memory, self._small = memory, is_small(sizes, embedding.row_source())
        if (
            not self._small.all()
            and sizes.max() <= FINISHED_EXACTLY
            and 8 * embedding.size**2 <= memory
        ):
            matrix = np.ascontiguousarray(whole_block(embedding, embedding, threads))
            embedding = StoredEmbedding(matrix, np.arange(embedding.size))
            self._small = is_small(sizes, embedding.row_source())
        self.gram = Gram(embedding, threads, memory)
        self._together = formulation.shares_rows and caches_rows(self.gram, sizes)
        if not self._together:
            self.gram = replace(self.gram, memory=memory // min(sizes.size * tasks, self._shares()))

    def _shares(self) -> int:
        """Fewer solvers get more each, where a share would hold under a quarter of the costly rows."""
        cramped = SHARES * int(self._sizes.max()) ** 2 > self._memory
        return SHARES // 2 if cramped and caches_rows(self.gram, self._sizes) else SHARES

    def batches(self, repeated: bool = False) -> list[Indices]:
        """Return the problems' numbers, by batch. `repeated` says each will be solved many times."""
        if self._together:
            return [np.arange(self._sizes.size)]
        # A solver keeps the rows of its last problem only, so one that is repeated goes alone.
        grouped = self._small & (self._sizes <= FINISHED_EXACTLY) if repeated else self._small
        if (
            grouped.all()
            and self._sizes.max() <= FINISHED_EXACTLY
            and self._sizes.sum() <= ALONE_VARIABLES
        ):
            return [np.arange(self._sizes.size)]
        return _batches(self._sizes, grouped)

    def run(
        self, task: Callable[[Item, Solver], Result], items: Sequence[Item], budget: Budget
    ) -> list[Result]:
        """Run the task on each item with a solver of its own, as many at once as memory allows."""

        def run_one(item: Item) -> Result:
            with self.gram.workspace() as workspace:
                return task(item, Solver(self.gram, budget, workspace))

        need = min(self.gram.memory, 8 * padded(int(self._sizes.max()) + 1) ** 2)
        return self.gram.threads.map(run_one, items, max(self._memory // max(need, 1), 1))


def _batches(sizes: Indices, grouped: Mask) -> list[Indices]:
    """Put the largest problems first, so that the threads end together."""
    order = np.argsort(-sizes, kind="stable")
    batches = [order[i : i + 1] for i in np.flatnonzero(~grouped[order])]
    if (rest := order[grouped[order]]).size:
        work = np.cumsum(sizes[rest] * (sizes[rest] + 200.0))
        count = max(min(work[-1] // BATCH_WORK, 32), sizes[rest].sum() // BATCH_VARIABLES, 1)
        cuts = np.unique(np.searchsorted(work, work[-1] * np.arange(1, count) / count))
        batches += np.split(rest, cuts[cuts > 0])
    return batches
