"""Working sets that are compact in space, for a kernel that decays with distance.

When the free variables are too many for one working set, a scattered one leaves out most of each
variable's neighbours, and its steps are soon undone. So a *sweep* cuts the free and the violating
variables into blocks of neighbours, by new random cuts each time. Blocks that lie too far apart to
interact make up one working set, and are solved at the same time.
"""

import numpy as np

from mercer._evaluators.locality import Locality
from mercer._evaluators.tiling import fill_block
from mercer._loops.boxes import split_cells
from mercer._solver.decomposition import working_set_limit
from mercer._solver.dual import SLACKS, Dual, Square, Step
from mercer._solver.gram.scores import Scores
from mercer._solver.local import LocalIterate, choose_violators, true_violators, typical_violation
from mercer._utils.arrays import Array, Indices, padded
from mercer._utils.memory import USUAL

LARGEST_BLOCK = 2048
FIRST_SHARE = 0.15  # of the variables, which the first sweep takes
SHIFT = 0.3  # of a cell's width: how far from its middle a cut may fall
TIGHTER = 0.1  # times the usual tolerance: a block's steps are cheap beside the move that follows
SKIPPED = 0.2  # of the worst violation, below which a block is left out of a sweep
# Convergence needs the worst pair in one working set, so one sweep in this many is an ordinary one.
SCATTERED = 16


class SpatialIterate(LocalIterate):
    def __init__(self, dual: Dual, scores: Scores, held_out_values: bool, local: Locality) -> None:
        super().__init__(dual, scores, held_out_values)
        self._local, self._random = local, np.random.default_rng(0)
        self._sweep: list[list[Indices]] = []  # the working sets to come, block by block
        self._swept = scores.active  # the variables that its positions refer to
        self._blocks: list[Indices] = []
        self._sweeps = 0

    def shrink(self) -> None:
        if not self._sweep:
            super().shrink()

    def select(self) -> tuple[Indices, bool]:
        if not self._sweep or self._swept is not self.scores.active:
            self._swept, self._sweeps = self.scores.active, self._sweeps + 1
            self._sweep = self._plan_sweep() if self._sweeps % SCATTERED else []
        self._blocks = self._sweep.pop() if self._sweep else []
        return (np.concatenate(self._blocks), False) if self._blocks else super().select()

    def solve_block(self, working_set: Indices, tol: float, max_steps: float) -> Step:
        if len(self._blocks) <= 1:
            return super().solve_block(
                working_set, tol * (TIGHTER if self._blocks else 1), max_steps
            )
        return self.dual.solve_blocks(
            self.scores, working_set, self._squares(max_steps), TIGHTER * tol
        )

    def _plan_sweep(self) -> list[list[Indices]]:
        found, scores = self._violations, self.scores
        chosen, free = found.free.copy(), int(np.count_nonzero(found.free))
        new = int(max(FIRST_SHARE * chosen.size, free)) // len(found.amounts)
        for amounts in found.amounts:
            eligible = true_violators(amounts, found.free) & ~chosen
            chosen[choose_violators(amounts, eligible, new, 0.25)] = True
            chosen[amounts.argmax()] = True
        positions, limit = np.flatnonzero(chosen), working_set_limit(scores.gram.memory)
        if positions.size <= limit:
            return []
        space, points = self._local.space, scores.samples[scores.active[positions]]
        shifts, leaf = self._random.uniform(-SHIFT, SHIFT, 101), min(limit // 2, LARGEST_BLOCK)
        ends = split_cells(space.coordinates, points, positions, leaf, shifts)
        lower, upper = space.boxes(points, ends)
        excess = np.max([a - typical_violation(a, found.free) for a in found.amounts], axis=0)
        worst = np.maximum.reduceat(excess[positions], np.append(0, ends[:-1]))
        kept = np.flatnonzero(worst >= SKIPPED * worst.max())
        blocks = np.split(positions, ends[:-1])
        return self._colour([blocks[b] for b in kept], lower[kept], upper[kept])

    def _colour(self, blocks: list[Indices], lower: Array, upper: Array) -> list[list[Indices]]:
        """Put each block in the smallest working set that has room, and no block near it."""
        space = self._local.space
        limit = space.limit(self._local.formula.floor)
        room = (
            0.75
            * min(self.scores.gram.memory, USUAL)
            / np.dtype(self.scores.evaluator.dtype).itemsize
        )
        areas = np.array([_area(block.size) for block in blocks])
        colours, loads = np.full(len(blocks), -1), np.zeros(int(areas.sum() / room) + 1)
        for b in np.argsort(-areas * self._random.uniform(0.5, 1, areas.size)):
            gaps = np.maximum(np.maximum(lower - upper[b], lower[b] - upper), 0)
            near = (gaps**2 if space.squared else gaps).sum(axis=1) <= limit
            allowed = loads + areas[b] <= room
            allowed[colours[near & (colours >= 0)]] = False
            if allowed.any():
                colours[b] = self._random.choice(np.flatnonzero(allowed))
            else:
                colours[b], loads = loads.size, np.append(loads, 0)
            loads[colours[b]] += areas[b]
        by_size = np.argsort(-areas, kind="stable")  # so that the threads end together
        order = self._random.permutation(np.flatnonzero(loads))
        return [[blocks[b] for b in by_size[colours[by_size] == colour]] for colour in order]

    def _squares(self, max_steps: float) -> list[Square]:
        scores, evaluator = self.scores, self.scores.evaluator
        sizes = np.array([block.size for block in self._blocks])
        ends, places = np.cumsum(sizes), np.cumsum([0, *map(_area, sizes)])
        limits = np.diff(np.linspace(0, min(max_steps, 1e15), sizes.size + 1).round())
        room = scores.kernel_rows.workspace.array("square", (1, places[-1]), evaluator.dtype)[0]

        def fill(b: int) -> Square:
            samples = scores.samples[scores.active[self._blocks[b]]]
            matrix = room[places[b] : places[b + 1]].reshape(sizes[b] + SLACKS, -1)
            fill_block(
                evaluator, samples, evaluator, samples, matrix[:-SLACKS], scores.gram.threads
            )
            matrix[-SLACKS:] = 0
            return Square(slice(ends[b] - sizes[b], ends[b]), matrix, limits[b])

        return scores.gram.threads.map(fill, range(sizes.size))


def _area(size: int) -> int:
    return (size + SLACKS) * padded(size + SLACKS)
