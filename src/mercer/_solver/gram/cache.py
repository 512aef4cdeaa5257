"""The Gram matrix of the training set, computed on demand, and the cache of its rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.locality import Locality, OrderedRows
from mercer._evaluators.tiling import (
    SHORTEST_TASK,
    STRIP,
    bands,
    dual_coef_of,
    fill_block,
    fill_symmetric,
    local_product,
    local_symmetric_product,
    near_product,
    symmetric_product,
)
from mercer._loops.rows import combine_rows, gather, mirror
from mercer._utils.arrays import (
    Array,
    Floats,
    Indices,
    Mask,
    aligned_empty,
    in_use,
    padded,
    readonly,
)
from mercer._utils.threads import Threads

WORTH_MIRRORING = 0.8  # nanoseconds per value; a cheaper one is computed as fast as it is reread
WORTH_CACHING = 1.5  # nanoseconds per value; a cheaper one is computed as fast as it is fetched
WORTH_COPYING = 12.0  # the same, for a value that must be gathered from down a column


class Workspace:
    """Memory that one solver uses again and again, since fresh pages cost more than filling them."""

    def __init__(self) -> None:
        self._buffers: dict[str, Array] = {}
        self.kept: object = None  # whatever has kernel rows in the buffer "rows"
        self.scores: object = None  # of the last solve by decomposition
        self.stored: object = None  # the Gram matrix of a batch of small problems

    def array(self, name: str, shape: tuple[int, int], dtype: DTypeLike) -> Array:
        """Return an uninitialised array, in the place of the last one of that name."""
        size = shape[0] * shape[1] * np.dtype(dtype).itemsize
        if name not in self._buffers or self._buffers[name].size < size:
            self._buffers.pop(name, None)
            # Room to grow is free until it is written.
            room = 2**22 if size <= 2**22 else max(size + size // 2, 2**25)
            self._buffers[name] = aligned_empty((room,), np.uint8)
        return self._buffers[name][:size].view(dtype).reshape(shape)


@dataclass
class Gram:
    """Kernel values in float64 (`exact`) and, where that is worth having, in float32 (`float32`)."""

    exact: KernelEvaluator
    threads: Threads
    memory: int  # bytes that each solver may hold
    first_alike: Indices | None = None  # the first row that equals each, where many repeat
    classes: Indices | None = None  # of the rows, where the problems are pairs of classes
    class_blocks: dict[tuple[type, bytes], Array] = field(default_factory=dict)
    _idle: list[Workspace] = field(default_factory=list)

    @property
    def float32(self) -> KernelEvaluator | None:
        return self.exact.float32

    @contextmanager
    def workspace(self) -> Iterator[Workspace]:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace()
        yield workspace
        # Which task is next must not matter.
        workspace.kept = workspace.stored = workspace.scores = None
        self._idle.append(workspace)

    def square(self, evaluator: KernelEvaluator, samples: Indices, workspace: Workspace) -> Array:
        """Return K[samples, samples], with padded rows."""
        out = workspace.array("square", (samples.size, padded(samples.size)), evaluator.dtype)
        fill_block(evaluator, samples, evaluator, samples, out, self.threads)
        return out

    def product(
        self, evaluator: KernelEvaluator, rows: Indices, cols: Indices, coef: Floats
    ) -> Floats:
        """Return coef @ K[cols, rows], at the cost of the columns whose coefficients are not zero."""
        used, dual_coef = dual_coef_of(coef)
        local, points = evaluator.local, cols[used]
        costly = evaluator.cost > WORTH_MIRRORING and not evaluator.is_linear
        if costly and len(coef) == 1 and used.size > 2 * STRIP and np.array_equal(rows, points):
            if local is None:
                return symmetric_product(evaluator, rows, dual_coef.values, self.threads)[None]
            if evaluator is self.exact:
                return local_symmetric_product(local, rows, dual_coef.values, self.threads)[None]
        return near_product(evaluator, rows, evaluator, points, dual_coef, self.threads)


class KernelRows:
    """K[samples, samples], computed afresh at each use. Arguments are positions in `samples`."""

    def __init__(
        self, gram: Gram, evaluator: KernelEvaluator, samples: Indices, workspace: Workspace
    ):
        self.gram, self.evaluator = gram, evaluator
        self.samples, self.workspace = samples, workspace

    @property
    def few_misses(self) -> bool:
        """Whether rows are seldom computed twice, so that fewer samples would save nothing."""
        return False

    def count_misses(self, working_set: Indices) -> int:
        """Return how many of these rows would have to be computed."""
        return working_set.size

    def shrunk_to(self, keep: Mask) -> "KernelRows":
        """Return the rows of these samples only, in place of all."""
        return open_rows(self.gram, self.evaluator, self.samples[keep], self.workspace)

    @property
    def held(self) -> Mask | None:
        """The rows that are in the cache, where it cannot hold them all."""
        return None

    @property
    def suits_whole(self) -> bool:
        """Whether the whole matrix is at hand, or one triangle of it is less than what is missing."""
        return False

    def square(self, working_set: Indices, whole_rows: bool = True) -> Array:
        return self.gram.square(self.evaluator, self.samples[working_set], self.workspace)

    def product(self, working_set: Indices, coef: Floats) -> Floats:
        return self.gram.product(self.evaluator, self.samples, self.samples[working_set], coef)


class LocalRows(KernelRows):
    """The rows of a kernel that decays with distance, whose samples are arranged in space once."""

    @cached_property
    def _rows(self) -> OrderedRows:
        return self._local.rows(self.samples)

    @property
    def _local(self) -> Locality:
        assert self.evaluator.locality is not None
        return self.evaluator.locality

    def product(self, working_set: Indices, coef: Floats) -> Floats:
        local, (used, dual_coef) = self._local, dual_coef_of(coef)
        columns = local.columns(self.samples[working_set[used]], dual_coef)
        return local_product(local, self._rows, local, columns, self.gram.threads)


class KernelCache(KernelRows):
    """Keeps whole rows, and gives up those that have gone unused the longest.

    Of a working set that is too large for it, it keeps the newest rows, which the next one will have.
    """

    def __init__(
        self, gram: Gram, evaluator: KernelEvaluator, samples: Indices, workspace: Workspace
    ):
        super().__init__(gram, evaluator, samples, workspace)
        capacity = _capacity(gram, evaluator, samples.size)
        self.values = workspace.array("rows", (capacity, padded(samples.size)), evaluator.dtype)
        self._slot = np.full(samples.size, -1)
        self._owner = np.full(capacity, -1)
        self._last_use = np.zeros(capacity, np.intp)
        self._was_computed = np.zeros(samples.size, bool)
        self._clock = self._taken = self._repeats = 0

    @property
    def few_misses(self) -> bool:
        return self._repeats <= len(self.values) // 4

    def count_misses(self, working_set: Indices) -> int:
        return int(np.count_nonzero(self._slot[working_set] < 0))

    def shrunk_to(self, keep: Mask) -> KernelRows:
        rows_left = open_rows(self.gram, self.evaluator, self.samples[keep], self.workspace)
        if isinstance(rows_left, KernelCache) and rows_left is not self:
            slots, positions = np.sort(self._slot[keep & (self._slot >= 0)]), np.cumsum(keep) - 1
            # Both caches use the same memory, where each value moves towards the start.
            gather(readonly(self.values), slots, np.flatnonzero(keep), rows_left.values, 0)
            rows_left.enter(positions[self._owner[slots]], np.arange(slots.size))
        return rows_left

    @property
    def held(self) -> Mask | None:
        return self._slot >= 0 if len(self.values) < self.samples.size else None

    @property
    def suits_whole(self) -> bool:
        in_order = self._taken == self.samples.size and (self._slot == np.arange(self._taken)).all()
        return bool(in_order) or (self.held is None and 2 * self._taken < self.samples.size)

    def square(self, working_set: Indices, whole_rows: bool = True) -> Array:
        size, threads = working_set.size, self.gram.threads
        if size == self.samples.size and self.suits_whole:
            if self._taken < size:
                fill_symmetric(self.evaluator, self.samples, self.values, threads)
                self.enter(np.arange(size), np.arange(size))
            return self.values
        if whole_rows and size <= len(self.values):
            self._fetch(working_set)
        slots, rows = self._slot[working_set], readonly(self.values)
        held = int(np.append(slots < 0, True).argmax())  # the rows before the first miss
        out = self.workspace.array("square", (size, padded(size)), self.values.dtype)

        def copy(band: slice) -> None:
            gather(rows, slots[band], working_set[band.start :], out[band], band.start)
            mirror(out, np.arange(band.start, band.stop), band.stop, held)

        threads.map(copy, bands(held, size) if held else [])
        fill_symmetric(self.evaluator, self.samples[working_set], out, threads, held)
        return out

    def product(self, working_set: Indices, coef: Floats) -> Floats:
        """The rows that are held go first, and may then give way to those that are not."""
        out, moved = np.zeros((len(coef), self.samples.size)), in_use(coef)
        held = moved & (self._slot[working_set] >= 0)
        self._add_rows(working_set[held], coef[:, held], out)
        rest = np.flatnonzero(moved & ~held)
        left = rest[self._add_rows(working_set[rest], coef[:, rest], out)]
        return out + super().product(working_set[left], coef[:, left])

    def _add_rows(self, wanted: Indices, coef: Floats, out: Floats) -> Mask:
        """Fetch the rows that fit and add them to `out`. Return which did not fit."""
        self._fetch(wanted)
        fits = self._slot[wanted] >= 0
        rows, slots = readonly(self.values), self._slot[wanted[fits]]
        dual_coef = dual_coef_of(coef[:, fits])[1]

        def add(band: slice) -> None:
            part = np.zeros((len(coef), band.stop - band.start))
            combine_rows(rows, slots, band.start, dual_coef, part)
            out[:, band] += part

        if slots.size:
            self.gram.threads.map(
                add, bands(self.samples.size, dual_coef.values.size / 8, SHORTEST_TASK / 4)
            )
        return ~fits

    def _fetch(self, working_set: Indices) -> None:
        """Bring in as many of the working set's rows as fit."""
        slots = self._slot[working_set]
        self._clock += 1
        self._last_use[slots[slots >= 0]] = self._clock
        missing = working_set[slots < 0]
        self._repeats += int(np.count_nonzero(self._was_computed[missing]))
        self._was_computed[missing] = True
        if (missing := missing[: len(self.values) - np.count_nonzero(slots >= 0)]).size:
            self._keep_newest(len(self.values) - missing.size)
            self._compute_rows(missing, self.values[self._taken : self._taken + missing.size])
            self.enter(missing, self._taken + np.arange(missing.size))

    def _keep_newest(self, count: int) -> None:
        """Give up all but so many rows, and move those to the front."""
        if self._taken <= count:
            return
        order = np.argsort(self._last_use[: self._taken], kind="stable")
        old, kept = np.split(order, [self._taken - count])
        self._slot[self._owner[old]], self._taken = -1, count
        sources, places = kept[kept >= count], old[old < count]
        for source, place in zip(sources, places, strict=True):
            self.values[place] = self.values[source]
        self._owner[places], self._last_use[places] = self._owner[sources], self._last_use[sources]
        self._slot[self._owner[places]] = places

    def _compute_rows(self, missing: Indices, out: Array) -> None:
        """By symmetry, the rows that are held already have some of the new rows' values."""
        known = self._slot >= 0
        if self.evaluator.cost < WORTH_COPYING or np.count_nonzero(known) < known.size / 8:
            self._compute(self.samples, self.samples[missing], out)
            return
        others = np.flatnonzero(~known)
        held = self._owner[: self._taken]
        values = np.empty((missing.size, known.size), out.dtype)
        values[:, : others.size] = self._compute(self.samples[others], self.samples[missing])[
            :, : others.size
        ]
        values[:, others.size :] = self.values[: self._taken].take(missing, axis=1).T
        order = np.argsort(np.concatenate([others, held]))
        gather(readonly(values), np.arange(missing.size), order, out, 0)
        out[:, known.size :] = 0

    def enter(self, owners: Indices, slots: Indices) -> None:
        self._slot[owners], self._owner[slots] = slots, owners
        self._last_use[slots], self._was_computed[owners] = self._clock, True
        self._taken = min(self._taken + slots.size, len(self.values))

    def _compute(self, along: Indices, samples: Indices, out: Array | None = None) -> Array:
        """Return K[samples, along], with padded rows."""
        if out is None:
            out = aligned_empty((samples.size, padded(along.size)), self.values.dtype)
        fill_block(self.evaluator, along, self.evaluator, samples, out, self.gram.threads)
        return out


