"""Share the Gram source, the memory and the threads among the problems of one fit."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from mercer._loops.batch import FINISHED_EXACTLY
from mercer._solver.gram.cache import Gram, is_worth_caching
from mercer._solver.options import SolverOptions
from mercer._solver.small import SizeLimits
from mercer._solver.solve import Solver
from mercer._training.formulations.layout import Layout, OneVsOne
from mercer._utils.arrays import Indices, padded

Item = TypeVar("Item")
Result = TypeVar("Result")

SHARES = 4  # of the memory. A constant, because the model must not depend on the number of threads.
ALONE_VARIABLES = 20_000  # of tiny problems: milliseconds, for which no thread is started
BATCH_VARIABLES = 2**16
TOGETHER_VARIABLES = 2**20  # of problems that share one cache of rows
BATCH_WORK = 1e6  # squared problem sizes: about a millisecond
RUNS = 5  # of classes, at the least, so that their pairs keep several threads busy
STORED_ROWS = 1152  # on each side of the class pairs that share a Gram matrix


class Schedule:
    """Cuts a layout's problems into batches, each of which gets one solver.

    `tasks` is how many solvers may work on one problem at a time. `rows` are those of the layout
    that the Gram source has.
    """

    def __init__(
        self, gram: Gram, layout: Layout, tasks: int, rows: Indices | slice = slice(None)
    ) -> None:
        evaluator, memory = gram.exact, gram.memory
        sizes = self._sizes = layout.sizes
        self._layout, self._memory = layout, memory
        self._limits = SizeLimits.of(evaluator, sizes, memory // SHARES)
        self._small = sizes <= self._limits.on_demand
        self._stored = ~self._small & (sizes <= self._limits.stored)
        largest = int(sizes.max())
        # Whether a solver keeps costly kernel rows, which other problems on the same rows can use.
        self.caches_rows = largest > max(self._limits[:2]) and is_worth_caching(
            gram, evaluator.float32 or evaluator, largest
        )
        self._together = layout.shares_rows and self.caches_rows
        # Halve the number of solvers where each could cache under a quarter of its rows.
        shares = SHARES // 2 if self.caches_rows and SHARES * largest**2 > memory else SHARES
        own = memory if self._together else memory // min(sizes.size * tasks, shares)
        classes = layout.y[rows] if isinstance(layout, OneVsOne) else None
        self.gram = replace(gram, memory=own, classes=classes)

    @property
    def uses_float32(self) -> bool:
        """Whether the problems are large enough for that to pay."""
        return self._limits.float32

    def batches(self, repeated: bool, one_process: bool = True) -> list[Indices]:
        """Return the problems' ids, by batch. `repeated` says each will be solved many times."""
        if self._together:
            most = max(TOGETHER_VARIABLES // int(self._sizes.max()), 16) if one_process else 1
            return np.array_split(np.arange(self._sizes.size), -(-self._sizes.size // most))
        # A solver keeps the rows of its last problem only, so one that is repeated goes alone.
        grouped = self._small & (self._sizes <= FINISHED_EXACTLY) if repeated else self._small
        if (
            grouped.all()
            and self._sizes.max() <= FINISHED_EXACTLY
            and self._sizes.sum() <= ALONE_VARIABLES
        ):
            return [np.arange(self._sizes.size)]
        order = np.argsort(-self._sizes, kind="stable")  # so that the threads end together
        alone = order[~(grouped | self._stored)[order]]
        return [*alone[:, None], *self._stored_batches(), *_cut(order[grouped[order]], self._sizes)]

    def _stored_batches(self) -> list[Indices]:
        """Put together problems with rows in common, so that one Gram matrix serves them."""
        if not (ids := np.flatnonzero(self._stored)).size:
            return []
        rows = min(int(math.sqrt(self.gram.memory / 8) / 3), STORED_ROWS)
        rows = min(rows, max(self._layout.rows.size // RUNS, STORED_ROWS // 8))
        keys = self._layout.neighbourhoods(rows)[ids]
        order = np.argsort(keys, kind="stable")
        return np.split(ids[order], np.flatnonzero(np.diff(keys[order])) + 1)

    def run(
        self, task: Callable[[Item, Solver], Result], items: Sequence[Item], options: SolverOptions
    ) -> list[Result]:
        """Run the task on each item with a solver of its own, as many at once as memory allows."""

        def run_one(item: Item) -> Result:
            with self.gram.workspace() as workspace:
                return task(item, Solver(self.gram, options, workspace, self._limits))

        need = min(self.gram.memory, 8 * padded(int(self._sizes.max()) + 1) ** 2)
        return self.gram.threads.map(run_one, items, max(self._memory // max(need, 1), 1))


def _cut(ids: Indices, sizes: Indices) -> list[Indices]:
    """Cut a list of small problems into batches of equal work."""
    if not ids.size:
        return []
    work = np.cumsum(sizes[ids] * (sizes[ids] + 200.0))
    count = max(min(work[-1] // BATCH_WORK, 32), sizes[ids].sum() // BATCH_VARIABLES, 1)
    cuts = np.unique(np.searchsorted(work, work[-1] * np.arange(1, count) / count))
    return np.split(ids, cuts[cuts > 0])
