"""The driver's side of one large problem. It holds the support vectors and the current block."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mercer._arrays import EPSILON32, Floats, Indices, Samples
from mercer._embedding.device import placed
from mercer._gram.source import Gram, Workspace
from mercer._loops import optimality
from mercer._loops.block import solve_block
from mercer._loops.notice import clock
from mercer._loops.optimality import DUALITY_GAP, OFFSET, REPORT_WIDTH, Variables
from mercer._samples import take
from mercer._solver.budget import Recorder
from mercer._solver.decomposition import Standing, block_limit
from mercer._solver.dual import Step, Survey
from mercer._solver.selection import entrants_for, select
from mercer._threads import Threads
from mercer._training.formulations.base import Terms
from mercer.distributed._partitions import Shards
from mercer.distributed._points import PointStore, stacked_points
from mercer.distributed._shard import Candidates, Order, Problem


def stacked(parts: Sequence[Candidates]) -> Candidates:
    return Candidates(*map(np.concatenate, zip(*parts, strict=True)))


def chosen(candidates: Candidates, places: Indices) -> Candidates:
    return Candidates._make(column[places] for column in candidates)


class ShardedIterate:
    """Each move is one order to the shards, whose replies are the next round's candidates."""

    def __init__(
        self,
        shards: Shards,
        problem: Problem,
        start: tuple[Candidates, Samples],
        offset: float,
        function: int,
        recorder: Recorder,
        memory: int,
        threads: Threads,
    ) -> None:
        self._shards, self._problem, self._offset = shards, problem, offset
        self._function = function
        self._recorder = recorder
        self._memory = memory
        self._threads = threads
        self.support, points = start  # sorted by id
        self._store = PointStore(self.support.ids, points)
        self._diagonal = problem.kernel.diag(points) if self.support.ids.size else np.zeros(0)
        self.is_rough, self._workspace = True, Workspace()
        self._clear: tuple[float, float] | None = None
        self._previous, self._free_count = np.zeros(0, np.intp), 0
        self._began, self._work = clock(), 0.0
        self._rebuild()

    @property
    def is_awake(self) -> bool:
        return not self._asleep

    @property
    def points(self) -> Samples:
        return self._store.get(self.support.ids)

    def survey(self) -> Standing:
        candidates, size = self._candidates, self._candidates.ids.size
        urge, free = np.empty((2, size)), np.empty(size, bool)
        variables = self._variables(candidates)
        gap = optimality.survey(variables, 1, candidates.gradient, np.arange(size), urge, free)
        self._survey, self._free_count = Survey(gap, urge, free), int(free.sum())
        rounding = optimality.rounding(self.support.coef, self.support.linear, self._diagonal)
        noise = EPSILON32 * max(np.sqrt(self._drift), 4 * self._problem.epsilon) * self.is_rough
        return Standing(gap, rounding, float(noise))

    def shrink(self) -> None:
        gap = max(self._survey.gap, 0)
        self._clear = self._middle() - gap / 2, self._middle() + gap / 2

    def select(self) -> tuple[Indices, bool]:
        ids = self._candidates.ids
        block = select(
            self._survey,
            self.support.ids.size,
            block_limit(self._memory),
            np.isin(ids, self._previous),
        )
        self._previous = ids[block]
        return block, block.size == self._awake

    def solve_block(self, block: Indices, tol: float, max_steps: float) -> Step:
        members, kernel = chosen(self._candidates, block), self._problem.kernel
        new = members.coef == 0
        fresh = np.cumsum(self._candidates.coef == 0)[block[new]] - 1
        self._store.add(members.ids[new], take(self._fresh, fresh))
        self._block_points = self._store.get(members.ids)
        exact = placed(kernel._embed(self._block_points), self._problem.device, kernel)
        embedding = (self.is_rough and exact.rough) or exact
        self._block_diagonal, gram = exact.diagonal, Gram(exact, self._threads, self._memory)
        self._square = gram.square(embedding, np.arange(block.size), self._workspace)
        variables = self._variables(members)
        steps, solved = solve_block(variables, 1, members.gradient, self._square, tol, max_steps)
        return Step(variables.coef[None], steps, solved)

    def move(self, block: Indices, coef: Floats) -> float:
        old, size = chosen(self._candidates, block), block.size
        change = coef[0] - old.coef
        pull = (change.astype(self._square.dtype) @ self._square)[:size]
        new = old._replace(coef=coef[0], gradient=old.gradient - pull)
        self._offset = float(self._report(new)[OFFSET])
        self._take_in(new)
        self._drift += float(np.sum((change * self._block_diagonal) ** 2))
        self._work += size * self._awake
        moved = np.flatnonzero(change)
        self._send(
            self._order(
                new.ids[moved], take(self._block_points, moved), new.coef[moved], change[moved]
            )
        )
        self._exact = False
        penalty = self._problem.epsilon * (np.abs(new.coef) - np.abs(old.coef)).sum()
        return float(change @ (old.gradient + new.gradient) / 2 - penalty)

    def wake(self) -> None:
        self.settle()

    def settle(self) -> None:
        if not self._exact:
            self._rebuild()

    def abandon_float32(self) -> None:
        self.is_rough = False
        self.settle()

    def closing_time(self) -> float | None:
        closing = 2 * self.support.ids.size * (self._awake + self._asleep)
        return (clock() - self._began) * closing / self._work if self._work else None

    def certify(self, report: Floats) -> None:
        """Ask once for every support vector, and again for the others' loss at their offset."""
        for _ in range(2):
            nothing = self._order(self.support.ids[:0], None, np.zeros(0), np.zeros(0))
            self._send(replace(nothing, with_support=True, clear=None))
            found = self._report(self._candidates)
            self._offset = float(found[OFFSET])
        report[: DUALITY_GAP + 1] = found[: DUALITY_GAP + 1]
        report[DUALITY_GAP] += self._loss

    def terms(self) -> Terms:
        """After `certify`, return the support vectors' coefficients and the function's values there."""
        support = chosen(self._candidates, np.flatnonzero(self._candidates.coef))
        heights = support.linear - support.gradient + self._offset
        return Terms(support.ids, np.full(support.ids.size, self._function), support.coef, heights)

    def _variables(self, candidates: Candidates) -> Variables:
        group = np.zeros(candidates.ids.size, np.uint8)
        return Variables(
            candidates.coef, candidates.lower, candidates.upper, group, self._problem.epsilon
        )

    def _middle(self) -> float:
        """Return the point half way between the steepest slope up and the shallowest down."""
        place, candidates = int(self._survey.urge[0].argmax()), self._candidates
        kink = self._problem.epsilon * (1 if candidates.coef[place] >= 0 else -1)
        return float(candidates.gradient[place] - kink - self._survey.gap / 2)

    def _report(self, candidates: Candidates) -> Floats:
        report, size = np.zeros(REPORT_WIDTH), candidates.ids.size
        diagonal = np.zeros(size)
        _, here, there = np.intersect1d(candidates.ids, self.support.ids, True, return_indices=True)
        diagonal[here] = self._diagonal[there]
        variables, rows = self._variables(candidates), np.arange(size)
        optimality.certify(
            variables, 1, rows, candidates.linear, candidates.gradient, diagonal, report
        )
        return report

    def _take_in(self, block: Candidates) -> None:
        """Replace the block's entries among the support vectors."""
        stay = np.flatnonzero(~np.isin(self.support.ids, block.ids))
        enter = np.flatnonzero(block.coef)
        support = stacked([chosen(self.support, stay), chosen(block, enter)])
        order = np.argsort(support.ids)
        self.support = chosen(support, order)
        self._store.tidy(self.support.ids)
        self._diagonal = np.concatenate([self._diagonal[stay], self._block_diagonal[enter]])[order]
        self._recorder.watch(
            self.support.ids, np.full((1, order.size), self._function), self.support.coef[None]
        )

    def _order(self, ids: Indices, points: Samples, coef: Floats, change: Floats | None) -> Order:
        entrants = entrants_for(self._free_count, self.support.ids.size, block_limit(self._memory))
        rough, wanted = self.is_rough and change is not None, entrants / 2 / self._shards.rows
        clear = None if change is None else self._clear
        return Order(
            self._problem, 0, ids, points, coef, change, rough, self._offset, wanted, clear
        )

    def _rebuilding(self) -> Order:
        return self._order(self.support.ids, self.points, self.support.coef, None)

    def _rebuild(self) -> None:
        self._send(self._rebuilding())
        self._drift, self._exact = 0.0, True

    def _send(self, order: Order) -> None:
        replies = self._shards.obey(
            order, lambda: replace(self._rebuilding(), with_support=order.with_support)
        )
        self._candidates = stacked([reply.candidates for reply in replies])
        self._fresh = stacked_points([reply.points for reply in replies])
        self._awake, self._asleep = sum(r.awake for r in replies), sum(r.asleep for r in replies)
        self._loss = sum(reply.loss for reply in replies)