def _capacity(gram: Gram, evaluator: KernelEvaluator, size: int) -> int:
    row = padded(size) * np.dtype(evaluator.dtype).itemsize
    return min(size, int(0.75 * gram.memory) // row)


def is_worth_caching(gram: Gram, evaluator: KernelEvaluator, size: int) -> bool:
    per_byte = evaluator.cost * 4 / np.dtype(evaluator.dtype).itemsize
    # Weight vectors make products cheap, but not the blocks, which wide data has the most of.
    costly = per_byte > WORTH_CACHING and (not evaluator.is_linear or 4 * evaluator.width > size)
    return costly and _capacity(gram, evaluator, size) >= min(256, size) and not evaluator.local


def open_rows(
    gram: Gram, evaluator: KernelEvaluator, samples: Indices, workspace: Workspace
) -> KernelRows:
    """Return the rows of these samples, with the last cache if that was of the same ones."""
    if evaluator.local is not None:
        return LocalRows(gram, evaluator, samples, workspace)
    if not is_worth_caching(gram, evaluator, samples.size):
        return KernelRows(gram, evaluator, samples, workspace)
    kept = workspace.kept
    if not (
        isinstance(kept, KernelCache)
        and kept.evaluator is evaluator
        and np.array_equal(kept.samples, samples)
    ):
        kept = workspace.kept = KernelCache(gram, evaluator, samples, workspace)
    return kept
